//! Decoding x86, and the questions that several analyses ask of an instruction.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use crate::{WordSize, compile::binary::Region};

pub(in crate::compile) fn instructions(
    code: Region,
    word: WordSize,
) -> impl Iterator<Item = Instruction> {
    let bits = u32::from(word.bytes()) * 8;
    Decoder::with_ip(bits, code.bytes, code.address, DecoderOptions::NONE).into_iter()
}

pub(in crate::compile) fn is_padding(instruction: &Instruction) -> bool {
    match instruction.mnemonic() {
        Mnemonic::Nop | Mnemonic::Int3 => true,
        // 32-bit assemblers pad with `lea esi, [esi]`.
        Mnemonic::Lea => {
            instruction.op0_register() == instruction.memory_base()
                && instruction.memory_index() == Register::None
                && instruction.memory_displacement64() == 0
        }
        _ => false,
    }
}

/// 32-bit code calls the next instruction to learn its own address.
pub(super) fn is_self_locating(instruction: &Instruction) -> bool {
    instruction.is_call_near() && instruction.near_branch_target() == instruction.next_ip()
}

pub(super) fn callee(instruction: &Instruction) -> Option<u64> {
    (instruction.is_call_near() && !is_self_locating(instruction))
        .then(|| instruction.near_branch_target())
}

/// The full register that an operand names, else `Register::None`.
pub(super) fn operand(instruction: &Instruction, number: u32) -> Register {
    let is_register =
        number < instruction.op_count() && instruction.op_kind(number) == OpKind::Register;
    if is_register { instruction.op_register(number).full_register() } else { Register::None }
}
