//! Has an interpreter's own stack read, in the processes that are known to have one.

use core::mem::size_of;

use profd_ebpf::{
    interpreter::{INTERPRETER_STACK, Interpreter, InterpreterStackHeader, MAX_WORDS, UnwinderId},
    records::Outcome,
};
use profd_unwind::{MAX_FRAMES, Stop, WordSize};

use super::{Scratch, cpython, fork_group};
use crate::{
    ring,
    task::{Task, machine},
};

/// A power of two, for masking.
const WORD_SLOTS: usize = MAX_FRAMES + MAX_WORDS;

/// The input and output of an interpreter's unwinder.
#[repr(C)]
pub(crate) struct State {
    fork_group: fork_group::Search,
    pub interpreter: Interpreter,
    pub thread_pointer: u64,
    length: usize,
    pub header: InterpreterStackHeader,
    words: [u64; WORD_SLOTS],
}

impl State {
    /// It is only known after the native walk whether these are needed.
    #[inline]
    pub(crate) fn record_native_frame(&mut self, depth: u32, stack_pointer: u64) {
        self.words[depth as usize % MAX_FRAMES] = stack_pointer;
    }

    #[inline]
    pub(crate) fn push(&mut self, word: u64) {
        self.words[core::hint::black_box(self.length) % WORD_SLOTS] = word;
        self.length = self.length.wrapping_add(1);
    }

    /// How many words the unwinder has pushed.
    #[inline]
    pub(crate) fn pushed(&self) -> usize {
        self.length.wrapping_sub(self.header.stack_pointers as usize)
    }
}

/// Comes after the native walk.
#[inline]
pub(crate) fn unwind(task: Task, scratch: &mut Scratch) {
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
    let Some((fork_group, interpreter)) = state.fork_group.find(task, exec_count) else { return };
    (state.interpreter, state.header.fork_group) = (*interpreter, fork_group);
    let unwinder = state.interpreter.unwinder;
    let header = &mut state.header;
    (header.kind, header.cpu, header.time) = (INTERPRETER_STACK, sample.cpu, sample.time);
    (header.unwinder, header.stack_pointers) = (unwinder, sample.user_frames);
    state.length = sample.user_frames as usize;
    state.thread_pointer = machine::thread_pointer(task, WordSize::Eight);
    if unwinder == UnwinderId::CPYTHON {
        cpython::read_frames(scratch);
    }

    let state = &scratch.interpreter;
    let length = size_of::<InterpreterStackHeader>() + state.length % WORD_SLOTS * size_of::<u64>();
    let start = (&raw const *state).cast::<u8>().wrapping_add(core::mem::offset_of!(State, header));
    // SAFETY: `words` follows the header without padding, and the length is within it.
    ring::submit(unsafe { core::slice::from_raw_parts(start, length) }, false);
}
