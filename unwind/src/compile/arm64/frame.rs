//! What is known of a function's frame before one instruction, and what the instruction does to it.

use super::instruction::{Effect, FRAME_POINTER, LINK, Number, SP, Transfer};
use crate::{Action, Register, Rule, Saved};

/// A call may change x0 to x18, and the link register.
const CHANGED_BY_CALLS: u32 = 0x7_ffff | 1 << LINK;
/// The registers whose first values the caller needs back.
const RESTORED: [Number; 2] = [FRAME_POINTER, LINK];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Value {
    Unknown,
    Constant(i32),
    /// CFA + this
    Stack(i32),
    /// What one of [`RESTORED`] held when the function was entered.
    Original(u8),
    /// The link register, when the function's own return address has to come from the stack.
    Spent,
}

impl Value {
    fn plus(self, amount: i32) -> Self {
        let sum = match self {
            _ if amount == 0 => Some(self),
            Self::Constant(value) => value.checked_add(amount).map(Self::Constant),
            Self::Stack(offset) => offset.checked_add(amount).map(Self::Stack),
            _ => None,
        };
        sum.unwrap_or(Self::Unknown)
    }

    fn stack_offset(self) -> Option<i32> {
        if let Self::Stack(offset) = self { Some(offset) } else { None }
    }

    fn original(register: Number) -> Self {
        u8::try_from(register).map_or(Self::Unknown, Self::Original)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Frame {
    values: [Value; 32],
    /// Where each of [`RESTORED`] is saved, from the CFA.
    slots: [Option<i32>; 2],
}

impl Frame {
    /// The frame that a call has just made.
    pub(super) fn at_entry() -> Self {
        let mut values = [Value::Unknown; 32];
        values[SP] = Value::Stack(0);
        for register in RESTORED {
            values[register] = Value::original(register);
        }
        Self { values, slots: [None; 2] }
    }

    /// The bytes between the stack pointer and the CFA. Not known after `alloca` or realignment.
    pub(super) fn size(&self) -> Option<i32> {
        self.depth(SP)
    }

    pub(super) fn has_saved_link(&self) -> bool {
        self.slots[1].is_some()
    }

    pub(super) fn rule(&self) -> Rule {
        let (base, offset) = match (self.size(), self.depth(FRAME_POINTER)) {
            (Some(size), _) => (Register::SP, size),
            (None, Some(depth)) => (Register::BP, depth),
            (None, None) => return Rule::MISSING,
        };
        let [frame_pointer, link] = [0, 1].map(|index| match self.slots[index] {
            Some(slot) if !self.is_spare(index) => Saved::in_frame(slot.into(), offset),
            _ if self.holds_original(index) => Saved::Unchanged,
            _ => Saved::Lost,
        });
        if link == Saved::Lost {
            return Rule::MISSING;
        }
        Rule::new(Action::Offset { base, offset }, frame_pointer, link)
    }

    /// Whether x29 and the link register are as they were at the entry.
    pub(super) fn holds_both_originals(&self) -> bool {
        self.holds_original(0) && self.holds_original(1)
    }

    /// For code whose callees may pop their arguments, so that only the frame pointer is sure.
    pub(super) fn rule_by_frame_pointer(mut self) -> Rule {
        if self.depth(FRAME_POINTER).is_some() {
            self.values[SP] = Value::Unknown;
        }
        self.rule()
    }

    /// Whether `rule` finds the same CFA. `None` if there is no telling.
    pub(super) fn agrees_with(&self, rule: Rule) -> Option<bool> {
        match rule.action() {
            Action::Offset { base: Register::SP, offset } => Some(self.size()? == offset),
            Action::Offset { base: Register::BP, offset } => {
                Some(self.depth(FRAME_POINTER) == Some(offset))
            }
            _ => None,
        }
    }

    /// What holds on both of two paths to one instruction.
    pub(super) fn meet(mut self, other: &Self) -> Self {
        for (value, other) in self.values.iter_mut().zip(other.values) {
            if *value != other {
                *value = Value::Unknown;
            }
        }
        self.slots = [0, 1].map(|n| self.slots[n].filter(|&slot| Some(slot) == other.slots[n]));
        self
    }

    /// Whether anything leads to the CFA.
    pub(super) fn is_anchored(&self) -> bool {
        self.size().or(self.depth(FRAME_POINTER)).is_some()
    }

    /// The frame after a call, or in a case of a `switch`.
    pub(super) fn resumed(mut self) -> Self {
        self.overwrite(CHANGED_BY_CALLS);
        self.values[LINK] = Value::Spent;
        self
    }

    /// `None` if this must be another function's prologue, or more is popped than was pushed.
    pub(super) fn after(mut self, effect: Effect) -> Option<Self> {
        let size_before = self.size();
        match effect {
            Effect::Overwrite(registers) => self.overwrite(registers),
            Effect::Set { target, value } => self.values[target] = Value::Constant(value),
            Effect::Add { target, source, amount } => {
                self.values[target] = self.values[source].plus(amount);
            }
            Effect::AddRegister { target, source, other, sign } => {
                self.values[target] = match self.values[other] {
                    Value::Constant(amount) => self.values[source].plus(amount.wrapping_mul(sign)),
                    _ => Value::Unknown,
                };
            }
            Effect::Transfer(transfer) => self.transfer(transfer)?,
        }
        if self.size() < size_before {
            self.slots = [0, 1].map(|index| self.slots[index].filter(|_| !self.is_spare(index)));
        }
        self.size().is_none_or(|size| size >= 0).then_some(self)
    }

    fn transfer(&mut self, transfer: Transfer) -> Option<()> {
        let base = self.values[transfer.base];
        for (register, distance) in transfer.registers.into_iter().zip([0, 8]) {
            let Some(register) = register else { continue };
            let slot = base.plus(transfer.offset + distance).stack_offset();
            let slot = slot.filter(|_| transfer.is_whole);
            if transfer.is_load {
                let index = self.slots.iter().position(|&saved| saved.is_some() && saved == slot);
                self.values[register] =
                    index.map_or(Value::Unknown, |index| Value::original(RESTORED[index]));
            } else if register == LINK && slot.is_some() && self.values[LINK] == Value::Spent {
                return None;
            } else if let Some(index) =
                RESTORED.iter().position(|&it| self.values[register] == Value::original(it))
            {
                self.slots[index] = self.slots[index].or(slot);
            }
        }
        if transfer.advance != 0 {
            self.values[transfer.base] = base.plus(transfer.advance);
        }
        Some(())
    }

    fn overwrite(&mut self, registers: u32) {
        for (number, value) in self.values.iter_mut().enumerate() {
            if registers >> number & 1 == 1 {
                *value = Value::Unknown;
            }
        }
    }

    fn holds_original(&self, index: usize) -> bool {
        self.values[RESTORED[index]] == Value::original(RESTORED[index])
    }

    /// Whether a slot lies below the stack pointer, while its register still has the value.
    fn is_spare(&self, index: usize) -> bool {
        let is_below = self.slots[index].zip(self.size()).is_some_and(|(slot, size)| slot < -size);
        is_below && self.holds_original(index)
    }

    fn depth(&self, register: Number) -> Option<i32> {
        self.values[register].stack_offset()?.checked_neg()
    }
}
