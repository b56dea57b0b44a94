//! Turns a user stack's runtime addresses into frames, and walks on where the sampler missed.

use std::{rc::Rc, sync::Arc};

use profd_unwind::{
    Action, CodeAddress, Cursor, Leaf, LeafStep, LinkAddress, MAX_FRAMES, Register, Rule,
    RuntimeAddress, Stop,
};

use super::{
    files::{CodeFile, Compiled, Files},
    quality::Truncation,
    space::{self, Mapping, Space},
};
use crate::{
    binaries::Precedence,
    clock::Timestamp,
    labels::Image,
    runtimes::{FramePointers, Runtime, Stack},
    sampler::{FileMapping, Miss, Pid, Sampler, StackCopy, System, UserStack, WalkEnd},
    tally::{Frame, Marker},
};

/// How many frames a miss is expected to add.
const USUAL_FRAMES: usize = 40;

/// What a walk needs from the rest of the pipeline.
pub(super) struct Context<'a> {
    pub sampler: &'a mut dyn Sampler,
    pub files: &'a mut Files,
    pub now: Timestamp,
    /// If not, a binary that is still being compiled ends the stack.
    pub may_wait: bool,
}

impl Context<'_> {
    /// The file behind a mapping of the process `pids[0]`.
    pub(super) fn code(
        &mut self,
        pids: &[Pid],
        mapping: &Mapping,
        file: &FileMapping,
        precedence: Precedence,
    ) -> Rc<CodeFile> {
        let mut slot = mapping.code.borrow_mut();
        if slot.take_if(|code| code.is_due_for_retry(self.now)).is_some() {
            // It has been told that there are no rules here.
            self.sampler.unload_mappings(pids[0]);
        }
        let code = slot.get_or_insert_with(|| {
            self.files.find(self.sampler.system(), pids, file, precedence, self.now)
        });
        self.files.touch(self.sampler.system(), pids, file, code, self.now);
        code.clone()
    }
}

/// Why a walk does not go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Halt {
    /// For a binary's rules. It can be resumed.
    Waiting,
    Root,
    Truncated(Truncation),
}

/// A user stack on its way to being frames.
pub(super) struct Walk {
    stack: UserStack,
    /// The mappings at the time of the sample.
    space: Space,
    pids: [Pid; 2],
    time: Timestamp,
    /// Leaf first.
    pub frames: Vec<Frame>,
}

impl Walk {
    pub(super) fn new(mut stack: UserStack, space: Space, pids: [Pid; 2], time: Timestamp) -> Self {
        let room = if matches!(stack.end, WalkEnd::Missed(_)) { USUAL_FRAMES } else { 1 };
        stack.frames.reserve_exact(room - 1);
        Self { frames: Vec::with_capacity(stack.frames.len() + room), stack, space, pids, time }
    }

    pub(super) fn missed(&self) -> bool {
        matches!(self.stack.end, WalkEnd::Missed(_))
    }

    pub(super) fn bytes(&self) -> usize {
        let copy = if let WalkEnd::Missed(miss) = &self.stack.end { miss.stack.bytes() } else { 0 };
        let capture =
            self.stack.capture.as_ref().map_or(0, |it| it.words.len() + it.stack_pointers.len());
        copy + capture * size_of::<u64>()
            + self.frames.capacity() * (size_of::<Frame>() + size_of::<RuntimeAddress>())
    }

    pub(super) fn resume(&mut self, context: &mut Context) -> Halt {
        let halt = match self.advance(context) {
            Halt::Waiting => return Halt::Waiting,
            // Its frame pointer was none.
            Halt::Truncated(Truncation::Step(_) | Truncation::UnknownCode)
                if matches!(self.frames.last(), Some(Frame::Marker(Marker::Jit))) =>
            {
                Halt::Truncated(Truncation::GeneratedCode)
            }
            halt => halt,
        };
        if self.mend_leaf(context) { halt } else { Halt::Truncated(Truncation::GeneratedCode) }
    }

    /// Puts in the caller of a generated leaf that had no frame. Says whether the rest holds.
    fn mend_leaf(&mut self, context: &mut Context) -> bool {
        let is_generated = matches!(self.frames.first(), Some(Frame::Marker(Marker::Jit)));
        let call = match self.stack.leaf.as_deref().filter(|_| is_generated).map(Leaf::step) {
            Some(LeafStep::Fails) => return false,
            Some(LeafStep::Skips(call)) => call,
            Some(LeafStep::FindsCaller) | None => return true,
        };
        // If that is no code, the instructions were misread.
        let Some(region) = self.space.find(call) else { return true };
        let mut caller = Vec::new();
        let mut frames =
            Frames { space: &self.space, pids: &self.pids, list: &mut caller, context };
        // The step was in fact made from the caller's frame, which takes a frame pointer there.
        let keeps_one =
            |rule: Rule| matches!(rule.action(), Action::Offset { base: Register::BP, .. });
        let holds = frames.push(call, None).is_ok()
            && (region.mapping.file.is_none() || frames.rule_at(call).is_some_and(keeps_one));
        if holds {
            self.frames.insert(1, caller.remove(0));
            self.stack.frames.insert(1, call);
            let pointers = self.stack.capture.as_mut().map(|it| &mut it.stack_pointers);
            pointers.into_iter().filter(|it| !it.is_empty()).for_each(|it| it.insert(1, it[0]));
        }
        holds
    }

    /// Lets the runtimes put in their frames, once the walk has ended with `halt`.
    pub(super) fn refine(
        &mut self,
        runtimes: &mut [Box<dyn Runtime>],
        system: &dyn System,
        image: &Arc<Image>,
        mut halt: Halt,
    ) -> Halt {
        // Frame pointers that lead nowhere, or that the code does not keep, name no caller surely.
        let is_generated = |frame: &Frame| matches!(frame, Frame::Marker(Marker::Jit));
        let generated = self.frames.iter().position(is_generated);
        if let Some(first) = generated
            && (halt == Halt::Truncated(Truncation::GeneratedCode)
                || FramePointers::of(runtimes, image) != FramePointers::Kept)
        {
            self.frames.truncate(first + 1);
            halt = Halt::Truncated(Truncation::GeneratedCode);
        }
        let mut stack = Stack {
            image,
            time: self.time,
            addresses: &self.stack.frames[..self.frames.len()],
            frames: &mut self.frames,
            capture: self.stack.capture.as_deref(),
            has_generated_code: generated.is_some(),
            is_whole: halt == Halt::Root,
        };
        for runtime in runtimes {
            runtime.refine(system, &mut stack);
        }
        if halt == Halt::Root && !stack.is_whole {
            Halt::Truncated(Truncation::Interpreter)
        } else {
            halt
        }
    }

    fn advance(&mut self, context: &mut Context) -> Halt {
        let mut frames =
            Frames { space: &self.space, pids: &self.pids, list: &mut self.frames, context };
        while let Some(&address) = self.stack.frames.get(frames.list.len()) {
            let was_replaced =
                self.space.find(address).is_some_and(|at| self.time < at.mapping.withheld_until);
            if let Err(halt) = frames.push(address, None) {
                return halt;
            }
            if was_replaced {
                return Halt::Truncated(Truncation::CodeReplaced);
            }
            if let Some(caller) = self.stack.leaf_caller.take()
                && frames.rule_at(address).is_some_and(|rule| caller.holds_under(rule))
            {
                self.stack.frames.insert(1, caller.call());
            }
            frames.push_neighbours(address, &self.stack.frames[frames.list.len()..]);
        }
        match &mut self.stack.end {
            WalkEnd::Stopped(stop) => halt_for(*stop),
            WalkEnd::DepthLimit => Halt::Truncated(Truncation::DepthLimit),
            WalkEnd::Missed(miss) => {
                let Miss { cursor, stack } = &mut **miss;
                let mut previous = None;
                loop {
                    let (pc, sp) = (cursor.pc(), cursor.stack_pointer());
                    let stepped = frames.step(cursor, stack, &mut previous);
                    if frames.list.len() > self.stack.frames.len() {
                        self.stack.frames.push(pc.instruction());
                        if let Some(capture) = &mut self.stack.capture {
                            capture.stack_pointers.push(sp);
                        }
                    }
                    if let Err(halt) = stepped {
                        break halt;
                    }
                }
            }
        }
    }
}

fn halt_for(stop: Stop) -> Halt {
    if stop == Stop::Root { Halt::Root } else { Halt::Truncated(Truncation::Step(stop)) }
}

struct Frames<'a, 'b> {
    space: &'a Space,
    pids: &'a [Pid],
    list: &'a mut Vec<Frame>,
    context: &'a mut Context<'b>,
}

impl Frames<'_, '_> {
    /// `previous` is the frame before, which spares a recursion its lookups.
    fn step(
        &mut self,
        cursor: &mut Cursor,
        stack: &StackCopy,
        previous: &mut Option<(CodeAddress, Rule)>,
    ) -> Result<(), Halt> {
        if self.list.len() >= MAX_FRAMES {
            return Err(Halt::Truncated(Truncation::DepthLimit));
        }
        let rule = match *previous {
            Some((pc, rule)) if pc == cursor.pc() => {
                self.list.extend_from_within(self.list.len() - 1..);
                rule
            }
            _ => self.push(cursor.pc().instruction(), Some(cursor))?,
        };
        *previous = Some((cursor.pc(), rule));
        let word = cursor.word_size();
        cursor.step(rule, &mut |address| stack.read(address, word)).map_err(|stop| match stop {
            Stop::UnreadableStack if stack.over_budget => Halt::Truncated(Truncation::OverBudget),
            Stop::UnreadableStack => Halt::Truncated(Truncation::BeyondCopy),
            stop => halt_for(stop),
        })
    }

    /// Adds the frame that executes `address`. With its `cursor`, also gives and loads its rule.
    fn push(&mut self, address: RuntimeAddress, cursor: Option<&Cursor>) -> Result<Rule, Halt> {
        let Some(region) = self.space.find(address) else { return Err(self.unknown()) };
        region.mapping.last_hit.set(self.context.now);
        let Some(file) = &region.mapping.file else {
            self.list.push(Frame::Marker(Marker::Jit));
            return Ok(cursor.map_or(Rule::MISSING, Cursor::frame_pointer_rule));
        };
        let code = self.context.code(self.pids, &region.mapping, file, Precedence::InTurn);
        let reason = match code.compiled() {
            Compiled::NotYet if self.context.may_wait => return Err(Halt::Waiting),
            Compiled::NotYet => Truncation::RulesTooLate,
            Compiled::Failed => Truncation::UnreadableFile,
            Compiled::Ready(layout) => {
                let Some(mut link) = space::link_address(file, layout, address) else {
                    return Err(self.unknown());
                };
                let mut rule = Rule::MISSING;
                if let Some(cursor) = cursor {
                    rule = layout.unwind_table().rule_at(link);
                    self.context.sampler.load_rules(layout, link);
                    link.0 += rule.frame_address(cursor.pc()).0 - address.0;
                }
                self.list.push(Frame::Code(code.binary.clone(), link));
                return Ok(rule);
            }
        };
        let offset = space::file_offset(file, address).unwrap_or_default();
        self.list.push(Frame::Code(code.unnamed(), LinkAddress(offset.0)));
        Err(Halt::Truncated(reason))
    }

    /// Adds the first of `callers` for as long as they lie in the segment of the last frame, which
    /// executes `address`. Most do, and then need no lookups.
    fn push_neighbours(
        &mut self,
        address: RuntimeAddress,
        callers: &[RuntimeAddress],
    ) -> Option<()> {
        let region = self
            .space
            .find(address)
            .filter(|it| callers.first().is_some_and(|next| it.range.contains(next)))?;
        let code = region.mapping.code.borrow();
        let code = code.as_ref()?;
        let Compiled::Ready(layout) = code.compiled() else { return None };
        let mut segments = space::segments(region.mapping.file.as_ref()?, layout);
        let (segment, first) = segments.find(|(range, _)| range.contains(&address))?;
        let both = segment.start.max(region.range.start)..segment.end.min(region.range.end);
        let near = &callers[..callers.iter().take_while(|it| both.contains(it)).count()];
        let link = |address: &RuntimeAddress| LinkAddress(first.0 + (address.0 - segment.start.0));
        self.list
            .extend(near.iter().map(|address| Frame::Code(code.binary.clone(), link(address))));
        Some(())
    }

    fn rule_at(&self, address: RuntimeAddress) -> Option<Rule> {
        let mapping = &self.space.find(address)?.mapping;
        let code = mapping.code.borrow();
        let Compiled::Ready(layout) = code.as_ref()?.compiled() else { return None };
        let link = space::link_address(mapping.file.as_ref()?, layout, address)?;
        Some(layout.unwind_table().rule_at(link))
    }

    /// A leaf was surely executing there. Any other such address may be no caller at all.
    fn unknown(&mut self) -> Halt {
        if self.list.is_empty() {
            self.list.push(Frame::Marker(Marker::Unknown));
        }
        Halt::Truncated(Truncation::UnknownCode)
    }
}
