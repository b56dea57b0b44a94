//! Takes the running task's stacks and submits them, whatever it was that interrupted the task.

mod context;
mod copy;
mod fork_group;
mod interpreter;
mod recent;
mod scratch;
pub(crate) mod unwinders;
mod walk;

use core::{ffi::c_void, mem::size_of};

use aya_ebpf::helpers::generated as helpers;
use profd_ebpf::records::{ALLOCATION, MAX_KERNEL_FRAMES, Outcome, StackHints};

pub(crate) use self::scratch::{SCRATCH, Scratch};
use crate::{
    maps::POLLING,
    ring::{Record, submit},
    task::{Task, machine},
};

#[allow(clippy::cast_possible_truncation, reason = "a small constant")]
const KERNEL_STACK_BYTES: u32 = (MAX_KERNEL_FRAMES * size_of::<u64>()) as u32;

/// `context` is the program's argument.
#[inline]
pub(crate) fn read_kernel_stack(context: *mut c_void, record: &mut Record) {
    let frames = record.frames.as_mut_ptr().cast();
    // SAFETY: `frames` has room for `MAX_KERNEL_FRAMES`.
    let written = unsafe { helpers::bpf_get_stack(context, frames, KERNEL_STACK_BYTES, 0) };
    record.header.kernel_frames = u32::try_from(written).unwrap_or(0) / 8;
}

/// Finishes the record of a task that is on no CPU, and whose memory is therefore out of reach.
#[inline]
pub(crate) fn without_user_stack(task: Task, record: &mut Record) -> &[u8] {
    let frames = record.frames.as_mut_ptr().cast();
    // SAFETY: `frames` has room for `MAX_KERNEL_FRAMES`.
    let written =
        unsafe { helpers::bpf_get_task_stack(task.as_ptr(), frames, KERNEL_STACK_BYTES, 0) };
    record.header.kernel_frames = u32::try_from(written).unwrap_or(0) / 8;
    record.header.outcome = Outcome::NoUserStack.pack();
    record.bytes()
}

/// Likewise, with what the daemon needs to read that memory by itself.
#[inline]
pub(crate) fn with_saved_registers(task: Task, record: &mut Record) -> &[u8] {
    without_user_stack(task, record);
    if task.read_user_state(record).is_none() {
        return record.bytes();
    }
    let tops = task.stack_tops(record.handover.cursor.word_size());
    let go_register = machine::go_register(task.saved_registers());
    record.handover.asleep =
        StackHints { main_top: tops.main, thread_pointer: tops.thread_pointer, go_register };
    record.handover.leaf.clear();
    (record.handover.collections, record.header.outcome) = (0, Outcome::Asleep.pack());
    record.bytes_with_handover()
}

/// What has become of a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Submission {
    Sent,
    /// The ring is full.
    Lost,
    /// The program has to end with [`unwinders::call`].
    Deferred,
}

/// Adds the user stack to a record that has all else, and submits it.
#[inline]
pub(crate) fn submit_with_user_stack<const HAS_LOOP: bool>(
    task: Task,
    scratch: &mut Scratch,
    may_wake: bool,
) -> Submission {
    let has_user_stack = task.read_user_state(&mut scratch.record).is_some();
    let outcome = if has_user_stack { Outcome::Missed } else { Outcome::NoUserStack };
    scratch.record.header.outcome = outcome.pack();
    if scratch.record.header.kind == ALLOCATION {
        if scratch.is_returning != 0 {
            machine::take_return(&mut scratch.record.handover.cursor);
        }
        scratch.record.handover.cursor.mark_as_returned();
    }
    scratch.record.handover.leaf.clear();
    scratch.record.handover.collections = 0;
    let is_deferred = has_user_stack && HAS_LOOP && {
        walk::walk(task, scratch);
        if scratch.walk.context.kind != 0 && scratch.record.header.wait.thread == 0 {
            core::hint::cold_path();
            context::submit(task, scratch);
        }
        interpreter::unwind(task, scratch)
    };
    let missed = scratch.record.header.outcome == Outcome::Missed.pack();
    if missed {
        core::hint::cold_path();
        if scratch.record.header.user_frames == 0 {
            walk::take_leaf(&mut scratch.record.handover);
        }
        copy::copy_stack::<HAS_LOOP>(task, scratch);
    }
    let record = &mut scratch.record;
    // The daemon has rules to load, or names to read while the process still has them.
    let has_work = missed || record.header.managed_frames != 0;
    let is_urgent = has_work && HAS_LOOP && may_wake && POLLING.get(0) == Some(&0);
    if is_deferred {
        core::hint::cold_path();
        scratch.is_urgent = is_urgent.into();
        return Submission::Deferred;
    }
    submit_record(record, is_urgent).map_or(Submission::Lost, |()| Submission::Sent)
}

#[inline]
fn submit_record(record: &mut Record, is_urgent: bool) -> Option<()> {
    let is_finished = record.header.outcome != Outcome::Missed.pack()
        && record.header.outcome != Outcome::MissedOverBudget.pack()
        && !record.handover.leaf.is_taken();
    submit(if is_finished { record.bytes() } else { record.bytes_with_handover() }, is_urgent)
}
