//! Reads the running thread's frames, which are linked.

use profd_unwind::Register;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::layout::{
    CALL_TOP, CLASS, CLASS_NAME, FILE, FRAME_CALLER, FRAME_FLAGS, FRAME_FUNCTION,
    FRAME_INSTRUCTION, FUNCTION_CLASS, FUNCTION_NAME, INSTRUCTION_LINE, NAME, STRING_TEXT,
    Settings,
};
use crate::interpreter::{
    END_OF_CALL, Interpreter, Progress, Sample, WITHOUT_CALL,
    description::{Description, id_of},
    memory::{Fields, fingerprint, word},
};

/// A function's first byte.
const INTERNAL_FUNCTION: u64 = 1;
const USER_FUNCTION: u64 = 2;
const EVAL_CODE: u64 = 4;
/// Where gcc's builds for x86-64 keep the running frame and its instruction: r14 and r15.
const FRAME_REGISTER: Register = Register::from_bits(6);
const INSTRUCTION_REGISTER: Register = Register::from_bits(7);

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct State {
    settings: Settings,
    /// The next to read.
    address: u64,
    frame: Fields,
    function: Fields,
    /// By the parts of a description. A caller often has the same class and file.
    texts: [Text; 3],
    description: Description,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Text {
    address: u64,
    /// Its hash and length.
    head: [u64; 2],
}

impl State {
    #[inline]
    pub(crate) fn begin(&mut self, interpreter: &Interpreter, sample: &mut impl Sample) {
        self.settings = zerocopy::transmute!(interpreter.settings);
        let Settings { thread, mut globals, offsets, .. } = self.settings;
        if thread.exists() {
            let block = self.settings.thread.read(sample);
            globals = if block == 0 { 0 } else { block.wrapping_add(word(sample, globals, 0)) };
        }
        self.address = word(sample, globals, offsets.globals_frame);
        self.texts.iter_mut().for_each(|text| text.address = u64::MAX);
    }

    #[inline]
    pub(crate) fn step(&mut self, sample: &mut impl Sample) -> Progress {
        if self.address == 0 {
            sample.push(WITHOUT_CALL, 0);
            return Progress::Done;
        }
        if self.read_frame(sample).is_some() { Progress::More } else { Progress::Done }
    }

    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.address == 0
    }

    #[inline]
    fn read_frame(&mut self, sample: &mut impl Sample) -> Option<()> {
        self.frame.read(sample, self.address, FRAME_CALLER)?;
        let (function, mut caller) = (self.frame.at(FRAME_FUNCTION), self.frame.at(FRAME_CALLER));
        if function != 0 {
            let lines = self.settings.offsets.function_file.wrapping_add(8);
            // An internal function is shorter, and may end its mapping.
            (self.function.read(sample, function, lines))
                .or_else(|| self.function.read(sample, function, FUNCTION_CLASS))?;
            match self.function.at(0) & 0xff {
                // The bottom of a fiber, whose callers are on another native stack.
                INTERNAL_FUNCTION if self.function.at(FUNCTION_NAME) == 0 => caller = 0,
                INTERNAL_FUNCTION => self.push_function(sample, 0, 0),
                USER_FUNCTION | EVAL_CODE => {
                    let file = self.function.at(self.settings.offsets.function_file);
                    self.push_function(sample, file, self.function.at(lines));
                    if self.frame.at(FRAME_FLAGS) & CALL_TOP != 0 {
                        sample.push(END_OF_CALL, 0);
                    }
                }
                _ => return None,
            }
        }
        self.address = caller;
        Some(())
    }

    /// `lines` has the first, and above it the last.
    #[inline(never)]
    fn push_function(&mut self, sample: &mut impl Sample, file: u64, lines: u64) {
        let class = word(sample, self.function.at(FUNCTION_CLASS), CLASS_NAME);
        self.texts[NAME].read(sample, self.function.at(FUNCTION_NAME));
        self.texts[CLASS].read(sample, class);
        self.texts[FILE].read(sample, file);
        let [name, class, path] = self.texts.each_ref().map(|text| text.head[0]);
        let (id, first) =
            (id_of([sample.fork_group(), name, class, path, lines]), lines & 0xffff_ffff);
        let line = if file == 0 { 0 } else { self.line(sample) };
        sample.push(id, if (first..=lines >> 32).contains(&line) { line } else { first });
        if sample.needs_description(id) {
            self.description.begin(id, [first, 0]);
            for (part, Text { address, head: [_, length] }) in self.texts.iter().enumerate() {
                let text = address.wrapping_add(STRING_TEXT.into());
                if self.description.add_text(sample, part, text, *length).is_none() {
                    return;
                }
            }
            self.description.send(sample);
        }
    }

    /// A frame's instruction is saved only before what may fail or call.
    #[inline]
    fn line(&self, sample: &mut impl Sample) -> u64 {
        let instruction = if sample.leaf().value(FRAME_REGISTER) == self.address {
            sample.leaf().value(INSTRUCTION_REGISTER)
        } else {
            self.frame.at(FRAME_INSTRUCTION)
        };
        word(sample, instruction, INSTRUCTION_LINE) & 0xffff_ffff
    }
}

impl Text {
    #[inline(never)]
    fn read(&mut self, sample: &mut impl Sample, address: u64) {
        if self.address == address {
            return;
        }
        (self.address, self.head) = (address, [0; 2]);
        // A string is hashed when it is first used as a key.
        if address != 0
            && sample.read(address.wrapping_add(8), self.head.as_mut_bytes())
            && self.head[0] == 0
        {
            self.head[0] =
                fingerprint(sample, address.wrapping_add(STRING_TEXT.into()), self.head[1]);
        }
    }
}
