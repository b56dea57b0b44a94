//! A function's description as most unwinders send it: a head, and parts copied from the process.

use core::hint::black_box;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::Sample;

const PARTS: usize = 8;
/// The most that is sent of a text. A longer one keeps its end, which for a path is the file's name.
pub(crate) const TEXT_BYTES: u64 = 384;
/// Every part starts below the first of these, and is shorter than the second. Both are for masking.
const STARTS: usize = 4096;
const LENGTHS: usize = 16 << 10;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct Description {
    pub id: u64,
    /// Numbers whose meaning the unwinder defines.
    pub numbers: [u64; 2],
    lengths: [u16; PARTS],
    /// Of all of it, the head included.
    end: u64,
}

impl Description {
    #[inline]
    pub(crate) fn begin(&mut self, id: u64, numbers: [u64; 2]) {
        *self = Self { id, numbers, lengths: [0; PARTS], end: size_of::<Self>() as u64 };
    }

    /// Parts are added in the order of their numbers. Only the last may be long, and it is cut at 16 KiB.
    #[inline(never)]
    #[allow(clippy::cast_possible_truncation, reason = "the values are masked")]
    pub(crate) fn add(
        &mut self,
        sample: &mut impl Sample,
        part: usize,
        address: u64,
        length: u64,
    ) -> Option<()> {
        (self.end < STARTS as u64).then_some(())?;
        let length = black_box(length.min(LENGTHS as u64 - 1)) as usize % LENGTHS;
        if length != 0 {
            sample.read_description(address, black_box(self.end) as usize % STARTS, length)?;
        }
        self.lengths[part % PARTS] = length as u16;
        self.end += length as u64;
        Some(())
    }

    #[inline]
    pub(crate) fn add_text(
        &mut self,
        sample: &mut impl Sample,
        part: usize,
        address: u64,
        length: u64,
    ) -> Option<()> {
        let skipped = length.saturating_sub(TEXT_BYTES);
        self.add(sample, part, address.wrapping_add(skipped), length - skipped)
    }

    /// Adds a text that ends with a NUL, and what follows it.
    #[inline]
    pub(crate) fn add_c_string(&mut self, sample: &mut impl Sample, part: usize, address: u64) {
        if self.add(sample, part, address, 2 * TEXT_BYTES).is_none() {
            self.add(sample, part, address, 4096 - address % 4096);
        }
    }

    /// Adds a byte to the last part.
    #[inline]
    #[allow(clippy::cast_possible_truncation, reason = "the value is masked")]
    pub(crate) fn add_byte(&mut self, sample: &mut impl Sample, part: usize, byte: u8) {
        sample.description()[black_box(self.end) as usize % STARTS] = byte;
        self.lengths[part % PARTS] = self.lengths[part % PARTS].wrapping_add(1);
        self.end = self.end.wrapping_add(1);
    }

    #[inline(never)]
    #[allow(clippy::cast_possible_truncation, reason = "the value is masked")]
    pub(crate) fn send(&self, sample: &mut impl Sample) {
        sample.description()[..size_of::<Self>()].copy_from_slice(self.as_bytes());
        sample.send_description(self.id, black_box(self.end) as usize % (2 * LENGTHS));
    }

    /// A part that was not added is empty.
    #[cfg(feature = "std")]
    pub(crate) fn parse(bytes: &[u8]) -> Option<(Self, [&[u8]; PARTS])> {
        let (head, mut rest) = Self::read_from_prefix(bytes).ok()?;
        let parts = head.lengths.map(|length| rest.split_off(..length.into()).unwrap_or_default());
        Some((head, parts))
    }
}

/// Up to its first NUL, if it has one.
#[cfg(feature = "std")]
pub(crate) fn text(part: &[u8]) -> String {
    String::from_utf8_lossy(part.split(|&byte| byte == 0).next().unwrap_or(part)).into_owned()
}

/// No id has the value of one of the words that stand for no function.
#[inline]
pub(crate) fn id_of<const PARTS: usize>(parts: [u64; PARTS]) -> u64 {
    parts.into_iter().fold(0, crate::hash::mix) | 1 << 63
}
