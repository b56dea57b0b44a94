//! The memory in which a CPU takes a sample, since an eBPF program has only 512 bytes of stack.

use core::intrinsics::{AtomicOrdering::SeqCst, atomic_xchg};

use aya_ebpf::{helpers::generated as helpers, macros::map, maps::Array};
use profd_ebpf::records::{Counter, UNCOUNTED_NANOSECONDS};

use super::{context, copy, interpreter, recent::RecentRules, walk};
use crate::{
    filter,
    maps::{count, settings},
    ring::Record,
};

/// Per CPU by index, since it is too large for a real per-CPU array.
#[map]
pub(crate) static SCRATCH: Array<Scratch> = Array::with_max_entries(0, 0);

/// One CPU's working state. Loops keep theirs here, since the verifier does not follow the
/// contents of maps, and so sees every iteration as the same.
#[repr(C)]
pub(crate) struct Scratch {
    pub copy: copy::Plan,
    pub walk: walk::State,
    uncounted_nanoseconds: u64,
    pub record: Record,
    pub filter: filter::State,
    /// For the program that submits the record in the end.
    pub is_urgent: u64,
    pub interpreter: interpreter::State,
    /// When the timer for idle CPUs last fired on this one.
    pub idle_tick_at: u64,
    pub recent: RecentRules,
    pub interpreted: profd_runtimes::InterpreterState,
    pub context: context::State,
    /// For an allocation, 1 if the task is at the allocator's return instruction.
    pub is_returning: u64,
    /// 1 while a program has claimed it.
    is_claimed: u64,
}

impl Scratch {
    /// The running CPU's scratch for memory, which the caller has claimed.
    #[inline]
    pub(crate) fn for_memory() -> Option<&'static mut Self> {
        // SAFETY: map memory stays valid, and only the program that has claimed it goes on to use it.
        Some(unsafe { &mut *SCRATCH.get_ptr_mut(memory_entry())? })
    }

    /// `None` if a program that has been preempted has it.
    #[inline]
    pub(crate) fn claim_for_memory() -> Option<&'static mut Self> {
        let scratch = Self::for_memory()?;
        // SAFETY: it comes from a reference.
        (unsafe { atomic_xchg::<_, { SeqCst }>(&raw mut scratch.is_claimed, 1) } == 0)
            .then_some(())?;
        scratch.record.header.cpu = memory_entry();
        Some(scratch)
    }

    #[inline]
    pub(crate) fn release(&mut self) {
        core::hint::black_box(&raw mut *self);
        self.is_claimed = 0;
    }

    #[inline]
    pub(crate) fn count_time_since(&mut self, start: u64) {
        // SAFETY: the helper takes no arguments.
        let spent = unsafe { helpers::bpf_ktime_get_ns() }.wrapping_sub(start);
        self.uncounted_nanoseconds = self.uncounted_nanoseconds.wrapping_add(spent);
        if self.uncounted_nanoseconds >= UNCOUNTED_NANOSECONDS {
            core::hint::cold_path();
            count(Counter::Nanoseconds, core::mem::take(&mut self.uncounted_nanoseconds));
        }
    }
}

/// A program stays on its CPU, even if it is preempted.
#[inline]
fn memory_entry() -> u32 {
    // SAFETY: the helper takes no arguments.
    settings()
        .census_scratch
        .wrapping_add(1)
        .wrapping_add(unsafe { helpers::bpf_get_smp_processor_id() })
}
