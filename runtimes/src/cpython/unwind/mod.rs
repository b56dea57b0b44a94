//! Finds the running thread's state, and reads its frames.

mod code;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::layout::Settings;
use crate::interpreter::{
    END_OF_CALL, Interpreter, Progress, Sample,
    memory::{Fields, word},
};

/// libc keeps what `pthread_self` points at just below the thread pointer, or at it.
const THREAD_RECORD_BYTES: u64 = 4096;
/// From this owner on, a frame is none of Python's. The evaluator keeps one on the native stack.
const FIRST_NATIVE_OWNER: u64 = 3;
/// The low bits of a reference say how it is counted.
const TAG_BITS: u64 = 7;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct State {
    settings: Settings,
    /// Where the search for the thread's state is: the next interpreter, and a thread of the last.
    interpreter: u64,
    thread: u64,
    call: u64,
    /// The next frame to read: 0 during that search, and after the outermost.
    frame: u64,
    /// The sentinel that follows the outermost frame, or 0 if this version has none.
    base_frame: u64,
    fields: Fields,
    code: code::State,
}

impl State {
    /// `hint` may be the thread's state.
    #[inline]
    pub(crate) fn begin(&mut self, interpreter: &Interpreter, hint: u64, sample: &mut impl Sample) {
        self.settings = zerocopy::transmute!(interpreter.settings);
        self.code.begin();
        (self.thread, self.interpreter, self.frame) = (hint, 0, 0);
        if !self.try_thread(sample) {
            // The interpreter's own note of the current thread is cleared while that lacks the GIL.
            let Settings { runtime, offsets } = &self.settings;
            (self.interpreter, self.thread) =
                (word(sample, *runtime, offsets.runtime_interpreters), 0);
        }
    }

    #[inline]
    pub(crate) fn step(&mut self, sample: &mut impl Sample) -> Progress {
        let has_more = if self.frame == 0 {
            self.try_thread(sample) || self.next_thread(sample)
        } else {
            self.read_frame(sample).is_some() && self.frame != 0
        };
        if has_more { Progress::More } else { Progress::Done }
    }

    /// The next sample's hint, or `None` if frames are left.
    #[inline]
    pub(crate) fn finish(&self) -> Option<u64> {
        (self.frame == 0).then_some(self.thread)
    }

    #[inline]
    fn next_thread(&mut self, sample: &mut impl Sample) -> bool {
        let offsets = &self.settings.offsets;
        if self.thread != 0 {
            self.thread = word(sample, self.thread, offsets.thread_next);
        } else if self.interpreter != 0 {
            self.thread = word(sample, self.interpreter, offsets.interpreter_threads);
            self.interpreter = word(sample, self.interpreter, offsets.interpreter_next);
        } else {
            return false;
        }
        true
    }

    /// Whether `thread` is the running thread's state, and has a frame.
    #[inline]
    fn try_thread(&mut self, sample: &mut impl Sample) -> bool {
        let Self { settings: Settings { offsets, .. }, thread, call, base_frame, .. } = self;
        let id = word(sample, *thread, offsets.thread_id);
        if id == 0 || sample.thread_pointer().wrapping_sub(id) >= THREAD_RECORD_BYTES {
            return false;
        }
        *call =
            if offsets.thread_call == 0 { 0 } else { word(sample, *thread, offsets.thread_call) };
        let sentinel = offsets.thread_base_frame;
        *base_frame = if sentinel == 0 { 0 } else { word(sample, *thread, sentinel) };
        let frame = if offsets.thread_frame == 0 {
            word(sample, *call, offsets.call_frame)
        } else {
            word(sample, *thread, offsets.thread_frame)
        };
        self.go_to(frame);
        self.frame != 0
    }

    #[inline]
    fn read_frame(&mut self, sample: &mut impl Sample) -> Option<()> {
        let offsets = &self.settings.offsets;
        self.fields.read(sample, self.frame, offsets.frame_owner.max(offsets.frame_instruction))?;
        let owner = self.fields.at(offsets.frame_owner) & 0xff;
        if offsets.minor >= 12 && owner >= FIRST_NATIVE_OWNER {
            sample.push(END_OF_CALL, self.frame);
        } else {
            let code = self.fields.at(offsets.frame_code) & !TAG_BITS;
            self.code.identify(sample, code, offsets)?;
            let position = self.position(sample, code);
            sample.push(self.code.id(), position);
            self.leave_call(sample);
        }
        self.go_to(self.fields.at(self.settings.offsets.frame_previous));
        Some(())
    }

    /// Up to 3.10 each frame has a native call of its own. In 3.11, the first of each is marked.
    #[inline]
    fn leave_call(&mut self, sample: &mut impl Sample) {
        let offsets = &self.settings.offsets;
        let is_first = self.fields.at(offsets.frame_owner) & 0xff != 0;
        if offsets.minor < 11 || offsets.minor == 11 && is_first {
            sample.push(END_OF_CALL, self.call);
            self.call = word(sample, self.call, offsets.call_previous);
        }
    }

    #[inline]
    fn go_to(&mut self, frame: u64) {
        self.frame = if frame == self.base_frame { 0 } else { frame };
    }

    /// How many bytes into its instructions the frame is, as 32 signed bits.
    #[inline(never)]
    fn position(&self, sample: &mut impl Sample, code: u64) -> u64 {
        let offsets = &self.settings.offsets;
        let instruction = self.fields.at(offsets.frame_instruction);
        let first = if offsets.minor < 11 {
            return instruction << u64::from(offsets.minor == 10);
        } else if offsets.code_copies == 0 {
            code.wrapping_add(offsets.code_instructions.into())
        } else {
            // An array that starts with its length.
            let copy = self.fields.at(offsets.frame_copy) & 0xffff_ffff;
            let copies = word(sample, code, offsets.code_copies);
            word(sample, copies.wrapping_add(8 * copy), 8)
        };
        instruction.wrapping_sub(first)
    }
}
