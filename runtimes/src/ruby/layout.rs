//! What the unwinder is told, and how it describes a function.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::interpreter::thread_local::ThreadLocal;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Settings {
    /// `ruby_current_ec`: the execution context of the running fiber.
    pub context: ThreadLocal,
    /// The address of the array that has the text of each id, or 0 if it is not known.
    pub ids: u64,
    pub offsets: Offsets,
    pub unused: [u64; 3],
}

/// Byte offsets of the fields that move between versions, each named `structure_field`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Offsets {
    /// No offset, but the 34 of 3.4.
    pub version: u16,
    pub frame_size: u16,
    /// The number of entries and their index follow, 16 and 24 bytes on.
    pub body_lines: u16,
    pub string_text: u16,
    /// 0 where these two are instance variables.
    pub class_path: u16,
    pub class_attached: u16,
    /// No offset, but a bit of a class's flags.
    pub singleton: u16,
    /// No offset, but the highest id that is its own serial number.
    pub last_operator: u16,
}

/// The parts of a description.
pub(super) const LABEL: usize = 0;
pub(super) const BASE_LABEL: usize = 1;
pub(super) const PATH: usize = 2;
pub(super) const CLASS: usize = 3;
pub(super) const METHOD: usize = 4;
/// Says which entry of `LINES` each position has.
pub(super) const RANKS: usize = 5;
pub(super) const LINES: usize = 6;

/// Bits of a description's second number. The first has the first line, and above it the size.
pub(super) const IS_SINGLETON: u64 = 1;
/// A block that `define_method` has made a method of.
pub(super) const IS_BLOCK_METHOD: u64 = 2;

/// The index begins with 7 bits for each of this many positions, nine to a word. Blocks follow, which
/// each have two words of sums, and then a bit for each of 512 positions.
pub(super) const DIRECT_RANKS: u64 = 54;
pub(super) const RANK_BLOCK_WORDS: u64 = 10;
pub(super) const LINE_ENTRY_BYTES: u64 = 12;
