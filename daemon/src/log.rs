//! The log on stderr: with times on a terminal, and with priorities in the journal.

use std::{env, fmt, io, io::IsTerminal};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    registry::LookupSpan,
};

pub(crate) fn start() {
    // A log that has been closed is no reason to stop sampling.
    let log = tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false);
    if is_journal() {
        log.event_format(Journal).init();
    } else if io::stderr().is_terminal() {
        log.with_target(false).init();
    } else {
        log.with_target(false).without_time().init();
    }
}

/// Says why the daemon ends.
pub(crate) fn fatal_error(error: &anyhow::Error) {
    eprintln!("{}{error:#}", if is_journal() { priority(Level::ERROR) } else { "error: " });
}

/// The variable alone may have been inherited from a service whose stderr was another.
fn is_journal() -> bool {
    let stream = rustix::fs::fstat(io::stderr()).map(|it| format!("{}:{}", it.st_dev, it.st_ino));
    stream.is_ok_and(|stream| env::var("JOURNAL_STREAM") == Ok(stream))
}

fn priority(level: Level) -> &'static str {
    match level {
        Level::ERROR => "<3>",
        Level::WARN => "<4>",
        _ => "<6>",
    }
}

struct Journal;

impl<S, N> FormatEvent<S, N> for Journal
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<S, N>,
        mut writer: Writer,
        event: &Event,
    ) -> fmt::Result {
        writer.write_str(priority(*event.metadata().level()))?;
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}
