//! Real builds are tested end to end. These tests reach what is rare or must not happen there.

mod image;

use profd_unwind::{CodeAddress, Cursor, MAX_FRAMES, Machine, Register, RuntimeAddress};
use proptest::prelude::*;
use zerocopy::FromZeros;

use self::image::{BASE, DISPATCH, INSTRUCTIONS, Image, integer, position};
use super::{attach::attach, versions};
use crate::{Attachment, FrameId, Refusal, Walked};

const STACK: u64 = 0x7ffc_0000_0000;
/// The frame pointer of the frame that is walked, and its caller's registers.
const FP: u64 = STACK + 64;
const CALLER_PC: u64 = 0x40_1000;
const CALLER_FP: u64 = FP + 256;
const R10: Register = Register::from_bits(2);

fn attached(image: &Image) -> Attachment {
    attach(image, &Image::library(Machine::X86_64, (13, 6))).unwrap()
}

fn stack(image: &Image) -> Vec<u64> {
    vec![0, 0, 0, integer(63), image.bytecode, 1, image.closure, 1, CALLER_FP, CALLER_PC, 0, 0]
}

fn cursor(machine: Machine, pc: CodeAddress, registers: &[(Register, u64)]) -> Cursor {
    let mut cursor = Cursor::new_zeroed();
    cursor.reset(pc, machine);
    for &(register, value) in registers {
        cursor.set(register, value);
    }
    cursor
}

fn walk(
    attachment: &Attachment,
    image: &Image,
    cursor: Cursor,
    depth: usize,
    stack: &[u64],
) -> Walked {
    let word = |address: u64| stack.get(usize::try_from(address.checked_sub(STACK)? / 8).ok()?);
    let code = BASE..BASE + 4096;
    crate::walk(&attachment.unwinder, &[code], cursor, depth, |at| word(at).copied(), image)
}

fn caller_at(image: &Image, address: u64) -> FrameId {
    let registers = [(Register::SP, STACK), (Register::BP, FP)];
    let cursor = cursor(Machine::X86_64, CodeAddress::Return(RuntimeAddress(address)), &registers);
    walk(&attached(image), image, cursor, 2, &stack(image)).frames[0].id
}

/// From the root.
fn names(image: &Image, id: FrameId) -> Option<String> {
    let location = attached(image).symbolizer.symbolize(image, id)?;
    Some(
        location
            .frames
            .iter()
            .rev()
            .map(|(it, line)| format!("{}:{line}", it.name))
            .collect::<Vec<_>>()
            .join(";"),
    )
}

#[test]
fn a_function_is_the_same_whether_it_is_interpreted_or_optimized() {
    let image = Image::new(&[]);
    for (address, expected) in [
        (DISPATCH, Some("Cart.total:3")),
        (INSTRUCTIONS + 40, Some("Cart.total:2")),
        (INSTRUCTIONS + 80, Some("Cart.total:3;price:7")),
        // One that waits to be deoptimized, and one past the end of the code.
        (INSTRUCTIONS + 96, Some("Cart.total:0")),
        (INSTRUCTIONS + 160, None),
    ] {
        assert_eq!(names(&image, caller_at(&image, address)).as_deref(), expected, "{address:#x}");
    }
}

#[test]
fn a_later_function_or_other_code_at_the_same_address_gives_no_name() {
    let image = Image::new(&[]);
    let [interpreted, optimized] = [DISPATCH, INSTRUCTIONS + 80].map(|it| caller_at(&image, it));
    let (mut renumbered, mut recompiled) = (image.clone(), image.clone());
    renumbered.write(image.function + 63, &[9]);
    recompiled.write(INSTRUCTIONS + 70, &[0x90]);
    assert_eq!([interpreted, optimized].map(|id| names(&renumbered, id)), [None, None]);
    assert_eq!(names(&recompiled, optimized), None);
}

#[test]
fn a_frame_has_its_own_name_or_none_whichever_object_is_being_moved() {
    let image = Image::new(&[]);
    let ids = [DISPATCH, INSTRUCTIONS + 80].map(|it| caller_at(&image, it));
    let describe = |image: &Image, id| attached(image).symbolizer.symbolize(image, id);
    for &object in &image.objects {
        let mut moving = image.clone();
        moving.write(object - 1, &(BASE + 0xf00).to_le_bytes());
        for id in ids {
            let found = describe(&moving, id);
            assert!(found.is_none() || found == describe(&image, id), "{found:?}");
        }
    }
}

#[test]
fn each_instruction_of_a_prologue_and_an_epilogue_has_its_caller() {
    // The instruction, sp and fp before it, and whether the function is known.
    let listing: [(&[u8], u64, u64, bool); 17] = [
        (b"\x48\x8b\x59\xe8", FP + 8, CALLER_FP, true), // mov rbx, [rcx-24]
        (b"\xf6\x43\x32\x20", FP + 8, CALLER_FP, true), // test [rbx+50], 32
        (b"\x0f\x85\0\0\0\0", FP + 8, CALLER_FP, true), // jnz
        (b"\x55", FP + 8, CALLER_FP, true),             // push rbp
        (b"\x48\x89\xe5", FP, CALLER_FP, true),         // mov rbp, rsp
        (b"\x56", FP, FP, true),                        // push rsi
        (b"\x57", FP - 8, FP, true),                    // push rdi
        (b"\x50", FP - 16, FP, true),                   // push rax
        (b"\x48\x8b\xe5", FP - 24, FP, true),           // mov rsp, rbp
        (b"\x5d", FP, FP, true),                        // pop rbp
        (b"\x48\x83\xf9\x02", FP + 8, CALLER_FP, true), // cmp rcx, 2
        (b"\x7f\x03", FP + 8, CALLER_FP, true),         // jg
        (b"\xc2\x10\0", FP + 8, CALLER_FP, true),       // ret 16
        (b"\x41\x5a", FP + 8, CALLER_FP, false),        // pop r10
        (b"\x48\x8d\x24\xcc", FP + 16, CALLER_FP, false), // lea rsp, [rsp+rcx*8]
        (b"\x41\x52", FP + 16, CALLER_FP, false),       // push r10
        (b"\xc3", FP + 8, CALLER_FP, false),            // ret
    ];
    let image = Image::new(&listing.map(|it| it.0).concat());
    let mut pc = INSTRUCTIONS;
    for (bytes, sp, fp, is_known) in listing {
        let registers = [
            (Register::SP, sp),
            (Register::BP, fp),
            (Register::DI, image.closure),
            (R10, CALLER_PC),
        ];
        let cursor =
            cursor(Machine::X86_64, CodeAddress::Interrupted(RuntimeAddress(pc)), &registers);
        let Walked { frames, caller } = walk(&attached(&image), &image, cursor, 0, &stack(&image));
        let caller = caller.map(|it| (it.pc().instruction().0 + 1, it.value(Register::BP)));
        assert_eq!(caller, Some((CALLER_PC, CALLER_FP)), "{bytes:x?}");
        let expected = if is_known { "Cart.total:2" } else { "" };
        assert_eq!(names(&image, frames[0].id).as_deref(), Some(expected), "{bytes:x?}");
        pc += bytes.len() as u64;
    }
}

#[test]
fn baseline_code_has_its_caller_before_a_builtin_has_built_its_frame() {
    // mov ebx, 8; or xor ebx, ebx.
    for size in [&b"\xbb\x08\0\0\0"[..], b"\x33\xdb"] {
        // mov r12, bytecode; call.
        let code = [size, b"\x49\xbc12345678", b"\xe8\0\0\0\0"].concat();
        let image = Image::new(&code);
        let at = |offset: usize| RuntimeAddress(INSTRUCTIONS + offset as u64);
        let leaves = [0, size.len(), code.len() - 5].map(|it| CodeAddress::Interrupted(at(it)));
        for pc in leaves.into_iter().chain([CodeAddress::Return(at(code.len()))]) {
            let registers =
                [(Register::SP, FP + 8), (Register::BP, CALLER_FP), (Register::DI, image.closure)];
            let cursor = cursor(Machine::X86_64, pc, &registers);
            let caller = walk(&attached(&image), &image, cursor, 0, &stack(&image)).caller;
            let caller = caller.map(|it| (it.pc().instruction().0 + 1, it.value(Register::BP)));
            assert_eq!(caller, Some((CALLER_PC, CALLER_FP)), "{pc:x?} after {size:x?}");
        }
    }
}

#[test]
fn only_a_handlers_register_gives_the_interpreters_position() {
    let image = Image::new(&[]);
    let (r9, r12) = (Register::from_bits(1), Register::from_bits(4));
    let registers =
        |sp, fp| [(Register::SP, sp), (Register::BP, fp), (r12, image.bytecode), (r9, 70)];
    let position_at = |pc, (sp, fp), depth, stack: &[u64]| {
        let cursor = cursor(Machine::X86_64, pc, &registers(sp, fp));
        walk(&attached(&image), &image, cursor, depth, stack).frames.last().unwrap().id.position
    };
    assert_eq!(
        position_at(CodeAddress::Return(RuntimeAddress(DISPATCH)), (STACK, FP), 1, &stack(&image)),
        70
    );

    let mut stack = stack(&image);
    stack[..2].copy_from_slice(&[FP, DISPATCH]);
    let optimized = CodeAddress::Interrupted(RuntimeAddress(INSTRUCTIONS + 40));
    assert_eq!(position_at(optimized, (STACK, STACK), 0, &stack), 63);
}

#[test]
fn a_call_whose_position_is_lost_has_a_gap_for_its_inlined_callers() {
    let mut image = Image::new(&[]);
    image.write(INSTRUCTIONS + 54, b"\xff\xd1");
    image.write(image.calls + 15, &position("() {", 0).to_le_bytes());
    let names_at = |offset| names(&image, caller_at(&image, INSTRUCTIONS + offset)).unwrap();
    assert_eq!([56, 80].map(names_at), ["Cart.total:0;:0", "Cart.total:0;:0;price:7"]);
}

#[test]
fn an_unknown_version_is_refused() {
    let refusal = attach(&Image::new(&[]), &Image::library(Machine::X86_64, (9, 4))).err();
    assert!(
        matches!(refusal, Some(Refusal::Unsupported { reason, .. }) if reason.contains("V8 9.4"))
    );
}

/// Mostly pointers and small integers, which lead further than noise does.
fn word() -> impl Strategy<Value = u64> {
    prop_oneof![
        (0..512_u64).prop_map(|it| BASE + 8 * it + 1),
        (0..300_u64).prop_map(integer),
        0..64_u64,
        any::<u64>()
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn damaged_memory_gives_a_bounded_answer(
        damage in prop::collection::vec((0..160_u64, word()), 0..6),
        stack_damage in prop::collection::vec((0..12_usize, word()), 0..3),
        instructions in prop::collection::vec(any::<u8>(), 128),
        address in prop_oneof![Just(DISPATCH), INSTRUCTIONS..INSTRUCTIONS + 128],
        (is_leaf, is_arm) in any::<(bool, bool)>(),
        version in prop_oneof![Just(3), 0..versions::ALL.len()],
    ) {
        let mut image = Image::new(&instructions);
        let mut stack = stack(&image);
        for (index, word) in damage {
            image.write(BASE + 8 * index, &word.to_le_bytes());
        }
        for (index, word) in stack_damage {
            stack[index] = word;
        }
        let machine = if is_arm { Machine::Arm64 } else { Machine::X86_64 };
        let attachment = attach(&image, &Image::library(machine, versions::ALL[version].v8)).unwrap();
        let pc = if is_leaf { CodeAddress::Interrupted } else { CodeAddress::Return }(RuntimeAddress(address));
        let cursor = cursor(machine, pc, &[(Register::SP, STACK), (Register::BP, FP)]);
        let walked = walk(&attachment, &image, cursor, usize::from(!is_leaf), &stack);
        prop_assert!(walked.frames.len() < MAX_FRAMES);
        for frame in walked.frames {
            let frames = attachment.symbolizer.symbolize(&image, frame.id).map(|it| it.frames);
            prop_assert!(frames.iter().flatten().all(|(function, _)| function.name.len() < 4096));
        }
    }
}
