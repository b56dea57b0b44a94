//! Consecutive windows. One stays open past its end until all of its samples have been counted.

use std::{
    collections::VecDeque,
    ops::Range,
    time::{Duration, SystemTime},
};

use profd_profile::SampleTypes;

use crate::{
    clock::{SharedClock, Timestamp, nanoseconds},
    labels::AppKeys,
    tally::{Detail, Tally, Times, Window},
};

/// A window follows on from the one before, unless the wall clock has moved by more than this.
const CLOCK_STEP: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(in crate::pipeline) enum Boundaries {
    /// At each multiple of this on the wall clock, so that all hosts cut alike.
    Aligned(Duration),
    Every(Duration),
}

struct Open {
    start: Timestamp,
    end: Timestamp,
    window: Window,
}

pub(in crate::pipeline) struct WindowSequence {
    clock: SharedClock,
    /// The types that every window has collected.
    collected: SampleTypes,
    pub app_keys: AppKeys,
    boundaries: Boundaries,
    open: VecDeque<Open>,
    /// Where the next window starts: its time on both clocks, and its number.
    next: (Timestamp, SystemTime, u64),
    start: Timestamp,
    end: Timestamp,
}

impl Boundaries {
    fn detail(&self) -> Detail {
        if matches!(self, Self::Aligned(_)) { Detail::Stored } else { Detail::Recorded }
    }
}

impl WindowSequence {
    pub(in crate::pipeline) fn new(
        clock: SharedClock,
        Range { start, end }: Range<Timestamp>,
        boundaries: Boundaries,
        collected: SampleTypes,
        app_keys: AppKeys,
    ) -> Self {
        let next = (start, clock.wall(start), 0);
        let mut windows = Self {
            clock,
            collected,
            app_keys,
            boundaries,
            open: VecDeque::new(),
            next,
            start,
            end,
        };
        windows.open_next();
        windows
    }

    /// The tally for a sample taken at `time`, if the sequence covers that.
    pub(super) fn tally(&mut self, time: Timestamp) -> Option<&mut Tally> {
        self.open_through(time);
        if !(self.start..self.end).contains(&time) {
            return None;
        }
        // One that comes after its window has closed counts in the next.
        self.open.iter_mut().find(|open| time < open.end).map(|open| &mut open.window.tally)
    }

    /// Calls `add` with each window's part of `time`. What comes too late counts in the next.
    pub(in crate::pipeline) fn spread(
        &mut self,
        time: &Range<Timestamp>,
        mut add: impl FnMut(&mut Tally, Range<Timestamp>),
    ) {
        let (mut from, end) = (time.start.max(self.start), time.end.min(self.end));
        if from < end {
            self.open_through(end);
        }
        for open in &mut self.open {
            let to = end.min(open.end);
            if from < to {
                add(&mut open.window.tally, from..to);
                from = to;
            }
        }
    }

    pub(in crate::pipeline) fn end_at(&mut self, time: Timestamp) {
        self.open_through(time);
        self.end = self.end.min(time);
        while self.open.len() > 1 && self.open.back().is_some_and(|last| last.start >= time) {
            self.open.pop_back();
        }
        if let Some(last) = self.open.back_mut().filter(|last| last.end > time) {
            (last.end, last.window.duration) = (time, time.since(last.start));
        }
    }

    /// The oldest open window, if every sample before `settled` being counted completes it.
    pub(in crate::pipeline) fn close(&mut self, settled: Timestamp) -> Option<Window> {
        self.open_through(settled);
        let mut window = self.open.pop_front_if(|open| open.end <= settled)?.window;
        window.tally.close();
        Some(window)
    }

    /// Copies of the open windows as they stand at `now`.
    pub(super) fn peek(&mut self, now: Timestamp) -> Vec<Window> {
        self.open_through(now);
        let so_far = |open: &Open| Window {
            duration: now.min(open.end).since(open.start),
            tally: open.window.tally.closed_copy(),
            ..open.window
        };
        self.open.iter().map(so_far).collect()
    }

    pub(super) fn next_close(&self) -> Timestamp {
        self.open.front().map_or(Timestamp::NEVER, |open| open.end)
    }

    pub(super) fn is_over(&self) -> bool {
        self.open.is_empty()
    }

    pub(super) fn start(&self) -> Timestamp {
        self.start
    }

    pub(super) fn end(&self) -> Timestamp {
        self.end
    }

    fn open_through(&mut self, time: Timestamp) {
        while self.next.0 <= time && self.next.0 < self.end {
            self.open_next();
        }
    }

    fn open_next(&mut self) {
        let (start, mut wall, sequence) = self.next;
        let actual = self.clock.wall(start);
        let drift = actual.duration_since(wall).unwrap_or_else(|behind| behind.duration());
        if drift > CLOCK_STEP {
            wall = actual;
        }
        let length = match self.boundaries {
            Boundaries::Every(length) => length,
            Boundaries::Aligned(length) => {
                let since_epoch = wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
                Duration::from_nanos(
                    nanoseconds(length) - nanoseconds(since_epoch) % nanoseconds(length),
                )
            }
        };
        let end = (start + length).min(self.end);
        let duration = end.since(start);
        self.next = (end, wall + duration, sequence + 1);
        self.open.push_back(Open {
            start,
            end,
            window: Window {
                sequence,
                start: wall,
                duration,
                tally: Tally::new(
                    self.collected,
                    self.boundaries.detail(),
                    Times::new(start, wall),
                    self.app_keys.clone(),
                ),
            },
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use profd_profile::SampleType;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::clock::SystemClock;

    fn sequence(time: Range<Timestamp>, boundaries: Boundaries) -> WindowSequence {
        WindowSequence::new(
            Arc::new(SystemClock),
            time,
            boundaries,
            SampleTypes::default(),
            AppKeys::default(),
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_interval_is_split_over_the_windows_that_it_spans(from in 0..50_u64, length in 0..50_u64) {
            let base = Timestamp::now();
            let at = |nanoseconds| Timestamp(base.0 + nanoseconds);
            let mut windows = sequence(at(10)..at(45), Boundaries::Every(Duration::from_nanos(10)));
            windows.spread(&(at(from)..at(from + length)), |tally, part| tally.lost[SampleType::Cpu] += part.end.0 - part.start.0);
            let counted: Vec<_> = std::iter::from_fn(|| windows.close(Timestamp::NEVER)).map(|it| it.tally.lost[SampleType::Cpu]).collect();
            let overlap = |window: Range<u64>| window.filter(|it| (from..from + length).contains(it)).count() as u64;
            prop_assert_eq!(counted, [10..20, 20..30, 30..40, 40..45].map(overlap));
        }

        #[test]
        fn windows_adjoin_and_count_each_sample_once(
            samples in vec((0..60_000_u64, 0..60_000_u64), 0..50),
            end in 0..60_000_u64,
        ) {
            let start = Timestamp::now();
            let at = |milliseconds| start + Duration::from_millis(milliseconds);
            let mut windows = sequence(start..Timestamp::NEVER, Boundaries::Aligned(Duration::from_secs(10)));
            let mut closed = Vec::new();
            for &(time, settled) in &samples {
                windows.tally(at(time.min(end))).unwrap().lost[SampleType::Cpu] += 1;
                closed.extend(windows.close(at(settled.min(end))));
            }
            windows.end_at(at(end + 1));
            closed.extend(std::iter::from_fn(|| windows.close(Timestamp::NEVER)));

            prop_assert!(windows.is_over());
            prop_assert_eq!(closed.iter().map(|window| window.tally.lost[SampleType::Cpu]).sum::<u64>(), samples.len() as u64);
            let covered: Duration = closed.iter().map(|window| window.duration).sum();
            prop_assert_eq!(covered, Duration::from_millis(end + 1));
            for pair in closed.windows(2) {
                let since_epoch = pair[1].start.duration_since(SystemTime::UNIX_EPOCH).unwrap();
                prop_assert_eq!((pair[0].start + pair[0].duration, since_epoch.as_nanos() % 10_000_000_000), (pair[1].start, 0));
            }
        }
    }
}
