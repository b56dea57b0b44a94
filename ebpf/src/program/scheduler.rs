//! Follows threads off their CPUs and back, from the scheduler's tracepoints.
//!
//! A thread's own events never overlap, since the scheduler's locks order them. Interrupts are off
//! during a switch, so it can share a CPU's scratch with the ticks.

use core::ffi::c_void;

use aya_ebpf::{
    EbpfContext, helpers::generated as helpers, macros::btf_tracepoint,
    programs::BtfTracePointContext,
};
use profd_ebpf::records::{Counter, Wait, Waker};
use zerocopy::IntoBytes;

use crate::{
    maps::{SWITCH_RATE, count, settings},
    ring::{self, ring_fill},
    stack::{
        self, SCRATCH, Scratch, Submission,
        unwinders::{self, SWITCH_UNWINDERS},
    },
    task::{Activity, Task, machine},
    thread::{self, Thread},
};

#[btf_tracepoint(function = "sched_switch")]
#[allow(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn on_switch(context: BtfTracePointContext) {
    if switch::<true>(&context)
        && let Some(scratch) = scratch()
    {
        unwinders::call(&SWITCH_UNWINDERS, &context, scratch);
    }
}

/// For kernels before 5.17, like `sample_by_copy`.
#[btf_tracepoint(function = "sched_switch")]
#[allow(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn on_switch_by_copy(context: BtfTracePointContext) {
    switch::<false>(&context);
}

#[btf_tracepoint(function = "sched_wakeup")]
#[allow(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn on_wakeup(context: BtfTracePointContext) {
    let task = Task::at(context.arg(0));
    if let Some(thread) = Thread::of(task)
        && thread.began != 0
        && thread.woken == 0
    {
        thread.become_runnable(task, now());
    }
}

/// Unlike `sched_wakeup`, this always runs on the CPU of the waker.
#[btf_tracepoint(function = "sched_waking")]
#[allow(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn on_waking(context: BtfTracePointContext) {
    let Some(Thread { waker, .. }) = Thread::of(Task::at(context.arg(0))) else { return };
    // The context lies on the kernel's stack. To the verifier, what has been in a map is a number.
    let slot = core::ptr::from_mut(waker).cast::<u64>();
    // SAFETY: a waker is aligned, and begins with a name that has room for it.
    let stack_address = unsafe {
        slot.write_volatile(context.as_ptr() as u64);
        slot.read_volatile()
    };
    (waker.kind, waker.tid, waker.name) = (Waker::INTERRUPT, 0, [0; 16]);
    // An interrupt has a stack of its own, unless it has come from user mode.
    let is_running = |it: &Task| {
        it.kernel_stack_holds(stack_address) && !machine::was_interrupted(it.saved_registers())
    };
    let Some(task) = Task::current().filter(is_running) else { return };
    waker.kind = Waker::OUTSIDE;
    if let Some((_, tid)) = task.ids() {
        (waker.kind, waker.tid) = (Waker::THREAD, tid);
        task.read_name(&mut waker.name);
    }
}

/// Memory cannot safely be allocated under the scheduler's locks, so a thread gets its state here.
#[btf_tracepoint(function = "task_newtask")]
#[allow(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn on_new_thread(context: BtfTracePointContext) {
    Thread::follow(Task::at(context.arg(0)), now());
}

#[inline]
fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { helpers::bpf_ktime_get_ns() }
}

/// Says whether a sample is [deferred](Submission::Deferred).
#[inline]
fn switch<const HAS_LOOP: bool>(context: &BtfTracePointContext) -> bool {
    // Only these three arguments are the same in all kernels.
    let is_preempted = context.arg::<u64>(0) & 1 == 1;
    let (previous, next) = (Task::at(context.arg(1)), Task::at(context.arg(2)));
    let mut time = 0;
    if let Some(thread) = Thread::of(next).filter(|thread| thread.began != 0) {
        time = now();
        let weight = thread.end(time);
        if weight == 0 {
            thread.began = 0;
        } else {
            report_end(next, thread, time, weight);
        }
    }

    let Some(thread) = Thread::of(previous) else { return false };
    let activity = if is_preempted { Activity::Runnable } else { previous.activity() };
    if activity == Activity::Idle {
        thread.began = 0;
        if thread.totals.since != 0 && previous.has_ended() {
            report_exit(previous, thread);
        }
        return false;
    }
    if time == 0 {
        time = now();
    }
    let is_blocked = activity == Activity::Blocked;
    let rate = SWITCH_RATE.get(0).copied().unwrap_or(0);
    let call_site = || is_blocked.then(|| machine::call_site(previous.saved_registers()));
    thread.draw = thread.limiter.draw(time, rate, call_site);
    (thread.woken, thread.is_first) = (0, 0);
    if !is_blocked {
        thread.become_runnable(previous, time);
    }
    let is_deferred =
        thread.draw.is_recorded() && describe::<HAS_LOOP>(context.as_ptr(), previous, thread, time);
    thread.begin(time);
    is_deferred
}

#[inline]
fn scratch() -> Option<&'static mut Scratch> {
    // SAFETY: the helper takes no arguments.
    let cpu = unsafe { helpers::bpf_get_smp_processor_id() };
    // One that was added long after the start has none.
    let entry = SCRATCH.get_ptr_mut(cpu).filter(|_| cpu < settings().census_scratch)?;
    // SAFETY: each CPU has its own entry, and nothing else runs on it during a switch.
    Some(unsafe { &mut *entry })
}

/// Sends the stack with which the running task begins to wait, or says that that is deferred.
#[inline(never)]
fn describe<const HAS_LOOP: bool>(
    context: *mut c_void,
    task: Task,
    thread: &mut Thread,
    time: u64,
) -> bool {
    let Some(scratch) = scratch() else { return false };
    let (start, mut submission) = (now(), Submission::Lost);
    if thread::begin_sample(task, time, time, scratch).is_some() {
        // The daemon preempts threads, and must not be woken for that in turn.
        let may_ask_for_rules = thread.woken == 0;
        // The rest of the ring is left to ticks, and to the ends of waits.
        let has_room = ring_fill() < u64::from(settings().ring_bytes / 8 * 7);
        if has_room {
            stack::read_kernel_stack(context, &mut scratch.record);
            submission =
                stack::submit_with_user_stack::<HAS_LOOP>(task, scratch, may_ask_for_rules);
        }
        match submission {
            Submission::Sent | Submission::Deferred => thread.described = time,
            Submission::Lost => count(Counter::LostSwitches, 1),
        }
    }
    scratch.count_time_since(start);
    thread.overhead = now().wrapping_sub(start);
    submission == Submission::Deferred
}

/// Tells the daemon that `task` is about to run again.
#[inline(never)]
fn report_end(task: Task, thread: &mut Thread, time: u64, weight: u64) {
    let mut wait = thread.wait(task, time);
    thread.began = 0;
    (wait.weight, wait.is_over, wait.throttled, wait.waker) =
        (weight, 1, thread.throttled(), thread.waker);
    if wait.woken == 0 {
        wait.woken = if wait.switches == 0 { wait.id.began } else { time };
    }
    let Some(scratch) = scratch() else { return };
    let described = if thread.described == wait.id.began {
        Some(())
    } else if thread::begin_sample(task, wait.id.began, time, scratch).is_some() {
        ring::submit(stack::without_user_stack(task, &mut scratch.record), false)
    } else {
        // The filter leaves it out, or it is exiting and has given up its number.
        return report_last_totals(thread, &mut wait);
    };
    thread.totals.start_if_due(&thread.limiter, time);
    wait.totals = thread.totals;
    if described.and_then(|()| ring::submit(wait.as_bytes(), false)).is_none() {
        count(Counter::LostSwitches, 1);
    }
    scratch.count_time_since(time);
}

#[inline(never)]
fn report_exit(task: Task, thread: &mut Thread) {
    let mut wait = thread.wait(task, now());
    wait.id.began = wait.until;
    report_last_totals(thread, &mut wait);
}

/// Sends the totals that `wait` has, without the wait itself, and ends them.
#[inline]
fn report_last_totals(thread: &mut Thread, wait: &mut Wait) {
    (wait.weight, wait.is_over) = (0, 1);
    let had_started = core::mem::take(&mut thread.totals.since) != 0;
    if had_started && ring::submit(wait.as_bytes(), false).is_none() {
        count(Counter::LostSwitches, 1);
    }
}
