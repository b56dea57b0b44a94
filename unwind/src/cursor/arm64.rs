//! The step on arm64, where a call leaves its return address in the link register.

use super::{Cursor, Stop, add, goroutine_stack_pointer};
use crate::{Action, CodeAddress, Register, Rule, RuntimeAddress, Saved};

/// What Go's signal handler pushes before it fakes a call: the link register, and padding.
const INJECTED_BYTES: i32 = 16;

/// The two addresses that the slots of saved registers count from.
#[derive(Clone, Copy)]
struct Frame {
    base: u64,
    cfa: u64,
}

impl Cursor {
    #[inline]
    pub(super) fn step_arm64(
        &mut self,
        rule: Rule,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Result<(), Stop> {
        let sp = self.stack_pointer();
        let mut holder = Register::LINK;
        let mut may_switch_stacks = false;
        let (base, offset) = match rule.action() {
            Action::Missing => return Err(Stop::NoRule),
            Action::Unsupported | Action::Load { .. } | Action::LoadIndexed { .. } => {
                return Err(Stop::UnsupportedRule);
            }
            Action::Root | Action::PlantedRoot => return Err(Stop::Root),
            Action::Signal { offset } => return self.leave_signal_frame(add(sp, offset), read),
            Action::Clone { .. } if self.get(Register::AX)? == 0 => return Err(Stop::Root),
            Action::Clone { offset } | Action::Injected { offset } => (sp, offset),
            Action::Goroutine { slot, offset } => {
                may_switch_stacks = true;
                let goroutine = add(sp, slot.into());
                let saved = goroutine_stack_pointer(add(goroutine, 8), goroutine, read);
                (saved.ok_or(Stop::UnreadableStack)?, offset)
            }
            Action::Offset { base, offset } => {
                may_switch_stacks = base != Register::SP;
                (self.get(base)?, offset)
            }
            Action::ReturnInRegister { holder: other, offset } => {
                holder = other;
                (sp, offset)
            }
        };
        let frame = Frame { base, cfa: add(base, offset) };
        // Only one frame in a row can be empty, since its caller's link register is not known.
        let may_be_empty = rule.link() == Saved::Unchanged;
        if (frame.cfa == sp && !may_be_empty) || (frame.cfa < sp && !may_switch_stacks) {
            return Err(Stop::NoProgress);
        }
        let signed = self.callers_value(holder, rule.link(), frame, read)?;
        let address = RuntimeAddress(self.without_signature(signed));
        self.known &= 1 << Register::BP.index();
        match self.callers_value(Register::BP, rule.x29(), frame, read) {
            // musl's `_start` clears both registers, and jumps on without leaving a frame.
            Ok(0) if address.0 == 0 => return Err(Stop::Root),
            Ok(value) => self.set(Register::BP, value),
            Err(_) => self.known = 0,
        }
        if matches!(rule.action(), Action::Injected { .. }) {
            self.set(Register::LINK, read(frame.cfa).ok_or(Stop::UnreadableStack)?);
            self.set(Register::SP, add(frame.cfa, INJECTED_BYTES));
            self.set_pc(CodeAddress::Interrupted(address));
        } else {
            self.set(Register::SP, frame.cfa);
            self.set_pc(CodeAddress::Return(address));
        }
        Ok(())
    }

    #[inline]
    fn callers_value(
        &self,
        register: Register,
        saved: Saved,
        frame: Frame,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Result<u64, Stop> {
        let slot = match saved {
            Saved::Unchanged => return self.get(register),
            Saved::Lost | Saved::BelowFramePointer(_) => return Err(Stop::UnknownRegister),
            Saved::BelowCfa(words) => add(frame.cfa, i32::from(words) * -8),
            Saved::AboveBase(words) => add(frame.base, i32::from(words) * 8),
        };
        read(slot).ok_or(Stop::UnreadableStack)
    }
}
