//! Reads the Python frames of the running thread.

mod code;
mod memory;

use aya_ebpf::{macros::map, maps::Array};
use profd_ebpf::{
    cpython::{CUT_OFF, END_OF_CALL, Settings},
    interpreter::MAX_WORDS,
};

use self::memory::{Fields, word};
use super::{Scratch, interpreter};
use crate::maps::repeat;

#[map]
static PYTHON_THREADS: Array<u64> = Array::with_max_entries(THREAD_SLOTS, 0);

const THREAD_SLOTS: u32 = 4096;
const MAX_THREADS: u32 = 8192;
/// libc keeps what `pthread_self` points at just below the thread pointer, or at it.
const THREAD_RECORD_BYTES: u64 = 4096;
/// From this owner on, a frame is none of Python's. The evaluator keeps one on the native stack.
const FIRST_NATIVE_OWNER: u64 = 3;
/// The low bits of a reference say how it is counted.
const TAG_BITS: u64 = 7;

#[repr(C)]
pub(crate) struct State {
    settings: Settings,
    /// Where the search for the thread's state is: the next interpreter, and a thread of the last.
    interpreter: u64,
    thread: u64,
    call: u64,
    /// The next frame to read, 0 after the outermost.
    frame: u64,
    /// The sentinel that follows the outermost frame, or 0 if this version has none.
    base_frame: u64,
    fields: Fields,
    code: code::State,
}

struct Reading<'a> {
    state: &'a mut State,
    interpreted: &'a mut interpreter::State,
}

#[inline]
pub(crate) fn read_frames(scratch: &mut Scratch) {
    let (state, interpreted) = (&mut scratch.cpython, &mut scratch.interpreter);
    let Some(known) = PYTHON_THREADS.get_ptr_mut(scratch.record.header.tid % THREAD_SLOTS) else {
        return;
    };
    state.settings = zerocopy::transmute!(interpreted.interpreter.settings);
    state.code.begin();
    // SAFETY: map memory stays valid. The address is only a guess, which `try_thread` checks.
    (state.thread, state.interpreter, state.frame) = (unsafe { known.read_volatile() }, 0, 0);
    let mut reading = Reading { state, interpreted };
    if !reading.try_thread() {
        // The interpreter's own note of the current thread is cleared while that lacks the GIL.
        let Settings { runtime, offsets } = &reading.state.settings;
        reading.state.interpreter = word(*runtime, offsets.runtime_interpreters);
        reading.state.thread = 0;
        repeat(MAX_THREADS, search, &mut reading);
    }

    #[allow(clippy::cast_possible_truncation, reason = "a small constant")]
    repeat(MAX_WORDS as u32, step, &mut reading);
    let is_cut_off = reading.state.frame != 0;
    // SAFETY: as above.
    unsafe { known.write_volatile(if is_cut_off { 0 } else { reading.state.thread }) };
    if is_cut_off {
        reading.push(CUT_OFF, 0);
    }
}

extern "C" fn search(_: u64, reading: &mut Reading) -> u64 {
    if reading.try_thread() {
        return 1;
    }
    let state = &mut *reading.state;
    let offsets = &state.settings.offsets;
    if state.thread != 0 {
        state.thread = word(state.thread, offsets.thread_next);
    } else if state.interpreter != 0 {
        state.thread = word(state.interpreter, offsets.interpreter_threads);
        state.interpreter = word(state.interpreter, offsets.interpreter_next);
    } else {
        return 1;
    }
    0
}

extern "C" fn step(_: u64, reading: &mut Reading) -> u64 {
    // A step adds up to two pairs, and a last one may follow.
    let has_room = reading.interpreted.pushed() + 6 < MAX_WORDS;
    u64::from(reading.state.frame == 0 || !has_room || reading.read_frame().is_none())
}

impl Reading<'_> {
    /// Whether `thread` is the running thread's state, and has a frame.
    #[inline]
    fn try_thread(&mut self) -> bool {
        let State { settings: Settings { offsets, .. }, thread, call, base_frame, .. } = self.state;
        let id = word(*thread, offsets.thread_id);
        if id == 0 || self.interpreted.thread_pointer.wrapping_sub(id) >= THREAD_RECORD_BYTES {
            return false;
        }
        *call = if offsets.thread_call == 0 { 0 } else { word(*thread, offsets.thread_call) };
        let sentinel = offsets.thread_base_frame;
        *base_frame = if sentinel == 0 { 0 } else { word(*thread, sentinel) };
        let frame = if offsets.thread_frame == 0 {
            word(*call, offsets.call_frame)
        } else {
            word(*thread, offsets.thread_frame)
        };
        self.state.go_to(frame);
        self.state.frame != 0
    }

    #[inline]
    fn read_frame(&mut self) -> Option<()> {
        let state = &mut *self.state;
        let offsets = &state.settings.offsets;
        state.fields.read(state.frame, offsets.frame_owner.max(offsets.frame_instruction))?;
        let owner = state.fields.at(offsets.frame_owner) & 0xff;
        if offsets.minor >= 12 && owner >= FIRST_NATIVE_OWNER {
            self.push(END_OF_CALL, self.state.frame);
        } else {
            let code = state.fields.at(offsets.frame_code) & !TAG_BITS;
            state.code.identify(code, offsets, &self.interpreted.header)?;
            self.push(self.state.code.id(), self.state.position(code));
            self.leave_call();
        }
        self.state.go_to(self.state.fields.at(self.state.settings.offsets.frame_previous));
        Some(())
    }

    /// Up to 3.10 each frame has a native call of its own. In 3.11, the first of each is marked.
    #[inline]
    fn leave_call(&mut self) {
        let offsets = &self.state.settings.offsets;
        let is_first = self.state.fields.at(offsets.frame_owner) & 0xff != 0;
        if offsets.minor < 11 || offsets.minor == 11 && is_first {
            let call = self.state.call;
            self.state.call = word(call, offsets.call_previous);
            self.push(END_OF_CALL, call);
        }
    }

    #[inline]
    fn push(&mut self, first: u64, second: u64) {
        self.interpreted.push(first);
        self.interpreted.push(second);
    }
}

impl State {
    #[inline]
    fn go_to(&mut self, frame: u64) {
        self.frame = if frame == self.base_frame { 0 } else { frame };
    }

    /// How many bytes into its instructions the frame is, as 32 signed bits.
    #[inline(never)]
    fn position(&self, code: u64) -> u64 {
        let offsets = &self.settings.offsets;
        let instruction = self.fields.at(offsets.frame_instruction);
        let first = if offsets.minor < 11 {
            return instruction << u64::from(offsets.minor == 10);
        } else if offsets.code_copies == 0 {
            code.wrapping_add(offsets.code_instructions.into())
        } else {
            // An array that starts with its length.
            let copy = self.fields.at(offsets.frame_copy) & 0xffff_ffff;
            word(word(code, offsets.code_copies).wrapping_add(8 * copy), 8)
        };
        instruction.wrapping_sub(first)
    }
}
