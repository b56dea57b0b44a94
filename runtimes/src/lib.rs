//! Language runtimes, with a folder for each. Some have an [`interpreter`] with a stack of its own, and
//! the *managed* ones keep their frames on the native stack.
//!
//! A runtime is recognized by a symbol. Attaching to a managed one gives the code that the runtime
//! claims there, an [`Unwinder`] for the frames in that code, and a symbolizer for their ids.
//! An unwinder is `no_std`, so the same code runs in eBPF, in the daemon and in tests.

#![cfg_attr(not(feature = "std"), no_std)]

pub mod allocator;
#[cfg(feature = "std")]
mod asleep;
mod beam;
pub mod context;
mod cpython;
pub mod dotnet;
mod hash;
#[cfg(all(test, feature = "std", target_os = "linux"))]
mod headers;
mod hotspot;
pub mod interpreter;
mod luajit;
#[cfg(feature = "std")]
mod memory;
mod perl;
mod php;
mod ruby;
#[cfg(feature = "std")]
mod runtime;
mod step;
mod v8;
#[cfg(feature = "std")]
mod walk;

use profd_unwind::Cursor;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute_ref};

use self::interpreter::{
    Interpreter, JitState, JitStep, JitUnwinder, Progress, Sample, UnwinderId,
};
#[cfg(feature = "std")]
pub use self::{
    asleep::{InterpreterFrames, InterpreterReader},
    memory::Memory,
    runtime::{
        Assembly, AssemblyOpener, Attachment, Claim, FileOpener, Function, GeneratedCode, Library,
        Location, PerfMap, Refusal, Runtime, Symbol, Symbolizer,
    },
    walk::{Walked, WalkedFrame, walk},
};
pub use self::{
    hash::mix,
    hotspot::{FIELDS_SYMBOL as JVM_SYMBOL, class_frame},
    step::{FrameId, SampledMemory, Step, Unwinder},
};

/// Every managed runtime.
#[cfg(feature = "std")]
pub static ALL: &[Runtime] = &[hotspot::RUNTIME, v8::RUNTIME, dotnet::RUNTIME];

/// Every interpreter.
#[cfg(feature = "std")]
pub static LANGUAGES: &[interpreter::Language] = &[
    cpython::LANGUAGE,
    ruby::LANGUAGE,
    php::LANGUAGE,
    perl::LANGUAGE,
    beam::LANGUAGE,
    luajit::LANGUAGE,
];

/// The symbols that tell of an interpreter.
pub fn interpreter_symbols() -> impl Iterator<Item = &'static str> {
    let all: [&[&str]; _] = [
        &cpython::SYMBOLS,
        &ruby::SYMBOLS,
        &php::SYMBOLS,
        &perl::SYMBOLS,
        &beam::SYMBOLS,
        &luajit::SYMBOLS,
    ];
    all.into_iter().flatten().copied()
}

/// Whether the calls to a marker symbol are looked for too, which takes a pass over all code.
pub fn wants_callers(name: &str) -> bool {
    name == beam::EVALUATOR
}

/// The symbols that are looked for in every binary.
pub fn marker_symbols() -> impl Iterator<Item = &'static str> {
    interpreter_symbols().chain(hotspot::SYMBOLS).chain(v8::SYMBOLS).chain(dotnet::SYMBOLS)
}

/// One step across an interpreter's generated code. `is_generated` says whether the cursor is in a mapping that
/// `jit` [is for](JitUnwinder::is_for). After the sample, the process cannot be asked, and the `anchors` of its calls stand in.
#[inline]
pub fn step_jit(
    jit: &JitUnwinder,
    state: &mut JitState,
    cursor: &mut Cursor,
    is_generated: bool,
    memory: &mut impl SampledMemory,
    anchors: Option<&[u64]>,
) -> JitStep {
    match jit.unwinder {
        _ if cfg!(bpf_target_arch = "aarch64") => JitStep::Native,
        UnwinderId::LUAJIT => {
            luajit::leave_trace(jit, state, cursor, is_generated, memory, anchors)
        }
        UnwinderId::RUBY if !is_generated => ruby::find_root(jit, state, cursor),
        _ if !is_generated => JitStep::Native,
        UnwinderId::RUBY => ruby::leave_jit(jit, state, cursor, memory),
        UnwinderId::PHP => php::leave_jit(jit, cursor),
        UnwinderId::BEAM => beam::leave_jit(jit, state, cursor, memory),
        _ => JitStep::Lost,
    }
}

/// Working memory for [`step`], since an eBPF program has little stack.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct State {
    /// The frame that the last step was at.
    pub frame: FrameId,
    hotspot: hotspot::State,
    v8: v8::State,
    dotnet: dotnet::State,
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
    let State { frame, hotspot, v8, dotnet } = state;
    *frame = FrameId::UNKNOWN;
    match unwinder.runtime {
        step::HOTSPOT => {
            hotspot::step(transmute_ref!(&unwinder.layout), hotspot, frame, cursor, memory)
        }
        step::V8 => v8::step(transmute_ref!(&unwinder.layout), v8, frame, cursor, depth, memory),
        step::DOTNET if cfg!(not(bpf_target_arch = "aarch64")) => {
            dotnet::step(unwinder.layout[0], dotnet, frame, cursor, memory)
        }
        _ => Step::End,
    }
}

/// Reads the stack of `interpreter`, in steps, since an eBPF program has to count them.
///
/// Each method takes that interpreter's id, so that a program for one has no other's code.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct InterpreterState {
    /// The caller sets it first.
    pub interpreter: Interpreter,
    cpython: cpython::State,
    ruby: ruby::State,
    php: php::State,
    perl: perl::State,
    luajit: luajit::State,
    beam: beam::State,
}

#[allow(clippy::inline_always, reason = "a constant id has to remove the other arms")]
impl InterpreterState {
    /// `hint` is what [`Self::finish`] gave for an earlier sample, perhaps of another thread.
    #[inline(always)]
    pub fn begin(&mut self, id: UnwinderId, hint: u64, sample: &mut impl Sample) {
        match id {
            UnwinderId::CPYTHON => self.cpython.begin(&self.interpreter, hint, sample),
            UnwinderId::RUBY => self.ruby.begin(&self.interpreter, sample),
            UnwinderId::PHP => self.php.begin(&self.interpreter, sample),
            UnwinderId::PERL => self.perl.begin(&self.interpreter, sample),
            UnwinderId::BEAM => self.beam.begin(&self.interpreter, sample),
            UnwinderId::LUAJIT => self.luajit.begin(&self.interpreter, sample),
            _ => {}
        }
    }

    /// Reads one frame, or looks for the first.
    #[inline(always)]
    pub fn step(&mut self, id: UnwinderId, sample: &mut impl Sample) -> Progress {
        match id {
            UnwinderId::CPYTHON => self.cpython.step(sample),
            UnwinderId::RUBY => self.ruby.step(sample),
            UnwinderId::PHP => self.php.step(sample),
            UnwinderId::PERL => self.perl.step(sample),
            UnwinderId::BEAM => self.beam.step(sample),
            UnwinderId::LUAJIT => self.luajit.step(sample),
            _ => Progress::Done,
        }
    }

    /// The hint for this thread's next sample, or `None` if frames were left unread.
    #[inline(always)]
    pub fn finish(&self, id: UnwinderId) -> Option<u64> {
        let is_finished = match id {
            UnwinderId::CPYTHON => return self.cpython.finish(),
            UnwinderId::RUBY => self.ruby.is_finished(),
            UnwinderId::PHP => self.php.is_finished(),
            UnwinderId::PERL => self.perl.is_finished(),
            UnwinderId::BEAM => self.beam.is_finished(),
            UnwinderId::LUAJIT => self.luajit.is_finished(),
            _ => true,
        };
        is_finished.then_some(0)
    }
}
