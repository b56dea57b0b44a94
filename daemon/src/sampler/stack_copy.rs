//! Stack memory of a sample that the daemon has to finish.
//!
//! These bytes are someone's secrets. They are dropped once unwound, and have no `Debug`.

use profd_unwind::WordSize;

#[derive(Default)]
pub(crate) struct StackCopy {
    pieces: Vec<(u64, Box<[u8]>)>,
    /// Whether the sampler's budget for copies cut it short.
    pub over_budget: bool,
}

impl StackCopy {
    pub(crate) fn add(&mut self, address: u64, bytes: &[u8]) {
        self.pieces.push((address, bytes.into()));
    }

    pub(crate) fn bytes(&self) -> usize {
        self.pieces.iter().map(|(_, bytes)| bytes.len()).sum()
    }

    pub(crate) fn read(&self, address: u64, word: WordSize) -> Option<u64> {
        self.pieces.iter().find_map(|(start, bytes)| {
            let bytes = bytes.get(usize::try_from(address.checked_sub(*start)?).ok()?..)?;
            match word {
                WordSize::Four => Some(u32::from_le_bytes(*bytes.first_chunk()?).into()),
                WordSize::Eight => Some(u64::from_le_bytes(*bytes.first_chunk()?)),
            }
        })
    }
}
