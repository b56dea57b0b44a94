//! The prologues and epilogues that V8 generates for arm64.

use profd_unwind::Register;

use super::Frame;
use crate::step::SampledMemory;

/// x20 and x19.
pub(super) const BYTECODE_REGISTERS: (Register, Register) = (Register::DX, Register::SI);

impl<Memory: SampledMemory> Frame<'_, Memory> {
    #[inline]
    pub(super) fn amend_shape_arm64(&mut self) {
        if self.is_leaf() && profd_unwind::v8::lacks_frame_arm64(&self.state.code.after) {
            self.return_to(self.cursor.value(Register::LINK), self.cursor.stack_pointer());
        }
    }
}
