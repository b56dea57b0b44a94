//! Unwind rules for Go on arm64.
//!
//! A compiled function with a frame keeps its return address at the stack pointer, and its caller's
//! x29 just below. Assembly may do anything, so its rules come from its instructions.

use std::ops::Range;

use profd_unwind::{Action, Register, Rule, Saved, TableBuilder};

use super::{INJECTED, linked};
use crate::go::table::Function;

const INSTRUCTION_BYTES: u64 = 4;
const SVC: u32 = 0xd400_0001;
const RETURN: u32 = 0xd65f_03c0;
/// `str x4, [sp, #8]`
const SAVE_DEPTH: u32 = 0xf900_07e4;
const MOVE_X0_TO_SP: u32 = 0x9100_001f;
const MOVE_X5_TO_SP: u32 = 0x9100_00bf;
/// `ldur x29, [sp, #-8]` and `ldp x29, x30, [sp, #-8]`
const LOAD_X29: u32 = 0xf85f_83fd;
const LOAD_X29_AND_LINK: u32 = 0xa97f_fbfd;

const LINK_SLOT: Saved = Saved::AboveBase(0);
const X29_SLOT: Saved = Saved::AboveBase(-1);

pub(super) fn describe(function: &Function<'_>, bytes: &[u8], builder: &mut TableBuilder<'_>) {
    let is_injected = INJECTED.contains(&function.name());
    if function.is_assembly() && !is_injected {
        let mut rules = exceptions(function, bytes).unwrap_or_default();
        if function.writes_stack_pointer() {
            rules.extend(epilogues(function, bytes));
        }
        for (code, rule) in rules {
            builder.add(linked(code), rule);
        }
        return builder.trace(linked(function.code.clone()));
    }
    let mut is_prologue = true;
    for (mut run, offset) in function.frame_sizes() {
        let action = match offset {
            ..0 => Action::Missing,
            _ if is_injected => Action::Injected { offset },
            _ => Action::Offset { base: Register::SP, offset },
        };
        if offset <= 0 {
            builder.add(linked(run), Rule::plain(action));
            continue;
        }
        // The instruction after the one that makes the frame may have yet to save x29.
        if std::mem::take(&mut is_prologue) {
            let saved = run.start.saturating_add(INSTRUCTION_BYTES).min(run.end);
            builder.add(linked(run.start..saved), Rule::new(action, Saved::Unchanged, LINK_SLOT));
            run.start = saved;
        }
        builder.add(linked(run), Rule::new(action, X29_SLOT, LINK_SLOT));
    }
}

/// After a switch back to its own stack, only the table knows a function's frame.
fn epilogues(function: &Function<'_>, bytes: &[u8]) -> Vec<(Range<u64>, Rule)> {
    let mut rules = Vec::new();
    for (run, offset) in function.frame_sizes().filter(|&(_, offset)| offset > 0) {
        let start = run.end.saturating_sub(2 * INSTRUCTION_BYTES);
        let mut words = words(function, bytes).skip_while(|&(at, _)| at < start).map(|it| it.1);
        if let [Some(LOAD_X29 | LOAD_X29_AND_LINK), _, Some(RETURN)] =
            [(); 3].map(|()| words.next())
        {
            let sized = |offset| Action::Offset { base: Register::SP, offset };
            rules.push((start..run.end, Rule::new(sized(offset), X29_SLOT, LINK_SLOT)));
            rules.push((run.end..run.end + INSTRUCTION_BYTES, Rule::plain(sized(0))));
        }
    }
    rules
}

fn words(function: &Function<'_>, bytes: &[u8]) -> impl Iterator<Item = (u64, u32)> {
    function
        .code
        .clone()
        .step_by(4)
        .zip(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes))
}

/// Stretches of the functions that switch stacks and leave nothing that tracing could follow.
fn exceptions(function: &Function<'_>, bytes: &[u8]) -> Option<Vec<(Range<u64>, Rule)>> {
    let code = function.code.clone();
    let after = |wanted: u32, from: u64| {
        let (found, _) = words(function, bytes).find(|&(at, word)| at >= from && word == wanted)?;
        Some(found + INSTRUCTION_BYTES)
    };
    let back_from = |back: u64| {
        let (run, offset) = function.frame_sizes().find(|(run, _)| run.contains(&back))?;
        let rule = Rule::new(Action::Offset { base: Register::SP, offset }, X29_SLOT, LINK_SLOT);
        Some((offset, (back..run.end.min(after(RETURN, back)?), rule)))
    };
    match function.name() {
        b"runtime.systemstack" => Some(vec![back_from(after(MOVE_X0_TO_SP, code.start)?)?.1]),
        b"runtime.asmcgocall" => {
            let saved = after(SAVE_DEPTH, code.start)?;
            let back = after(MOVE_X5_TO_SP, saved)?;
            let (offset, rest) = back_from(back)?;
            let in_c = Rule::new(Action::Goroutine { slot: 0, offset }, X29_SLOT, LINK_SLOT);
            Some(vec![(saved..back, in_c), rest])
        }
        b"runtime.clone" => {
            // A thread inside the system call is looked up at that instruction.
            let cloned = after(SVC, code.start)? - INSTRUCTION_BYTES;
            let child = after(RETURN, cloned)?;
            Some(vec![
                (cloned..child, Rule::plain(Action::Clone { offset: 0 })),
                (child..code.end, Rule::plain(Action::Root)),
            ])
        }
        _ => None,
    }
}
