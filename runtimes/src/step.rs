//! What a runtime's unwinder is given, and what it gives back.
//!
//! This code also runs in eBPF, so it cannot panic, and its arithmetic wraps.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

pub(crate) const LAYOUT_WORDS: usize = 23;

/// The values of [`Unwinder::runtime`].
pub(crate) const HOTSPOT: u64 = 1;
pub(crate) const V8: u64 = 2;
pub(crate) const DOTNET: u64 = 3;

/// How to unwind one process's frames.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Unwinder {
    /// The number of its runtime. None has 0.
    pub(crate) runtime: u64,
    /// The address of a 32-bit count of garbage collections. While that stays the same, nothing that
    /// a stack refers to is moved or freed. 0 if an id that is made late shows by itself that it is stale.
    pub collections: u64,
    /// Addresses and offsets, as the runtime's module defines them.
    pub(crate) layout: [u64; LAYOUT_WORDS],
}

impl Unwinder {
    /// Whether it is for the frames whose rule [is interpreted](profd_unwind::Rule::is_interpreted).
    #[inline]
    pub fn takes_interpreted_rules(&self) -> bool {
        self.runtime == V8
    }
}

/// A frame, as much as is needed to symbolize it later. Only its runtime knows what the parts mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct FrameId {
    /// Where the runtime describes the frame's code.
    pub object: u64,
    /// Tells that object from a later one at the same address.
    pub fingerprint: u32,
    /// Where in that code the frame is.
    pub position: u32,
}

impl FrameId {
    /// That of a frame which could not be identified.
    pub const UNKNOWN: Self = Self { object: 0, fingerprint: 0, position: 0 };
}

/// The memory of a thread that is being unwound.
pub trait SampledMemory {
    /// A word of its stack at the time of the sample, or 0 if that cannot be read.
    fn stack(&mut self, address: u64) -> u64;

    /// Fills `buffer` from any address, or says that it cannot.
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> bool;
}

/// What came of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The cursor is at the caller.
    Caller,
    /// The caller is not on this stack.
    End,
    /// The frame has an unusual shape. The cursor is unchanged, and decoding the code may tell more.
    Unsure,
}
