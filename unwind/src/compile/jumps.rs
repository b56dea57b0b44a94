//! Ends stacks in the middle of a non-local jump: an exception that lands, `longjmp`, or a switch
//! between coroutines.
//!
//! Such code replaces registers and return addresses one by one, and its tables rarely say so. A walk
//! would mix the old context with the new, and could still reach a root.

use std::ops::Range;

use super::{
    binary::{Binary, Region},
    cfi::{Described, Function},
    operation::{Effect, Flow, Operation, may_switch, operations},
    spans::{Spans, span},
};
use crate::{Action, Register, Rule, Saved, table::Span};

/// `_URC_INSTALL_CONTEXT`, with which the search for a landing pad succeeds.
const INSTALL_CONTEXT: u64 = 7;
/// libgcc's entry points are smaller than this.
const MAX_UNWINDER_BYTES: u64 = 4096;
/// So is any function that is written to switch contexts.
const MAX_SWITCH_BYTES: u64 = 1024;
/// More instructions than lie between a switch of stacks and the jump into the new context.
const MAX_TAIL_LENGTH: usize = 64;
/// The most instructions without tables that are searched in one binary.
const MAX_INSTRUCTIONS: usize = 8 << 20;

/// Corrections of `.eh_frame`.
pub(super) fn in_described_code(binary: &Binary, described: &Described) -> Vec<Span> {
    let mut cut = Vec::new();
    for function in &described.functions {
        let size = function.code.end.saturating_sub(function.code.start);
        let code = binary.code_from(function.code.start);
        let Some(code) = code.and_then(|it| it.slice(function.code.clone())) else { continue };
        if function.saves_result_register && size <= MAX_UNWINDER_BYTES {
            cut.extend(landing(&operations(code, binary.machine).collect::<Vec<_>>()));
        }
        if size <= MAX_SWITCH_BYTES {
            cut.extend(switch(binary, function, code, &described.eh_frame[function.rows.clone()]));
        }
    }
    cut.into_iter().map(|code| span(code, Action::Unsupported)).collect()
}

/// Runs of instructions that load the stack pointer from a saved context, and jump. LLVM's libunwind
/// starts such a run by writing over a return address that is still part of the stack.
pub(super) fn in_undescribed_code(binary: &Binary, known: &Spans) -> Vec<Span> {
    let gaps = binary.undescribed(known).filter(|&it| may_switch(it, binary.machine));
    let (mut spans, mut budget) = (Vec::new(), MAX_INSTRUCTIONS);
    for gap in gaps {
        let (mut start, mut has_switched) = (None, false);
        for Operation { code, flow, effect } in operations(gap, binary.machine).take(budget) {
            budget -= 1;
            if effect == Effect::LoadsSavedRegister {
                start.get_or_insert(code.end);
            }
            has_switched |= effect == Effect::LoadsStackPointer;
            if flow != Flow::Next {
                let cut = start.filter(|_| has_switched && flow == Flow::Leave);
                spans.extend(cut.map(|start| span(start..code.end, Action::Unsupported)));
                (start, has_switched) = (None, false);
            }
        }
    }
    spans
}

/// Where control leaves the instructions that run on from `address`.
pub(super) fn end_of_run(binary: &Binary, address: u64) -> Option<u64> {
    let mut run = operations(binary.code_from(address)?, binary.machine).take(MAX_TAIL_LENGTH);
    run.find(|it| matches!(it.flow, Flow::Leave | Flow::Jump(_))).map(|it| it.code.end)
}

/// The instructions that can run once libgcc has found a landing pad. It then writes the target's
/// registers and return address over its own, and "returns" there.
fn landing(code: &[Operation]) -> Vec<Range<u64>> {
    let on_success = |from: usize| match code[from..].iter().find(|it| it.flow != Flow::Next)?.flow
    {
        Flow::Branch { if_equal, .. } => if_equal,
        _ => None,
    };
    let tests =
        (0..code.len()).filter(|&at| code[at].effect == Effect::ComparesResult(INSTALL_CONTEXT));
    let mut pending: Vec<_> = tests.filter_map(on_success).collect();
    let mut is_reached = vec![false; code.len()];
    while let Some(address) = pending.pop() {
        let Ok(at) = code.binary_search_by_key(&address, |it| it.code.start) else { continue };
        if !std::mem::replace(&mut is_reached[at], true) {
            match code[at].flow {
                Flow::Next | Flow::Call => pending.push(code[at].code.end),
                Flow::Jump(target) => pending.push(target),
                Flow::Branch { target, .. } => pending.extend([target, code[at].code.end]),
                Flow::Leave => {}
            }
        }
    }
    std::iter::zip(code, is_reached).filter(|it| it.1).map(|it| it.0.code.clone()).collect()
}

/// The rest of a function from its first load of another context, if it replaces the stack pointer
/// or the link register, and its `rows` do not follow that.
fn switch(binary: &Binary, function: &Function, code: Region, rows: &[Span]) -> Option<Range<u64>> {
    let has_frame_pointer =
        rows.iter().any(|it| matches!(it.rule.action(), Action::Offset { base: Register::BP, .. }));
    if has_frame_pointer || !may_switch(code, binary.machine) {
        return None;
    }
    let rule_at = |address| rows.iter().find(|it| it.end > address).map(|it| it.rule);
    let is_switch = |it: &Operation| match it.effect {
        Effect::LoadsStackPointer | Effect::SetsStackPointer => (rule_at(it.code.start))
            .zip(rule_at(it.code.end))
            .is_some_and(|(before, after)| ignores_switch(before, after)),
        Effect::SetsLinkRegister => rule_at(it.code.end).is_some_and(|rule| {
            matches!(rule.action(), Action::Offset { .. }) && rule.link() == Saved::Unchanged
        }),
        _ => false,
    };
    let code: Vec<_> = operations(code, binary.machine).collect();
    let switched = code.iter().position(is_switch)?;
    let first = code[..switched].iter().find(|it| it.effect == Effect::LoadsSavedRegister);
    // glibc gives the last instructions of `setcontext` an entry of their own.
    let runs_on = code.last()?.flow == Flow::Next;
    let end = runs_on.then(|| end_of_run(binary, function.code.end)).flatten();
    Some(first.unwrap_or(&code[switched]).code.end..end.unwrap_or(function.code.end))
}

/// Whether the rules on the two sides of a write to the stack pointer cannot both describe a frame.
fn ignores_switch(before: Rule, after: Rule) -> bool {
    match (before.action(), after.action()) {
        // In the last case glibc takes the address of the saved context for the CFA.
        (Action::Unsupported, _)
        | (_, Action::Unsupported | Action::Offset { base: Register::AX, offset: 0 }) => true,
        (Action::Offset { base: Register::SP, .. }, _) => before == after,
        _ => false,
    }
}
