//! Samples the growth of processes' anonymous and shared memory.
//!
//! The tracepoint fires for each page, but the kernel adds to its counts only in batches of 32 pages or
//! more. Until a count changes, the program does next to nothing.

use core::intrinsics::{AtomicOrdering::SeqCst, atomic_xchg};

use aya_ebpf::{
    macros::{btf_map, btf_tracepoint, map},
    maps::PerCpuArray,
    programs::BtfTracePointContext,
};
use profd_ebpf::{byte_sampler::ByteSampler, memory::GROWTH_BUDGET, records::GROWTH};

use super::{BUDGETS, begin_sample, now, random, submit};
use crate::{
    maps::settings,
    stack::{
        Scratch, Submission,
        unwinders::{self, GROWTH_UNWINDERS},
    },
    storage::TaskStorage,
    task::{AddressSpace, Task, machine},
};

/// `MM_ANONPAGES` and `MM_SHMEMPAGES` are 1 and 3.
const IS_NOT_OF_A_FILE: u32 = 1;
/// A larger step is a huge page.
const LARGEST_BATCH: u64 = 256;

#[map]
static GROWTH_CPUS: PerCpuArray<Cpu> = PerCpuArray::with_max_entries(1, 0);
/// Under the main thread.
#[btf_map]
static GROWTH_PROCESSES: TaskStorage<Process> = TaskStorage::new();

#[repr(C)]
struct Cpu {
    /// What its last event was of, and the size then.
    space: u64,
    pages: i64,
    /// After so many more page faults in that space, a stack is taken.
    faults_left: u64,
    sampler: ByteSampler,
}

#[repr(C)]
struct Process {
    epoch: u64,
    is_in_namespace: u64,
    pages: i64,
    /// Bytes that have been sampled, and wait for a stack.
    unreported: u64,
}

#[btf_tracepoint(function = "rss_stat")]
#[allow(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn on_resize(context: BtfTracePointContext) {
    if is_due(&context)
        && take_stack::<true>()
        && let Some(scratch) = Scratch::for_memory()
    {
        unwinders::call(&GROWTH_UNWINDERS, &context, scratch);
    }
}

/// For kernels before 5.17, like `sample_by_copy`.
#[btf_tracepoint(function = "rss_stat")]
#[allow(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn on_resize_by_copy(context: BtfTracePointContext) {
    if is_due(&context) {
        take_stack::<false>();
    }
}

/// Whether the running task's stack is to be taken.
#[inline(always)]
#[allow(clippy::inline_always, reason = "it runs for each page")]
fn is_due(context: &BtfTracePointContext) -> bool {
    let (space, counter) = (AddressSpace::at(context.arg(0)), context.arg::<u32>(1));
    let Some(cpu) = GROWTH_CPUS.get_ptr_mut(0).filter(|_| counter & IS_NOT_OF_A_FILE != 0) else {
        return false;
    };
    // SAFETY: the value is this CPU's own, and the kernel never nests a program with itself.
    let (cpu, pages) = (unsafe { &mut *cpu }, space.own_pages());
    if cpu.pages != pages || cpu.space != space.address() {
        core::hint::cold_path();
        (cpu.space, cpu.pages, cpu.faults_left) = (space.address(), pages, 0);
        return resize(cpu).is_some();
    }
    cpu.faults_left != 0 && {
        cpu.faults_left -= 1;
        cpu.faults_left == 0 && running(cpu).is_some_and(is_in_a_fault)
    }
}

/// Reclaim, fork and exit change the sizes of other address spaces than the running task's.
#[inline]
fn running(cpu: &Cpu) -> Option<Task> {
    Task::current().filter(|it| it.address_space().is_some_and(|own| own.address() == cpu.space))
}

#[inline]
fn is_in_a_fault(task: Task) -> bool {
    machine::was_interrupted(task.saved_registers())
}

#[inline(never)]
fn resize(cpu: &mut Cpu) -> Option<()> {
    let (task, budget) = (running(cpu)?, BUDGETS.get(GROWTH_BUDGET)?);
    let process = GROWTH_PROCESSES.get_or_insert(task.leader(), None)?;
    // SAFETY: it comes from a reference. The process's other threads do the same.
    let before = unsafe { atomic_xchg::<_, { SeqCst }>(&raw mut process.pages, cpu.pages) };
    if process.epoch != budget.epoch {
        (process.epoch, process.unreported) = (budget.epoch, 0);
        process.is_in_namespace = task.ids().is_some().into();
        return None;
    }
    let grown = u64::try_from(cpu.pages.wrapping_sub(before)).ok()?;
    (grown != 0 && process.is_in_namespace != 0).then_some(())?;
    let sampled = cpu.sampler.add(grown << settings().page_bits, now(), budget, random);
    let is_overdue = process.unreported != 0;
    process.unreported = process.unreported.wrapping_add(sampled);
    // The fault that completes a batch would be the same function's each time, in a loop of that period.
    if sampled != 0 && !is_overdue && grown <= LARGEST_BATCH && is_in_a_fault(task) {
        cpu.faults_left = u64::from(random()) % grown;
        return (cpu.faults_left == 0).then_some(());
    }
    (process.unreported != 0).then_some(())
}

/// Says whether the sample is deferred. If it cannot be sent, its bytes go with the process's next.
#[inline(never)]
fn take_stack<const HAS_LOOP: bool>() -> bool {
    let Some(task) = Task::current() else { return false };
    let process = GROWTH_PROCESSES.get(task.leader()).filter(|it| it.unreported != 0);
    let Some(process) = process else { return false };
    let Some(scratch) = Scratch::claim_for_memory() else { return false };
    // SAFETY: it comes from a reference.
    let bytes = unsafe { atomic_xchg::<_, { SeqCst }>(&raw mut process.unreported, 0) };
    if begin_sample(task, GROWTH, bytes, scratch).is_none() {
        scratch.release();
        return false;
    }
    let submission = submit::<HAS_LOOP>(task, scratch);
    if submission == Submission::Lost {
        process.unreported = process.unreported.wrapping_add(bytes);
    }
    submission == Submission::Deferred
}
