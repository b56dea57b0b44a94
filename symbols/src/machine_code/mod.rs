//! Where control leaves a function, and where it ends, for symbols that do not say.
//!
//! Its control flow is followed from its start. A jump to whatever comes next may be a tail call,
//! so code counts only if something else ties it to the function.

mod instruction;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use object::Architecture;

use self::instruction::{Flow, Instruction, InstructionSet};

const LONGEST_FUNCTION: usize = 1 << 20;
const FUNCTION_ALIGNMENT: u64 = 16;

/// The bytes from the start of a function up to the furthest that it can reach.
pub(crate) struct MachineCode<'data> {
    instruction_set: InstructionSet,
    start: u64,
    bytes: &'data [u8],
}

/// A way out of a function.
pub(crate) enum Exit {
    /// By the instruction at this address.
    Return(u64),
    /// To this address.
    Jump(u64),
}

/// The instructions that control can reach from the start.
#[derive(Default)]
struct Reached {
    instructions: BTreeMap<u64, Instruction>,
    /// The ends of calls that seem never to return.
    dead_ends: BTreeSet<u64>,
}

impl<'data> MachineCode<'data> {
    /// `None` if the instruction set cannot be decoded, or there are no bytes.
    pub(crate) fn new(architecture: Architecture, start: u64, bytes: &'data [u8]) -> Option<Self> {
        let instruction_set = InstructionSet::of(architecture).filter(|_| !bytes.is_empty())?;
        Some(Self { instruction_set, start, bytes: &bytes[..bytes.len().min(LONGEST_FUNCTION)] })
    }

    /// Where the function goes, if all that it does is jump.
    pub(crate) fn thunk_target(&self) -> Option<u64> {
        let mut instructions = self.sweep(self.start..u64::MAX);
        let first = instructions.find(|it| !(it.is_prologue || it.is_padding))?;
        if let Flow::Jump(target) = first.flow { Some(target) } else { None }
    }

    /// Of a function that fills the bytes. Jumps to computed addresses are left out.
    pub(crate) fn exits(&self) -> impl Iterator<Item = Exit> {
        let whole = self.start..self.start.saturating_add(self.bytes.len() as u64);
        let mut next = self.start;
        self.sweep(whole.clone()).filter_map(move |instruction| {
            let address = std::mem::replace(&mut next, instruction.end);
            match instruction.flow {
                Flow::Return => Some(Exit::Return(address)),
                Flow::Jump(to) | Flow::Branch(to) if !whole.contains(&to) => Some(Exit::Jump(to)),
                _ => None,
            }
        })
    }

    /// The end of the code that surely belongs to the function.
    pub(crate) fn function_end(&self) -> u64 {
        let start = self.start;
        let callee = |it: Instruction| match it.flow {
            Flow::Call(callee) => callee.filter(|&callee| callee != start),
            _ => None,
        };
        let callees = self.sweep(self.start..u64::MAX).filter_map(callee).collect();
        let reached = self.reach(&callees);
        let runs = self.runs(&reached, &callees);
        let mut ties = ties(&reached, &runs).into_iter().peekable();
        let (mut end, mut tied_until) = (start, start);
        for run in runs {
            while let Some((_, high)) = ties.next_if(|&(low, _)| low < run.start) {
                tied_until = tied_until.max(high);
            }
            if tied_until < run.start {
                break;
            }
            end = run.end;
        }
        end
    }

    fn reach(&self, callees: &BTreeSet<u64>) -> Reached {
        let (mut reached, mut pending) = (Reached::default(), vec![self.start]);
        while let Some(address) = pending.pop() {
            if callees.contains(&address) || reached.instructions.contains_key(&address) {
                continue;
            }
            let Some(instruction) = self.decode(address) else { continue };
            reached.instructions.insert(address, instruction);
            match instruction.flow {
                Flow::Call(_) if self.seems_to_end_at(instruction.end) => {
                    reached.dead_ends.insert(instruction.end);
                    pending.push(instruction.end);
                }
                Flow::Next | Flow::Call(_) => pending.push(instruction.end),
                Flow::Branch(target) => pending.extend([target, instruction.end]),
                Flow::Jump(target) => pending.push(target),
                Flow::Dispatch | Flow::Return | Flow::Stop => {}
            }
        }
        reached
    }

    /// Whether a prologue follows, or padding up to where functions are aligned.
    fn seems_to_end_at(&self, address: u64) -> bool {
        let aligned = address.checked_next_multiple_of(FUNCTION_ALIGNMENT).unwrap_or(address);
        self.decode(address).is_some_and(|next| {
            next.is_prologue || (next.is_padding && self.is_padding(address..aligned))
        })
    }

    /// Stretches in which each instruction leads to the next, up to the first that lies beyond
    /// code of unknown origin.
    fn runs(&self, reached: &Reached, callees: &BTreeSet<u64>) -> Vec<Range<u64>> {
        let mut runs: Vec<Range<u64>> = Vec::new();
        let (mut falls_through, mut has_switch) = (false, false);
        for (&address, instruction) in &reached.instructions {
            match runs.last_mut() {
                Some(run) if address < run.end || (address == run.end && falls_through) => {
                    run.end = run.end.max(instruction.end);
                }
                Some(run) => {
                    // Only a table leads to the cases of a `switch`.
                    let may_be_cases =
                        has_switch && callees.range(run.end..address).next().is_none();
                    if !may_be_cases && !self.is_padding(run.end..address) {
                        break;
                    }
                    runs.push(address..instruction.end);
                }
                None => runs.push(address..instruction.end),
            }
            has_switch |= instruction.flow == Flow::Dispatch;
            falls_through =
                matches!(instruction.flow, Flow::Next | Flow::Branch(_) | Flow::Call(_))
                    && !reached.dead_ends.contains(&instruction.end);
        }
        runs
    }

    fn is_padding(&self, range: Range<u64>) -> bool {
        self.sweep(range).all(|it| it.is_padding)
    }

    /// The instructions that start in `range`, one after the other.
    fn sweep(&self, range: Range<u64>) -> impl Iterator<Item = Instruction> {
        let at = move |address| if address < range.end { self.decode(address) } else { None };
        std::iter::successors(at(range.start), move |previous| at(previous.end))
    }

    fn decode(&self, address: u64) -> Option<Instruction> {
        let offset = usize::try_from(address.checked_sub(self.start)?).ok()?;
        self.instruction_set.decode(address, self.bytes.get(offset..)?)
    }
}

/// The lower and the higher address of each jump and branch that is no tail call, ascending.
fn ties(reached: &Reached, runs: &[Range<u64>]) -> Vec<(u64, u64)> {
    let (Some(first), Some(last)) = (runs.first(), runs.last()) else { return Vec::new() };
    let starts_run = |target| runs.binary_search_by_key(&target, |run| run.start).is_ok();
    let tie = |(&address, instruction): (&u64, &Instruction)| {
        let target = match instruction.flow {
            Flow::Jump(target) if target > address && starts_run(target) => None,
            Flow::Jump(target) | Flow::Branch(target) => Some(target),
            _ => None,
        };
        let target = target.filter(|&target| first.start < target && target < last.end)?;
        Some((address.min(target), address.max(target)))
    };
    let mut ties: Vec<_> = reached.instructions.range(..last.end).filter_map(tie).collect();
    ties.sort_unstable();
    ties
}
