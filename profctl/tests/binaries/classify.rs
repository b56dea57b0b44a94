//! `profctl classify`.

use std::{collections::BTreeMap, fs};

use serde_json::json;

use crate::scratch::scratch;

#[test]
fn a_trace_counts_the_same_however_it_was_saved() {
    let scratch = scratch!();
    scratch.sh("gcc -O2 -g chain.c -o app");
    let [mark, main] = ["mark", "main"].map(|name| scratch.address("app", name));
    for trace in [
        format!("{mark:x}\n{main:x}\n{mark:x}\n0\nffffffffffffffff\n"),
        format!(
            "\u{feff}0X{mark:X}\r\n\r\n  {main:#018x}\t\r\n{mark:X}\r\n\n0x0\r\nFFFFFFFFFFFFFFFF"
        ),
    ] {
        fs::write(scratch.path("trace"), trace).unwrap();
        for input in ["trace", "< trace", "- < trace"] {
            let counts = scratch.json(&format!("profctl classify --json -e app {input}"));
            assert_eq!(counts, json!({"leaf": 2, "main": 1, "[unknown]": 2}));
        }
    }
    let table = scratch.sh("profctl classify -e app trace");
    let words: Vec<_> = table.split_whitespace().collect();
    assert_eq!(
        words.join(" "),
        "COUNT SHARE FUNCTION 2 40.00% [unknown] 2 40.00% leaf 1 20.00% main"
    );
    assert_eq!(scratch.json("profctl classify --json -e app /dev/null"), json!({}));
}

#[test]
fn every_address_counts_where_symbolize_puts_it() {
    let scratch = scratch!("g++");
    scratch.sh("g++ -O2 -g -static shape.cc measure.cc -o app; printf '%x\\n' $(seq 4190000 7 4800000) > trace");
    for (classify, symbolize) in [("", "-C"), ("--no-demangle", "")] {
        let mut expected = BTreeMap::<_, u64>::new();
        for name in
            scratch.sh(&format!("profctl symbolize {symbolize} -fe app < trace")).lines().step_by(2)
        {
            *expected.entry(name.replace("??", "[unknown]")).or_default() += 1;
        }
        assert!(expected.len() > 500);
        assert_eq!(
            scratch.json(&format!("profctl classify {classify} --json -e app trace")),
            json!(expected)
        );
    }
}

#[test]
fn a_bad_line_is_named_by_its_number() {
    let scratch = scratch!();
    scratch.sh("gcc -O2 -g chain.c -o app");
    for bad in ["0x", "12g4", "10 20", "-1", "10000000000000000"] {
        let script =
            format!("{{ seq 30000; echo; echo '{bad}'; }} > trace; profctl classify -e app trace");
        scratch.fail(&script).says("line 30002 ").says(bad);
    }
    scratch
        .fail("echo 10 | iconv -t UTF-16 | profctl classify -e app")
        .says("line 1 ")
        .says("UTF-8");
    for length in [5000, 100_000] {
        let script = format!("printf '1\\n%{length}s\\n' z > trace; profctl classify -e app trace");
        scratch.fail(&script).says("line 2 ");
    }
    scratch.fail("profctl classify -e app /dev/zero").says("line 1 ");
    scratch.fail("profctl classify -e app absent").says("cannot open absent");
}

#[test]
fn a_trace_that_misses_the_binary_gets_a_hint() {
    let scratch = scratch!();
    scratch.sh("gcc -O2 -g chain.c -o app");
    scratch.succeed("echo 555555555140 | profctl classify -e app").says("load address");
}
