//! Inlined functions whose debug information has no linkage name.

use std::collections::BTreeSet;

use profd_symbols::Source;

use crate::scratch::{Scratch, scratch};

/// The inlined functions in `app` that are defined in `source`.
fn inlined(scratch: &Scratch, source: &str) -> Vec<String> {
    let index = scratch.cache().index_file(&Source::open(&scratch.path("app")).unwrap()).unwrap();
    let mut names = BTreeSet::new();
    for (_, frames) in index.ranges() {
        let mut frames: Vec<_> = frames.collect();
        frames.pop();
        let own = frames.iter().filter(|it| it.file.ends_with(source) && it.line != 0);
        names.extend(own.map(|it| it.name.to_owned()));
    }
    names.into_iter().collect()
}

#[test]
fn rust_closures_and_async_blocks_are_told_apart_with_line_tables_only() {
    let scratch = scratch!("rustc");
    // The scratch environment is too bare for rustup.
    let built = std::process::Command::new("rustc")
        .args(["-O", "-Cdebuginfo=line-tables-only", "--edition=2024", "--crate-type=cdylib"])
        .args(["-Cpanic=abort", "-o"])
        .args(["app", "closures.rs"].map(|name| scratch.path(name)))
        .status();
    assert!(built.unwrap().success());
    assert_eq!(
        inlined(&scratch, "closures.rs"),
        [
            "closures.rs:11::{closure#0}",
            "closures.rs:16::{async_block#0}",
            "closures.rs:6::{closure#0}"
        ]
    );
}

#[test]
fn cpp_functions_get_their_path_from_the_entries_around_them() {
    let scratch = scratch!("g++");
    for flags in ["", "-flto", "-gsplit-dwarf"] {
        scratch.sh(&format!("g++ -O2 -g {flags} lambdas.cc -o app"));
        let expected = [
            "beep",
            "shop::(anonymous namespace)::Till::add",
            "shop::serve::{lambda at 12:17}::operator()",
            "shop::serve::{lambda at 13:19}::operator()",
        ];
        assert_eq!(inlined(&scratch, "lambdas.cc"), expected, "{flags}");
    }
}

#[test]
fn cpp_functions_are_told_apart_with_line_tables_only() {
    let scratch = scratch!("g++", "clang-19");
    for compiler in ["g++ -g1", "clang-19 -gline-tables-only"] {
        scratch.sh(&format!("{compiler} -O2 lambdas.cc -o app"));
        let mut names = inlined(&scratch, "lambdas.cc");
        names.retain(|name| !name.ends_with("beep"));
        let expected =
            ["lambdas.cc:12::operator()", "lambdas.cc:13::operator()", "lambdas.cc::add"];
        assert_eq!(names, expected, "{compiler}");
    }
}
