//! What the unit tests share.

use std::{env, io::Write};

/// Says why a test cannot run here, which in CI fails it.
pub(crate) fn skip<T>(reason: &str) -> Option<T> {
    assert!(env::var("CI").as_deref() != Ok("true"), "cannot run: {reason}");
    // The harness would swallow `eprintln!`.
    writeln!(std::io::stderr(), "skipping: {reason}").ok();
    None
}
