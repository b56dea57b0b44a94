//! Leaves on x86-64 whose frames may be incomplete.

use profd_unwind::Register;

use super::{Code, Frame, LAST_SP_SLOT, MAX_FRAME_BYTES, SENDER_SP_SLOT, State, stub::INDIRECT};
use crate::step::SampledMemory;

/// The interpreter's bytecode pointer. On the way into a method it holds the caller's stack pointer,
/// and on the way out the return address.
const R13: Register = Register::from_bits(5);
/// How far an adapter can move the stack pointer, for 255 arguments.
const ADAPTER_BYTES: u64 = 4096;

/// Up to 16 bytes of code, of which some may be anything.
struct Pattern {
    mask: [u64; 2],
    bytes: [u64; 2],
}

/// Takes bytes in hexadecimal, each followed by a space. `..` stands for any.
const fn pattern(text: &str) -> Pattern {
    let (mut pattern, mut position) = (Pattern { mask: [0; 2], bytes: [0; 2] }, 0);
    while 3 * position < text.len() {
        let digits = text.split_at(3 * position).1.split_at(2).0;
        if let Ok(byte) = u64::from_str_radix(digits, 16) {
            pattern.mask[position / 8] |= 0xff << (position % 8 * 8);
            pattern.bytes[position / 8] |= byte << (position % 8 * 8);
        }
        position += 1;
    }
    pattern
}

/// What runs between the removal of a frame and `ret`: a poll for safepoints, in the forms of the
/// different versions, or a native method's check for an exception.
const AFTER_EPILOGUE: [Pattern; 11] = [
    pattern("c3"),
    pattern("49 3b a7 .. .. .. .. 0f 87"),
    pattern("49 3b 67 .. 0f 87"),
    pattern("0f 87 .. .. .. .. c3"),
    pattern("4d 8b 97 .. .. .. .. 41 85 02 c3"),
    pattern("49 ba .. .. .. .. .. .. .. .. 41 85 02 c3"),
    pattern("41 85 02 c3"),
    pattern("85 05 .. .. .. .. c3"),
    pattern("49 81 7f 08 00 00 00 00 0f 85 .. .. .. .. c3"),
    pattern("49 83 7f 08 00 0f 85 .. .. .. .. c3"),
    pattern("0f 85 .. .. .. .. c3"),
];
const POP_RBP: Pattern = pattern("5d");
const POP_R13: Pattern = pattern("41 5d");
const JUMP: Pattern = pattern("e9");
const MOVE_RSP_TO_RBP: Pattern = pattern("48 8b ec");
const MOVE_RSP_TO_R13: Pattern = pattern("4c 8b ec");
const STORE_RBP: [Pattern; 3] =
    [pattern("48 89 6c 24"), pattern("48 89 ac 24"), pattern("48 89 2c 24")];

impl Code {
    #[inline]
    fn is_at(&self, Pattern { mask, bytes }: &Pattern) -> bool {
        (self.after[0] & mask[0] ^ bytes[0]) | (self.after[1] & mask[1] ^ bytes[1]) == 0
    }

    /// Whether `sub rsp` is behind. A prologue has one at most.
    #[inline]
    fn has_made_room(&self) -> bool {
        let mut last_three = 0_u32;
        self.before.iter().any(|&byte| {
            last_three = last_three << 8 | u32::from(byte);
            last_three & 0xff_fdff == 0x48_81ec
        })
    }

    /// Whether `add rsp, N; pop rbp` is just behind, as before the jump that rethrows an exception.
    #[inline]
    fn has_removed_frame(&self) -> bool {
        matches!(
            self.before,
            [.., 0x48, 0x83, 0xc4, _, 0x5d] | [.., 0x48, 0x81, 0xc4, _, _, _, _, 0x5d]
        )
    }
}

/// `push rbp`, perhaps after the entry barrier's cookie.
#[inline]
pub(super) fn begins_frame(code: &[u8; 16]) -> bool {
    matches!(code, [0x55, ..] | [0x6a, 0xff, 0x55, ..] | [0x68, 0xff, 0xff, 0xff, 0xff, 0x55, ..])
}

#[inline]
pub(super) fn call_target(before: &[u8; 16], address: u64) -> u64 {
    match *before {
        [.., 0x49, 0xba, b0, b1, b2, b3, b4, b5, b6, b7, 0x41, 0xff, 0xd2] => {
            u64::from_le_bytes([b0, b1, b2, b3, b4, b5, b6, b7])
        }
        [.., 0xe8, b0, b1, b2, b3] => {
            address.wrapping_add_signed(i32::from_le_bytes([b0, b1, b2, b3]).into())
        }
        [.., 0xff, 0xd0..=0xd7] => INDIRECT,
        _ => 0,
    }
}

impl<Memory: SampledMemory> Frame<'_, Memory> {
    /// Of a frame that is only the return address and the frame pointer.
    #[inline]
    fn leave_after_push(&mut self) -> bool {
        self.leave_frame_below(self.state.sp.wrapping_add(16))
    }

    #[inline]
    pub(super) fn leave_prologue_x86(&mut self) -> bool {
        if !self.state.code.has_made_room() {
            return self.leave_without_frame() || self.leave_after_push();
        }
        let has_caller = self.leave_by_frame_size();
        if STORE_RBP.iter().any(|store| self.state.code.is_at(store)) {
            self.state.caller.fp = self.state.fp;
        }
        has_caller
    }

    #[inline]
    pub(super) fn leave_body_x86(&mut self) -> bool {
        let code = &self.state.code;
        if code.is_at(&POP_RBP) {
            self.mark_epilogue();
            self.leave_after_push()
        } else if AFTER_EPILOGUE.iter().any(|pattern| code.is_at(pattern))
            || code.is_at(&JUMP) && code.has_removed_frame()
        {
            self.mark_epilogue();
            self.leave_without_frame()
        } else {
            self.leave_by_frame_size()
        }
    }

    /// Adapters and the interpreter's entries take the return address off the stack, into `rax`.
    #[inline(never)]
    fn leave_with_sender_sp(&mut self, sender_sp: u64) -> bool {
        let (top, fp) = (self.memory.stack(self.state.sp), self.state.fp);
        self.return_to(top, sender_sp, fp)
            || self.return_to(self.register(Register::AX), sender_sp, fp)
    }

    #[inline]
    pub(super) fn leave_frameless_stub_x86(&mut self) -> bool {
        let (r13, rax) = (self.register(R13), self.register(Register::AX));
        if self.state.code.is_at(&MOVE_RSP_TO_RBP) {
            return self.leave_after_push();
        }
        if self.state.code.is_at(&MOVE_RSP_TO_R13) {
            return self.return_to(rax, self.state.sp, self.state.fp);
        }
        let has_popped = self.layout.code_cache.contains(rax)
            && self.is_above_sp(r13, ADAPTER_BYTES)
            && (self.layout.interpreter.contains(rax) || self.call_target(rax) != 0);
        if has_popped { self.leave_with_sender_sp(r13) } else { self.leave_without_frame() }
    }

    #[inline]
    pub(super) fn leave_interpreted_leaf_x86(&mut self) -> bool {
        let State { sp, fp, .. } = *self.state;
        let (r13, rbx) = (self.register(R13), self.register(Register::BX));
        // On the way out, `rbx` has the caller's stack pointer.
        let is_popping = self.state.code.is_at(&POP_R13);
        let return_address = if is_popping { self.memory.stack(sp) } else { r13 };
        if self.return_to(return_address, rbx, fp) {
            self.identify_transition();
            return true;
        }
        // On the way in, it has the method.
        if self.is_above_sp(fp, self.layout.bytecode_slot.into()) {
            let sender_sp = if fp == sp { r13 } else { self.below_fp(SENDER_SP_SLOT) };
            return self.identify_method(rbx)
                && self.leave_by_frame_pointer()
                && self.use_sender_sp(sender_sp);
        }
        // A compiled callee that has just returned here may have left all that looks like it.
        if self.is_above_sp(r13, MAX_FRAME_BYTES)
            && self.leave_with_sender_sp(r13)
            && self.state.caller.pc != self.state.pc
        {
            return self.identify_method(rbx);
        }
        self.is_innermost_frame() && self.leave_interpreted(r13)
    }

    /// Whether no compiled frame lies between the leaf and the interpreted one at the frame pointer.
    #[inline]
    fn is_innermost_frame(&mut self) -> bool {
        // It is set during a call. From JDK 22 on, it counts words from the frame pointer.
        let last_sp = match self.below_fp(LAST_SP_SLOT).cast_signed() {
            0 => return true,
            words @ ..0 => self.state.fp.wrapping_add_signed(words << 3),
            address => address.cast_unsigned(),
        };
        last_sp <= self.state.sp.wrapping_add(16)
    }
}
