//! What the daemon tells its service manager. Without one, all of this does nothing.

use sd_notify::NotifyState;

use crate::pipeline::Profiler;

pub(crate) fn ready() {
    tell(&[NotifyState::Ready]);
}

pub(crate) fn reloading() {
    if let Ok(now) = NotifyState::monotonic_usec_now() {
        tell(&[NotifyState::Reloading, now]);
    }
}

pub(crate) fn stopping() {
    tell(&[NotifyState::Stopping]);
}

/// Each feeding takes an answer from the sampling thread, so one that hangs gets the daemon restarted.
pub(crate) async fn feed_watchdog(profiler: Profiler) {
    let Some(patience) = sd_notify::watchdog_enabled() else { return };
    while let Ok(is_sampling) = profiler.is_sampling().await {
        if is_sampling {
            tell(&[NotifyState::Watchdog]);
        }
        tokio::time::sleep(patience / 4).await;
    }
}

fn tell(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify the service manager: {error}");
    }
}
