//! The compiler against gimli's own evaluation, and against damaged input.

mod generate;
mod oracle;

use std::cell::Cell;

use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{
    TableBuilder,
    binary::{Binary, Region},
    spans::Spans,
};
use crate::{
    Action, LinkAddress, Machine, Register, Rule, Table, WordSize,
    table::{self, Span},
};

fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(49), failure_persistence: None, ..Config::default() }
}

fn binary<'a>(machine: Machine, code: &'a [u8], eh_frame: &'a [u8]) -> Binary<'a> {
    let address = generate::CODE_ADDRESS.into();
    Binary {
        has_v8: false,
        machine,
        entry: address,
        code: vec![Region { address, bytes: code }],
        linkage_tables: Vec::new(),
        eh_frame: Some(Region { address: 0x8000, bytes: eh_frame }),
        debug_frame: None,
        functions: vec![address],
    }
}

#[test]
fn random_frame_programs_unwind_as_gimli_evaluates_them() {
    for machine in [Machine::X86_64, Machine::X86] {
        let (same, refused) = (Cell::new(0), Cell::new(0));
        proptest!(config(3000), |(eh_frame in generate::eh_frame(machine.word_size()))| {
            let tally = oracle::compare(&binary(machine, &[0xcc; 256], &eh_frame));
            same.set(same.get() + tally.same_caller);
            refused.set(refused.get() + tally.refused);
        });
        assert!(same.get() > 50_000 && refused.get() > 10_000, "{same:?} and {refused:?}");
    }
}

#[test]
fn arm64_tables_are_read_whichever_key_signs_return_addresses() {
    let entry = |parts: &[&[u8]]| {
        let entry = parts.concat();
        [&u32::try_from(entry.len()).unwrap().to_le_bytes()[..], &entry].concat()
    };
    for augmentation in ["zR", "zRB", "zRBG"] {
        // The CFA is the stack pointer, and then `negate_ra_state; def_cfa_offset 48`.
        let common =
            entry(&[b"\0\0\0\0\x01", augmentation.as_bytes(), b"\0\x04\x78\x1e\x01\x03\x0c\x1f\0"]);
        let head = [u32::try_from(common.len()).unwrap() + 4, generate::CODE_ADDRESS, 8];
        let function = entry(&[head.map(u32::to_le_bytes).as_flattened(), b"\0\x2d\x0e\x30"]);
        let eh_frame = [common, function].concat();
        let spans = super::cfi::compile(&binary(Machine::Arm64, &[0; 8], &eh_frame)).eh_frame;
        let actions: Vec<_> = spans.iter().map(|span| span.rule.action()).collect();
        assert_eq!(actions, [Action::Offset { base: Register::SP, offset: 48 }], "{augmentation}");
    }
}

/// The files that the C compiler would link as `libraries`.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn system_libraries() -> impl Iterator<Item = (String, Vec<u8>)> {
    let libraries = [
        ("gcc", "libc.so.6"),
        ("gcc", "ld-linux-x86-64.so.2"),
        ("gcc", "libstdc++.so.6"),
        ("gcc", "libcrypto.so"),
        ("gcc -m32", "libc.so.6"),
        ("arm64-gcc", "libc.so.6"),
        ("arm64-gcc", "ld-linux-aarch64.so.1"),
        ("arm64-gcc", "libstdc++.so.6"),
    ];
    libraries.into_iter().map(|(compiler, name)| {
        let query = format!("{compiler} -print-file-name={name}");
        let path = std::process::Command::new("sh").args(["-c", &query]).output().unwrap().stdout;
        let bytes = std::fs::read(str::from_utf8(&path).unwrap().trim());
        (format!("{name} of {compiler}"), bytes.expect("the library is installed"))
    })
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn system_libraries_unwind_as_gimli_evaluates_them() {
    for (name, bytes) in system_libraries() {
        let tally = oracle::compare(&Binary::read(&object::File::parse(&*bytes).unwrap()).unwrap());
        println!("{name}: {tally:?}");
        // The tables of arm64's resolvers put the return address outside the frame.
        let one_in = if name.starts_with("ld-linux-aarch64") { 200 } else { 500 };
        assert!(tally.same_caller > 10_000 && tally.refused * one_in < tally.same_caller, "{name}");
    }
}

/// The addresses of those that are no padding.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn instructions(code: Region, machine: Machine) -> Vec<u64> {
    use super::{arm64::instruction as arm64, x86::instruction as x86};
    if machine == Machine::Arm64 {
        arm64::instructions(code).filter(|it| !it.is_padding()).map(|it| it.address).collect()
    } else {
        let all = x86::instructions(code, machine.word_size());
        all.filter(|it| !x86::is_padding(it)).map(|it| it.ip()).collect()
    }
}

/// Hides a library's tables, and holds what its machine code shows against them.
#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn inferred_rules_agree_with_the_tables_of_system_libraries() {
    for (name, bytes) in system_libraries() {
        let file = object::File::parse(&*bytes).unwrap();
        let binary = Binary::read(&file).unwrap();
        let described = super::cfi::compile(&binary).eh_frame;
        let bare = Binary { eh_frame: None, ..Binary::read(&file).unwrap() };
        let inferred = TableBuilder::new(Some(bare)).finish();
        let inferred = Table::parse(&inferred).unwrap();
        let (mut same, mut different, mut missing) = (0, 0, 0);
        for span in described {
            let Some(code) = binary.code_from(span.start) else { continue };
            let code = code.slice(span.start..span.end).unwrap();
            for address in instructions(code, binary.machine) {
                let rule = inferred.rule_at(LinkAddress(address));
                // A saved copy and the link register itself are often both right.
                let is_slot = |it: Rule| it.link() != crate::Saved::Unchanged;
                let has_other_slot = binary.machine == Machine::Arm64
                    && is_slot(rule)
                    && is_slot(span.rule)
                    && rule.link() != span.rule.link();
                match (span.rule.action(), rule.action()) {
                    (_, Action::Missing) => missing += 1,
                    (stated, found) if stated == found && !has_other_slot => same += 1,
                    // Where `bp` and `sp` both lead to the caller, the two cannot be compared.
                    (Action::Offset { base, .. }, Action::Offset { base: other, .. })
                        if base == other =>
                    {
                        different += 1;
                    }
                    _ => {}
                }
            }
        }
        println!("{name}: {same} the same, {different} different, {missing} missing");
        // The differences include the places where the tables are wrong.
        assert!(different * 100 < same && missing * 5 < same, "{name}");
    }
}

/// Mostly those that move the stack pointer or lead somewhere near.
fn arm64_instruction() -> impl Strategy<Value = u32> {
    // Each is an encoding, and the bits of it that vary.
    let forms = vec![
        (0, u32::MAX),
        (0x9100_03ff, 0x407f_fc00), // add, sub sp
        (0x8b20_63ff, 0x4001_0000), // the same by x0 or x1
        (0xd280_0000, 0x001f_ffe1), // movz
        (0xa880_7bfd, 0x017f_8000), // stp, ldp x29, x30
        (0x1400_0000, 0x8000_000f), // b, bl
        (0x54ff_fe00, 0x0000_01e0), // b.eq, backwards
        (0xd61f_0000, 0x0060_03e0), // br, blr, ret
        (0xd280_1b88, 0),           // mov x8, #SYS_clone
        (0xd400_0001, 0),           // svc
    ];
    (prop::sample::select(forms), any::<u32>())
        .prop_map(|((fixed, mask), bits)| fixed | bits & mask)
}

proptest! {
    #![proptest_config(config(1000))]

    #[test]
    fn any_code_and_damaged_tables_compile(
        is_32_bit: bool,
        code in vec(prop_oneof![any::<u8>(), 0x48..0x60_u8, Just(0xc3), Just(0)], 1..200),
        mut eh_frame in generate::eh_frame(WordSize::Eight),
        damage in vec(any::<(prop::sample::Index, u8)>(), 1..8),
    ) {
        for (position, byte) in damage {
            *position.get_mut(&mut eh_frame) = byte;
        }
        let machine = if is_32_bit { Machine::X86 } else { Machine::X86_64 };
        let mut binary = binary(machine, &code, &eh_frame);
        binary.linkage_tables.extend(binary.code_from(binary.entry + 150));
        let bytes = TableBuilder::new(Some(binary)).finish();
        prop_assert!(Table::parse(&bytes).unwrap().is_valid());
    }

    #[test]
    fn any_arm64_code_compiles(words in vec(arm64_instruction(), 1..100)) {
        let code: Vec<_> = words.into_iter().flat_map(u32::to_le_bytes).collect();
        let mut binary = binary(Machine::Arm64, &code, &[]);
        binary.linkage_tables.extend(binary.code_from(binary.entry + 320));
        let traced = LinkAddress(binary.entry + 40)..LinkAddress(binary.entry + 120);
        let mut builder = TableBuilder::new(Some(binary));
        builder.trace(traced);
        prop_assert!(Table::parse(&builder.finish()).unwrap().is_valid());
    }

    #[test]
    fn a_table_gives_each_address_the_rule_of_the_first_layer_that_covers_it(
        layers in vec(vec((0..100_u64, 0..20_u64, 1..4), 0..8), 1..4),
        window in (0..120_u64, 1..40_u64),
    ) {
        let span = |&(start, length, offset): &(u64, u64, i32)| {
            let rule = Rule::plain(Action::Offset { base: Register::SP, offset });
            Span { start, end: start + length, rule }
        };
        let layers: Vec<Vec<_>> = layers.iter().map(|it| it.iter().map(span).collect()).collect();
        let expected = |address| {
            let covers = |span: &&Span| (span.start..span.end).contains(&address);
            let earliest = |layer: &Vec<Span>| layer.iter().filter(covers).min_by_key(|it| it.start).copied();
            layers.iter().find_map(earliest).map_or(Rule::MISSING, |span| span.rule)
        };
        let mut spans = Spans::default();
        for layer in &layers {
            spans.fill(layer.clone());
        }
        let bytes = table::serialize(spans.as_slice());
        let table = Table::parse(&bytes).unwrap();
        let (start, end) = (window.0, window.0 + window.1);
        let rows: Vec<_> = table.rows(LinkAddress(start)..LinkAddress(end)).collect();
        for address in start..end {
            prop_assert_eq!(table.rule_at(LinkAddress(address)), expected(address));
            let row = rows.iter().rfind(|(start, _)| start.0 <= address).unwrap();
            prop_assert_eq!(row.1, expected(address));
        }
    }
}
