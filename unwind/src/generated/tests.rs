//! The shapes that JIT compilers give their code, and compiled libraries against their tables.

use iced_x86::{Decoder, DecoderOptions};
use object::{Object, ObjectSection};

use super::*;
use crate::{
    Action, CodeAddress, LinkAddress, Machine, RuntimeAddress, Saved, Table, TableBuilder,
};

const START: u64 = 0x1000;
const CALL: &[u8] = b"\xff\xd0";

struct Bytes<'a>(u64, &'a [u8]);

impl CodeReader for Bytes<'_> {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let offset = usize::try_from(address.wrapping_sub(self.0)).unwrap();
        std::io::Read::read(&mut self.1.get(offset..).unwrap_or_default(), buffer).unwrap()
    }
}

/// The rule of a frame that has executed `done`, and has `ahead` before it.
fn rule(done: &[u8], ahead: &[u8]) -> InferredRule {
    let address = RuntimeAddress(START + done.len() as u64);
    let pc = if done == CALL { CodeAddress::Return } else { CodeAddress::Interrupted }(address);
    infer(Machine::X86_64, pc, &mut Bytes(START, &[done, ahead].concat())).rule
}

fn by(base: Register, offset: i32, bp: Saved, sp_adjustment: i64) -> InferredRule {
    InferredRule {
        rule: Rule::new(Action::Offset { base, offset }, bp, Saved::Unchanged),
        sp_adjustment,
    }
}

#[test]
fn each_instruction_of_a_realigned_frame() {
    let framed = by(Register::BP, 16, Saved::BelowCfa(2), 0);
    let listing: [(&[u8], _); 6] = [
        (b"\x55", by(Register::SP, 8, Saved::Unchanged, 0)), // push rbp
        (b"\x48\x89\xe5", by(Register::SP, 16, Saved::BelowCfa(2), 0)), // mov rbp, rsp
        (b"\x48\x83\xe4\xe0", framed),                       // and rsp, -32
        (CALL, framed),
        (b"\xc9", framed), // leave
        (b"\xc3", by(Register::SP, 8, Saved::Unchanged, 0)),
    ];
    for (first, (_, expected)) in listing.iter().enumerate() {
        let ahead: Vec<_> =
            listing[first..].iter().flat_map(|(bytes, _)| *bytes).copied().collect();
        assert_eq!(rule(b"", &ahead), *expected, "at instruction {first}");
    }
}

#[test]
fn return_addresses_that_are_moved_and_arguments_that_are_popped() {
    // mov rax, [rsp]; push rax; ret
    assert_eq!(rule(CALL, b"\x48\x8b\x04\x24\x50\xc3"), by(Register::SP, 8, Saved::Unchanged, -8));
    // pop [rsp]; mov rax, [rsp]; push rax; ret
    let moved = rule(b"", b"\x8f\x04\x24\x48\x8b\x04\x24\x50\xc3");
    assert_eq!(moved, by(Register::SP, 8, Saved::Unchanged, 0));
    // push r8; ret
    let action = Action::ReturnInRegister { holder: Register::from_bits(0), offset: 0 };
    assert_eq!(rule(b"", b"\x41\x50\xc3").rule, Rule::plain(action));
    // ret 16
    assert_eq!(rule(b"", b"\xc2\x10\x00"), by(Register::SP, 8, Saved::Unchanged, 16));
}

#[test]
fn a_path_behind_a_call_that_does_not_return_is_passed_over() {
    // jz +3; call rax; ret, of the next function; pop rcx; ret
    assert_eq!(
        rule(b"", b"\x74\x03\xff\xd0\xc3\x59\xc3"),
        by(Register::SP, 16, Saved::Unchanged, 0)
    );
    // The next function: push rbp; pop rbp; ret
    assert_eq!(rule(CALL, b"\x55\x5d\xc3"), InferredRule::MISSING);
}

#[test]
fn code_that_only_jumps_on_gets_its_rule_from_a_branch_before_it() {
    // jnz +2; pop rbp; ret
    let branch = &b"\x75\x02\x5d\xc3"[..];
    let after = |done: &[u8]| rule(&[branch, done].concat(), b"\xff\xe0");
    assert_eq!(after(b"\x50"), by(Register::SP, 24, Saved::BelowCfa(2), 0)); // push rax
    assert_eq!(after(b"\x5d"), by(Register::SP, 8, Saved::Unchanged, 0)); // pop rbp
    assert_eq!(after(b"\x5d\x58"), InferredRule::MISSING); // pop rbp; pop rax
    // This may be the next function.
    assert_eq!(after(CALL), InferredRule::MISSING);
}

#[test]
fn what_proves_nothing_has_no_rule() {
    for (what, code) in [
        ("two frames", &b"\x74\x01\x59\xc3"[..]),
        ("a loop that grows the stack", b"\x50\x75\xfd\x48\x83\xc4\x40\xc3"),
        ("an endless loop", b"\x50\xeb\xfd"),
        ("an indirect jump", b"\xff\xe0\xc3"),
        ("another stack", b"\x48\x8b\x27\xc3"),
        ("a frame of unknown size", b"\x48\x01\xc4\xc3"),
        ("a return address that is overwritten", b"\x89\x44\x24\x04\xc3"),
        ("a jump by way of the stack", b"\x68\x00\x10\x00\x00\xc3"),
        ("unwritten memory", b"\x00\x00\xc3"),
        ("the end of the code", b"\x90\x48"),
    ] {
        assert_eq!(rule(b"", code), InferredRule::MISSING, "{what}");
    }
}

#[test]
fn the_evidence_is_the_path_to_the_return() {
    let code = b"\x90\xeb\x02\xcc\xcc\x59\xc3\xcc";
    let pc = CodeAddress::Interrupted(RuntimeAddress(START));
    let evidence = infer(Machine::X86_64, pc, &mut Bytes(START, code)).evidence;
    let runs: Vec<_> = evidence.iter().map(|run| (run.address - START, &run.bytes[..])).collect();
    assert_eq!(runs, [(0, &code[..3]), (5, &code[5..7])]);
}

/// Holds some of a library's instructions, and return addresses, against its tables.
fn check_library(path: &str, machine: Machine) {
    const STRIDE: usize = 29;
    let Ok(bytes) = std::fs::read(path) else {
        return assert!(std::env::var("CI").as_deref() != Ok("true"), "{path} is missing");
    };
    let file = object::File::parse(&*bytes).unwrap();
    let (table, text) =
        (TableBuilder::for_binary(&file).finish(), file.section_by_name(".text").unwrap());
    let (table, mut code) =
        (Table::parse(&table).unwrap(), Bytes(text.address(), text.data().unwrap()));
    let is_arm = machine == Machine::Arm64;
    // Each instruction, unless it is padding, and where it returns if it is a call.
    let frames: Vec<_> = if is_arm {
        let words = (code.0..).step_by(4).zip(code.1.as_chunks().0);
        let real = words.filter(|(_, word)| **word != *b"\x1f\x20\x03\xd5");
        real.map(|(at, word)| (at, arm64::ends_with_call(word).then_some(at + 4))).collect()
    } else {
        let all = Decoder::with_ip(64, code.1, code.0, DecoderOptions::NONE).into_iter();
        let real = all.filter(|it| it.mnemonic() != iced_x86::Mnemonic::Nop);
        real.map(|it| (it.ip(), it.is_call_near().then(|| it.next_ip()))).collect()
    };
    let (mut right, mut missing, mut wrong) = (0, 0, Vec::new());
    for (address, end) in frames.into_iter().step_by(STRIDE) {
        let pc = end.map_or(CodeAddress::Interrupted(RuntimeAddress(address)), |end| {
            CodeAddress::Return(RuntimeAddress(end))
        });
        let known = table.rule_at(LinkAddress(address));
        let Action::Offset { base, .. } = known.action() else { continue };
        let inferred = infer(machine, pc, &mut code).rule.rule;
        // A register may be both in its slot and in itself.
        let differ = |place: fn(Rule) -> Saved| matches!([place(known), place(inferred)], [Saved::BelowCfa(a), Saved::BelowCfa(b)] if a != b);
        match inferred.action() {
            Action::Missing => missing += 1,
            Action::Offset { base: other, .. } if other != base => {}
            action if action == known.action() && !differ(Rule::bp) && !differ(Rule::bx) => {
                right += 1;
            }
            _ => wrong.push(format!("{pc:x?}: {inferred:?} for {known:?}")),
        }
    }
    println!(
        "{path}: {right} right, {missing} missing, {} wrong\n{}",
        wrong.len(),
        wrong.join("\n")
    );
    // The tables of glibc's assembly for big numbers leave out its pushes.
    assert!(right > 5000 && missing * 5 < right && wrong.len() * 1000 < right);
}

#[test]
fn x86_64_libraries() {
    check_library("/usr/lib/x86_64-linux-gnu/libc.so.6", Machine::X86_64);
}

#[test]
fn arm64_libraries() {
    check_library("/usr/aarch64-linux-gnu/lib/libc.so.6", Machine::Arm64);
}
