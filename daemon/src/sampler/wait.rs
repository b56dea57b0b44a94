//! The sleep between two drains, which all samplers share.

use std::{os::fd::BorrowedFd, thread, time::Duration};

use rustix::event::{PollFd, PollFlags, poll};

use crate::clock::Timestamp;

/// Drains are at least this far apart, however often the thread is woken.
pub(super) const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);

/// What ended a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Woken {
    /// The caller's descriptor is readable.
    ByWaker,
    BySampler,
}

/// Returns once either descriptor is readable, or at `deadline`.
pub(super) fn wait_for(
    events: BorrowedFd,
    waker: BorrowedFd,
    deadline: Timestamp,
    last_drain: Timestamp,
) -> Woken {
    let earliest = last_drain + SHORTEST_INTERVAL;
    let mut sources = [waker, events].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let timeout = deadline.max(earliest).since(Timestamp::now());
    // An interrupted wait only makes the next drain early.
    poll(&mut sources, timeout.try_into().ok().as_ref()).ok();
    // Last, since it has mostly passed by now, and then costs no second wakeup.
    thread::sleep(earliest.since(Timestamp::now()));
    if sources[0].revents().is_empty() { Woken::BySampler } else { Woken::ByWaker }
}
