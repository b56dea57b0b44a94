//! What an x86-64 instruction does to a symbolic state.

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic,
    OpAccess, OpKind, Register as X86,
};

use super::{
    InferredRule,
    state::{Convention, Flow, Number, State, Sum, Value},
};
use crate::{Action, Machine, Register, Rule, Saved};

pub(super) const LONGEST_INSTRUCTION: usize = 15;
/// Prefixes aside, without which a call is still a call.
pub(super) const LONGEST_CALL: usize = 7;

const WORD: i32 = 8;
const BX: Number = 3;
const BP: Number = 6;
const SP: Number = 7;
pub(super) const CONVENTION: Convention = Convention {
    stack_pointer: SP,
    frame_pointer: BP,
    preserved: 1 << BX | 1 << BP | 1 << SP | 0xf << 12,
};

pub(super) fn ends_with_call(code: &[u8]) -> bool {
    (0..code.len()).map(|start| &code[start..]).any(|bytes| {
        let instruction = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
        is_call(&instruction) && instruction.len() == bytes.len()
    })
}

pub(super) struct Processor(InstructionInfoFactory);

impl Processor {
    pub(super) fn new() -> Self {
        Self(InstructionInfoFactory::new())
    }

    pub(super) fn execute(&mut self, state: &mut State, address: u64, code: &[u8]) -> (u64, Flow) {
        let instruction = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
        let target = instruction.near_branch_target();
        let flow = match instruction.flow_control() {
            // Zeros decode, but are memory that no code has been written to.
            _ if code.starts_with(&[0, 0]) || instruction.is_privileged() => Flow::Lost,
            // Code calls the next instruction to learn its own address.
            FlowControl::Call if target == instruction.next_ip() => {
                push(state, Value::Unknown);
                Flow::Next
            }
            _ if is_call(&instruction) => {
                state.call();
                Flow::Next
            }
            _ if instruction.mnemonic() == Mnemonic::Syscall => {
                state.overwrite(!CONVENTION.preserved);
                Flow::Next
            }
            FlowControl::Next => {
                if follow(state, &instruction).is_none() {
                    self.overwrite(state, &instruction);
                }
                Flow::Next
            }
            FlowControl::UnconditionalBranch => Flow::Jump(target),
            FlowControl::ConditionalBranch => {
                self.overwrite(state, &instruction);
                Flow::Branch(target)
            }
            _ => leave(state, &instruction).map_or(Flow::Lost, Flow::Return),
        };
        (instruction.len() as u64, flow)
    }

    /// Forgets all that `instruction` writes.
    fn overwrite(&mut self, state: &mut State, instruction: &Instruction) {
        let writes = |access| {
            use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
            matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
        };
        let info = self.0.info(instruction);
        for memory in info.used_memory().iter().filter(|it| writes(it.access())) {
            let address = address(state, memory.base(), memory.index(), memory.displacement());
            let bytes = memory.memory_size().size().try_into().unwrap_or(i32::MAX);
            state.store(address, bytes.max(1), Value::Unknown);
        }
        for used in info.used_registers().iter().filter(|it| writes(it.access())) {
            if let Some(register) = number(used.register().full_register()) {
                state.set(register, Value::Unknown);
            }
        }
    }
}

/// Executes the instructions that move whole words. `None`, with nothing done, for any other.
fn follow(state: &mut State, instruction: &Instruction) -> Option<()> {
    let target = || number(instruction.op0_register());
    match (instruction.mnemonic(), instruction.stack_pointer_increment()) {
        (Mnemonic::Push | Mnemonic::Pushfq, -8) => push(state, read(state, instruction, 0)),
        (Mnemonic::Pop | Mnemonic::Popfq, 8) => {
            let value = pop(state);
            write(state, instruction, value);
        }
        (Mnemonic::Leave, _) if instruction.code() == Code::Leaveq => {
            state.set(SP, state.get(BP));
            let saved = pop(state);
            state.set(BP, saved);
        }
        _ if matches!(instruction.code(), Code::Mov_r64_rm64 | Code::Mov_rm64_r64) => {
            write(state, instruction, read(state, instruction, 1));
        }
        (Mnemonic::Lea, _) => state.set(target()?, memory_operand(state, instruction)),
        (mnemonic @ (Mnemonic::Add | Mnemonic::Sub), _) => {
            let amount = i32::try_from(instruction.try_immediate(1).ok()?.cast_signed()).ok()?;
            let amount = if mnemonic == Mnemonic::Add { amount } else { amount.checked_neg()? };
            state.set(target()?, state.get(target()?).plus(amount));
        }
        _ => return None,
    }
    Some(())
}

/// The rule that a return shows.
fn leave(state: &State, instruction: &Instruction) -> Option<InferredRule> {
    let is_return = matches!(instruction.code(), Code::Retnq | Code::Retnq_imm16);
    // Calls need an aligned stack, and returns leave one. So this path has run on into the next
    // function, behind a call that does not return.
    if !is_return || state.has_called_from_here() {
        return None;
    }
    let Value::Sum(after) = state.stack_pointer().plus(instruction.stack_pointer_increment())
    else {
        return None;
    };
    let named = |register: Number| Register::from_dwarf(register.into(), Machine::X86_64);
    let (action, cfa) = match state.load(state.stack_pointer()) {
        Value::Slot(Sum { base: base @ (SP | BP | BX), offset: offset @ 0.. }) => {
            let offset = offset.checked_add(WORD)?;
            (Action::Offset { base: named(base)?, offset }, Sum { base, offset })
        }
        Value::Sum(Sum { base, offset: 0 }) if after.base == SP => {
            (Action::ReturnInRegister { holder: named(base)?, offset: after.offset }, after)
        }
        _ => return None,
    };
    let saved = |register| match state.restored_from(register, cfa) {
        _ if state.get(register) == Value::initial(register) => Saved::Unchanged,
        Some(slot) if slot % 8 == 0 => u8::try_from(slot / -8).map_or(Saved::Lost, Saved::BelowCfa),
        _ => Saved::Lost,
    };
    (after.base == cfa.base).then(|| InferredRule {
        rule: Rule::new(action, saved(BP), saved(BX)),
        sp_adjustment: i64::from(after.offset) - i64::from(cfa.offset),
    })
}

/// What `rule` has become, once the instructions from its own on have led to `state`.
pub(super) fn carry(inferred: InferredRule, state: &State) -> Option<InferredRule> {
    let named = |register: Number| Register::from_dwarf(register.into(), Machine::X86_64);
    let Action::Offset { base, offset } = inferred.rule.action() else { return None };
    let base = [SP, BP, BX].into_iter().find(|&it| named(it) == Some(base))?;
    let below_cfa =
        |words: u8| Some(Sum { base, offset: offset.checked_sub(WORD * i32::from(words))? });
    let is_intact = |slot| state.load(Value::Sum(slot)) == Value::Slot(slot);
    let saved = |register, before| match before {
        Saved::Unchanged if state.get(register) == Value::initial(register) => before,
        Saved::BelowCfa(words) => match below_cfa(words) {
            Some(slot) if state.get(register) == Value::Slot(slot) => Saved::Unchanged,
            Some(slot) if is_intact(slot) => before,
            _ => Saved::Lost,
        },
        _ => Saved::Lost,
    };
    let (holder, offset) = [base, SP].into_iter().find_map(|holder| match state.get(holder) {
        Value::Sum(now) if now.base == base => Some((holder, offset.checked_sub(now.offset)?)),
        _ => None,
    })?;
    let action = Action::Offset { base: named(holder)?, offset };
    let rule = Rule::new(action, saved(BP, inferred.rule.bp()), saved(BX, inferred.rule.bx()));
    (offset >= WORD && is_intact(below_cfa(1)?)).then_some(InferredRule { rule, ..inferred })
}

fn is_call(instruction: &Instruction) -> bool {
    instruction.is_call_near() || instruction.is_call_near_indirect()
}

fn push(state: &mut State, value: Value) {
    state.set(SP, state.get(SP).plus(-WORD));
    state.store(state.get(SP), WORD, value);
}

fn pop(state: &mut State) -> Value {
    let value = state.load(state.get(SP));
    state.set(SP, state.get(SP).plus(WORD));
    value
}

fn read(state: &State, instruction: &Instruction, operand: u32) -> Value {
    match instruction.op_kind(operand) {
        OpKind::Memory => state.load(memory_operand(state, instruction)),
        _ => number(instruction.op_register(operand)).map_or(Value::Unknown, |it| state.get(it)),
    }
}

/// To the first operand, if there is one.
fn write(state: &mut State, instruction: &Instruction, value: Value) {
    if instruction.op0_kind() == OpKind::Memory {
        state.store(memory_operand(state, instruction), WORD, value);
    } else if let Some(register) = number(instruction.op0_register()) {
        state.set(register, value);
    }
}

fn memory_operand(state: &State, instruction: &Instruction) -> Value {
    if matches!(instruction.segment_prefix(), X86::FS | X86::GS) {
        return Value::Unknown;
    }
    let (base, index) = (instruction.memory_base(), instruction.memory_index());
    address(state, base, index, instruction.memory_displacement64())
}

fn address(state: &State, base: X86, index: X86, displacement: u64) -> Value {
    match (number(base), index, i32::try_from(displacement.cast_signed())) {
        (Some(base), X86::None, Ok(offset)) => state.get(base).plus(offset),
        _ => Value::Unknown,
    }
}

/// Only of a whole general register.
fn number(register: X86) -> Option<Number> {
    const IN_ENCODING_ORDER: [Number; 16] =
        [0, 2, 1, BX, SP, BP, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    register.is_gpr64().then(|| IN_ENCODING_ORDER[register as usize - X86::RAX as usize])
}
