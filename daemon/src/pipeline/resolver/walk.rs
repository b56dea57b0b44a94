//! Turns a user stack's runtime addresses into frames, and walks on where the sampler missed.

use std::sync::Arc;

use profd_unwind::{Action, Leaf, LeafStep, Register, Rule, RuntimeAddress, Stop};

use super::{
    frames::{Context, Frames, GeneratedFrames, Halt, halt_for},
    inference_request,
    quality::Truncation,
};
use crate::{
    clock::Timestamp,
    inference::Inferrer,
    labels::Image,
    pipeline::processes::address_space::AddressSpace,
    runtimes::{FramePointers, Runtime, Stack},
    sampler::{Miss, Pid, System, UserStack, WalkEnd},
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
    /// Leaf first.
    pub frames: Vec<Frame>,
}

impl Walk {
    pub(super) fn new(
        mut stack: UserStack,
        space: AddressSpace,
        pids: [Pid; 2],
        time: Timestamp,
    ) -> Self {
        let room = if matches!(stack.end, WalkEnd::Missed(_)) { USUAL_FRAMES } else { 1 };
        stack.frames.reserve_exact(room - 1);
        let frames = Vec::with_capacity(stack.frames.len() + room);
        Self { frames, stack, space, pids, time, generated: GeneratedFrames::ByFramePointer }
    }

    /// Has the walk use inferred rules, not frame pointers. Says whether it may meet generated code.
    pub(super) fn infer_rules(&mut self, inferrer: &Inferrer) -> bool {
        let WalkEnd::Missed(miss) = &self.stack.end else { return false };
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

    pub(super) fn bytes(&self) -> usize {
        let copy = if let WalkEnd::Missed(miss) = &self.stack.end { miss.stack.bytes() } else { 0 };
        let interpreted = self
            .stack
            .interpreted
            .as_ref()
            .map_or(0, |it| it.words.len() + it.stack_pointers.len());
        copy + interpreted * size_of::<u64>()
            + self.frames.capacity() * (size_of::<Frame>() + size_of::<RuntimeAddress>())
    }

    pub(super) fn resume(&mut self, context: &mut Context) -> Halt {
        let halt = match self.advance(context) {
            Halt::Waiting => return Halt::Waiting,
            // The generated code had no valid frame pointer, or no rule.
            Halt::Truncated(Truncation::Step(_) | Truncation::UnknownCode)
                if self.frames.last().is_some_and(Frame::is_jit_marker) =>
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
        let mut stack = Stack {
            image,
            time: self.time,
            addresses: &self.stack.frames[..self.frames.len()],
            frames: &mut self.frames,
            interpreted: self.stack.interpreted.as_deref(),
            has_generated_code: generated.is_some(),
            is_whole: halt == Halt::Root,
        };
        for runtime in &mut *runtimes {
            runtime.refine(system, &mut stack);
        }
        for runtime in runtimes.iter_mut().filter(|_| generated.is_some()) {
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
                let Miss { cursor, stack } = &mut **miss;
                let mut previous = None;
                loop {
                    let (pc, sp) = (cursor.pc(), cursor.stack_pointer());
                    let stepped = frames.step(cursor, stack, &mut previous);
                    if frames.list.len() > self.stack.frames.len() {
                        self.stack.frames.push(pc.instruction());
                        if let Some(interpreted) = &mut self.stack.interpreted {
                            interpreted.stack_pointers.push(sp);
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
