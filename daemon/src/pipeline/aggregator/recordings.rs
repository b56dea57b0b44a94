//! Recordings: windows counted for one client, beside the always-on ones.

use std::{collections::BTreeMap, time::Duration};

use profd_profile::{BySampleType, Matcher, SampleType, SampleTypes, Selector};
use profd_query::MissingFrames;
use tokio::sync::mpsc;

use super::windows::{Boundaries, WindowSequence};
use crate::{
    clock::{SharedClock, Timestamp},
    labels::{AppKeys, Task},
    pipeline::sample::{Live, RecordingId, Unresolved},
    sampler::Pid,
    tally::Window,
};

pub(in crate::pipeline) const MAX_RECORDINGS: usize = 32;
/// A client that falls this many windows behind loses its recording.
const UNSENT_WINDOWS: usize = 32;
const MAX_PROBLEMS: usize = 32;

/// What to record.
pub(crate) struct Plan {
    pub duration: Option<Duration>,
    pub interval: Option<Duration>,
    pub frequency: u32,
    pub selector: Selector,
    /// Only this process, and those that it starts from now on.
    pub tree: Option<Pid>,
    /// Their collectors run for as long as the recording lasts.
    pub sample_types: SampleTypes,
    pub app_keys: AppKeys,
}

/// A recording's window. If the channel closes before the last, the client was too slow.
pub(crate) struct Delivery {
    pub window: Window,
    pub is_last: bool,
    /// Whose allocations it lacks, and why.
    pub problems: Vec<MissingFrames>,
}

struct Recording {
    id: RecordingId,
    plan: Plan,
    windows: WindowSequence,
    deliveries: mpsc::Sender<Delivery>,
    problems: BTreeMap<Pid, MissingFrames>,
}

impl Recording {
    /// Adds what is live to the window that is about to close.
    fn take_heap<'a>(&mut self, heap: impl Iterator<Item = &'a Live>) {
        let (start, close) = (self.windows.start(), self.windows.next_close());
        for Live { sample, bytes, is_stated, freed } in heap {
            if (*is_stated || (start..close).contains(&sample.time))
                && freed.is_none_or(|it| it >= close)
                && self.takes(&sample.task, &sample.trees, Task::knows_at_once)
                && let Some(tally) = self.windows.tally(close - Duration::from_nanos(1))
            {
                tally.add_bytes(
                    &sample.task,
                    &sample.frames,
                    (sample.time.min(close), sample.ids),
                    *bytes,
                );
            }
        }
    }

    /// Only the matchers that `is_known` passes are checked here, and the rest in the closed window.
    fn takes(&self, task: &Task, trees: &[RecordingId], is_known: fn(&str) -> bool) -> bool {
        let matches = |it: &Matcher| !is_known(it.label()) || it.matches(&task.label(it.label()));
        self.plan.sample_types.contains(task.sample_type)
            && (self.plan.tree.is_none() || trees.contains(&self.id))
            && self.plan.selector.matchers().iter().all(matches)
    }

    /// Its oldest window waits for its own samples alone. If another follows, which takes the
    /// late ones, it waits for no longer than an interval.
    fn is_held_up<'a>(
        &self,
        mut unresolved: impl Iterator<Item = Unresolved<'a>>,
        now: Timestamp,
    ) -> bool {
        let close = self.windows.next_close();
        let may_pass_on = close < self.windows.end()
            && self.plan.interval.is_some_and(|interval| now > close + interval);
        !may_pass_on
            && unresolved.any(|it| {
                it.since < close && self.takes(it.task, it.trees, is_known_before_counting)
            })
    }
}

/// A sample gets its state only when it is counted.
fn is_known_before_counting(label: &str) -> bool {
    label != "state" && Task::knows_at_once(label)
}

#[derive(Default)]
pub(in crate::pipeline) struct Recordings {
    active: Vec<Recording>,
    last_id: u64,
}

impl Recordings {
    pub(in crate::pipeline) fn len(&self) -> usize {
        self.active.len()
    }

    pub(in crate::pipeline) fn is_active(&self, id: RecordingId) -> bool {
        self.active.iter().any(|recording| recording.id == id)
    }

    pub(in crate::pipeline) fn plans(&self) -> impl Iterator<Item = (RecordingId, &Plan)> {
        self.active.iter().map(|recording| (recording.id, &recording.plan))
    }

    /// Replaces what each says of a process's allocations: which it lacks, and why.
    pub(in crate::pipeline) fn note_problem(
        &mut self,
        task: &Task,
        find: impl Fn(RecordingId, &Plan) -> Option<(&'static str, String)>,
    ) {
        for Recording { id, plan, problems, .. } in &mut self.active {
            problems.remove(&task.image.pid);
            if let Some((runtime, reason)) =
                find(*id, plan).filter(|_| problems.len() < MAX_PROBLEMS)
            {
                let programs = vec![task.label("exe").into_owned()];
                problems.insert(
                    task.image.pid,
                    MissingFrames {
                        runtime: runtime.to_owned(),
                        reason,
                        programs,
                        hosts: Vec::new(),
                    },
                );
            }
        }
    }

    pub(super) fn follows_a_tree(&self) -> bool {
        self.active.iter().any(|recording| recording.plan.tree.is_some())
    }

    pub(super) fn may_take(&self, task: &Task, trees: &[RecordingId]) -> bool {
        self.active.iter().any(|it| it.takes(task, trees, is_known_before_counting))
    }

    /// The highest rate that any of them still asks for.
    pub(in crate::pipeline) fn frequency(&self, now: Timestamp) -> u32 {
        let running = self.active.iter().filter(|recording| now < recording.windows.end());
        running.map(|recording| recording.plan.frequency).max().unwrap_or(0)
    }

    pub(in crate::pipeline) fn start(
        &mut self,
        plan: Plan,
        clock: SharedClock,
    ) -> (RecordingId, mpsc::Receiver<Delivery>) {
        let now = clock.now();
        self.last_id += 1;
        let id = RecordingId(self.last_id);
        let end = plan.duration.map_or(Timestamp::NEVER, |duration| now + duration);
        let boundaries = Boundaries::Every(plan.interval.unwrap_or(Duration::MAX));
        let windows = WindowSequence::new(
            clock,
            now..end,
            boundaries,
            plan.sample_types,
            plan.app_keys.clone(),
        );
        let (deliveries, receiver) = mpsc::channel(UNSENT_WINDOWS);
        self.active.push(Recording { id, plan, windows, deliveries, problems: BTreeMap::new() });
        (id, receiver)
    }

    /// Ends the recordings that `is_wanted` picks, and says whether there was one.
    pub(in crate::pipeline) fn stop(
        &mut self,
        is_wanted: impl Fn(RecordingId) -> bool,
        now: Timestamp,
    ) -> bool {
        let wanted = self.active.iter_mut().filter(|recording| is_wanted(recording.id));
        wanted.map(|recording| recording.windows.end_at(now)).count() > 0
    }

    /// The windows of those that take this task's samples. `trees` are its process's.
    pub(super) fn windows_for(
        &mut self,
        task: &Task,
        trees: &[RecordingId],
    ) -> impl Iterator<Item = &mut WindowSequence> {
        let takers = self.active.iter_mut().filter(|it| it.takes(task, trees, Task::knows_at_once));
        takers.map(|recording| &mut recording.windows)
    }

    /// Losses are noticed late, so a recording that has just begun or ended takes them too.
    pub(super) fn add_lost(&mut self, sample_type: SampleType, time: Timestamp, samples: u64) {
        for Recording { plan, windows, .. } in &mut self.active {
            let time = time.max(windows.start()).min(windows.end() - Duration::from_nanos(1));
            if plan.sample_types.contains(sample_type)
                && let Some(tally) = windows.tally(time)
            {
                tally.lost[sample_type] += samples;
            }
        }
    }

    /// Sends the windows that are complete, and drops the recordings that have ended.
    pub(super) fn deliver<'a>(
        &mut self,
        drained: Timestamp,
        watermarks: &BySampleType<Timestamp>,
        unresolved: &(impl Iterator<Item = Unresolved<'a>> + Clone),
        heap: &(impl Iterator<Item = &'a Live> + Clone),
    ) {
        self.active.retain_mut(|recording| {
            let watermarks = recording.plan.sample_types.iter().map(|it| watermarks[it]);
            let complete = watermarks.fold(drained, Timestamp::min);
            while recording.windows.next_close() <= complete
                && !recording.is_held_up(unresolved.clone(), drained)
            {
                if recording.plan.sample_types.contains(SampleType::Heap) {
                    recording.take_heap(heap.clone());
                }
                let Some(window) = recording.windows.close(drained) else { break };
                let problems = recording.problems.values().cloned().collect();
                let delivery = Delivery { window, is_last: recording.windows.is_over(), problems };
                if recording.deliveries.try_send(delivery).is_err() {
                    return false;
                }
            }
            !recording.windows.is_over() && !recording.deliveries.is_closed()
        });
    }

    /// When each next closes a window, and the types that it records.
    pub(super) fn next_closes(&self) -> impl Iterator<Item = (Timestamp, SampleTypes)> {
        self.active.iter().map(|it| (it.windows.next_close(), it.plan.sample_types))
    }
}
