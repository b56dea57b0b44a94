//! Signals that ask a command to wind up.

use std::io::{self, IsTerminal};

use anyhow::Result;
use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

/// From its creation on, these signals no longer end the process.
pub(crate) struct Interrupts {
    interrupt: unix::Signal,
    terminate: unix::Signal,
    hang_up: Option<unix::Signal>,
}

impl Interrupts {
    pub(crate) fn catch() -> Result<Self> {
        // `nohup` takes the terminal away and ignores SIGHUP, which a handler would undo.
        let has_terminal = io::stdout().is_terminal() || io::stderr().is_terminal();
        Ok(Self {
            interrupt: unix::signal(SignalKind::interrupt())?,
            terminate: unix::signal(SignalKind::terminate())?,
            hang_up: has_terminal.then(|| unix::signal(SignalKind::hangup())).transpose()?,
        })
    }

    pub(crate) async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupt.recv() => Signal::INT,
            _ = self.terminate.recv() => Signal::TERM,
            Some(()) = async { self.hang_up.as_mut()?.recv().await } => Signal::HUP,
        }
    }
}
