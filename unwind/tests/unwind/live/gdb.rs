//! Compares stacks with gdb's, in threads, signal handlers and large programs.

use std::{
    ffi::OsStr,
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
};

use profd_unwind::Stop;

use super::{
    build,
    process::{Process, REGISTERS},
    programs,
};

/// At each of `functions` in turn, gdb stops at the next `steps` instructions.
fn check(command: &[&OsStr], functions: &str, steps: u32) {
    let mut gdb = Command::new("gdb")
        .args(["-nx", "-q", "-batch", "-iex", "set debug-file-directory", "-x"])
        .arg(programs().join("stops.py"))
        .arg("--args")
        .args(command)
        .envs([("FUNCTIONS", functions), ("REGISTERS", &REGISTERS.join(" "))])
        .env("STEPS", steps.to_string())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("gdb is installed");
    let mut answers = gdb.stdin.take().unwrap();
    let (mut process, mut seen) = (None, 0);
    for line in BufReader::new(gdb.stdout.take().unwrap()).lines().map(Result::unwrap) {
        let Some(numbers) = line.strip_prefix("stack ") else { continue };
        let numbers: Vec<u64> = numbers.split(' ').map(|it| it.parse().unwrap()).collect();
        let (&[pid], rest) = numbers.split_first_chunk().unwrap();
        let (&registers, expected) = rest.split_first_chunk().unwrap();
        let process = process.get_or_insert_with(|| Process::open(pid.try_into().unwrap()));
        let (frames, stop) = process.walk(expected[0], registers);
        assert!(
            frames == expected && stop == Stop::Root,
            "{stop:?} after\n{}but gdb has\n{}",
            process.describe(&frames),
            process.describe(expected)
        );
        seen += 1;
        answers.write_all(b"\n").unwrap();
    }
    assert!(gdb.wait().unwrap().success());
    assert_eq!(seen, functions.split(' ').count() * steps as usize);
}

fn check_built(compiler: &str, functions: &str, steps: u32) {
    let directory = tempfile::tempdir().unwrap();
    check(&[build(directory.path(), compiler).as_ref()], functions, steps);
}

#[test]
fn nested_signal_handlers_in_a_thread() {
    check_built("gcc -O2 -pthread signals.c", "in_thread outer_handler inner_handler", 400);
}

#[test]
fn nested_signal_handlers_in_a_32_bit_thread() {
    check_built("gcc -m32 -O2 -pthread signals.c", "in_thread outer_handler inner_handler", 300);
}

#[test]
fn perl_sorts_and_matches() {
    let script = r#"@a = sort { $a <=> $b } map { $_ * 7 % 13 } 1..99; "@a" =~ /(\d+ )+12/; sprintf "%g", $&"#;
    let command = ["perl", "-e", script].map(OsStr::new);
    check(&command, "Perl_yyparse Perl_pp_sort Perl_regexec_flags perl_destruct", 500);
}
