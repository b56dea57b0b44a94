//! Scans the running Erlang process's stack, on which only return addresses have no tag.

use profd_unwind::Register;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::functions::Functions;
use crate::interpreter::{END_OF_CALL, Interpreter, Progress, Sample, memory::word};

const SCHEDULER_REGISTERS: u16 = 0;
const SCHEDULER_PROCESS: u16 = 168;
const PROCESS_STACK: u16 = 88;
/// The low bits of a process's first word, which is its id.
const PID_TAG: u64 = 0x3;
/// r13.
const PROCESS_REGISTER: Register = Register::from_bits(5);
/// C code stays within this distance of the block of registers.
const NATIVE_STACK_BYTES: u64 = 128 << 10;

/// `mov rsp, rbp`, `mov rsp, [r13 + PROCESS_STACK]` and `mov r13, rax`.
const RESTORE_FROM_REGISTER: [u8; 3] = [0x48, 0x89, 0xec];
const RESTORE_FROM_PROCESS: [u8; 3] = [0x49, 0x8b, 0x65];
const SWITCH_PROCESS: [u8; 3] = [0x49, 0x89, 0xc5];

const WINDOW_WORDS: usize = 64;
const WINDOW_BYTES: u64 = 8 * WINDOW_WORDS as u64;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct State {
    /// The next word of the stack, or 0 after the last.
    slot: u64,
    /// An address in the next frame's code, if one has been found.
    address: u64,
    previous: u64,
    exit: u64,
    window_start: u64,
    window: [u64; WINDOW_WORDS],
    code: [u8; 40],
    functions: Functions,
}

impl State {
    #[inline]
    pub(crate) fn begin(&mut self, interpreter: &Interpreter, sample: &mut impl Sample) {
        self.functions.begin(zerocopy::transmute_ref!(&interpreter.settings), sample);
        let settings = &self.functions.settings;
        (self.slot, self.address, self.previous, self.window_start) = (0, 0, 0, 1);
        self.exit = word(sample, settings.exit, 0);
        let scheduler = settings.scheduler.read(sample);
        let registers = word(sample, scheduler, SCHEDULER_REGISTERS);
        let process = word(sample, scheduler, SCHEDULER_PROCESS);
        let (sp, pc) = (sample.leaf().stack_pointer(), sample.leaf().pc().instruction().0);
        if word(sample, process, 0) & 0xf != PID_TAG {
            sample.push(END_OF_CALL, 0);
        } else if registers.wrapping_sub(sp) < NATIVE_STACK_BYTES {
            self.leave_native_stack(sample, registers, process);
        } else if sample.leaf().value(PROCESS_REGISTER) == process {
            (self.slot, self.address) = (sp, pc);
        }
    }

    /// Where the Erlang stack was saved shows in how the code is going to restore it.
    #[inline]
    fn leave_native_stack(&mut self, sample: &mut impl Sample, registers: u64, process: u64) {
        let leaf = sample.leaf();
        let (mut pc, mut bp) = (leaf.pc().instruction().0, leaf.value(Register::BP));
        if leaf.stack_pointer() != registers {
            (pc, bp) = (word(sample, registers.wrapping_sub(8), 0), sample.jit_frame().bp);
        }
        sample.read(pc, &mut self.code);
        self.address = pc.wrapping_sub(1);
        for at in 0..core::hint::black_box(32_usize) {
            match [0, 1, 2].map(|byte| self.code[at % 32 + byte]) {
                RESTORE_FROM_REGISTER => self.slot = bp,
                RESTORE_FROM_PROCESS => self.slot = word(sample, process, PROCESS_STACK),
                // The scheduler is between two processes.
                SWITCH_PROCESS => sample.push(END_OF_CALL, 0),
                _ => continue,
            }
            break;
        }
    }

    #[inline]
    pub(crate) fn step(&mut self, sample: &mut impl Sample) -> Progress {
        if self.slot == 0 {
            return Progress::Done;
        }
        if self.address != 0 {
            self.functions.push(sample, core::mem::take(&mut self.address));
            return Progress::More;
        }
        let start = self.slot & !(WINDOW_BYTES - 1);
        if self.window_start != start && !sample.read(start, self.window.as_mut_bytes()) {
            return Progress::Done;
        }
        let found = self.window[((self.slot >> 3) & 0xff) as usize % WINDOW_WORDS];
        (self.window_start, self.slot) = (start, self.slot.wrapping_add(8));
        if found == self.exit {
            sample.push(END_OF_CALL, 0);
            self.slot = 0;
        } else if found.is_multiple_of(4) && found != 0 && found != self.previous {
            // A recursion over a list has a frame for each element, which count as one.
            (self.address, self.previous) = (found - 1, found);
        }
        Progress::More
    }

    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.slot == 0
    }
}
