//! Real Go programs, stripped, against what LLVM and the rule compiler make of their DWARF.

use std::{fmt::Write, path::Path, process::Command};

use object::{Object, ObjectSection};
use profd_unwind::{Action, LinkAddress, Register, Saved, Table, TableBuilder};
use proptest::{prelude::*, sample::Index as Position};

use super::Program;
use crate::{
    elf::Elf,
    files::{Files, Found},
    index::{Detail, Index, Reach, Summary},
    indexing::elf,
    testing::config,
    want::Want,
};

/// The last release with the older of the two formats.
const OLD_GO: &str = "/usr/lib/go-1.19/bin/go";
const STRIP: [&str; 2] = ["objcopy", "--strip-all"];
const STRIP_SECTIONS: [&str; 2] = ["llvm-objcopy-19", "--strip-sections"];

struct NoFiles;

impl Files for NoFiles {
    fn find(&mut self, _: Want) -> Vec<Found> {
        Vec::new()
    }
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Leaves the program in `directory` as `full`, and gives what `strip` leaves of it.
fn build(directory: &Path, go: &str, flags: &[&str], strip: [&str; 2]) -> Vec<u8> {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/go/fixture/main.go");
    let mut go = Command::new(go);
    go.envs([("CGO_ENABLED", "1"), ("CC", "gcc")]).env_remove("GOROOT").current_dir(directory);
    run(go.args(["build", "-o", "full"]).args(flags).arg(source));
    run(Command::new(strip[0]).args([strip[1], "full", "stripped"]).current_dir(directory));
    std::fs::read(directory.join("stripped")).unwrap()
}

fn index(bytes: &[u8]) -> Index {
    let (findings, bytes) =
        elf::index(&Elf::parse(bytes).unwrap(), &mut NoFiles, Reach::Everything);
    Index::in_memory(bytes, Summary { findings, ..Summary::default() })
}

fn check(go: &str, flags: &[&str], strip: [&str; 2]) {
    let directory = tempfile::tempdir().unwrap();
    let stripped = build(directory.path(), go, flags, strip);
    let full = std::fs::read(directory.path().join("full")).unwrap();
    check_names(directory.path(), &index(&stripped), &index(&full));
    check_rules(&Elf::parse(&stripped).unwrap(), &Elf::parse(&full).unwrap());
}

fn check_names(directory: &Path, stripped: &Index, full: &Index) {
    assert_eq!((stripped.detail(), stripped.warnings()), (Detail::Lines, Vec::new()));
    let chains = || stripped.ranges().map(|(range, frames)| (range.start, frames.collect()));
    let is_ours = |frames: &Vec<crate::Frame>| {
        let expected = [("main.inner", 6), ("main.outer", 8), ("main.compiled", 11)];
        frames.iter().map(|frame| (frame.name, frame.line)).eq(expected)
    };
    assert!(chains().any(|(_, frames)| is_ours(&frames)));

    let sampled: Vec<(_, Vec<_>)> = chains().step_by(5).filter(|it| it.1[0].line > 0).collect();
    let addresses = sampled.iter().fold(String::new(), |mut text, (address, _)| {
        writeln!(text, "{:#x}", address.0).unwrap();
        text
    });
    std::fs::write(directory.join("addresses"), addresses).unwrap();
    let mut llvm = Command::new("llvm-symbolizer-19");
    llvm.args(["--functions=short", "-e", "full", "@addresses"]).current_dir(directory);
    let answers = run(&mut llvm);
    let mut same = 0;
    for ((address, frames), answer) in sampled.iter().zip(answers.split("\n\n")) {
        assert!(full.lookup(*address).map(|it| it.name).eq(frames.iter().map(|it| it.name)));
        let lines: Vec<_> = answer.lines().collect();
        let agrees = |(frame, [name, position]): (&crate::Frame, &[&str; 2])| {
            let file = frame.file.rsplit('/').next().unwrap();
            // Old tables leave out the arguments of generic functions.
            name.split('[').next() == frame.name.split('[').next()
                && position.contains(&format!("{file}:{}:", frame.line))
        };
        if lines.len() == 2 * frames.len() && frames.iter().zip(lines.as_chunks().0).all(agrees) {
            same += 1;
        } else {
            println!("{address:x?} {frames:?}\n{answer}");
        }
    }
    println!("{same} of {} addresses agree with LLVM", sampled.len());
    // Go's DWARF has no line for some wrappers, and old releases' is off at a few instructions.
    assert!(same > 5000 && same * 1000 > sampled.len() * 995);
}

/// Where a rule counts from the stack pointer, it agrees with `.debug_frame`.
fn check_rules(stripped: &Elf, full: &Elf) {
    let (ours, stated) =
        (elf::unwind_table(stripped), TableBuilder::for_binary(&full.object).finish());
    let (ours, stated) = (Table::parse(&ours).unwrap(), Table::parse(&stated).unwrap());
    let mut compared = 0;
    for function in Program::find(stripped).unwrap().unwrap().table.functions() {
        for address in function.code.clone().map(LinkAddress) {
            let action = ours.rule_at(address).action();
            assert!(action != Action::Missing || function.writes_stack_pointer(), "{address:x?}");
            if matches!(action, Action::Offset { base: Register::SP, .. }) {
                assert_eq!(action, stated.rule_at(address).action(), "{address:x?}");
                compared += 1;
            }
        }
    }
    assert!(compared > 200_000);
}

/// They are found by name and by instruction, which a release may change.
#[test]
fn the_runtimes_special_functions_are_recognized() {
    for go in ["go", OLD_GO] {
        let directory = tempfile::tempdir().unwrap();
        let bytes = build(directory.path(), go, &["-ldflags=-linkmode=external"], STRIP);
        let binary = Elf::parse(&bytes).unwrap();
        let (rules, program) = (elf::unwind_table(&binary), Program::find(&binary));
        let (rules, program) = (Table::parse(&rules).unwrap(), program.unwrap().unwrap());
        let has = |name: &str, wanted: fn(Action) -> bool| {
            let named = program.table.functions().filter(|it| it.name() == name.as_bytes());
            named.flat_map(|it| it.code).any(|at| wanted(rules.rule_at(LinkAddress(at)).action()))
        };
        let uses_bp = |it| matches!(it, Action::Offset { base: Register::BP, .. });
        assert!(has("runtime.goexit", |it| it == Action::Root));
        assert!(has("runtime.clone", |it| matches!(it, Action::Clone { .. })));
        assert!(has("runtime.asmcgocall", |it| matches!(it, Action::Goroutine { .. })));
        assert!(has("runtime.asyncPreempt", |it| matches!(it, Action::Injected { .. })));
        assert!(has("runtime.sigpanic", |it| matches!(it, Action::Injected { .. })));
        assert!(has("runtime.nanotime1", uses_bp) && has("runtime.cgocallback", uses_bp));
        // Only its first and last few instructions run on the stack that it was called on.
        let named = program.table.functions().filter(|it| it.name() == b"runtime.asmcgocall");
        let code = named.map(|it| it.code).max_by_key(|code| code.end - code.start).unwrap();
        let actions = code.map(|at| rules.rule_at(LinkAddress(at)).action());
        assert!(
            actions.filter(|it| matches!(it, Action::Offset { base: Register::SP, .. })).count()
                < 20
        );
        // Without a frame of its own, following `bp` would skip its caller.
        assert_eq!(has("runtime.systemstack", uses_bp), go != OLD_GO);
    }
}

/// The table's frame sizes and the machine code are independent witnesses.
#[test]
fn arm64_rules_agree_with_the_machine_code() {
    for go in ["go", OLD_GO] {
        let directory = tempfile::tempdir().unwrap();
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/go/fixture/main.go");
        let mut command = Command::new(go);
        command.envs([("CGO_ENABLED", "0"), ("GOARCH", "arm64")]).env_remove("GOROOT");
        run(command.args(["build", "-ldflags=-s -w", source]).current_dir(&directory));
        let bytes = std::fs::read(directory.path().join("main")).unwrap();
        let binary = Elf::parse(&bytes).unwrap();
        let program = Program::find(&binary).unwrap().unwrap();
        let mut traced = TableBuilder::for_binary(&binary.object);
        for function in program.table.functions() {
            traced.trace(LinkAddress(function.code.start)..LinkAddress(function.code.end));
        }
        let (ours, traced) = (elf::unwind_table(&binary), traced.finish());
        let (ours, traced) = (Table::parse(&ours).unwrap(), Table::parse(&traced).unwrap());

        let (mut same, mut different) = (0, 0);
        for function in program.table.functions().filter(|it| !it.is_assembly()) {
            for address in function.code.clone().step_by(4).map(LinkAddress) {
                let (rule, found) = (ours.rule_at(address), traced.rule_at(address));
                assert_ne!(rule.action(), Action::Missing, "{address:x?}");
                // Where a register still holds what was saved of it, both are right.
                let agree = |ours, found| match (ours, rule.action()) {
                    _ if ours == found || found == Saved::Unchanged => true,
                    (Saved::AboveBase(words), Action::Offset { offset, .. }) => {
                        found == Saved::in_frame(i64::from(words) * 8 - i64::from(offset), offset)
                    }
                    _ => false,
                };
                // Machine code does not show that a signal handler faked the call.
                let is_injected = matches!(rule.action(), Action::Injected { .. });
                if is_injected || found.action() == Action::Missing {
                    continue;
                }
                if rule.action() == found.action()
                    && agree(rule.link(), found.link())
                    && agree(rule.x29(), found.x29())
                {
                    same += 1;
                } else {
                    println!("{address:x?}: {rule:?}, but traced {found:?}");
                    different += 1;
                }
            }
        }
        println!("{go}: {same} the same, {different} different");
        assert!(same > 50_000 && different * 1000 < same);

        let has = |name: &str, wanted: fn(Action) -> bool| {
            let named = program.table.functions().filter(|it| it.name() == name.as_bytes());
            named.flat_map(|it| it.code).any(|at| wanted(ours.rule_at(LinkAddress(at)).action()))
        };
        let uses_x29 = |it| matches!(it, Action::Offset { base: Register::BP, .. });
        assert!(has("runtime.clone", |it| matches!(it, Action::Clone { .. })));
        assert!(has("runtime.asmcgocall", |it| matches!(it, Action::Goroutine { .. })));
        assert!(has("runtime.asyncPreempt", |it| matches!(it, Action::Injected { .. })));
        assert!(has("runtime.nanotime1", uses_x29) && has("runtime.systemstack", uses_x29));
    }
}

#[test]
fn a_stripped_program() {
    check("go", &[], STRIP);
}

#[test]
fn a_position_independent_program_without_section_headers() {
    check("go", &["-buildmode=pie"], STRIP_SECTIONS);
}

#[test]
fn a_program_whose_pointers_are_only_in_relocations() {
    let flags = ["-buildmode=pie", "-ldflags=-linkmode=external -extldflags=-fuse-ld=lld"];
    check("go", &flags, STRIP);
}

#[test]
fn the_older_format() {
    check(OLD_GO, &[], STRIP);
}

#[test]
fn the_older_format_folded_into_another_section() {
    check(OLD_GO, &["-buildmode=pie", "-ldflags=-linkmode=external"], STRIP);
}

fn table_range(bytes: &[u8]) -> std::ops::Range<usize> {
    let binary = Elf::parse(bytes).unwrap();
    let (offset, size) = binary.object.section_by_name(".gopclntab").unwrap().file_range().unwrap();
    offset.try_into().unwrap()..(offset + size).try_into().unwrap()
}

#[test]
fn an_unknown_format_is_reported_and_names_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let mut bytes = build(directory.path(), "go", &[], STRIP);
    let start = table_range(&bytes).start;
    bytes[start] = 0xfa;
    let index = index(&bytes);
    assert!(index.warnings()[0].contains("older than 1.18"), "{:?}", index.warnings());
    assert_eq!(index.ranges().count(), 0);
}

#[test]
fn damaged_tables_never_panic() {
    let directory = tempfile::tempdir().unwrap();
    let original = build(directory.path(), "go", &[], STRIP);
    let table = table_range(&original);
    let binary = Elf::parse(&original).unwrap();
    let ordered = Program::find(&binary).unwrap().unwrap().table.entries().as_ptr_range();
    let byte = || prop_oneof![any::<u8>(), Just(0), Just(0x7f), Just(0x80), Just(0xff)];
    let damage = prop::collection::vec((any::<Position>(), byte()), 1..3000);
    let in_header = prop::option::weighted(0.2, (0..72_usize, byte()));
    proptest!(config(20), |(damage in damage, in_header in in_header)| {
        let mut bytes = original.clone();
        let damage = damage.iter().map(|(position, byte)| (position.index(table.len()), *byte));
        for (offset, byte) in damage.chain(in_header) {
            // Damage to the order of functions has the whole table refused, which tests little.
            if !ordered.contains(&original[table.start + offset..].as_ptr().cast()) {
                bytes[table.start + offset] = byte;
            }
        }
        let rules = elf::unwind_table(&Elf::parse(&bytes).unwrap());
        prop_assert!(Table::parse(&rules).unwrap().is_valid());
        crate::fuzz::binary(&bytes);
    });
}
