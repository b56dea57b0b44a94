//! Follows the paths from an instruction to the returns that it can reach.

use std::{
    collections::{HashSet, VecDeque},
    ops::Range,
};

use super::{
    CodeReader, InferredRule,
    state::{Flow, State},
    x86,
};
use crate::{Rule, Saved};

const MAX_INSTRUCTIONS: usize = 20_000;
/// How many more are followed after the first return, in search of one that disagrees.
const CONFIRMING_INSTRUCTIONS: usize = 600;
const MAX_OPEN_PATHS: usize = 1024;

/// A rule, and the instructions of one path that shows it.
pub(super) struct Proof {
    pub rule: InferredRule,
    pub path: Vec<Range<u64>>,
}

pub(super) enum Failure {
    NoReturn,
    Disagreement,
}

/// A path that has yet to be followed on from `address`.
struct Path {
    address: u64,
    state: State,
    /// The block that led here.
    previous: Option<usize>,
}

/// Instructions that were executed one after the other.
struct Block {
    addresses: Range<u64>,
    previous: Option<usize>,
}

/// Breadth first, so the path that comes with the rule has the fewest branches.
/// `execute` gives the length of the instruction that its bytes begin with.
pub(super) fn search(
    address: u64,
    state: State,
    code: &mut impl CodeReader,
    mut execute: impl FnMut(&mut State, u64, &[u8]) -> (u64, Flow),
) -> Result<Proof, Failure> {
    let first = Path { address, state, previous: None };
    let (mut open, mut seen) = (VecDeque::from([first]), HashSet::new());
    let (mut blocks, mut found) = (Vec::new(), None);
    let mut budget = MAX_INSTRUCTIONS;
    while budget > 0
        && let Some(Path { address: start, mut state, previous }) = open.pop_front()
    {
        // Coming back with another stack pointer may end in a disagreement, which has to be seen.
        if !seen.insert((start, state.stack_pointer())) {
            continue;
        }
        let (mut end, mut flow) = (start, Flow::Next);
        while matches!(flow, Flow::Next) && budget > 0 && !state.is_too_large() {
            let mut bytes = [0; x86::LONGEST_INSTRUCTION];
            let available = code.read(end, &mut bytes);
            let length;
            (length, flow) = execute(&mut state, end, &bytes[..available]);
            (end, budget) = (end.saturating_add(length), budget - 1);
        }
        let block = blocks.len();
        blocks.push(Block { addresses: start..end, previous });
        let mut follow = |address, state| {
            if open.len() < MAX_OPEN_PATHS {
                open.push_back(Path { address, state, previous: Some(block) });
            }
        };
        match flow {
            Flow::Next | Flow::Lost => {}
            Flow::Jump(target) => follow(target, state),
            Flow::Branch(target) => {
                follow(end, state.clone());
                follow(target, state);
            }
            Flow::Return(rule) => {
                budget = budget.min(CONFIRMING_INSTRUCTIONS);
                let (agreed, _) = found.get_or_insert((rule, block));
                *agreed = common(*agreed, rule).ok_or(Failure::Disagreement)?;
            }
        }
    }
    let (rule, last) = found.ok_or(Failure::NoReturn)?;
    let path = std::iter::successors(Some(&blocks[last]), |it| Some(&blocks[it.previous?]));
    Ok(Proof { rule, path: path.map(|block| block.addresses.clone()).collect() })
}

/// What two paths both say. `None` if they find different callers.
fn common(one: InferredRule, other: InferredRule) -> Option<InferredRule> {
    let saved = |place: fn(Rule) -> Saved| {
        if place(one.rule) == place(other.rule) { place(one.rule) } else { Saved::Lost }
    };
    let action = one.rule.action();
    ((action, one.sp_adjustment) == (other.rule.action(), other.sp_adjustment))
        .then(|| InferredRule { rule: Rule::new(action, saved(Rule::bp), saved(Rule::bx)), ..one })
}
