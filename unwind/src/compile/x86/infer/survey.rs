//! One pass over undescribed code, for hints of where functions start and which never return.

use std::collections::{BTreeSet, HashMap, HashSet};

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use super::MAX_INSTRUCTIONS;
use crate::compile::{
    binary::{Binary, Region},
    x86::instruction::{callee, instructions, is_padding, operand},
};

/// Unless they optimize for size, compilers start functions at multiples of this.
const FUNCTION_ALIGNMENT: u64 = 16;
/// An `endbr64` and a `mov`.
const MAX_BYTES_BEFORE_FIBER_SAVE: u64 = 7;

#[derive(Default)]
pub(super) struct Survey {
    /// Addresses that have a function's symbol, that are called, or that have a known prologue.
    pub functions: BTreeSet<u64>,
    /// Addresses that code computes: mostly those of functions, but also of labels and tables.
    pub pointed_at: HashSet<u64>,
    /// Aligned instructions that the one before does not run into.
    pub likely_starts: BTreeSet<u64>,
    /// For each callee, how many calls it has, and how many of them are the last thing in a function.
    calls: HashMap<u64, (u32, u32)>,
}

impl Survey {
    pub(super) fn of(binary: &Binary, gaps: &[Region]) -> Self {
        let mut survey =
            Self { functions: binary.functions.iter().copied().collect(), ..Self::default() };
        survey.functions.insert(binary.entry);
        // Each direct call's callee, and the next instruction that is not padding.
        let mut calls = Vec::new();
        let mut budget = MAX_INSTRUCTIONS;
        for gap in gaps {
            let (mut previous, mut previous_starts_block) = (Instruction::default(), false);
            let mut block_start = gap.address;
            for instruction in instructions(*gap, binary.word()).take(budget) {
                budget -= 1;
                if is_padding(&instruction) {
                    continue;
                }
                let starts_block = previous.flow_control() != FlowControl::Next;
                if starts_block && instruction.ip().is_multiple_of(FUNCTION_ALIGNMENT) {
                    survey.likely_starts.insert(instruction.ip());
                }
                if previous_starts_block && is_prologue(&previous, &instruction) {
                    survey.functions.insert(previous.ip());
                }
                if starts_block {
                    block_start = instruction.ip();
                } else if saves_fiber(&previous, &instruction)
                    && previous.ip() - block_start <= MAX_BYTES_BEFORE_FIBER_SAVE
                {
                    survey.functions.insert(block_start);
                }
                calls.extend(callee(&previous).map(|callee| (callee, instruction.ip())));
                survey.functions.extend(callee(&instruction));
                let computed = computed_address(&instruction);
                survey.pointed_at.extend(computed.filter(|&at| binary.code_from(at).is_some()));
                (previous, previous_starts_block) = (instruction, starts_block);
            }
        }
        for (callee, next) in calls {
            let (all, last) = survey.calls.entry(callee).or_default();
            *all += 1;
            *last += u32::from(survey.functions.contains(&next));
        }
        survey
    }

    /// A callee that returns can still end a function now and then, as `error(1, ...)` does.
    pub(super) fn never_returns(&self, callee: u64) -> bool {
        self.calls.get(&callee).is_some_and(|&(all, last)| last * 32 >= all)
    }
}

/// `push bp; mov bp, sp`.
fn is_prologue(first: &Instruction, second: &Instruction) -> bool {
    (first.mnemonic(), second.mnemonic()) == (Mnemonic::Push, Mnemonic::Mov)
        && [operand(first, 0), operand(second, 0), operand(second, 1)]
            == [Register::RBP, Register::RBP, Register::RSP]
}

/// `lea sp, [sp - n]; stmxcsr [sp]`, with which Boost.Context starts a switch. That never returns,
/// so a trace cannot prove its frame.
fn saves_fiber(first: &Instruction, second: &Instruction) -> bool {
    (first.mnemonic(), second.mnemonic()) == (Mnemonic::Lea, Mnemonic::Stmxcsr)
        && [operand(first, 0), first.memory_base(), second.memory_base()] == [Register::RSP; 3]
}

fn computed_address(instruction: &Instruction) -> Option<u64> {
    match instruction.mnemonic() {
        Mnemonic::Lea if instruction.is_ip_rel_memory_operand() => {
            Some(instruction.ip_rel_memory_address())
        }
        Mnemonic::Mov => instruction.try_immediate(1).ok(),
        _ => None,
    }
}
