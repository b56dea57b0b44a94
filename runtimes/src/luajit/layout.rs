//! Where LuaJIT keeps what is read, and how the unwinder describes a function.

pub(super) const C_FRAME_RESULTS: u16 = 8;
pub(super) const C_FRAME_THREAD: u16 = 16;
pub(super) const C_FRAME_PC: u16 = 24;
pub(super) const C_FRAME_PREVIOUS: u16 = 32;
pub(super) const C_FRAME_RETURN: u16 = 72;
pub(super) const C_FRAME_BYTES: u64 = 80;
/// The low bits of a pointer to one.
pub(super) const C_FRAME_FLAGS: u64 = 3;

/// The byte that says what a collected object is.
pub(super) const OBJECT_TYPE: u16 = 9;
pub(super) const THREAD: u64 = 6;
pub(super) const PROTOTYPE: u64 = 7;
pub(super) const TRACE: u64 = 9;

pub(super) const THREAD_GLOBALS: u16 = 16;
pub(super) const THREAD_BASE: u16 = 32;
pub(super) const THREAD_STACK: u16 = 56;
pub(super) const THREAD_C_FRAME: u16 = 80;

/// The number of the running trace, or else negative.
pub(super) const GLOBALS_STATE: u16 = 0xb8;

/// The parts of a description. Its first number has the first line, and above it how many follow. Its
/// second is the number of parameters.
pub(super) const CHUNK_NAME: usize = 0;
pub(super) const LINES: usize = 1;
