//! Which samples a query is about.

use std::time::Duration;

use profd_profile::{
    Criteria, LONGEST_WAIT, Matcher, Operator, ProfileType, STATE, THROTTLED, is_dropped,
};

use crate::{
    error::{ErrorKind, Result},
    time::{self, Interval, MILLISECOND, Nanos, SECOND},
};

/// What a client meant as the present is at most this old when its request arrives.
const IN_TRANSIT: Nanos = SECOND;

/// The time that a query asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeRange {
    /// `None`: from the oldest window.
    pub start: Option<Nanos>,
    /// `None`: without an end.
    pub end: Option<Nanos>,
    /// When it was asked. A range that ends at the present still does so after the query has waited.
    pub now: Nanos,
}

impl TimeRange {
    /// As asked at this moment.
    pub fn new(start: Option<Nanos>, end: Option<Nanos>) -> Self {
        Self { start, end, now: time::now() }
    }

    /// Its end, unless that is the present or later.
    pub fn past_end(&self) -> Option<Nanos> {
        self.end.filter(|&end| end <= self.now - IN_TRANSIT)
    }

    /// Its end, or the present if that comes first.
    pub fn until(&self) -> Nanos {
        self.end.unwrap_or(Nanos::MAX).min(self.now)
    }

    /// What it takes of windows that have their samples' times.
    pub fn exact(&self) -> Interval {
        let floor = |time: Nanos| time - time % MILLISECOND;
        self.start.map_or(0, floor)..self.end.map_or(Nanos::MAX, floor)
    }

    /// For a window without times. Both ends are rounded down to where a window ends, so adjoining ranges share none, and one
    /// that runs up to the present lacks nothing.
    pub fn takes(&self, window: &Interval) -> bool {
        let holds_end = |end| window.end <= end || window.start < end && self.past_end().is_none();
        self.start.is_none_or(|start| window.end > start) && self.end.is_none_or(holds_end)
    }
}

/// The samples that a request is about.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    /// Of which time.
    pub range: TimeRange,
    /// Of which types and threads.
    pub criteria: Criteria,
    /// Whether a profile has the time of each sample, as far as those are kept.
    pub with_times: bool,
}

impl Query {
    /// The same samples over another time.
    #[must_use]
    pub fn during(&self, time: &Interval) -> Self {
        Self { range: TimeRange::new(Some(time.start), Some(time.end)), ..self.clone() }
    }

    /// Only those of its samples whose label has one of these values.
    pub fn narrowed(&self, label: &str, values: Vec<String>) -> Result<Self> {
        let matcher = Matcher::new(label, Operator::Equal, values)
            .map_err(|it| ErrorKind::Invalid.because(it.to_string()))?;
        Ok(Self { criteria: self.criteria.narrowed(&[matcher]), ..self.clone() })
    }
}

/// Which labels a profile keeps. Samples that differ only in the others become one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LabelFilter {
    /// These alone.
    Only(Vec<String>),
    /// All but these.
    Except(Vec<String>),
}

impl Default for LabelFilter {
    fn default() -> Self {
        Self::ALL
    }
}

impl LabelFilter {
    /// Every label.
    pub const ALL: Self = Self::Except(Vec::new());

    /// These labels, and those that overviews and tables of waits show by themselves.
    pub fn shown(profile_type: ProfileType, labels: impl IntoIterator<Item: ToString>) -> Self {
        let of_waits =
            [STATE, THROTTLED, LONGEST_WAIT].into_iter().filter(|_| profile_type.has_waits());
        Self::Only(
            labels
                .into_iter()
                .map(|it| it.to_string())
                .chain(of_waits.map(str::to_owned))
                .collect(),
        )
    }

    /// Whether it asks for a label by name.
    pub fn names(&self, is_it: impl Fn(&str) -> bool) -> bool {
        matches!(self, Self::Only(names) if names.iter().any(|name| is_it(name)))
    }

    /// Whether a profile of this type keeps the label.
    pub fn keeps(&self, profile_type: ProfileType, label: &str) -> bool {
        profile_type.always_keeps(label)
            || match self {
                Self::Only(names) => names.iter().any(|name| name == label),
                Self::Except(names) => !is_dropped(label, names),
            }
    }
}

/// What to record, from now on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecordPlan {
    /// Of which types and threads.
    pub criteria: Criteria,
    /// Those that its profiles keep.
    pub labels: LabelFilter,
    /// As in [`Query`].
    pub with_times: bool,
    /// Samples a second on each busy CPU, at least. `None`: the daemon's rate.
    pub frequency: Option<u32>,
    /// `None`: until it is stopped.
    pub duration: Option<Duration>,
    /// A profile after each such interval. `None`: one at the end.
    pub interval: Option<Duration>,
    /// Only this process and its descendants.
    pub tree: Option<ProcessTree>,
    /// The application's own labels that it has, besides those that the daemon admits.
    pub app_labels: Vec<String>,
}

/// A process, and all that it starts from now on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessTree {
    /// Its root.
    pub pid: u32,
    /// The inode of the PID namespace in which `pid` counts, or 0 for the daemon's.
    pub pid_namespace: u64,
}

/// Which windows to follow as they close.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WatchPlan {
    /// Where to begin.
    pub start: WatchStart,
    /// Of which types and threads.
    pub criteria: Criteria,
    /// Those that its profiles keep.
    pub labels: LabelFilter,
    /// As in [`Query`].
    pub with_times: bool,
}

/// The first window of a watch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum WatchStart {
    /// The one that is open now.
    #[default]
    Now,
    /// The first that starts at or after this time.
    Since(Nanos),
    /// The one after where an earlier watch left off.
    Cursor(String),
}
