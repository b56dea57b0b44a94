//! Rules for code that no table describes, such as the vDSO, worked out from its instructions.
//!
//! Each function is traced along its control flow, keeping only what holds on every path to an
//! instruction. Two kinds of path are guesses: that a call returns, and that a block which nothing
//! jumps to is a case of a `switch`. A guess that leads to a contradiction is dropped.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ops::Range,
};

use super::{
    frame::Frame,
    instruction::{BYTES, Flow, Instruction, instructions, instructions_from},
};
use crate::{
    Rule,
    compile::{binary::Binary, spans::Spans},
    table::Span,
};

/// The most instructions visited for one binary.
const MAX_VISITS: usize = 8 << 20;
/// The most instructions in one function, which bounds the memory for their frames.
const MAX_FUNCTION_LENGTH: usize = 128 << 10;
/// The most wrong guesses in one function, each of which starts it again.
const MAX_WRONG_GUESSES: usize = 32;
/// `br x16`, which compilers keep for tail calls, and so for empty frames.
const TAIL_CALL: u32 = 0xd61f_0200;

/// Traces each of `functions` by itself.
pub(super) fn functions(binary: &Binary, functions: &[Range<u64>]) -> Vec<Span> {
    let nothing = Spans::default();
    let mut tracer = Tracer::new(binary, &nothing);
    for function in functions {
        tracer.bounds = function.clone();
        tracer.function(function.start, Start::Certain);
    }
    tracer.finish()
}

/// Traces all that `known` leaves out.
pub(super) fn undescribed(binary: &Binary, known: &Spans) -> Vec<Span> {
    let mut tracer = Tracer::new(binary, known);
    let is_undescribed =
        |&address: &u64| known.rule_at(address).is_none() && binary.code_from(address).is_some();
    let callees = binary
        .code
        .iter()
        .copied()
        .flat_map(instructions)
        .filter_map(|it| if let Flow::Call(callee) = it.flow() { callee } else { None });
    // Data among the code can look like a call, so symbols go first.
    let mut starts: Vec<_> = binary.functions.iter().copied().filter(is_undescribed).collect();
    if binary.has_v8 {
        starts.extend(binary.undescribed(known).flat_map(super::v8::starts));
    }
    let callees: BTreeSet<_> = callees.filter(is_undescribed).collect();
    tracer.functions.extend(starts.iter().chain(&callees));
    for start in starts.into_iter().chain(callees) {
        tracer.function(start, Start::Certain);
    }
    for gap in binary.undescribed(known) {
        tracer.search(instructions(gap));
    }
    tracer.finish()
}

/// How sure it is that a trace starts with an empty frame.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    Certain,
    /// The trace has to show it: by returning, by saving the link register, or by joining code that
    /// has the same frame.
    Guessed,
}

struct Tracer<'a> {
    binary: &'a Binary<'a>,
    known: &'a Spans,
    functions: HashSet<u64>,
    /// A trace does not leave these addresses.
    bounds: Range<u64>,
    /// The instructions of the traces that held.
    rules: BTreeMap<u64, Rule>,
    budget: usize,
}

/// A way to an instruction that is still to be followed.
#[derive(Clone, Copy)]
struct Path {
    address: u64,
    frame: Frame,
    /// Where the last guess on the way was made.
    guess: Option<u64>,
}

#[derive(Default)]
struct Trace {
    start: u64,
    frames: HashMap<u64, Frame>,
    jumps: Vec<Path>,
    /// Where calls would return.
    resumes: Vec<Path>,
    /// Addresses that follow a jump or a return.
    block_ends: BTreeSet<u64>,
    /// The frame at a jump through a register that is no tail call.
    dispatch: Option<Frame>,
    /// The guesses that it rests on.
    guesses: HashSet<u64>,
    is_confirmed: bool,
}

/// The code cannot be running with the frame that was assumed, and this guess is to blame.
struct Contradiction(Option<u64>);

impl<'a> Tracer<'a> {
    fn new(binary: &'a Binary<'a>, known: &'a Spans) -> Self {
        let (functions, rules) = Default::default();
        Self { binary, known, functions, bounds: 0..u64::MAX, rules, budget: MAX_VISITS }
    }

    fn finish(self) -> Vec<Span> {
        let span = |(start, rule)| Span { start, end: start + BYTES, rule };
        self.rules.into_iter().map(span).collect()
    }

    /// Tries each block that no trace has reached as a function that is only pointed at.
    fn search(&mut self, gap: impl Iterator<Item = Instruction>) {
        let mut starts_block = true;
        for instruction in gap.filter(|it| !it.is_padding()) {
            if starts_block {
                self.function(instruction.address, Start::Guessed);
            }
            starts_block = !matches!(instruction.flow(), Flow::Next | Flow::Branch(_));
        }
    }

    fn function(&mut self, address: u64, start: Start) {
        let mut wrong = HashSet::new();
        while !self.rules.contains_key(&address) && wrong.len() <= MAX_WRONG_GUESSES {
            match self.trace(address, &wrong) {
                Ok(trace) if trace.is_confirmed || start == Start::Certain => {
                    let has_v8 = self.binary.has_v8;
                    let rule =
                        |it: &Frame| if has_v8 { it.rule_by_frame_pointer() } else { it.rule() };
                    return self.rules.extend(trace.frames.iter().map(|(&at, it)| (at, rule(it))));
                }
                Err(Contradiction(Some(guess))) if wrong.insert(guess) => {}
                _ => return,
            }
        }
    }

    fn trace(&mut self, start: u64, wrong: &HashSet<u64>) -> Result<Trace, Contradiction> {
        let mut trace = Trace { start, ..Trace::default() };
        trace.jumps.push(Path { address: start, frame: Frame::at_entry(), guess: None });
        while let Some(path) = trace.jumps.pop().or_else(|| self.guess(&mut trace, wrong)) {
            self.budget = self.budget.checked_sub(1).ok_or(Contradiction(None))?;
            if trace.frames.len() > MAX_FUNCTION_LENGTH {
                return Err(Contradiction(None));
            }
            self.visit(&mut trace, &path)?;
        }
        Ok(trace)
    }

    /// Guesses come last, so that they meet as much as possible that is certain.
    fn guess(&self, trace: &mut Trace, wrong: &HashSet<u64>) -> Option<Path> {
        loop {
            let path = trace.resumes.pop().or_else(|| {
                let frame = trace.dispatch?;
                let ends = std::iter::from_fn(|| trace.block_ends.pop_first());
                let mut blocks = ends.filter_map(|end| self.skip_padding(end));
                let address = blocks.find(|block| !trace.frames.contains_key(block))?;
                Some(Path { address, frame, guess: Some(address) })
            })?;
            let Some(code) = self.skip_padding(path.address) else { continue };
            let fits = trace.frames.get(&code).is_none_or(|it| it.meet(&path.frame).is_anchored());
            if fits && !wrong.contains(&path.address) && !self.is_foreign(code) {
                trace.guesses.insert(path.address);
                return Some(path);
            }
        }
    }

    fn skip_padding(&self, address: u64) -> Option<u64> {
        const MAX_PADDING: usize = 32;
        let mut code = instructions_from(self.binary, address).take(MAX_PADDING);
        code.find(|it| !it.is_padding()).map(|it| it.address)
    }

    fn is_foreign(&self, address: u64) -> bool {
        !self.bounds.contains(&address)
            || self.functions.contains(&address)
            || self.settled_rule(address).is_some()
    }

    fn settled_rule(&self, address: u64) -> Option<Rule> {
        self.rules.get(&address).copied().or_else(|| self.known.rule_at(address))
    }

    fn visit(&self, trace: &mut Trace, path: &Path) -> Result<(), Contradiction> {
        let Path { address, mut frame, guess } = *path;
        if address != trace.start && self.is_foreign(address) {
            let rule = self.settled_rule(address).unwrap_or(Frame::at_entry().rule());
            let agrees = frame.agrees_with(rule);
            trace.is_confirmed |= agrees == Some(true) && frame.rule() != Rule::MISSING;
            // Assembly jumps into other functions with any frame that it likes.
            let is_wrong = agrees == Some(false) && (guess.is_some() || !trace.is_confirmed);
            return if is_wrong { Err(Contradiction(guess)) } else { Ok(()) };
        }
        if let Some(earlier) = trace.frames.get(&address) {
            // A tail call to itself, as after Go's `morestack`, which gives the link register back.
            if address == trace.start && frame.size() == Some(0) {
                return Ok(());
            }
            let both = earlier.meet(&frame);
            if both == *earlier {
                return Ok(());
            }
            let blamed = trace.guesses.get(&address).copied().or(guess);
            if !both.is_anchored() && frame.is_anchored() && blamed.is_some() {
                return Err(Contradiction(blamed));
            }
            frame = both;
        }
        let instruction = instructions_from(self.binary, address).next();
        let instruction = instruction.ok_or(Contradiction(guess))?;
        trace.frames.insert(address, frame);
        trace.follow(instruction, &frame, guess).ok_or(Contradiction(guess))
    }
}

impl Trace {
    /// Queues the instructions that can run next. `None` if `frame` cannot be right.
    fn follow(
        &mut self,
        instruction: Instruction,
        frame: &Frame,
        guess: Option<u64>,
    ) -> Option<()> {
        let after = frame.after(instruction.effect())?;
        let (next, path) = (instruction.end(), |address| Path { address, frame: after, guess });
        self.is_confirmed |= after.has_saved_link();
        let flow = instruction.flow();
        match flow {
            Flow::Next => self.jumps.push(path(next)),
            Flow::Jump(target) => self.jumps.push(path(target)),
            Flow::Branch(target) => self.jumps.extend([path(target), path(next)]),
            Flow::Call(_) => {
                self.resumes.push(Path {
                    address: next,
                    frame: after.resumed(),
                    guess: Some(next),
                });
            }
            Flow::Dispatch
                if instruction.bits == TAIL_CALL && guess.is_some() && frame.size() > Some(0) =>
            {
                return None;
            }
            Flow::Dispatch if frame.size() != Some(0) && frame.is_anchored() => {
                self.dispatch = Some(if frame.has_saved_link() { after.resumed() } else { after });
            }
            Flow::Return if frame.size().is_some_and(|size| size != 0) => return None,
            Flow::Return => self.is_confirmed |= frame.rule() != Rule::MISSING,
            Flow::Dispatch | Flow::Halt => {}
        }
        if !matches!(flow, Flow::Next | Flow::Branch(_) | Flow::Call(_)) {
            self.block_ends.insert(next);
        }
        Some(())
    }
}
