//! The numbers in HotSpot's line tables and debug information: UNSIGNED5, from Pack200.

/// A byte from this value on is followed by another, up to five in all.
const FIRST_CONTINUING: u8 = 192;

#[derive(Clone, Copy)]
pub(super) struct Encoding {
    /// From JDK 20 on, no byte is 0.
    least_byte: u8,
}

impl Encoding {
    pub(super) fn of(version: u64) -> Self {
        Self { least_byte: (version >= 20).into() }
    }

    /// Takes a number off the front of `bytes`.
    pub(super) fn unsigned(self, bytes: &mut &[u8]) -> Option<u32> {
        let mut sum = 0_u32;
        for position in 0..5 {
            let byte = *bytes.split_off_first()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.least_byte)?) << (6 * position));
            if byte < FIRST_CONTINUING {
                break;
            }
        }
        Some(sum)
    }

    /// The sign is in the lowest bit.
    pub(super) fn signed(self, bytes: &mut &[u8]) -> Option<i32> {
        self.unsigned(bytes).map(|value| (value >> 1).cast_signed() ^ -(value & 1).cast_signed())
    }
}
