//! Reads the running thread's contexts. They lie in arrays, one for each of a list of stacks.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::layout::{
    CODE_DEPTH, CODE_FILE, CODE_FLAGS, CODE_GLOB, CODE_IS_NAMED, CODE_PACKAGE, CODE_SEQUENCE,
    CONTEXT_RETURN, CONTEXT_STATEMENT, EVAL, FILE, GLOB_NAME, GLOB_PACKAGE, NAME, PACKAGE,
    SORT_BLOCK, STACK_CONTEXTS, STACK_PREVIOUS, STACK_TOP, STATEMENT_FILE, STATEMENT_LINE,
    STATEMENT_SEQUENCE, SUBROUTINE, Settings, TOP_LEVEL,
};
use crate::interpreter::{
    END_OF_CALL, Interpreter, Progress, Sample,
    description::{Description, id_of},
    memory::{Fields, word},
};

/// A context's first byte.
const TYPE: u64 = 0xf;
const PSEUDO_BLOCK: u64 = 0;
const BLOCK: u64 = 2;
const SUB: u64 = 9;
const FORMAT: u64 = 10;
const EVAL_CONTEXT: u64 = 11;
const EVALUATES_STRING: u64 = 0x20;
/// `eval { }` or `try { }`, which stay in their subroutine.
const EVALUATES_BLOCK: u64 = 0xc0;

const MAIN_STACK: u64 = 1;
const SORT_STACK: u64 = 3;
const MOST_CONTEXTS: u64 = 1 << 28;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct State {
    settings: Settings,
    /// The one that is running in the next frame.
    statement: u64,
    /// 1 once a frame has been read.
    is_caller: u64,
    /// 0 after the last.
    next_stack: u64,
    /// How many of the current stack's contexts are left.
    contexts: u64,
    stack: Fields,
    context: Fields,
    /// The body of a CV, or a statement.
    code: Fields,
    description: Description,
}

impl State {
    #[inline]
    pub(crate) fn begin(&mut self, interpreter: &Interpreter, sample: &mut impl Sample) {
        self.settings = zerocopy::transmute!(interpreter.settings);
        let Settings { interpreter, statement, stack, .. } = &self.settings;
        let base = if interpreter.exists() { interpreter.read(sample) } else { 0 };
        self.is_caller = 0;
        self.statement = word(sample, base.wrapping_add(*statement), 0);
        (self.next_stack, self.contexts) = (word(sample, base.wrapping_add(*stack), 0), 0);
    }

    #[inline]
    pub(crate) fn step(&mut self, sample: &mut impl Sample) -> Progress {
        let read =
            if self.contexts == 0 { self.read_stack(sample) } else { self.read_context(sample) };
        if read.is_some() { Progress::More } else { Progress::Done }
    }

    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.next_stack == 0 && self.contexts == 0
    }

    #[inline]
    fn read_stack(&mut self, sample: &mut impl Sample) -> Option<()> {
        (self.next_stack != 0).then_some(())?;
        self.stack.read(sample, self.next_stack, self.settings.offsets.stack_type)?;
        let contexts = self.stack.at(STACK_TOP).wrapping_add(1) & 0xffff_ffff;
        (contexts < MOST_CONTEXTS).then_some(())?;
        (self.contexts, self.next_stack) = (contexts, self.stack.at(STACK_PREVIOUS));
        Some(())
    }

    #[inline]
    fn read_context(&mut self, sample: &mut impl Sample) -> Option<()> {
        let (offsets, index) = (self.settings.offsets, self.contexts.wrapping_sub(1));
        let offset = index.wrapping_mul(offsets.context_size.into());
        let address = self.stack.at(STACK_CONTEXTS).wrapping_add(offset);
        self.context.read(sample, address, offsets.context_code)?;
        self.contexts = index;
        let bottom_of = if index == 0 { self.stack.half(offsets.stack_type) } else { 0 };
        // Only a call from C has nothing to return to.
        let (flags, mut ends_call) = (self.context.at(0), self.context.at(CONTEXT_RETURN) == 0);
        let kind = match flags & TYPE {
            SUB | FORMAT => SUBROUTINE,
            EVAL_CONTEXT if flags & EVALUATES_BLOCK != 0 => return Some(()),
            EVAL_CONTEXT if flags & EVALUATES_STRING != 0 => EVAL,
            EVAL_CONTEXT => TOP_LEVEL,
            BLOCK if bottom_of == MAIN_STACK => {
                ends_call = true;
                TOP_LEVEL
            }
            PSEUDO_BLOCK if bottom_of == SORT_STACK => {
                ends_call = true;
                SORT_BLOCK
            }
            _ => return Some(()),
        };
        if self.push_frame(sample, kind).is_some() {
            (self.statement, self.is_caller) = (self.context.at(CONTEXT_STATEMENT), 1);
            if ends_call {
                sample.push(END_OF_CALL, 0);
            }
        }
        Some(())
    }

    /// `None` for a context that is not filled yet. It then has the CV of an earlier call, which has ended.
    #[inline(never)]
    fn push_frame(&mut self, sample: &mut impl Sample, kind: u64) -> Option<()> {
        // Until its first statement, a frame has its caller's. A sort block may have none of its own.
        let has_begun = self.is_caller != 0
            || kind == SORT_BLOCK
            || self.statement != self.context.at(CONTEXT_STATEMENT);
        let id = if kind == SUBROUTINE {
            let body = word(sample, self.context.at(self.settings.offsets.context_code), 0);
            self.code.read(sample, body, CODE_DEPTH)?;
            (self.code.half(CODE_DEPTH) != 0).then_some(())?;
            id_of([sample.process(), self.code.at(CODE_GLOB), self.code.half(CODE_SEQUENCE)])
        } else {
            self.code.read(sample, self.statement, STATEMENT_SEQUENCE)?;
            let (file, sequence) =
                (self.code.at(STATEMENT_FILE), self.code.half(STATEMENT_SEQUENCE));
            id_of([sample.process(), file, sequence, kind])
        };
        let line = word(sample, self.statement, STATEMENT_LINE) & 0x7fff_ffff;
        if kind == SUBROUTINE || has_begun {
            sample.push(id, if has_begun { line } else { 0 });
            if sample.needs_description(id) {
                self.describe(sample, id, kind);
            }
        }
        Some(())
    }

    #[inline(never)]
    fn describe(&mut self, sample: &mut impl Sample, id: u64, kind: u64) {
        self.description.begin(id, [kind, 0]);
        let mut file = self.code.at(STATEMENT_FILE);
        if kind == SUBROUTINE {
            let (mut package, mut name) = (self.code.at(CODE_PACKAGE), self.code.at(CODE_GLOB));
            if self.code.at(CODE_FLAGS) & CODE_IS_NAMED == 0 {
                let glob = word(sample, name, 0);
                (package, name) = (word(sample, glob, GLOB_PACKAGE), word(sample, glob, GLOB_NAME));
            }
            let package = self.name_of_package(sample, package);
            self.add_key(sample, PACKAGE, package);
            self.add_key(sample, NAME, name);
            file = self.code.at(CODE_FILE);
        } else if !self.settings.interpreter.exists() {
            let glob = word(sample, file, 0);
            file = word(sample, glob, GLOB_NAME).wrapping_add(8 + "_<".len() as u64);
        }
        self.description.add_c_string(sample, FILE, file);
        self.description.send(sample);
    }

    #[inline]
    fn name_of_package(&self, sample: &mut impl Sample, package: u64) -> u64 {
        const HAS_EXTENSION: u64 = 0x0200_0000;
        if word(sample, package, 12) & HAS_EXTENSION == 0 {
            return 0;
        }
        let body = word(sample, package, 0);
        let extension = match self.settings.offsets.package_extension {
            0 => {
                word(sample, package, 16).wrapping_add(word(sample, body, 24).wrapping_add(1) << 3)
            }
            offset => body.wrapping_add(offset.into()),
        };
        let (name, has_several) =
            (word(sample, extension, 0), word(sample, extension, 24) >> 32 != 0);
        if has_several { word(sample, name, 0) } else { name }
    }

    /// A hash key has its hash, its length and its text.
    #[inline(never)]
    fn add_key(&mut self, sample: &mut impl Sample, part: usize, key: u64) {
        let length = word(sample, key, 0) >> 32;
        self.description.add_text(sample, part, key.wrapping_add(8), length);
    }
}
