//! Reports a test that cannot run here. The tests of other crates include this file by its path.

use std::{
    env,
    fs::File,
    io::{self, Write},
    thread,
};

/// Appends the running test and the reason to the file `$PROFD_SKIPPED`, which `make` lists at its
/// end, or else prints them. Under `CI=true` the test fails instead.
#[track_caller]
pub(crate) fn skip(reason: &str) {
    assert!(env::var("CI").as_deref() != Ok("true"), "cannot run: {reason}");
    let test = thread::current().name().unwrap_or("a test").to_owned();
    let reason = reason.replace(['\n', '\t'], " ");
    if let Some(path) = env::var_os("PROFD_SKIPPED") {
        // One write, so that the lines of parallel tests do not mix.
        let line = format!("{test}\t{reason}\n");
        File::options().append(true).open(path).unwrap().write_all(line.as_bytes()).unwrap();
    } else {
        // The test harness would hide `eprintln!`.
        writeln!(io::stderr(), "skipping {test}: {reason}").ok();
    }
}
