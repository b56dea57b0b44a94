//! Leaves on arm64 whose frames may be incomplete.

use profd_unwind::Register;

use super::{Code, Frame, LAST_SP_SLOT, State, stub::INDIRECT};
use crate::step::SampledMemory;

/// The interpreter's bytecode pointer.
const X22: Register = Register::from_bits(14);

const RETURN: u32 = 0xd65f_03c0;
/// `stp x29, x30, [sp, #-16]!` and `ldp x29, x30, [sp], #16`
const PUSH_FRAME_RECORD: u32 = 0xa9bf_7bfd;
const POP_FRAME_RECORD: u32 = 0xa8c1_7bfd;

/// `sub sp, sp, …`
#[inline]
fn makes_room(instruction: u32) -> bool {
    instruction & 0xff80_03ff == 0xd100_03ff || instruction & 0xffe0_03ff == 0xcb20_03ff
}

/// `add sp, …`, or `mov sp, …`
#[inline]
fn frees_room(instruction: u32) -> bool {
    instruction & 0xff80_001f == 0x9100_001f || instruction & 0xffe0_001f == 0x8b20_001f
}

impl Code {
    #[inline]
    fn behind(&self) -> impl Iterator<Item = u32> {
        self.before.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes))
    }

    #[inline]
    fn ahead(&self) -> [u32; 4] {
        zerocopy::transmute!(self.after)
    }

    /// Whether only a poll for safepoints is left before `ret`.
    #[inline]
    fn is_about_to_return(&self) -> bool {
        let ends_search = |&it: &u32| it == RETURN || it == POP_FRAME_RECORD || frees_room(it);
        self.ahead().into_iter().find(ends_search) == Some(RETURN)
    }
}

#[inline]
pub(super) fn begins_frame(code: &[u8; 16]) -> bool {
    let instructions: [u32; 4] = zerocopy::transmute!(*code);
    instructions.into_iter().any(|instruction| instruction == PUSH_FRAME_RECORD)
}

#[inline]
pub(super) fn call_target(before: &[u8; 16], address: u64) -> u64 {
    let [first, second, third, call]: [u32; 4] = zerocopy::transmute!(*before);
    let immediate = |instruction: u32| u64::from(instruction >> 5 & 0xffff);
    if call >> 26 == 0b10_0101 {
        let words = (call << 6).cast_signed() >> 6;
        address.wrapping_sub(4).wrapping_add_signed(i64::from(words) << 2)
    } else if call & 0xffff_fc1f != 0xd63f_0000 {
        0
    } else if [first, second, third].map(|it| it >> 21) == [0x694, 0x795, 0x796] {
        // `movz` and two `movk`
        immediate(first) | immediate(second) << 16 | immediate(third) << 32
    } else if second & 0x9f00_0000 == 0x9000_0000 && third >> 22 == 0x244 {
        // `adrp` and `add`
        let pages = ((second << 8).cast_signed() >> 13) << 2 | (second >> 29 & 3).cast_signed();
        let page = (address.wrapping_sub(12) & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
        page.wrapping_add((third >> 10 & 0xfff).into())
    } else {
        INDIRECT
    }
}

impl<Memory: SampledMemory> Frame<'_, Memory> {
    /// The link register and the frame pointer stay the caller's throughout.
    #[inline]
    pub(super) fn leave_prologue_arm64(&mut self) -> bool {
        let State { sp, fp, .. } = *self.state;
        let bytes = if self.state.code.behind().any(makes_room) {
            self.state.blob.signed(self.layout.blob.frame_words) << 3
        } else if self.state.code.behind().any(|it| it == PUSH_FRAME_RECORD) {
            16
        } else {
            0
        };
        self.return_to(self.register(Register::LINK), sp.wrapping_add_signed(bytes), fp)
    }

    #[inline]
    pub(super) fn leave_body_arm64(&mut self) -> bool {
        if self.state.code.ahead()[0] == POP_FRAME_RECORD {
            self.mark_epilogue();
            self.leave_frame_below(self.state.sp.wrapping_add(16))
        } else if self.state.code.is_about_to_return() {
            self.mark_epilogue();
            self.leave_without_frame()
        } else {
            self.leave_by_frame_size()
        }
    }

    /// A stub may have pushed registers, so the link register counts only with the code's word for it.
    #[inline]
    pub(super) fn leave_frameless_stub_arm64(&mut self) -> bool {
        let moves_sp = |it: u32| makes_room(it) || it & 0x3b80_03e0 == 0x2980_03e0;
        !self.state.code.behind().any(moves_sp) && self.leave_without_frame()
    }

    /// On the way into a method and out of it, the frame pointer is the caller's.
    #[inline]
    pub(super) fn leave_interpreted_leaf_arm64(&mut self) -> bool {
        let link = self.cursor.without_signature(self.register(Register::LINK));
        if self.below_fp(LAST_SP_SLOT) == 0 {
            self.leave_interpreted(self.register(X22))
        } else {
            self.layout.interpreter.contains(link) && self.leave_interpreted(0)
        }
    }
}
