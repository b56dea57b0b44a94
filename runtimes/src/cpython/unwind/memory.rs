//! Reads the interpreter's structures out of the running process.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::interpreter::Sample;

const FIELD_WORDS: usize = 32;

/// The start of a structure, read in one go.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Fields([u64; FIELD_WORDS]);

impl Fields {
    /// Reads up to the word that holds the field at `last`.
    #[inline]
    pub(super) fn read(
        &mut self,
        sample: &mut impl Sample,
        structure: u64,
        last: u16,
    ) -> Option<()> {
        let words = self.0.get_mut(..=usize::from(last) / 8 % FIELD_WORDS)?;
        sample.read(structure, words.as_mut_bytes()).then_some(())
    }

    /// The field is in the low bits, below whatever follows it in its word.
    #[inline]
    pub(super) fn at(&self, offset: u16) -> u64 {
        self.0[usize::from(offset) / 8 % FIELD_WORDS] >> (offset % 8 * 8)
    }
}

/// 0 if it cannot be read.
#[inline(never)]
pub(super) fn word(sample: &mut impl Sample, structure: u64, offset: u16) -> u64 {
    let mut word = 0_u64;
    // A read that faults costs ten that do not.
    if structure != 0 {
        sample.read(structure.wrapping_add(offset.into()), word.as_mut_bytes());
    }
    word
}
