//! Steps through a managed runtime's frames with that runtime's own unwinder.

use profd_ebpf::records::{Handover, Outcome};
use profd_runtimes::{SampledMemory, Step, Unwinder};
use profd_unwind::{Stop, WordSize};
use zerocopy::IntoBytes;

use super::{StackWindows, State};
use crate::{ring::Record, user::read};

impl SampledMemory for StackWindows {
    #[inline(never)]
    fn stack(&mut self, address: u64) -> u64 {
        StackWindows::read(self, address, WordSize::Eight).unwrap_or(0)
    }

    #[inline]
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> bool {
        read(address, buffer)
    }
}

/// Gives 1 if the walk is over.
#[inline]
pub(super) fn step(unwinder: &Unwinder, state: &mut State, record: &mut Record) -> u64 {
    let cursor = &mut record.handover.cursor;
    let address = cursor.pc().instruction().0;
    let depth = record.header.user_frames as usize;
    let step = profd_runtimes::step(unwinder, &mut state.managed, cursor, depth, &mut state.stack);
    if step == Step::Unsure {
        record.header.outcome = Outcome::Missed.pack();
        return 1;
    }
    record.push_managed_frame(address, state.managed.frame);
    if step == Step::End {
        record.header.outcome = Outcome::Stopped(Stop::NoRule).pack();
    }
    u64::from(step == Step::End)
}

/// Lets the daemon tell whether what it reads to finish the stack is as it was at the sample.
#[inline]
pub(super) fn note_collections(unwinder: &Unwinder, handover: &mut Handover) {
    if unwinder.collections != 0 && read(unwinder.collections, handover.collections.as_mut_bytes())
    {
        handover.collections = handover.collections.wrapping_add(1);
    }
}
