//! The kernel's cache of rules for generated code, which the daemon fills.
//!
//! Nothing reports that generated code has changed. So an entry says which bytes its rule was
//! inferred from, and the program compares their fingerprint each time before it uses the rule.

use core::ops::Range;

use profd_unwind::{CodeAddress, InferredRule};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The most entries in `INFERRED`.
pub const MAX_ENTRIES: u32 = 8192;
/// The most pieces of code that an entry rests on. A power of two.
pub const MAX_PIECES: usize = 16;
/// The words that hold one piece, padded with zeros. A piece is at least one byte shorter.
pub const PIECE_WORDS: usize = 32;

/// A sample that misses in generated code at `pc` comes with the pages that touch this range.
#[inline]
pub fn code_around(pc: u64) -> Range<u64> {
    pc.wrapping_sub(1024)..pc.wrapping_add(4096)
}

/// A key of `INFERRED`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Key {
    /// The frame's instruction pointer.
    pub address: u64,
    pid: u32,
    is_return: u32,
}

impl Key {
    /// That of a frame at `pc`.
    #[inline]
    pub fn new(pid: u32, pc: CodeAddress) -> Self {
        match pc {
            CodeAddress::Interrupted(address) => Self { address: address.0, pid, is_return: 0 },
            CodeAddress::Return(address) => Self { address: address.0, pid, is_return: 1 },
        }
    }
}

/// A value of `INFERRED`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Entry {
    /// What holds if the fingerprint matches.
    pub rule: InferredRule,
    /// Of the rule and then the pieces, so it also exposes an entry that is being overwritten.
    pub fingerprint: u64,
    /// Where each piece starts, from the key's address.
    pub offsets: [i32; MAX_PIECES],
    /// How long each is. The first that is empty ends them.
    pub lengths: [u8; MAX_PIECES],
}

/// The start of a fingerprint.
#[inline]
pub fn fingerprint_of(rule: &InferredRule) -> u64 {
    mix(mix(0, rule.rule.bits()), rule.sp_adjustment.cast_unsigned())
}

/// `fingerprint`, with one more piece.
#[inline]
pub fn add_piece(fingerprint: u64, piece: &[u64; PIECE_WORDS]) -> u64 {
    piece.iter().copied().fold(fingerprint, mix)
}

#[inline]
fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 29
}
