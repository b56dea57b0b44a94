//! Recordings: windows counted for one client, beside those of the history.

use std::{ops::Range, time::Duration};

use profd_profile::Selector;
use tokio::sync::mpsc;

use super::{
    waiting::{PendingSample, Waiting},
    waits::{Interval, Waiter},
    windows::{Boundaries, WindowSequence},
};
use crate::{
    clock::Timestamp,
    labels::{State, Task},
    sampler::{Cause, Pid},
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
    /// Keeps the sampler attached to the scheduler while the recording lasts.
    pub off_cpu: bool,
}

/// A recording's window. If the channel closes before the last, the client was too slow.
pub(crate) struct Delivery {
    pub window: Window,
    pub is_last: bool,
}

struct Recording {
    id: RecordingId,
    plan: Plan,
    windows: WindowSequence,
    deliveries: mpsc::Sender<Delivery>,
}

impl Recording {
    /// Conditions on labels that come later are checked when the window is named.
    fn takes(&self, task: &Task, trees: &[RecordingId]) -> bool {
        let mut early = self
            .plan
            .selector
            .matchers()
            .iter()
            .filter(|matcher| Task::knows_at_once(matcher.label()));
        (self.plan.tree.is_none() || trees.contains(&self.id))
            && early.all(|matcher| matcher.matches(&task.label(matcher.label())))
    }

    fn may_take(&self, PendingSample { task, trees, cause, .. }: &PendingSample) -> bool {
        let takes_as = |state| self.takes(&Task { state, ..task.clone() }, trees);
        match cause {
            Cause::Tick { .. } => self.takes(task, trees),
            Cause::Wait(_) => {
                self.plan.off_cpu && (takes_as(State::Blocked) || takes_as(State::Runnable))
            }
        }
    }

    /// Its oldest window waits for its own samples alone. If another follows, which takes the
    /// late ones, it waits for no longer than an interval.
    fn is_held_up(&self, waiting: &Waiting, now: Timestamp) -> bool {
        let close = self.windows.next_close();
        let may_pass_on = close < self.windows.end()
            && self.plan.interval.is_some_and(|interval| now > close + interval);
        !may_pass_on
            && waiting.iter().any(|sample| sample.earliest() < close && self.may_take(sample))
    }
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
        let running = self.active.iter().filter(|recording| now < recording.windows.end());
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
        let windows = WindowSequence::new(
            now,
            end,
            Boundaries::Every(plan.interval.unwrap_or(Duration::MAX)),
        );
        let (deliveries, receiver) = mpsc::channel(UNSENT_WINDOWS);
        self.active.push(Recording { id, plan, windows, deliveries });
        (id, receiver)
    }

    /// Ends the recordings that `is_wanted` picks, and says whether there was one.
    pub(super) fn stop(&mut self, is_wanted: impl Fn(RecordingId) -> bool, now: Timestamp) -> bool {
        let wanted = self.active.iter_mut().filter(|recording| is_wanted(recording.id));
        wanted.map(|recording| recording.windows.end_at(now)).count() > 0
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
        for recording in self.active.iter_mut().filter(|it| it.takes(task, trees)) {
            if let Some(tally) = recording.windows.tally(time) {
                tally.add(task, frames, period);
            }
        }
    }

    pub(super) fn add_wait(&mut self, waiter: &Waiter, interval: &Interval) {
        for recording in self.off_cpu().filter(|it| it.takes(&waiter.task, &waiter.trees)) {
            waiter.count(interval, &interval.time, &mut recording.windows);
        }
    }

    pub(super) fn add_lost_switches(&mut self, switches: u64) {
        for Recording { windows, .. } in self.off_cpu() {
            if let Some(tally) = windows.tally(windows.next_close() - Duration::from_nanos(1)) {
                tally.lost_switches += switches;
            }
        }
    }

    pub(super) fn mark_off_cpu(&mut self, time: &Range<Timestamp>) {
        self.off_cpu().for_each(|it| it.windows.spread(time, |tally, _| tally.has_off_cpu = true));
    }

    /// When each recording of off-CPU time next closes a window.
    pub(super) fn off_cpu_closes(&self) -> impl Iterator<Item = Timestamp> {
        self.active.iter().filter(|it| it.plan.off_cpu).map(|it| it.windows.next_close())
    }

    fn off_cpu(&mut self) -> impl Iterator<Item = &mut Recording> {
        self.active.iter_mut().filter(|recording| recording.plan.off_cpu)
    }

    /// Losses are noticed late, so a recording that is about to close takes them too.
    pub(super) fn add_lost(&mut self, time: Timestamp, samples: u64) {
        for Recording { windows, .. } in &mut self.active {
            let time = time.min(windows.end() - Duration::from_nanos(1));
            if let Some(tally) = windows.tally(time) {
                tally.lost += samples;
            }
        }
    }

    /// Sends the windows that are complete, and drops the recordings that have ended. Waits
    /// have been reported up to `settled`.
    pub(super) fn deliver(&mut self, drained: Timestamp, settled: Timestamp, waiting: &Waiting) {
        self.active.retain_mut(|recording| {
            let complete = if recording.plan.off_cpu { drained.min(settled) } else { drained };
            while recording.windows.next_close() <= complete
                && !recording.is_held_up(waiting, drained)
                && let Some(window) = recording.windows.close(drained)
            {
                let delivery = Delivery { window, is_last: recording.windows.is_over() };
                if recording.deliveries.try_send(delivery).is_err() {
                    return false;
                }
            }
            !recording.windows.is_over() && !recording.deliveries.is_closed()
        });
    }

    pub(super) fn next_close(&self) -> Timestamp {
        self.active
            .iter()
            .map(|recording| recording.windows.next_close())
            .min()
            .unwrap_or(Timestamp::NEVER)
    }
}
