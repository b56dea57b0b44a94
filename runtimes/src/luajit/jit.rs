//! Finds the C frame beneath which a trace, or one of the interpreter's routines for traces, is running.
//! The unwinder's range is the interpreter, all of which has the rule of that frame.

use profd_unwind::{CodeAddress, Cursor, RuntimeAddress};
use zerocopy::IntoBytes;

use super::layout::{C_FRAME_FLAGS, C_FRAME_PREVIOUS, C_FRAME_THREAD, THREAD_C_FRAME};
use crate::{
    interpreter::{JitState, JitStep, JitUnwinder},
    step::SampledMemory,
};

/// A trace has up to 2 KiB of its own, and an exit from it saves all registers.
const MOST_PLACES: u64 = 160;

#[inline]
pub(crate) fn leave_trace(
    jit: &JitUnwinder,
    state: &mut JitState,
    cursor: &mut Cursor,
    is_generated: bool,
    memory: &mut impl SampledMemory,
    anchors: Option<&[u64]>,
) -> JitStep {
    let sp = cursor.stack_pointer();
    let has_frames = anchors.is_none_or(|all| all.iter().any(|&anchor| anchor >= sp));
    if !(is_generated || has_frames && jit.holds(cursor.pc().instruction().0)) {
        return JitStep::Native;
    }
    let place = (sp.wrapping_add(15) & !15).wrapping_add(state.probes << 4);
    let is_c_frame = match anchors {
        Some(all) => all.contains(&place),
        None => place == state.found || is_innermost(memory, place),
    };
    if !is_c_frame {
        return state.try_next(MOST_PLACES);
    }
    state.probes = 0;
    if is_generated || place != sp {
        cursor.move_to(CodeAddress::Interrupted(RuntimeAddress(jit.target)), place);
        state.found = place;
        return JitStep::Again;
    }
    state.note_frame(cursor);
    state.found = memory.stack(place.wrapping_add(C_FRAME_PREVIOUS.into())) & !C_FRAME_FLAGS;
    JitStep::Native
}

/// A thread and its innermost C frame point at each other.
#[inline]
fn is_innermost(memory: &mut impl SampledMemory, place: u64) -> bool {
    let (thread, mut frame) = (memory.stack(place.wrapping_add(C_FRAME_THREAD.into())), 0_u64);
    if is_pointer(thread) {
        memory.read(thread.wrapping_add(THREAD_C_FRAME.into()), frame.as_mut_bytes());
    }
    frame & !C_FRAME_FLAGS == place
}

/// A read that faults costs ten that do not.
#[inline]
pub(super) fn is_pointer(word: u64) -> bool {
    word >> 16 != 0 && word >> 47 == 0 && word.is_multiple_of(8)
}
