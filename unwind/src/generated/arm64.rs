//! What an arm64 instruction does to a symbolic state.

use super::{
    InferredRule,
    state::{Convention, Flow, Number, State, Sum, Value},
};
use crate::{
    Action, Machine, Register, Rule, Saved,
    compile::arm64::instruction::{self, BYTES, Effect, Instruction, Transfer},
};

const WORD: i32 = 8;
const FRAME_POINTER: Number = 29;
const LINK: Number = 30;
const SP: Number = 31;
pub(super) const CONVENTION: Convention = Convention {
    stack_pointer: SP,
    frame_pointer: FRAME_POINTER,
    // x19 to x29
    preserved: 0x7ff << 19 | 1 << SP,
};

pub(super) fn ends_with_call(code: &[u8]) -> bool {
    let last = code.last_chunk().map(|&bytes| decode(0, bytes).flow());
    matches!(last, Some(instruction::Flow::Call(_)))
}

pub(super) fn execute(state: &mut State, address: u64, code: &[u8]) -> (u64, Flow) {
    let Some(&bytes) = code.first_chunk() else { return (0, Flow::Lost) };
    let instruction = decode(address, bytes);
    let flow = match instruction.flow() {
        instruction::Flow::Next => {
            apply(state, instruction.effect());
            Flow::Next
        }
        instruction::Flow::Call(_) => {
            state.call();
            Flow::Next
        }
        instruction::Flow::Jump(target) => Flow::Jump(target),
        instruction::Flow::Branch(target) => Flow::Branch(target),
        instruction::Flow::Return => {
            // The forms that authenticate name no register.
            let holder = Some(number(instruction.bits as usize >> 5)).filter(|&it| it != SP);
            leave(state, holder.unwrap_or(LINK)).map_or(Flow::Lost, Flow::Return)
        }
        instruction::Flow::Dispatch | instruction::Flow::Halt => Flow::Lost,
    };
    (BYTES, flow)
}

fn decode(address: u64, bytes: [u8; 4]) -> Instruction {
    Instruction { address, bits: u32::from_le_bytes(bytes) }
}

#[allow(clippy::cast_possible_truncation, reason = "it is masked")]
fn number(bits: usize) -> Number {
    (bits % 32) as Number
}

fn apply(state: &mut State, effect: Effect) {
    match effect {
        Effect::Overwrite(registers) => state.overwrite(registers),
        Effect::Set { target, .. } | Effect::AddRegister { target, .. } => {
            state.set(number(target), Value::Unknown);
        }
        Effect::Add { target, source, amount } => {
            state.set(number(target), state.get(number(source)).plus(amount));
        }
        Effect::Transfer(Transfer { is_load, registers, is_whole, base, offset, advance }) => {
            let start = state.get(number(base));
            for (register, distance) in registers.into_iter().zip([0, WORD]) {
                let Some(register) = register.map(number) else { continue };
                let address = start.plus(offset + distance);
                match (is_load, is_whole) {
                    (true, true) => state.set(register, state.load(address)),
                    (true, false) => state.set(register, Value::Unknown),
                    (false, true) => state.store(address, WORD, state.get(register)),
                    // No register is saved or replaced in parts.
                    (false, false) => {}
                }
            }
            if advance != 0 {
                state.set(number(base), start.plus(advance));
            }
        }
    }
}

/// The rule that a return to the address in `holder` shows.
fn leave(state: &State, holder: Number) -> Option<InferredRule> {
    let Value::Sum(cfa @ Sum { base: SP | FRAME_POINTER, offset }) = state.stack_pointer() else {
        return None;
    };
    let named = |register: Number| Register::from_dwarf(register.into(), Machine::Arm64);
    let in_frame = |register| Some(Saved::in_frame(state.restored_from(register, cfa)?, offset));
    let by_offset = Action::Offset { base: named(cfa.base)?, offset };
    let (action, link) = match state.get(holder) {
        Value::Sum(Sum { base: LINK, offset: 0 }) => (by_offset, Saved::Unchanged),
        Value::Sum(Sum { base, offset: 0 }) if cfa.base == SP => {
            (Action::ReturnInRegister { holder: named(base)?, offset }, Saved::Unchanged)
        }
        _ => (by_offset, in_frame(holder)?),
    };
    let is_kept = state.get(FRAME_POINTER) == Value::initial(FRAME_POINTER);
    let x29 = if is_kept { Some(Saved::Unchanged) } else { in_frame(FRAME_POINTER) };
    Some(InferredRule {
        rule: Rule::new(action, x29.unwrap_or(Saved::Lost), link),
        sp_adjustment: 0,
    })
}
