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
    Action, LinkAddress, Register, Rule, Table, WordSize,
    table::{self, Span},
};

fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(49), failure_persistence: None, ..Config::default() }
}

fn binary<'a>(word: WordSize, code: &'a [u8], eh_frame: &'a [u8]) -> Binary<'a> {
    let address = generate::CODE_ADDRESS.into();
    Binary {
        word,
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
    for word in [WordSize::Eight, WordSize::Four] {
        let (same, refused) = (Cell::new(0), Cell::new(0));
        proptest!(config(3000), |(eh_frame in generate::eh_frame(word))| {
            let tally = oracle::compare(&binary(word, &[0xcc; 256], &eh_frame));
            same.set(same.get() + tally.same_caller);
            refused.set(refused.get() + tally.refused);
        });
        assert!(same.get() > 50_000 && refused.get() > 10_000, "{same:?} and {refused:?}");
    }
}

/// The files that the C compiler would link as `libraries`.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn system_libraries() -> impl Iterator<Item = (String, Vec<u8>)> {
    let libraries = [
        ("-m64", "libc.so.6"),
        ("-m64", "ld-linux-x86-64.so.2"),
        ("-m64", "libstdc++.so.6"),
        ("-m64", "libcrypto.so"),
        ("-m32", "libc.so.6"),
    ];
    libraries.into_iter().map(|(bits, name)| {
        let mut query = std::process::Command::new("gcc");
        let path = query.args([bits, &format!("-print-file-name={name}")]).output().unwrap().stdout;
        let bytes = std::fs::read(str::from_utf8(&path).unwrap().trim());
        (format!("{name} {bits}"), bytes.expect("the library is installed"))
    })
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn system_libraries_unwind_as_gimli_evaluates_them() {
    for (name, bytes) in system_libraries() {
        let tally = oracle::compare(&Binary::read(&object::File::parse(&*bytes).unwrap()).unwrap());
        println!("{name}: {tally:?}");
        assert!(tally.same_caller > 10_000 && tally.refused * 500 < tally.same_caller, "{name}");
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
        let inferred = TableBuilder { binary: Some(bare), added: Vec::new() }.finish();
        let inferred = Table::parse(&inferred).unwrap();
        let (mut same, mut different, mut missing) = (0, 0, 0);
        for span in described {
            let Some(code) = binary.code_from(span.start) else { continue };
            let code = code.slice(span.start..span.end).unwrap();
            let instructions = super::infer::instructions(code, binary.word);
            for instruction in instructions.filter(|it| !super::infer::is_padding(it)) {
                match (span.rule.action(), inferred.rule_at(LinkAddress(instruction.ip())).action())
                {
                    (_, Action::Missing) => missing += 1,
                    (stated, found) if stated == found => same += 1,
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
        let word = if is_32_bit { WordSize::Four } else { WordSize::Eight };
        let mut binary = binary(word, &code, &eh_frame);
        binary.linkage_tables.extend(binary.code_from(binary.entry + 150));
        let bytes = TableBuilder { binary: Some(binary), added: Vec::new() }.finish();
        prop_assert!(Table::parse(&bytes).unwrap().is_valid());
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
