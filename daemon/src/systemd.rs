//! What the daemon tells its service manager. Without one, all of this does nothing.

use sd_notify::NotifyState;

use crate::pipeline::Profiler;

pub(crate) fn ready() {
    notify(&[NotifyState::Ready]);
}

pub(crate) fn reloading() {
    if let Ok(now) = NotifyState::monotonic_usec_now() {
        notify(&[NotifyState::Reloading, now]);
    }
}

pub(crate) fn stopping() {
    notify(&[NotifyState::Stopping]);
}

/// Each feeding takes an answer from the sampling thread, so one that hangs gets the daemon restarted.
pub(crate) async fn feed_watchdog(profiler: Profiler) {
    let Some(timeout) = sd_notify::watchdog_enabled() else { return };
    while let Ok(is_sampling) = profiler.is_sampling().await {
        if is_sampling {
            notify(&[NotifyState::Watchdog]);
        }
        tokio::time::sleep(timeout / 4).await;
    }
}

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify the service manager: {error}");
    }
}
