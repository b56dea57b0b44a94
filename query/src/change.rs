//! A step or a spike in one process's load.

use crate::{
    event::Event,
    time::{self, Interval},
};

pub(crate) const MAX_CHANGES: usize = 100;
/// A change that lasts longer than this many seconds ranks no higher for it.
const LONG_ENOUGH: f64 = 10.0;

/// The shape of a [`Change`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    /// The load rose, and came back.
    Spike,
    /// It rose or fell, and stayed there.
    Step,
}

/// How one process's load changed.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// Which of the two.
    pub kind: ChangeKind,
    /// All of a spike. For a step, some time at the new level, which begins with it.
    pub time: Interval,
    /// In cores or threads: a spike's usual level, or that before a step.
    pub before: f64,
    /// The level in `time`.
    pub after: f64,
    /// Empty unless many hosts were asked.
    pub host: String,
    /// Its `comm`.
    pub process: String,
    /// The one whose own time changed most.
    pub function: String,
    /// A new build that first ran shortly before.
    pub deploy: Option<Event>,
}

impl ChangeKind {
    /// As users read it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Spike => "spike",
            Self::Step => "step",
        }
    }
}

impl Change {
    /// One that has not been explained yet.
    pub fn new(kind: ChangeKind, time: Interval, [before, after]: [f64; 2], process: &str) -> Self {
        let (host, function, deploy) = Default::default();
        Self { kind, time, before, after, host, process: process.to_owned(), function, deploy }
    }

    /// A fall counts for half as much as a rise.
    fn importance(&self) -> f64 {
        let seconds = match self.kind {
            ChangeKind::Spike => time::length(&self.time).as_secs_f64().min(LONG_ENOUGH),
            ChangeKind::Step => LONG_ENOUGH,
        };
        (self.after - self.before).max((self.before - self.after) / 2.0) * seconds.sqrt()
    }
}

/// Keeps the most important, in order.
pub fn rank(changes: &mut Vec<Change>) {
    changes.sort_by(|one, other| {
        other.importance().total_cmp(&one.importance()).then(one.time.start.cmp(&other.time.start))
    });
    changes.truncate(MAX_CHANGES);
}
