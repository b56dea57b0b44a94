//! V8's builtins: code that its compilers generated into the binary, without tables.
//!
//! They pop their arguments, move their return address and hold jump tables, which defeats the
//! general inference. But they keep frame pointers, so only what runs without a frame is traced.

use std::{collections::HashMap, ops::Range};

use iced_x86::{FlowControl, Instruction, Mnemonic, Register as X86};

use super::instruction::{instructions, operand};
use crate::{
    Action, Machine, Register, Rule, Saved, WordSize,
    compile::{
        binary::{Binary, Region},
        spans::Spans,
    },
    table::Span,
};

/// The builtins are over a megabyte. Nothing else in such a binary that lacks tables comes near.
const SIZES: Range<u64> = 256 << 10..16 << 20;
/// Each builtin starts at a multiple of this, after at least one `int3`.
const ALIGNMENT: usize = 32;
const INT3: u8 = 0xcc;
const MAX_INSTRUCTIONS: usize = 4 << 20;
const FRAMED: Rule =
    Rule::new(Action::Offset { base: Register::BP, offset: 16 }, Saved::BelowCfa(2), Saved::Lost);

/// Where the return address is, in code without a frame.
#[derive(Clone, Copy)]
enum Return {
    /// This many bytes above the stack pointer.
    OnStack(i32),
    InRegister(X86),
    /// Room is being made for missing arguments. It is the first word that is copied down.
    Moving,
    Lost,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    Entry,
    /// It may have been an inner frame that was left.
    AfterLeaving,
}

/// `described` is what the tables cover.
pub(super) fn rules(binary: &Binary, described: &Spans) -> Vec<Span> {
    let Some(code) = builtins(binary, described) else { return Vec::new() };
    let mut tracer = Tracer { code, frameless: HashMap::new(), budget: MAX_INSTRUCTIONS };
    for entry in entries(binary, code) {
        tracer.trace(entry, Start::Entry);
    }
    for instruction in instructions(code, WordSize::Eight).filter(leaves_frame) {
        tracer.trace(instruction.next_ip(), Start::AfterLeaving);
    }
    let mut spans = Spans::default();
    spans.fill(tracer.frameless.into_values().collect());
    spans.fill(vec![Span { start: code.address, end: code.range().end, rule: FRAMED }]);
    spans.as_slice().to_vec()
}

fn builtins<'data>(binary: &Binary<'data>, described: &Spans) -> Option<Region<'data>> {
    (binary.has_v8 && binary.machine == Machine::X86_64).then_some(())?;
    let gaps = binary.code.iter().flat_map(|code| described.gaps(code.range()));
    let gap = gaps.max_by_key(|gap| gap.end - gap.start)?;
    binary.code_from(gap.start).filter(|_| SIZES.contains(&(gap.end - gap.start)))?.slice(gap)
}

fn entries(binary: &Binary, code: Region) -> Vec<u64> {
    let named: Vec<_> = binary.functions.iter().filter(|it| code.range().contains(it)).collect();
    if !named.is_empty() {
        return named.into_iter().copied().collect();
    }
    let is_entry = |(address, pair): &(u64, &[u8])| {
        address.is_multiple_of(ALIGNMENT as u64) && pair[0] == INT3 && pair[1] != INT3
    };
    (code.address + 1..).zip(code.bytes.windows(2)).filter(is_entry).map(|(at, _)| at).collect()
}

struct Tracer<'data> {
    code: Region<'data>,
    frameless: HashMap<u64, Span>,
    budget: usize,
}

impl Tracer<'_> {
    /// Follows the code from `address` until it builds a frame, unless it turns out to have one.
    fn trace(&mut self, address: u64, start: Start) -> Option<()> {
        let (mut found, mut pending) = (HashMap::new(), vec![(address, Return::OnStack(0))]);
        while let Some((address, place)) = pending.pop() {
            let is_new = !found.contains_key(&address) && !self.frameless.contains_key(&address);
            let Some(ahead) = self.code.slice(address..u64::MAX).filter(|_| is_new) else {
                continue;
            };
            self.budget = self.budget.checked_sub(1)?;
            let next = instructions(ahead, WordSize::Eight).next().filter(|it| !it.is_invalid())?;
            let flow = next.flow_control();
            let calls = matches!(flow, FlowControl::Call | FlowControl::IndirectCall);
            if leaves_frame(&next) || calls && start == Start::AfterLeaving {
                return None;
            }
            found.insert(address, Span { start: address, end: next.next_ip(), rule: place.rule() });
            let builds_frame = is(&next, Mnemonic::Mov, X86::RBP) && operand(&next, 1) == X86::RSP;
            let place = place.after(&next);
            if matches!(flow, FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch) {
                pending.push((next.near_branch_target(), place));
            }
            let goes_on = matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch);
            if (goes_on || calls) && !builds_frame {
                pending.push((next.next_ip(), place));
            }
        }
        self.frameless.extend(found);
        Some(())
    }
}

impl Return {
    /// Callers keep frame pointers too, so it does no harm that their stack pointer may be off.
    fn rule(self) -> Rule {
        let action = match self {
            Self::OnStack(bytes) => Action::Offset { base: Register::SP, offset: bytes + 8 },
            Self::InRegister(register) if let Some(holder) = holder(register) => {
                Action::ReturnInRegister { holder, offset: 0 }
            }
            Self::InRegister(_) | Self::Moving | Self::Lost => return Rule::MISSING,
        };
        Rule::new(action, Saved::Unchanged, Saved::Lost)
    }

    fn after(self, instruction: &Instruction) -> Self {
        let (mnemonic, target) = (instruction.mnemonic(), operand(instruction, 0));
        let reads_only = matches!(mnemonic, Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push);
        let bytes =
            instruction.try_immediate(1).ok().and_then(|it| i16::try_from(it.cast_signed()).ok());
        let moved = |depth: i32, by: Option<i32>| {
            let depth =
                by.and_then(|by| depth.checked_add(by)).filter(|it| (0..1 << 20).contains(it));
            depth.map_or(Self::Lost, Self::OnStack)
        };
        match (self, mnemonic) {
            (Self::OnStack(0), Mnemonic::Pop) => Self::InRegister(target),
            (Self::OnStack(depth), Mnemonic::Pop) => moved(depth, Some(-8)),
            (Self::OnStack(depth), Mnemonic::Push) => moved(depth, Some(8)),
            (Self::OnStack(0), Mnemonic::Sub) if target == X86::RSP && bytes.is_none() => {
                Self::Moving
            }
            (Self::Moving, Mnemonic::Mov)
                if target == X86::None && instruction.memory_base() == X86::RSP =>
            {
                Self::OnStack(0)
            }
            // It drops the return into a function that has no frame yet, to run another tier's code.
            (Self::OnStack(0), Mnemonic::Add) if target == X86::RSP && bytes == Some(8) => self,
            (Self::OnStack(depth), Mnemonic::Sub) if target == X86::RSP => {
                moved(depth, bytes.map(i32::from))
            }
            (Self::OnStack(depth), Mnemonic::Add) if target == X86::RSP => {
                moved(depth, bytes.map(|bytes| -i32::from(bytes)))
            }
            (Self::OnStack(_), _) if target == X86::RSP && !reads_only => Self::Lost,
            (Self::InRegister(held), Mnemonic::Push) if target == held => Self::OnStack(0),
            (Self::InRegister(held), _) if target == held && !reads_only => Self::Lost,
            (Self::InRegister(_), Mnemonic::Call) => Self::Lost,
            _ => self,
        }
    }
}

fn holder(register: X86) -> Option<Register> {
    Some(match register {
        X86::RAX => Register::AX,
        X86::RBX => Register::BX,
        X86::RCX => Register::CX,
        X86::RDX => Register::DX,
        X86::RSI => Register::SI,
        X86::RDI => Register::DI,
        _ if (X86::R8..=X86::R15).contains(&register) => {
            Register::from_bits(u8::try_from(register.number() - 8).ok()?)
        }
        _ => return None,
    })
}

fn is(instruction: &Instruction, mnemonic: Mnemonic, target: X86) -> bool {
    instruction.mnemonic() == mnemonic && operand(instruction, 0) == target
}

fn leaves_frame(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Leave || is(instruction, Mnemonic::Pop, X86::RBP)
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: u64 = 0x1000;

    fn on_stack(bytes: i32) -> Rule {
        Return::OnStack(bytes).rule()
    }

    /// The listing is a stripped binary's second builtin.
    fn check(listing: &[(&[u8], Rule)]) {
        let mut bytes = vec![INT3; ALIGNMENT];
        bytes.extend(listing.iter().flat_map(|(bytes, _)| *bytes));
        bytes.resize(256 << 10, INT3);
        let binary = Binary {
            machine: Machine::X86_64,
            entry: 0,
            code: vec![Region { address: START, bytes: &bytes }],
            linkage_tables: Vec::new(),
            eh_frame: None,
            debug_frame: None,
            functions: Vec::new(),
            has_v8: true,
        };
        let mut spans = Spans::default();
        spans.fill(rules(&binary, &Spans::default()));
        let mut address = START + ALIGNMENT as u64;
        for (bytes, rule) in listing {
            assert_eq!(spans.rule_at(address), Some(*rule), "at {address:#x}");
            address += bytes.len() as u64;
        }
    }

    #[test]
    fn a_builtin_is_followed_into_its_frame_and_out_of_it() {
        check(&[
            (b"\x55", on_stack(0)),                                     // push rbp
            (b"\x48\x89\xe5", on_stack(8)),                             // mov rbp, rsp
            (b"\xff\xe1", FRAMED),                                      // jmp rcx
            (b"\xff\xd1", FRAMED),                                      // call rcx
            (b"\xc9", FRAMED),                                          // leave
            (b"\x41\x5a", on_stack(0)),                                 // pop r10
            (b"\x48\x8d\x24\xcc", Return::InRegister(X86::R10).rule()), // lea rsp, [rsp+rcx*8]
            (b"\x41\x52", Return::InRegister(X86::R10).rule()),         // push r10
            (b"\xc3", on_stack(0)),                                     // ret
        ]);
    }

    #[test]
    fn the_return_address_is_followed_when_it_is_dropped_or_copied() {
        check(&[
            (b"\x48\x83\xc4\x08", on_stack(0)),   // add rsp, 8
            (b"\x4c\x29\xd4", on_stack(0)),       // sub rsp, r10
            (b"\x4f\x8b\x14\xd8", Rule::MISSING), // mov r10, [r8+r11*8]
            (b"\x4e\x89\x14\xdc", Rule::MISSING), // mov [rsp+r11*8], r10
            (b"\xff\xe1", on_stack(0)),           // jmp rcx
        ]);
    }

    #[test]
    fn one_that_leaves_a_frame_was_entered_with_it() {
        check(&[(b"\x50", FRAMED), (b"\xc9", FRAMED), (b"\xc3", on_stack(0))]);
    }
}
