//! Each model of thread-local storage, in a real process.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use profd_unwind::Cursor;
use zerocopy::FromZeros;

use super::ThreadLocal;
use crate::{InterpreterReader, Memory, Symbol, headers::output, interpreter::Interpreter};

/// Without `library`, the variable is in the program.
fn values(compiler: &str, library: Option<&str>) -> [Option<u64>; 2] {
    let scratch = tempfile::tempdir().unwrap();
    fs::write(scratch.path().join("main.c"), include_str!("main.c")).unwrap();
    fs::write(scratch.path().join("variable.c"), include_str!("variable.c")).unwrap();
    let build = match library {
        Some(flags) => {
            format!("-shared -fPIC {flags} variable.c -o variable.so && {compiler} main.c")
        }
        None => "-DVISIBILITY= -rdynamic variable.c main.c".into(),
    };
    output(
        Command::new("sh").args(["-c", &format!("{compiler} -O2 {build}")]).current_dir(&scratch),
    );
    let mut command = Command::new(scratch.path().join("a.out"));
    command.args(library.map(|_| scratch.path().join("variable.so")));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let addresses: Vec<u64> = line.split(' ').map(|it| it.parse().unwrap()).collect();
    let memory: &dyn Memory = &File::open(format!("/proc/{}/mem", child.id())).unwrap();
    let mut reader = InterpreterReader::new(memory, Interpreter::new_zeroed(), 0);
    reader.frames(Cursor::new_zeroed(), addresses[0]);
    let values = [addresses[1], addresses[2]].map(|address| {
        let function =
            Symbol { address, contents: memory.bytes(address, 48)?, ..Symbol::default() };
        Some(ThreadLocal::read_by(&function)?.read(&mut reader))
    });
    child.wait().unwrap();
    values
}

fn assert_models(compiler: &str, more: &[&str]) {
    let libraries = ["-DVISIBILITY=", "-DVISIBILITY=static", "-DVISIBILITY= -mtls-dialect=gnu2"];
    for library in libraries.iter().chain(more).copied().map(Some).chain([None]) {
        assert_eq!(values(compiler, library), [Some(4242); 2], "{library:?}");
    }
}

#[test]
fn under_glibc() {
    assert_models("gcc", &["-DVISIBILITY= -ftls-model=initial-exec"]);
}

#[test]
fn under_musl() {
    assert_models("musl-gcc", &[]);
}
