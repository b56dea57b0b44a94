//! The tasks that ask the daemon, so that the screen never waits for it.

use std::time::Duration;

use anyhow::anyhow;
use profd_profile::Criteria;
use profd_query::{LabelFilter, RecordPlan};
use tokio::sync::{mpsc, watch};

use super::{period::Period, screen::Update, strip::Strip};
use crate::daemon::{Daemon, Recording};

const RETRY_AFTER: Duration = Duration::from_millis(500);

/// Passes on each profile or failure, and records again when the daemon is back.
pub(super) async fn live(
    daemon: Daemon,
    plan: RecordPlan,
    first: Recording,
    updates: mpsc::Sender<Update>,
) {
    let mut recording = Ok(first);
    loop {
        let answer = match recording {
            Ok(ref mut recording) => recording.next().await,
            Err(ref error) => Err(anyhow!("{error:#}")),
        };
        let has_failed = answer.is_err();
        if updates.send(Update::Live(answer)).await.is_err() {
            return;
        }
        if has_failed {
            tokio::time::sleep(RETRY_AFTER).await;
            recording = daemon.record(&plan).await;
        }
    }
}

/// Fetches the period that is wanted. A new wish cancels the call for the one before.
pub(super) async fn past(
    daemon: Daemon,
    criteria: Criteria,
    labels: LabelFilter,
    mut wanted: watch::Receiver<Option<Period>>,
    updates: mpsc::Sender<Update>,
) {
    loop {
        let period = *wanted.borrow_and_update();
        let fetch = async {
            if let Some(period) = period {
                let answer = daemon.profile(period.range(), &criteria, &labels).await;
                let _ = updates.send(Update::Past(period, answer)).await;
            }
            std::future::pending::<()>().await;
        };
        tokio::select! {
            () = fetch => {}
            changed = wanted.changed() => if changed.is_err() { return },
        }
    }
}

/// Fetches the strip that is wanted, and again a few times in each of its steps.
pub(super) async fn strip(
    daemon: Daemon,
    mut wanted: watch::Receiver<Strip>,
    updates: mpsc::Sender<Update>,
) {
    loop {
        let strip = wanted.borrow_and_update().clone();
        let fetch = async {
            let timeline =
                daemon.timeline(strip.range(), &strip.criteria, Some(strip.step), None).await;
            let timeline = timeline.map(|(timeline, _)| timeline);
            let _ = updates.send(Update::Strip(strip.clone(), timeline)).await;
            tokio::time::sleep(strip.step / 4).await;
        };
        tokio::select! {
            () = fetch => {}
            changed = wanted.changed() => if changed.is_err() { return },
        }
    }
}
