//! Samples the softirqs that run on top of a CPU's idle task, such as those for received packets.

use aya_ebpf::{EbpfContext, helpers::generated as helpers, programs::PerfEventContext};
use profd_ebpf::records::{Counter, Outcome, SAMPLE};

use crate::{
    filter,
    maps::count,
    ring,
    stack::{self, SCRATCH, Scratch},
    task::{Task, machine},
};

#[inline]
pub(crate) fn take_sample(context: &PerfEventContext) -> Option<()> {
    // SAFETY: the helpers take no arguments.
    let (cpu, time) = unsafe { (helpers::bpf_get_smp_processor_id(), helpers::bpf_ktime_get_ns()) };
    // SAFETY: each CPU has its own entry, and the kernel never nests perf programs on one CPU.
    let scratch: &mut Scratch = unsafe { &mut *SCRATCH.get_ptr_mut(cpu)? };
    let gap = time.wrapping_sub(core::mem::replace(&mut scratch.idle_tick_at, time));
    let task = Task::idle()?;
    // SAFETY: the context is valid while the program runs.
    let stack_pointer = machine::interrupted_stack_pointer(unsafe { &*context.ctx });
    // Interrupts and softirqs have a stack of their own, and the idle loop runs on the task's.
    if task.kernel_stack_holds(stack_pointer) {
        return None;
    }
    if !filter::admits(task, time, &mut scratch.filter) {
        count(Counter::Skipped, 1);
        return None;
    }
    let header = &mut scratch.record.header;
    task.identify(header)?;
    header.process_name = *b"swapper\0\0\0\0\0\0\0\0\0";
    (header.kind, header.cpu, header.time, header.wait.thread) = (SAMPLE, cpu, time, 0);
    (header.weight, header.cgroup_id) = (gap, task.cgroup_id());
    (header.user_frames, header.managed_frames, header.outcome) =
        (0, 0, Outcome::NoUserStack.pack());
    stack::read_kernel_stack(context.as_ptr(), &mut scratch.record);
    if ring::submit(scratch.record.bytes(), false).is_none() {
        count(Counter::Lost, 1);
    }
    scratch.count_time_since(time);
    Some(())
}
