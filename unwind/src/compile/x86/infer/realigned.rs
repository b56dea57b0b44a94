//! The part of a frame's analysis that follows [copies](super::copies) of the stack pointer.

use iced_x86::{Instruction, InstructionInfo, Mnemonic, OpKind, Register as X86};

use super::{
    copies::Location,
    frame::{Frame, immediate, is_write},
};
use crate::{Action, Register, compile::x86::instruction::operand};

impl Frame {
    /// Whether the distance from the stack pointer to the CFA is not a constant.
    pub(super) fn has_variable_size(&self) -> bool {
        self.sp_depth.is_none() && !self.is_root && !self.has_copied_return_address()
    }

    /// The ways to the CFA of a frame of variable size, the best first. Code spills a copy because
    /// it needs the register, so a slot goes before all.
    pub(super) fn variable_actions(&self) -> impl Iterator<Item = Action> {
        let frame_pointer =
            self.bp_depth.map(|offset| Action::Offset { base: Register::BP, offset });
        (self.copies.actions(Location::is_slot))
            .chain(frame_pointer)
            .chain(self.copies.actions(Location::is_known_in_callers))
            .chain(self.copies.actions(Location::is_preserved_by_calls))
            .chain(self.copies.actions(|_| true))
    }

    /// What holds on both of two paths into a frame of variable size.
    pub(super) fn meet(mut self, other: &Self) -> Self {
        self.bp_depth.take_if(|depth| Some(*depth) != other.bp_depth);
        self.copies.intersect(&other.copies);
        self
    }

    /// Finishes the frame after `instruction`, whose written registers are already forgotten.
    pub(super) fn follow_copies(
        &mut self,
        instruction: &Instruction,
        info: &InstructionInfo,
        before: &Self,
    ) {
        if self.has_copied_return_address() || before.has_copied_return_address() {
            return self.copies.retain(|_| false);
        }
        if before.sp_depth.is_none() {
            self.follow_slots(instruction, info);
        }
        let Some(depth) = before.depth_written_by(instruction) else { return };
        let target = match instruction.mnemonic() {
            Mnemonic::Push => Some(Location::Slot(0)),
            _ if operand(instruction, 0) == X86::RSP => {
                self.sp_depth = self.sp_depth.or(Some(depth));
                return self.copies.move_stack_pointer(None);
            }
            _ => before.location(instruction, 0),
        };
        // Beside a frame pointer, an address in a slot is just one of the program's variables.
        let source = operand(instruction, instruction.op_count().saturating_sub(1));
        let may_spill =
            self.sp_depth.is_none() && (before.bp_depth.is_none() || source == X86::RBP);
        if let Some(target) = target.filter(|it| may_spill || !it.is_slot()) {
            self.copies.add(target, depth);
        }
    }

    fn follow_slots(&mut self, instruction: &Instruction, info: &InstructionInfo) {
        let word = i64::from(self.word.bytes());
        for store in info.used_memory().iter().filter(|it| is_write(it.access())) {
            if store.base().full_register() == X86::RSP && store.index() == X86::None {
                let [a, b, c, d, ..] = store.displacement().to_le_bytes();
                let start = i64::from(i32::from_le_bytes([a, b, c, d]));
                let size = i64::try_from(store.memory_size().size()).unwrap_or(0);
                let overlaps = |slot: i64| start < slot + word && slot < start + size;
                self.copies.retain(|at| !matches!(at, Location::Slot(it) if overlaps(it.into())));
            }
        }
        let moved = match (instruction.mnemonic(), operand(instruction, 0)) {
            (Mnemonic::Add, X86::RSP) => immediate(instruction),
            (Mnemonic::Sub, X86::RSP) => immediate(instruction).and_then(i32::checked_neg),
            (Mnemonic::Lea, X86::RSP) => offset_from(instruction, X86::RSP),
            (Mnemonic::Push, _) => Some(instruction.stack_pointer_increment()),
            (Mnemonic::Leave | Mnemonic::Enter, _) | (_, X86::RSP) => None,
            _ => Some(instruction.stack_pointer_increment()),
        };
        self.copies.move_stack_pointer(moved);
    }

    /// How far below the CFA the result of `instruction` points, if it is a copy.
    fn depth_written_by(&self, instruction: &Instruction) -> Option<i32> {
        let is_variable = self.sp_depth.is_none();
        match instruction.mnemonic() {
            Mnemonic::Mov => self.depth_in(instruction, 1),
            Mnemonic::Push => self.depth_in(instruction, 0),
            Mnemonic::Pop => self.copies.depth(Location::Slot(0)),
            Mnemonic::Lea
                if is_variable || instruction.memory_base().full_register() == X86::RSP =>
            {
                self.depth_through_copies(instruction)
            }
            Mnemonic::Add if is_variable => {
                self.depth_in(instruction, 0)?.checked_sub(immediate(instruction)?)
            }
            _ => None,
        }
    }

    /// How far below the CFA the memory operand lies, whichever copy its address counts from.
    pub(super) fn depth_through_copies(&self, instruction: &Instruction) -> Option<i32> {
        let base = instruction.memory_base().full_register();
        self.depth_in_register(base)?.checked_sub(offset_from(instruction, base)?)
    }

    fn depth_in(&self, instruction: &Instruction, number: u32) -> Option<i32> {
        match instruction.op_kind(number) {
            OpKind::Register if self.is_word(instruction.op_register(number).size()) => {
                self.depth_in_register(operand(instruction, number))
            }
            _ => self.copies.depth(self.location(instruction, number)?),
        }
    }

    fn depth_in_register(&self, register: X86) -> Option<i32> {
        self.depth_of(register).or_else(|| self.copies.depth(Location::of_register(register)?))
    }

    /// An operand that is a whole register, or a whole word on the stack.
    fn location(&self, instruction: &Instruction, number: u32) -> Option<Location> {
        match instruction.op_kind(number) {
            OpKind::Register if self.is_word(instruction.op_register(number).size()) => {
                Location::of_register(operand(instruction, number))
            }
            OpKind::Memory if self.is_word(instruction.memory_size().size()) => {
                Location::of_slot(offset_from(instruction, X86::RSP)?)
            }
            _ => None,
        }
    }

    fn is_word(&self, bytes: usize) -> bool {
        bytes == usize::from(self.word.bytes())
    }
}

/// The `n` of a memory operand `[base + n]`.
fn offset_from(instruction: &Instruction, base: X86) -> Option<i32> {
    (instruction.memory_base().full_register() == base && instruction.memory_index() == X86::None)
        .then(|| instruction.memory_displacement32().cast_signed())
}
