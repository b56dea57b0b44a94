//! kdebug has no descriptor to poll, so a thread waits in the kernel and then makes one readable.

use std::{
    io::{self, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use super::xnu::{Kdebug, Operand, Xnu};

/// Processes are best read while they live, so it notifies this often even if the buffer is not half full.
const LONGEST_WAIT_MILLISECONDS: u16 = 200;

pub(super) struct Notifier {
    socket: UnixStream,
    thread: Option<JoinHandle<()>>,
}

impl Notifier {
    pub(super) fn start(xnu: Arc<dyn Xnu>) -> io::Result<Self> {
        let (socket, mut theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let notify = move || {
            loop {
                let timeout = Operand::Milliseconds(LONGEST_WAIT_MILLISECONDS.into());
                if xnu.kdebug(Kdebug::Wait, timeout).is_err() {
                    thread::sleep(Duration::from_millis(LONGEST_WAIT_MILLISECONDS.into()));
                }
                if theirs.write_all(&[0]).and_then(|()| theirs.read_exact(&mut [0])).is_err() {
                    return;
                }
            }
        };
        let thread = thread::Builder::new().name("kdebug".into()).spawn(notify)?;
        Ok(Self { socket, thread: Some(thread) })
    }

    /// The buffer has been emptied, so the thread may wait again.
    pub(super) fn rearm(&self) {
        if (&self.socket).read_exact(&mut [0]).is_ok() {
            (&self.socket).write_all(&[0]).ok();
        }
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Notifier {
    /// Even a wait claims ktrace, so none may begin after it has been handed back.
    fn drop(&mut self) {
        self.socket.shutdown(std::net::Shutdown::Both).ok();
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}
