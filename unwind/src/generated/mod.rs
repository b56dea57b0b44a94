//! Rules for generated code, which has neither tables nor known function starts.
//!
//! The instructions ahead of a frame are executed symbolically until they return. Where the return
//! address then comes from, and where the stack pointer then is, gives the rule.

#[cfg(feature = "tables")]
mod arm64;
#[cfg(feature = "tables")]
mod backward;
#[cfg(feature = "tables")]
mod inference;
#[cfg(feature = "tables")]
mod search;
#[cfg(feature = "tables")]
mod state;
#[cfg(all(test, feature = "tables"))]
mod tests;
#[cfg(feature = "tables")]
mod x86;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

#[cfg(feature = "tables")]
pub use self::inference::{Inference, Run, follows_call, infer};
use crate::{Cursor, Register, Rule};

/// The code of a process.
#[cfg(feature = "tables")]
pub trait CodeReader {
    /// Fills as much of `buffer` as it can from `address` on, and says how much that is.
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize;
}

/// How to leave one frame of generated code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct InferredRule {
    /// [`Rule::MISSING`] if the code proves nothing.
    pub rule: Rule,
    /// How far the caller's stack pointer is from the rule's CFA. It is not 0 in code that pops its
    /// arguments, or keeps its return address in its caller's frame.
    pub sp_adjustment: i64,
}

impl InferredRule {
    /// That of code which proves nothing.
    pub const MISSING: Self = Self { rule: Rule::MISSING, sp_adjustment: 0 };

    /// Finishes a step that `cursor` has made by the rule.
    #[inline]
    pub fn adjust(&self, cursor: &mut Cursor) {
        cursor.set(Register::SP, cursor.stack_pointer().wrapping_add_signed(self.sp_adjustment));
    }
}
