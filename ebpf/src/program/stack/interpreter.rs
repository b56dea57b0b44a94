//! Has an interpreter's own stack read, in the processes that are known to have one.

use core::mem::{offset_of, size_of};

use aya_ebpf::{macros::map, maps::Array};
use profd_ebpf::{
    interpreter::{
        INTERPRETER_STACK, InterpreterStackHeader, MAX_WORDS, METADATA, METADATA_AGE_BITS,
        MetadataHeader,
    },
    records::Outcome,
};
use profd_runtimes::{
    interpreter::{CUT_OFF, DESCRIPTION_BYTES, JitFrame, Progress, Sample, UnwinderId},
    mix,
};
use profd_unwind::{Cursor, MAX_FRAMES, Stop, WordSize};
use zerocopy::{Immutable, IntoBytes};

use super::{Scratch, fork_group};
use crate::{
    maps::{repeat, settings},
    ring::{self, ring_fill},
    task::{Task, machine},
    user::read,
};

/// By thread id, where an unwinder has last found that thread's state.
#[map]
static THREAD_HINTS: Array<u64> = Array::with_max_entries(HINT_SLOTS, 0);
/// Marks for the functions that the daemon has been told of.
#[map]
static DESCRIBED: Array<u64> = Array::with_max_entries(DESCRIBED_SLOTS, 0);

const HINT_SLOTS: u32 = 4096;
const DESCRIBED_SLOTS: u32 = 32_768;
/// Enough to search 8,192 threads, and then to fill the record.
const MAX_STEPS: u32 = 11_264;
/// A power of two, for masking.
const WORD_SLOTS: usize = MAX_FRAMES + MAX_WORDS;

/// The input and output of an interpreter's unwinder.
#[repr(C)]
pub(crate) struct State {
    fork_group: fork_group::Search,
    pub thread_pointer: u64,
    process: u64,
    leaf: Cursor,
    jit_frame: JitFrame,
    length: usize,
    header: InterpreterStackHeader,
    words: [u64; WORD_SLOTS],
    metadata: Metadata,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Metadata {
    header: MetadataHeader,
    bytes: [u8; DESCRIPTION_BYTES],
}

impl State {
    /// It is only known after the native walk whether these are needed.
    #[inline]
    pub(crate) fn record_native_frame(&mut self, depth: u32, stack_pointer: u64) {
        self.words[depth as usize % MAX_FRAMES] = stack_pointer;
    }

    #[inline]
    fn push_word(&mut self, word: u64) {
        self.words[core::hint::black_box(self.length) % WORD_SLOTS] = word;
        self.length = self.length.wrapping_add(1);
    }

    /// For a step's two pairs, and a last one.
    #[inline]
    fn has_room(&self) -> bool {
        self.length.wrapping_sub(self.header.stack_pointers as usize) + 6 < MAX_WORDS
    }

    /// The slot for a function, and what it holds if the function has been described lately.
    #[inline]
    fn mark(&self, id: u64) -> Option<(*mut u64, u64)> {
        let slot = DESCRIBED.get_ptr_mut((id >> 32) as u32 % DESCRIBED_SLOTS)?;
        Some((slot, id ^ self.header.time >> METADATA_AGE_BITS))
    }
}

impl Sample for State {
    #[inline]
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> bool {
        read(address, buffer)
    }

    #[inline]
    fn thread_pointer(&self) -> u64 {
        self.thread_pointer
    }

    #[inline]
    fn fork_group(&self) -> u64 {
        self.header.fork_group
    }

    #[inline]
    fn process(&self) -> u64 {
        self.process
    }

    #[inline]
    fn leaf(&self) -> &Cursor {
        &self.leaf
    }

    #[inline]
    fn jit_frame(&self) -> &JitFrame {
        &self.jit_frame
    }

    #[inline]
    fn push(&mut self, first: u64, second: u64) {
        self.push_word(first);
        self.push_word(second);
    }

    #[inline]
    fn needs_description(&mut self, id: u64) -> bool {
        // SAFETY: the slot is a map value, and aligned.
        self.mark(id).is_some_and(|(slot, mark)| unsafe { slot.read_volatile() } != mark)
            && ring_fill() <= (settings().ring_bytes / 2).into()
    }

    #[inline]
    fn description(&mut self) -> &mut [u8; DESCRIPTION_BYTES] {
        &mut self.metadata.bytes
    }

    #[inline]
    fn read_description(&mut self, address: u64, offset: usize, length: usize) -> Option<()> {
        read(address, self.metadata.bytes.get_mut(offset..)?.get_mut(..length)?).then_some(())
    }

    #[inline]
    fn send_description(&mut self, id: u64, length: usize) {
        let InterpreterStackHeader { unwinder, fork_group, .. } = self.header;
        self.metadata.header = MetadataHeader { kind: METADATA, unwinder, fork_group };
        let record = self.metadata.as_bytes().get(..offset_of!(Metadata, bytes) + length);
        if record.and_then(|record| ring::submit(record, false)).is_some()
            && let Some((slot, mark)) = self.mark(id)
        {
            // SAFETY: the slot is a map value, and aligned.
            unsafe { slot.write_volatile(mark) };
        }
    }
}

/// Comes after the native walk. Says whether the process has an unwinder that is a program of its own.
#[inline]
pub(crate) fn unwind(task: Task, scratch: &mut Scratch) -> bool {
    if is_whole(scratch) && !scratch.walk.may_have_met_an_interpreter() {
        return false;
    }
    core::hint::cold_path();
    find_and_read(task, scratch)
}

#[inline]
fn is_whole(scratch: &Scratch) -> bool {
    scratch.record.header.outcome == Outcome::Stopped(Stop::Root).pack()
}

#[inline(never)]
fn find_and_read(task: Task, scratch: &mut Scratch) -> bool {
    let (state, sample) = (&mut scratch.interpreter, &scratch.record.header);
    let exec_count = sample.incarnation.exec_count;
    let Some((fork_group, interpreter)) = state.fork_group.find(task, exec_count) else {
        return false;
    };
    (scratch.interpreted.interpreter, state.header.fork_group) = (*interpreter, fork_group);
    let interpreter = &scratch.interpreted.interpreter;
    let header = &mut state.header;
    (header.kind, header.cpu, header.time) = (INTERPRETER_STACK, sample.cpu, sample.time);
    (header.unwinder, header.jit) = (interpreter.unwinder, interpreter.jit);
    (header.stack_pointers, state.length) = (sample.user_frames, sample.user_frames as usize);
    state.thread_pointer = machine::thread_pointer(task, WordSize::Eight);
    if interpreter.unwinder != UnwinderId::CPYTHON {
        return true;
    }
    read_and_submit::<{ UnwinderId::CPYTHON.0 }>(scratch);
    false
}

/// What an unwinder's own program does, after [`unwind`].
#[inline]
pub(crate) fn go_on<const ID: u32>(task: Task, scratch: &mut Scratch) {
    let is_final = is_whole(scratch).into();
    let (state, sample) = (&mut scratch.interpreter, &scratch.record.header);
    state.process = [sample.incarnation.start_time, sample.pid.into()]
        .into_iter()
        .fold(state.header.fork_group, mix);
    state.jit_frame = scratch.walk.jit.frame;
    state.jit_frame.is_final = is_final;
    machine::place_cursor(task.saved_registers(), &mut state.leaf);
    read_and_submit::<ID>(scratch);
}

#[inline]
fn read_and_submit<const ID: u32>(scratch: &mut Scratch) {
    read_frames::<ID>(scratch);
    let state = &scratch.interpreter;
    let length = size_of::<InterpreterStackHeader>() + state.length % WORD_SLOTS * size_of::<u64>();
    let start = (&raw const *state).cast::<u8>().wrapping_add(offset_of!(State, header));
    // SAFETY: `words` follows the header without padding, and the length is within it.
    ring::submit(unsafe { core::slice::from_raw_parts(start, length) }, false);
}

#[inline]
fn read_frames<const ID: u32>(mut scratch: &mut Scratch) {
    let Some(hint) = THREAD_HINTS.get_ptr_mut(scratch.record.header.tid % HINT_SLOTS) else {
        return;
    };
    // SAFETY: map memory stays valid. The hint is only a guess, which the unwinder checks.
    let guess = unsafe { hint.read_volatile() };
    scratch.interpreted.begin(UnwinderId(ID), guess, &mut scratch.interpreter);
    repeat(MAX_STEPS, step::<ID>, &mut scratch);
    let next_hint = scratch.interpreted.finish(UnwinderId(ID));
    // SAFETY: map memory stays valid.
    unsafe { hint.write_volatile(next_hint.unwrap_or(0)) };
    if next_hint.is_none() {
        scratch.interpreter.push(CUT_OFF, 0);
    }
}

#[allow(clippy::mut_mut, reason = "the context of a loop has to be on the stack")]
extern "C" fn step<const ID: u32>(_: u64, scratch: &mut &mut Scratch) -> u64 {
    let Scratch { interpreter: sample, interpreted, .. } = scratch;
    u64::from(!sample.has_room() || interpreted.step(UnwinderId(ID), sample) == Progress::Done)
}
