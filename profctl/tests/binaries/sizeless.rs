//! Symbols without a size, among functions without a symbol.

use std::collections::HashMap;

use crate::scratch::{Scratch, hex, scratch};

const FUNCTIONS: [&str; 8] = [
    "returns",
    "calls_last",
    "returns_early",
    "repeats",
    "switches",
    "aborts",
    "skips_a_function",
    "unwinds",
];

/// Asserts that `file` names the bytes of each function in `app`, and no others.
#[track_caller]
fn assert_bounded(scratch: &Scratch, file: &str, functions: &[&str]) {
    let symbols = scratch.sh("llvm-nm-19 --defined-only app");
    let addresses: HashMap<_, _> = (symbols.lines())
        .map(|line| (line.rsplit(' ').next().unwrap(), hex(line.split(' ').next().unwrap())))
        .collect();
    let extent = |&name| (name, addresses[name], addresses[&*format!("{name}_end")]);
    let expected: Vec<_> = functions.iter().map(extent).collect();
    let report = scratch.json(&format!("profctl inspect --scopes --json {file}"));
    let found = report["scopes"].as_array().unwrap().iter().map(|it| {
        (it["name"].as_str().unwrap(), it["start"].as_u64().unwrap(), it["end"].as_u64().unwrap())
    });
    assert_eq!(found.collect::<Vec<_>>(), expected, "{file}");
}

#[test]
fn in_elf_each_ends_with_its_code() {
    let scratch = scratch!("clang-19", "ld.lld", "llvm-strip-19");
    for target in ["x86_64", "i386", "aarch64"] {
        scratch.sh(&format!(
            "clang-19 --target={target}-linux-gnu -c sizeless.S
            ld.lld -shared sizeless.o -o app
            llvm-strip-19 app -o {target}-dynsym
            llvm-strip-19 --discard-all sizeless.o; ld.lld sizeless.o -shared -o {target}-symtab"
        ));
        for table in ["dynsym", "symtab"] {
            assert_bounded(&scratch, &format!("{target}-{table}"), &FUNCTIONS);
        }
    }
}

#[test]
fn in_mach_o_without_function_starts_each_ends_with_its_code() {
    let scratch = scratch!("clang-19", "ld64.lld-14", "llvm-strip-19");
    for arch in ["x86_64", "arm64"] {
        scratch.sh(&format!(
            "sed '/Only its unwind table/,$d' sizeless.S >plain.S
            clang-19 -target {arch}-apple-macos12 -c plain.S
            ld64.lld-14 -arch {arch} -platform_version macos 12.0 12.0 -dylib -no_function_starts plain.o -o app
            llvm-strip-19 -x app -o {arch}"
        ));
        assert_bounded(&scratch, arch, &FUNCTIONS[..7]);
    }
}
