//! The forms in which a sample passes from one part of the pipeline to the next.

use profd_profile::SpanId;
use profd_unwind::RuntimeAddress;

use crate::{
    clock::Timestamp,
    labels::Task,
    sampler::{Cause, UserStack},
    tally::Frame,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RecordingId(pub u64);

/// A sample whose process is known.
pub(super) struct Attributed {
    pub time: Timestamp,
    pub cause: Cause,
    pub task: Task,
    /// The recordings of a process tree that its process belongs to.
    pub trees: Vec<RecordingId>,
    pub ids: SpanId,
    pub kernel_frames: Vec<RuntimeAddress>,
    pub user: Option<UserStack>,
    /// If not, the process table's mappings may be those of another program.
    pub has_mappings: bool,
}

impl Attributed {
    pub(super) fn without_user_stack(&self) -> Self {
        let (task, trees, kernel_frames) =
            (self.task.clone(), self.trees.clone(), self.kernel_frames.clone());
        Self { task, trees, kernel_frames, user: None, ..*self }
    }
}

/// A sample that has its frames.
pub(super) struct Resolved {
    pub time: Timestamp,
    pub cause: Cause,
    pub task: Task,
    pub trees: Vec<RecordingId>,
    pub ids: SpanId,
    /// Leaf first.
    pub frames: Vec<Frame>,
    /// Whether its stack ends at an address in none of its process's known mappings.
    pub has_unknown_code: bool,
}

/// An allocation that has not been freed.
pub(super) struct Live {
    pub sample: Resolved,
    pub bytes: u64,
    /// Whether its runtime has said so. Then it counts whenever it was allocated.
    pub is_stated: bool,
    /// A window that ended before this time may still be open.
    pub freed: Option<Timestamp>,
}

/// A sample that is still to be counted, and so holds up its windows.
pub(super) struct Unresolved<'a> {
    /// The start of the time that it stands for.
    pub since: Timestamp,
    pub task: &'a Task,
    pub trees: &'a [RecordingId],
}
