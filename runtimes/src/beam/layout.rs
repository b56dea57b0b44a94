//! What the unwinder is told, and how it describes a function.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::interpreter::thread_local::ThreadLocal;

/// Addresses, unless they say otherwise.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Settings {
    pub scheduler: ThreadLocal,
    /// There are three sorted lists of the modules' code, and an index says which is in force.
    pub module_lists: u64,
    pub active_index: u64,
    pub atoms: u64,
    /// That of the return address at the bottom of each process's stack.
    pub exit: u64,
    /// The offset of the table of functions in a module's header.
    pub header_functions: u64,
    /// No address, but the 28 of OTP 28.
    pub release: u64,
}

/// The parts of a description, whose first number is the arity.
pub(super) const MODULE: usize = 0;
pub(super) const FUNCTION: usize = 1;
pub(super) const FILE: usize = 2;
