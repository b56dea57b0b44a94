//! The prologues and epilogues that V8 generates for x86-64.

use profd_unwind::Register;

use super::{BYTECODE_SLOT, Code, Frame};
use crate::step::SampledMemory;

/// r12 and r9.
pub(super) const BYTECODE_REGISTERS: (Register, Register) =
    (Register::from_bits(4), Register::from_bits(1));

/// A function starts at a multiple of this.
const ALIGNMENT: u64 = 64;
/// `push rbp; mov rbp, rsp`, and the pushes of context and closure that follow it in JavaScript.
const ENTER: u64 = 0xe589_4855;
const ENTER_FUNCTION: u64 = 0x5756 << 32 | ENTER;
/// `mov rsp, rbp; pop rbp`.
const LEAVE: u64 = 0x5de5_8b48;
/// Baseline code loads its frame size and its bytecode, and calls the builtin that builds its frame.
const BASELINE_PROLOGUE_BYTES: u64 = 20;
/// The same where the size is 0, which takes `xor ebx, ebx`.
const SHORT_BASELINE_PROLOGUE_BYTES: u64 = 17;
const NEW_BASELINE_FRAME_BYTES: u64 = 48;
/// Up to Node.js 22, optimized code first tests whether it has been deoptimized.
const DEOPTIMIZATION_TEST_BYTES: u64 = 15;

impl Code {
    /// The eight bytes from this many before the instruction on, which is less than 24.
    #[inline]
    fn back(&self, bytes: u64) -> u64 {
        let (low, high) = match bytes {
            0 => return self.after[0],
            1..=8 => (self.before[2], self.after[0]),
            9..=16 => (self.before[1], self.before[2]),
            _ => (self.before[0], self.before[1]),
        };
        let shift = bytes.wrapping_neg() % 8 * 8;
        low >> shift | high << (63 - shift) << 1
    }

    /// Whether the instruction is this many bytes into `pattern`, which is `length` bytes long.
    #[inline]
    fn is_at(&self, offset: u64, pattern: u64, length: u32) -> bool {
        self.back(offset) & u64::MAX >> (64 - 8 * length) == pattern
    }
}

impl<Memory: SampledMemory> Frame<'_, Memory> {
    #[inline]
    pub(super) fn amend_shape_x86(&mut self) {
        let (code, offset) = (&self.state.code, self.instruction() % ALIGNMENT);
        let start = code.back(offset.min(BASELINE_PROLOGUE_BYTES));
        let in_baseline_prologue = offset < BASELINE_PROLOGUE_BYTES
            && start & 0x00ff_ff00_0000_00ff == 0x00bc_4900_0000_00bb
            || offset < SHORT_BASELINE_PROLOGUE_BYTES && start & 0xffff_ffff == 0xbc49_db33;
        let in_test =
            offset < DEOPTIMIZATION_TEST_BYTES && start & 0xffff_00ff_ffff == 0x43f6_0059_8b48;
        if !self.is_leaf() {
            if in_baseline_prologue && !self.has_new_baseline_frame() {
                self.return_from_stack(0);
            }
        } else if !self.amend_prologue(in_baseline_prologue || in_test) {
            self.amend_epilogue();
        }
    }

    /// Of a call from the prologue. The builtin calls on both before and after it builds the frame.
    #[inline]
    fn has_new_baseline_frame(&mut self) -> bool {
        let size = self.state.shape.slots.wrapping_sub(self.cursor.stack_pointer());
        size <= NEW_BASELINE_FRAME_BYTES && self.slot(BYTECODE_SLOT) == self.state.code.back(12)
    }

    /// Says whether the leaf is in one.
    #[inline]
    fn amend_prologue(&mut self, is_before_frame: bool) -> bool {
        let code = &self.state.code;
        let is_function = is_before_frame
            || code.is_at(0, ENTER_FUNCTION, 6)
            || code.is_at(1, ENTER_FUNCTION, 6)
            || code.is_at(4, ENTER_FUNCTION, 6)
            || code.is_at(5, ENTER_FUNCTION, 6);
        if code.is_at(1, ENTER, 4) {
            self.return_from_stack(8);
        } else if is_before_frame || code.is_at(0, ENTER, 4) {
            self.return_from_stack(0);
        } else if !is_function {
            return false;
        }
        if is_function {
            self.state.shape.closure = self.cursor.value(Register::DI);
        }
        true
    }

    /// After it has left its frame, a function compares its number of arguments, and drops them.
    #[inline]
    fn amend_epilogue(&mut self) {
        let (code, sp) = (&self.state.code, self.cursor.stack_pointer());
        let next = code.after[0];
        // `push r8` to `push r15`, and `ret`.
        let returns_by = |bytes: u64| {
            (bytes & 0xff_f8ff == 0xc3_5041).then_some(Register::from_bits((bytes >> 8 & 7) as u8))
        };
        // `lea rsp, [rsp + 8 * index]`.
        let drops_arguments = |bytes: u64| bytes & 0xff_fffd == 0x24_8d48;
        let compares_after_leaving =
            |bytes| code.back(bytes) & 0xf8_fffe_ffff_ffff == 0xf8_8348 << 32 | LEAVE;
        // The slots are still there, below the stack pointer.
        if code.is_at(3, LEAVE, 4) {
            self.state.shape.slots = sp;
        } else if code.is_at(4, LEAVE, 4) || compares_after_leaving(8) || compares_after_leaving(10)
        {
            self.return_from_stack(0);
            self.state.shape.slots = sp.wrapping_sub(8);
        } else if next & 0xfe == 0xc2 || next & 0xf8ff == 0x5841 && drops_arguments(next >> 16) {
            self.return_from_stack(0);
        } else if let Some(holder) =
            returns_by(if drops_arguments(next) { next >> 32 } else { next })
        {
            self.return_to(self.cursor.value(holder), sp);
        }
    }

    #[inline]
    fn return_from_stack(&mut self, offset: u64) {
        let slot = self.cursor.stack_pointer().wrapping_add(offset);
        let pc = self.memory.stack(slot);
        self.return_to(pc, slot.wrapping_add(8));
    }
}
