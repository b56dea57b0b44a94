//! Rules for code that no table describes, worked out from its instructions.
//!
//! Following the frame pointer would skip a caller in every prologue and frameless leaf, and would
//! invent one where `bp` holds data. Instead each function is traced along its control flow,
//! keeping track of the stack pointer. A trace that contradicts itself yields no rules.

mod copies;
mod frame;
mod realigned;
mod survey;
mod trace;

use std::{collections::BTreeMap, ops::Range};

use iced_x86::{Instruction, InstructionInfoFactory};

use self::{
    frame::Frame,
    survey::Survey,
    trace::{Start, Step, Trace},
};
use super::instruction::{instructions, is_padding};
use crate::{
    Action,
    compile::{
        binary::Binary,
        spans::{Spans, span},
    },
    table::Span,
};

/// The most instructions decoded for one binary, which is about 30 MB of code.
const MAX_INSTRUCTIONS: usize = 8 << 20;

/// Traces all that `known` leaves out.
pub(super) fn rules(binary: &Binary, known: &Spans) -> Vec<Span> {
    trace_gaps(binary, known, &[])
}

/// Traces `functions`, and nothing around them.
pub(super) fn functions(binary: &Binary, functions: &[Range<u64>]) -> Vec<Span> {
    let (mut inside, mut outside) = (Spans::default(), Spans::default());
    inside.fill(functions.iter().map(|code| span(code.clone(), Action::Missing)).collect());
    outside.fill(inside.gaps(0..u64::MAX).map(|gap| span(gap, Action::Unsupported)).collect());
    trace_gaps(binary, &outside, functions)
}

fn trace_gaps(binary: &Binary, known: &Spans, functions: &[Range<u64>]) -> Vec<Span> {
    let gaps: Vec<_> = binary.undescribed(known).collect();
    let mut analysis = Analysis {
        binary,
        known,
        survey: Survey::of(binary, &gaps),
        steps: BTreeMap::new(),
        budget: MAX_INSTRUCTIONS,
        info: InstructionInfoFactory::new(),
    };
    analysis.survey.functions.extend(functions.iter().map(|code| code.start));
    for address in analysis.survey.functions.clone() {
        analysis.trace_function(address, Start::Certain);
    }
    for gap in gaps {
        analysis.search(gap.range());
    }
    let span = |(start, step): (u64, Step)| Span { start, end: step.end, rule: step.rule };
    analysis.steps.into_iter().map(span).collect()
}

struct Analysis<'a> {
    binary: &'a Binary<'a>,
    known: &'a Spans,
    survey: Survey,
    /// The instructions of the traces that held, by address.
    steps: BTreeMap<u64, Step>,
    budget: usize,
    info: InstructionInfoFactory,
}

impl Analysis<'_> {
    /// Tries whatever follows traced code or padding as a function that nothing is known to call.
    fn search(&mut self, Range { start: mut address, end }: Range<u64>) {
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
            } else if !self.trace_function(address, Start::Guessed) {
                let mut later = self.survey.likely_starts.range(address + 1..);
                address = later.next().map_or(end, |&start| start);
            }
        }
    }

    fn trace_function(&mut self, address: u64, start: Start) -> bool {
        let Some(mut function) = self.trace(address, Frame::at_entry(self.binary.word()), start)
        else {
            return false;
        };
        let mut dispatch = None;
        let (mut resumes, mut block_ends) = (Vec::new(), Vec::new());
        loop {
            // A tail call through a pointer has an empty frame; a deeper jump is a `switch`.
            dispatch = dispatch.filter(|frame: &Frame| !frame.is_empty()).or(function.dispatch);
            resumes.append(&mut function.resumes);
            block_ends.append(&mut function.block_ends);
            self.steps.extend(function.steps);
            // Some calls never return, so what follows one has to prove that it fits the frame.
            let after_call = std::iter::from_fn(|| resumes.pop()).find_map(|(address, frame)| {
                let trace = self.trace_block(address, frame);
                block_ends.extend(trace.is_none().then_some(address));
                trace
            });
            // The cases of a `switch` lie between and behind the blocks that jumps lead to.
            let next = after_call.or_else(|| {
                let frame = dispatch?;
                std::iter::from_fn(|| block_ends.pop()).find_map(|end| self.trace_block(end, frame))
            });
            match next {
                Some(next) => function = next,
                None => return true,
            }
        }
    }

    /// Tries the code at `address` as a further part of a function.
    fn trace_block(&mut self, address: u64, frame: Frame) -> Option<Trace> {
        self.skip_padding(address).filter(|code| !self.survey.functions.contains(code))?;
        self.trace(address, frame, Start::Guessed)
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
        let instruction =
            instructions(self.binary.code_from(address)?, self.binary.word()).next()?;
        (instruction.next_ip() > address).then_some(instruction)
    }
}
