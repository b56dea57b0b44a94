//! Rules for code that no table describes, worked out from its instructions.
//!
//! Following the frame pointer would skip a caller in every prologue and frameless leaf, and would
//! invent one where `bp` holds data. Instead each function is traced along its control flow,
//! keeping track of the stack pointer. A trace that contradicts itself yields no rules.

mod frame;
mod trace;

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::{Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic};

use self::{
    frame::Frame,
    trace::{Start, Step},
};
use super::{
    binary::{Binary, Region},
    spans::Spans,
};
use crate::{WordSize, table::Span};

/// The most instructions decoded for one binary, which is about 30 MB of code.
const MAX_INSTRUCTIONS: usize = 8 << 20;
/// Functions start at multiples of this, which is where the search resumes after a failure.
const FUNCTION_ALIGNMENT: u64 = 16;

pub(super) fn instructions(code: Region, word: WordSize) -> impl Iterator<Item = Instruction> {
    let bits = u32::from(word.bytes()) * 8;
    Decoder::with_ip(bits, code.bytes, code.address, DecoderOptions::NONE).into_iter()
}

fn is_padding(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

pub(super) fn rules(binary: &Binary, known: &Spans) -> Vec<Span> {
    let undescribed = |address: &u64| known.rule_at(*address).is_none();
    let functions: BTreeSet<u64> = binary.functions.iter().copied().filter(undescribed).collect();
    let mut analysis = Analysis {
        binary,
        known,
        untraced: functions.iter().copied().collect(),
        functions,
        steps: BTreeMap::new(),
        budget: MAX_INSTRUCTIONS,
        info: InstructionInfoFactory::new(),
    };
    analysis.trace_known_functions();
    for code in &binary.code {
        for gap in known.gaps(code.range()) {
            analysis.search(gap.start, gap.end);
        }
    }
    let span = |(start, step): (u64, Step)| Span { start, end: step.end, rule: step.rule };
    analysis.steps.into_iter().map(span).collect()
}

struct Analysis<'a> {
    binary: &'a Binary<'a>,
    known: &'a Spans,
    /// Addresses that have a function's symbol, or that are called.
    functions: BTreeSet<u64>,
    untraced: Vec<u64>,
    /// The instructions of the traces that held, by address.
    steps: BTreeMap<u64, Step>,
    budget: usize,
    info: InstructionInfoFactory,
}

impl Analysis<'_> {
    fn trace_known_functions(&mut self) {
        while let Some(address) = self.untraced.pop() {
            self.trace_function(address, Start::Certain);
        }
    }

    /// Tries whatever follows traced code or padding as a function that nothing is known to call.
    fn search(&mut self, mut address: u64, end: u64) {
        while address < end {
            if let Some((_, step)) = self.steps.range(..=address).next_back()
                && step.end > address
            {
                address = step.end;
                continue;
            }
            let Some(instruction) = self.decode(address) else { return };
            if is_padding(&instruction) {
                address = instruction.next_ip();
            } else if self.trace_function(address, Start::Guessed) {
                self.trace_known_functions();
            } else {
                address = (address | (FUNCTION_ALIGNMENT - 1)).saturating_add(1);
            }
        }
    }

    fn trace_function(&mut self, address: u64, start: Start) -> bool {
        let Some(mut function) = self.trace(address, Frame::at_entry(self.binary.word), start)
        else {
            return false;
        };
        let mut dispatch = None;
        let mut block_ends = Vec::new();
        loop {
            // A tail call through a pointer has an empty frame; a deeper jump is a `switch`.
            dispatch = dispatch.filter(|frame: &Frame| !frame.is_empty()).or(function.dispatch);
            block_ends.append(&mut function.block_ends);
            self.untraced.extend(function.callees.iter().filter(|&&at| self.functions.insert(at)));
            self.steps.extend(function.steps);
            // The cases of a `switch` lie between and behind the blocks that jumps lead to.
            let case = std::iter::from_fn(|| block_ends.pop()).find_map(|end| {
                let frame = dispatch?;
                let case = self.skip_padding(end).filter(|at| !self.functions.contains(at))?;
                self.trace(case, frame, Start::Guessed)
            });
            match case {
                Some(case) => function = case,
                None => return true,
            }
        }
    }

    fn skip_padding(&mut self, mut address: u64) -> Option<u64> {
        loop {
            let instruction = self.decode(address)?;
            if !is_padding(&instruction) {
                return Some(address);
            }
            address = instruction.next_ip();
        }
    }

    /// The instruction at `address`, unless a table describes it or the budget is spent.
    fn decode(&mut self, address: u64) -> Option<Instruction> {
        self.budget = self.budget.checked_sub(1)?;
        if self.known.rule_at(address).is_some() {
            return None;
        }
        let instruction = instructions(self.binary.code_from(address)?, self.binary.word).next()?;
        (instruction.next_ip() > address).then_some(instruction)
    }
}
