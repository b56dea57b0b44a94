//! What one instruction does to its function's frame.

use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register as X86,
};

use super::copies::{Copies, Location};
use crate::{
    Action, Register, Rule, Saved, WordSize,
    compile::x86::instruction::{is_self_locating, operand},
};

/// A frame's layout before an instruction runs. Depths are in bytes below the CFA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Frame {
    pub word: WordSize,
    /// Unknown after `alloca` or realignment.
    pub sp_depth: Option<i32>,
    /// Known while `bp` is the frame pointer.
    pub bp_depth: Option<i32>,
    bp: Saved,
    bx: Saved,
    /// Set by clearing `bp` without saving it, which is how the ABI marks the outermost frame.
    pub is_root: bool,
    /// A register that holds the CFA, which is how gcc gets back from a realigned frame.
    holder: Option<X86>,
    realigned: Option<Realigned>,
    pub copies: Copies,
}

/// gcc has pushed a copy of the return address on the aligned stack. Depths count from that copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Realigned {
    /// Where the real CFA is saved.
    cfa_depth: Option<i32>,
}

impl Frame {
    /// The frame that a call has just made.
    pub(super) fn at_entry(word: WordSize) -> Self {
        let (bp, bx) = (Saved::Unchanged, Saved::Unchanged);
        let sp_depth = Some(word.bytes().into());
        Self {
            word,
            sp_depth,
            bp_depth: None,
            bp,
            bx,
            is_root: false,
            holder: None,
            realigned: None,
            copies: Copies::default(),
        }
    }

    /// Whether the return address is on top of the stack.
    pub(super) fn is_empty(&self) -> bool {
        self.realigned.is_none() && self.sp_depth == Some(self.word.bytes().into())
    }

    /// Whether more was popped than pushed.
    pub(super) fn is_overdrawn(&self) -> bool {
        !self.is_root && self.sp_depth.is_some_and(|depth| depth < self.word.bytes().into())
    }

    pub(super) fn has_copied_return_address(&self) -> bool {
        self.realigned.is_some()
    }

    pub(super) fn rule(&self) -> Rule {
        let (base, offset) = match (self.bp_depth, self.sp_depth) {
            _ if self.is_root => return Rule::plain(Action::Root),
            _ if self.has_variable_size() => {
                let action = self.variable_actions().next();
                return action.map_or(Rule::MISSING, |it| Rule::new(it, self.bp, self.bx));
            }
            (Some(depth), _) if self.realigned.is_none() => (Register::BP, depth),
            (None, Some(depth)) if self.realigned.is_none() => (Register::SP, depth),
            _ => return self.realigned_rule().unwrap_or(Rule::MISSING),
        };
        Rule::new(Action::Offset { base, offset }, self.bp, self.bx)
    }

    fn realigned_rule(&self) -> Option<Rule> {
        let action = match self.realigned.and_then(|it| it.cfa_depth).zip(self.bp_depth) {
            Some((cfa, bp)) => {
                Action::Load { base: Register::BP, offset: bp.checked_sub(cfa)?, addend: 0 }
            }
            None => Action::Offset { base: general(self.holder?)?, offset: 0 },
        };
        let saved = |register, saved| match (saved, self.slot(self.bp_depth)) {
            (Saved::BelowCfa(words), Some(Saved::BelowCfa(bp))) if words >= bp => {
                Saved::BelowFramePointer(words - bp)
            }
            // Pushed, and about to become the frame pointer.
            (Saved::BelowCfa(_), None) if register == Register::BP => Saved::Unchanged,
            (Saved::BelowCfa(_), _) => Saved::Lost,
            _ => saved,
        };
        Some(Rule::new(action, saved(Register::BP, self.bp), saved(Register::BX, self.bx)))
    }

    /// The frame once `instruction` has run, and any call that it makes has returned.
    pub(super) fn after(
        mut self,
        instruction: &Instruction,
        info: &mut InstructionInfoFactory,
    ) -> Self {
        if matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall) {
            if is_self_locating(instruction) {
                self.grow(self.word.bytes().into());
                self.copies.move_stack_pointer(Some(-i32::from(self.word.bytes())));
            } else {
                self.copies.retain(Location::is_preserved_by_calls);
            }
            // Only a callee that spares the holder can come before it is saved.
            self.holder.take_if(|_| self.realigned != Some(Realigned { cfa_depth: None }));
            return self;
        }
        let (before, info) = (self, info.info(instruction));
        for used in info.used_registers().iter().filter(|it| is_write(it.access())) {
            self.overwrite(used.register().full_register());
        }
        self.follow(instruction, &before);
        self.follow_copies(instruction, info, &before);
        self
    }

    /// Recovers what is known about the registers that `instruction` wrote.
    fn follow(&mut self, instruction: &Instruction, before: &Self) {
        let (target, source) = (operand(instruction, 0), operand(instruction, 1));
        let word = i32::from(self.word.bytes());
        match (instruction.mnemonic(), target) {
            (Mnemonic::Leave, _) => {
                self.sp_depth = before.bp_depth;
                self.pop(X86::RBP, word);
            }
            (Mnemonic::Pop, X86::RSP) => {}
            (Mnemonic::Push, X86::None)
                if before.sp_depth.is_none()
                    && before.depth_from_holder(instruction) == Some(word) =>
            {
                (self.sp_depth, self.realigned) = (Some(word), Some(Realigned { cfa_depth: None }));
            }
            (Mnemonic::Lea, X86::RSP)
                if let Some(depth) = before.depth_from_holder(instruction) =>
            {
                (self.sp_depth, self.realigned) = (Some(depth), None);
            }
            _ if instruction.is_stack_instruction() => {
                self.sp_depth = before.sp_depth;
                match instruction.stack_pointer_increment() {
                    pushed @ ..0 => {
                        self.grow(-pushed);
                        self.save(target, self.sp_depth);
                    }
                    popped => self.pop(target, popped),
                }
            }
            (mnemonic @ (Mnemonic::Sub | Mnemonic::Add), X86::RSP) => {
                if let Some(bytes) = immediate(instruction) {
                    self.sp_depth = before.sp_depth;
                    self.grow(if mnemonic == Mnemonic::Sub { bytes } else { bytes.wrapping_neg() });
                }
            }
            (Mnemonic::Mov, X86::RSP) => self.sp_depth = before.depth_of(source),
            (Mnemonic::Lea, X86::RSP) => self.sp_depth = before.depth_of_memory(instruction),
            (Mnemonic::Lea, _)
                if before.realigned.is_none() && before.depth_of_memory(instruction) == Some(0) =>
            {
                self.holder = Some(target);
            }
            // `bp` holding the address of a local is no frame pointer, but serves as one.
            (Mnemonic::Mov, X86::RBP) => self.bp_depth = before.depth_of(source),
            (Mnemonic::Mov, X86::None) if before.has_variable_size() => {
                self.save(source, before.depth_through_copies(instruction));
            }
            (Mnemonic::Mov, X86::None) => self.save(source, before.depth_of_memory(instruction)),
            (Mnemonic::Mov, _) if before.holds_cfa(before.depth_of_memory(instruction)) => {
                self.holder = Some(target);
            }
            (Mnemonic::Xor, X86::RBP) => {
                self.is_root |= source == X86::RBP && before.bp == Saved::Unchanged;
            }
            _ => {}
        }
    }

    fn overwrite(&mut self, register: X86) {
        match register {
            X86::RSP => self.sp_depth = None,
            X86::RBP => self.bp_depth = None,
            _ => {}
        }
        self.holder.take_if(|holder| *holder == register);
        self.copies.retain(|at| Some(at) != Location::of_register(register));
        if let Some(saved @ Saved::Unchanged) = self.saved_mut(register) {
            *saved = Saved::Lost;
        }
    }

    fn grow(&mut self, bytes: i32) {
        self.sp_depth = self.sp_depth.and_then(|depth| depth.checked_add(bytes));
    }

    fn save(&mut self, register: X86, depth: Option<i32>) {
        if let Some(realigned) = &mut self.realigned
            && self.holder == Some(register)
        {
            realigned.cfa_depth = realigned.cfa_depth.or(depth);
        }
        let slot = self.slot(depth);
        if let (Some(saved @ Saved::Unchanged), Some(slot)) = (self.saved_mut(register), slot) {
            *saved = slot;
        }
    }

    fn pop(&mut self, register: X86, bytes: i32) {
        if self.holds_cfa(self.sp_depth) {
            self.holder = Some(register);
        }
        let top = self.slot(self.sp_depth);
        if let Some(saved) = self.saved_mut(register).filter(|saved| Some(**saved) == top) {
            *saved = Saved::Unchanged;
        }
        self.grow(-bytes);
    }

    fn slot(&self, depth: Option<i32>) -> Option<Saved> {
        u8::try_from(depth? / i32::from(self.word.bytes())).ok().map(Saved::BelowCfa)
    }

    fn saved_mut(&mut self, register: X86) -> Option<&mut Saved> {
        match register {
            X86::RBP => Some(&mut self.bp),
            X86::RBX => Some(&mut self.bx),
            _ => None,
        }
    }

    pub(super) fn depth_of(&self, register: X86) -> Option<i32> {
        match register {
            X86::RSP => self.sp_depth,
            X86::RBP => self.bp_depth,
            _ => None,
        }
    }

    fn holds_cfa(&self, depth: Option<i32>) -> bool {
        depth.is_some() && self.realigned.is_some_and(|it| it.cfa_depth == depth)
    }

    fn depth_from_holder(&self, instruction: &Instruction) -> Option<i32> {
        let is_based = self.holder? == instruction.memory_base().full_register()
            && instruction.memory_index() == X86::None;
        instruction.memory_displacement32().cast_signed().checked_neg().filter(|_| is_based)
    }

    fn depth_of_memory(&self, instruction: &Instruction) -> Option<i32> {
        let base = self.depth_of(instruction.memory_base().full_register())?;
        let displacement = instruction.memory_displacement32().cast_signed();
        base.checked_sub(displacement).filter(|_| instruction.memory_index() == X86::None)
    }
}

/// The registers that gcc picks to hold the CFA.
fn general(register: X86) -> Option<Register> {
    match register {
        X86::RCX => Some(Register::CX),
        X86::RDI => Some(Register::DI),
        X86::R10 => Some(Register::from_bits(2)),
        X86::R13 => Some(Register::from_bits(5)),
        _ => None,
    }
}

pub(super) fn is_write(access: OpAccess) -> bool {
    !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::None | OpAccess::NoMemAccess)
}

pub(super) fn immediate(instruction: &Instruction) -> Option<i32> {
    let [a, b, c, d, ..] = instruction.try_immediate(1).ok()?.to_le_bytes();
    Some(i32::from_le_bytes([a, b, c, d]))
}
