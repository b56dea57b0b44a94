//! A frame's shape, from unwind codes in the format of Windows, which .NET uses everywhere.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const PUSH: u16 = 0;
const ALLOCATE_LARGE: u16 = 1;
const ALLOCATE_SMALL: u16 = 2;
const SET_FRAME_POINTER: u16 = 3;
const SAVE: u16 = 4;
const SAVE_VECTOR: u16 = 8;
const SET_FRAME_POINTER_LARGE: u16 = 11;
const RBP: u16 = 5;
const POP_RBP: u64 = 0x5d;
const MOST_CODES: usize = 24;

/// Where a frame's saved values are, in bytes from its stack pointer.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Frame {
    /// Of the return address.
    pub depth: u64,
    /// One more than that of the caller's rbp, or 0 if that is still in the register.
    pub saved_rbp: u64,
    /// 1 if the stack pointer moves in the body. Then rbp points at the caller's, and the rest is void.
    pub uses_rbp: u64,
    /// How many of the next codes are operands, and what each adds to the depth for each of its units.
    operands: u32,
    scale: u32,
}

impl Frame {
    /// The bytes that [`Self::read`] takes: a head, and the codes in the order in which they are undone.
    pub const UNWIND_INFO_BYTES: usize = 4 + 2 * MOST_CODES;

    /// Makes it the shape at `offset` in the prologue or the body.
    #[inline]
    pub fn read(&mut self, info: &[u8; Self::UNWIND_INFO_BYTES], offset: u64) {
        *self = Self::new_zeroed();
        for index in
            (0..core::hint::black_box(MOST_CODES)).take_while(|&index| index < info[2].into())
        {
            let at = 4 + 2 * (index % MOST_CODES);
            self.undo(u16::from_le_bytes([info[at], info[at + 1]]), offset);
        }
    }

    #[inline(never)]
    fn undo(&mut self, code: u16, offset: u64) {
        if self.operands != 0 {
            self.depth = self.depth.wrapping_add(u64::from(code) * u64::from(self.scale));
            (self.operands, self.scale) = (self.operands - 1, self.scale << 16);
            return;
        }
        let (operation, operand, has_run) =
            (code >> 8 & 0xf, code >> 12, u64::from(code & 0xff) <= offset);
        self.scale = 0;
        self.operands = match operation {
            PUSH | ALLOCATE_SMALL | SET_FRAME_POINTER => 0,
            ALLOCATE_LARGE => 1 + u32::from(operand),
            SAVE | SAVE_VECTOR => 1,
            _ => 2,
        };
        match operation {
            _ if !has_run => {}
            PUSH => {
                if operand == RBP {
                    self.saved_rbp = self.depth.wrapping_add(1);
                }
                self.depth = self.depth.wrapping_add(8);
            }
            ALLOCATE_SMALL => self.depth = self.depth.wrapping_add(8 * u64::from(operand) + 8),
            ALLOCATE_LARGE => self.scale = if operand == 0 { 8 } else { 1 },
            SET_FRAME_POINTER | SET_FRAME_POINTER_LARGE => self.uses_rbp = 1,
            _ => {}
        }
    }

    /// Makes it the shape at an instruction of an epilogue, which the codes do not describe. `code` has the
    /// eight bytes before that instruction, and sixteen from it on. Says whether it is in one.
    #[inline(never)]
    pub fn read_epilogue(&mut self, code: &[u64; 3]) -> bool {
        let [before, mut next, mut later] = *code;
        // `add rsp, N` or `pop rbp`, and then a jump, is a tail call.
        let has_left = before >> 56 == POP_RBP || before >> 32 & 0xff_ffff == 0xc4_8348;
        let jumps = matches!(next & 0xff, 0xe9)
            || matches!(next & 0xf8ff, 0x20ff | 0xe0ff)
            || next & 0xfff0 == 0xff40 && next >> 19 & 7 == 4;
        let mut shape = Self::new_zeroed();
        // Only an epilogue pops.
        for _ in 0..core::hint::black_box(6_usize) {
            let bits = match next {
                _ if next & 0xf8 == 0x58 => 8,
                _ if next & 0xf8ff == 0x5841 => 16,
                _ => break,
            };
            shape.saved_rbp = if next & 0xff == POP_RBP { shape.depth + 1 } else { 0 };
            (shape.depth, next, later) =
                (shape.depth + 8, next >> bits | later << (64 - bits), later >> bits);
        }
        let is_epilogue = shape.depth != 0 || next & 0xff == 0xc3 || has_left && jumps;
        if is_epilogue {
            *self = shape;
        }
        is_epilogue
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_instruction_of_a_prologue_and_an_epilogue_has_its_shape() {
        // push rbp; push r15; sub rsp, 0x1000
        let codes = [1, 10, 4, 0, 10, 0x01, 0x00, 0x02, 3, 0xf0, 1, 0x50];
        let (mut info, mut frame) = ([0; Frame::UNWIND_INFO_BYTES], Frame::new_zeroed());
        info[..codes.len()].copy_from_slice(&codes);
        for (offset, expected) in [(0, (0, 0)), (1, (8, 1)), (3, (16, 9)), (40, (0x1010, 0x1009))] {
            frame.read(&info, offset);
            assert_eq!((frame.depth, frame.saved_rbp), expected);
        }
        // pop r15; pop rbp; ret, a tail call, and a jump in the body
        for (before, next, expected) in [
            (0, 0xc35d_5f41, Some((16, 9))),
            (0, 0xc3, Some((0, 0))),
            (POP_RBP << 56, 0x25ff, Some((0, 0))),
            (0, 0xe9, None),
        ] {
            let is_epilogue = frame.read_epilogue(&[before, next, 0]);
            assert_eq!(is_epilogue.then_some((frame.depth, frame.saved_rbp)), expected);
        }
    }
}
