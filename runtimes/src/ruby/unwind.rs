//! Reads a fiber's control frames, which lie in an array.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{
    layout::{
        BASE_LABEL, DIRECT_RANKS, IS_BLOCK_METHOD, LABEL, LINE_ENTRY_BYTES, LINES,
        RANK_BLOCK_WORDS, RANKS, Settings,
    },
    names::Names,
};
use crate::{
    hash::mix,
    interpreter::{
        AT_START, END_OF_CALL, Interpreter, Progress, Sample, UNREADABLE, WITHOUT_CALL,
        description::id_of,
        memory::{Fields, word},
    },
};

/// An environment's flags, which begin with the kind of its frame.
const KIND: u64 = 0x7fff_0001;
const METHOD: u64 = 0x1111_0001;
const BLOCK: u64 = 0x2222_0001;
const CLASS_BODY: u64 = 0x3333_0001;
const TOP_LEVEL: u64 = 0x4444_0001;
const C_FUNCTION: u64 = 0x5555_0001;
const C_BLOCK: u64 = 0x6666_0001;
const EVAL: u64 = 0x7777_0001;
const RESCUE: u64 = 0x7888_0001;
const DUMMY: u64 = 0x7999_0001;
/// It is no block's, and so has no outer one.
const LOCAL: u64 = 0x2;
/// The first frame of a call of `vm_exec`.
const FINISH: u64 = 0x20;
const BLOCK_METHOD: u64 = 0x40;

/// The type of an internal object, in its flags.
const INTERNAL_TYPE: u64 = 0xf01f;
const SPECIAL_VARIABLES: u64 = 0x201a;
const METHOD_ENTRY: u64 = 0x601a;
const ISEQ: u64 = 0x701a;

const BODY_SIZE: u16 = 4;
const BODY_INSTRUCTIONS: u16 = 8;
const BODY_PATH: u16 = 64;
const BODY_BASE_LABEL: u16 = 72;
const BODY_LABEL: u16 = 80;
const BODY_FIRST_LINE: u16 = 88;
const DEFINITION_NAME: u16 = 32;
/// No two definitions have the same.
const DEFINITION_SERIAL: u16 = 40;

/// A block that is nested deeper is named without its class.
const MOST_NESTED_BLOCKS: usize = 12;
const MOST_RANK_BLOCKS: u64 = 24;
const MOST_STACK_WORDS: u64 = 1 << 28;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct State {
    /// The next control frame, and the end of their array.
    frame: u64,
    end: u64,
    /// Its pc, sp, iseq, self and environment.
    control: [u64; 5],
    /// What ends an environment: its method entry, the outer environment, and flags.
    environment: [u64; 3],
    /// Its flags, class, definition, name as called, and owner. The definition is 0 without one.
    method: [u64; 5],
    /// Its flags, wrapper and body.
    iseq: [u64; 3],
    body: Fields,
    names: Names,
}

impl State {
    #[inline]
    pub(crate) fn begin(&mut self, interpreter: &Interpreter, sample: &mut impl Sample) {
        let settings: &Settings = zerocopy::transmute_ref!(&interpreter.settings);
        self.names.settings = *settings;
        let context = settings.context.read(sample);
        (self.frame, self.end) = (0, 0);
        if context != 0 && sample.read(context, self.iseq.as_mut_bytes()) {
            let [stack, words, frame] = self.iseq;
            if words < MOST_STACK_WORDS && frame.wrapping_sub(stack) < words << 3 {
                (self.frame, self.end) = (frame, stack.wrapping_add(words << 3));
            }
        }
    }

    #[inline]
    pub(crate) fn step(&mut self, sample: &mut impl Sample) -> Progress {
        if self.frame >= self.end {
            sample.push(WITHOUT_CALL, 0);
            self.frame = 0;
            return Progress::Done;
        }
        sample.read(self.frame, self.control.as_mut_bytes());
        let [pc, .., environment] = self.control;
        sample.read(environment.wrapping_sub(16), self.environment.as_mut_bytes());
        let [.., flags] = self.environment;
        match flags & KIND {
            C_BLOCK | DUMMY => {}
            // It stands for an extension that is being loaded.
            TOP_LEVEL if pc == 0 => {}
            METHOD | BLOCK | CLASS_BODY | TOP_LEVEL | C_FUNCTION | EVAL | RESCUE => {
                self.find_method(sample);
                self.push_function(sample, flags);
                if flags & FINISH != 0 {
                    sample.push(END_OF_CALL, 0);
                }
            }
            _ => return Progress::Done,
        }
        self.frame = self.frame.wrapping_add(self.names.settings.offsets.frame_size.into());
        Progress::More
    }

    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.frame == 0
    }

    /// A block has the method entry of the method that it stands in.
    #[inline(never)]
    fn find_method(&mut self, sample: &mut impl Sample) {
        for _ in 0..core::hint::black_box(MOST_NESTED_BLOCKS) {
            let [entry, outer, flags] = self.environment;
            self.method[0] = 0;
            if entry != 0 {
                sample.read(entry, self.method.as_mut_bytes());
            }
            match self.method[0] & INTERNAL_TYPE {
                METHOD_ENTRY => return,
                // A match's results take the entry's place, and point to it.
                SPECIAL_VARIABLES => self.environment[0] = self.method[1],
                _ if flags & LOCAL != 0 => break,
                _ => {
                    _ = sample.read((outer & !3).wrapping_sub(16), self.environment.as_mut_bytes());
                }
            }
        }
        self.method = [0; 5];
    }

    #[inline(never)]
    fn push_function(&mut self, sample: &mut impl Sample, flags: u64) {
        let ([pc, _, iseq, ..], [_, _, definition, _, owner]) = (self.control, self.method);
        let mut id = mix(sample.process(), word(sample, definition, DEFINITION_SERIAL));
        let mut position = AT_START;
        if flags & KIND == C_FUNCTION {
            id = if definition == 0 { UNREADABLE } else { id_of([id, owner]) };
        } else if self.read_body(sample, iseq).is_some() {
            let (body, instructions) = (&self.body, self.body.at(BODY_INSTRUCTIONS));
            // Outside a method, new code may well get all the addresses of freed code.
            if definition == 0 {
                id = self.names.fingerprint(sample, body.at(BODY_LABEL), body.at(BODY_PATH));
            }
            let place = mix(body.at(0), body.at(BODY_FIRST_LINE));
            id = id_of([id, owner, instructions, place, flags & BLOCK_METHOD]);
            // Compiled code saves its pc only before calls.
            let next = pc.wrapping_sub(instructions) >> 3;
            if next <= body.half(BODY_SIZE) {
                position = next.wrapping_sub(1);
            }
        } else {
            id = UNREADABLE;
        }
        sample.push(id, position);
        if id != UNREADABLE && sample.needs_description(id) {
            self.describe(sample, id, flags);
        }
    }

    /// The iseq is not there while the collector moves it.
    #[inline]
    fn read_body(&mut self, sample: &mut impl Sample, iseq: u64) -> Option<()> {
        sample.read(iseq, self.iseq.as_mut_bytes());
        let [flags, _, body] = self.iseq;
        (flags & INTERNAL_TYPE == ISEQ).then_some(())?;
        self.body.read(sample, body, self.names.settings.offsets.body_lines.wrapping_add(24))
    }

    #[inline(never)]
    fn describe(&mut self, sample: &mut impl Sample, id: u64, flags: u64) -> Option<()> {
        let Self { names, body, method: [_, _, definition, _, owner], .. } = self;
        let (is_ruby, size) = (flags & KIND != C_FUNCTION, body.half(BODY_SIZE));
        // It was a tagged integer.
        let first_line =
            body.half(BODY_FIRST_LINE) >> u32::from(names.settings.offsets.version < 32);
        let marks = if flags & BLOCK_METHOD == 0 { 0 } else { IS_BLOCK_METHOD };
        names.description.begin(id, [if is_ruby { size << 32 | first_line } else { 0 }, marks]);
        if is_ruby {
            names.add_string(sample, LABEL, body.at(BODY_LABEL))?;
            names.add_string(sample, BASE_LABEL, body.at(BODY_BASE_LABEL))?;
            names.add_path(sample, body.at(BODY_PATH))?;
        }
        if *definition != 0 {
            names.add_class(sample, *owner);
            let name = word(sample, *definition, DEFINITION_NAME);
            names.add_method(sample, name);
        }
        if is_ruby {
            let lines = names.settings.offsets.body_lines;
            let (entries, ranks) =
                (body.half(lines.wrapping_add(16)), body.at(lines.wrapping_add(24)));
            let blocks = size.saturating_sub(DIRECT_RANKS).div_ceil(512).min(MOST_RANK_BLOCKS);
            let words = size.min(DIRECT_RANKS).div_ceil(9) + blocks * RANK_BLOCK_WORDS;
            names.description.add(sample, RANKS, ranks, words * 8);
            names.description.add(sample, LINES, body.at(lines), entries * LINE_ENTRY_BYTES);
        }
        names.description.send(sample);
        Some(())
    }
}
