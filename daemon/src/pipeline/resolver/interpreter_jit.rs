//! Takes a walk that has missed across the code that an interpreter has generated.

use profd_runtimes::{
    SampledMemory,
    interpreter::{END_OF_CALL, JitState, JitStep, JitUnwinder},
};
use profd_unwind::{Cursor, MAX_FRAMES, WordSize};
use zerocopy::FromZeros;

use crate::{
    clock::Timestamp,
    pipeline::processes::address_space::AddressSpace,
    sampler::{InterpreterStack, StackCopy},
};

pub(super) struct InterpreterJit {
    unwinder: JitUnwinder,
    anchors: Vec<u64>,
    state: JitState,
}

struct Copied<'a>(&'a StackCopy);

impl SampledMemory for Copied<'_> {
    fn stack(&mut self, address: u64) -> u64 {
        self.0.read(address, WordSize::Eight).unwrap_or(0)
    }

    fn read(&mut self, _: u64, _: &mut [u8]) -> bool {
        false
    }
}

impl InterpreterJit {
    /// `None` for an interpreter that generates no code.
    pub(super) fn of(stack: &InterpreterStack) -> Option<Self> {
        let anchor = |&[id, value]: &[u64; 2]| (id == END_OF_CALL).then_some(value);
        stack.jit.is_for(true).then(|| Self {
            unwinder: stack.jit,
            anchors: stack.words.as_chunks().0.iter().filter_map(anchor).collect(),
            state: JitState::new_zeroed(),
        })
    }

    /// Moves the cursor on to a frame that is not the interpreter's generated code, if there is one.
    pub(super) fn cross(
        &mut self,
        cursor: &mut Cursor,
        stack: &StackCopy,
        space: &AddressSpace,
        now: Timestamp,
    ) -> JitStep {
        for _ in 0..MAX_FRAMES {
            let mapping = space.find(cursor.pc().instruction()).map(|region| &region.mapping);
            let generated =
                mapping.filter(|it| it.file.is_none() && self.unwinder.is_for(it.is_shared));
            generated.inspect(|mapping| mapping.last_hit.set(now));
            match profd_runtimes::step_jit(
                &self.unwinder,
                &mut self.state,
                cursor,
                generated.is_some(),
                &mut Copied(stack),
                Some(&self.anchors),
            ) {
                JitStep::Again => {}
                end => return end,
            }
        }
        JitStep::Lost
    }
}
