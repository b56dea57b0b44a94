//! What a runtime offers the daemon. Each call reads a process, and so may block.

use std::{fs::File, ops::Range, path::Path, sync::Arc};

use iced_x86::{Decoder, DecoderOptions, Instruction};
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
    /// How every version's generated code can be left without its unwinder.
    pub generated_code: GeneratedCode,
    /// If so, an id means something only together with its thread.
    pub has_heap_per_thread: bool,
    /// How it writes one, which names the frames that its symbolizer cannot.
    pub perf_map: PerfMap,
    /// The part of its binary that it may run from a copy in anonymous memory.
    pub copied_code: fn(&[Symbol]) -> Option<Range<u64>>,
    /// Finds out how to read a process.
    pub attach: fn(&dyn Memory, &Library) -> Result<Attachment, Refusal>,
}

/// How a runtime's generated code can be left without its unwinder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GeneratedCode {
    /// By its frame pointer.
    KeepsFramePointers,
    /// By decoding it.
    Decodable,
    /// Not at all, unless the process says otherwise.
    Opaque,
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
    /// For the .NET assemblies of the process.
    pub open_assembly: AssemblyOpener,
}

/// Has the file indexed that a process has mapped at an address.
pub type AssemblyOpener = Arc<dyn Fn(u64) -> Option<Arc<dyn Assembly>> + Send + Sync>;

/// The index of a .NET assembly.
pub trait Assembly: Send + Sync {
    /// With its line, or 0.
    fn function_at(&self, address: u64) -> Option<(Function, u32)>;
}

/// Opens a regular file by the path that a process has for it, if that process may read it.
pub type FileOpener = Arc<dyn Fn(&Path) -> Option<File> + Send + Sync>;

/// One of a library's.
#[derive(Clone, Default)]
pub struct Symbol {
    /// Mangled.
    pub name: String,
    /// In the process.
    pub address: u64,
    /// 0 if the binary does not say.
    pub size: u64,
    /// Its start, as the file has it.
    pub contents: Vec<u8>,
    /// Where the compiler has put a function's rare paths.
    pub cold_parts: Vec<Range<u64>>,
    /// What a short function calls or jumps to directly, without names. Each `address` is the
    /// target, and its `size` reaches to the end of the function there.
    pub callees: Vec<Symbol>,
    /// The return addresses of the calls to it, if those [are wanted](crate::wants_callers).
    pub callers: Vec<u64>,
    /// Of a callee, the start of the function that holds it.
    pub start: u64,
    /// The section that it lies in.
    pub section: Range<u64>,
}

impl Symbol {
    /// All of its function's code.
    pub(crate) fn ranges(&self) -> Vec<Range<u64>> {
        let own = self.start..self.address.saturating_add(self.size);
        [own].into_iter().chain(self.cold_parts.iter().cloned()).collect()
    }

    /// The start of its code, if that is for x86-64.
    pub(crate) fn instructions(&self) -> impl Iterator<Item = Instruction> {
        Decoder::with_ip(64, &self.contents, self.address, DecoderOptions::NONE).into_iter()
    }
}

pub(crate) fn find<'a>(symbols: &'a [Symbol], name: &str) -> Option<&'a Symbol> {
    symbols.iter().find(|symbol| symbol.name == name)
}

impl Library {
    pub(crate) fn symbol(&self, name: &str) -> Option<u64> {
        find(&self.symbols, name).map(|symbol| symbol.address)
    }

    pub(crate) fn contents(&self, name: &str) -> Option<&[u8]> {
        find(&self.symbols, name).map(|symbol| &*symbol.contents)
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
