//! Follows control flow from one address, and checks that the frames along the way agree.

use std::collections::{HashMap, HashSet};

use iced_x86::{FlowControl, Instruction, Mnemonic};

use super::{Analysis, frame::Frame, is_padding};
use crate::Rule;

/// The ABI's stack alignment at a call.
const CALL_ALIGNMENT: i32 = 16;

/// How sure it is that a trace starts with the right frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    Certain,
    /// The trace itself has to show it: by returning, calling with an aligned stack, or joining
    /// traced code that has the same frame.
    Guessed,
}

/// One traced instruction.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub end: u64,
    pub rule: Rule,
}

#[derive(Default)]
pub(super) struct Trace {
    pub steps: HashMap<u64, Step>,
    pub callees: Vec<u64>,
    /// Addresses that follow a jump or a return.
    pub block_ends: Vec<u64>,
    /// The frame at a jump through a register or a table.
    pub dispatch: Option<Frame>,
    jumps: Vec<(u64, Frame)>,
    /// Where calls would return. Some never do, so these are followed last.
    resumes: Vec<(u64, Frame)>,
    jump_targets: HashSet<u64>,
    is_confirmed: bool,
}

/// The code cannot be running with the frame that the trace assumed.
struct Contradiction;

impl Analysis<'_> {
    pub(super) fn trace(&mut self, address: u64, frame: Frame, start: Start) -> Option<Trace> {
        if self.steps.contains_key(&address) {
            return None;
        }
        let mut trace = Trace::default();
        if self.explore(&mut trace, (address, frame), start, None).is_err() {
            // Most likely it ran past a call that never returns. Try again, more carefully.
            let barriers = std::mem::take(&mut trace).jump_targets;
            self.explore(&mut trace, (address, frame), start, Some(&barriers)).ok()?;
        }
        let holds = trace.is_confirmed || start == Start::Certain;
        (holds && !trace.steps.is_empty()).then_some(trace)
    }

    /// With `barriers`, no call is taken to return to one of them, or to padding.
    fn explore(
        &mut self,
        trace: &mut Trace,
        first: (u64, Frame),
        start: Start,
        barriers: Option<&HashSet<u64>>,
    ) -> Result<(), Contradiction> {
        trace.jumps.push(first);
        loop {
            if let Some((address, frame)) = trace.jumps.pop() {
                let is_tail_call = address != first.0 && self.functions.contains(&address);
                if is_tail_call {
                    trace.is_confirmed |= frame.is_empty();
                } else {
                    self.visit(trace, address, frame, start)?;
                }
            } else if let Some((address, frame)) = trace.resumes.pop() {
                let is_barred = barriers.is_some_and(|barriers| {
                    barriers.contains(&address)
                        || self.decode(address).is_none_or(|i| is_padding(&i))
                });
                if !is_barred && self.traced_rule(trace, address).is_none() {
                    trace.jumps.push((address, frame));
                }
            } else {
                return Ok(());
            }
        }
    }

    fn traced_rule(&self, trace: &Trace, address: u64) -> Option<Rule> {
        trace.steps.get(&address).or_else(|| self.steps.get(&address)).map(|step| step.rule)
    }

    fn visit(
        &mut self,
        trace: &mut Trace,
        address: u64,
        frame: Frame,
        start: Start,
    ) -> Result<(), Contradiction> {
        if let Some(rule) = self.traced_rule(trace, address) {
            trace.is_confirmed |= self.steps.contains_key(&address);
            return ensure(frame.is_root || rule.action() == frame.rule().action());
        }
        let Some(instruction) = self.decode(address) else { return Ok(()) };
        ensure(!instruction.is_invalid() && !frame.is_overdrawn())?;
        trace.steps.insert(address, Step { end: instruction.next_ip(), rule: frame.rule() });
        trace.follow(&instruction, frame.after(&instruction, &mut self.info), &frame, start)
    }
}

impl Trace {
    /// Queues the instructions that can run after `instruction`.
    fn follow(
        &mut self,
        instruction: &Instruction,
        after: Frame,
        before: &Frame,
        start: Start,
    ) -> Result<(), Contradiction> {
        let next = instruction.next_ip();
        let target = instruction.near_branch_target();
        match instruction.flow_control() {
            FlowControl::Return => {
                ensure(before.is_empty() || before.is_root)?;
                self.is_confirmed = true;
                self.block_ends.push(next);
            }
            FlowControl::UnconditionalBranch => {
                self.jump(target, after);
                self.block_ends.push(next);
            }
            FlowControl::ConditionalBranch => {
                self.jump(target, after);
                self.jumps.push((next, after));
            }
            FlowControl::IndirectBranch => {
                if self.dispatch.is_none_or(|frame| frame.is_empty()) {
                    self.dispatch = Some(after);
                }
                self.block_ends.push(next);
            }
            _ if instruction.is_call_near() && target == next => self.jumps.push((next, after)),
            _ if instruction.is_call_near() || instruction.is_call_near_indirect() => {
                let is_aligned = before.sp_depth.is_none_or(|depth| depth % CALL_ALIGNMENT == 0);
                // Compilers skip the alignment for callees that they can see into.
                ensure(is_aligned || start == Start::Certain || instruction.is_call_near())?;
                self.is_confirmed |= is_aligned && before.rule() != Rule::MISSING;
                self.callees.extend(instruction.is_call_near().then_some(target));
                self.resumes.push((next, after));
            }
            FlowControl::Exception => self.block_ends.push(next),
            _ if matches!(instruction.mnemonic(), Mnemonic::Hlt | Mnemonic::Int3) => {
                self.block_ends.push(next);
            }
            // Some system calls never return either.
            _ if instruction.mnemonic() == Mnemonic::Syscall => self.resumes.push((next, after)),
            _ => self.jumps.push((next, after)),
        }
        Ok(())
    }

    fn jump(&mut self, target: u64, frame: Frame) {
        self.jump_targets.insert(target);
        self.jumps.push((target, frame));
    }
}

fn ensure(condition: bool) -> Result<(), Contradiction> {
    if condition { Ok(()) } else { Err(Contradiction) }
}
