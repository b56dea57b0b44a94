//! Unwinds a runtime's frames after their sample, from a copy of the stack and the live process.

use std::ops::Range;

use profd_unwind::{CodeReader, Cursor, InferredRule, MAX_FRAMES, RuntimeAddress};
use zerocopy::FromZeros;

use crate::{
    State,
    memory::{Cached, Memory},
    step::{FrameId, SampledMemory, Step, Unwinder},
};

/// The frames from one place in a stack up to the next that is not the runtime's.
pub struct Walked {
    /// Leaf first.
    pub frames: Vec<WalkedFrame>,
    /// `None` if the last frame's caller was not found.
    pub caller: Option<Cursor>,
}

/// One of them.
#[derive(Clone, Copy)]
pub struct WalkedFrame {
    /// What the unwinder has identified it by.
    pub id: FrameId,
    /// Inside the instruction that it is executing.
    pub address: RuntimeAddress,
    /// Its own.
    pub stack_pointer: u64,
    /// Whether its caller was found by decoding its code, and not by the unwinder.
    pub is_decoded: bool,
}

struct Late<'a, Stack> {
    stack: Stack,
    memory: &'a dyn Memory,
}

impl<Stack: Fn(u64) -> Option<u64>> SampledMemory for Late<'_, Stack> {
    fn stack(&mut self, address: u64) -> u64 {
        (self.stack)(address).unwrap_or(0)
    }

    fn read(&mut self, address: u64, buffer: &mut [u8]) -> bool {
        self.memory.read(address, buffer).is_some()
    }
}

struct Code<'a>(&'a dyn Memory);

impl CodeReader for Code<'_> {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        self.0.read(address, buffer).map_or(0, |()| buffer.len())
    }
}

/// Takes the frames from `cursor` on, which is at `depth`, for as long as they are in `code`.
pub fn walk(
    unwinder: &Unwinder,
    code: &[Range<u64>],
    mut cursor: Cursor,
    depth: usize,
    stack: impl Fn(u64) -> Option<u64>,
    memory: &dyn Memory,
) -> Walked {
    // Decoding reads each instruction by itself.
    let memory = &Cached::new(memory);
    let (mut state, mut late, mut frames) = (State::new_zeroed(), Late { stack, memory }, vec![]);
    let is_claimed = |pc: RuntimeAddress| code.iter().any(|range| range.contains(&pc.0));
    while depth + frames.len() < MAX_FRAMES && is_claimed(cursor.pc().instruction()) {
        let (address, stack_pointer) = (cursor.pc().instruction(), cursor.stack_pointer());
        let step = crate::step(unwinder, &mut state, &mut cursor, depth + frames.len(), &mut late);
        frames.push(WalkedFrame {
            id: state.frame,
            address,
            stack_pointer,
            is_decoded: step == Step::Unsure,
        });
        let has_caller = match step {
            Step::Caller => true,
            Step::End => false,
            Step::Unsure => state.frame != FrameId::UNKNOWN && step_by_decoding(&mut cursor, &late),
        };
        if !has_caller {
            return Walked { frames, caller: None };
        }
    }
    Walked { frames, caller: Some(cursor) }
}

fn step_by_decoding(cursor: &mut Cursor, late: &Late<impl Fn(u64) -> Option<u64>>) -> bool {
    let (machine, mut code) = (cursor.machine(), Code(late.memory));
    let inferred = profd_unwind::infer(machine, cursor.pc(), &mut code).rule;
    if inferred == InferredRule::MISSING || cursor.step(inferred.rule, &mut &late.stack).is_err() {
        return false;
    }
    inferred.adjust(cursor);
    true
}
