//! What a runtime offers the daemon. Each call reads a process, and so may block.

use std::ops::Range;

use profd_profile::FrameKind;
use profd_unwind::Machine;

use crate::{
    memory::Memory,
    step::{FrameId, Unwinder},
};

/// One runtime.
pub struct Runtime {
    /// That of its frames.
    pub kind: FrameKind,
    /// For people to read, where the version is not known.
    pub name: &'static str,
    /// A binary that has this symbol holds the runtime.
    pub marker: &'static str,
    /// Whether a file with this name is worth indexing before its first sample.
    pub is_usual_file: fn(&[u8]) -> bool,
    /// Finds out how to read a process.
    pub attach: fn(&dyn Memory, &Library) -> Result<Attachment, Refusal>,
}

/// The binary that holds a runtime, in one process.
#[derive(Clone)]
pub struct Library {
    /// What it was built for.
    pub machine: Machine,
    /// The runtime addresses of those [marker symbols](crate::marker_symbols) that it has.
    pub symbols: Vec<(String, u64)>,
}

impl Library {
    pub(crate) fn symbol(&self, name: &str) -> Option<u64> {
        self.symbols.iter().find(|symbol| symbol.0 == name).map(|symbol| symbol.1)
    }
}

/// How to read one process.
pub struct Attachment {
    /// With its version.
    pub name: String,
    /// The code that `unwinder` is for.
    pub code: Range<u64>,
    /// For that code.
    pub unwinder: Unwinder,
    /// For the ids that `unwinder` gives.
    pub symbolizer: Box<dyn Symbolizer>,
    /// Whether other generated code in the process can be left by its frame pointer.
    pub keeps_frame_pointers: bool,
}

/// Why a process cannot be read.
#[derive(Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The runtime is still starting, or no longer there.
    NotReady,
    /// It never can be.
    Unsupported {
        /// Why, and what to do about it.
        reason: String,
        /// Whether its generated code can at least be left by its frame pointer.
        keeps_frame_pointers: bool,
    },
}

/// Names the frames of one process.
pub trait Symbolizer: Send + Sync {
    /// `None` if the frame's code is gone, or what describes it makes no sense.
    fn symbolize(&self, memory: &dyn Memory, frame: FrameId) -> Option<Location>;
}

/// What a frame id stands for.
#[derive(Debug, PartialEq, Eq)]
pub struct Location {
    /// It holds for all these [positions](FrameId::position) in the same code.
    pub positions: Range<u32>,
    /// Innermost first, each with its line or 0. Code between two functions may have none.
    pub frames: Vec<(Function, u32)>,
    /// Whether the unwinder's step from here cannot be trusted. One that was decoded still can.
    pub hides_callers: bool,
}

/// A function of a program that a runtime runs. Unknown parts are empty or 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function {
    /// Qualified, and the same in every process.
    pub name: String,
    /// Its source file.
    pub file: String,
    /// The line on which it begins.
    pub first_line: u32,
}
