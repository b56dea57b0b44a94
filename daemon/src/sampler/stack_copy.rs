//! Stack memory of a sample that the daemon has to finish.
//!
//! These bytes are someone's secrets. They are dropped once unwound, and have no `Debug`.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use profd_unwind::WordSize;

const MAX_REMEMBERED: usize = 4096;

/// Boxed, so that the bytes go with the last copy that holds them, whatever `Weak` remains.
type Piece = Box<[u8]>;

#[derive(Clone, Default)]
pub(crate) struct StackCopy {
    pieces: Vec<(u64, Arc<Piece>)>,
    own_bytes: usize,
    /// Whether the sampler's budget for copies cut it short.
    pub over_budget: bool,
}

/// The last piece copied from each address. The outer frames of a stack seldom change from one
/// sample to the next, so copies that wait together share them.
#[derive(Default)]
pub(super) struct RecentPieces(HashMap<u64, Weak<Piece>>);

impl StackCopy {
    pub(super) fn add(&mut self, address: u64, bytes: &[u8], recent: &mut RecentPieces) {
        let same =
            recent.0.get(&address).and_then(Weak::upgrade).filter(|piece| ***piece == *bytes);
        let piece = same.unwrap_or_else(|| {
            if recent.0.len() >= MAX_REMEMBERED {
                recent.0.clear();
            }
            let piece = Arc::new(Piece::from(bytes));
            recent.0.insert(address, Arc::downgrade(&piece));
            self.own_bytes += bytes.len();
            piece
        });
        self.pieces.push((address, piece));
    }

    /// Like `add`, for a piece that no other copy shares.
    pub(crate) fn push(&mut self, address: u64, bytes: &[u8]) {
        self.add(address, bytes, &mut RecentPieces::default());
    }

    /// The memory that it holds beyond what earlier copies did.
    pub(crate) fn bytes(&self) -> usize {
        self.own_bytes + size_of_val(self.pieces.as_slice())
    }

    /// Each with its address, in the order in which they were copied.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = (u64, &[u8])> + Clone {
        self.pieces.iter().map(|(address, bytes)| (*address, &***bytes))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_share_only_pieces_that_are_equal() {
        let mut recent = RecentPieces::default();
        let copies = [1, 1, 2].map(|byte| {
            let mut copy = StackCopy::default();
            copy.add(0x1000, &[byte; 4096], &mut recent);
            copy
        });
        assert_eq!(copies.each_ref().map(|copy| copy.bytes() > 4096), [true, false, true]);
        let fatal_error = copies.each_ref().map(|copy| copy.read(0x1ffc, WordSize::Four));
        assert_eq!(fatal_error, [0x0101_0101, 0x0101_0101, 0x0202_0202].map(Some));
        assert_eq!(copies[0].read(0x1ffc, WordSize::Eight), None);
    }
}
