//! Interpreters with a stack of their own, which is read at the sample, beside the native one.
//!
//! What is read is pairs of words, leaf first. Most are a function's id and a position in it. Each
//! id is described once in a while, since its function may be gone by the time that it is named.

#[cfg(feature = "std")]
mod language;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

#[cfg(feature = "std")]
pub use self::language::{Build, Described, Language, Lines};

/// Ends the frames of one native call of the evaluator. With it comes an address inside that call's
/// native frame, or 0 if this version has none.
pub const END_OF_CALL: u64 = 0;
/// Ends a stack that lacks the outer frames.
pub const CUT_OFF: u64 = 1;
/// The id of a function whose name could not be read.
pub const UNREADABLE: u64 = 2;
/// The room for a function's description.
pub const DESCRIPTION_BYTES: usize = 21 << 10;

/// Which unwinder reads an interpreter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct UnwinderId(u32);

impl UnwinderId {
    pub(crate) const CPYTHON: Self = Self(1);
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
}

impl Interpreter {
    #[cfg(feature = "std")]
    pub(crate) const fn new(unwinder: UnwinderId, settings: [u64; 8]) -> Self {
        Self { unwinder, padding: 0, settings }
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
