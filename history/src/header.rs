//! A stored window, without its counts.

use profd_profile::{BySampleType, ProfileType, SampleTypes};
use profd_query::{
    Losses,
    time::{COMPACTED_WINDOW, Interval, Nanos, SECOND, WINDOW, nanos, since_epoch},
};

use crate::window::Window;

/// How long a window is at most. Each level's windows are rollups of those of the level before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    #[default]
    Sampled = 0,
    Minutes = 1,
    Hour = 2,
}

impl Level {
    pub(crate) const ALL: [Self; 3] = [Self::Sampled, Self::Minutes, Self::Hour];

    pub(crate) fn length(self) -> Nanos {
        match self {
            Self::Sampled => WINDOW,
            Self::Minutes => COMPACTED_WINDOW,
            Self::Hour => 3600 * SECOND,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Header {
    pub level: Level,
    /// The numbers of the sampled windows in it. They rise whatever the wall clock does.
    pub first: i64,
    pub last: i64,
    /// The number of the window that was closed before `first`, or 0.
    pub previous: i64,
    /// The number of its segment's first window.
    pub segment: i64,
    pub start: Nanos,
    pub duration: Nanos,
    /// When it was closed, on the clock that ages go by.
    pub closed: Nanos,
    /// That of the highest rate in force, or 0 without samples.
    pub period: u64,
    /// A type may have been collected although no sample has it.
    pub collected: SampleTypes,
    pub lost: BySampleType<u64>,
    /// Losses that format 1 did not tell apart.
    pub lost_of_any_type: u64,
    /// The size of its chunks.
    pub bytes: u64,
}

/// Numbers the windows of one run of the daemon.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Numbering {
    /// The last number of the run before.
    pub previous: i64,
    pub first: i64,
}

impl Numbering {
    /// Windows that were served but never saved must not have their numbers used again.
    pub(crate) fn after(previous: i64, now: Nanos) -> Self {
        Self { previous, first: (previous + 1).max(now / SECOND) }
    }

    pub(crate) fn header(self, window: &Window) -> Header {
        let number = self.first + window.sequence.cast_signed();
        Header {
            first: number,
            last: number,
            previous: if window.sequence == 0 { self.previous } else { number - 1 },
            start: since_epoch(window.start),
            duration: nanos(window.duration),
            period: window.period,
            collected: window.collected,
            lost: window.lost,
            ..Header::default()
        }
    }
}

impl Header {
    /// Rises with `last`, and puts a rollup after the windows in it.
    pub(crate) fn id(&self) -> i64 {
        Self::first_id(self.last) + self.level as i64
    }

    /// The lowest id of the windows that end with this number.
    pub(crate) fn first_id(number: i64) -> i64 {
        number.saturating_mul(4)
    }

    pub(crate) fn end(&self) -> Nanos {
        self.start.saturating_add(self.duration)
    }

    pub(crate) fn has(&self, profile_type: ProfileType) -> bool {
        self.collected.contains_all(profile_type.parts())
    }

    pub(crate) fn time(&self) -> Interval {
        self.start..self.end()
    }

    pub(crate) fn losses(&self, profile_type: ProfileType) -> Losses {
        Losses::from_counts(&self.lost, profile_type) + Losses::new(self.lost_of_any_type, None)
    }

    pub(crate) fn holds(&self, other: &Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }

    /// Whether one window of `level` can hold this one and the next, with no gap inside for any type.
    pub(crate) fn joins(&self, next: &Self, level: Level) -> bool {
        (self.segment, self.last, self.end()) == (next.segment, next.previous, next.start)
            && self.collected == next.collected
            && self.start / level.length() == next.start / level.length()
    }

    pub(crate) fn joined(mut self, next: &Self) -> Self {
        for sample_type in self.collected.iter() {
            self.lost[sample_type] = self.lost[sample_type].saturating_add(next.lost[sample_type]);
        }
        let periods = [self.period, next.period].into_iter().filter(|&period| period > 0);
        Self {
            last: next.last,
            duration: self.duration + next.duration,
            closed: next.closed,
            period: periods.min().unwrap_or(0),
            lost_of_any_type: self.lost_of_any_type.saturating_add(next.lost_of_any_type),
            ..self
        }
    }
}

/// A window with a chunk of counts for each section.
#[derive(Debug)]
pub(crate) struct EncodedWindow {
    pub header: Header,
    pub chunks: [Vec<u8>; 2],
    /// They are deleted long before the rest, and so are not among its bytes.
    pub times: Option<Vec<u8>>,
}

impl EncodedWindow {
    pub(crate) fn new(header: Header, chunks: [Vec<u8>; 2]) -> Self {
        let bytes = chunks.iter().map(|chunk| chunk.len() as u64).sum();
        Self { header: Header { bytes, ..header }, chunks, times: None }
    }
}
