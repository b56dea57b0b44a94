//! The memory in which a CPU takes a sample, since an eBPF program has only 512 bytes of stack.

use aya_ebpf::{macros::map, maps::Array};
use profd_ebpf::records::{Counter, UNCOUNTED_NANOSECONDS};

use super::{copy, interpreter, recent::RecentRules, walk};
use crate::{filter, maps::count, ring::Record};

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
}

impl Scratch {
    #[inline]
    pub(crate) fn count_time_since(&mut self, start: u64) {
        // SAFETY: the helper takes no arguments.
        let spent = unsafe { aya_ebpf::helpers::generated::bpf_ktime_get_ns() }.wrapping_sub(start);
        self.uncounted_nanoseconds = self.uncounted_nanoseconds.wrapping_add(spent);
        if self.uncounted_nanoseconds >= UNCOUNTED_NANOSECONDS {
            core::hint::cold_path();
            count(Counter::Nanoseconds, core::mem::take(&mut self.uncounted_nanoseconds));
        }
    }
}
