//! V8's builtins, where the general tracing gives up: callees pop their arguments, and paths with and
//! without a frame meet. All their callers are left by frame pointers, so the stack pointer may be off.

use std::collections::HashSet;

use super::{
    frame::Frame,
    instruction::{Flow, Instruction, instructions, instructions_from},
};
use crate::{
    Machine, Rule,
    compile::{
        binary::{Binary, Region},
        spans::Spans,
    },
    table::Span,
};

const MAX_INSTRUCTIONS: usize = 1 << 20;

/// Each is padded. The bytecodes' handlers neither return nor are called, so nothing else finds them.
pub(super) fn starts(code: Region<'_>) -> impl Iterator<Item = u64> {
    const PADDING: u32 = 0xcccc_cccc;
    let pairs = instructions(code).zip(instructions(code).skip(1));
    pairs
        .filter(|(before, it)| before.bits == PADDING && it.bits != PADDING)
        .map(|(_, it)| it.address)
}

/// For what `known` leaves out: each call has a frame, and the code before a frame is built has none.
pub(super) fn rules(binary: &Binary, known: &Spans, starts: Vec<u64>) -> Vec<Span> {
    let span = |it: &Instruction, rule| Span { start: it.address, end: it.end(), rule };
    let calls = binary
        .undescribed(known)
        .flat_map(instructions)
        .filter(|it| matches!(it.flow(), Flow::Call(_)));
    let mut spans: Vec<_> =
        calls.map(|it| span(&it, Rule::by_frame_pointer(Machine::Arm64))).collect();
    let (mut pending, mut seen) = (starts, HashSet::new());
    while let Some(address) = pending.pop() {
        let is_new = seen.len() < MAX_INSTRUCTIONS && seen.insert(address);
        let next = instructions_from(binary, address).next().filter(|_| is_new);
        let Some(next) = next.filter(|it| !matches!(it.flow(), Flow::Call(_))) else { continue };
        spans.push(span(&next, Frame::at_entry().rule()));
        if Frame::at_entry().after(next.effect()).is_some_and(|it| it.holds_both_originals()) {
            match next.flow() {
                Flow::Next => pending.push(next.end()),
                Flow::Jump(target) => pending.push(target),
                Flow::Branch(target) => pending.extend([target, next.end()]),
                _ => {}
            }
        }
    }
    spans
}
