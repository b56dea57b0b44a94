//! The program that runs on each tick of a CPU's timers. `scheduler` and `memory` have the others.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![allow(
    internal_features,
    reason = "the target has atomic instructions, but `core` does not offer them"
)]
#![allow(unsafe_code, reason = "kernel helpers and map values are reached through raw pointers")]

mod census;
mod filter;
mod idle;
mod maps;
mod memory;
mod ring;
mod scheduler;
mod stack;
mod storage;
mod task;
mod thread;
mod user;

use aya_ebpf::{
    EbpfContext, helpers::generated as helpers, macros::perf_event, programs::PerfEventContext,
};
use profd_ebpf::records::{Counter, SAMPLE};

use crate::{
    maps::count,
    stack::{
        SCRATCH, Scratch, Submission,
        unwinders::{self, TICK_UNWINDERS},
    },
    task::{Task, machine},
};

/// The helpers that read memory and stacks are only open to GPL-compatible programs.
#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[perf_event]
#[allow(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn sample(context: PerfEventContext) -> u32 {
    if let Some(scratch) = take_sample::<true>(&context) {
        unwinders::call(&TICK_UNWINDERS, &context, scratch);
    }
    // 0 keeps the kernel from also writing a perf sample.
    0
}

/// For kernels before 5.17. Without `bpf_loop` no walk gets past the verifier, so every sample misses.
#[perf_event]
#[allow(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn sample_by_copy(context: PerfEventContext) -> u32 {
    take_sample::<false>(&context);
    0
}

#[perf_event]
#[allow(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn sample_idle(context: PerfEventContext) -> u32 {
    idle::take_sample(&context);
    0
}

/// Gives the scratch if the sample is [deferred](Submission::Deferred).
fn take_sample<const HAS_LOOP: bool>(context: &PerfEventContext) -> Option<&'static mut Scratch> {
    let task = Task::current()?;
    // SAFETY: the helpers take no arguments.
    let (cpu, time) = unsafe { (helpers::bpf_get_smp_processor_id(), helpers::bpf_ktime_get_ns()) };
    // SAFETY: each CPU has its own entry, and the kernel never nests perf programs on one CPU.
    let scratch: &mut Scratch = unsafe {
        &mut *SCRATCH.get_ptr_mut(cpu).filter(|_| cpu < maps::settings().census_scratch)?
    };
    if !filter::admits(task, time, &mut scratch.filter) {
        count(Counter::Skipped, 1);
        scratch.count_time_since(time);
        return None;
    }
    let header = &mut scratch.record.header;
    if task.identify(header).is_none() {
        count(Counter::OutsideNamespace, 1);
        return None;
    }
    header.cgroup_id = task.cgroup_id();
    // SAFETY: the context is valid while the program runs.
    let interrupted_kernel = machine::interrupted_kernel(unsafe { &*context.ctx });
    (header.kind, header.cpu, header.time, header.wait.thread) = (SAMPLE, cpu, time, 0);
    (header.weight, header.kernel_frames, header.user_frames, header.managed_frames) = (0, 0, 0, 0);
    if interrupted_kernel {
        stack::read_kernel_stack(context.as_ptr(), &mut scratch.record);
    }
    let submission = stack::submit_with_user_stack::<HAS_LOOP>(task, scratch, true);
    if submission == Submission::Lost {
        count(Counter::Lost, 1);
    }
    scratch.count_time_since(time);
    (submission == Submission::Deferred).then_some(scratch)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}
