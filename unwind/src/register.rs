//! The general registers of x86.

/// A general register, numbered in the order in which a 64-bit signal frame saves them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register(u8);

#[allow(missing_docs, reason = "they are named after the registers")]
impl Register {
    pub const DI: Self = Self(8);
    pub const SI: Self = Self(9);
    pub const BP: Self = Self(10);
    pub const BX: Self = Self(11);
    pub const DX: Self = Self(12);
    pub const AX: Self = Self(13);
    pub const CX: Self = Self(14);
    pub const SP: Self = Self(15);
}

impl Register {
    /// How many there are.
    pub const COUNT: u8 = 16;

    /// The register that the low four bits name. 0 to 7 are r8 to r15.
    #[inline]
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits % Self::COUNT)
    }

    #[inline]
    pub(crate) const fn bits(self) -> u8 {
        self.0
    }

    /// Its place in an array of all registers.
    #[inline]
    pub const fn index(self) -> usize {
        (self.0 % Self::COUNT) as usize
    }

    /// The register that DWARF calls `number`, if it is a general one.
    pub fn from_dwarf(number: u16, word: WordSize) -> Option<Self> {
        use Register as R;
        let low = match word {
            WordSize::Eight => [R::AX, R::DX, R::CX, R::BX, R::SI, R::DI, R::BP, R::SP],
            WordSize::Four => [R::AX, R::CX, R::DX, R::BX, R::SP, R::BP, R::SI, R::DI],
        };
        match (u8::try_from(number).ok()?, word) {
            (number @ 0..8, _) => Some(low[usize::from(number)]),
            (number @ 8..16, WordSize::Eight) => Some(Self(number - 8)),
            _ => None,
        }
    }

    /// Where a signal frame saves it, in words from the saved stack pointer.
    #[inline]
    pub(crate) fn signal_slot(self, word: WordSize) -> Option<i64> {
        let number = i64::from(self.0);
        match (word, self) {
            (WordSize::Eight, _) => Some(number - 15),
            (WordSize::Four, Self::DI | Self::SI | Self::BP) => Some(number - 11),
            (WordSize::Four, Self::BX | Self::DX) => Some(number - 10),
            (WordSize::Four, Self::CX) => Some(3),
            (WordSize::Four, Self::AX) => Some(4),
            (WordSize::Four, Self::SP) => Some(0),
            (WordSize::Four, _) => None,
        }
    }
}

/// The size of a pointer in the profiled process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WordSize {
    /// 32-bit x86.
    Four,
    /// x86-64.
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

    /// Where a signal frame saves the interrupted address, in words from the saved stack pointer.
    #[inline]
    pub(crate) const fn signal_pc_slot(self) -> i64 {
        match self {
            Self::Four => 7,
            Self::Eight => 1,
        }
    }
}
