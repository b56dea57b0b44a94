//! Real JVMs are in the end-to-end tests. These need exact moments, or damaged memory.

mod image;

use profd_unwind::{CodeAddress, Cursor, Machine, Register, RuntimeAddress};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use zerocopy::FromZeros;

use self::image::*;
use super::attach::attach;
use crate::{Attachment, FrameId, Refusal, Walked};

const STACK: u64 = 0x10_0000;
/// In no code of the JVM's.
const NATIVE: u64 = 0x20_0000;
/// The frame pointer of the interpreted frame in [`stack`].
const FP: u64 = STACK + 8 * 12;

/// A compiled frame of four words, and an interpreted caller at its ninth bytecode.
fn stack() -> Vec<u64> {
    let interpreted = [TOTAL_BYTECODES + 8, 0, 0, 0, 0, TOTAL, 0, FP + 16, 0, NATIVE];
    [&[0, 0, FP, INTERPRETER + 8], &interpreted[..]].concat()
}

fn cursor(machine: Machine, pc: CodeAddress, sp: u64) -> Cursor {
    let mut cursor = Cursor::new_zeroed();
    cursor.reset(pc, machine);
    cursor.set(Register::SP, sp);
    cursor.set(Register::BP, FP);
    cursor
}

fn walk(attachment: &Attachment, image: &Image, cursor: Cursor, stack: &[u64]) -> Walked {
    let word = |address: u64| stack.get(usize::try_from(address.checked_sub(STACK)? / 8).ok()?);
    let Attachment { unwinder, claim: crate::Claim::Range(code), .. } = attachment else {
        panic!()
    };
    let (code, depth) = (std::slice::from_ref(code), profd_unwind::MAX_FRAMES - 64);
    crate::walk(unwinder, code, cursor, depth, |address| word(address).copied(), image)
}

fn ids(image: &Image, pc: CodeAddress, sp: u64) -> (Attachment, Vec<FrameId>) {
    let attachment = attach(image, &Image::library()).unwrap();
    let walked = walk(&attachment, image, cursor(Machine::X86_64, pc, sp), &stack());
    (attachment, walked.frames.iter().map(|frame| frame.id).collect())
}

fn names(attachment: &Attachment, image: &Image, ids: &[FrameId]) -> String {
    let name = |&id| match attachment.symbolizer.symbolize(image, id) {
        Some(it) => it.frames.iter().map(|(it, line)| format!("{}:{line}", it.name)).collect(),
        None => vec!["?".to_owned()],
    };
    ids.iter().flat_map(name).collect::<Vec<_>>().join(" ").replace("shop.Cart.", "")
}

#[test]
fn every_instruction_of_a_compiled_method_has_its_caller() {
    let image = Image::new();
    for (pc, words, expected) in [
        (ENTRY, 3, "total:40 total:41"),
        (ENTRY + 1, 2, "total:40 total:41"),
        (ENTRY + 5, 0, "price:50 total:41 total:41"),
        (CALL_SITE, 0, "total:41 total:41"),
        (EPILOGUE + 4, 2, "total:41 total:41"),
        (EPILOGUE + 5, 3, "total:41 total:41"),
    ] {
        let (attachment, ids) =
            ids(&image, CodeAddress::Interrupted(RuntimeAddress(pc)), STACK + 8 * words);
        assert_eq!(names(&attachment, &image, &ids), expected, "{pc:#x}");
    }
}

#[test]
fn a_frame_whose_code_or_class_has_been_replaced_gets_no_name() {
    let mut image = Image::new();
    let (attachment, ids) = ids(&image, CodeAddress::Return(RuntimeAddress(CALL_SITE)), STACK);
    // A name's count of references changes all the time.
    image.write(CLASS_NAME, &[9, 9]);
    assert_eq!(names(&attachment, &image, &ids), "price:50 total:41 total:41");
    image.write(COMPILE_ID, &[78]);
    assert_eq!(names(&attachment, &image, &ids), "? total:41");
    image.write(CLASS_NAME + 2, &[8]);
    assert_eq!(names(&attachment, &image, &ids), "? ?");
}

#[test]
fn a_call_with_registers_pushed_hides_its_callers() {
    let mut image = Image::new();
    image.write(ENTRY + 8, &[0x50, 0xff, 0xd0, 0x58]);
    let hides = |pc| {
        let (attachment, ids) = ids(&image, CodeAddress::Return(RuntimeAddress(pc)), STACK);
        attachment.symbolizer.symbolize(&image, ids[0]).unwrap().hides_callers
    };
    assert_eq!([ENTRY + 11, CALL_SITE].map(hides), [true, false]);
}

#[test]
fn a_method_in_a_register_is_not_entered_by_a_return_to_the_interpreter() {
    let image = Image::new();
    let attachment = attach(&image, &Image::library()).unwrap();
    for (pc, expected) in [(INTERPRETER + 0x40, "total:40 total:41"), (INTERPRETER + 8, "total:41")]
    {
        let pc = CodeAddress::Interrupted(RuntimeAddress(pc));
        let mut cursor = cursor(Machine::X86_64, pc, STACK + 24);
        cursor.set(Register::BX, TOTAL);
        cursor.set(Register::from_bits(5), STACK + 32);
        let walked = walk(&attachment, &image, cursor, &stack());
        let ids: Vec<_> = walked.frames.iter().map(|frame| frame.id).collect();
        assert_eq!(names(&attachment, &image, &ids), expected);
    }
}

#[test]
fn a_later_version_is_refused_by_name() {
    let mut image = Image::new();
    image.words(VERSION, &[99]);
    let refusal = attach(&image, &Image::library()).err();
    assert!(
        matches!(&refusal, Some(Refusal::Unsupported { reason, .. }) if reason.contains("JDK 99"))
    );
}

/// Mostly addresses that mean something, since random ones end a walk at once.
fn word() -> impl Strategy<Value = u64> {
    prop_oneof![
        any::<u64>(),
        0..300_u64,
        CODE_CACHE..NMETHOD + 0x300,
        TOTAL..TABLES,
        STACK..STACK + 256
    ]
}

fn damage() -> impl Strategy<Value = Vec<(u64, u64, usize)>> {
    let place = prop_oneof![NMETHOD..NMETHOD + 0x280, TOTAL..TOTAL + 0x800, TABLES..TABLES + 0xa00];
    vec((place, word(), 1..=8_usize), 0..24)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn no_memory_gets_past_the_limits_or_makes_it_panic(
        (before, after) in (damage(), damage()),
        (pc, is_leaf, is_arm) in (prop_oneof![INTERPRETER..INTERPRETER + 16, NMETHOD..NMETHOD + 0x200], any::<bool>(), any::<bool>()),
        registers in vec(word(), 15),
        words in vec((0..14_usize, word()), 0..6),
        forged in (word(), any::<u32>()),
    ) {
        let (mut image, mut stack) = (Image::new(), stack());
        let machine = if is_arm { Machine::Arm64 } else { Machine::X86_64 };
        let write = |image: &mut Image, damage: &[(u64, u64, usize)]| {
            for &(address, word, length) in damage {
                image.write(address, &word.to_le_bytes()[..length]);
            }
        };
        write(&mut image, &before[..before.len() / 4]);
        let Ok(attachment) = attach(&image, &crate::Library { machine, ..Image::library() }) else { return Ok(()) };
        write(&mut image, &after);
        for (position, word) in words {
            stack[position] = word;
        }
        let kind = if is_leaf { CodeAddress::Interrupted } else { CodeAddress::Return };
        let mut cursor = cursor(machine, kind(RuntimeAddress(pc)), STACK);
        for (number, value) in (0..).zip(registers).filter(|&(number, _)| number != 10) {
            cursor.set(Register::from_bits(number), value);
        }
        let walked = walk(&attachment, &image, cursor, &stack);
        prop_assert!(walked.frames.len() <= 64);
        let forged = FrameId { object: forged.0, fingerprint: 77, position: forged.1 };
        for id in walked.frames.iter().map(|frame| frame.id).chain([forged]) {
            let frames = attachment.symbolizer.symbolize(&image, id).map_or_else(Vec::new, |it| it.frames);
            prop_assert!(frames.len() <= 128 && frames.iter().all(|(it, _)| it.name.len() <= 4096));
        }
    }
}
