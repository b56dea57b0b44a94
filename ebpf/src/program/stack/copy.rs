//! After a miss, sends the rest of the stack to the daemon, within a budget.

use aya_ebpf::{
    bindings::BPF_RB_NO_WAKEUP, helpers::generated as helpers, macros::map, maps::Array,
};
use profd_ebpf::{
    go,
    inferred::code_around,
    records::{
        MAX_COPIED_PAGES, MAX_STACK_BYTES, Outcome, PAGE_BYTES, RED_ZONE, STACK_PAGE, StackPage,
    },
};

use super::Scratch;
use crate::{
    maps::{repeat, settings},
    ring::{RING, ring_fill},
    task::{StackTops, Task, machine},
    user,
};

#[map]
static COPY_DEBTS: Array<u64> = Array::with_max_entries(DEBT_SLOTS, 0);

const PAGE: u64 = PAGE_BYTES as u64;
/// Large frames leave pages untouched, which are looked at but not copied.
const MAX_VISITED_PAGES: u32 = 4 * MAX_COPIED_PAGES;
/// How much of the thread's own stack is copied when a handler runs on the signal stack.
const INTERRUPTED_STACK_BYTES: u64 = 16 * PAGE;
/// How far above the top that Go knows a thread's stack may really begin.
const GO_TOP_ERROR_BYTES: u64 = 4 * PAGE;

/// Most stacks are smaller than this. They may fill more of the ring than larger ones.
const SMALL_STACK_BYTES: u64 = 8 * PAGE;
/// Processes share this many budgets, by pid.
const DEBT_SLOTS: u32 = 1024;
/// Each copied page puts its process in debt for this long, which allows it 32 MiB a second...
const PAGE_DEBT_NANOSECONDS: u64 = 122_000;
/// ...after a burst of 16 MiB.
const MAX_DEBT_NANOSECONDS: u64 = 500_000_000;

/// Generated code, a signal stack, a goroutine's stack and record, and its thread's stack.
/// A power of two, for masking.
const MAX_RUNS: usize = 8;

/// What one sample copies. Planning it first leaves the verifier a single loop to check.
#[repr(C)]
pub(crate) struct Plan {
    runs: [Run; MAX_RUNS],
    planned: u32,
    finished: u32,
    copied_pages: u64,
}

/// A stretch of stack.
#[repr(C)]
struct Run {
    next: u64,
    /// Pages that cannot be read are skipped up to here. Past it, the first one ends the run.
    mapped_until: u64,
    end: u64,
    /// How full the ring may get, in bytes.
    ring_share: u64,
}

struct Copier<'a> {
    scratch: &'a mut Scratch,
    /// The time until which the process's earlier copies are being paid off.
    debt: &'a mut u64,
}

#[inline]
pub(crate) fn copy_stack<const HAS_LOOP: bool>(task: Task, scratch: &mut Scratch) {
    plan(task, scratch);
    let header = &scratch.record.header;
    let Some(debt) = COPY_DEBTS.get_ptr_mut(header.pid % DEBT_SLOTS) else { return };
    // SAFETY: map memory stays valid. CPUs may race on the value, which only blurs the budget.
    let debt = unsafe { &mut *debt };
    *debt = (*debt).max(header.time);
    let mut copier = Copier { scratch, debt };
    if HAS_LOOP {
        repeat(MAX_VISITED_PAGES, advance, &mut copier);
    } else {
        (0..MAX_VISITED_PAGES).any(|_| advance(0, &mut copier) != 0);
    }
}

#[inline]
fn plan(task: Task, scratch: &mut Scratch) {
    let Scratch { copy: plan, record, walk, .. } = scratch;
    let (header, cursor) = (&record.header, &record.handover.cursor);
    let (sp, is_main_thread) = (cursor.stack_pointer(), header.pid == header.tid);
    let tops = task.stack_tops(cursor.word_size());
    (plan.planned, plan.finished, plan.copied_pages) = (0, 0, 0);
    // The daemon can only read the code as it is later, which may not be what was sampled.
    if walk.needs_code() {
        let code = code_around(cursor.pc().instruction().0);
        plan.add(code.start, code.end, code.end);
    }

    let on_signal_stack = tops.signal.contains(&sp);
    if on_signal_stack {
        plan.add_up_to(sp, tops.signal.end);
    }
    let thread_local = tops.thread_pointer.wrapping_add_signed(machine::GO_THREAD_LOCAL);
    let go_thread =
        go::Reader(user::word).thread(thread_local, machine::go_register(task.saved_registers()));
    if let Some(thread) = go_thread {
        plan.add_go_stacks(sp, thread, &tops);
    } else if on_signal_stack {
        let top = if is_main_thread { tops.main } else { tops.thread_pointer };
        plan.add_up_to(top.wrapping_sub(INTERRUPTED_STACK_BYTES), top);
    } else if let Some(top) = tops.nearest(sp, MAX_STACK_BYTES) {
        plan.add_up_to(sp, top);
    } else {
        plan.add(sp.wrapping_sub(RED_ZONE), sp, u64::MAX);
    }
}

impl Plan {
    #[inline]
    fn add_go_stacks(&mut self, sp: u64, thread: u64, tops: &StackTops) {
        let goroutine = go::Reader(user::word).goroutine_stack(thread);
        let top = goroutine.bounds.end;
        let start = if goroutine.bounds.contains(&sp) {
            sp
        } else if goroutine.bounds.contains(&goroutine.left_at) {
            goroutine.left_at
        } else {
            // A signal or a call into the vDSO leaves no note of where it was.
            goroutine.bounds.start.max(top.wrapping_sub(INTERRUPTED_STACK_BYTES))
        };
        if goroutine.record != 0 {
            self.add(start, top, top.wrapping_sub(1));
            // The way back from C leads through the record.
            self.add(goroutine.record, goroutine.record, goroutine.record.wrapping_add(8));
        }

        // Where C made the thread, Go's idea of the top leaves out the frames that started it.
        let system = go::Reader(user::word).system_stack(thread);
        let top = system.bounds.end;
        let top = tops.nearest(top, GO_TOP_ERROR_BYTES).unwrap_or(top);
        let is_on_it = (system.bounds.start..top).contains(&sp);
        self.add_up_to(if is_on_it { sp } else { system.left_at.wrapping_sub(PAGE) }, top);
    }

    #[inline]
    fn add_up_to(&mut self, sp: u64, top: u64) {
        self.add(sp.wrapping_sub(RED_ZONE), top, top);
    }

    #[inline]
    fn add(&mut self, start: u64, mapped_until: u64, end: u64) {
        let quarters = if end.wrapping_sub(start) < SMALL_STACK_BYTES { 3 } else { 2 };
        let ring_share = (settings().ring_bytes / 4 * quarters).into();
        let slot = core::hint::black_box(self.planned) as usize % MAX_RUNS;
        self.runs[slot] = Run { next: start & !(PAGE - 1), mapped_until, end, ring_share };
        self.planned = self.planned.wrapping_add(1);
    }
}

#[inline(never)]
extern "C" fn advance(_: u64, copier: &mut Copier) -> u64 {
    let plan = &copier.scratch.copy;
    if plan.finished >= plan.planned || plan.copied_pages >= MAX_COPIED_PAGES.into() {
        return 1;
    }
    if !copy_page(copier) {
        copier.scratch.copy.finished = copier.scratch.copy.finished.wrapping_add(1);
    }
    0
}

/// Whether the current run goes on.
#[inline]
#[allow(clippy::cast_possible_truncation, reason = "a small constant")]
fn copy_page(copier: &mut Copier) -> bool {
    let Scratch { copy: plan, record, .. } = copier.scratch;
    let run = &mut plan.runs[plan.finished as usize % MAX_RUNS];
    let (header, address) = (&mut record.header, run.next);
    if address > run.end {
        return false;
    }
    run.next = address.wrapping_add(PAGE);
    // Room that was reserved in the ring stays used even if it is discarded, so look first.
    let mut probe = 0_u8;
    // SAFETY: the helper checks the source, and writes one byte.
    if unsafe { helpers::bpf_probe_read_user((&raw mut probe).cast(), 1, address as *const _) } != 0
    {
        return address <= run.mapped_until;
    }

    // Switches can be far more frequent than ticks, and must leave them some of the budget.
    let most = MAX_DEBT_NANOSECONDS >> u64::from(header.wait.thread != 0);
    let allowed = copier.debt.wrapping_sub(header.time) < most && ring_fill() < run.ring_share;
    let Some(mut entry) = allowed.then(|| RING.reserve::<StackPage>(0)).flatten() else {
        header.outcome = Outcome::MissedOverBudget.pack();
        return false;
    };
    let page = entry.as_mut_ptr();
    // SAFETY: the reservation holds a `StackPage`, and the helper checks the source.
    let failed = unsafe {
        ((*page).kind, (*page).cpu) = (STACK_PAGE, header.cpu);
        ((*page).time, (*page).address) = (header.time, address);
        helpers::bpf_probe_read_user(
            (&raw mut (*page).bytes).cast(),
            PAGE as u32,
            address as *const _,
        )
    };
    if failed == 0 {
        entry.submit(BPF_RB_NO_WAKEUP.into());
    } else {
        entry.discard(BPF_RB_NO_WAKEUP.into());
    }
    plan.copied_pages += 1;
    *copier.debt = copier.debt.wrapping_add(PAGE_DEBT_NANOSECONDS);
    true
}
