//! Reduces an arm64 instruction to an [`Operation`].

use super::instruction::{self, FRAME_POINTER, Instruction, LINK, SP};
use crate::compile::operation::{Effect, Flow, Operation};

/// The masks and bits of `b.eq`, `b.ne`, `cmp w0, #n`, `mov sp, xn` and `adr x30, label`.
const IF_EQUAL: (u32, u32) = (0xff00_001f, 0x5400_0000);
const IF_NOT_EQUAL: (u32, u32) = (0xff00_001f, 0x5400_0001);
const COMPARE_W0: (u32, u32) = (0xffc0_03ff, 0x7100_001f);
const MOVE_TO_SP: (u32, u32) = (0xffff_fc1f, 0x9100_001f);
const ADDRESS_TO_LINK: (u32, u32) = (0x9f00_001f, 0x1000_001e);

pub(in crate::compile) fn of(instruction: Instruction) -> Operation {
    let code = instruction.address..instruction.end();
    Operation { code, flow: flow(instruction), effect: effect(instruction) }
}

pub(in crate::compile) fn may_switch(instruction: Instruction) -> bool {
    sets_stack_pointer(instruction) || is(instruction, ADDRESS_TO_LINK)
}

fn sets_stack_pointer(instruction: Instruction) -> bool {
    is(instruction, MOVE_TO_SP)
        && matches!(instruction.effect(), instruction::Effect::Add { source: ..FRAME_POINTER, .. })
}

fn flow(instruction: Instruction) -> Flow {
    use instruction::Flow as A64;
    match instruction.flow() {
        A64::Next => Flow::Next,
        A64::Call(_) => Flow::Call,
        A64::Jump(target) => Flow::Jump(target),
        A64::Branch(target) => {
            let if_equal = is(instruction, IF_EQUAL).then_some(target);
            let otherwise = is(instruction, IF_NOT_EQUAL).then(|| instruction.end());
            Flow::Branch { target, if_equal: if_equal.or(otherwise) }
        }
        A64::Dispatch | A64::Return | A64::Halt => Flow::Leave,
    }
}

fn effect(instruction: Instruction) -> Effect {
    use instruction::Effect as A64;
    match instruction.effect() {
        _ if sets_stack_pointer(instruction) => Effect::SetsStackPointer,
        _ if is(instruction, ADDRESS_TO_LINK) => Effect::SetsLinkRegister,
        _ if is(instruction, COMPARE_W0) => {
            Effect::ComparesResult((instruction.bits >> 10 & 0xfff).into())
        }
        A64::AddRegister { target: SP, source: SP, sign: 1, .. } => Effect::ShiftsStackPointer,
        A64::Transfer(it)
            if it.is_load
                && !matches!(it.base, SP | FRAME_POINTER)
                && it.registers.iter().any(|it| matches!(it, Some(FRAME_POINTER | LINK))) =>
        {
            Effect::LoadsSavedRegister
        }
        _ => Effect::Other,
    }
}

fn is(instruction: Instruction, (mask, bits): (u32, u32)) -> bool {
    instruction.bits & mask == bits
}
