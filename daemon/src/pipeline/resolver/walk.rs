//! Turns a user stack's runtime addresses into frames, and walks on where the sampler missed.

use std::{rc::Rc, sync::Arc};

use profd_runtimes::interpreter::JitStep;
use profd_unwind::{Action, Leaf, LeafStep, Register, Rule, RuntimeAddress, Stop};

use super::{
    frames::{Context, Frames, GeneratedFrames, Halt, halt_for},
    inference_request,
    interpreter_jit::InterpreterJit,
    managed::{self, ManagedFrames},
    quality::Truncation,
};
use crate::{
    clock::Timestamp,
    inference::Inferrer,
    labels::Image,
    pipeline::processes::address_space::AddressSpace,
    runtimes::{FramePointers, ManagedProcess, Runtime, Stack, Symbolized},
    sampler::{Pid, System, UserStack, WalkEnd},
    tally::Frame,
};

/// How many frames a miss is expected to add.
const USUAL_FRAMES: usize = 40;

/// A user stack on its way to being frames.
pub(super) struct Walk {
    stack: UserStack,
    /// The mappings at the time of the sample.
    space: AddressSpace,
    pids: [Pid; 2],
    time: Timestamp,
    generated: GeneratedFrames,
    managed: Option<ManagedFrames>,
    /// How it has ended, while it waits for names.
    halt: Option<Halt>,
    symbolized: Vec<(usize, Symbolized)>,
    /// Leaf first.
    pub frames: Vec<Frame>,
}

impl Walk {
    pub(super) fn new(
        mut stack: UserStack,
        space: AddressSpace,
        pids: [Pid; 2],
        thread: u32,
        time: Timestamp,
        managed: Option<Rc<ManagedProcess>>,
    ) -> Self {
        let room = if matches!(stack.end, WalkEnd::Missed(_)) { USUAL_FRAMES } else { 1 };
        stack.frames.reserve_exact(room - 1);
        let frames = Vec::with_capacity(stack.frames.len() + room);
        let managed = managed
            .map(|it| ManagedFrames::new(it, std::mem::take(&mut stack.managed), thread, time));
        let generated = GeneratedFrames::ByFramePointer;
        Self {
            frames,
            stack,
            space,
            pids,
            time,
            generated,
            managed,
            halt: None,
            symbolized: Vec::new(),
        }
    }

    /// Has the walk use inferred rules, not frame pointers. Says whether it may meet generated code.
    pub(super) fn infer_rules(&mut self, inferrer: &Inferrer) -> bool {
        let WalkEnd::Missed(miss) = &self.stack.end else { return false };
        if self.stack.interpreted.as_ref().is_some_and(|it| it.jit.is_for(false)) {
            return false;
        }
        let leaf = self.stack.leaf.take().filter(|_| self.stack.frames.is_empty());
        let request = inference_request::build(miss, leaf.as_deref(), &self.space, self.time);
        let slot = request.and_then(|it| inferrer.submit(self.pids[0], self.stack.incarnation, it));
        let is_submitted = slot.is_some();
        self.generated = GeneratedFrames::ByInferredRules(slot);
        is_submitted
    }

    pub(super) fn missed(&self) -> bool {
        matches!(self.stack.end, WalkEnd::Missed(_))
    }

    pub(super) fn has_ended(&self) -> bool {
        self.halt.is_some()
    }

    pub(super) fn bytes(&self) -> usize {
        let copy = if let WalkEnd::Missed(miss) = &self.stack.end { miss.stack.bytes() } else { 0 };
        let interpreted = self
            .stack
            .interpreted
            .as_ref()
            .map_or(0, |it| it.words.len() + it.stack_pointers.len());
        copy + interpreted * size_of::<u64>()
            + self.managed.as_ref().map_or(0, ManagedFrames::bytes)
            + self.frames.capacity() * (size_of::<Frame>() + size_of::<RuntimeAddress>())
    }

    pub(super) fn resume(&mut self, context: &mut Context) -> Halt {
        let halt = self.halt.unwrap_or_else(|| self.unwind(context));
        self.halt = Some(halt).filter(|&halt| halt != Halt::Waiting);
        // Also while the walk waits, since the process may end.
        match self.managed.as_ref().map(|managed| managed.symbolize(context.may_wait)) {
            Some(None) => return Halt::Waiting,
            Some(Some(symbolized)) if halt != Halt::Waiting => self.symbolized = symbolized,
            _ => {}
        }
        halt
    }

    fn unwind(&mut self, context: &mut Context) -> Halt {
        let is_managed = |walk: &Self| {
            walk.managed.as_ref().is_some_and(|it| it.has(walk.frames.len().wrapping_sub(1)))
        };
        let halt = match self.advance(context) {
            Halt::Waiting => return Halt::Waiting,
            // The generated code had no valid frame pointer, or no rule.
            Halt::Truncated(Truncation::Step(_) | Truncation::UnknownCode)
                if self.frames.last().is_some_and(Frame::is_jit_marker) || is_managed(self) =>
            {
                Halt::Truncated(Truncation::GeneratedCode)
            }
            halt => halt,
        };
        if self.repair_leaf(context) { halt } else { Halt::Truncated(Truncation::GeneratedCode) }
    }

    /// Inserts the caller of a generated leaf that had no frame. Says whether the other frames are valid.
    fn repair_leaf(&mut self, context: &mut Context) -> bool {
        let is_generated = self.frames.first().is_some_and(Frame::is_jit_marker);
        let call = match self.stack.leaf.as_deref().filter(|_| is_generated).map(Leaf::step) {
            Some(LeafStep::Fails) => return false,
            Some(LeafStep::Skips(call)) => call,
            Some(LeafStep::FindsCaller) | None => return true,
        };
        // If that is no code, the instructions were misread.
        let Some(region) = self.space.find(call) else { return true };
        let mut caller = Vec::new();
        let mut frames = Frames {
            space: &self.space,
            pids: &self.pids,
            generated: &self.generated,
            list: &mut caller,
            context,
        };
        // The step was in fact made from the caller's frame, which takes a frame pointer there.
        let keeps_one =
            |rule: Rule| matches!(rule.action(), Action::Offset { base: Register::BP, .. });
        let holds = frames.push(call, None).is_ok()
            && (region.mapping.file.is_none() || frames.rule_at(call).is_some_and(keeps_one));
        if holds {
            self.frames.insert(1, caller.remove(0));
            self.stack.frames.insert(1, call);
            self.managed.iter_mut().for_each(ManagedFrames::deepen);
            let pointers = self.stack.interpreted.as_mut().map(|it| &mut it.stack_pointers);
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
        // Frame pointers that lead nowhere, or that the code does not keep, cannot be trusted to give the caller.
        let generated = self.frames.iter().position(Frame::is_jit_marker);
        if let Some(first) = generated
            && match FramePointers::of(runtimes, image) {
                FramePointers::Kept => halt == Halt::Truncated(Truncation::GeneratedCode),
                FramePointers::InDoubt | FramePointers::Omitted => true,
                FramePointers::Unknown => false,
            }
        {
            self.frames.truncate(first + 1);
            halt = Halt::Truncated(Truncation::GeneratedCode);
        }
        self.symbolized.retain(|&(depth, _)| depth < self.frames.len());
        let is_named = |(_, it): &(_, Symbolized)| !it.frames.iter().any(Frame::is_jit_marker);
        let are_managed_named =
            (!self.symbolized.is_empty()).then(|| self.symbolized.iter().all(is_named));
        if are_managed_named.is_some()
            && managed::expand(&mut self.frames, &mut self.stack, &self.symbolized)
        {
            halt = Halt::Truncated(Truncation::GeneratedCode);
        }
        let has_generated_code = generated.is_some() || are_managed_named == Some(false);
        let mut stack = Stack {
            image,
            time: self.time,
            addresses: &self.stack.frames[..self.frames.len()],
            frames: &mut self.frames,
            interpreted: self.stack.interpreted.as_deref(),
            has_generated_code,
            are_managed_named,
            is_whole: halt == Halt::Root,
        };
        for runtime in &mut *runtimes {
            runtime.refine(system, &mut stack);
        }
        for runtime in runtimes.iter_mut().filter(|_| has_generated_code) {
            runtime.finish(&mut stack);
        }
        if halt == Halt::Root && !stack.is_whole {
            Halt::Truncated(Truncation::Interpreter)
        } else {
            halt
        }
    }

    fn advance(&mut self, context: &mut Context) -> Halt {
        let mut frames = Frames {
            space: &self.space,
            pids: &self.pids,
            generated: &self.generated,
            list: &mut self.frames,
            context,
        };
        while let Some(&address) = self.stack.frames.get(frames.list.len()) {
            if let Some(managed) = self.managed.as_ref().filter(|it| it.has(frames.list.len())) {
                frames.list.push(managed.placeholder());
                continue;
            }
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
            // A sampler without rules cannot tell a root from a broken chain of frame pointers.
            WalkEnd::Stopped(Stop::NoProgress)
                if (self.stack.frames.last().and_then(|&last| frames.rule_at(last)))
                    .is_some_and(|rule| rule.action() == Action::Root) =>
            {
                Halt::Root
            }
            WalkEnd::Stopped(stop) => halt_for(*stop),
            WalkEnd::DepthLimit => Halt::Truncated(Truncation::DepthLimit),
            WalkEnd::Missed(miss) => {
                let mut previous = None;
                let interpreted =
                    self.stack.interpreted.as_deref().filter(|_| self.managed.is_none());
                let mut jit = interpreted.and_then(InterpreterJit::of);
                let mut record = |address, stack_pointer| {
                    self.stack.frames.push(address);
                    if let Some(interpreted) = &mut self.stack.interpreted {
                        interpreted.stack_pointers.push(stack_pointer);
                    }
                };
                loop {
                    let now = frames.context.now;
                    let crossed = jit
                        .as_mut()
                        .map(|it| it.cross(&mut miss.cursor, &miss.stack, &self.space, now));
                    let (pc, sp) = (miss.cursor.pc().instruction(), miss.cursor.stack_pointer());
                    match crossed {
                        Some(JitStep::Root) => break Halt::Root,
                        Some(JitStep::Lost) => {
                            break frames.push(pc, None).err().unwrap_or_else(|| {
                                record(pc, sp);
                                Halt::Truncated(Truncation::GeneratedCode)
                            });
                        }
                        _ => {}
                    }
                    let (depth, may_wait) = (frames.list.len(), frames.context.may_wait);
                    let halt = if let Some(managed) = &mut self.managed
                        && let Some(progress) =
                            managed.walk(miss, depth, frames.place_of(pc), &self.space, may_wait)
                    {
                        for frame in progress.frames {
                            frames.list.push(managed.placeholder());
                            record(frame.address, frame.stack_pointer);
                        }
                        previous = None;
                        progress.halt
                    } else {
                        let stepped = frames.step(&mut miss.cursor, &miss.stack, &mut previous);
                        if frames.list.len() > depth {
                            record(pc, sp);
                        }
                        stepped.err()
                    };
                    if let Some(halt) = halt {
                        break halt;
                    }
                }
            }
        }
    }
}
