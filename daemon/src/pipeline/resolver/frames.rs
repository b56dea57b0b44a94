//! Turns one runtime address into a frame, and steps from it to its caller.

use std::rc::Rc;

use profd_profile::FrameKind;
use profd_unwind::{
    CodeAddress, Cursor, InferredRule, LinkAddress, MAX_FRAMES, Rule, RuntimeAddress, Stop,
};

use super::quality::Truncation;
use crate::{
    binaries::Priority,
    clock::Timestamp,
    inference::ResponseSlot,
    pipeline::{
        files::{CodeFile, Files, UnwindInfo},
        processes::address_space::{self, AddressSpace, Mapping, Region},
    },
    sampler::{FileMapping, Pid, Sampler, StackCopy},
    tally::{Frame, Marker},
};

/// What a walk needs from the rest of the pipeline.
pub(super) struct Context<'a> {
    pub sampler: &'a mut dyn Sampler,
    pub files: &'a mut Files,
    pub now: Timestamp,
    /// If not, a binary that is still being indexed ends the stack.
    pub may_wait: bool,
}

impl Context<'_> {
    /// The file behind a mapping of the process `pids[0]`.
    pub(super) fn code(
        &mut self,
        pids: &[Pid],
        mapping: &Mapping,
        file: &FileMapping,
        priority: Priority,
    ) -> Rc<CodeFile> {
        let mut slot = mapping.code.borrow_mut();
        if slot.take_if(|code| code.is_due_for_retry(self.now)).is_some() {
            // It has been told that there are no rules here.
            self.sampler.unload_mappings(pids[0]);
        }
        let code = slot.get_or_insert_with(|| {
            self.files.find(self.sampler.system(), pids, file, priority, self.now)
        });
        self.files.touch(self.sampler.system(), pids, file, code, self.now);
        code.clone()
    }
}

/// Why a walk does not go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Halt {
    /// It waits for an unwind table or for inferred rules, and can be resumed.
    Waiting,
    Root,
    Truncated(Truncation),
}

/// How a walk leaves frames in generated code.
pub(super) enum GeneratedFrames {
    ByFramePointer,
    /// `None` if no rules are going to come.
    ByInferredRules(Option<ResponseSlot>),
}

/// What kind of code a frame is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Generated,
    /// A binary, where its rule [is interpreted](Rule::is_interpreted).
    Interpreter,
    Native,
}

pub(super) fn halt_for(stop: Stop) -> Halt {
    if stop == Stop::Root { Halt::Root } else { Halt::Truncated(Truncation::Step(stop)) }
}

fn step_on_copy(cursor: &mut Cursor, rule: Rule, stack: &StackCopy) -> Result<(), Halt> {
    let word = cursor.word_size();
    cursor.step(rule, &mut |address| stack.read(address, word)).map_err(|stop| match stop {
        Stop::UnreadableStack if stack.over_budget => Halt::Truncated(Truncation::OverBudget),
        Stop::UnreadableStack => Halt::Truncated(Truncation::BeyondCopy),
        stop => halt_for(stop),
    })
}

pub(super) struct Frames<'a, 'b> {
    pub space: &'a AddressSpace,
    pub pids: &'a [Pid],
    pub generated: &'a GeneratedFrames,
    pub list: &'a mut Vec<Frame>,
    pub context: &'a mut Context<'b>,
}

impl Frames<'_, '_> {
    /// `previous` is the frame before, which spares a recursion its lookups.
    pub(super) fn step(
        &mut self,
        cursor: &mut Cursor,
        stack: &StackCopy,
        previous: &mut Option<(CodeAddress, Rule)>,
    ) -> Result<(), Halt> {
        if self.list.len() >= MAX_FRAMES {
            return Err(Halt::Truncated(Truncation::DepthLimit));
        }
        if let GeneratedFrames::ByInferredRules(slot) = self.generated
            && let Some(region) = self.space.find(cursor.pc().instruction())
            && region.mapping.file.is_none()
        {
            region.mapping.last_hit.set(self.context.now);
            *previous = None;
            return self.step_by_inference(cursor, stack, slot.as_ref());
        }
        let rule = match *previous {
            Some((pc, rule)) if pc == cursor.pc() => {
                self.list.extend_from_within(self.list.len() - 1..);
                rule
            }
            _ => self.push(cursor.pc().instruction(), Some(cursor))?,
        };
        *previous = Some((cursor.pc(), rule));
        step_on_copy(cursor, rule, stack)
    }

    fn step_by_inference(
        &mut self,
        cursor: &mut Cursor,
        stack: &StackCopy,
        slot: Option<&ResponseSlot>,
    ) -> Result<(), Halt> {
        const UNPROVEN: Halt = Halt::Truncated(Truncation::GeneratedCode);
        let response = slot.map(|slot| slot.get());
        if matches!(response, Some(None)) && self.context.may_wait {
            return Err(Halt::Waiting);
        }
        self.list.push(Frame::Marker(Marker::Jit(FrameKind::Jit)));
        let response =
            response.ok_or(UNPROVEN)?.ok_or(Halt::Truncated(Truncation::RulesTooLate))?;
        let inference = response.rule_at(cursor.pc()).ok_or(UNPROVEN)?;
        let stepped = step_on_copy(cursor, inference.rule.rule, stack);
        if stepped.is_ok() && !response.may_return_to(cursor.pc()) {
            return Err(UNPROVEN);
        }
        // A missing rule spares later samples their copies too.
        if stepped.is_ok() || inference.rule == InferredRule::MISSING {
            self.context.sampler.load_inferred_rule(self.pids[0], inference);
        }
        inference.rule.adjust(cursor);
        stepped
    }

    /// Adds the frame that executes `address`. With its `cursor`, also gives and loads its rule.
    pub(super) fn push(
        &mut self,
        address: RuntimeAddress,
        cursor: Option<&Cursor>,
    ) -> Result<Rule, Halt> {
        let Some(region) = self.space.find(address) else { return Err(self.unknown()) };
        region.mapping.last_hit.set(self.context.now);
        let Some(file) = &region.mapping.file else {
            self.list.push(Frame::Marker(Marker::Jit(FrameKind::Jit)));
            return Ok(cursor.map_or(Rule::MISSING, Cursor::frame_pointer_rule));
        };
        let code = self.context.code(self.pids, &region.mapping, file, Priority::Normal);
        let Context { may_wait, now, .. } = *self.context;
        let reason = match code.unwind_info() {
            UnwindInfo::Pending if may_wait && code.is_worth_waiting_for(now) => {
                return Err(Halt::Waiting);
            }
            UnwindInfo::Pending if code.binary.is_stalled() => Truncation::StalledMount,
            UnwindInfo::Pending => Truncation::RulesTooLate,
            UnwindInfo::Failed => Truncation::UnreadableFile,
            UnwindInfo::Ready(module) => {
                let Some(mut link) = address_space::link_address(file, module, address) else {
                    return Err(self.unknown());
                };
                let mut rule = Rule::MISSING;
                if let Some(cursor) = cursor {
                    rule = module.unwind_table().rule_at(link);
                    self.context.sampler.load_rules(module, link);
                    link.0 += rule.frame_address(cursor.pc()).0 - address.0;
                }
                self.list.push(Frame::Code(code.binary.clone(), link));
                return Ok(rule);
            }
        };
        let offset = address_space::file_offset(file, address).unwrap_or_default();
        self.list.push(Frame::Code(code.by_offset(), LinkAddress(offset.0)));
        Err(Halt::Truncated(reason))
    }

    /// Adds the first of `callers` for as long as they lie in the segment of the last frame, which
    /// executes `address`. Most do, and then need no lookups.
    pub(super) fn push_neighbours(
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
        let UnwindInfo::Ready(module) = code.unwind_info() else { return None };
        let mut segments = address_space::segments(region.mapping.file.as_ref()?, module);
        let (segment, first) = segments.find(|(range, _)| range.contains(&address))?;
        let both = segment.start.max(region.range.start)..segment.end.min(region.range.end);
        let near = &callers[..callers.iter().take_while(|it| both.contains(it)).count()];
        let link = |address: &RuntimeAddress| LinkAddress(first.0 + (address.0 - segment.start.0));
        self.list
            .extend(near.iter().map(|address| Frame::Code(code.binary.clone(), link(address))));
        Some(())
    }

    /// Native until its binary has been indexed. An interpreter's rule is loaded, as a step would do.
    pub(super) fn place_of(&mut self, address: RuntimeAddress) -> Place {
        let Some(Region { mapping, .. }) = self.space.find(address) else { return Place::Native };
        let Some(file) = &mapping.file else {
            mapping.last_hit.set(self.context.now);
            return Place::Generated;
        };
        let code = self.context.code(self.pids, mapping, file, Priority::Normal);
        if let UnwindInfo::Ready(module) = code.unwind_info()
            && let Some(link) = address_space::link_address(file, module, address)
            && module.unwind_table().rule_at(link).is_interpreted()
        {
            mapping.last_hit.set(self.context.now);
            self.context.sampler.load_rules(module, link);
            return Place::Interpreter;
        }
        Place::Native
    }

    pub(super) fn rule_at(&self, address: RuntimeAddress) -> Option<Rule> {
        let mapping = &self.space.find(address)?.mapping;
        let code = mapping.code.borrow();
        let UnwindInfo::Ready(module) = code.as_ref()?.unwind_info() else { return None };
        let link = address_space::link_address(mapping.file.as_ref()?, module, address)?;
        Some(module.unwind_table().rule_at(link))
    }

    /// A leaf was surely executing there. Any other such address may be no caller at all.
    fn unknown(&mut self) -> Halt {
        if self.list.is_empty() {
            self.list.push(Frame::Marker(Marker::Unknown(FrameKind::Native)));
        }
        Halt::Truncated(Truncation::UnknownCode)
    }
}
