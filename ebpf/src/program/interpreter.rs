//! Has an interpreter's own stack read, in the processes that are known to have one.

use core::mem::size_of;

use profd_ebpf::{
    interpreter::{CAPTURE, CaptureHeader, Interpreter, MAX_WORDS, Reader},
    records::Outcome,
};
use profd_unwind::{MAX_FRAMES, Stop, WordSize};

use crate::{cpython, family, machine, maps::Scratch, stack, task::Task};

/// A power of two, for masking.
const WORD_SLOTS: usize = MAX_FRAMES + MAX_WORDS;

/// What a reader works from and on.
#[repr(C)]
pub(crate) struct State {
    family: family::Search,
    pub interpreter: Interpreter,
    pub thread_pointer: u64,
    length: usize,
    pub header: CaptureHeader,
    words: [u64; WORD_SLOTS],
}

impl State {
    /// It is only known after the native walk whether these are needed.
    #[inline]
    pub(crate) fn note_native_frame(&mut self, depth: u32, stack_pointer: u64) {
        self.words[depth as usize % MAX_FRAMES] = stack_pointer;
    }

    #[inline]
    pub(crate) fn push(&mut self, word: u64) {
        self.words[core::hint::black_box(self.length) % WORD_SLOTS] = word;
        self.length = self.length.wrapping_add(1);
    }

    /// How many words the reader has pushed.
    #[inline]
    pub(crate) fn pushed(&self) -> usize {
        self.length.wrapping_sub(self.header.stack_pointers as usize)
    }
}

/// Comes after the native walk.
#[inline]
pub(crate) fn capture(task: Task, scratch: &mut Scratch) {
    let is_whole = scratch.record.header.outcome == Outcome::Stopped(Stop::Root).pack();
    if !is_whole || scratch.walk.may_have_met_an_interpreter() {
        core::hint::cold_path();
        read_and_submit(task, scratch);
    }
}

#[inline(never)]
fn read_and_submit(task: Task, scratch: &mut Scratch) {
    let (state, sample) = (&mut scratch.interpreter, &scratch.record.header);
    let exec_count = sample.incarnation.exec_count;
    let Some((family, interpreter)) = state.family.find(task, exec_count) else { return };
    (state.interpreter, state.header.family) = (*interpreter, family);
    let reader = state.interpreter.reader;
    let header = &mut state.header;
    (header.kind, header.cpu, header.time) = (CAPTURE, sample.cpu, sample.time);
    (header.reader, header.stack_pointers) = (reader, sample.user_frames);
    state.length = sample.user_frames as usize;
    state.thread_pointer = machine::thread_pointer(task, WordSize::Eight);
    if reader == Reader::CPYTHON {
        cpython::read_frames(scratch);
    }

    let state = &scratch.interpreter;
    let length = size_of::<CaptureHeader>() + state.length % WORD_SLOTS * size_of::<u64>();
    let start = (&raw const *state).cast::<u8>().wrapping_add(core::mem::offset_of!(State, header));
    // SAFETY: `words` follows the header without padding, and the length is within it.
    stack::submit(unsafe { core::slice::from_raw_parts(start, length) }, false);
}
