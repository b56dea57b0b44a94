//! The three ways to say where an instruction is.
//!
//! ```text
//! RuntimeAddress --mapping--> FileOffset --segment--> LinkAddress
//! ```

/// An address in a running process, or in the running kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RuntimeAddress(pub u64);

/// A position in a binary's file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileOffset(pub u64);

/// An address as the binary itself states it, in its symbols, DWARF and unwind tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkAddress(pub u64);

/// How a frame's address was found, which decides the instruction that it stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CodeAddress {
    /// A tick or a signal stopped the thread at this instruction.
    Interrupted(RuntimeAddress),
    /// A call will return here. This may already be the next line, or the next function.
    Return(RuntimeAddress),
}

impl CodeAddress {
    /// An address inside the instruction that the frame is executing.
    #[inline]
    pub fn instruction(self) -> RuntimeAddress {
        match self {
            Self::Interrupted(address) => address,
            Self::Return(address) => RuntimeAddress(address.0.wrapping_sub(1)),
        }
    }
}
