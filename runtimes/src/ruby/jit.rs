//! Leaves the code of YJIT and ZJIT, and ends a fiber's stack. The unwinder's range is the interpreter's binary.

use profd_unwind::{CodeAddress, Cursor, Register, RuntimeAddress};

use crate::{
    interpreter::{JitState, JitStep, JitUnwinder},
    step::SampledMemory,
};

/// YJIT's entry pushes three registers, and its stubs up to all the others.
const MOST_PUSHES: u64 = 24;
const MOST_FRAME_BYTES: u64 = 4096;
const MOST_ENTRY_BYTES: u64 = 64;

/// A fiber's first function has a tiny frame, and a return address of 0.
#[inline]
pub(crate) fn find_root(jit: &JitUnwinder, state: &mut JitState, cursor: &Cursor) -> JitStep {
    let (pc, sp) = (cursor.pc(), cursor.stack_pointer());
    if jit.holds(pc.instruction().0) {
        state.found = sp;
    }
    let is_root = pc == CodeAddress::Return(RuntimeAddress(0))
        && sp.wrapping_sub(state.found) <= MOST_ENTRY_BYTES;
    if is_root { JitStep::Root } else { JitStep::Native }
}

/// YJIT's calls between Ruby methods add nothing to the native stack, and it reserves no space there.
/// So the first word that points into the interpreter is the return address.
#[inline]
pub(crate) fn leave_jit(
    jit: &JitUnwinder,
    state: &mut JitState,
    cursor: &mut Cursor,
    memory: &mut impl SampledMemory,
) -> JitStep {
    let (sp, bp) = (cursor.stack_pointer(), cursor.value(Register::BP));
    // ZJIT's frames do reserve space, and are linked by frame pointers up to its entry's.
    if state.probes == 0 && bp.wrapping_sub(sp) < MOST_FRAME_BYTES {
        let (outer, caller) = (memory.stack(bp), memory.stack(bp.wrapping_add(8)));
        if outer.wrapping_sub(bp).wrapping_sub(16) < MOST_FRAME_BYTES && !jit.holds(caller) {
            cursor.move_to(CodeAddress::Return(RuntimeAddress(caller)), bp.wrapping_add(16));
            cursor.set(Register::BP, outer);
            return JitStep::Again;
        }
    }
    let slot = sp.wrapping_add(state.probes << 3);
    let word = memory.stack(slot);
    if !jit.holds(word) {
        return state.try_next(MOST_PUSHES);
    }
    cursor.move_to(CodeAddress::Return(RuntimeAddress(word)), slot.wrapping_add(8));
    if bp == slot.wrapping_sub(8) {
        cursor.set(Register::BP, memory.stack(bp));
    }
    state.probes = 0;
    JitStep::Again
}
