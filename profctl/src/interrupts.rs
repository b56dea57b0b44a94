//! Signals that ask a command to wind up.

use std::{
    io::{self, IsTerminal},
    sync::atomic::{AtomicI32, Ordering::SeqCst},
};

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

/// Runs `act`, and only then lets the signals that came meanwhile have their effect.
#[expect(unsafe_code, reason = "tokio cannot put a signal's earlier action back")]
pub(crate) fn deferred<T>(act: impl FnOnce() -> T) -> T {
    static RECEIVED: AtomicI32 = AtomicI32::new(0);
    extern "C" fn remember(signal: libc::c_int) {
        RECEIVED.store(signal, SeqCst);
    }
    let exchange = |signal, new: &libc::sigaction| {
        let mut old = *new;
        // SAFETY: both point to whole actions. The handler is `remember`, which only stores to an
        // atomic, or the one that was there before.
        unsafe { libc::sigaction(signal, new, &raw mut old) };
        (signal, old)
    };
    // SAFETY: all zeros is an action with no handler, no flag and an empty mask.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    action.sa_sigaction = remember as extern "C" fn(libc::c_int) as libc::sighandler_t;
    action.sa_flags = libc::SA_RESTART;
    let earlier = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP].map(|it| exchange(it, &action));
    let outcome = act();
    for (signal, action) in earlier {
        exchange(signal, &action);
    }
    if let Some(signal) = Signal::from_named_raw(RECEIVED.swap(0, SeqCst)) {
        let _ = rustix::process::kill_process(rustix::process::getpid(), signal);
    }
    outcome
}
