//! Follows control flow from one address, and checks that the frames along the way agree.

use std::collections::HashMap;

use iced_x86::{FlowControl, Instruction, Mnemonic};

use super::{Analysis, frame::Frame};
use crate::{
    Action, Register, Rule,
    compile::x86::instruction::{callee, is_self_locating},
};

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
    /// Addresses that follow a jump or a return.
    pub block_ends: Vec<u64>,
    /// The frame at a jump through a register or a table.
    pub dispatch: Option<Frame>,
    jumps: Vec<(u64, Frame)>,
    /// The frames of variable size. They are traced again if another path keeps fewer ways to the CFA.
    variable: HashMap<u64, Frame>,
    /// Where calls would return. They are followed only until the trace is confirmed.
    pub resumes: Vec<(u64, Frame)>,
    is_confirmed: bool,
}

/// The code cannot be running with the frame that the trace assumed.
struct Contradiction;

impl Analysis<'_> {
    pub(super) fn trace(&mut self, address: u64, frame: Frame, start: Start) -> Option<Trace> {
        if self.steps.contains_key(&address) {
            return None;
        }
        let mut trace = Trace { is_confirmed: start == Start::Certain, ..Trace::default() };
        self.visit(&mut trace, address, frame, start).ok()?;
        while let Some((next, frame)) = trace.jumps.pop().or_else(|| self.resume(&mut trace)) {
            if next != address && self.survey.functions.contains(&next) {
                trace.is_confirmed |= frame.is_empty();
            } else {
                self.visit(&mut trace, next, frame, start).ok()?;
            }
        }
        // A jump through a pointer is a tail call if it follows an epilogue, or starts a function.
        let is_tail_call = trace.dispatch.is_some_and(|at_jump| at_jump.is_empty())
            && (!frame.is_empty() || self.survey.pointed_at.contains(&address));
        ((trace.is_confirmed || is_tail_call) && !trace.steps.is_empty()).then_some(trace)
    }

    /// Where an unconfirmed trace goes on after a call, unless another function starts there.
    fn resume(&mut self, trace: &mut Trace) -> Option<(u64, Frame)> {
        let mut pending = std::iter::from_fn(|| trace.resumes.pop_if(|_| !trace.is_confirmed));
        pending.find(|&(address, _)| {
            self.skip_padding(address).is_some_and(|code| !self.survey.functions.contains(&code))
        })
    }

    fn traced_rule(&self, trace: &Trace, address: u64) -> Option<Rule> {
        trace.steps.get(&address).or_else(|| self.steps.get(&address)).map(|step| step.rule)
    }

    fn visit(
        &mut self,
        trace: &mut Trace,
        address: u64,
        mut frame: Frame,
        start: Start,
    ) -> Result<(), Contradiction> {
        if let Some(earlier) = trace.variable.get(&address).filter(|_| !frame.is_root) {
            let are_both_lost = [earlier.rule(), frame.rule()] == [Rule::MISSING; 2];
            frame = earlier.meet(&frame);
            ensure(are_both_lost || frame.rule() != Rule::MISSING)?;
            if frame == *earlier {
                return Ok(());
            }
        } else if let Some(rule) = self.traced_rule(trace, address) {
            trace.is_confirmed |= self.steps.contains_key(&address);
            let is_another_way =
                frame.has_variable_size() && frame.variable_actions().any(|it| it == rule.action());
            return ensure(
                frame.is_root || is_another_way || rule.action() == frame.rule().action(),
            );
        }
        if let Some(rule) = self.known.rule_at(address) {
            trace.is_confirmed |= rule.action() == frame.rule().action();
        }
        let Some(instruction) = self.decode(address) else { return Ok(()) };
        ensure(!instruction.is_invalid() && !frame.is_overdrawn())?;
        let after = frame.after(&instruction, &mut self.info);
        // The instruction that marks the root has no caller either.
        // A call's rule serves its callees, which overwrite scratch registers.
        let is_variable_call = frame.has_variable_size()
            && (callee(&instruction).is_some() || instruction.is_call_near_indirect());
        let rule = if after.is_root || is_variable_call { after.rule() } else { frame.rule() };
        if frame.has_variable_size() {
            trace.variable.insert(address, frame);
        }
        trace.steps.insert(address, Step { end: instruction.next_ip(), rule });
        trace.follow(&instruction, after, &frame, start)?;
        if callee(&instruction).is_some_and(|callee| self.survey.never_returns(callee)) {
            trace.resumes.pop();
            trace.block_ends.push(instruction.next_ip());
        }
        Ok(())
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
                self.jumps.push((target, after));
                self.block_ends.push(next);
            }
            FlowControl::ConditionalBranch => {
                self.jumps.push((target, after));
                self.jumps.push((next, after));
            }
            FlowControl::IndirectBranch => {
                if self.dispatch.is_none_or(|frame| frame.is_empty()) {
                    self.dispatch = Some(after);
                }
                self.block_ends.push(next);
            }
            _ if is_self_locating(instruction) => self.jumps.push((next, after)),
            _ if instruction.is_call_near() || instruction.is_call_near_indirect() => {
                let is_aligned = before.sp_depth.is_none_or(|depth| depth % CALL_ALIGNMENT == 0);
                // Compilers skip the alignment for callees that they can see into.
                ensure(is_aligned || start == Start::Certain || instruction.is_call_near())?;
                // Where only a copy of the stack pointer leads to the CFA, any code would pass.
                let is_checked = match before.rule().action() {
                    Action::Offset { base: Register::SP | Register::BP, .. } => true,
                    action => action != Action::Missing && !before.has_variable_size(),
                };
                self.is_confirmed |= is_aligned && is_checked;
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
}

fn ensure(condition: bool) -> Result<(), Contradiction> {
    if condition { Ok(()) } else { Err(Contradiction) }
}
