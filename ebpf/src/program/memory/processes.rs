//! Reports the resident sizes of processes: of all when the daemon asks, and of each that is killed for it.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use profd_ebpf::records::{Counter, OOM_KILL, Outcome, RESIDENT};

use super::begin_sample;
use crate::{
    census::{Visit, write},
    maps::{count, settings},
    ring,
    stack::{SCRATCH, Scratch},
    task::{AddressSpace, Task},
};

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn residents(visit: &Visit) -> u32 {
    if let Some(task) = visit.task().filter(|task| task.is_leader())
        && let Some(space) = task.address_space()
        && let Some(scratch) = SCRATCH.get_ptr_mut(settings().census_scratch)
        // SAFETY: this entry is for the iterators alone, and the daemon reads one at a time.
        && let Some(record) = describe(task, RESIDENT, space, unsafe { &mut *scratch })
    {
        write(visit.output(), record);
    }
    0
}

/// It may fire again for the victim's other threads.
#[btf_tracepoint(function = "mark_victim")]
#[allow(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn on_oom_kill(context: BtfTracePointContext) {
    let task = Task::at(context.arg(0));
    // One that is ending by itself is marked too, so that it gets the memory to do that.
    let Some(space) = task.address_space().filter(|_| !task.is_exiting()) else { return };
    let Some(scratch) = Scratch::claim_for_memory() else { return count(Counter::LostKills, 1) };
    if describe(task, OOM_KILL, space, scratch).is_some_and(|it| ring::submit(it, true).is_none()) {
        count(Counter::LostKills, 1);
    }
    scratch.release();
}

#[inline]
fn describe(task: Task, kind: u32, space: AddressSpace, scratch: &mut Scratch) -> Option<&[u8]> {
    let bytes = |pages: i64| pages.max(0).cast_unsigned() << settings().page_bits;
    begin_sample(task, kind, bytes(space.own_pages().wrapping_add(space.file_pages())), scratch)?;
    scratch.record.header.outcome = Outcome::NoUserStack.pack();
    Some(scratch.record.bytes())
}
