//! Offsets and line tables, against real interpreters.

use std::{env, path::PathBuf, process::Command};

use super::{lines::Lines, offsets};

const VERSIONS: [(&str, u8); 7] = [
    ("3.9", 9),
    ("3.10", 10),
    ("3.11", 11),
    ("3.12", 12),
    ("3.13", 13),
    ("3.14", 14),
    ("3.14t", 14),
];

/// A code object's first line and table, and the lines of some of its instructions.
type Code = (u32, Vec<u8>, Vec<(i32, u32)>);

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Where that version is installed, the start of its `_PyRuntime`, and some code objects.
fn describe(version: &str) -> Option<(PathBuf, Vec<u8>, Vec<Code>)> {
    let tools = PathBuf::from(env::var_os("PROFD_TOOLS").unwrap_or_default());
    let prefix = tools.join(format!("python-{version}"));
    if !prefix.exists() {
        return crate::testing::skip(&format!(
            "Python {version} is not under $PROFD_TOOLS; `make test` installs it"
        ));
    }
    let json =
        output(Command::new(prefix.join("bin/python")).args(["-c", include_str!("describe.py")]));
    let (runtime, code) = serde_json::from_str(&json).unwrap();
    Some((prefix, runtime, code))
}

#[test]
fn offsets_are_those_of_each_versions_headers() {
    let scratch = tempfile::tempdir().unwrap();
    let (source, program) = (scratch.path().join("offsets.c"), scratch.path().join("offsets"));
    std::fs::write(&source, include_str!("offsets.c")).unwrap();
    for (version, minor) in VERSIONS {
        let Some((prefix, runtime, _)) = describe(version) else { return };
        let headers = prefix.join(format!("include/python{version}"));
        let folders = ["", "internal", "internal/mimalloc"]
            .map(|it| format!("-I{}", headers.join(it).display()));
        output(Command::new("gcc").args(folders).arg(&source).arg("-o").arg(&program));
        let ours = offsets::from_table(minor)
            .unwrap_or_else(|| offsets::from_debug_offsets(&runtime).unwrap());
        let (ours, theirs) = (format!("{ours:#?}"), output(&mut Command::new(&program)));
        let ours: Vec<_> = ours.lines().filter_map(|line| line.trim().strip_suffix(',')).collect();
        for field in theirs.lines() {
            assert!(ours.contains(&field), "{version} has {field}, but not {ours:?}");
        }
        for field in ours.iter().filter(|field| !field.ends_with(": 0")) {
            assert!(theirs.lines().any(|known| known == *field), "{version} lacks {field}");
        }
    }
}

#[test]
fn lines_are_those_that_each_version_gives() {
    for (version, minor) in VERSIONS {
        let Some((_, _, objects)) = describe(version) else { return };
        assert!(objects.len() > 100);
        for (first, table, expected) in objects {
            let lines = Lines::decode(minor.into(), first, &table);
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
        offsets::from_debug_offsets(&changed).unwrap_err().to_string()
    };
    assert!(refusal(10, 15).contains("3.9 to 3.14"));
    assert!(refusal(8, 0xa1).contains("pre-release"));
    assert!(refusal(0, 0).contains("does not begin"));
    assert!(offsets::from_debug_offsets(&runtime[..100]).is_err());
}
