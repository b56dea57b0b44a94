//! A leaf in generated code, whose frame pointer may still, or again, be its caller's.
//!
//! Such code has no rules. But its next instructions show whether it is about to build its frame,
//! or to return without one.

#[cfg(feature = "tables")]
mod arm64;
#[cfg(all(test, feature = "tables"))]
mod tests;
#[cfg(feature = "tables")]
mod x86;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{CodeAddress, Cursor, Machine, Register, RuntimeAddress};

const NOTHING: u64 = 0;
const X86_64: u64 = 1;
const ARM64: u64 = 2;

/// The code that a thread is about to run, and the places where its return address may be.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Leaf {
    machine: u64,
    code: [u8; 64],
    /// The top of the stack, or on arm64 the link register.
    words: [u64; 4],
}

/// What a step by the frame pointer does to a leaf's caller.
#[cfg(feature = "tables")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeafStep {
    /// It finds it, as far as can be told.
    FindsCaller,
    /// It passes over the call at this address.
    Skips(RuntimeAddress),
    /// It leads astray.
    Fails,
}

impl Leaf {
    /// Makes it say nothing.
    #[inline]
    pub fn clear(&mut self) {
        self.machine = NOTHING;
    }

    /// Whether it says anything.
    #[inline]
    pub fn is_taken(&self) -> bool {
        self.machine != NOTHING
    }

    /// The code from the instruction pointer on.
    pub fn code(&self) -> &[u8] {
        &self.code
    }

    /// Takes the frame at `cursor`. `read` fills a buffer from an address, or says that it cannot.
    ///
    /// If one instruction is missing from the frame, the cursor is moved past it.
    #[inline]
    pub fn take(&mut self, cursor: &mut Cursor, read: impl Fn(u64, &mut [u8]) -> bool) {
        let (CodeAddress::Interrupted(pc) | CodeAddress::Return(pc)) = cursor.pc();
        let machine = match cursor.machine() {
            Machine::X86_64 if read(cursor.stack_pointer(), self.words.as_mut_bytes()) => X86_64,
            Machine::Arm64 => {
                self.words[0] = cursor.without_signature(cursor.value(Register::LINK));
                ARM64
            }
            _ => NOTHING,
        };
        self.machine = if read(pc.0, &mut self.code) { machine } else { NOTHING };
        // HotSpot points `rbp` at the bottom of the frame, and then adds the frame's size.
        if let [0x48, 0x83, 0xc5, size @ 0..0x80, ..] = self.code
            && self.machine == X86_64
            && cursor.value(Register::BP) == cursor.stack_pointer()
        {
            cursor.set(Register::BP, cursor.stack_pointer().wrapping_add(size.into()));
            cursor.set_pc(CodeAddress::Interrupted(RuntimeAddress(pc.0.wrapping_add(4))));
            self.clear();
        }
    }

    /// What its instructions show.
    #[cfg(feature = "tables")]
    pub fn step(&self) -> LeafStep {
        let word = match self.machine {
            X86_64 => match x86::frame_at(&self.code) {
                x86::Frame::Built => return LeafStep::FindsCaller,
                x86::Frame::Absent { return_address } => self.words.get(return_address),
                x86::Frame::HalfBuilt => None,
            },
            ARM64 if arm64::lacks_frame(&self.code) => self.words.first(),
            _ => return LeafStep::FindsCaller,
        };
        let call = |&word| CodeAddress::Return(RuntimeAddress(word)).instruction();
        word.map(call).map_or(LeafStep::Fails, LeafStep::Skips)
    }
}
