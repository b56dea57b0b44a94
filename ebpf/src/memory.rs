//! What the programs that sample memory share with the daemon.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The entry of `BUDGETS` for growth, which each CPU has for itself.
pub const GROWTH_BUDGET: u32 = 0;
/// That for allocations, which each thread has.
pub const ALLOCATION_BUDGET: u32 = 1;
/// The most entries in `BLOCKS`.
pub const MAX_BLOCKS: u32 = 65_536;

/// The most entries in `FREED`, which has to hold the frees from a window's end until the daemon closes it.
pub const MAX_FREED: u32 = 4096;
/// In `FREED`, in place of a time: the block's `realloc` has not returned yet.
pub const REALLOCATING: u64 = u64::MAX;

/// An allocation. `BLOCKS` has the time of each one's sample, until it is freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Block {
    /// When its process started.
    pub process: u64,
    /// Where it lies.
    pub address: u64,
}

/// One sample of a block. `FREED` has the time at which each of the latest was freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct SampledBlock {
    /// Other samples may have had its address.
    pub block: Block,
    /// When it was allocated.
    pub time: u64,
}
