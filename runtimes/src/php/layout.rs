//! What the unwinder is told, and how it describes a function.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::interpreter::thread_local::ThreadLocal;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Settings {
    /// In a thread-safe build, each thread's block of globals.
    pub thread: ThreadLocal,
    /// The address of the executor's globals, or else that of their offset in that block.
    pub globals: u64,
    pub offsets: Offsets,
    pub unused: [u32; 9],
}

/// Byte offsets of the fields that move between versions, each named `structure_field`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Offsets {
    pub globals_frame: u16,
    /// Its first and last lines follow it.
    pub function_file: u16,
}

pub(super) const FRAME_INSTRUCTION: u16 = 0;
pub(super) const FRAME_FUNCTION: u16 = 24;
pub(super) const FRAME_FLAGS: u16 = 40;
pub(super) const FRAME_CALLER: u16 = 48;
pub(super) const FUNCTION_NAME: u16 = 8;
pub(super) const FUNCTION_CLASS: u16 = 16;
pub(super) const CLASS_NAME: u16 = 8;
pub(super) const INSTRUCTION_LINE: u16 = 24;
pub(super) const STRING_TEXT: u16 = 24;
/// In a frame's flags: it was called from C.
pub(super) const CALL_TOP: u64 = 1 << 17;

/// The parts of a description, whose first number is the first line.
pub(super) const NAME: usize = 0;
pub(super) const CLASS: usize = 1;
pub(super) const FILE: usize = 2;
