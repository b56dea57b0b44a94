//! Walks the stacks of stopped programs.

mod arm64;
mod gdb;
mod process;
mod stepping;
mod witness;

use std::{
    path::{Path, PathBuf},
    process::Command,
};

fn programs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/unwind/programs")
}

/// Runs `compiler`, a command line that names its source, and gives the program's path.
fn build(directory: &Path, compiler: &str) -> PathBuf {
    let program = directory.join("program");
    let mut words = compiler.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).arg("-o").arg(&program).current_dir(programs());
    assert!(command.status().expect("the compiler is installed").success(), "{compiler}");
    program
}
