//! Rules for well-known pieces of code that tables leave out, or get wrong.

use super::instruction::{
    BYTES, Effect, Flow, Instruction, LINK, SP, instructions, instructions_from,
};
use crate::{
    Action, Register, Rule, Saved,
    compile::{
        binary::{Binary, Region},
        spans::span,
    },
    table::Span,
};

const SVC: u32 = 0xd400_0001;
/// `mov x8, #number`, for `rt_sigreturn`, `clone` and `clone3`.
const SIGNAL_RETURN: u32 = 0xd280_1168;
const CLONE: u32 = 0xd280_1b88;
const CLONE3: u32 = 0xd280_3668;
/// Where the saved stack pointer is in the kernel's `rt_sigframe`.
const SIGNAL_SP_OFFSET: i32 = 560;
/// `mov x0, x19`, with which glibc's `__startcontext` fetches the next context.
const START_CONTEXT: u32 = 0xaa13_03e0;
/// The mask and the bits of the `cbnz x0` that follows.
const CBNZ_X0: (u32, u32) = (0xff00_001f, 0xb500_0000);
/// `stp x8, x9, [sp, #-208]!`, with which glibc's resolver starts.
const PUSH_X8_AND_X9: u32 = 0xa9b3_27e8;
/// The end of Boost.Context's `make_fcontext`: `adr x1, 1f; str x1, [x0, #152]; ret; 1: mov x0, #0`.
const PLANT_FIBER_EXIT: [u32; 4] = [0x1000_0061, 0xf900_4c01, 0xd65f_03c0, 0xd280_0000];
/// `stp xzr, xzr, [sp, #-16]!`
const PUSH_NULL_FRAME: u32 = 0xa9bf_7fff;
const PUSHED_BY_THE_PLT: i32 = 16;
const FRAMELESS: Action = Action::Offset { base: Register::SP, offset: 0 };
/// More instructions than any of these stubs has.
const MAX_STUB_LENGTH: usize = 64;
/// Within this many instructions, `clone` tells the child apart, and the child calls its function.
const CLONE_STEP_LENGTH: usize = 8;

/// Signal trampolines, and the part of `clone` that both threads run.
pub(super) fn system_calls(binary: &Binary) -> Vec<Span> {
    let mut spans = Vec::new();
    for code in binary.code.iter().copied().map(instructions) {
        for (number, call) in code.clone().zip(code.skip(1)).filter(|(_, it)| it.bits == SVC) {
            match number.bits {
                // The lookup of a return address lands one byte before the trampoline.
                SIGNAL_RETURN => spans.push(span(
                    number.address.saturating_sub(1)..call.end(),
                    Action::Signal { offset: SIGNAL_SP_OFFSET },
                )),
                CLONE | CLONE3 => spans.extend(clone(binary, call).into_iter().flatten()),
                _ => {}
            }
        }
    }
    spans
}

/// The child starts with its parent's link register, which leads to a caller that it does not have.
/// Unlike that of `fork`, it goes straight to a call through a register, and the parent returns.
fn clone(binary: &Binary, call: Instruction) -> Option<[Span; 2]> {
    let turns = |address| {
        let code = instructions_from(binary, address).take(CLONE_STEP_LENGTH);
        code.filter(|it| it.flow() != Flow::Next)
    };
    let branch = turns(call.end()).next()?;
    let Flow::Branch(child) = branch.flow() else { return None };
    let started = turns(child).next().filter(|it| it.flow() == Flow::Call(None))?;
    let returned = turns(branch.end()).find(|it| it.flow() == Flow::Return)?;
    let mut parent = instructions_from(binary, call.address);
    let pops = parent.find(|it| it.address == returned.address || moves_stack_pointer(*it) != 0)?;
    (pops.address == returned.address).then(|| {
        [
            span(call.address..branch.end(), Action::Clone { offset: 0 }),
            span(child..started.end(), Action::Root),
        ]
    })
}

/// `makecontext` plants `__startcontext` as a coroutine's return address. Its tables may not call it
/// a root, and the lookup of a return address lands one byte before it.
pub(super) fn coroutine_roots(binary: &Binary, described: &[Span]) -> Vec<Span> {
    let is_frameless = |it: &&Span| matches!(it.rule.action(), Action::Root | FRAMELESS);
    let root = |start: u64| {
        let mut code = instructions_from(binary, start).take(MAX_STUB_LENGTH);
        let fetch = code.find(|it| !it.is_hint()).filter(|it| it.bits == START_CONTEXT)?;
        let last = code.next().filter(|it| it.bits & CBNZ_X0.0 == CBNZ_X0.1).and(code.next())?;
        // The planted address is that of a landing pad for branches, or of a `nop` in its place.
        let before = instructions_from(binary, fetch.address.saturating_sub(BYTES)).next();
        let entry = before.filter(|it| it.is_hint()).map_or(fetch.address, |it| it.address);
        Some([
            span(entry.saturating_sub(1)..fetch.address + 1, Action::PlantedRoot),
            span(fetch.address + 1..last.end(), Action::Root),
        ])
    };
    described.iter().filter(is_frameless).filter_map(|it| root(it.start)).flatten().collect()
}

/// Boost.Context plants a call of `_exit` as a fiber's return address.
pub(super) fn fiber_roots(gap: Region) -> impl Iterator<Item = Span> {
    let is_match = move |first: &Instruction| {
        let code = gap.slice(first.address..u64::MAX).into_iter().flat_map(instructions);
        code.take(PLANT_FIBER_EXIT.len()).map(|it| it.bits).eq(PLANT_FIBER_EXIT)
    };
    instructions(gap).filter(|it| it.bits == PLANT_FIBER_EXIT[0]).filter(is_match).flat_map(|it| {
        let exit = it.address + 3 * BYTES;
        [
            span(exit - 1..exit, Action::PlantedRoot),
            span(exit..exit.saturating_add(2 * BYTES), Action::Root),
        ]
    })
}

/// macOS starts threads in functions that push a null frame record, and call without saving the
/// link register. They do not point x29 at that record, so the kernel's walk never shows it.
pub(super) fn thread_roots(binary: &Binary) -> Vec<Span> {
    let root = |&start: &u64| {
        let mut code = instructions_from(binary, start);
        code.next().filter(|it| it.bits == PUSH_NULL_FRAME)?;
        let call = code.next().filter(|it| matches!(it.flow(), Flow::Call(_)))?;
        Some(span(start..call.end(), Action::Root))
    };
    binary.functions.iter().filter_map(root).collect()
}

/// The tables of glibc's `_start` leave out its landing pad, and take in the jump to `main` that
/// follows its last call in a static program.
pub(super) fn described_entry(binary: &Binary, described: &[Span]) -> Option<Vec<Span>> {
    let first = instructions_from(binary, binary.entry).take(2).find(|it| !it.is_hint())?;
    let is_root = |it: &&Span| it.rule.action() == Action::Root;
    let root =
        described.iter().filter(is_root).find(|it| (it.start..it.end).contains(&first.address))?;
    let code = instructions_from(binary, first.address).take(MAX_STUB_LENGTH);
    let code = code.take_while(|it| it.address < root.end);
    let after_calls = code.filter(|it| matches!(it.flow(), Flow::Call(_))).last()?.end();
    let rest = instructions_from(binary, after_calls).take(2).find(|it| !it.is_hint());
    let jump = rest.filter(|it| it.end() == root.end && it.flow() != Flow::Next);
    let wrapper = jump.map(|it| span(after_calls..it.end(), FRAMELESS));
    Some([span(binary.entry..first.end(), Action::Root)].into_iter().chain(wrapper).collect())
}

/// The PLT pushes the link register before it jumps to glibc's resolver, whose tables forget that.
pub(super) fn resolvers(binary: &Binary, described: &[Span]) -> Vec<Span> {
    let resolver = |start: u64| {
        let code = instructions_from(binary, start).take(MAX_STUB_LENGTH);
        code.clone().find(|it| !it.is_hint()).filter(|it| it.bits == PUSH_X8_AND_X9)?;
        let (mut spans, mut offset) = (Vec::new(), PUSHED_BY_THE_PLT);
        for instruction in code {
            let link = if offset == 0 { Saved::Unchanged } else { Saved::BelowCfa(1) };
            let rule =
                Rule::new(Action::Offset { base: Register::SP, offset }, Saved::Unchanged, link);
            spans.push(Span { start: instruction.address, end: instruction.end(), rule });
            if !matches!(instruction.flow(), Flow::Next | Flow::Call(_)) {
                return (offset == 0).then_some(spans);
            }
            offset = offset.saturating_sub(moves_stack_pointer(instruction));
        }
        None
    };
    let entries = described.iter().filter(|it| it.rule.action() == FRAMELESS);
    entries.filter_map(|it| resolver(it.start)).flatten().collect()
}

/// No linker describes the PLT. Only its header pushes, and each piece ends in a jump.
pub(super) fn linkage_table(table: Region) -> impl Iterator<Item = Span> {
    instructions(table).scan(0_i32, |size, instruction| {
        let action = Action::Offset { base: Register::SP, offset: *size };
        let goes_on = instruction.flow() == Flow::Next;
        *size = if goes_on { size.saturating_sub(moves_stack_pointer(instruction)) } else { 0 };
        Some(span(instruction.address..instruction.end(), action))
    })
}

/// `_start` gives up the link register without saving it. An entry point that does not is none: old
/// linkers point a library's at its first function.
pub(super) fn entry_point(binary: &Binary) -> Option<Span> {
    let mut code = instructions_from(binary, binary.entry).take(MAX_STUB_LENGTH);
    let clears_link = |it: Instruction| matches!(it.effect(), Effect::Set { target: LINK, .. });
    let first = code
        .clone()
        .find(|&it| clears_link(it) || it.flow() != Flow::Next || moves_stack_pointer(it) != 0)?;
    let last =
        code.find(|it| !matches!(it.flow(), Flow::Next | Flow::Branch(_) | Flow::Call(_)))?;
    let is_root = clears_link(first) || matches!(first.flow(), Flow::Call(_));
    (is_root && last.flow() != Flow::Return).then(|| span(binary.entry..last.end(), Action::Root))
}

/// The constant that an instruction adds to the stack pointer.
fn moves_stack_pointer(instruction: Instruction) -> i32 {
    match instruction.effect() {
        Effect::Add { target: SP, source: SP, amount } => amount,
        Effect::Transfer(transfer) if transfer.base == SP => transfer.advance,
        _ => 0,
    }
}
