//! The step on x86, where a call pushes its return address.

use super::{Cursor, Stop, add, goroutine_stack_pointer};
use crate::{Action, CodeAddress, Register, Rule, RuntimeAddress, Saved};

impl Cursor {
    #[inline]
    pub(super) fn step_x86(
        &mut self,
        rule: Rule,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Result<(), Stop> {
        let sp = self.stack_pointer();
        let mut return_address = None;
        let mut may_switch_stacks = false;
        // A tick finds its own code out of the cache, so the usual path should lie in one piece.
        if !matches!(rule.action(), Action::Offset { .. }) {
            core::hint::cold_path();
        }
        let cfa = match rule.action() {
            Action::Missing => return Err(Stop::NoRule),
            Action::Unsupported => return Err(Stop::UnsupportedRule),
            // The byte before a planted address can be another function's `ret`.
            Action::PlantedRoot if self.pc_is_return == 0 => return Err(Stop::NoRule),
            Action::Root | Action::PlantedRoot => return Err(Stop::Root),
            Action::Signal { offset } => return self.leave_signal_frame(add(sp, offset), read),
            Action::Clone { .. } if self.get(Register::AX)? == 0 => return Err(Stop::Root),
            Action::Clone { offset } | Action::Injected { offset } => add(sp, offset),
            Action::Goroutine { slot, offset } => {
                may_switch_stacks = true;
                let depth = add(sp, slot.into());
                let saved = goroutine_stack_pointer(depth, add(depth, 8), read);
                add(saved.ok_or(Stop::UnreadableStack)?, offset)
            }
            Action::Offset { base, offset } => {
                may_switch_stacks = base != Register::SP;
                add(self.get(base)?, offset)
            }
            Action::Load { base, offset, addend } => {
                may_switch_stacks = true;
                let loaded = read(add(self.get(base)?, offset)).ok_or(Stop::UnreadableStack)?;
                loaded.wrapping_add(addend.into())
            }
            Action::LoadIndexed { index, offset } => {
                let slot = add(sp, offset).wrapping_add(self.get(index)? << 3);
                read(slot).ok_or(Stop::UnreadableStack)?.wrapping_add(8)
            }
            Action::ReturnInRegister { holder, offset } => {
                return_address = Some(self.get(holder)?);
                add(sp, offset)
            }
        };
        let return_address = match return_address {
            Some(address) => address,
            None if cfa == sp || (cfa < sp && !may_switch_stacks) => return Err(Stop::NoProgress),
            None => read(self.words_from(cfa, -1)).ok_or(Stop::UnreadableStack)?,
        };
        // `bx` may be found through `bp`, so it goes first.
        self.restore(Register::BX, rule.bx(), cfa, read);
        self.restore(Register::BP, rule.bp(), cfa, read);
        self.known &= 1 << Register::BX.index() | 1 << Register::BP.index();
        self.set(Register::SP, cfa);
        self.set_pc(match rule.action() {
            Action::Injected { .. } => CodeAddress::Interrupted(RuntimeAddress(return_address)),
            _ => CodeAddress::Return(RuntimeAddress(return_address)),
        });
        Ok(())
    }

    /// A register that cannot be restored matters only if a later rule needs it.
    #[inline]
    fn restore(
        &mut self,
        register: Register,
        saved: Saved,
        cfa: u64,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) {
        let slot = match saved {
            Saved::Unchanged => return,
            Saved::Lost | Saved::AboveBase(_) => None,
            Saved::BelowCfa(words) => Some((cfa, words)),
            Saved::BelowFramePointer(words) => self.get(Register::BP).ok().map(|bp| (bp, words)),
        };
        match slot.and_then(|(base, words)| read(self.words_from(base, -i64::from(words)))) {
            Some(value) => self.set(register, value),
            None => self.known &= !(1 << register.index()),
        }
    }
}
