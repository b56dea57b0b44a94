//! What the parts of a [`FrameId`](crate::FrameId) mean. The low bits of `object` give its kind.
//!
//! | Kind | Object | Fingerprint | Position |
//! | --- | --- | --- | --- |
//! | Interpreted | `Method` | Of its name and its class's | Bytecode index |
//! | Compiled | An nmethod's heap block | Its compile id | Offset in the block |
//! | Stub | Another blob's heap block | Of its name | Offset in the block |
//! | Transition | | | |
//! | Class | The `Klass` of an object that is being allocated | A time | |

use crate::step::FrameId;

pub(super) const INTERPRETED: u64 = 1;
pub(super) const COMPILED: u64 = 2;
pub(super) const STUB: u64 = 3;
/// A few instructions between a caller and its callee, which count for the caller.
pub(super) const TRANSITION: u64 = 4;
pub(super) const CLASS: u64 = 5;
pub(super) const KIND_BITS: u64 = 7;

/// The position of a method that has not begun.
pub(super) const AT_ENTRY: u32 = u32::MAX - 1;
/// The position of a method whose line is not known.
pub(super) const NOWHERE: u32 = u32::MAX - 2;
/// A bit of a compiled frame's position: it is in an epilogue, where nothing is inlined.
pub(super) const IN_EPILOGUE: u32 = 1 << 30;
/// A bit of a stub's position.
pub(super) const CALLER_IS_INTERPRETED: u32 = 1 << 30;

/// The frame that stands for an object of the class at this address. The name is read again every few
/// `nanoseconds`, since classes can be unloaded.
pub fn class_frame(address: u64, nanoseconds: u64) -> FrameId {
    FrameId { object: address | CLASS, fingerprint: (nanoseconds >> 32) as u32, position: 0 }
}
