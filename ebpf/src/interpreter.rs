//! How an interpreter's own frames are asked for, and how they come back.
//!
//! The daemon puts an [`Interpreter`] in `INTERPRETERS`, under the address at which a process's main
//! stack starts. That is kept by a fork and changed by an exec, so it stands for a whole family of
//! processes. A sample of one of them is then preceded by a capture, and that by any notes, unless
//! its stack is whole and has no frame in code that [may interpret](crate::rules::MAY_INTERPRET).

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The most families in `INTERPRETERS`. The least recently sampled one makes room.
pub const MAX_FAMILIES: u32 = 2048;
/// The most words that a reader captures.
pub const MAX_WORDS: usize = 3072;
/// A note that samples still refer to is sent again after 2^35 ns, so the daemon may forget it.
pub const NOTE_AGE_BITS: u32 = 35;

/// The first field of a [`CaptureHeader`].
pub const CAPTURE: u32 = 3;
/// The first field of a [`NoteHeader`].
pub const NOTE: u32 = 4;

/// Which part of the program reads an interpreter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(transparent)]
pub struct Reader(u32);

impl Reader {
    /// See [`crate::cpython`].
    pub const CPYTHON: Self = Self(1);
}

/// A value of `INTERPRETERS`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Interpreter {
    /// Which it is.
    pub reader: Reader,
    padding: u32,
    /// What the reader has to know.
    pub settings: [u64; 8],
}

impl Interpreter {
    /// One that `reader` reads with these settings.
    pub const fn new(reader: Reader, settings: [u64; 8]) -> Self {
        Self { reader, padding: 0, settings }
    }
}

/// Followed by a stack pointer for each of the sample's user frames, and then the reader's words.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct CaptureHeader {
    /// [`CAPTURE`].
    pub kind: u32,
    /// Its sample's CPU.
    pub cpu: u32,
    /// Its sample's time.
    pub time: u64,
    /// The key of its interpreter.
    pub family: u64,
    /// Whose words they are.
    pub reader: Reader,
    /// How many stack pointers follow.
    pub stack_pointers: u32,
}

/// Followed by the reader's bytes.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct NoteHeader {
    /// [`NOTE`].
    pub kind: u32,
    /// Whose bytes they are.
    pub reader: Reader,
    /// The key of its interpreter.
    pub family: u64,
}
