//! Offsets and line tables, against real interpreters.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use super::{layout::Offsets, lines, versions};
use crate::headers::{installed, output};

const VERSIONS: [(&str, u8); 8] = [
    ("3.9", 9),
    ("3.10", 10),
    ("3.11", 11),
    ("3.12", 12),
    ("3.13", 13),
    ("3.14", 14),
    ("3.14t", 14),
    ("3.15", 15),
];

/// A code object's first line and table, and the lines of some of its instructions.
type Code = (u32, Vec<u8>, Vec<(i32, u32)>);

/// Where that version is installed, the start of its `_PyRuntime`, and some code objects.
fn describe(version: &str) -> Option<(PathBuf, Vec<u8>, Vec<Code>)> {
    let prefix = installed(&format!("python-{version}"))?;
    let json =
        output(Command::new(prefix.join("bin/python")).args(["-c", include_str!("describe.py")]));
    let (runtime, code) = serde_json::from_str(&json).unwrap();
    Some((prefix, runtime, code))
}

/// What a C program prints once it is built with that version's headers.
fn run_c(source: &str, prefix: &Path, version: &str, flags: &[&str]) -> String {
    let scratch = tempfile::tempdir().unwrap();
    let (file, program) = (scratch.path().join("main.c"), scratch.path().join("main"));
    std::fs::write(&file, source).unwrap();
    let headers = prefix.join(format!("include/python{version}"));
    let folders =
        ["", "internal", "internal/mimalloc"].map(|it| format!("-I{}", headers.join(it).display()));
    output(Command::new("gcc").args(folders).args(flags).arg(&file).arg("-o").arg(&program));
    output(&mut Command::new(&program))
}

fn assert_as_in_headers(ours: Offsets, prefix: &Path, version: &str, flags: &[&str]) {
    let theirs = run_c(include_str!("offsets.c"), prefix, version, flags);
    let ours = format!("{ours:#?}");
    let ours: Vec<_> = ours.lines().filter_map(|line| line.trim().strip_suffix(',')).collect();
    for field in theirs.lines() {
        assert!(ours.contains(&field), "{version} has {field}, but not {ours:?}");
    }
    for field in ours.iter().filter(|field| !field.ends_with(": 0")) {
        assert!(theirs.lines().any(|known| known == *field), "{version} lacks {field}");
    }
}

#[test]
fn offsets_are_those_of_each_versions_headers() {
    for (version, minor) in VERSIONS {
        let Some((prefix, runtime, _)) = describe(version) else { return };
        let ours = versions::from_table(minor)
            .unwrap_or_else(|| versions::from_debug_offsets(&runtime).unwrap());
        assert_as_in_headers(ours, &prefix, version, &[]);
    }
}

/// No such build is installed, but it has the headers of the ordinary one.
#[test]
fn offsets_of_free_threaded_3_15_are_those_of_its_headers() {
    let Some((prefix, ..)) = describe("3.15") else { return };
    let flags = ["-DPy_GIL_DISABLED=1"];
    let json = run_c(include_str!("debug_offsets.c"), &prefix, "3.15", &flags);
    let runtime: Vec<u8> = serde_json::from_str(&json).unwrap();
    let ours = versions::from_debug_offsets(&runtime).unwrap();
    assert_ne!(ours.code_copies, 0);
    assert_as_in_headers(ours, &prefix, "3.15", &flags);
}

#[test]
fn lines_are_those_that_each_version_gives() {
    for (version, minor) in VERSIONS {
        let Some((_, _, objects)) = describe(version) else { return };
        assert!(objects.len() > 100);
        for (first, table, expected) in objects {
            let lines = lines::decode(minor.into(), first, &table);
            let found: Vec<_> = expected.iter().map(|&(at, _)| (at, lines.at(at))).collect();
            assert_eq!(found, expected, "{version}, from line {first}");
        }
    }
}

#[test]
fn debug_offsets_of_another_layout_are_refused() {
    let Some((_, runtime, _)) = describe("3.14") else { return };
    let refusal = |at: usize, byte| {
        let mut changed = runtime.clone();
        changed[at] = byte;
        versions::from_debug_offsets(&changed).unwrap_err()
    };
    assert!(refusal(10, 16).contains("3.9 to 3.15"));
    assert!(refusal(8, 0xa1).contains("pre-release"));
    assert!(refusal(0, 0).contains("does not begin"));
    assert!(versions::from_debug_offsets(&runtime[..100]).is_err());
}
