//! Samples the calls to an allocator, from uprobes at its functions' entries and returns.
//!
//! A stack is taken at the return, when the block's address is known, and the allocator's own frames are gone.

use aya_ebpf::{
    EbpfContext,
    bindings::BPF_F_NO_PREALLOC,
    helpers::generated as helpers,
    macros::{btf_map, map, uprobe},
    maps::{HashMap, LruHashMap},
    programs::ProbeContext,
};
use profd_ebpf::{
    byte_sampler::ByteSampler,
    memory::{ALLOCATION_BUDGET, Block, MAX_BLOCKS, MAX_FREED, REALLOCATING, SampledBlock},
    records::{ALLOCATION, Counter, JAVA_OBJECT},
};
use profd_runtimes::allocator::Signature;

use super::{BUDGETS, begin_sample, now, random, submit};
use crate::{
    maps::count,
    stack::{
        Scratch, Submission,
        unwinders::{self, ALLOCATION_UNWINDERS},
    },
    storage::TaskStorage,
    task::{Task, machine},
    user,
};

#[map]
static BLOCKS: HashMap<Block, u64> = HashMap::with_max_entries(MAX_BLOCKS, BPF_F_NO_PREALLOC);
#[map]
static FREED: LruHashMap<SampledBlock, u64> = LruHashMap::with_max_entries(MAX_FREED, 0);
#[btf_map]
static ALLOCATING: TaskStorage<Thread> = TaskStorage::new();

#[repr(C)]
struct Thread {
    epoch: u64,
    /// The stack pointer at the entry of the call that is under way, or 0. What that calls is not counted.
    outermost: u64,
    /// 1 if that call is a [`Signature::New`], whose end goes unseen if it throws. So any other call takes its place.
    may_throw: u64,
    /// What that call's sample stands for, or 0.
    weight: u64,
    /// Where it is going to store the block's address, or 0 if it returns that.
    result: u64,
    /// What it reallocates. The time is 0 unless that was sampled.
    moved: SampledBlock,
    sampler: ByteSampler,
}

/// The two kinds of probe share it, since each copy of the walk takes the verifier long.
#[uprobe]
#[allow(clippy::needless_pass_by_value, reason = "the macro fixes the signature")]
fn on_allocator(context: ProbeContext) -> u32 {
    // SAFETY: the context is valid while the program runs.
    let cookie = unsafe { helpers::bpf_get_attach_cookie(context.as_ptr()) };
    let Some(task) = Task::current() else { return 0 };
    let mut sample = Sample { kind: ALLOCATION, weight: 0, address: 0, is_returning: 0 };
    match Signature::from_number(cookie) {
        Some(Signature::ReturnOfNew) => {
            sample.is_returning = 1;
            leave(task, &mut sample)
        }
        Some(signature) => enter(task, signature, &mut sample),
        None => leave(task, &mut sample),
    };
    if core::hint::black_box(&sample).weight != 0
        && take_stack(task, &sample)
        && let Some(scratch) = Scratch::for_memory()
    {
        unwinders::call(&ALLOCATION_UNWINDERS, &context, scratch);
    }
    0
}

struct Sample {
    kind: u32,
    weight: u64,
    address: u64,
    /// 1 at a return instruction, and 0 after one.
    is_returning: u64,
}

#[inline]
fn block(task: Task, address: u64) -> Block {
    Block { process: task.leader().start_time(), address }
}

#[inline(never)]
fn enter(task: Task, signature: Signature, sample: &mut Sample) -> Option<()> {
    let registers = task.saved_registers();
    let [first, second, third] = machine::arguments(registers);
    let mut freed = SampledBlock { block: block(task, first), time: 0 };
    // Another thread may get the address before this call returns.
    if matches!(signature, Signature::Free | Signature::Reallocate) {
        remove(&mut freed);
    }
    let bytes = match signature {
        Signature::Free | Signature::ReturnOfNew => return None,
        Signature::Allocate | Signature::New => first,
        Signature::AllocateArray => first.wrapping_mul(second),
        Signature::AllocateAligned | Signature::Reallocate => second,
        Signature::AllocateInto | Signature::JavaObject => third,
    };
    let (thread, budget) = (ALLOCATING.get_or_insert(task, None)?, BUDGETS.get(ALLOCATION_BUDGET)?);
    let stack_pointer = machine::stack_pointer(registers);
    (thread.epoch != budget.epoch || stack_pointer > thread.outermost || thread.may_throw != 0)
        .then_some(())?;
    let weight = thread.sampler.add(bytes, now(), budget, random);
    (thread.epoch, thread.outermost) = (budget.epoch, 0);
    if signature == Signature::JavaObject {
        *sample = Sample { kind: JAVA_OBJECT, weight, address: first, is_returning: 0 };
    } else {
        (thread.outermost, thread.weight) = (stack_pointer, weight);
        thread.may_throw = (signature == Signature::New).into();
        thread.result = if signature == Signature::AllocateInto { first } else { 0 };
        thread.moved = SampledBlock { time: if bytes == 0 { 0 } else { freed.time }, ..freed };
        if thread.moved.time != 0 {
            FREED.insert(thread.moved, REALLOCATING, 0).ok();
        }
    }
    Some(())
}

/// Fills in the time, if the block was sampled.
#[inline(never)]
#[allow(clippy::needless_borrows_for_generic_args, reason = "a copy would take up the stack")]
fn remove(freed: &mut SampledBlock) -> Option<()> {
    // SAFETY: the kernel keeps an entry's memory while a program runs.
    freed.time = unsafe { *BLOCKS.get(freed.block)? };
    FREED.insert(&*freed, now(), 0).ok();
    BLOCKS.remove(freed.block).ok()
}

#[inline(never)]
fn leave(task: Task, sample: &mut Sample) -> Option<()> {
    let (thread, registers) = (ALLOCATING.get(task)?, task.saved_registers());
    (thread.outermost != 0 && machine::stack_pointer(registers) >= thread.outermost)
        .then_some(())?;
    // Functions that have a uretprobe share code with `new`.
    (thread.may_throw == sample.is_returning).then_some(())?;
    thread.outermost = 0;
    if thread.moved.time != 0 {
        // One that fails leaves the block.
        if machine::result(registers) == 0 {
            BLOCKS.insert(thread.moved.block, thread.moved.time, 0).ok();
        }
        FREED.insert(thread.moved, now(), 0).ok();
    }
    (thread.weight != 0).then_some(())?;
    sample.address = match (thread.result, machine::result(registers)) {
        (0, address) => address,
        (result, error) if error.trailing_zeros() >= 32 => user::word(result),
        _ => 0,
    };
    sample.weight = if sample.address == 0 { 0 } else { thread.weight };
    Some(())
}

/// Says whether the sample is deferred.
#[inline(never)]
fn take_stack(task: Task, sample: &Sample) -> bool {
    let Some(scratch) = Scratch::claim_for_memory() else {
        count(Counter::LostAllocations, 1);
        return false;
    };
    if begin_sample(task, sample.kind, sample.weight, scratch).is_none() {
        scratch.release();
        return false;
    }
    scratch.is_returning = sample.is_returning;
    let header = &mut scratch.record.header;
    header.address = sample.address;
    if sample.kind == ALLOCATION
        && BLOCKS.insert(block(task, sample.address), header.time, 0).is_err()
    {
        count(Counter::LostBlocks, 1);
    }
    let submission = submit::<true>(task, scratch);
    if submission == Submission::Lost {
        count(Counter::LostAllocations, 1);
    }
    submission == Submission::Deferred
}
