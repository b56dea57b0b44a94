//! The interpreters' unwinders that are programs of their own. A sampling program ends with a tail call
//! to one, which then submits the sample in its place.

use aya_ebpf::{
    EbpfContext,
    helpers::generated as helpers,
    macros::{btf_tracepoint, map, perf_event, uprobe},
    maps::ProgramArray,
    programs::{BtfTracePointContext, PerfEventContext, ProbeContext},
};
use profd_ebpf::records::{Counter, GROWTH, SAMPLE};
use profd_runtimes::interpreter::UnwinderId;

use super::{SCRATCH, Scratch, interpreter, submit_record};
use crate::{
    maps::{count, settings},
    task::Task,
};

/// A tail call has to go to a program of the same type.
#[map]
pub(crate) static TICK_UNWINDERS: ProgramArray =
    ProgramArray::with_max_entries(UnwinderId::LIMIT, 0);
#[map]
pub(crate) static SWITCH_UNWINDERS: ProgramArray =
    ProgramArray::with_max_entries(UnwinderId::LIMIT, 0);
#[map]
pub(crate) static GROWTH_UNWINDERS: ProgramArray =
    ProgramArray::with_max_entries(UnwinderId::LIMIT, 0);
#[map]
pub(crate) static ALLOCATION_UNWINDERS: ProgramArray =
    ProgramArray::with_max_entries(UnwinderId::LIMIT, 0);

/// It returns only if the unwinder is not loaded yet, and the sample then has only native frames.
#[inline(always)]
#[allow(clippy::inline_always, reason = "a tail call from a function would return")]
pub(crate) fn call(unwinders: &ProgramArray, context: &impl EbpfContext, scratch: &mut Scratch) {
    if settings().has_tail_calls != 0 {
        // SAFETY: nothing is left to do or to drop if it does not return.
        unsafe { unwinders.tail_call(context, scratch.interpreted.interpreter.unwinder.0) };
    }
    finish(scratch);
    scratch.release();
}

#[inline(never)]
fn finish(scratch: &mut Scratch) {
    if submit_record(&mut scratch.record, scratch.is_urgent != 0).is_none() {
        let counter = match scratch.record.header.kind {
            SAMPLE if scratch.record.header.wait.thread == 0 => Counter::Lost,
            SAMPLE => Counter::LostSwitches,
            GROWTH => Counter::LostGrowth,
            _ => Counter::LostAllocations,
        };
        count(counter, 1);
    }
}

#[inline]
fn of_this_cpu() -> Option<&'static mut Scratch> {
    // SAFETY: the program that has used this CPU's entry has just ended in favour of this one.
    Some(unsafe { &mut *SCRATCH.get_ptr_mut(helpers::bpf_get_smp_processor_id())? })
}

#[inline(never)]
fn run<const ID: u32>(scratch: &mut Scratch) {
    // SAFETY: the helper takes no arguments.
    let time = unsafe { helpers::bpf_ktime_get_ns() };
    if let Some(task) = Task::current() {
        interpreter::go_on::<ID>(task, scratch);
    }
    finish(scratch);
    scratch.count_time_since(time);
    scratch.release();
}

/// The daemon finds the programs by these names, which end with the id.
macro_rules! programs {
    ($($id:ident: $on_tick:ident, $on_switch:ident, $on_growth:ident, $on_allocation:ident;)*) => {$(
        #[perf_event]
        fn $on_tick(_: PerfEventContext) -> u32 {
            of_this_cpu().map(run::<{ UnwinderId::$id.0 }>);
            0
        }

        #[btf_tracepoint(function = "sched_switch")]
        fn $on_switch(_: BtfTracePointContext) {
            of_this_cpu().map(run::<{ UnwinderId::$id.0 }>);
        }

        #[btf_tracepoint(function = "rss_stat")]
        fn $on_growth(_: BtfTracePointContext) {
            Scratch::for_memory().map(run::<{ UnwinderId::$id.0 }>);
        }

        #[uprobe]
        fn $on_allocation(_: ProbeContext) -> u32 {
            Scratch::for_memory().map(run::<{ UnwinderId::$id.0 }>);
            0
        }
    )*};
}

programs! {
    RUBY: unwind_tick_2, unwind_switch_2, unwind_growth_2, unwind_allocation_2;
    PHP: unwind_tick_3, unwind_switch_3, unwind_growth_3, unwind_allocation_3;
    PERL: unwind_tick_4, unwind_switch_4, unwind_growth_4, unwind_allocation_4;
    BEAM: unwind_tick_5, unwind_switch_5, unwind_growth_5, unwind_allocation_5;
    LUAJIT: unwind_tick_6, unwind_switch_6, unwind_growth_6, unwind_allocation_6;
}
