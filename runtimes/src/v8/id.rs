//! What the parts of a [`FrameId`] mean. The low bits of `object` give its kind.
//!
//! | Kind | Object | Fingerprint | Position |
//! | --- | --- | --- | --- |
//! | Interpreted | The function | Of it and its bytecode's address | In the bytecode, as V8 counts |
//! | Compiled | The function | Of it and the code before the address | The address |
//! | WebAssembly | The instance | Of the code before the address | The address |
//! | Other | | The same | The address |
//! | Transition | | | |
//!
//! The upper half of an address is kept in the top 16 bits of `object`.

use crate::{hash::mix, step::FrameId};

pub(super) const INTERPRETED: u64 = 1;
pub(super) const COMPILED: u64 = 2;
pub(super) const WASM: u64 = 3;
/// A regular expression, or a stub.
pub(super) const OTHER: u64 = 4;
/// A few instructions between a caller and its callee, which count for the caller.
pub(super) const TRANSITION: u64 = 5;
#[cfg(feature = "std")]
pub(super) const KIND_BITS: u64 = 7;
const OBJECT_BITS: u64 = 0xffff_ffff_fff8;

/// Of a frame in generated code.
#[inline]
pub(super) fn at_address(kind: u64, object: u64, address: u64, hash: u64) -> FrameId {
    FrameId {
        object: address >> 32 << 48 | object & OBJECT_BITS | kind,
        fingerprint: fingerprint(hash),
        position: (address & 0xffff_ffff) as u32,
    }
}

/// With the tag that marks it as a pointer.
#[cfg(feature = "std")]
pub(super) fn object(id: FrameId) -> u64 {
    id.object & OBJECT_BITS | 1
}

#[cfg(feature = "std")]
pub(super) fn address(id: FrameId) -> u64 {
    id.object >> 48 << 32 | u64::from(id.position)
}

#[inline]
pub(super) fn hash_code([first, second]: [u64; 2]) -> u64 {
    mix(mix(0, first), second)
}

#[inline]
pub(super) fn fingerprint(hash: u64) -> u32 {
    (hash >> 32) as u32
}
