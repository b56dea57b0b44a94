//! The formats that are known, and not read.

use std::path::Path;

use anyhow::{Result, bail};

const FROM_V8: &str = r#"convert it: jq -r 'INDEX(.nodes[]; .id) as $n | def f($p): ($p + [.callFrame.functionName | sub("^$"; "(anonymous)")]) as $s | "\($s | join(";")) \(.hitCount // 0)", ($n[.children[]? | tostring] | f($s)); .nodes[0] | f([])' FILE > out.folded"#;
const FROM_SPEEDSCOPE: &str = r#"convert it: jq -r '.shared.frames as $f | .profiles[].samples[] | (["all"] + map($f[.].name) | join(";")) + " 1"' FILE > out.folded"#;
const NOT_BACK: &str = "use the .pb.gz or .folded file that it was made from";

/// How a file begins, what it then is, and what to do about it.
const BY_START: [(&[u8], &str, &str); 15] = [
    (
        b"FLR\0",
        "a Java Flight Recorder (JFR) file",
        "convert it with async-profiler's `jfrconv -o collapsed FILE out.folded`",
    ),
    (
        b"JAVA PROFILE",
        "a Java heap dump (HPROF)",
        "it has no samples; open it with Eclipse MAT or VisualVM",
    ),
    (
        b"Nettrace",
        "a .NET trace",
        "`dotnet-trace convert --format speedscope FILE` makes a file that speedscope opens",
    ),
    (b"gmon", "gprof's output", "it has no whole stacks; read it with `gprof PROGRAM FILE`"),
    (
        b"# callgrind format",
        "Callgrind's output",
        "it has no whole stacks; read it with `callgrind_annotate FILE`",
    ),
    (
        b"heap_v2/",
        "a heap profile of jemalloc",
        "convert it: jeprof --collapsed PROGRAM FILE > out.folded",
    ),
    (
        b"goroutine profile:",
        "a Go profile as text",
        "convert it: go tool pprof -proto PROGRAM FILE > out.pb.gz",
    ),
    (b"PERFFILE", "a perf.data file from before 2012", "convert it: perf script -i FILE > out.txt"),
    (b"\x7fELF", "a program or a core dump", "profile a program with `profctl record -- FILE`"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd", "unpack it: zstd -d FILE"),
    (b"\xfd7zXZ\0", "compressed with xz", "unpack it: xz -d FILE"),
    (b"BZh9", "compressed with bzip2", "unpack it: bzip2 -d FILE"),
    (b"PK\x03\x04", "a ZIP archive", "unpack it: unzip FILE"),
    (b"<?xml", "a flame graph, which cannot be read back", NOT_BACK),
    (b"<!DOCTYPE", "a web page, which cannot be read back", NOT_BACK),
];

/// Likewise by a text near the start of JSON.
const BY_KEY: [(&str, &str, &str); 4] = [
    ("\"callFrame\"", "a V8 CPU profile (.cpuprofile)", FROM_V8),
    ("speedscope", "a speedscope file", FROM_SPEEDSCOPE),
    (
        "\"traceEvents\"",
        "a Chrome trace",
        "convert it with FlameGraph's `stackcollapse-chrome-tracing.py FILE > out.folded`",
    ),
    ("\"meta\"", "a Firefox profile, which cannot be read back", NOT_BACK),
];

pub(super) fn refuse(bytes: &[u8], path: &Path) -> Result<()> {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(4096)]);
    let is_json = start
        .trim_start_matches('\u{feff}')
        .trim_start()
        .strip_prefix('{')
        .is_some_and(|rest| rest.trim_start().starts_with('"'));
    let by_start =
        BY_START.iter().find(|(magic, ..)| bytes.starts_with(magic)).map(|it| (it.1, it.2));
    // speedscope's writers may name it only at the end.
    let has =
        |key: &str| start.contains(key) || key == "speedscope" && start.contains("\"profiles\"");
    let by_key = BY_KEY.iter().find(|(key, ..)| is_json && has(key)).map(|it| (it.1, it.2));
    let (format, advice) = match (by_start.or(by_key), bytes) {
        (Some(known), _) => known,
        // A dictionary of tuples, as Python's `marshal` writes it.
        (_, [b'{' | 0xfb, b')' | 0xa9, 3, ..]) => {
            ("Python's cProfile output", "convert it: flameprof --format=log FILE > out.folded")
        }
        _ if is_json => ("JSON of an unknown kind", "have its tool write pprof or folded text"),
        _ => return Ok(()),
    };
    let name = path.to_string_lossy();
    bail!(
        "it is {format}; {}",
        advice.replace("FILE", &shlex::try_quote(&name).unwrap_or_default())
    )
}
