//! What is inferred for one frame, and from which code.

use std::ops::Range;

use super::{
    CodeReader, InferredRule, arm64, backward,
    search::{Failure, Proof, search},
    state::State,
    x86,
};
use crate::{CodeAddress, Machine};

/// How much code a failure is remembered by.
const FAILURE_BYTES: usize = 64;

/// Consecutive bytes of code.
#[derive(Clone, PartialEq, Eq)]
#[allow(missing_docs, reason = "their names say it")]
pub struct Run {
    pub address: u64,
    pub bytes: Vec<u8>,
}

impl Run {
    /// Whether `code` has these bytes there.
    pub fn is_in(&self, code: &mut impl CodeReader) -> bool {
        Self::read(code, self.address, self.bytes.len()) == *self
    }

    fn read(code: &mut impl CodeReader, address: u64, length: usize) -> Self {
        let mut bytes = vec![0; length];
        let length = code.read(address, &mut bytes);
        bytes.truncate(length);
        Self { address, bytes }
    }
}

/// A rule, and the code that it follows from.
#[allow(missing_docs, reason = "their names say it")]
pub struct Inference {
    pub pc: CodeAddress,
    pub rule: InferredRule,
    /// The paths that it was inferred along, by address. It holds for as long as they are there.
    pub evidence: Vec<Run>,
}

/// Whether the instruction that ends at `address` can be a call. `None` if it cannot be read.
pub fn follows_call(machine: Machine, address: u64, code: &mut impl CodeReader) -> Option<bool> {
    let mut buffer = [0; x86::LONGEST_CALL];
    // The code may start only a few bytes earlier.
    let length = (1..=buffer.len()).rfind(|&length| {
        code.read(address.wrapping_sub(length as u64), &mut buffer[..length]) == length
    })?;
    Some(match machine {
        Machine::X86_64 => x86::ends_with_call(&buffer[..length]),
        Machine::Arm64 => arm64::ends_with_call(&buffer[..length]),
        Machine::X86 | Machine::Arm => false,
    })
}

/// The rule of a frame at `pc`. It is missing unless a return is reached, and all that are agree.
pub fn infer(machine: Machine, pc: CodeAddress, code: &mut impl CodeReader) -> Inference {
    let (CodeAddress::Interrupted(start) | CodeAddress::Return(start)) = pc;
    // A system call also leaves a return address.
    let is_in_call =
        pc == CodeAddress::Return(start) && follows_call(machine, start.0, code) != Some(false);
    let begin = |convention| {
        let mut state = State::new(convention);
        if is_in_call {
            state.call();
        }
        state
    };
    let found = match machine {
        Machine::X86_64 => {
            let mut processor = x86::Processor::new();
            let execute =
                |state: &mut _, address, bytes: &_| processor.execute(state, address, bytes);
            match search(start.0, begin(&x86::CONVENTION), code, execute) {
                Err(Failure::NoReturn) => backward::search_before(start.0, is_in_call, code),
                found => found.ok(),
            }
        }
        Machine::Arm64 => search(start.0, begin(&arm64::CONVENTION), code, arm64::execute).ok(),
        Machine::X86 | Machine::Arm => None,
    };
    let Some(Proof { rule, path }) = found else {
        let evidence = vec![Run::read(code, start.0, FAILURE_BYTES)];
        return Inference { pc, rule: InferredRule::MISSING, evidence };
    };
    let run = |range: Range<u64>| Run::read(code, range.start, range.count());
    Inference { pc, rule, evidence: merged(path).into_iter().map(run).collect() }
}

fn merged(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    ranges
}
