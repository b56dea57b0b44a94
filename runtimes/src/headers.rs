//! Checks tables of offsets against a runtime's real headers.

use std::{
    env,
    fmt::Write,
    path::{Path, PathBuf},
    process::Command,
};

#[path = "../../tests/src/skipped.rs"]
mod skipped;

/// A folder under `$PROFD_TOOLS`. `None`, with the reason printed, if it is not there.
pub(crate) fn installed(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os("PROFD_TOOLS").unwrap_or_default()).join(name);
    if !path.exists() {
        skipped::skip(&format!(
            "{name} is not under $PROFD_TOOLS; `make test` or `make matrix` installs it"
        ));
    }
    Some(path).filter(|path| path.exists())
}

pub(crate) fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Each expression is C. One of two parts is a structure and its field.
pub(crate) fn assert_values(prelude: &str, folders: &[&Path], values: &[(&str, u64)]) {
    let (scratch, mut source) = (tempfile::tempdir().unwrap(), prelude.to_owned());
    for (expression, value) in values {
        let function = if expression.contains(',') { "__builtin_offsetof" } else { "" };
        write!(source, "\n_Static_assert({function}({expression}) == {value}, \"{expression}\");")
            .unwrap();
    }
    // Some builds were configured with a C library that had it.
    std::fs::write(scratch.path().join("xlocale.h"), "").unwrap();
    std::fs::write(scratch.path().join("main.c"), source).unwrap();
    let folders = folders.iter().map(|it| format!("-I{}", it.display()));
    let arguments = ["-fsyntax-only", "-w", "-D_GNU_SOURCE", "-I.", "main.c"];
    output(Command::new("gcc").args(folders).args(arguments).current_dir(&scratch));
}
