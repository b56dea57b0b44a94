//! Takes the native walk across an interpreter's generated code, which keeps the interpreter's own
//! stack and so needs no frames. Each step looks at one place, since an eBPF program has to count them.

use profd_unwind::{Cursor, Register};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::UnwinderId;

/// How to leave one interpreter's generated code.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct JitUnwinder {
    pub(crate) unwinder: UnwinderId,
    length: u32,
    /// These two are addresses of native code, as the interpreter's module defines them.
    pub(crate) start: u64,
    pub(crate) target: u64,
}

/// The innermost frame that a [`JitUnwinder`] has met. What is not known is 0.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct JitFrame {
    pub(crate) sp: u64,
    pub(crate) bp: u64,
    pub(crate) bx: u64,
    /// 1 if the walk has reached the root, so that there is none if it has met none.
    pub is_final: u64,
}

/// What is kept between the steps of one walk. It starts as zeros.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct JitState {
    /// For the interpreter's own unwinder.
    pub frame: JitFrame,
    /// How many places have been looked at for the current frame.
    pub(crate) probes: u64,
    /// A place that the unwinder has found earlier.
    pub(crate) found: u64,
}

/// What came of a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JitStep {
    /// The frame at the cursor, which may have moved, has to be looked at again.
    Again,
    /// The binary's own rule holds for it.
    Native,
    /// There is none: the last frame was the root.
    Root,
    /// The native stack cannot be found.
    Lost,
}

impl JitUnwinder {
    /// For an interpreter that generates no code.
    pub const NONE: Self = Self { unwinder: UnwinderId(0), length: 0, start: 0, target: 0 };

    #[cfg(feature = "std")]
    pub(super) fn new(unwinder: UnwinderId, target: u64, code: &core::ops::Range<u64>) -> Self {
        let length = code.end.saturating_sub(code.start).try_into().unwrap_or(u32::MAX);
        Self { unwinder, length, start: code.start, target }
    }

    /// Whether it is for the code in an anonymous mapping. PHP's regular expressions are in private ones.
    pub fn is_for(&self, is_shared: bool) -> bool {
        self.unwinder != Self::NONE.unwinder && (is_shared || self.unwinder != UnwinderId::PHP)
    }

    #[inline]
    pub(crate) fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.length.into()
    }
}

impl JitState {
    #[inline]
    pub(crate) fn note_frame(&mut self, cursor: &Cursor) {
        let frame = &mut self.frame;
        if frame.sp == 0 {
            frame.sp = cursor.stack_pointer();
            frame.bp = cursor.get(Register::BP).unwrap_or(0);
            frame.bx = cursor.get(Register::BX).unwrap_or(0);
        }
    }

    /// Goes on to the next place, unless there have been `most`.
    #[inline]
    pub(crate) fn try_next(&mut self, most: u64) -> JitStep {
        self.probes = self.probes.wrapping_add(1);
        if self.probes < most { JitStep::Again } else { JitStep::Lost }
    }
}
