//! Language runtimes whose frames lie on the native stack, with a folder for each.
//!
//! A runtime is recognized by a symbol. Attaching to a process gives the code that the runtime
//! claims there, an [`Unwinder`] for the frames in that code, and a symbolizer for their ids.
//! An unwinder is `no_std`, so the same code runs in eBPF, in the daemon and in tests.

#![cfg_attr(not(feature = "std"), no_std)]

mod hotspot;
#[cfg(feature = "std")]
mod memory;
#[cfg(feature = "std")]
mod runtime;
mod step;
mod v8;
#[cfg(feature = "std")]
mod walk;

use profd_unwind::Cursor;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute_ref};

pub use self::step::{FrameId, SampledMemory, Step, Unwinder};
#[cfg(feature = "std")]
pub use self::{
    memory::Memory,
    runtime::{
        Attachment, Claim, FileOpener, Function, Library, Location, Refusal, Runtime, Symbol,
        Symbolizer,
    },
    walk::{Walked, WalkedFrame, walk},
};

/// Every runtime that can be attached to.
#[cfg(feature = "std")]
pub static ALL: &[Runtime] = &[hotspot::RUNTIME, v8::RUNTIME];

/// The symbols that tell of CPython. It has a stack of its own, which is read beside the native one.
pub const INTERPRETER_SYMBOLS: [&str; 7] = [
    "PyCMethod_New",
    "PyCodec_Unregister",
    "PyEval_EvalFrameEx",
    "Py_Version",
    "_PyEval_EvalFrameDefault",
    "_PyRuntime",
    "_Py_ForgetReference",
];

/// The symbols that are looked for in every binary.
pub fn marker_symbols() -> impl Iterator<Item = &'static str> {
    INTERPRETER_SYMBOLS.into_iter().chain(hotspot::SYMBOLS).chain(v8::SYMBOLS)
}

/// Working memory for [`step`], since an eBPF program has little stack.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct State {
    /// The frame that the last step was at.
    pub frame: FrameId,
    hotspot: hotspot::State,
    v8: v8::State,
}

/// Identifies the frame at `cursor`, which is in the runtime's code, and moves to its caller.
/// `depth` is 0 for the leaf.
#[inline]
pub fn step(
    unwinder: &Unwinder,
    state: &mut State,
    cursor: &mut Cursor,
    depth: usize,
    memory: &mut impl SampledMemory,
) -> Step {
    let State { frame, hotspot, v8 } = state;
    *frame = FrameId::UNKNOWN;
    match unwinder.runtime {
        step::HOTSPOT => {
            hotspot::step(transmute_ref!(&unwinder.layout), hotspot, frame, cursor, memory)
        }
        step::V8 => v8::step(transmute_ref!(&unwinder.layout), v8, frame, cursor, depth, memory),
        _ => Step::End,
    }
}
