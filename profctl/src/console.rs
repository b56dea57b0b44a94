//! Results to stdout, remarks to stderr.

use std::{
    borrow::Cow,
    fmt::Display,
    io::{self, Write},
    process::ExitCode,
};

use anyhow::{Context, Result};
use parking_lot::{Mutex, MutexGuard};
use profd_profile::printable;
use profd_query::ErrorKind;

const ERASE_LINE: &str = "\r\x1b[K";

/// Whether the cursor stands at the end of a progress line.
static IS_PROGRESS_SHOWN: Mutex<bool> = Mutex::new(false);

/// Erases the progress line, and keeps it away until the guard is dropped.
pub(crate) fn pause_progress() -> MutexGuard<'static, bool> {
    let mut is_shown = IS_PROGRESS_SHOWN.lock();
    if std::mem::take(&mut *is_shown) {
        let _ = write!(io::stderr(), "{ERASE_LINE}");
    }
    is_shown
}

/// A command line that cannot be carried out as written.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct UsageError(pub(crate) String);

/// A result was delivered, but a part of it is missing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct PartialResult(pub(crate) String);

/// A comparison found more growth than was allowed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Regression(pub(crate) String);

pub(crate) fn exit_code(error: &anyhow::Error) -> ExitCode {
    let is_invalid = |it: &profd_query::Error| it.kind == ErrorKind::Invalid;
    ExitCode::from(match error {
        _ if error.is::<UsageError>() || error.downcast_ref().is_some_and(is_invalid) => 2,
        _ if error.is::<PartialResult>() => 3,
        _ if error.is::<Regression>() => 4,
        _ => 1,
    })
}

/// Reads `5` or `5%`.
pub(crate) fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    number.filter(|it| (0.0..f64::INFINITY).contains(it)).ok_or("expected a percentage such as 5")
}

/// Writes a result. Unlike `print!`, it does not panic on a closed pipe.
pub(crate) fn print(result: impl AsRef<[u8]>) -> Result<()> {
    let _paused = pause_progress();
    let mut stdout = io::stdout().lock();
    stdout
        .write_all(result.as_ref())
        .and_then(|()| stdout.flush())
        .context("cannot write to stdout")
}

/// Whether the reader of our output has gone, which is no failure.
pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

pub(crate) fn print_json(value: &serde_json::Value) -> Result<()> {
    let mut text = Vec::new();
    write_json(&mut text, value)?;
    print(text)
}

pub(crate) fn write_json(out: &mut impl Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(Escaping(&mut *out), value)?;
    writeln!(out)
}

/// JSON itself escapes only the first 32 control characters, and a terminal obeys more.
struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    /// `serde_json` never cuts a character in two.
    fn write(&mut self, json: &[u8]) -> io::Result<usize> {
        if json.iter().all(|&byte| byte <= b'~') {
            return self.0.write(json);
        }
        for character in String::from_utf8_lossy(json).chars() {
            match printable(character.encode_utf8(&mut [0; 4])) {
                Cow::Owned(_) => write!(self.0, "\\u{:04x}", u32::from(character))?,
                Cow::Borrowed(harmless) => self.0.write_all(harmless.as_bytes())?,
            }
        }
        Ok(json.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Tells the user something, which may quote untrusted text.
pub(crate) fn note(message: impl Display) {
    let _paused = pause_progress();
    for line in message.to_string().lines() {
        let _ = writeln!(io::stderr(), "{}", printable(line));
    }
}

pub(crate) fn error(error: &anyhow::Error) {
    note(format_args!("error: {}", printable(&format!("{error:#}"))));
}

pub(crate) fn warn(message: impl Display) {
    note(format_args!("warning: {}", printable(&message.to_string())));
}

/// `part` as a percentage of `whole`; 0 of nothing.
pub(crate) fn percent(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { 100.0 * part as f64 / whole as f64 }
}

/// The first few items, and how many more there are.
pub(crate) fn some_of<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(5).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
