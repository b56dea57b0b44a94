//! After a miss, sends the rest of the stack to the daemon, within a budget.

use aya_ebpf::{bindings::BPF_RB_NO_WAKEUP, helpers::generated as helpers};
use profd_ebpf::records::{MAX_COPIED_PAGES, Outcome, PAGE_BYTES, STACK_PAGE, StackPage};

use crate::{
    go,
    maps::{COPY_DEBTS, RING, Scratch, repeat, ring_fill, settings},
    task::{StackTops, Task},
};

const PAGE: u64 = PAGE_BYTES as u64;
/// Leaf functions keep data below the stack pointer.
const RED_ZONE: u64 = 128;
/// A known top further away than this belongs to another stack.
const MAX_STACK_BYTES: u64 = 8 << 20;
/// Large frames leave pages untouched, which are looked at but not copied.
const MAX_VISITED_PAGES: u32 = 4 * MAX_COPIED_PAGES;
/// How much of the thread's own stack is copied when a handler runs on the signal stack.
const INTERRUPTED_STACK_BYTES: u64 = 16 * PAGE;
/// How far above the top that Go knows a thread's stack may really begin.
const GO_TOP_ERROR_BYTES: u64 = 4 * PAGE;

/// Most stacks are smaller than this. They may fill more of the ring than larger ones.
const SMALL_STACK_BYTES: u64 = 8 * PAGE;
/// Processes share this many budgets, by pid.
pub(crate) const DEBT_SLOTS: u32 = 1024;
/// Each copied page puts its process in debt for this long, which allows it 32 MiB a second...
const PAGE_DEBT_NANOSECONDS: u64 = 122_000;
/// ...after a burst of 16 MiB.
const MAX_DEBT_NANOSECONDS: u64 = 500_000_000;

/// A stretch of stack that is being copied.
#[repr(C)]
pub(crate) struct Run {
    next: u64,
    /// Pages that cannot be read are skipped up to here. Past it, the first one ends the run.
    mapped_until: u64,
    end: u64,
    copied: u32,
    /// How full the ring may get, in bytes.
    ring_share: u32,
}

struct Copier<'a> {
    scratch: &'a mut Scratch,
    /// The time until which the process's earlier copies are being paid off.
    debt: &'a mut u64,
}

#[inline]
pub(crate) fn copy_stack(task: Task, scratch: &mut Scratch) {
    let header = &scratch.record.header;
    let Some(debt) = COPY_DEBTS.get_ptr_mut(header.pid % DEBT_SLOTS) else { return };
    // SAFETY: map memory stays valid. CPUs may race on the value, which only blurs the budget.
    let debt = unsafe { &mut *debt };
    *debt = (*debt).max(header.time);

    let (sp, is_main_thread) = (header.cursor.stack_pointer(), header.pid == header.tid);
    let tops = task.stack_tops(header.cursor.word_size());
    scratch.copy.copied = 0;
    let mut copier = Copier { scratch, debt };

    let on_signal_stack = tops.signal.contains(&sp);
    if on_signal_stack {
        copier.copy_up_to(sp, tops.signal.end);
    }
    let go_thread = go::thread_of(go::thread_local_g(tops.thread_pointer))
        .or_else(|| go::thread_of(task.go_register()));
    if let Some(thread) = go_thread {
        copier.copy_go_stacks(sp, thread, &tops);
    } else if on_signal_stack {
        let top = if is_main_thread { tops.main } else { tops.thread_pointer };
        copier.copy_up_to(top.wrapping_sub(INTERRUPTED_STACK_BYTES), top);
    } else if let Some(top) = tops.nearest(sp, MAX_STACK_BYTES) {
        copier.copy_up_to(sp, top);
    } else {
        copier.copy(sp.wrapping_sub(RED_ZONE), sp, u64::MAX);
    }
}

impl Copier<'_> {
    #[inline]
    fn copy_go_stacks(&mut self, sp: u64, thread: u64, tops: &StackTops) {
        let goroutine = go::goroutine_stack(thread);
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
            self.copy(start, top, top.wrapping_sub(1));
            // The way back from C leads through the record.
            self.copy(goroutine.record, goroutine.record, goroutine.record.wrapping_add(8));
        }

        // Where C made the thread, Go's idea of the top leaves out the frames that started it.
        let system = go::system_stack(thread);
        let top = system.bounds.end;
        let top = tops.nearest(top, GO_TOP_ERROR_BYTES).unwrap_or(top);
        let is_on_it = (system.bounds.start..top).contains(&sp);
        self.copy_up_to(if is_on_it { sp } else { system.left_at.wrapping_sub(PAGE) }, top);
    }

    #[inline]
    fn copy_up_to(&mut self, sp: u64, top: u64) {
        self.copy(sp.wrapping_sub(RED_ZONE), top, top);
    }

    #[inline]
    fn copy(&mut self, start: u64, mapped_until: u64, end: u64) {
        let run = &mut self.scratch.copy;
        (run.next, run.mapped_until, run.end) = (start & !(PAGE - 1), mapped_until, end);
        let quarters = if end.wrapping_sub(start) < SMALL_STACK_BYTES { 3 } else { 2 };
        run.ring_share = settings().ring_bytes / 4 * quarters;
        repeat(MAX_VISITED_PAGES, copy_page, self);
    }
}

#[allow(clippy::cast_possible_truncation, reason = "a small constant")]
extern "C" fn copy_page(_: u64, copier: &mut Copier) -> u64 {
    let Scratch { copy: run, record, .. } = copier.scratch;
    let (header, address) = (&mut record.header, run.next);
    if address > run.end || run.copied >= MAX_COPIED_PAGES {
        return 1;
    }
    run.next = address.wrapping_add(PAGE);
    // Room that was reserved in the ring stays used even if it is discarded, so look first.
    let mut probe = 0_u8;
    // SAFETY: the helper checks the source, and writes one byte.
    if unsafe { helpers::bpf_probe_read_user((&raw mut probe).cast(), 1, address as *const _) } != 0
    {
        return u64::from(address > run.mapped_until);
    }

    let allowed = copier.debt.wrapping_sub(header.time) < MAX_DEBT_NANOSECONDS
        && ring_fill() < u64::from(run.ring_share);
    let Some(mut entry) = allowed.then(|| RING.reserve::<StackPage>(0)).flatten() else {
        header.outcome = Outcome::MissedOverBudget.pack();
        return 1;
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
    run.copied += 1;
    *copier.debt = copier.debt.wrapping_add(PAGE_DEBT_NANOSECONDS);
    0
}
