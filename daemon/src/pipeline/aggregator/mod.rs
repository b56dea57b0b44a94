//! Counts samples in windows: the always-on ones, and those of each recording.
//!
//! It treats all sample types alike. A type whose samples are reported late has a watermark, which
//! its collector advances, and no window with that type closes before the watermark has passed it.

mod recordings;
pub(super) mod windows;

use std::{ops::Range, time::Duration};

use profd_profile::{BySampleType, SampleType, SampleTypes};
use profd_query::time::overlap;
use tokio::sync::oneshot;

pub(super) use self::recordings::MAX_RECORDINGS;
pub(crate) use self::recordings::{Delivery, Plan};
use self::{
    recordings::Recordings,
    windows::{Boundaries, WindowSequence},
};
use super::sample::{Live, RecordingId, Unresolved};
use crate::{
    clock::{SharedClock, Timestamp},
    labels::{AppKeys, Task},
    tally::{Tally, Window},
};

/// Takes each always-on window as it closes.
pub(super) type WindowSink = Box<dyn FnMut(Window)>;

pub(super) struct Aggregator {
    clock: SharedClock,
    windows: WindowSequence,
    pub recordings: Recordings,
    /// The time for which each type goes into the always-on windows.
    always_on: BySampleType<Range<Timestamp>>,
    /// All of a type's samples from before this time have been reported.
    watermarks: BySampleType<Timestamp>,
    /// Requests that wait for the samples from before they were made.
    flushes: Vec<(Timestamp, oneshot::Sender<()>)>,
    sink: WindowSink,
}

impl Aggregator {
    pub(super) fn new(
        clock: SharedClock,
        start: Timestamp,
        length: Duration,
        app_keys: AppKeys,
        sink: WindowSink,
    ) -> Self {
        let (time, boundaries) = (start..Timestamp::NEVER, Boundaries::Aligned(length));
        let mut aggregator = Self {
            windows: WindowSequence::new(
                clock.clone(),
                time,
                boundaries,
                SampleType::Cpu.into(),
                app_keys,
            ),
            clock,
            recordings: Recordings::default(),
            always_on: BySampleType::default(),
            watermarks: BySampleType::default(),
            flushes: Vec::new(),
            sink,
        };
        // Ticks are always on, and are reported as they happen.
        aggregator.always_on[SampleType::Cpu].end = Timestamp::NEVER;
        aggregator.watermarks[SampleType::Cpu] = Timestamp::NEVER;
        aggregator
    }

    /// The collectors of `types` must be running. The other types end at `now`.
    pub(super) fn set_always_on(&mut self, types: SampleTypes, now: Timestamp) {
        for sample_type in SampleType::ALL {
            let goes_on = self.is_always_on(sample_type) || self.awaits(sample_type);
            let time = &mut self.always_on[sample_type];
            if !types.contains(sample_type) {
                time.end = time.end.min(now);
            } else if goes_on {
                time.end = Timestamp::NEVER;
            } else {
                *time = self.clock.now()..Timestamp::NEVER;
            }
        }
    }

    pub(super) fn is_always_on(&self, sample_type: SampleType) -> bool {
        self.always_on[sample_type].end == Timestamp::NEVER
    }

    /// Whether the always-on windows wait for a type's watermark.
    pub(super) fn awaits(&self, sample_type: SampleType) -> bool {
        self.watermarks[sample_type] < self.always_on[sample_type].end
    }

    pub(super) fn is_recording(&self, sample_type: SampleType) -> bool {
        self.recordings.next_closes().any(|(_, types)| types.contains(sample_type))
    }

    /// Whether a window is open for the type, or is going to be.
    pub(super) fn is_wanted(&self, sample_type: SampleType) -> bool {
        self.awaits(sample_type) || self.is_recording(sample_type)
    }

    /// Those of the applications' labels that any window keeps.
    pub(super) fn app_keys(&self) -> AppKeys {
        self.recordings
            .plans()
            .fold(self.windows.app_keys.clone(), |all, (_, plan)| all.union(&plan.app_keys))
    }

    pub(super) fn always_on_keys(&self) -> &AppKeys {
        &self.windows.app_keys
    }

    /// Whether any window may take a task's samples from now on.
    pub(super) fn wants(&self, task: &Task, trees: &[RecordingId]) -> bool {
        self.is_always_on(task.sample_type) || self.recordings.may_take(task, trees)
    }

    pub(super) fn follows_a_tree(&self) -> bool {
        self.recordings.follows_a_tree()
    }

    pub(super) fn watermark(&self, sample_type: SampleType) -> Timestamp {
        self.watermarks[sample_type]
    }

    /// A type's collector starts at `time`.
    pub(super) fn reset_watermark(&mut self, sample_type: SampleType, time: Timestamp) {
        self.watermarks[sample_type] = time;
    }

    /// A type has been collected up to `time`, and all of that has been reported.
    pub(super) fn advance_watermark(&mut self, sample_type: SampleType, time: Timestamp) {
        let from = std::mem::replace(&mut self.watermarks[sample_type], time);
        let collected = overlap(&(from..time), &self.always_on[sample_type]);
        self.windows.spread(&collected, |tally, _| tally.collected.insert(sample_type));
    }

    /// Calls `add` for each window that takes a sample at `time`. Gives the number of samples that
    /// the always-on window had no room for.
    pub(super) fn add(
        &mut self,
        (task, trees): (&Task, &[RecordingId]),
        time: Timestamp,
        add: impl Fn(&mut Tally),
    ) -> u64 {
        self.recordings.windows_for(task, trees).filter_map(|it| it.tally(time)).for_each(&add);
        let is_kept = self.always_on[task.sample_type].contains(&time);
        let tally = self.windows.tally(time).filter(|_| is_kept);
        tally.map_or(0, |tally| newly_lost(tally, task.sample_type, add))
    }

    /// Likewise for a sample that spans `time`. `add` gets each window's part of that.
    pub(super) fn spread(
        &mut self,
        (task, trees): (&Task, &[RecordingId]),
        time: &Range<Timestamp>,
        add: impl Fn(&mut Tally, Range<Timestamp>),
    ) -> u64 {
        self.recordings.windows_for(task, trees).for_each(|windows| windows.spread(time, &add));
        let mut lost = 0;
        self.windows.spread(&overlap(time, &self.always_on[task.sample_type]), |tally, part| {
            lost += newly_lost(tally, task.sample_type, |tally| add(tally, part));
        });
        lost
    }

    /// Samples that were dropped at `time` or soon after it.
    pub(super) fn add_lost(&mut self, sample_type: SampleType, time: Timestamp, samples: u64) {
        self.recordings.add_lost(sample_type, time, samples);
        if time < self.always_on[sample_type].end
            && let Some(tally) = self.windows.tally(time)
        {
            tally.lost[sample_type] += samples;
        }
    }

    /// Replies once all samples from before `now` are in the always-on windows.
    pub(super) fn flush(&mut self, now: Timestamp, reply: oneshot::Sender<()>) {
        self.flushes.retain(|(_, reply)| !reply.is_closed());
        self.flushes.push((now, reply));
    }

    pub(super) fn open_windows(&mut self, now: Timestamp) -> Vec<Window> {
        self.windows.peek(now)
    }

    /// The times up to which someone waits for samples.
    pub(super) fn deadlines(&self) -> impl Iterator<Item = Timestamp> {
        self.always_on_deadlines().chain(self.recordings.next_closes().map(|(time, _)| time))
    }

    /// Those at which the watermark of one type is wanted.
    pub(super) fn deadlines_for(&self, sample_type: SampleType) -> impl Iterator<Item = Timestamp> {
        let always_on = self.always_on_deadlines().chain([self.always_on[sample_type].end]);
        let recorded = self.recordings.next_closes().filter(move |it| it.1.contains(sample_type));
        always_on.filter(move |_| self.awaits(sample_type)).chain(recorded.map(|(time, _)| time))
    }

    fn always_on_deadlines(&self) -> impl Iterator<Item = Timestamp> {
        self.flushes.iter().map(|(asked, _)| *asked).chain([self.windows.next_close()])
    }

    /// All samples from before `drained` have been counted, but for the `unresolved` ones.
    pub(super) fn close_windows<'a>(
        &mut self,
        drained: Timestamp,
        unresolved: &(impl Iterator<Item = Unresolved<'a>> + Clone),
        heap: &(impl Iterator<Item = &'a Live> + Clone),
    ) {
        let awaited = SampleType::ALL.into_iter().filter(|&it| self.awaits(it));
        let held_up =
            awaited.map(|it| self.watermarks[it]).chain(unresolved.clone().map(|it| it.since));
        let complete = held_up.fold(drained, Timestamp::min);
        while let Some(window) = self.windows.close(complete) {
            (self.sink)(window);
        }
        for (_, reply) in self.flushes.extract_if(.., |(asked, _)| *asked <= complete) {
            reply.send(()).ok();
        }
        self.recordings.deliver(drained, &self.watermarks, unresolved, heap);
    }

    pub(super) fn end_at(&mut self, time: Timestamp) {
        self.windows.end_at(time);
        self.recordings.stop(|_| true, time);
    }
}

fn newly_lost(tally: &mut Tally, sample_type: SampleType, add: impl FnOnce(&mut Tally)) -> u64 {
    let before = tally.lost[sample_type];
    add(tally);
    tally.lost[sample_type] - before
}
