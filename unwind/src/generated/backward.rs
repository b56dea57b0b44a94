//! For x86-64 code that only leads to indirect jumps, such as a tail call to another trace.
//!
//! A branch that leads there may also lead to a return. That gives the rule at the branch, which is
//! then carried along the instructions in between.

use std::collections::{HashMap, VecDeque};

use super::{
    CodeReader,
    search::{Proof, search},
    state::{Flow, State},
    x86::{self, CONVENTION, Processor},
};

/// The code in which branches are looked for, before and after the frame's address.
const BYTES_BEFORE: u64 = 16 << 10;
const BYTES_AFTER: u64 = 1 << 10;
const PAGE_BYTES: u64 = 4096;
const MAX_INSTRUCTIONS: usize = 512;
const MAX_BRANCHES: usize = 8;

/// An instruction that can run just before another.
#[derive(Clone, Copy)]
struct Predecessor {
    address: u64,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    Call,
    Branch,
}

pub(super) fn search_before(
    pc: u64,
    is_in_call: bool,
    code: &mut impl CodeReader,
) -> Option<Proof> {
    let predecessors = predecessors(pc, code)?;
    // For each instruction that leads to `pc`, the next one on the way.
    let mut next = HashMap::new();
    let (mut open, mut branches) = (VecDeque::from([pc]), 0);
    while let Some(address) = open.pop_front().filter(|_| next.len() < MAX_INSTRUCTIONS) {
        for &Predecessor { address: before, kind } in
            predecessors.get(&address).into_iter().flatten()
        {
            // Any other call may be one that does not return, at the end of another function.
            let is_pending_call = is_in_call && address == pc;
            if (kind == Kind::Call) != is_pending_call || before == pc || next.contains_key(&before)
            {
                continue;
            }
            next.insert(before, address);
            open.push_back(before);
            if kind == Kind::Branch && branches < MAX_BRANCHES {
                branches += 1;
                let way = std::iter::successors(Some(before), |address| next.get(address).copied());
                if let Some(proof) = carry(before, way.take_while(|&it| it != pc), code) {
                    return Some(proof);
                }
            }
        }
    }
    None
}

/// The rule at the end of the `way` that starts at `branch`.
fn carry(branch: u64, way: impl Iterator<Item = u64>, code: &mut impl CodeReader) -> Option<Proof> {
    let (mut processor, mut state) = (Processor::new(), State::new(&CONVENTION));
    let execute = |state: &mut _, address, bytes: &_| processor.execute(state, address, bytes);
    let Proof { rule, mut path } = search(branch, state.clone(), code, execute).ok()?;
    for address in way {
        let mut bytes = [0; x86::LONGEST_INSTRUCTION];
        let available = code.read(address, &mut bytes);
        let (length, _) = processor.execute(&mut state, address, &bytes[..available]);
        path.push(address..address + length);
    }
    Some(Proof { rule: x86::carry(rule, &state)?, path })
}

/// From a linear sweep, which soon falls into step with the real instructions. `None` if it has
/// not by `pc`.
fn predecessors(pc: u64, code: &mut impl CodeReader) -> Option<HashMap<u64, Vec<Predecessor>>> {
    let (mut all, mut processor) = (HashMap::<_, Vec<_>>::new(), Processor::new());
    let end = pc.checked_add(BYTES_AFTER).filter(|&end| end < u64::MAX - PAGE_BYTES)?;
    let mut address = pc.saturating_sub(BYTES_BEFORE);
    let (mut is_in_step, mut may_be_padding) = (false, true);
    while address < end {
        is_in_step |= address == pc;
        let mut bytes = [0; x86::LONGEST_INSTRUCTION];
        let available = code.read(address, &mut bytes);
        if available == 0 {
            (address, may_be_padding) = ((address + 1).next_multiple_of(PAGE_BYTES), true);
            continue;
        }
        if may_be_padding && bytes[0] == 0 {
            address += 1;
            continue;
        }
        let mut state = State::new(&CONVENTION);
        let (length, flow) = processor.execute(&mut state, address, &bytes[..available]);
        let following = address + length.max(1);
        let (kind, successors) = match flow {
            Flow::Next if state.has_called_from_here() => (Kind::Call, [Some(following), None]),
            Flow::Next => (Kind::Plain, [Some(following), None]),
            Flow::Branch(target) => (Kind::Branch, [Some(following), Some(target)]),
            Flow::Jump(target) => (Kind::Plain, [None, Some(target)]),
            Flow::Return(_) | Flow::Lost => (Kind::Plain, [None, None]),
        };
        for successor in successors.into_iter().flatten() {
            all.entry(successor).or_default().push(Predecessor { address, kind });
        }
        (address, may_be_padding) = (following, successors[0].is_none());
    }
    is_in_step.then_some(all)
}
