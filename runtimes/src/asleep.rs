//! Reads an interpreter's frames from outside, for threads that stay asleep meanwhile.

use std::{collections::HashSet, mem::take};

use profd_unwind::Cursor;
use zerocopy::FromZeros;

use crate::{
    InterpreterState,
    interpreter::{CUT_OFF, DESCRIPTION_BYTES, Interpreter, JitFrame, Progress, Sample},
    memory::{Cached, Memory},
};

/// Enough to search the most threads that a process may have.
const MAX_STEPS: usize = 1 << 18;
const MAX_WORDS: usize = 1 << 13;
/// Further functions have no names.
const MAX_DESCRIPTIONS: usize = 2048;

/// What a sampler would have sent of one thread.
#[derive(Default)]
pub struct InterpreterFrames {
    /// In pairs.
    pub words: Vec<u64>,
    /// Those that the reader has not given before.
    pub descriptions: Vec<Vec<u8>>,
}

/// For the threads of one process that were all asleep before it was made.
pub struct InterpreterReader<'a> {
    memory: Cached<'a>,
    interpreter: Interpreter,
    fork_group: u64,
    thread_pointer: u64,
    leaf: Cursor,
    /// There has been no native walk.
    jit_frame: JitFrame,
    described: HashSet<u64>,
    description: Box<[u8; DESCRIPTION_BYTES]>,
    frames: InterpreterFrames,
}

impl<'a> InterpreterReader<'a> {
    /// Ids are only good within their `fork_group`.
    pub fn new(memory: &'a dyn Memory, interpreter: Interpreter, fork_group: u64) -> Self {
        let (thread_pointer, described, frames) = Default::default();
        let (memory, description) = (Cached::new(memory), Box::new(FromZeros::new_zeroed()));
        let (leaf, jit_frame) = (Cursor::new_zeroed(), JitFrame::new_zeroed());
        Self {
            memory,
            interpreter,
            fork_group,
            thread_pointer,
            leaf,
            jit_frame,
            described,
            description,
            frames,
        }
    }

    /// Those of the thread that has these registers, and whose thread-local storage is there.
    pub fn frames(&mut self, leaf: Cursor, thread_pointer: u64) -> InterpreterFrames {
        let mut state = InterpreterState::new_zeroed();
        (state.interpreter, self.leaf, self.thread_pointer) =
            (self.interpreter, leaf, thread_pointer);
        let id = self.interpreter.unwinder;
        state.begin(id, 0, self);
        (0..MAX_STEPS).find(|_| {
            self.frames.words.len() >= MAX_WORDS || state.step(id, self) == Progress::Done
        });
        if state.finish(id).is_none() {
            self.push(CUT_OFF, 0);
        }
        take(&mut self.frames)
    }
}

impl Sample for InterpreterReader<'_> {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> bool {
        self.memory.read(address, buffer).ok_or_else(|| buffer.fill(0)).is_ok()
    }

    fn thread_pointer(&self) -> u64 {
        self.thread_pointer
    }

    fn fork_group(&self) -> u64 {
        self.fork_group
    }

    fn process(&self) -> u64 {
        self.fork_group
    }

    fn leaf(&self) -> &Cursor {
        &self.leaf
    }

    fn jit_frame(&self) -> &JitFrame {
        &self.jit_frame
    }

    fn push(&mut self, first: u64, second: u64) {
        self.frames.words.extend([first, second]);
    }

    fn needs_description(&mut self, id: u64) -> bool {
        self.described.len() < MAX_DESCRIPTIONS && !self.described.contains(&id)
    }

    fn description(&mut self) -> &mut [u8; DESCRIPTION_BYTES] {
        &mut self.description
    }

    fn read_description(&mut self, address: u64, offset: usize, length: usize) -> Option<()> {
        self.memory.read(address, self.description.get_mut(offset..)?.get_mut(..length)?)
    }

    fn send_description(&mut self, id: u64, length: usize) {
        self.described.insert(id);
        self.frames.descriptions.extend(self.description.get(..length).map(<[u8]>::to_vec));
    }
}
