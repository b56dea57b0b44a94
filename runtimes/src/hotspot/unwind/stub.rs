//! Frames in generated code that is no method. Few stubs say whether they have a frame.

use profd_unwind::Machine;

use super::{Frame, MAX_FRAME_BYTES, State, arm64, x86};
use crate::{
    hotspot::id::CALLER_IS_INTERPRETED,
    step::{SampledMemory, Step},
};

/// The target of a call that does not say where it leads.
pub(super) const INDIRECT: u64 = 1;
/// On x86, the stub for nmethods' entry barriers pushes this before the frame pointer.
const BARRIER_COOKIE: u64 = u64::MAX;

impl<Memory: SampledMemory> Frame<'_, Memory> {
    #[inline]
    pub(super) fn leave_stub(&mut self) -> Step {
        let has_caller = if self.is_leaf() {
            self.leave_stub_leaf()
        } else if self.state.pc == self.layout.call_stub_return {
            // Its caller is native.
            self.leave_by_frame_pointer();
            self.is_above_sp(self.state.fp, MAX_FRAME_BYTES) && self.state.caller.pc != 0
        } else if self.state.blob.signed(self.layout.blob.frame_words) > 0 {
            self.leave_by_frame_size()
        } else if self.call_target(self.state.pc) == 0 {
            // No call returns here. This stub thaws the rest of a virtual thread's frames.
            return Step::End;
        } else {
            self.leave_called_frame()
        };
        if has_caller && self.layout.interpreter.contains(self.state.caller.pc) {
            self.id.position |= CALLER_IS_INTERPRETED;
        }
        if has_caller { Step::Caller } else { Step::Unsure }
    }

    /// The most certain ways come first. A frame further out may have been called through the same
    /// blob, if that has stubs which only jump on.
    #[inline]
    fn leave_stub_leaf(&mut self) -> bool {
        self.leave_called_frame() && self.began_with_frame()
            || self.leave_by_frame_size() && self.was_called_directly()
            || if self.is_arm() {
                self.leave_frameless_stub_arm64()
            } else {
                self.leave_frameless_stub_x86()
            }
    }

    /// Leaves the frame at the frame pointer, if a call of this blob has made it.
    #[inline(never)]
    fn leave_called_frame(&mut self) -> bool {
        let fp = self.state.fp;
        let has_caller = if self.memory.stack(fp.wrapping_add(8)) == BARRIER_COOKIE {
            let (pc, saved) = (self.memory.stack(fp.wrapping_add(16)), self.memory.stack(fp));
            self.return_to(pc, fp.wrapping_add(24), saved)
        } else {
            self.leave_by_frame_pointer()
        };
        has_caller && self.was_called_directly()
    }

    /// Whether the proposed caller has called into the blob, at or before the frame's instruction.
    #[inline]
    fn was_called_directly(&mut self) -> bool {
        self.state.entry = self.call_target(self.state.caller.pc);
        let State { block, pc, entry, .. } = *self.state;
        entry.wrapping_sub(block) <= pc.wrapping_sub(block)
    }

    /// Whether the code that the proposed caller has called begins by saving the frame pointer.
    #[inline]
    fn began_with_frame(&mut self) -> bool {
        let is_arm = self.is_arm();
        let State { entry, call, .. } = self.state;
        self.memory.read(*entry, call)
            && if is_arm { arm64::begins_frame(call) } else { x86::begins_frame(call) }
    }

    /// Of the call before a return address: 0 if there is none, and otherwise maybe [`INDIRECT`].
    #[inline(never)]
    pub(super) fn call_target(&mut self, address: u64) -> u64 {
        let call = &mut self.state.call;
        match (self.memory.read(address.wrapping_sub(16), call), self.cursor.machine()) {
            (false, _) => 0,
            (true, Machine::Arm64) => arm64::call_target(call, address),
            (true, _) => x86::call_target(call, address),
        }
    }
}
