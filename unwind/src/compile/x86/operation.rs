//! Reduces an x86 instruction to an [`Operation`].

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::instruction::operand;
use crate::{
    WordSize,
    compile::operation::{Effect, Flow, Operation},
};

const LOAD_OPCODE: u8 = 0x8b;
const STORE_OPCODE: u8 = 0x89;

pub(in crate::compile) fn of(instruction: Instruction) -> Operation {
    let code = instruction.ip()..instruction.next_ip();
    Operation { code, flow: flow(&instruction), effect: effect(&instruction) }
}

fn flow(instruction: &Instruction) -> Flow {
    let target = instruction.near_branch_target();
    match instruction.flow_control() {
        FlowControl::Next => Flow::Next,
        FlowControl::Call | FlowControl::IndirectCall | FlowControl::Interrupt => Flow::Call,
        FlowControl::UnconditionalBranch => Flow::Jump(target),
        FlowControl::ConditionalBranch => {
            let if_equal = match instruction.mnemonic() {
                Mnemonic::Je => Some(target),
                Mnemonic::Jne => Some(instruction.next_ip()),
                _ => None,
            };
            Flow::Branch { target, if_equal }
        }
        _ => Flow::Leave,
    }
}

fn effect(instruction: &Instruction) -> Effect {
    let is_frame = |register| matches!(register, Register::RSP | Register::RBP | Register::None);
    let has_register = !is_frame(operand(instruction, 1));
    let is_outside_frame = instruction.op1_kind() == OpKind::Memory
        && !is_frame(instruction.memory_base().full_register());
    match (instruction.mnemonic(), operand(instruction, 0)) {
        (Mnemonic::Mov, Register::RBP | Register::RBX) if is_outside_frame => {
            Effect::LoadsSavedRegister
        }
        (Mnemonic::Mov, Register::RSP) if is_outside_frame => Effect::LoadsStackPointer,
        (Mnemonic::Mov, Register::RSP) if has_register => Effect::SetsStackPointer,
        (Mnemonic::Add, Register::RSP) if has_register => Effect::ShiftsStackPointer,
        (Mnemonic::Cmp, Register::RAX) => {
            instruction.try_immediate(1).map_or(Effect::Other, Effect::ComparesResult)
        }
        _ => Effect::Other,
    }
}

/// Whether the bytes of a `mov` to the stack pointer occur anywhere in `code`.
#[allow(clippy::needless_bitwise_bool, reason = "without branches, the loop can be vectorized")]
pub(in crate::compile) fn may_move_to_stack_pointer(code: &[u8], word: WordSize) -> bool {
    // The target is in the middle field of a load's ModRM byte, and in the low field of a store's.
    // A REX prefix has one more bit for each, which would make it r12.
    let is_move = |[prefix, opcode, operands]: [u8; 3]| {
        let is_32_bit = word == WordSize::Four;
        let loads = (opcode == LOAD_OPCODE) & (operands & 0x38 == 0x20);
        let stores = (opcode == STORE_OPCODE) & (operands & 0xc7 == 0xc4);
        loads & (is_32_bit | (prefix & 0xfc == 0x48))
            | stores & (is_32_bit | (prefix & 0xfb == 0x48))
    };
    code.array_windows().fold(false, |found, &bytes| found | is_move(bytes))
}
