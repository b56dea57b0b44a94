//! Reads a Lua thread's frames. The two slots below a frame's base hold its function and a link,
//! which is its caller's pc, or else a distance with a type.

use profd_unwind::Register;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{
    jit::is_pointer,
    layout::{
        C_FRAME_BYTES, C_FRAME_FLAGS, C_FRAME_PC, C_FRAME_PREVIOUS, C_FRAME_RESULTS,
        C_FRAME_RETURN, C_FRAME_THREAD, GLOBALS_STATE, OBJECT_TYPE, THREAD, THREAD_BASE,
        THREAD_C_FRAME, THREAD_GLOBALS, THREAD_STACK,
    },
    prototypes::{Prototypes, WINDOW_BYTES},
    trace::Trace,
};
use crate::interpreter::{
    END_OF_CALL, Interpreter, JitUnwinder, Progress, Sample,
    memory::{Fields, word},
};

/// What the next step does.
const FINISHED: u64 = 0;
const FIND_C_FRAME: u64 = 1;
const FIND_BASE: u64 = 2;
const FIND_INLINED_PROTOTYPE: u64 = 3;
const READ_SNAPSHOT: u64 = 4;
const READ_FRAME: u64 = 5;

const INTERPRETING: i32 = -1;
/// The low bits of a link that is no pc.
const FROM_C: u64 = 1;
const CONTINUATION: u64 = 2;
const VARIABLE_ARGUMENTS: u64 = 3;
const PROTECTED_FROM_C: u64 = 5;
const FFI_CALLBACK: u64 = 1;

/// Where the native walk has not found it, a C frame is looked for in 16 KiB.
const MOST_PLACES: u64 = 1024;
const MOST_WINDOWS: u64 = 128;
/// From the running thread, in the globals, to a little before the array of traces.
const TO_COMPILER: u64 = 0x280;
/// In place of a pc: the C frame has it, or nothing does.
const SAVED: u64 = 0;
const UNKNOWN: u64 = 1;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct State {
    /// The offset of the running thread in the globals. The base of a trace's frame follows it.
    running_thread: u64,
    interpreter: JitUnwinder,
    phase: u64,
    /// How often the phase may still try.
    attempts: u64,
    /// 1 once the thread is one that has resumed another.
    has_resumed: u64,
    /// 1 if the function at `base` has been pushed already, or is not to be.
    is_pushed: u64,
    c_frame: u64,
    base: u64,
    pc: u64,
    /// A continuation and its pc, if the frame has any; the function; and the link.
    slots: [u64; 4],
    saved: Fields,
    thread: Fields,
    trace: Trace,
    prototypes: Prototypes,
}

impl State {
    #[inline]
    pub(crate) fn begin(&mut self, interpreter: &Interpreter, sample: &mut impl Sample) {
        (self.running_thread, self.interpreter) = (interpreter.settings[0], interpreter.jit);
        let known = sample.jit_frame();
        (self.phase, self.has_resumed) = (FIND_C_FRAME, 0);
        (self.c_frame, self.attempts) = match known.sp {
            0 if known.is_final != 0 => (0, 0),
            0 => (sample.leaf().stack_pointer() & !15, MOST_PLACES),
            place => (place, 1),
        };
    }

    #[inline]
    pub(crate) fn step(&mut self, sample: &mut impl Sample) -> Progress {
        match self.phase {
            FIND_C_FRAME => self.find_c_frame(sample),
            FIND_BASE => self.find_base(sample),
            FIND_INLINED_PROTOTYPE => self.find_inlined_prototype(sample),
            READ_SNAPSHOT => self.read_snapshot(sample),
            READ_FRAME => {
                return self.read_frame(sample).map_or(Progress::Done, |()| Progress::More);
            }
            _ => return Progress::Done,
        }
        Progress::More
    }

    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.phase == FINISHED
    }

    #[inline]
    fn has_attempt(&mut self) -> bool {
        self.attempts = self.attempts.wrapping_sub(1);
        self.attempts != u64::MAX
    }

    #[inline(never)]
    fn find_c_frame(&mut self, sample: &mut impl Sample) {
        if !self.has_attempt() || self.saved.read(sample, self.c_frame, C_FRAME_RETURN).is_none() {
            self.phase = FINISHED;
            return;
        }
        let thread = self.saved.at(C_FRAME_THREAD);
        if !is_pointer(thread)
            || self.thread.read(sample, thread, THREAD_C_FRAME).is_none()
            || self.thread.at(OBJECT_TYPE) & 0xff != THREAD
            || self.thread.at(THREAD_C_FRAME) & !C_FRAME_FLAGS != self.c_frame
        {
            self.c_frame = self.c_frame.wrapping_add(16);
            return;
        }
        (self.phase, self.is_pushed) = (READ_FRAME, 0);
        (self.base, self.pc) = (self.thread.at(THREAD_BASE), SAVED);
        if self.has_resumed != 0 {
            return;
        }
        let globals = self.thread.at(THREAD_GLOBALS);
        let state = (word(sample, globals, GLOBALS_STATE) & 0xffff_ffff) as u32;
        let running = globals.wrapping_add(self.running_thread);
        let trace_base = word(sample, running, 8);
        if trace_base != 0 {
            let compiler = running.wrapping_add(TO_COMPILER);
            (self.base, self.attempts) = (trace_base, MOST_WINDOWS);
            self.pc = self.trace.begin(sample, compiler, state.into(), self.c_frame);
            self.phase = if self.pc == 0 { READ_SNAPSHOT } else { FIND_INLINED_PROTOTYPE };
        } else if state.cast_signed() == INTERPRETING && self.protected_top() == 0 {
            let is_leaf = self.interpreter.holds(sample.leaf().pc().instruction().0);
            self.pc =
                if is_leaf { sample.leaf().value(Register::BX) } else { sample.jit_frame().bx };
            (self.phase, self.attempts) = (FIND_BASE, 3);
        }
    }

    /// The interpreter keeps the base in rdx. Around a call it saves that in rbp or in the thread.
    /// The right one is that of the pc, which stays in rbx.
    #[inline(never)]
    fn find_base(&mut self, sample: &mut impl Sample) {
        if !self.has_attempt() || self.pc == 0 {
            self.phase = FINISHED;
            return;
        }
        let is_leaf = self.interpreter.holds(sample.leaf().pc().instruction().0);
        self.base = match self.attempts {
            2 if is_leaf => sample.leaf().value(Register::DX),
            1 if is_leaf => sample.leaf().value(Register::BP),
            1 => sample.jit_frame().bp,
            0 => self.thread.at(THREAD_BASE),
            _ => return,
        };
        if self.base.wrapping_sub(self.thread.at(THREAD_STACK)) >> 20 != 0 {
            return;
        }
        if self.runs_pc(sample, self.base) {
            self.phase = READ_FRAME;
        } else if self.pc.is_multiple_of(4) {
            // During a call or a return, or in a builtin, the pc is the caller's.
            let caller = caller_base(sample, self.base, self.pc);
            if self.runs_pc(sample, caller) {
                (self.base, self.phase) = (caller, READ_FRAME);
            }
        } else if word(sample, self.base.wrapping_sub(8), 0) == self.pc {
            (self.is_pushed, self.phase) = (1, READ_FRAME);
        }
    }

    #[inline(never)]
    fn runs_pc(&mut self, sample: &mut impl Sample, base: u64) -> bool {
        let function = word(sample, base.wrapping_sub(16), 0);
        match self.prototypes.read_function(sample, function) {
            Some(()) => self.prototypes.holds(self.pc),
            None => self.prototypes.is_builtin_at(sample, function, self.pc),
        }
    }

    /// A snapshot need not have the function, but a prototype's fields lie before its instructions.
    #[inline(never)]
    fn find_inlined_prototype(&mut self, sample: &mut impl Sample) {
        let searched = MOST_WINDOWS.wrapping_sub(self.attempts).wrapping_mul(WINDOW_BYTES);
        let start = (self.pc & !(WINDOW_BYTES - 1)).wrapping_sub(searched);
        self.is_pushed = self.prototypes.search(sample, start, self.pc).is_some().into();
        if self.is_pushed != 0 {
            self.prototypes.push(sample, self.pc);
        }
        if self.is_pushed != 0 || !self.has_attempt() {
            self.phase = READ_SNAPSHOT;
        }
    }

    /// Its last pc is in the frame that is on the stack.
    #[inline]
    fn read_snapshot(&mut self, sample: &mut impl Sample) {
        if self.trace.has_entries() {
            (self.pc, self.attempts) = (self.trace.next_entry(sample), MOST_WINDOWS);
            self.phase = if self.pc == 0 { READ_SNAPSHOT } else { FIND_INLINED_PROTOTYPE };
        } else {
            (self.pc, self.phase) = (UNKNOWN, READ_FRAME);
        }
    }

    /// A C frame that only protects C code has the stack's top, in bytes, as a negative count of results.
    #[inline]
    fn protected_top(&self) -> u64 {
        let results = self.saved.half(C_FRAME_RESULTS);
        if results >> 31 == 0 { 0 } else { (1 << 32) - results }
    }

    #[inline(never)]
    fn read_frame(&mut self, sample: &mut impl Sample) -> Option<()> {
        let height = self.base.wrapping_sub(self.thread.at(THREAD_STACK));
        if height.wrapping_sub(8) < self.protected_top() {
            return self.end_call(sample);
        }
        (height > 16 && height >> 20 == 0).then_some(())?;
        sample.read(self.base.wrapping_sub(32), self.slots.as_mut_bytes()).then_some(())?;
        let [continuation, its_pc, function, link] = self.slots;
        if self.is_pushed == 0 && self.prototypes.read_function(sample, function).is_some() {
            self.prototypes
                .push(sample, if self.pc == SAVED { self.saved.at(C_FRAME_PC) } else { self.pc });
        }
        // The frame for variable arguments is its function's second.
        self.is_pushed = (link & 7 == VARIABLE_ARGUMENTS).into();
        if link.is_multiple_of(4) {
            (self.base, self.pc) = (caller_base(sample, self.base, link), link);
            return Some(());
        }
        (self.base, self.pc) = (self.base.wrapping_sub(link & !7), SAVED);
        match link & 7 {
            CONTINUATION if continuation != FFI_CALLBACK => self.pc = its_pc,
            FROM_C | PROTECTED_FROM_C | CONTINUATION => self.end_call(sample)?,
            _ => {}
        }
        Some(())
    }

    #[inline(never)]
    fn end_call(&mut self, sample: &mut impl Sample) -> Option<()> {
        sample.push(END_OF_CALL, self.c_frame);
        let previous = self.saved.at(C_FRAME_PREVIOUS) & !C_FRAME_FLAGS;
        if previous != 0 {
            self.c_frame = previous;
            return self.saved.read(sample, previous, C_FRAME_RETURN);
        }
        // The interpreter resumes a coroutine by calling itself.
        let is_resumed = self.interpreter.holds(self.saved.at(C_FRAME_RETURN));
        (self.phase, self.has_resumed, self.attempts) = (FIND_C_FRAME, 1, is_resumed.into());
        self.c_frame = self.c_frame.wrapping_add(C_FRAME_BYTES);
        Some(())
    }
}

/// The calling instruction's first operand is the slot of the function.
#[inline]
fn caller_base(sample: &mut impl Sample, base: u64, pc: u64) -> u64 {
    let slot = word(sample, pc.wrapping_sub(4), 0) >> 8 & 0xff;
    base.wrapping_sub(8 * slot + 16)
}
