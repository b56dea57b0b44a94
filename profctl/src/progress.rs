//! Saying on stderr that something long is under way.

use std::{
    env,
    io::{self, IsTerminal, Write},
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use crate::{console, table};

const REDRAW: Duration = Duration::from_millis(500);
/// A log gets one line, and only about work that takes this long.
const WORTH_LOGGING: Duration = Duration::from_secs(3);

/// Counts the seconds until it is dropped. Work that ends soon shows nothing.
pub(crate) struct Progress(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Progress {
    pub(crate) fn start(activity: String) -> Self {
        if can_redraw() {
            return Self::on_terminal(activity, None);
        }
        Self::spawn(WORTH_LOGGING, move |elapsed| {
            if elapsed < 2 * WORTH_LOGGING {
                console::note(format_args!("{activity}..."));
            }
        })
    }

    /// For work that has been announced already.
    pub(crate) fn on_terminal(activity: String, planned: Option<Duration>) -> Self {
        if !can_redraw() {
            return Self(None);
        }
        Self::spawn(REDRAW, move |elapsed| {
            let planned = planned.map(|it| format!(" of {}", crate::time::show_duration(it)));
            let line =
                format!("{activity}... {}s{}", elapsed.as_secs(), planned.unwrap_or_default());
            // A line that wraps cannot be erased.
            let columns = ratatui::crossterm::terminal::size().map_or(80, |(columns, _)| columns);
            let mut is_shown = console::pause_progress();
            let _ = write!(io::stderr(), "{}", table::cut(&line, usize::from(columns.max(20)) - 1));
            *is_shown = true;
        })
    }

    fn spawn(interval: Duration, tick: impl Fn(Duration) + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        let start = Instant::now();
        let thread = thread::Builder::new().spawn(move || {
            while receiver.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                tick(start.elapsed());
            }
        });
        Self(thread.ok().map(|thread| (sender, thread)))
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            let _ = thread.join();
            drop(console::pause_progress());
        }
    }
}

fn can_redraw() -> bool {
    io::stderr().is_terminal() && env::var_os("TERM").is_none_or(|term| term != "dumb")
}
