//! The instruction sets that a profiled thread can be running.

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    /// x86-64.
    X86_64,
    /// 32-bit x86.
    X86,
    /// 64-bit ARM.
    Arm64,
    /// 32-bit ARM, which has no rules.
    Arm,
}

impl Machine {
    /// The size of its pointers.
    #[inline]
    pub const fn word_size(self) -> WordSize {
        match self {
            Self::X86_64 | Self::Arm64 => WordSize::Eight,
            Self::X86 | Self::Arm => WordSize::Four,
        }
    }
}

/// The size of a pointer in the profiled process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are numbers of bytes")]
pub enum WordSize {
    Four,
    Eight,
}

impl WordSize {
    /// The size in bytes.
    #[inline]
    pub const fn bytes(self) -> u8 {
        match self {
            Self::Four => 4,
            Self::Eight => 8,
        }
    }
}
