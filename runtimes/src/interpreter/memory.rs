//! Reads the interpreter's structures out of the running process.

use core::hint::black_box;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Sample;
use crate::hash::mix;

const FIELD_WORDS: usize = 32;

/// The start of a structure, read in one go.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Fields([u64; FIELD_WORDS]);

impl Fields {
    /// Reads up to the word that holds the field at `last`.
    #[inline]
    pub(crate) fn read(
        &mut self,
        sample: &mut impl Sample,
        structure: u64,
        last: u16,
    ) -> Option<()> {
        let words = self.0.get_mut(..=usize::from(last) / 8 % FIELD_WORDS)?;
        sample.read(structure, words.as_mut_bytes()).then_some(())
    }

    /// One of 32 bits.
    #[inline]
    pub(crate) fn half(&self, offset: u16) -> u64 {
        self.at(offset) & 0xffff_ffff
    }

    /// The field is in the low bits, below whatever follows it in its word.
    #[inline]
    pub(crate) fn at(&self, offset: u16) -> u64 {
        self.0[usize::from(offset) / 8 % FIELD_WORDS] >> (offset % 8 * 8)
    }
}

/// 0 if it cannot be read.
#[inline(never)]
pub(crate) fn word(sample: &mut impl Sample, structure: u64, offset: u16) -> u64 {
    let mut word = 0_u64;
    // A read that faults costs ten that do not.
    if structure != 0 {
        sample.read(structure.wrapping_add(offset.into()), word.as_mut_bytes());
    }
    word
}

/// A word of an array.
#[inline]
pub(crate) fn element(sample: &mut impl Sample, array: u64, index: u64) -> u64 {
    word(sample, array.wrapping_add(index << 3), 0)
}

/// Binary search: the index of the last of up to 65,536 sorted entries that is at most `key`, or 0.
/// Entries are `STRIDE` bytes apart, and begin with the bits of `MASK`.
#[inline(never)]
pub(crate) fn search<const STRIDE: u64, const MASK: u64>(
    sample: &mut impl Sample,
    table: u64,
    mut count: u64,
    key: u64,
) -> u64 {
    let mut index = 0_u64;
    for _ in 0..black_box(16_usize) {
        if count <= 1 {
            break;
        }
        let half = count / 2;
        let entry = table.wrapping_add(index.wrapping_add(half).wrapping_mul(STRIDE));
        // A branch would double the paths that the verifier follows.
        let is_above = black_box(key.wrapping_sub(word(sample, entry, 0) & MASK)) >> 63;
        index = index.wrapping_add(half & is_above.wrapping_sub(1));
        count -= half;
    }
    index
}

/// Tells a text from others by its length and its last 16 bytes.
#[inline(never)]
pub(crate) fn fingerprint(sample: &mut impl Sample, text: u64, length: u64) -> u64 {
    let mut tail = [0_u64; 2];
    sample.read(text.wrapping_add(length).wrapping_sub(16), tail.as_mut_bytes());
    tail.into_iter().fold(length, mix)
}
