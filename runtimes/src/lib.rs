//! Language runtimes, with a folder for each. Some have an [`interpreter`] with a stack of its own, and
//! the *managed* ones keep their frames on the native stack.
//!
//! A runtime is recognized by a symbol. Attaching to a managed one gives the code that the runtime
//! claims there, an [`Unwinder`] for the frames in that code, and a symbolizer for their ids.
//! An unwinder is `no_std`, so the same code runs in eBPF, in the daemon and in tests.

#![cfg_attr(not(feature = "std"), no_std)]

#[cfg(feature = "std")]
mod asleep;
mod cpython;
mod hash;
mod hotspot;
pub mod interpreter;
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

use self::interpreter::{Interpreter, Progress, Sample, UnwinderId};
#[cfg(feature = "std")]
pub use self::{
    asleep::{InterpreterFrames, InterpreterReader},
    memory::Memory,
    runtime::{
        Attachment, Claim, FileOpener, Function, Library, Location, PerfMap, Refusal, Runtime,
        Symbol, Symbolizer,
    },
    walk::{Walked, WalkedFrame, walk},
};
pub use self::{
    hash::mix,
    step::{FrameId, SampledMemory, Step, Unwinder},
};

/// Every managed runtime.
#[cfg(feature = "std")]
pub static ALL: &[Runtime] = &[hotspot::RUNTIME, v8::RUNTIME];

/// Every interpreter.
#[cfg(feature = "std")]
pub static LANGUAGES: &[interpreter::Language] = &[cpython::LANGUAGE];

/// The symbols that tell of an interpreter.
pub fn interpreter_symbols() -> impl Iterator<Item = &'static str> {
    cpython::SYMBOLS.into_iter()
}

/// The symbols that are looked for in every binary.
pub fn marker_symbols() -> impl Iterator<Item = &'static str> {
    interpreter_symbols().chain(hotspot::SYMBOLS).chain(v8::SYMBOLS)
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

/// Reads the stack of `interpreter`, in steps, since an eBPF program has to count them.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct InterpreterState {
    /// The caller sets it first.
    pub interpreter: Interpreter,
    cpython: cpython::State,
}

impl InterpreterState {
    /// `hint` is what [`Self::finish`] gave for an earlier sample, perhaps of another thread.
    #[inline]
    pub fn begin(&mut self, hint: u64, sample: &mut impl Sample) {
        if self.interpreter.unwinder == UnwinderId::CPYTHON {
            self.cpython.begin(&self.interpreter, hint, sample);
        }
    }

    /// Reads one frame, or looks for the first.
    #[inline]
    pub fn step(&mut self, sample: &mut impl Sample) -> Progress {
        match self.interpreter.unwinder {
            UnwinderId::CPYTHON => self.cpython.step(sample),
            _ => Progress::Done,
        }
    }

    /// The hint for this thread's next sample, or `None` if frames were left unread.
    #[inline]
    pub fn finish(&self) -> Option<u64> {
        match self.interpreter.unwinder {
            UnwinderId::CPYTHON => self.cpython.finish(),
            _ => Some(0),
        }
    }
}
