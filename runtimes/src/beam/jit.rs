//! Leaves generated code for the scheduler's native stack. The unwinder's range runs from the
//! evaluator to the end of the emulator's code, and its target is the evaluator's return address.

use profd_unwind::{CodeAddress, Cursor, Register, RuntimeAddress};

use crate::{
    interpreter::{JitState, JitStep, JitUnwinder},
    step::SampledMemory,
};

/// The block of registers is a little larger.
const REGISTERS_BYTES: u64 = 16 << 10;
const MOST_SLOTS: u64 = 64;
const MOST_RECORDS: u64 = 16;

/// The evaluator jumps to generated code, which never returns, and so saves nothing.
#[inline]
pub(crate) fn leave_jit(
    jit: &JitUnwinder,
    state: &mut JitState,
    cursor: &mut Cursor,
    memory: &mut impl SampledMemory,
) -> JitStep {
    state.note_frame(cursor);
    if state.found == 0 {
        let slot = (state.frame.bx & !15)
            .wrapping_add(REGISTERS_BYTES + 8)
            .wrapping_add(state.probes << 4);
        if memory.stack(slot) != jit.target {
            return state.try_next(MOST_SLOTS);
        }
        (state.found, state.probes) = (slot, 0);
        return JitStep::Again;
    }
    // Its caller's frame pointer, if it keeps one, points below the next return address. That
    // frame also holds pointers to functions, which are aligned.
    let record = state.found.wrapping_add(8).wrapping_add(state.probes << 4);
    let word = memory.stack(record.wrapping_add(8));
    let is_record = jit.holds(word) && !word.is_multiple_of(16);
    if is_record || state.try_next(MOST_RECORDS) == JitStep::Lost {
        cursor.move_to(CodeAddress::Interrupted(RuntimeAddress(jit.start)), state.found);
        cursor.set(Register::BP, if is_record { record } else { 0 });
    }
    JitStep::Again
}
