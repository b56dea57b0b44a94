//! The programs that keep starting and ending in a storm, whose misses bring no news.

use zerocopy::{FromBytes, Immutable, IntoBytes};

const WORDS: usize = 8;

/// The value of `ROUTINE`: a set of process names. It may also seem to hold a few others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RoutineNames([u64; WORDS]);

impl RoutineNames {
    /// `name` is padded with NULs.
    pub fn insert(&mut self, name: &[u8; 16]) {
        let (word, bit) = position(name);
        self.0[word] |= bit;
    }

    /// Never false for a name that was inserted.
    #[inline]
    pub fn contains(&self, name: &[u8; 16]) -> bool {
        let (word, bit) = position(name);
        self.0[word] & bit != 0
    }
}

#[inline]
fn position(name: &[u8; 16]) -> (usize, u64) {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let [head, tail]: [u64; 2] = zerocopy::transmute!(*name);
    let hash = (head.wrapping_mul(ODD).rotate_left(32) ^ tail).wrapping_mul(ODD);
    let [.., bit, word] = hash.to_le_bytes();
    (usize::from(word) % WORDS, 1 << (bit % 64))
}
