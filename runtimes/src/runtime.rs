//! What a runtime offers the daemon. Each call reads a process, and so may block.

use std::{fs::File, ops::Range, path::Path, sync::Arc};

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
    /// Whether every version's generated code can be left by its frame pointer.
    pub keeps_frame_pointers: bool,
    /// If so, an id means something only together with its thread.
    pub has_heap_per_thread: bool,
    /// How it writes one, which names the frames that its symbolizer cannot.
    pub perf_map: PerfMap,
    /// The part of its binary that it may run from a copy in anonymous memory.
    pub copied_code: fn(&[Symbol]) -> Option<Range<u64>>,
    /// Finds out how to read a process.
    pub attach: fn(&dyn Memory, &Library) -> Result<Attachment, Refusal>,
}

/// What a runtime's perf map is good for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PerfMap {
    /// It gets a line as soon as code is generated, or found in the binary. Its jitdump lags behind.
    Live,
    /// It does not say what lay at an address before or after it was written, and so is not read.
    Snapshot,
}

/// The binary that holds a runtime, in one process.
#[derive(Clone)]
pub struct Library {
    /// What it was built for.
    pub machine: Machine,
    /// Those [marker symbols](crate::marker_symbols) that it has.
    pub symbols: Vec<Symbol>,
    /// For the files of the process.
    pub open_file: FileOpener,
}

/// Opens a regular file by the path that a process has for it, if that process may read it.
pub type FileOpener = Arc<dyn Fn(&Path) -> Option<File> + Send + Sync>;

/// One of a library's.
#[derive(Clone)]
pub struct Symbol {
    /// Mangled.
    pub name: String,
    /// In the process.
    pub address: u64,
    /// 0 if the binary does not say.
    pub size: u64,
    /// The start of a variable, as the file has it.
    pub contents: Vec<u8>,
}

impl Library {
    pub(crate) fn symbol(&self, name: &str) -> Option<u64> {
        self.symbols.iter().find(|symbol| symbol.name == name).map(|symbol| symbol.address)
    }

    pub(crate) fn contents(&self, name: &str) -> Option<&[u8]> {
        self.symbols.iter().find(|symbol| symbol.name == name).map(|symbol| &*symbol.contents)
    }
}

/// How to read one process.
pub struct Attachment {
    /// With its version.
    pub name: String,
    /// The code that `unwinder` is for.
    pub claim: Claim,
    /// For that code.
    pub unwinder: Unwinder,
    /// For the ids that `unwinder` gives.
    pub symbolizer: Box<dyn Symbolizer>,
    /// Whether other generated code in the process can be left by its frame pointer.
    pub keeps_frame_pointers: bool,
}

/// A part of a process's code.
pub enum Claim {
    /// These addresses.
    Range(Range<u64>),
    /// All generated code, and the frames in binaries whose rule
    /// [is interpreted](profd_unwind::Rule::is_interpreted).
    Generated,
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

    /// The memory that it keeps from one frame to the next. This never blocks.
    fn cached_bytes(&self) -> usize {
        0
    }

    /// Frees that memory. Nor does this block.
    fn clear_cache(&self) {}
}

/// What a frame id stands for.
#[derive(Debug, PartialEq, Eq)]
pub struct Location {
    /// It holds for all these [positions](FrameId::position) in the same code.
    pub positions: Range<u32>,
    /// Innermost first, each with its line or 0. Code between two functions may have none.
    /// One without a name stands for functions that are not known.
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
