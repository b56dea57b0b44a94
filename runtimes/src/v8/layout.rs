//! What the unwinder knows of one version. Offsets count from a tagged pointer's object.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{hash::mix, step::LAYOUT_WORDS};

pub(super) const SCRIPT_ID: u64 = 64;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct Layout {
    /// Of a closure's function.
    pub(super) closure_function: u64,
    /// Of a function's [`Identity`].
    pub(super) identity: u64,
    /// 1 if functions are numbered within their script, and 0 if within their heap.
    pub(super) numbers_by_script: u64,
    /// What marks a frame of WebAssembly, and those of the stubs that lead into and out of it.
    pub(super) wasm_marker: u64,
    pub(super) wrapper_markers: [u64; 2],
    pub(super) unused: [u64; LAYOUT_WORDS - 6],
}

/// The part of a function that ends with its number.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Identity {
    /// Only where functions are numbered within their script.
    script: u64,
    unused: [u32; 3],
    number: u32,
}

impl Identity {
    /// A hash that tells `function` from any other that its heap has at that address, then or later.
    #[inline]
    pub(super) fn read(
        &mut self,
        function: u64,
        layout: &Layout,
        mut read: impl FnMut(u64, &mut [u8]) -> bool,
    ) -> Option<u64> {
        read(field(function, layout.identity), self.as_mut_bytes()).then_some(())?;
        let hash = mix(0, self.number.into());
        if layout.numbers_by_script == 0 {
            return Some(hash);
        }
        read(field(self.script, SCRIPT_ID), self.script.as_mut_bytes())
            .then(|| mix(hash, self.script))
    }
}

/// Any other word in the heap is a small integer, or a weak pointer.
#[inline]
pub(super) fn is_pointer(word: u64) -> bool {
    word & 0xffff_0000_0000_0007 == 1
}

#[inline]
pub(super) fn field(object: u64, offset: u64) -> u64 {
    object.wrapping_add(offset).wrapping_sub(1)
}
