//! The one unwind step.
//!
//! This code also runs in eBPF, so it cannot panic, and its arithmetic wraps. Nor should an
//! `Option` live across a read: the verifier refuses to let a `None`'s unset payload be spilled.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{Action, CodeAddress, Register, Rule, RuntimeAddress, Saved, WordSize};

/// Why a step found no caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Stop {
    /// There is none: the stack is whole.
    Root,
    /// Nothing describes the instruction.
    NoRule,
    /// Its description is beyond what a rule can express.
    UnsupportedRule,
    /// The rule needs a register whose value in this frame is not known.
    UnknownRegister,
    /// The rule points at stack memory that could not be read.
    UnreadableStack,
    /// The caller's frame would not lie beyond this one.
    NoProgress,
}

impl Stop {
    /// Every reason, at the index of its number.
    pub const ALL: [Self; 6] = [
        Self::Root,
        Self::NoRule,
        Self::UnsupportedRule,
        Self::UnknownRegister,
        Self::UnreadableStack,
        Self::NoProgress,
    ];
}

/// A thread's registers in one frame of its stack.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Cursor {
    pc: u64,
    /// One bit for each register whose value in this frame is in `registers`.
    known: u32,
    pc_is_return: u16,
    is_32_bit: u16,
    registers: [u64; Register::COUNT as usize],
}

impl Cursor {
    /// Starts again at `pc`, with no register known.
    #[inline]
    pub fn reset(&mut self, pc: CodeAddress, word: WordSize) {
        self.set_pc(pc);
        self.known = 0;
        self.is_32_bit = u16::from(word == WordSize::Four);
    }

    /// Makes a register's value in this frame known.
    #[inline]
    pub fn set(&mut self, register: Register, value: u64) {
        self.registers[register.index()] = value;
        self.known |= 1 << register.index();
    }

    /// Where this frame is executing.
    #[inline]
    pub fn pc(&self) -> CodeAddress {
        let address = RuntimeAddress(self.pc);
        if self.pc_is_return == 0 {
            CodeAddress::Interrupted(address)
        } else {
            CodeAddress::Return(address)
        }
    }

    /// This frame's stack pointer.
    #[inline]
    pub fn stack_pointer(&self) -> u64 {
        self.registers[Register::SP.index()]
    }

    /// The size of the words that [`Self::step`] reads.
    #[inline]
    pub fn word_size(&self) -> WordSize {
        if self.is_32_bit == 0 { WordSize::Eight } else { WordSize::Four }
    }

    /// Moves to the caller by `rule`. `read` gives the stack word at an address.
    ///
    /// After an error the cursor is of no further use.
    #[inline]
    pub fn step(
        &mut self,
        rule: Rule,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Result<(), Stop> {
        let sp = self.stack_pointer();
        let mut return_address = None;
        let mut may_switch_stacks = false;
        let cfa = match rule.action() {
            Action::Missing => return Err(Stop::NoRule),
            Action::Unsupported => return Err(Stop::UnsupportedRule),
            Action::Root | Action::PlantedRoot => return Err(Stop::Root),
            Action::Signal { offset } => return self.leave_signal_frame(add(sp, offset), read),
            Action::Clone { .. } if self.get(Register::AX)? == 0 => return Err(Stop::Root),
            Action::Clone { offset } | Action::Injected { offset } => add(sp, offset),
            Action::Goroutine { slot, offset } => {
                may_switch_stacks = true;
                let saved = goroutine_stack_pointer(add(sp, slot.into()), read);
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
            Saved::Lost => None,
            Saved::BelowCfa(words) => Some((cfa, words)),
            Saved::BelowFramePointer(words) => self.get(Register::BP).ok().map(|bp| (bp, words)),
        };
        match slot.and_then(|(base, words)| read(self.words_from(base, -i64::from(words)))) {
            Some(value) => self.set(register, value),
            None => self.known &= !(1 << register.index()),
        }
    }

    #[inline]
    fn leave_signal_frame(
        &mut self,
        saved_sp: u64,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Result<(), Stop> {
        let word = self.word_size();
        let pc = read(self.words_from(saved_sp, word.signal_pc_slot()));
        self.reset(
            CodeAddress::Interrupted(RuntimeAddress(pc.ok_or(Stop::UnreadableStack)?)),
            word,
        );
        for register in (0..Register::COUNT).map(Register::from_bits) {
            if let Some(slot) = register.signal_slot(word) {
                let value = read(self.words_from(saved_sp, slot)).ok_or(Stop::UnreadableStack)?;
                self.set(register, value);
            }
        }
        Ok(())
    }

    #[inline]
    fn get(&self, register: Register) -> Result<u64, Stop> {
        if self.known >> register.index() & 1 == 0 {
            return Err(Stop::UnknownRegister);
        }
        Ok(self.registers[register.index()])
    }

    #[inline]
    fn set_pc(&mut self, pc: CodeAddress) {
        (self.pc, self.pc_is_return) = match pc {
            CodeAddress::Interrupted(address) => (address.0, 0),
            CodeAddress::Return(address) => (address.0, 1),
        };
    }

    #[inline]
    fn words_from(&self, address: u64, words: i64) -> u64 {
        address.wrapping_add_signed(words.wrapping_mul(self.word_size().bytes().into()))
    }
}

#[inline]
fn goroutine_stack_pointer(slot: u64, read: &mut impl FnMut(u64) -> Option<u64>) -> Option<u64> {
    let (depth, goroutine) = (read(slot)?, read(add(slot, 8))?);
    Some(read(add(goroutine, 8))?.wrapping_sub(depth))
}

#[inline]
fn add(address: u64, offset: i32) -> u64 {
    address.wrapping_add_signed(offset.into())
}
