//! Rules for well-known pieces of code that tables leave out, or get wrong.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind};

use super::instruction::instructions;
use crate::{
    Action, Register, Rule, Saved, WordSize,
    compile::{
        binary::{Binary, Region},
        cfi::{Described, Function},
        spans::{Spans, span},
    },
    table::Span,
};

const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";
const SYSCALL: &[u8] = b"\x0f\x05";
/// glibc's `__start_context`: `mov %rbx,%rsp; mov (%rsp),%rdi`.
const START_CONTEXT: &[u8] = b"\x48\x89\xdc\x48\x8b\x3c\x24";
/// Its 32-bit form, which follows the end of `makecontext`: `ret; lea (%esp,%ebx,4),%esp`.
const START_CONTEXT_32: &[u8] = b"\xc3\x8d\x24\x9c";
/// `mov $SYS_rt_sigreturn,%rax; syscall`.
const SIGNAL_RETURN: &[u8] = b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05";
/// Where Boost.Context's fibers return to: `xor %rdi,%rdi; call _exit`, before a `hlt`.
const FIBER_EXIT: &[u8] = b"\x48\x31\xff\xe8";
/// What enters them: `push %rbp; jmp *%rbx`, or for shadow stacks `call 1f; jmp *%rbp; 1: jmp *%rbx`.
const FIBER_ENTRIES: [&[u8]; 2] = [b"\x55\xff\xe3", b"\xe8\x02\0\0\0\xff\xe5\xff\xe3"];
const HALT: u8 = 0xf4;
/// More instructions than any of these stubs has.
const MAX_STUB_LENGTH: usize = 40;

/// `makecontext` plants `__start_context` as a coroutine's return address, but the tables describe
/// it as an ordinary function. The lookup of a return address lands one byte before it.
pub(super) fn coroutine_roots(binary: &Binary, functions: &[Function]) -> Vec<Span> {
    let is_start_context = |function: &&Function| {
        binary.code_from(function.code.start).is_some_and(|code| {
            code.bytes.strip_prefix(ENDBR64).unwrap_or(code.bytes).starts_with(START_CONTEXT)
        })
    };
    functions.iter().filter(is_start_context).flat_map(|it| planted_root(it.code.clone())).collect()
}

fn planted_root(code: Range<u64>) -> [Span; 2] {
    [span(code.start.saturating_sub(1)..code.start, Action::PlantedRoot), span(code, Action::Root)]
}

/// The end of Boost.Context's `make_fcontext`, which enters a fiber and is its return address.
fn fiber_roots(gap: Region) -> impl Iterator<Item = Span> {
    let calls = gap.bytes.array_windows::<9>().enumerate();
    let exits = calls.filter(|(_, bytes)| bytes[8] == HALT && bytes.starts_with(FIBER_EXIT));
    exits.filter_map(move |(at, exit)| {
        let before = &gap.bytes[..at];
        let before = before.strip_suffix(ENDBR64).unwrap_or(before);
        let before = FIBER_ENTRIES.iter().find_map(|entry| before.strip_suffix(*entry))?;
        let start = before.strip_suffix(ENDBR64).unwrap_or(before).len();
        Some(span(gap.address + start as u64..gap.address + (at + exit.len()) as u64, Action::Root))
    })
}

/// In a frame that gcc realigned, its tables go on finding saved registers through `bp` after `bp`
/// has been restored.
pub(super) fn realigned_epilogues(binary: &Binary, described: &Described) -> Vec<Span> {
    let corrected = |stated: &Span| {
        let (action @ Action::Offset { base, .. }, Saved::BelowFramePointer(_)) =
            (stated.rule.action(), stated.rule.bp())
        else {
            return None;
        };
        let restores_bp = |instruction: &Instruction| match instruction.mnemonic() {
            Mnemonic::Pop => instruction.op0_register().full_register() == iced_x86::Register::RBP,
            mnemonic => mnemonic == Mnemonic::Leave,
        };
        let code = binary.code_from(stated.start)?.slice(stated.start..stated.end)?;
        let mut epilogue = instructions(code, binary.word()).take(MAX_STUB_LENGTH);
        let start = match base {
            Register::BP => return None,
            Register::SP => stated.start,
            _ => epilogue.find(restores_bp)?.next_ip(),
        };
        Some(span(start..stated.end, action))
    };
    described.eh_frame.iter().chain(&described.debug_frame).filter_map(corrected).collect()
}

pub(super) fn recognize(binary: &Binary, known: &Spans) -> Vec<Span> {
    let mut spans = Vec::from_iter(entry_point(binary, known));
    // The lookup of a return address lands one byte before a trampoline, which not all tables allow for.
    let signals =
        known.as_slice().iter().filter(|it| matches!(it.rule.action(), Action::Signal { .. }));
    spans.extend(signals.map(|it| Span {
        start: it.start.saturating_sub(1),
        end: it.start,
        ..*it
    }));
    for table in &binary.linkage_tables {
        linkage_table(*table, binary.word(), &mut spans);
    }
    for gap in binary.undescribed(known) {
        if binary.word() == WordSize::Eight {
            spans.extend(signal_returns(gap).chain(clone_tail(gap, known)).chain(fiber_roots(gap)));
        } else if gap.bytes.starts_with(START_CONTEXT_32) {
            spans.extend(planted_root(gap.address + 1..gap.range().end));
        }
    }
    spans
}

/// The first instruction that control does not pass, within a stub's length.
fn stub_end(code: Region, word: WordSize) -> Option<Instruction> {
    instructions(code, word).take(MAX_STUB_LENGTH).find(|instruction| {
        use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
        matches!(
            instruction.flow_control(),
            Exception | IndirectBranch | Return | UnconditionalBranch
        ) || instruction.mnemonic() == Mnemonic::Hlt
    })
}

/// The dynamic linker's `_start` has no table entry. An entry point that returns is not one: old
/// linkers point a library's at its first function.
fn entry_point(binary: &Binary, known: &Spans) -> Option<Span> {
    let gap = known.gaps(binary.entry..u64::MAX).next().filter(|gap| gap.start == binary.entry)?;
    let code = binary.code_from(binary.entry)?.slice(gap)?;
    let calls_first = instructions(code, binary.word())
        .take(MAX_STUB_LENGTH)
        .find(|instruction| instruction.flow_control() != FlowControl::Next)?
        .flow_control()
        == FlowControl::Call;
    let last = stub_end(code, binary.word())?;
    (calls_first && last.flow_control() == FlowControl::IndirectBranch)
        .then(|| span(binary.entry..last.next_ip(), Action::Root))
}

/// lld and mold describe no PLT. Each of its pieces pushes a little, and ends in a jump.
fn linkage_table(table: Region, word: WordSize, spans: &mut Vec<Span>) {
    let mut piece = Vec::new();
    for instruction in instructions(table, word) {
        piece.push(instruction);
        if instruction.flow_control() == FlowControl::Next {
            continue;
        }
        let is_push = |instruction: &&Instruction| instruction.mnemonic() == Mnemonic::Push;
        // Only the header pushes from memory. It enters the resolver with two words on the stack,
        // of which an entry may have pushed the first.
        let is_header = piece.iter().filter(is_push).any(|push| push.op0_kind() == OpKind::Memory);
        let mut words = if is_header && piece.iter().filter(is_push).count() == 1 { 2 } else { 1 };
        for instruction in piece.drain(..) {
            let action =
                Action::Offset { base: Register::SP, offset: words * i32::from(word.bytes()) };
            spans.push(span(instruction.ip()..instruction.next_ip(), action));
            words += i32::from(is_push(&&instruction));
        }
    }
}

/// A trampoline that calls `rt_sigreturn`. The lookup of a return address lands one byte before it.
pub(in crate::compile) fn signal_return(code: Range<u64>, word: WordSize) -> Span {
    // Where the saved stack pointer is in the kernel's `rt_sigframe`, past its return address.
    let offset = match word {
        WordSize::Eight => 160,
        WordSize::Four => 188,
    };
    span(code.start.saturating_sub(1)..code.end, Action::Signal { offset })
}

/// musl's signal trampoline.
fn signal_returns(gap: Region) -> impl Iterator<Item = Span> {
    let starts = std::iter::zip(gap.address.., gap.bytes.windows(SIGNAL_RETURN.len()));
    starts.filter(|(_, bytes)| *bytes == SIGNAL_RETURN).map(|(start, _)| {
        let range = start..start + SIGNAL_RETURN.len() as u64;
        signal_return(range, WordSize::Eight)
    })
}

/// glibc ends the entries of `clone` and `clone3` at the system call, since what follows is wrong
/// for either the parent or the child.
fn clone_tail(gap: Region, known: &Spans) -> Option<Span> {
    gap.bytes.strip_prefix(SYSCALL)?;
    let before = known.rule_at(gap.address.checked_sub(1)?)?;
    let Action::Offset { base: Register::SP, offset } = before.action() else { return None };
    let end = stub_end(gap, WordSize::Eight)?.next_ip();
    Some(Span {
        start: gap.address,
        end,
        rule: Rule::new(Action::Clone { offset }, before.bp(), before.bx()),
    })
}
