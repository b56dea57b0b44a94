//! `profctl symbolize` as a stand-in for `addr2line`.

use std::{
    io::{BufRead, BufReader, Write},
    process::Stdio,
};

use crate::scratch::{NO_NAME, scratch, whole_chain};

#[test]
fn every_combination_of_flags_prints_what_addr2line_prints() {
    let scratch = scratch!("g++", "addr2line");
    for class in ["-m64", "-m32"] {
        scratch.sh(&format!("echo 'int twice(int x) {{ return 2 * x; }}' > twice.cc; gcc {class} -O2 -g chain.c twice.cc"));
        let [mark, twice] = ["mark", "_Z5twicei"].map(|name| scratch.address("a.out", name));
        let answers = |program: &str| {
            scratch.sh(&format!("
                for flags in {{,a}}{{,f}}{{,i}}{{,C}}{{,p}}{{,s}}; do
                    echo flags: $flags
                    {program} ${{flags:+-$flags}} {mark:#x} {twice:X} 0 ffffff
                done
                echo {mark:x} | {program} --exe=a.out --addresses --functions --inlines --demangle --pretty-print --basenames"))
        };
        assert_eq!(answers("profctl symbolize"), answers("addr2line"));
    }
}

#[test]
fn a_coprocess_gets_each_answer_before_it_asks_again() {
    let scratch = scratch!();
    scratch.sh("gcc -O2 -g chain.c -o app");
    let mark = scratch.address("app", "mark");
    let mut command = scratch.command("exec timeout 60 profctl symbolize -fipsC -e app");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
    for (question, expected) in [
        (format!("{mark:x}\n"), whole_chain()),
        // perf follows each address with a comma.
        (format!("{mark:016x}\n,\n"), whole_chain() + NO_NAME),
        ("\n".into(), NO_NAME.into()),
        // Half of the next question does not hold back the answer to this one.
        ("0\r\n0X".into(), NO_NAME.into()),
        (format!("{mark:X}\r\n"), whole_chain()),
    ] {
        input.write_all(question.as_bytes()).unwrap();
        let mut answer = String::new();
        for _ in expected.lines() {
            output.read_line(&mut answer).unwrap();
        }
        assert_eq!(answer, expected, "{question:?}");
    }
    drop(input);
    assert!(child.wait().unwrap().success());
}

#[test]
fn what_is_no_address_gets_an_answer_and_a_warning() {
    let scratch = scratch!();
    scratch.sh("gcc -O2 -g chain.c -o app");
    let run = scratch.succeed("profctl symbolize -e app nonsense 10000000000000000");
    assert_eq!(run.says("\"nonsense\"").stdout, "??:0\n??:0\n");
    scratch.fail("profctl symbolize -e app < /dev/zero").says("one address a line");
}

#[test]
fn a_closed_pipe_ends_each_command_quietly() {
    let scratch = scratch!();
    scratch.sh("gcc -O2 -g -static chain.c -o app; seq 400000 500000 > trace");
    for command in [
        "symbolize -afe app < trace",
        "inspect app",
        "inspect app --json",
        "inspect app --scopes",
        "classify -e app trace",
    ] {
        assert_eq!(scratch.succeed(&format!("profctl {command} | true")).stderr, "");
    }
}

#[test]
fn a_full_disk_is_an_error() {
    let scratch = scratch!();
    scratch.sh("gcc -O2 -g chain.c -o app");
    for command in ["symbolize -e app 0", "inspect app", "classify -e app", "cache list"] {
        scratch.fail(&format!("profctl {command} > /dev/full")).says("No space left");
    }
}
