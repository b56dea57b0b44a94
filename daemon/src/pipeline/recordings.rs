//! Recordings: windows counted for one client, beside those of the history.

use std::time::Duration;

use profd_profile::Selector;
use tokio::sync::mpsc;

use super::series::{Cut, Series};
use crate::{
    clock::Timestamp,
    labels::Task,
    sampler::Pid,
    tally::{Frame, Window},
};

pub(super) const MAX_RECORDINGS: usize = 32;
/// A client that falls this many windows behind loses its recording.
const UNSENT_WINDOWS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RecordingId(pub u64);

/// What to record.
#[derive(Default)]
pub(crate) struct Plan {
    pub duration: Option<Duration>,
    pub interval: Option<Duration>,
    pub frequency: u32,
    pub selector: Selector,
    /// Only this process, and those that it starts from now on.
    pub tree: Option<Pid>,
}

/// A recording's window. If the channel closes before the last, the client was too slow.
pub(crate) struct Delivery {
    pub window: Window,
    pub is_last: bool,
}

struct Recording {
    id: RecordingId,
    plan: Plan,
    series: Series,
    deliveries: mpsc::Sender<Delivery>,
}

#[derive(Default)]
pub(super) struct Recordings {
    active: Vec<Recording>,
    last_id: u64,
}

impl Recordings {
    pub(super) fn len(&self) -> usize {
        self.active.len()
    }

    pub(super) fn is_active(&self, id: RecordingId) -> bool {
        self.active.iter().any(|recording| recording.id == id)
    }

    pub(super) fn follows_a_tree(&self) -> bool {
        self.active.iter().any(|recording| recording.plan.tree.is_some())
    }

    /// The highest rate that any of them still asks for.
    pub(super) fn frequency(&self, now: Timestamp) -> u32 {
        let running = self.active.iter().filter(|recording| now < recording.series.end());
        running.map(|recording| recording.plan.frequency).max().unwrap_or(0)
    }

    pub(super) fn start(
        &mut self,
        plan: Plan,
        now: Timestamp,
    ) -> (RecordingId, mpsc::Receiver<Delivery>) {
        self.last_id += 1;
        let id = RecordingId(self.last_id);
        let end = plan.duration.map_or(Timestamp::NEVER, |duration| now + duration);
        let series = Series::new(now, end, Cut::Every(plan.interval.unwrap_or(Duration::MAX)));
        let (deliveries, receiver) = mpsc::channel(UNSENT_WINDOWS);
        self.active.push(Recording { id, plan, series, deliveries });
        (id, receiver)
    }

    /// Ends the recordings that `is_wanted` picks, and says whether there was one.
    pub(super) fn stop(&mut self, is_wanted: impl Fn(RecordingId) -> bool, now: Timestamp) -> bool {
        let wanted = self.active.iter_mut().filter(|recording| is_wanted(recording.id));
        wanted.map(|recording| recording.series.end_at(now)).count() > 0
    }

    /// `trees` are the recordings whose tree the task's process belongs to.
    pub(super) fn add(
        &mut self,
        time: Timestamp,
        task: &Task,
        trees: &[RecordingId],
        frames: &[Frame],
        period: u64,
    ) {
        for Recording { id, plan, series, .. } in &mut self.active {
            // The other conditions are checked when the window is named.
            let mut early = plan
                .selector
                .matchers()
                .iter()
                .filter(|matcher| Task::knows_at_once(matcher.label()));
            if (plan.tree.is_none() || trees.contains(id))
                && early.all(|matcher| matcher.matches(&task.label(matcher.label())))
                && let Some(tally) = series.tally(time)
            {
                tally.add(task, frames, period);
            }
        }
    }

    /// Losses are noticed late, so a recording that is about to close takes them too.
    pub(super) fn add_lost(&mut self, time: Timestamp, samples: u64) {
        for Recording { series, .. } in &mut self.active {
            let time = time.min(series.end() - Duration::from_nanos(1));
            if let Some(tally) = series.tally(time) {
                tally.lost += samples;
            }
        }
    }

    /// Sends the windows that are complete, and drops the recordings that have ended.
    pub(super) fn deliver(&mut self, settled: Timestamp) {
        self.active.retain_mut(|Recording { series, deliveries, .. }| {
            while let Some(window) = series.close(settled) {
                if deliveries.try_send(Delivery { window, is_last: series.is_over() }).is_err() {
                    return false;
                }
            }
            !series.is_over() && !deliveries.is_closed()
        });
    }

    pub(super) fn next_close(&self) -> Timestamp {
        self.active
            .iter()
            .map(|recording| recording.series.next_close())
            .min()
            .unwrap_or(Timestamp::NEVER)
    }
}
