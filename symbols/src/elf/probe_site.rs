//! Chooses where in an x86-64 function its probe goes.
//!
//! The kernel emulates a probed push or branch. It has to single-step any other instruction, which in a virtual
//! machine takes ten times as long.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, OpAccess, Register,
};
use profd_runtimes::allocator::Signature;

pub(super) const MOST_BYTES: u64 = 128;

/// The offset of an emulated instruction that every call reaches with its arguments and its stack pointer, or 0.
pub(super) fn offset(code: &[u8], signature: Signature) -> u64 {
    let needed: &[_] = match signature {
        Signature::Free => &[Register::RDI],
        Signature::Allocate | Signature::New => &[Register::RDI, Register::RSP],
        _ => &[Register::RDI, Register::RSI, Register::RDX, Register::RSP],
    };
    let mut factory = InstructionInfoFactory::new();
    for instruction in Decoder::new(64, code, DecoderOptions::NONE) {
        if instruction.code() == Code::Push_r64
            || instruction.is_jcc_short_or_near()
            || instruction.is_jmp_short_or_near()
        {
            return instruction.ip();
        }
        let mut used = factory.info(&instruction).used_registers().iter();
        if instruction.flow_control() != FlowControl::Next
            || used.any(|it| {
                !matches!(it.access(), OpAccess::Read | OpAccess::CondRead)
                    && needed.contains(&it.register().full_register())
            })
        {
            break;
        }
    }
    0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_moves_only_past_what_keeps_the_arguments_and_the_stack() {
        const TEST_RDI: &[u8] = &[0x48, 0x85, 0xff];
        const CLEAR_EDI: &[u8] = &[0x31, 0xff];
        const SUBTRACT_FROM_RSP: &[u8] = &[0x48, 0x83, 0xec, 8];
        const RETURN: &[u8] = &[0xc3];
        for (first, expected) in
            [(TEST_RDI, [3, 3]), (CLEAR_EDI, [0, 0]), (SUBTRACT_FROM_RSP, [4, 0]), (RETURN, [0, 0])]
        {
            let then_jump_if_equal = [first, &[0x74, 0]].concat();
            assert_eq!(
                [Signature::Free, Signature::Allocate].map(|it| offset(&then_jump_if_equal, it)),
                expected
            );
        }
    }
}
