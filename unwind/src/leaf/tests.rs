//! Each instruction of the ways in which V8 and `HotSpot` enter and leave a function.

use zerocopy::FromZeros;

use super::*;

const FRAMED: LeafStep = LeafStep::FindsCaller;

/// The call that the word at this place returns to.
const fn at(word: u64) -> LeafStep {
    LeafStep::Skips(RuntimeAddress(0x1000 * (word + 1) - 1))
}

fn check(machine: u64, listing: &[(&[u8], LeafStep)]) {
    for (first, (_, expected)) in listing.iter().enumerate() {
        let mut leaf =
            Leaf { machine, words: [0x1000, 0x2000, 0x3000, 0x4000], ..Leaf::new_zeroed() };
        let ahead = listing[first..].iter().flat_map(|(bytes, _)| *bytes);
        leaf.code.iter_mut().zip(ahead).for_each(|(slot, byte)| *slot = *byte);
        assert_eq!(leaf.step(), *expected, "at instruction {first}");
    }
}

#[test]
fn v8() {
    check(
        X86_64,
        &[
            (b"\x8b\x59\xf4", at(0)),       // mov ebx, [rcx-12]
            (b"\x0f\x85\0\x10\0\0", at(0)), // jne deoptimize
            (b"\x55", at(0)),               // push rbp
            (b"\x48\x89\xe5", at(1)),       // mov rbp, rsp
            (b"\x56", FRAMED),              // push rsi
            (b"\x48\x83\xec\x10", FRAMED),  // sub rsp, 16
            (b"\xff\xd1", FRAMED),          // call rcx
            (b"\x48\x8b\x4d\xe8", FRAMED),  // mov rcx, [rbp-24]
            (b"\x48\x8b\xe5", FRAMED),      // mov rsp, rbp
            (b"\x5d", FRAMED),              // pop rbp
            (b"\x48\x83\xf9\x02", at(0)),   // cmp rcx, 2
            (b"\x7f\x03", at(0)),           // jg more_arguments
            (b"\xc2\x10\0", at(0)),         // ret 16
        ],
    );
}

#[test]
fn hotspot() {
    check(
        X86_64,
        &[
            (b"\x48\x83\xec\x18", at(0)),           // sub rsp, 24
            (b"\x48\x89\x6c\x24\x10", at(3)),       // mov [rsp+16], rbp
            (b"\x48\x8b\xec", at(3)),               // mov rbp, rsp
            (b"\x48\x83\xc5\x10", LeafStep::Fails), // add rbp, 16
            (b"\x43\xff\x24\xda", FRAMED),          // jmp [r10+r11*8]
            (b"\x48\x83\xc4\x10", FRAMED),          // add rsp, 16
            (b"\x5d", FRAMED),                      // pop rbp
            (b"\x49\x3b\xa7\x40\x03\0\0", at(0)),   // cmp rsp, [r15+832]
            (b"\xc3", at(0)),                       // ret
            (b"\x48\x8b\x98\xc8\x01\0\0", at(0)),   // mov rbx, [rax+456]
            (b"\xff\x63\x40", at(0)),               // jmp [rbx+64]
        ],
    );
}

#[test]
fn the_last_step_of_a_hotspot_prologue_is_taken_for_it() {
    const CODE: u64 = 0x1000;
    const STACK: u64 = 0x8000;
    let at = |address| CodeAddress::Interrupted(RuntimeAddress(address));
    for (before, after, pc, step) in
        [(STACK, STACK + 16, CODE + 4, FRAMED), (STACK + 8, STACK + 8, CODE, LeafStep::Fails)]
    {
        let (mut leaf, mut cursor) = (Leaf::new_zeroed(), Cursor::new_zeroed());
        cursor.reset(at(CODE), Machine::X86_64);
        cursor.set(Register::SP, STACK);
        cursor.set(Register::BP, before);
        leaf.take(&mut cursor, |address, buffer| {
            if address == CODE {
                buffer[..4].copy_from_slice(b"\x48\x83\xc5\x10"); // add rbp, 16
            }
            true
        });
        assert_eq!((cursor.value(Register::BP), cursor.pc(), leaf.step()), (after, at(pc), step));
    }
}

#[test]
fn arm64() {
    check(
        ARM64,
        &[
            (b"\xff\x83\x00\xd1", at(0)),  // sub sp, sp, 32
            (b"\xfd\x7b\x01\xa9", at(0)),  // stp x29, x30, [sp, 16]
            (b"\xfd\x43\x00\x91", at(0)),  // add x29, sp, 16
            (b"\x00\x04\x00\xf1", FRAMED), // subs x0, x0, 1
            (b"\x00\x02\x3f\xd6", FRAMED), // blr x16
            (b"\xfd\x7b\x41\xa9", FRAMED), // ldp x29, x30, [sp, 16]
            (b"\xff\x83\x00\x91", at(0)),  // add sp, sp, 32
            (b"\xc0\x03\x5f\xd6", at(0)),  // ret
        ],
    );
}
