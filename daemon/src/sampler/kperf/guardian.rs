//! Hands ktrace back for a sampler that was killed. The kernel would go on sampling for nobody.

use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    thread,
    time::Duration,
};

use super::{session, xnu::Xnu};

const TRIES: u32 = 20;
const PAUSE: Duration = Duration::from_millis(50);

/// The sampler's end of the socket, which closes however its process ends.
pub(super) struct Guardian(UnixStream);

impl Guardian {
    pub(super) fn start(xnu: &dyn Xnu) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        xnu.start_guardian(theirs)?;
        Ok(Self(ours))
    }

    pub(super) fn dismiss(&self) {
        (&self.0).write_all(&[0]).ok();
    }
}

/// The whole of the guardian's process.
pub(super) fn guard(xnu: &dyn Xnu, mut socket: impl Read) {
    if socket.read_exact(&mut [0]).is_ok() {
        return;
    }
    // ktrace is its owner's until that has quite gone.
    for _ in 0..TRIES {
        if session::reset(xnu).is_ok() {
            return;
        }
        thread::sleep(PAUSE);
    }
}
