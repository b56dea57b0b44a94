//! Unwind rules for Go on x86.
//!
//! The table gives the frame's size at every instruction, so the frame pointer is needed only in
//! the runtime's few functions that switch stacks. Other assembly that sets the stack pointer takes
//! its rules from its instructions.

use std::ops::Range;

use profd_unwind::{Action, Register, Rule, Saved, TableBuilder, WordSize};

use super::{INJECTED, linked};
use crate::go::table::Function;

const PUSH_BP: &[u8] = b"\x55";
const MOVE_SP_TO_BP: &[u8] = b"\x48\x89\xe5";
const ADD_BYTE_TO_SP: &[u8] = b"\x48\x83\xc4";
const MOVE_SI_TO_SP: &[u8] = b"\x48\x89\xf4";
const SUBTRACT_DX_FROM_DI: &[u8] = b"\x48\x29\xd7";
const LOAD_SP_FROM_BX: &[u8] = b"\x48\x8b\x23";
const RETURN: &[u8] = b"\xc3";
const SYSCALL: &[u8] = b"\x0f\x05";
const STORE_OPCODE: u8 = 0x89;
const LEA_OPCODE: u8 = 0x8d;

/// `bp` lies just below the return address.
const BP_SLOT: Saved = Saved::BelowCfa(2);

pub(super) fn describe(
    function: &Function<'_>,
    bytes: &[u8],
    word: WordSize,
    builder: &mut TableBuilder<'_>,
) {
    Code { function, name: function.name(), bytes, word }.describe(builder);
}

struct Code<'a> {
    function: &'a Function<'a>,
    name: &'a [u8],
    bytes: &'a [u8],
    word: WordSize,
}

/// The addresses from which `bp` is saved, and from which it points at its own slot.
#[derive(Clone, Copy)]
struct Prologue {
    saved: u64,
    linked: Option<u64>,
}

impl Code<'_> {
    fn describe(&self, builder: &mut TableBuilder<'_>) {
        if self.name.starts_with(b"runtime.sigreturn") {
            return builder.add_signal_return(linked(self.function.code.clone()));
        }
        if self.function.writes_stack_pointer() && !self.is_runtime() {
            return builder.trace(linked(self.function.code.clone()));
        }
        let prologue = self.prologue();
        let exceptions = self.exceptions(prologue);
        for (run, size) in self.function.frame_sizes() {
            let mut start = run.start;
            // Old prologues save `bp` and old epilogues restore it without changing the frame's size.
            let edges = (prologue.iter().flat_map(|it| [Some(it.saved), it.linked]).flatten())
                .chain(self.epilogue(&run))
                .chain(exceptions.iter().flat_map(|(code, _)| [code.start, code.end]));
            while start < run.end {
                let end = edges.clone().filter(|&edge| edge > start).fold(run.end, u64::min);
                let exception = exceptions.iter().find(|(code, _)| code.contains(&start));
                let rule = match exception {
                    Some((_, rule)) => *rule,
                    None if self.function.writes_stack_pointer() => {
                        self.switching_rule(start, &run, size, prologue)
                    }
                    None => self.sized_rule(start, size, prologue),
                };
                builder.add(linked(start..end), rule);
                start = end;
            }
        }
    }

    fn sized_rule(&self, address: u64, size: i32, prologue: Option<Prologue>) -> Rule {
        let Some(offset) = size.checked_add(self.word.bytes().into()).filter(|_| size >= 0) else {
            return Rule::MISSING;
        };
        let bp = match prologue {
            _ if size == 0 && self.word == WordSize::Eight => Saved::Unchanged,
            Some(prologue) if address < prologue.saved => Saved::Unchanged,
            Some(_) => BP_SLOT,
            None => Saved::Lost,
        };
        let action = if INJECTED.contains(&self.name) {
            Action::Injected { offset }
        } else {
            Action::Offset { base: Register::SP, offset }
        };
        Rule::new(action, bp, Saved::Lost)
    }

    fn is_runtime(&self) -> bool {
        self.name.starts_with(b"runtime.") || matches!(self.name, b"time.now" | b"gogo")
    }

    /// The runtime leaves the frame pointer alone while it is on another stack.
    fn switching_rule(
        &self,
        address: u64,
        run: &Range<u64>,
        size: i32,
        prologue: Option<Prologue>,
    ) -> Rule {
        let Some(linked) = prologue.and_then(|it| it.linked) else {
            return Rule::MISSING;
        };
        if size == 0 || address < linked || self.epilogue(run).is_some_and(|at| address >= at) {
            return self.sized_rule(address, size, prologue);
        }
        Rule::new(Action::Offset { base: Register::BP, offset: 16 }, BP_SLOT, Saved::Lost)
    }

    /// Stretches of the functions that switch stacks in ways of their own.
    fn exceptions(&self, prologue: Option<Prologue>) -> Vec<(Range<u64>, Rule)> {
        let code = self.function.code.clone();
        let run_at = |address| self.function.frame_sizes().find(|(run, _)| run.contains(&address));
        let known = || match self.name {
            b"runtime.asmcgocall" => {
                let depth_known = self.after(SUBTRACT_DX_FROM_DI, code.start)?;
                // `mov [sp + slot], di`
                let (slot, saved) = match *self.split(depth_known).1 {
                    [0x48, STORE_OPCODE, 0x3c, 0x24, ..] => (0, depth_known + 4),
                    [0x48, STORE_OPCODE, 0x7c, 0x24, slot @ ..0x80, ..] => (slot, depth_known + 5),
                    _ => return None,
                };
                let back = self.after(MOVE_SI_TO_SP, saved)?;
                let (run, size) = run_at(back)?;
                let sized = self.sized_rule(back, size, prologue);
                let action = Action::Goroutine { slot, offset: size.checked_add(8)? };
                let in_c = Rule::new(action, sized.bp(), Saved::Lost);
                // A second path follows, for callers that are already on the thread's stack.
                let end = self.after(RETURN, back)?.min(run.end);
                Some(vec![(saved..back, in_c), (back..end, sized)])
            }
            b"runtime.clone" => {
                // A thread inside the system call is looked up at that instruction.
                let cloned = self.after(SYSCALL, code.start)? - SYSCALL.len() as u64;
                let child = self.after(MOVE_SI_TO_SP, cloned)?;
                Some(vec![
                    (code.start..cloned, self.sized_rule(code.start, 0, None)),
                    (cloned..child, Rule::plain(Action::Clone { offset: 8 })),
                    (child..code.end, Rule::plain(Action::Root)),
                ])
            }
            b"gogo" => {
                let switched = self.after(LOAD_SP_FROM_BX, code.start)?;
                Some(vec![(code.start..switched, self.sized_rule(code.start, 0, None))])
            }
            _ => None,
        };
        known().unwrap_or_default()
    }

    /// Since Go 1.21 `push bp; mov bp, sp`. Before, `sub sp, n; mov [sp + n - 8], bp; lea bp, ...`.
    fn prologue(&self) -> Option<Prologue> {
        let (run, size) = self.function.frame_sizes().find(|&(_, size)| size > 0)?;
        let (before, rest) = self.split(run.start);
        if self.word == WordSize::Four {
            return None;
        }
        if size == 8 && before.ends_with(PUSH_BP) {
            let linked = run.start + MOVE_SP_TO_BP.len() as u64;
            let linked = rest.starts_with(MOVE_SP_TO_BP).then_some(linked);
            return Some(Prologue { saved: run.start, linked });
        }
        let length = slot_instruction(rest, STORE_OPCODE, size - 8)?;
        let saved = run.start + length as u64;
        let linked = slot_instruction(&rest[length..], LEA_OPCODE, size - 8);
        Some(Prologue { saved, linked: linked.map(|length| saved + length as u64) })
    }

    /// The address of the `add sp, n` that ends `run` in a function that switches stacks.
    fn epilogue(&self, run: &Range<u64>) -> Option<u64> {
        let (_, instruction) = self.split(run.end).0.split_last()?;
        (self.function.writes_stack_pointer() && instruction.ends_with(ADD_BYTE_TO_SP))
            .then(|| run.end - ADD_BYTE_TO_SP.len() as u64 - 1)
    }

    /// The address that follows the first `pattern` from `address` on.
    fn after(&self, pattern: &[u8], address: u64) -> Option<u64> {
        let found = self.split(address).1.windows(pattern.len()).position(|it| it == pattern)?;
        Some(address + (found + pattern.len()) as u64)
    }

    fn split(&self, address: u64) -> (&[u8], &[u8]) {
        let offset = usize::try_from(address - self.function.code.start).unwrap_or(usize::MAX);
        self.bytes.split_at(offset.min(self.bytes.len()))
    }
}

/// The length of the instruction that starts `code`, if its operands are `bp` and `[sp + offset]`.
fn slot_instruction(code: &[u8], opcode: u8, offset: i32) -> Option<usize> {
    let (found, length) = match *code.strip_prefix(&[0x48, opcode])? {
        [0x2c, 0x24, ..] => (0, 4),
        [0x6c, 0x24, byte, ..] => (byte.cast_signed().into(), 5),
        [0xac, 0x24, a, b, c, d, ..] => (i32::from_le_bytes([a, b, c, d]), 8),
        _ => return None,
    };
    (found == offset).then_some(length)
}
