//! A stored window, without its counts.

use std::{
    ops::Range,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use profd_profile::{ProfileType, SampleType};
use profd_proto::v1::TimeRange;
use profd_rpc::losses::Losses;

use crate::tally::{LONGEST_WINDOW as WINDOW, Window};

/// Nanoseconds: a length of time, or a time since the Unix epoch.
pub(crate) type Nanos = i64;

pub(super) fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

/// Times before 1970 or after 2262 become those years.
pub(crate) fn since_epoch(time: SystemTime) -> Nanos {
    nanos(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub(super) fn duration(nanos: Nanos) -> Duration {
    Duration::from_nanos(nanos.try_into().unwrap_or(0))
}

pub(super) fn wall(time: Nanos) -> SystemTime {
    UNIX_EPOCH + duration(time)
}

pub(super) fn time_range(range: Range<Nanos>) -> TimeRange {
    TimeRange { start: Some(wall(range.start).into()), end: Some(wall(range.end).into()) }
}

/// How long a window is at most. Each level's windows are sums of those of the level before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    #[default]
    Sampled = 0,
    Minutes = 1,
    Hour = 2,
}

impl Level {
    pub(super) const ALL: [Self; 3] = [Self::Sampled, Self::Minutes, Self::Hour];

    pub(super) fn length(self) -> Nanos {
        nanos(match self {
            Self::Sampled => WINDOW,
            Self::Minutes => Duration::from_mins(5),
            Self::Hour => Duration::from_hours(1),
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Span {
    pub level: Level,
    /// The numbers of the sampled windows in it. They rise whatever the wall clock does.
    pub first: i64,
    pub last: i64,
    /// The number of the window that was closed before `first`, or 0.
    pub previous: i64,
    /// The number of its volume's first window.
    pub volume: i64,
    pub start: Nanos,
    pub duration: Nanos,
    /// When it was closed, on the clock that ages go by.
    pub closed: Nanos,
    /// That of the highest rate in force, or 0 without samples.
    pub period: u64,
    pub lost: Losses,
    /// The size of its chunks.
    pub bytes: u64,
    /// Whether time off a CPU was collected.
    pub has_off_cpu: bool,
}

/// Numbers the windows of one run of the daemon.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Numbering {
    /// The last number of the run before.
    pub previous: i64,
    pub first: i64,
}

impl Numbering {
    /// Windows that were served but never saved must not have their numbers used again.
    pub(super) fn after(previous: i64, now: Nanos) -> Self {
        Self { previous, first: (previous + 1).max(now / 1_000_000_000) }
    }

    pub(super) fn span(self, window: &Window) -> Span {
        let number = self.first + window.sequence.cast_signed();
        Span {
            first: number,
            last: number,
            previous: if window.sequence == 0 { self.previous } else { number - 1 },
            start: since_epoch(window.start),
            duration: nanos(window.duration),
            period: window.tally.finest_period.unwrap_or(0),
            lost: Losses {
                ticks: window.tally.lost[SampleType::Cpu],
                switches: window.tally.lost[SampleType::OffCpu],
                either: 0,
            },
            has_off_cpu: window.tally.collected.contains(SampleType::OffCpu),
            ..Span::default()
        }
    }
}

impl Span {
    /// Rises with `last`, and puts a sum after the windows in it.
    pub(super) fn id(&self) -> i64 {
        Self::first_id(self.last) + self.level as i64
    }

    /// The lowest id of the windows that end with this number.
    pub(super) fn first_id(number: i64) -> i64 {
        number.saturating_mul(4)
    }

    pub(super) fn end(&self) -> Nanos {
        self.start.saturating_add(self.duration)
    }

    pub(super) fn has(&self, profile_type: ProfileType) -> bool {
        self.has_off_cpu || !profile_type.has_off_cpu()
    }

    pub(super) fn holds(&self, other: &Self) -> bool {
        self.first <= other.first && other.last <= self.last
    }

    /// Whether one window of `level` can hold this one and the next, with no gap inside for any type.
    pub(super) fn joins(&self, next: &Self, level: Level) -> bool {
        (self.volume, self.last, self.end()) == (next.volume, next.previous, next.start)
            && self.has_off_cpu == next.has_off_cpu
            && self.start / level.length() == next.start / level.length()
    }

    pub(super) fn joined(self, next: &Self) -> Self {
        Self {
            last: next.last,
            duration: self.duration + next.duration,
            closed: next.closed,
            period: finest([self.period, next.period]),
            lost: self.lost + next.lost,
            ..self
        }
    }
}

pub(super) fn finest(periods: impl IntoIterator<Item = u64>) -> u64 {
    periods.into_iter().filter(|&period| period > 0).min().unwrap_or(0)
}

/// A window with a chunk of counts for each part.
#[derive(Debug)]
pub(super) struct Packed {
    pub span: Span,
    pub chunks: [Vec<u8>; 2],
}

impl Packed {
    pub(super) fn new(span: Span, chunks: [Vec<u8>; 2]) -> Self {
        let bytes = chunks.iter().map(|chunk| chunk.len() as u64).sum();
        Self { span: Span { bytes, ..span }, chunks }
    }
}
