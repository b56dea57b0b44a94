//! The tasks that ask the daemon, so that the screen never waits for it.

use std::time::Duration;

use profd_query::{LabelFilter, RecordPlan};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use super::{
    screen::{Screen, Update},
    strip::Strip,
};
use crate::{
    daemon::{Daemon, Recording},
    time::Range,
};

const RETRY_AFTER: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct Source {
    pub(super) daemon: Daemon,
    pub(super) plan: RecordPlan,
    /// The history that the live profiles are added to.
    pub(super) since: Option<Range>,
}

/// Dropping it ends them.
pub(super) struct Feeds {
    source: Source,
    labels: LabelFilter,
    pub(super) updates: mpsc::Receiver<Update>,
    past: watch::Sender<Option<(Range, LabelFilter)>>,
    strip: watch::Sender<Strip>,
    _tasks: JoinSet<()>,
}

impl Feeds {
    /// With a `recording`, the screen has the history before that already.
    pub(super) fn start(
        source: Source,
        recording: Option<Recording>,
        screen: &Screen,
        width: u16,
    ) -> Self {
        let (sender, updates) = mpsc::channel(4);
        let ((past, wanted_past), (strip, wanted_strip)) =
            (watch::channel(None), watch::channel(screen.wanted_strip(width)));
        let (mut tasks, labels) = (JoinSet::new(), screen.history_labels());
        tasks.spawn(follow_past(source.clone(), wanted_past, sender.clone()));
        tasks.spawn(follow_strip(source.daemon.clone(), wanted_strip, sender.clone()));
        tasks.spawn(follow_live(source.clone(), labels.clone(), recording, sender));
        Self { source, labels, updates, past, strip, _tasks: tasks }
    }

    /// Has them fetch what the screen wants now.
    pub(super) fn follow(&mut self, screen: &mut Screen, width: u16) {
        let (labels, mut source) = (screen.history_labels(), self.source.clone());
        if source.plan.criteria != screen.criteria
            || source.since.is_some() && labels != self.labels
        {
            source.plan.criteria = screen.criteria.clone();
            screen.forget_samples();
            *self = Self::start(source, None, screen, width);
        }
        wish(&self.past, screen.wanted_past().map(|range| (range, labels)));
        wish(&self.strip, screen.wanted_strip(width));
    }
}

fn wish<T: PartialEq>(wanted: &watch::Sender<T>, value: T) {
    if *wanted.borrow() != value {
        wanted.send_replace(value);
    }
}

/// Passes on each profile or failure, and records again when the daemon is back.
async fn follow_live(
    Source { daemon, plan, since }: Source,
    labels: LabelFilter,
    mut recording: Option<Recording>,
    updates: mpsc::Sender<Update>,
) {
    if let Some(range) = since.filter(|_| recording.is_none()) {
        let _ =
            updates.send(Update::Live(daemon.profile(range, &plan.criteria, &labels).await)).await;
    }
    loop {
        let next = async {
            let mut running = match recording.take() {
                Some(running) => running,
                None => daemon.record(&plan).await?,
            };
            let answer = running.next().await?;
            recording = Some(running);
            Ok(answer)
        };
        if updates.send(Update::Live(next.await)).await.is_err() {
            return;
        }
        if recording.is_none() {
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }
}

/// Fetches the range that is wanted. A new wish cancels the call for the one before.
async fn follow_past(
    Source { daemon, plan, .. }: Source,
    mut wanted: watch::Receiver<Option<(Range, LabelFilter)>>,
    updates: mpsc::Sender<Update>,
) {
    loop {
        let wish = wanted.borrow_and_update().clone();
        let fetch = async {
            if let Some((range, labels)) = wish {
                let answer = daemon.profile(range, &plan.criteria, &labels).await;
                let _ = updates.send(Update::Past(range, answer)).await;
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
async fn follow_strip(
    daemon: Daemon,
    mut wanted: watch::Receiver<Strip>,
    updates: mpsc::Sender<Update>,
) {
    loop {
        let strip = wanted.borrow_and_update().clone();
        let fetch = async {
            let timeline = daemon
                .timeline(
                    strip.range(),
                    &strip.criteria,
                    Some(strip.step),
                    None,
                    strip.stacks.clone(),
                )
                .await;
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
