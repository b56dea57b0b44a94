//! Something that happened to a process.

use std::time::Duration;

use profd_profile::{Measure, ProfileType, SampleType};

use crate::time::{Interval, Nanos};

/// The kernel's function that makes a page resident, of whatever size.
pub const PAGE_FAULT: &str = "handle_mm_fault";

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

impl Event {
    /// The time that has led up to it, and its own.
    pub fn before(&self) -> Interval {
        let EventKind::OomKill { grew_since, .. } = self.kind else { return self.time.clone() };
        grew_since..self.time.end
    }
}

/// What an [`Event`] is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are labels")]
pub enum EventKind {
    /// An executable ran with another build-id than before.
    NewBuild { exe: String, build_id: String, previous_build_id: String },
    /// The threads of a cgroup waited for its CPU quota, for so long in all.
    Throttled { cgroup: String, waited: Duration },
    /// The OOM killer chose a process, which had so many resident bytes. Its samples begin at `grew_since`.
    /// Unless it `has_growth`, the CPU time that it spent under [`PAGE_FAULT`] shows what grew it.
    OomKill {
        host: String,
        pid: String,
        comm: String,
        cgroup: String,
        bytes: u64,
        grew_since: Nanos,
        has_growth: bool,
    },
}

impl EventKind {
    /// As programs read it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::NewBuild { .. } => "new_build",
            Self::Throttled { .. } => "throttled",
            Self::OomKill { .. } => "oom_kill",
        }
    }
}

impl std::fmt::Display for EventKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NewBuild { exe, build_id, previous_build_id } => {
                write!(f, "new build of {exe}: {previous_build_id:.8} to {build_id:.8}")
            }
            Self::OomKill { pid, comm, cgroup, bytes, .. } => {
                let size = Measure::Of(ProfileType::Only(SampleType::OomKill)).show(*bytes as f64);
                write!(f, "OOM kill of {comm} (pid {pid}) at {size}")?;
                if cgroup.is_empty() { Ok(()) } else { write!(f, " in {cgroup}") }
            }
            Self::Throttled { cgroup, waited } => {
                write!(f, "{cgroup} was throttled for {waited:.1?}")
            }
        }
    }
}
