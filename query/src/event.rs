//! Something that happened to a process.

use std::time::Duration;

use crate::time::Interval;

/// Something that happened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// For a new build, the step in which it first has a sample.
    pub time: Interval,
    /// A `comm`, or empty.
    pub process: String,
    /// What it was.
    pub kind: EventKind,
}

/// What an [`Event`] is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are labels")]
pub enum EventKind {
    /// An executable ran with another build-id than before.
    NewBuild { exe: String, build_id: String, previous_build_id: String },
    /// The threads of a cgroup waited for its CPU quota, for so long in all.
    Throttled { cgroup: String, waited: Duration },
}

impl EventKind {
    /// As programs read it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::NewBuild { .. } => "new_build",
            Self::Throttled { .. } => "throttled",
        }
    }
}

impl std::fmt::Display for EventKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NewBuild { exe, build_id, previous_build_id } => {
                write!(f, "new build of {exe}: {previous_build_id:.8} to {build_id:.8}")
            }
            Self::Throttled { cgroup, waited } => {
                write!(f, "{cgroup} was throttled for {waited:.1?}")
            }
        }
    }
}
