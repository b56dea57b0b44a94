//! Finds the two stacks of a thread that runs Go, so that a miss can copy both.
//!
//! The runtime describes each stack by a `g`, and each thread by an `m`. A sample can start on the
//! thread's own stack and end on its goroutine's, or cross back and forth through C.

use core::ops::Range;

use aya_ebpf::helpers::generated as helpers;

use crate::task::machine::GO_THREAD_LOCAL;

/// Offsets in a `g`, which the runtime's assembly has long relied on.
const STACK_LOW: u64 = 0;
const STACK_HIGH: u64 = 8;
const THREAD: u64 = 48;
const SAVED_SP: u64 = 56;
/// Offsets in an `m`. That of the running goroutine depends on the release.
const SYSTEM_G: u64 = 0;
const RUNNING_G: [u64; 2] = [184, 192];

/// One stack, and the address of the `g` that describes it. All 0 if there is none.
pub(crate) struct Stack {
    pub record: u64,
    pub bounds: Range<u64>,
    /// The stack pointer at which it was left, or 0.
    pub left_at: u64,
}

/// The `m` that `g` belongs to, if it is a `g` at all.
#[inline]
pub(crate) fn thread_of(g: u64) -> Option<u64> {
    let thread = field(g, THREAD);
    (thread != 0 && field(field(thread, SYSTEM_G), THREAD) == thread).then_some(thread)
}

/// Where most programs keep the current `g`, beside the thread pointer.
#[inline]
pub(crate) fn thread_local_g(thread_pointer: u64) -> u64 {
    field(thread_pointer.wrapping_add_signed(GO_THREAD_LOCAL), 0)
}

#[inline]
pub(crate) fn system_stack(thread: u64) -> Stack {
    stack(field(thread, SYSTEM_G))
}

#[inline]
pub(crate) fn goroutine_stack(thread: u64) -> Stack {
    let mut candidates = RUNNING_G.into_iter().map(|offset| field(thread, offset));
    stack(candidates.find(|&g| field(g, THREAD) == thread).unwrap_or(0))
}

#[inline]
fn stack(g: u64) -> Stack {
    let bounds = field(g, STACK_LOW)..field(g, STACK_HIGH);
    Stack { record: g, bounds, left_at: field(g, SAVED_SP) }
}

/// A word of a structure in the process, or 0 if it cannot be read.
#[inline]
fn field(structure: u64, offset: u64) -> u64 {
    let (mut word, address) = (0_u64, structure.wrapping_add(offset));
    // SAFETY: the helper checks the source, and fills `word` even when it fails.
    unsafe { helpers::bpf_probe_read_user((&raw mut word).cast(), 8, address as *const _) };
    word
}
