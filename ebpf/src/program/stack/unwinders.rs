//! The interpreters' unwinders that are programs of their own. A sampling program ends with a tail call
//! to one, which then submits the sample in its place.

use aya_ebpf::{
    EbpfContext,
    helpers::generated as helpers,
    macros::{btf_tracepoint, map, perf_event},
    maps::ProgramArray,
    programs::{BtfTracePointContext, PerfEventContext},
};
use profd_ebpf::records::Counter;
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

/// It returns only if the unwinder is not loaded yet, and the sample then has only native frames.
#[inline(always)]
#[allow(clippy::inline_always, reason = "a tail call from a function would return")]
pub(crate) fn call(unwinders: &ProgramArray, context: &impl EbpfContext, scratch: &mut Scratch) {
    if settings().has_tail_calls != 0 {
        // SAFETY: nothing is left to do or to drop if it does not return.
        unsafe { unwinders.tail_call(context, scratch.interpreted.interpreter.unwinder.0) };
    }
    finish(scratch);
}

#[inline(never)]
fn finish(scratch: &mut Scratch) {
    let is_tick = scratch.record.header.wait.thread == 0;
    if submit_record(&mut scratch.record, scratch.is_urgent != 0).is_none() {
        count(if is_tick { Counter::Lost } else { Counter::LostSwitches }, 1);
    }
}

#[inline(never)]
fn run<const ID: u32>() -> Option<()> {
    // SAFETY: the helpers take no arguments.
    let (cpu, time) = unsafe { (helpers::bpf_get_smp_processor_id(), helpers::bpf_ktime_get_ns()) };
    // SAFETY: the program that has used this CPU's entry has just ended in favour of this one.
    let scratch: &mut Scratch = unsafe { &mut *SCRATCH.get_ptr_mut(cpu)? };
    interpreter::go_on::<ID>(Task::current()?, scratch);
    finish(scratch);
    scratch.count_time_since(time);
    Some(())
}

/// The daemon finds the programs by these names, which end with the id.
macro_rules! programs {
    ($($id:ident: $on_tick:ident, $on_switch:ident;)*) => {$(
        #[perf_event]
        fn $on_tick(_: PerfEventContext) -> u32 {
            run::<{ UnwinderId::$id.0 }>();
            0
        }

        #[btf_tracepoint(function = "sched_switch")]
        fn $on_switch(_: BtfTracePointContext) {
            run::<{ UnwinderId::$id.0 }>();
        }
    )*};
}

programs! {
    RUBY: unwind_tick_2, unwind_switch_2;
    PHP: unwind_tick_3, unwind_switch_3;
    PERL: unwind_tick_4, unwind_switch_4;
    BEAM: unwind_tick_5, unwind_switch_5;
    LUAJIT: unwind_tick_6, unwind_switch_6;
}
