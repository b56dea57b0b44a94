//! What the unwinder is told, and how it describes a function.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::interpreter::thread_local::ThreadLocal;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Settings {
    /// In a threaded build, each thread's interpreter.
    pub interpreter: ThreadLocal,
    /// The addresses of the running statement and of the innermost stack, or their offsets in that.
    pub statement: u64,
    pub stack: u64,
    pub offsets: Offsets,
    pub unused: [u64; 3],
}

/// Byte offsets of the fields that move between versions, each named `structure_field`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Offsets {
    pub context_size: u16,
    pub context_code: u16,
    pub stack_type: u16,
    /// That of the part with its name, in its body. 0 where that part follows its buckets.
    pub package_extension: u16,
}

pub(super) const STACK_CONTEXTS: u16 = 8;
pub(super) const STACK_PREVIOUS: u16 = 16;
pub(super) const STACK_TOP: u16 = 32;
pub(super) const CONTEXT_STATEMENT: u16 = 16;
pub(super) const CONTEXT_RETURN: u16 = 48;
pub(super) const STATEMENT_LINE: u16 = 36;
/// A C string in a threaded build, and otherwise a glob that is named `_<` and the path.
pub(super) const STATEMENT_FILE: u16 = 48;
/// The count of statements that had been compiled before it.
pub(super) const STATEMENT_SEQUENCE: u16 = 60;
pub(super) const CODE_PACKAGE: u16 = 32;
/// Or, with `CODE_IS_NAMED`, the name itself.
pub(super) const CODE_GLOB: u16 = 56;
pub(super) const CODE_FILE: u16 = 64;
pub(super) const CODE_SEQUENCE: u16 = 88;
pub(super) const CODE_FLAGS: u16 = 92;
pub(super) const CODE_DEPTH: u16 = 96;
pub(super) const CODE_IS_NAMED: u64 = 0x8000;
pub(super) const GLOB_NAME: u16 = 32;
pub(super) const GLOB_PACKAGE: u16 = 40;

/// The parts of a description.
pub(super) const PACKAGE: usize = 0;
pub(super) const NAME: usize = 1;
pub(super) const FILE: usize = 2;

/// Its first number: what kind of code it is.
pub(super) const SUBROUTINE: u64 = 0;
pub(super) const TOP_LEVEL: u64 = 1;
pub(super) const EVAL: u64 = 2;
pub(super) const SORT_BLOCK: u64 = 3;
