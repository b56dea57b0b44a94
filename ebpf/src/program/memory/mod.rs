//! The programs that sample memory.
//!
//! A tick or a switch can interrupt them, so each CPU has a second scratch for them. They can also be
//! preempted by each other, and so take turns with that.

mod allocations;
mod growth;
mod processes;

use aya_ebpf::{helpers::generated as helpers, macros::map, maps::Array};
use profd_ebpf::{byte_sampler::Budget, records::WaitId};

use crate::{
    filter,
    stack::{self, Scratch, Submission},
    task::Task,
};

#[map]
static BUDGETS: Array<Budget> = Array::with_max_entries(2, 0);

#[inline]
fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { helpers::bpf_ktime_get_ns() }
}

#[inline]
fn random() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { helpers::bpf_get_prandom_u32() }
}

/// Fills in the header of a sample, unless the filter leaves the task out.
#[inline]
fn begin_sample(task: Task, kind: u32, bytes: u64, scratch: &mut Scratch) -> Option<()> {
    let time = now();
    filter::admits(task, time, &mut scratch.filter).then_some(())?;
    let header = &mut scratch.record.header;
    task.identify(header)?;
    (header.kind, header.time, header.weight) = (kind, time, bytes);
    (header.wait, header.cgroup_id) = (WaitId { thread: 0, began: 0 }, task.cgroup_id());
    (header.kernel_frames, header.user_frames, header.managed_frames) = (0, 0, 0);
    Some(())
}

/// Gives the scratch back, unless the sample is deferred. It has no kernel frames, which would be the same
/// in nearly all.
#[inline]
fn submit<const HAS_LOOP: bool>(task: Task, scratch: &mut Scratch) -> Submission {
    let submission = stack::submit_with_user_stack::<HAS_LOOP>(task, scratch, true);
    scratch.count_time_since(scratch.record.header.time);
    if submission != Submission::Deferred {
        scratch.release();
    }
    submission
}
