//! The one unwind step.
//!
//! This code also runs in eBPF, so it cannot panic, and its arithmetic wraps. Nor should an
//! `Option` live across a read: the verifier refuses to let a `None`'s unset payload be spilled.

mod arm64;
mod x86;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{CodeAddress, Machine, Register, Rule, RuntimeAddress, WordSize};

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
    pc_is_return: u8,
    is_32_bit: u8,
    is_arm: u8,
    signature_bits: u8,
    registers: [u64; Register::COUNT as usize],
}

impl Cursor {
    /// Starts again at `pc`, with no register known.
    #[inline]
    pub fn reset(&mut self, pc: CodeAddress, machine: Machine) {
        self.set_pc(pc);
        self.known = 0;
        self.is_32_bit = u8::from(machine.word_size() == WordSize::Four);
        self.is_arm = u8::from(matches!(machine, Machine::Arm64 | Machine::Arm));
    }

    /// Says how many high bits of a return address pointer authentication may use on arm64.
    #[inline]
    pub fn set_signature_bits(&mut self, bits: u8) {
        self.signature_bits = bits;
    }

    /// Makes a register's value in this frame known.
    #[inline]
    pub fn set(&mut self, register: Register, value: u64) {
        self.registers[register.index()] = value;
        self.known |= 1 << register.index();
    }

    /// Goes to a frame that no rule leads to. Of the other registers, only the frame pointer stays known.
    #[inline]
    pub fn move_to(&mut self, pc: CodeAddress, stack_pointer: u64) {
        self.set_pc(pc);
        self.known &= 1 << Register::BP.index();
        self.set(Register::SP, stack_pointer);
    }

    /// Goes to the caller from a return instruction, at which the other registers are the caller's already.
    #[inline]
    pub fn return_to(&mut self, address: u64, stack_pointer: u64) {
        self.set_pc(CodeAddress::Return(RuntimeAddress(address)));
        self.set(Register::SP, stack_pointer);
    }

    /// For a frame whose callee has just returned, so that it counts for the line of the call.
    #[inline]
    pub fn mark_as_returned(&mut self) {
        self.pc_is_return = 1;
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

    /// The rule of code that keeps its caller's frame pointer just below its return address.
    #[inline]
    pub fn frame_pointer_rule(&self) -> Rule {
        Rule::by_frame_pointer(self.machine())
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
        match self.machine() {
            Machine::X86_64 | Machine::X86 => self.step_x86(rule, read),
            Machine::Arm64 => self.step_arm64(rule, read),
            Machine::Arm => Err(Stop::NoRule),
        }
    }

    #[inline]
    fn leave_signal_frame(
        &mut self,
        saved_sp: u64,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Result<(), Stop> {
        let machine = self.machine();
        let pc = read(self.words_from(saved_sp, if machine == Machine::X86 { 7 } else { 1 }));
        self.reset(
            CodeAddress::Interrupted(RuntimeAddress(pc.ok_or(Stop::UnreadableStack)?)),
            machine,
        );
        for register in (0..Register::COUNT).map(Register::from_bits) {
            if let Some(slot) = register.signal_slot(machine) {
                let value = read(self.words_from(saved_sp, slot)).ok_or(Stop::UnreadableStack)?;
                self.set(register, value);
            }
        }
        Ok(())
    }

    /// The values of the registers that are known in this frame.
    pub fn known_values(&self) -> impl Iterator<Item = u64> + Clone {
        (0..Register::COUNT).filter_map(|number| self.get(Register::from_bits(number)).ok())
    }

    /// The instruction set that the thread is running.
    #[inline]
    pub fn machine(&self) -> Machine {
        // A kernel program is built for one family, and leaves the other's step out.
        let is_arm = if cfg!(target_arch = "bpf") {
            cfg!(bpf_target_arch = "aarch64")
        } else {
            self.is_arm != 0
        };
        match (is_arm, self.word_size()) {
            (false, WordSize::Eight) => Machine::X86_64,
            (false, WordSize::Four) => Machine::X86,
            (true, WordSize::Eight) => Machine::Arm64,
            (true, WordSize::Four) => Machine::Arm,
        }
    }

    /// Of the innermost frame, where every register is known.
    #[inline]
    pub fn value(&self, register: Register) -> u64 {
        self.registers[register.index()]
    }

    /// A return address, less the bits of its pointer authentication.
    #[inline]
    pub fn without_signature(&self, address: u64) -> u64 {
        address & (u64::MAX >> (self.signature_bits % 64))
    }

    /// A register's value in this frame.
    #[inline]
    pub fn get(&self, register: Register) -> Result<u64, Stop> {
        if self.known >> register.index() & 1 == 0 {
            return Err(Stop::UnknownRegister);
        }
        Ok(self.registers[register.index()])
    }

    #[inline]
    pub(crate) fn set_pc(&mut self, pc: CodeAddress) {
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
fn goroutine_stack_pointer(
    depth_slot: u64,
    goroutine_slot: u64,
    read: &mut impl FnMut(u64) -> Option<u64>,
) -> Option<u64> {
    let (depth, goroutine) = (read(depth_slot)?, read(goroutine_slot)?);
    Some(read(add(goroutine, 8))?.wrapping_sub(depth))
}

#[inline]
fn add(address: u64, offset: i32) -> u64 {
    address.wrapping_add_signed(offset.into())
}
