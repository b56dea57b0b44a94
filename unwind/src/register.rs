//! The general registers that rules can name.

use crate::Machine;

/// A general register. Those of x86 are numbered in the order in which a 64-bit signal frame saves
/// them. On arm64 the same numbers stand for sixteen of its registers: `AX` is x0, and `BP` is x29.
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
    /// x30, in which a call on arm64 leaves its return address.
    pub const LINK: Self = Self::BX;
}

/// Besides the special ones, the scratch registers in which stack probes keep the CFA and assembly
/// keeps a return address, the first that calls preserve, and HotSpot's bytecode pointer.
const ARM64_NUMBERS: [u8; Register::COUNT as usize] =
    [9, 10, 11, 12, 13, 14, 15, 16, 17, 19, 29, 30, 20, 0, 22, 31];

impl Register {
    /// How many there are.
    pub const COUNT: u8 = 16;

    /// The register that the low four bits name. On x86-64, 0 to 7 are r8 to r15.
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

    /// The `n` of arm64's `xn`, or 31 for the stack pointer.
    #[inline]
    pub const fn arm64_number(self) -> u8 {
        ARM64_NUMBERS[self.index()]
    }

    /// The register that DWARF calls `number`, if rules can name it.
    #[cfg(feature = "tables")]
    pub(crate) fn from_dwarf(number: u16, machine: Machine) -> Option<Self> {
        use Register as R;
        match (u8::try_from(number).ok()?, machine) {
            (number @ 0..8, Machine::X86_64) => {
                Some([R::AX, R::DX, R::CX, R::BX, R::SI, R::DI, R::BP, R::SP][usize::from(number)])
            }
            (number @ 8..16, Machine::X86_64) => Some(Self(number - 8)),
            (number @ 0..8, Machine::X86) => {
                Some([R::AX, R::CX, R::DX, R::BX, R::SP, R::BP, R::SI, R::DI][usize::from(number)])
            }
            (number, Machine::Arm64) => {
                (0..Self::COUNT).map(Self).find(|it| it.arm64_number() == number)
            }
            _ => None,
        }
    }

    /// Where a signal frame saves it, in words from the saved stack pointer.
    #[inline]
    pub(crate) fn signal_slot(self, machine: Machine) -> Option<i64> {
        let number = i64::from(self.0);
        match (machine, self) {
            (Machine::X86_64, _) => Some(number - 15),
            (Machine::X86, Self::DI | Self::SI | Self::BP) => Some(number - 11),
            (Machine::X86, Self::BX | Self::DX) => Some(number - 10),
            (Machine::X86, Self::CX) => Some(3),
            (Machine::X86, Self::AX) => Some(4),
            (Machine::X86, Self::SP) => Some(0),
            (Machine::Arm64, _) => Some(i64::from(self.arm64_number()) - 31),
            (Machine::X86 | Machine::Arm, _) => None,
        }
    }
}
