//! Carries messages from other threads to the sampling thread, and wakes it.

use std::{
    io::{self, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use tokio::sync::mpsc;

use super::requests::Request;

const QUEUED_REQUESTS: usize = 64;

/// What has come since the last round.
#[derive(Default)]
pub(super) struct Messages {
    pub requests: Vec<Request>,
    /// Whether pending samples may be able to go on.
    pub has_progress: bool,
    pub should_stop: bool,
}

pub(super) struct Waker {
    socket: UnixStream,
    has_progress: AtomicBool,
    should_stop: AtomicBool,
}

impl Waker {
    pub(super) fn wake(&self) {
        // A socket that is full wakes the thread all the same.
        (&self.socket).write_all(&[0]).ok();
    }

    pub(super) fn report_progress(&self) {
        self.has_progress.store(true, SeqCst);
        self.wake();
    }

    pub(super) fn stop(&self) {
        self.should_stop.store(true, SeqCst);
        self.wake();
    }
}

/// The sampling thread's end.
pub(super) struct Inbox {
    socket: UnixStream,
    pub waker: Arc<Waker>,
    requests: mpsc::Receiver<Request>,
}

impl Inbox {
    pub(super) fn new() -> io::Result<(Self, mpsc::Sender<Request>)> {
        let (socket, other) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        other.set_nonblocking(true)?;
        let waker = Waker { socket: other, has_progress: false.into(), should_stop: false.into() };
        let (sender, requests) = mpsc::channel(QUEUED_REQUESTS);
        Ok((Self { socket, waker: waker.into(), requests }, sender))
    }

    /// Readable from a wakeup until [`Self::acknowledge`].
    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    pub(super) fn acknowledge(&self) {
        io::copy(&mut &self.socket, &mut io::sink()).ok();
    }

    pub(super) fn take(&mut self) -> Messages {
        Messages {
            should_stop: self.waker.should_stop.load(SeqCst) || self.requests.is_closed(),
            has_progress: self.waker.has_progress.swap(false, SeqCst),
            requests: std::iter::from_fn(|| self.requests.try_recv().ok())
                .take(QUEUED_REQUESTS)
                .collect(),
        }
    }
}
