//! Finds the two stacks of a thread that runs Go, so that both can be copied.
//!
//! The runtime describes each stack by a `g`, and each thread by an `m`. A sample can start on the
//! thread's own stack and end on its goroutine's, or cross back and forth through C.

use core::ops::Range;

/// Offsets in a `g`, which the runtime's assembly has long relied on.
const STACK_LOW: u64 = 0;
const STACK_HIGH: u64 = 8;
const THREAD: u64 = 48;
const SAVED_SP: u64 = 56;
/// Offsets in an `m`. That of the running goroutine depends on the release.
const SYSTEM_G: u64 = 0;
const RUNNING_G: [u64; 2] = [184, 192];

/// Where most programs keep the current `g`, from the thread pointer. On arm64, only those that use C do.
pub const X86_THREAD_LOCAL: i64 = -8;
/// Likewise.
pub const ARM64_THREAD_LOCAL: i64 = 16;

/// One stack. All 0 if there is none.
pub struct Stack {
    /// The address of the `g` that describes it.
    pub record: u64,
    /// Where it lies.
    pub bounds: Range<u64>,
    /// The stack pointer at which it was left, or 0.
    pub left_at: u64,
}

/// Holds a function that gives the word at an address in the process, or 0 if that cannot be read.
pub struct Reader<Read>(pub Read);

impl<Read: Fn(u64) -> u64> Reader<Read> {
    /// The `m` of the `g` that is stored at `thread_local`, or else of the one in `register`.
    #[inline]
    pub fn thread(&self, thread_local: u64, register: u64) -> Option<u64> {
        self.thread_of(self.field(thread_local, 0)).or_else(|| self.thread_of(register))
    }

    /// The `m` that `g` belongs to, if it is a `g` at all.
    #[inline]
    fn thread_of(&self, g: u64) -> Option<u64> {
        let thread = self.field(g, THREAD);
        (thread != 0 && self.field(self.field(thread, SYSTEM_G), THREAD) == thread)
            .then_some(thread)
    }

    /// The thread's own.
    #[inline]
    pub fn system_stack(&self, thread: u64) -> Stack {
        self.stack(self.field(thread, SYSTEM_G))
    }

    /// That of the goroutine which the thread runs.
    #[inline]
    pub fn goroutine_stack(&self, thread: u64) -> Stack {
        self.stack(self.goroutine(thread).unwrap_or(0))
    }

    /// The `g` of that goroutine, also while the thread is on its own stack.
    #[inline]
    pub fn goroutine(&self, thread: u64) -> Option<u64> {
        let mut candidates = RUNNING_G.into_iter().map(|offset| self.field(thread, offset));
        candidates.find(|&g| self.field(g, THREAD) == thread)
    }

    #[inline]
    fn stack(&self, g: u64) -> Stack {
        let bounds = self.field(g, STACK_LOW)..self.field(g, STACK_HIGH);
        Stack { record: g, bounds, left_at: self.field(g, SAVED_SP) }
    }

    #[inline]
    fn field(&self, structure: u64, offset: u64) -> u64 {
        self.0(structure.wrapping_add(offset))
    }
}
