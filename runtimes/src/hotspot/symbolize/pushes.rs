//! Where compiled code has more on the stack than its frame.
//!
//! Between safepoints it may save registers there, as a collector's barrier does around a call. The
//! frame's size then leads to a slot that may hold a stale return address, and so to a wrong caller.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, Register};
use profd_unwind::Machine;

/// What an instruction does to the stack pointer.
#[derive(Clone, Copy)]
enum Effect {
    Add(i64),
    Call,
    /// What follows it begins with the plain frame.
    Return,
}

/// The stretch of `code` around `offset` that is all alike, and whether the stack is deeper there.
/// The code lies between two safepoints, and so begins with the plain frame.
pub(super) fn around(machine: Machine, code: &[u8], offset: usize) -> (Range<usize>, bool) {
    let instructions: Box<dyn Iterator<Item = (usize, Effect)>> = if machine == Machine::Arm64 {
        Box::new(code.as_chunks().0.iter().map(|bytes| (4, arm64(u32::from_le_bytes(*bytes)))))
    } else {
        Box::new(
            Decoder::new(64, code, DecoderOptions::NONE).into_iter().map(|it| (it.len(), x86(&it))),
        )
    };
    let (mut start, mut end, mut depth) = (0, 0, 0_i64);
    for (length, effect) in instructions {
        // So has the call at its end, though the prologue of an entry for OSR may lie before it.
        if matches!(effect, Effect::Call) && depth > 0 && end + length == code.len() {
            return if offset < end { (start..end, true) } else { (end..code.len(), false) };
        }
        end += length;
        let next = match effect {
            Effect::Call => depth,
            Effect::Add(bytes) => depth.saturating_sub(bytes).max(0),
            Effect::Return => 0,
        };
        if (next > 0) != (depth > 0) {
            if offset < end {
                return (start..end, depth > 0);
            }
            start = end;
        }
        depth = next;
    }
    (start..code.len(), depth > 0)
}

fn x86(instruction: &Instruction) -> Effect {
    let is_on_rsp = instruction.op0_register() == Register::RSP;
    let immediate = instruction.try_immediate(1).map_or(0, u64::cast_signed);
    match instruction.mnemonic() {
        Mnemonic::Ret => Effect::Return,
        Mnemonic::Call => Effect::Call,
        Mnemonic::Add if is_on_rsp => Effect::Add(immediate),
        Mnemonic::Sub if is_on_rsp => Effect::Add(immediate.saturating_neg()),
        _ => Effect::Add(instruction.stack_pointer_increment().into()),
    }
}

fn arm64(instruction: u32) -> Effect {
    let signed = |shift: u32, bits: u32| {
        i64::from((instruction << (32 - shift - bits)).cast_signed() >> (32 - bits))
    };
    let immediate = i64::from(instruction >> 10 & 0xfff) << (12 * (instruction >> 22 & 1));
    match instruction {
        0xd65f_03c0 => Effect::Return,
        _ if instruction >> 26 == 0b10_0101 || instruction & 0xffff_fc1f == 0xd63f_0000 => {
            Effect::Call
        }
        _ if instruction & 0xff80_03ff == 0x9100_03ff => Effect::Add(immediate),
        _ if instruction & 0xff80_03ff == 0xd100_03ff => Effect::Add(-immediate),
        // A pair of 64-bit registers, or one, with write-back to sp.
        _ if instruction & 0xfe80_03e0 == 0xa880_03e0 => Effect::Add(8 * signed(15, 7)),
        _ if instruction & 0xffa0_07e0 == 0xf800_07e0 => Effect::Add(signed(12, 9)),
        _ => Effect::Add(0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_call_of_a_safepoint_has_the_plain_frame_whatever_lies_before_it() {
        // push rbp; jmp back; call rax
        let found = [1, 4].map(|offset| around(Machine::X86_64, b"\x55\xeb\x80\xff\xd0", offset));
        assert_eq!(found, [(1..3, true), (3..5, false)]);
    }

    #[test]
    fn only_the_code_between_a_push_and_its_pop_is_deeper() {
        // nop; push rax; sub rsp, 16; call rax; add rsp, 16; pop rax; add rsp, 32; pop rbp; ret; nop
        let x86 =
            b"\x90\x50\x48\x83\xec\x10\xff\xd0\x48\x83\xc4\x10\x58\x48\x83\xc4\x20\x5d\xc3\x90";
        let found = [1, 2, 7, 12, 13, 19].map(|offset| around(Machine::X86_64, x86, offset));
        assert_eq!(
            found,
            [
                (0..2, false),
                (2..13, true),
                (2..13, true),
                (2..13, true),
                (13..20, false),
                (13..20, false)
            ]
        );

        // stp x0, x1, [sp, #-16]!; sub sp, sp, #32; blr x8; add sp, sp, #32; ldp x0, x1, [sp], #16; nop
        let arm64 =
            [0xa9bf_07e0, 0xd100_83ff, 0xd63f_0100, 0x9100_83ff, 0xa8c1_07e0, 0xd503_201f_u32];
        let arm64 = arm64.map(u32::to_le_bytes).concat();
        let found = [0, 11, 20].map(|offset| around(Machine::Arm64, &arm64, offset));
        assert_eq!(found, [(0..4, false), (4..20, true), (20..24, false)]);
    }
}
