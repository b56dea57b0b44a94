//! The kernel's cache of unwind rules, which the daemon fills.
//!
//! ```text
//! pid --PROCESSES--> mapping --> (table, offset) --CHUNKS--> rows in POOL --> rule
//! ```
//!
//! A chunk holds the rows of [`CHUNK_BYTES`] of one table's code, as consecutive words of the pool:
//! its [`chunk_key`], each row's start as 16 bits, then each row's rule. The key shows whether the
//! words have since been given to another chunk.

use profd_runtimes::{Unwinder, context::ContextSource, interpreter::JitUnwinder};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::records::Incarnation;

/// The most processes in `PROCESSES`.
pub const MAX_PROCESSES: u32 = 1024;
/// The most mappings of one process. A power of two.
pub const MAX_MAPPINGS: usize = 64;
/// How much code a chunk describes.
pub const CHUNK_BYTES: u32 = 16 << 10;
/// The words in a block, which is what the daemon writes at a time.
pub const BLOCK_WORDS: usize = 64;
/// The blocks in `POOL`: 4 MiB, or about 400,000 rows.
pub const POOL_BLOCKS: u32 = 8192;
/// The most chunks in `CHUNKS`.
pub const MAX_CHUNKS: u32 = 4096;
/// [`Mapping::table`] for code that is known to have no rules, so that copying the stack is no use.
pub const NO_TABLE: u32 = 0;
/// [`Mapping::table`] for generated code that is left by its frame pointer.
pub const FRAME_POINTERS: u32 = MAY_INTERPRET - 1;
/// [`Mapping::table`] for other generated code, whose rules are [inferred](crate::inferred).
pub const INFERRED_RULES: u32 = MAY_INTERPRET - 2;
/// [`Mapping::table`] for the code that [`ProcessEntry::unwinder`] is for. The numbers of real tables
/// are lower.
pub const MANAGED: u32 = MAY_INTERPRET - 3;
/// A bit of [`Mapping::table`], set for a binary that may be an interpreter.
pub const MAY_INTERPRET: u32 = 1 << 31;
/// [`Mapping::table`] for the code that [`ProcessEntry::jit`] is for.
pub const INTERPRETER_JIT: u32 = MAY_INTERPRET;

/// A value of `PROCESSES`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ProcessEntry {
    /// Differs for every entry ever written. It comes first, so that overwriting changes it first.
    pub generation: u32,
    /// How many of `mappings` are in use.
    pub count: u32,
    /// The entry holds for this one only.
    pub incarnation: Incarnation,
    /// It lies here, in a cache line that every sample reads anyway.
    pub context: ContextSource,
    /// Sorted by address.
    pub mappings: [Mapping; MAX_MAPPINGS],
    /// All zeros unless the process has a managed runtime.
    pub unwinder: Unwinder,
    /// All zeros unless it has an interpreter that generates code.
    pub jit: JitUnwinder,
}

/// Code in a process, and the table that describes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Mapping {
    /// The runtime address of its first byte.
    pub start: u64,
    /// Its size.
    pub length: u64,
    /// A number that never stands for another table.
    pub table: u32,
    /// How far `start` is from the table's first address.
    pub offset: u32,
}

/// A value of `CHUNKS`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Chunk {
    /// The index in the pool of its first word.
    pub first_word: u32,
    /// How many rows it has. The first starts at 0.
    pub rows: u32,
}

/// The key of the chunk that covers `offset` in `table`.
#[inline]
pub const fn chunk_key(table: u32, offset: u32) -> u64 {
    (table as u64) << 32 | (offset / CHUNK_BYTES) as u64
}

/// The rule for `offset` in `table`, given the pool's words and the chunk that should hold it.
///
/// `None` if the chunk has been overwritten.
#[inline]
pub fn find_rule(
    chunk: Chunk,
    table: u32,
    offset: u32,
    word: impl Fn(u32) -> Option<u64>,
) -> Option<profd_unwind::Rule> {
    let starts = chunk.first_word.wrapping_add(1);
    let wanted = u64::from(offset % CHUNK_BYTES);
    let (mut row, mut remaining) = (0_u32, chunk.rows);
    for _ in 0..CHUNK_BYTES.ilog2() {
        if remaining <= 1 {
            break;
        }
        let half = remaining / 2;
        let middle = row.wrapping_add(half);
        let start = word(starts.wrapping_add(middle / 4))? >> (middle % 4 * 16) & 0xffff;
        row = row.wrapping_add(half & at_most(start, wanted));
        remaining -= half;
    }
    let rule = word(starts.wrapping_add(chunk.rows.div_ceil(4)).wrapping_add(row))?;
    // Checked last, since the daemon overwrites a chunk from its first word on.
    (word(chunk.first_word)? == chunk_key(table, offset))
        .then_some(profd_unwind::Rule::from_bits(rule))
}

/// All ones if `left <= right`, else 0, for values below 2^63.
///
/// A branch in its place would double the paths that the verifier follows at each search step.
#[inline]
pub fn at_most(left: u64, right: u64) -> u32 {
    let difference = core::hint::black_box(right.wrapping_sub(left));
    u32::from(difference >> 63 == 1).wrapping_sub(1)
}
