//! Reports the waits that are going on, and the totals of those that were sampled, each time that
//! the daemon reads this iterator.
//!
//! The daemon counts only time that is reported, so no lost record can leave a wait open for ever.

use aya_ebpf::{
    bindings::{seq_file, task_struct},
    helpers::generated as helpers,
};
use zerocopy::IntoBytes;

use crate::{
    filter,
    maps::{SWITCH_RATE, settings},
    stack::{self, SCRATCH},
    task::{Activity, Task},
    thread::{self, Thread},
};

/// `struct bpf_iter__task`. Its `bpf_iter_meta` begins with the output.
#[repr(C)]
pub(crate) struct Visit {
    meta: *const *mut seq_file,
    /// Null after the last.
    task: *mut task_struct,
}

impl Visit {
    #[inline]
    pub(crate) fn task(&self) -> Option<Task> {
        (!self.task.is_null()).then(|| Task::at(self.task))
    }

    #[inline]
    pub(crate) fn output(&self) -> *mut seq_file {
        // SAFETY: the kernel gives every visit its `meta`.
        unsafe { *self.meta }
    }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn census(visit: &Visit) -> u32 {
    if let Some(task) = visit.task() {
        report(task, visit.output());
    }
    0
}

#[inline]
fn report(task: Task, output: *mut seq_file) -> Option<()> {
    if *SWITCH_RATE.get(0)? == 0 {
        Thread::forget(task);
        return None;
    }
    // SAFETY: the helper takes no arguments.
    let time = unsafe { helpers::bpf_ktime_get_ns() };
    let activity = task.activity();
    let began = if activity == Activity::Idle { 0 } else { time };
    let known = Thread::of(task);
    // Until a new thread has run, its registers are its parent's.
    let is_new =
        known.as_ref().is_some_and(|it| it.is_first != 0) && activity == Activity::Runnable;
    let thread = known.or_else(|| Thread::follow(task, began))?;
    // First, so that a wait that is reported here does not also end up in the totals.
    thread.draw.count_once();
    core::hint::black_box(&raw mut *thread);
    let mut wait = thread.wait(task, time);
    let is_waiting = wait.id.began != 0 && activity != Activity::Idle && !task.is_on_a_cpu();
    if !is_waiting && wait.totals.since == 0 {
        return None;
    }
    if wait.switches == 0 && wait.woken == 0 && activity == Activity::Runnable {
        wait.woken = wait.id.began;
    }
    if wait.woken != 0 {
        wait.throttled = if task.is_throttled() { u64::MAX } else { thread.throttled() };
    }
    // SAFETY: this entry is for the iterators alone, and the daemon reads one at a time.
    let scratch = unsafe { &mut *SCRATCH.get_ptr_mut(settings().census_scratch)? };
    if !filter::admits(task, time, &mut scratch.filter) {
        thread.described = 0;
        return None;
    }
    if !is_waiting {
        (wait.id.began, wait.weight) = (time, 0);
        return write(output, wait.as_bytes());
    }
    if thread.described == wait.id.began {
        return write(output, wait.as_bytes());
    }
    thread::begin_sample(task, wait.id.began, time, scratch)?;
    let record = &mut scratch.record;
    write(
        output,
        if is_new {
            stack::without_user_stack(task, record)
        } else {
            stack::with_saved_registers(task, record)
        },
    )?;
    // When the output is full, the kernel drops this task's part of it and visits the task again.
    write(output, wait.as_bytes())?;
    if thread.began() == wait.id.began {
        thread.described = wait.id.began;
    }
    Some(())
}

#[inline]
#[allow(clippy::cast_possible_truncation, reason = "records are short")]
pub(crate) fn write(output: *mut seq_file, record: &[u8]) -> Option<()> {
    // SAFETY: the helper reads `record`, and no further.
    let failed =
        unsafe { helpers::bpf_seq_write(output, record.as_ptr().cast(), record.len() as u32) };
    (failed == 0).then_some(())
}
