//! How an interpreter's own frames are asked for, and how they come back.
//!
//! The daemon puts an [`Interpreter`] in `INTERPRETERS`, under a process's pid. It also holds for
//! those that the process forks, until they exec. A sample of one of them is then preceded by its
//! interpreter stack, and that by the metadata of any new code, unless the native stack is whole and
//! has no frame in code that [may interpret](crate::rules::MAY_INTERPRET).
//!
//! Only CPython's unwinder is part of the sampling programs. The others are programs of their own, in
//! `TICK_UNWINDERS` and the like by their ids, so that a host loads only those that it needs.
//!
//! Stacks and metadata belong to a *fork group*: the processes that stem from one exec. Metadata is never shared
//! beyond it.

use profd_runtimes::interpreter::{Interpreter, JitUnwinder, UnwinderId};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::records::Incarnation;

/// The most processes in `INTERPRETERS`.
pub const MAX_INTERPRETERS: u32 = 4096;
/// The most words that an unwinder sends.
pub const MAX_WORDS: usize = 3072;
/// Metadata that samples still refer to is sent again after 2^35 ns, so the daemon may forget it.
pub const METADATA_AGE_BITS: u32 = 35;

/// The first field of an [`InterpreterStackHeader`].
pub const INTERPRETER_STACK: u32 = 3;
/// The first field of a [`MetadataHeader`].
pub const METADATA: u32 = 4;

/// A value of `INTERPRETERS`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct InterpreterEntry {
    /// The entry holds for this one only, unless it is [`Self::UNSAMPLED`].
    pub incarnation: Incarnation,
    /// What the process has.
    pub interpreter: Interpreter,
}

impl InterpreterEntry {
    /// Only a sample tells the daemon a process's incarnation.
    pub const UNSAMPLED: Incarnation = Incarnation { start_time: 0, exec_count: 0 };

    /// Whether it is not left over from an earlier program with this pid.
    #[inline]
    pub fn holds_for(&self, incarnation: Incarnation) -> bool {
        self.incarnation == incarnation || self.incarnation == Self::UNSAMPLED
    }
}

/// Followed by a stack pointer for each of the sample's user frames, and then the unwinder's words.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct InterpreterStackHeader {
    /// [`INTERPRETER_STACK`].
    pub kind: u32,
    /// Its sample's CPU.
    pub cpu: u32,
    /// Its sample's time.
    pub time: u64,
    /// That of its process.
    pub fork_group: u64,
    /// Whose words they are.
    pub unwinder: UnwinderId,
    /// How many stack pointers follow.
    pub stack_pointers: u32,
    /// That of its interpreter, for the rest of a walk that has missed.
    pub jit: JitUnwinder,
}

/// Followed by the unwinder's bytes.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct MetadataHeader {
    /// [`METADATA`].
    pub kind: u32,
    /// Whose bytes they are.
    pub unwinder: UnwinderId,
    /// The fork group whose stacks refer to it.
    pub fork_group: u64,
}
