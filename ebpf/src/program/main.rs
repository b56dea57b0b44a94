//! The program that runs on each tick of a CPU's clock.

#![no_std]
#![no_main]
#![allow(unsafe_code, reason = "kernel helpers and map values are reached through raw pointers")]

mod copy;
mod go;
mod limit;
#[cfg_attr(bpf_target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(bpf_target_arch = "x86_64", path = "x86_64.rs")]
mod machine;
mod maps;
mod task;
mod walk;

use core::mem::size_of;

use aya_ebpf::{
    EbpfContext,
    bindings::{BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    helpers::generated as helpers,
    macros::perf_event,
    programs::PerfEventContext,
};
use profd_ebpf::records::{Counter, MAX_KERNEL_FRAMES, Outcome, SAMPLE, SampleHeader};

use crate::{
    maps::{RING, Record, SCRATCH, Scratch, count, ring_fill, settings},
    task::Task,
};

/// The helpers that read memory and stacks are only open to GPL-compatible programs.
#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[perf_event]
#[allow(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn sample(context: PerfEventContext) -> u32 {
    take_sample::<true>(&context);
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

fn take_sample<const HAS_LOOP: bool>(context: &PerfEventContext) -> Option<()> {
    let task = Task::current()?;
    // SAFETY: the helpers take no arguments.
    let (cpu, time) = unsafe { (helpers::bpf_get_smp_processor_id(), helpers::bpf_ktime_get_ns()) };
    // SAFETY: each CPU has its own entry, and the kernel never nests perf programs on one CPU.
    let scratch: &mut Scratch = unsafe { &mut *SCRATCH.get_ptr_mut(cpu)? };
    if !limit::admits(task, time, &mut scratch.limit) {
        count(Counter::Skipped, 1);
        count_time_since(time);
        return None;
    }
    let header = &mut scratch.record.header;
    if task.identify(header).is_none() {
        count(Counter::OutsideNamespace, 1);
        return None;
    }
    // SAFETY: the context is valid while the program runs, and the helper takes no arguments.
    let interrupted_kernel = unsafe {
        header.cgroup_id = helpers::bpf_get_current_cgroup_id();
        header.period = (*context.ctx).sample_period;
        machine::interrupted_kernel(&*context.ctx)
    };
    (header.kind, header.cpu, header.time) = (SAMPLE, cpu, time);
    (header.kernel_frames, header.user_frames) = (0, 0);
    if interrupted_kernel {
        read_kernel_stack(context, &mut scratch.record);
    }

    let has_user_stack = task.read_user_state(&mut scratch.record.header).is_some();
    let outcome = if has_user_stack { Outcome::Missed } else { Outcome::NoUserStack };
    scratch.record.header.outcome = outcome.pack();
    if has_user_stack && HAS_LOOP {
        walk::walk(task, scratch);
    }
    let missed = scratch.record.header.outcome == Outcome::Missed.pack();
    if missed {
        copy::copy_stack::<HAS_LOOP>(task, scratch);
    }
    submit(&mut scratch.record, missed && HAS_LOOP);
    count_time_since(time);
    Some(())
}

fn count_time_since(start: u64) {
    // SAFETY: the helper takes no arguments.
    count(Counter::Nanoseconds, unsafe { helpers::bpf_ktime_get_ns() }.wrapping_sub(start));
}

fn read_kernel_stack(context: &PerfEventContext, record: &mut Record) {
    #[allow(clippy::cast_possible_truncation, reason = "a small constant")]
    const BYTES: u32 = (MAX_KERNEL_FRAMES * size_of::<u64>()) as u32;
    // SAFETY: `frames` has room for `MAX_KERNEL_FRAMES`.
    let written = unsafe {
        helpers::bpf_get_stack(context.as_ptr(), record.frames.as_mut_ptr().cast(), BYTES, 0)
    };
    record.header.kernel_frames = u32::try_from(written).unwrap_or(0) / 8;
}

/// Waking the daemon costs more than the sample did, so it drains in batches if it can.
fn submit(record: &mut Record, wants_rules: bool) {
    let wake = wants_rules || ring_fill() > u64::from(settings().ring_bytes / 4);
    let flags = if wake { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    let length = size_of::<SampleHeader>() + record.next_frame() * size_of::<u64>();
    // SAFETY: `Record` is plain data without padding, and `next_frame` is within `frames`.
    let bytes = unsafe { core::slice::from_raw_parts((&raw const *record).cast::<u8>(), length) };
    if RING.output::<[u8]>(bytes, flags.into()).is_err() {
        count(Counter::Lost, 1);
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}
