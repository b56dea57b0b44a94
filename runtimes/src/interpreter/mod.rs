//! Interpreters with a stack of their own, which is read at the sample, beside the native one.
//!
//! What is read is pairs of words, leaf first. Most are a function's id and a position in it. Each
//! id is described once in a while, since its function may be gone by the time that it is named.

pub(crate) mod description;
mod jit;
#[cfg(feature = "std")]
mod language;
pub(crate) mod memory;
pub(crate) mod thread_local;

use profd_unwind::Cursor;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub use self::jit::{JitFrame, JitState, JitStep, JitUnwinder};
#[cfg(feature = "std")]
pub use self::language::{Build, Calls, Definition, Described, Language, Lines};

/// Ends the frames of one native call of the evaluator. With it comes an address inside that call's
/// native frame, or 0 if this version has none.
pub const END_OF_CALL: u64 = 0;
/// Ends a stack that lacks the outer frames.
pub const CUT_OFF: u64 = 1;
/// The id of a function whose name could not be read.
pub const UNREADABLE: u64 = 2;
/// Drops the frames since the last call's end: C code began them, and no evaluator runs them.
pub const WITHOUT_CALL: u64 = 3;
/// The position of a frame that has not begun, or does not say where it is.
pub(crate) const AT_START: u64 = u64::MAX;
/// The room for a function's description.
pub const DESCRIPTION_BYTES: usize = 21 << 10;

/// Which unwinder reads an interpreter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct UnwinderId(pub u32);

#[allow(missing_docs, reason = "they are named after the interpreters")]
impl UnwinderId {
    pub const CPYTHON: Self = Self(1);
    pub const RUBY: Self = Self(2);
    pub const PHP: Self = Self(3);
    pub const PERL: Self = Self(4);
    pub const BEAM: Self = Self(5);
    pub const LUAJIT: Self = Self(6);
    /// Every id is below it.
    pub const LIMIT: u32 = 7;
}

/// How to read one interpreter's frames.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Interpreter {
    /// Which it is.
    pub unwinder: UnwinderId,
    padding: u32,
    /// What the unwinder has to know.
    pub(crate) settings: [u64; 8],
    /// For the code that it generates.
    pub jit: JitUnwinder,
}

impl Interpreter {
    #[cfg(feature = "std")]
    pub(crate) const fn new(unwinder: UnwinderId, settings: [u64; 8]) -> Self {
        Self { unwinder, padding: 0, settings, jit: JitUnwinder::NONE }
    }

    /// The rules for generated code are those of x86-64.
    #[cfg(feature = "std")]
    pub(crate) fn with_jit(self, target: u64, code: &core::ops::Range<u64>) -> Self {
        let jit = JitUnwinder::new(self.unwinder, target, code);
        if cfg!(target_arch = "x86_64") { Self { jit, ..self } } else { self }
    }
}

/// The thread whose frames are being read, and where they go.
pub trait Sample {
    /// Fills `buffer` from any address. If it cannot, it leaves zeros and says so.
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> bool;

    /// The base of its thread-local storage.
    fn thread_pointer(&self) -> u64;

    /// The same for all processes whose functions may have the same ids.
    fn fork_group(&self) -> u64;

    /// Differs between processes.
    fn process(&self) -> u64;

    /// Its registers.
    fn leaf(&self) -> &Cursor;

    /// What the native walk has found with the interpreter's [`JitUnwinder`].
    fn jit_frame(&self) -> &JitFrame;

    /// Adds a pair. A step may add two.
    fn push(&mut self, first: u64, second: u64);

    /// Whether the function with this id is to be described now.
    fn needs_description(&mut self, id: u64) -> bool;

    /// The room for that.
    fn description(&mut self) -> &mut [u8; DESCRIPTION_BYTES];

    /// Fills `length` bytes of it, from `offset` on.
    fn read_description(&mut self, address: u64, offset: usize, length: usize) -> Option<()>;

    /// Sends that many bytes of it.
    fn send_description(&mut self, id: u64, length: usize);
}

/// What came of a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// There is more to read.
    More,
    /// All frames have been pushed, or all that can be read.
    Done,
}
