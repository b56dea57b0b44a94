//! Messages between a worker and its parent: JSON behind its length, some with a file attached.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::want::Want;

const LONGEST_MESSAGE: u64 = 256 << 10;

/// What a worker is asked to do with its file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Job {
    Identify,
    Unwind,
    Index,
    /// An index from the symbol tables alone, for when the debug information ended a worker.
    IndexSymbols,
    /// The file is `/proc/kallsyms`.
    IndexKernel,
    Inspect,
    Repair,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Report<S> {
    /// Answered with any number of `Some(Offer)`, then `None`.
    Want(Want),
    /// `length` bytes follow.
    Done {
        summary: S,
        length: u64,
    },
    Refused(String),
}

/// A path at which something was found. Unless it was refused, the file follows.
#[derive(Serialize, Deserialize)]
pub(super) struct Offer {
    pub(super) path: String,
    pub(super) refusal: Option<String>,
}

pub(crate) struct Channel {
    pub(crate) socket: UnixStream,
    pub(super) deadline: Option<Instant>,
    /// The bytes of all messages so far.
    pub(super) received: usize,
    longest_message: u64,
}

impl Channel {
    pub(crate) fn new(socket: UnixStream) -> Self {
        Self { socket, deadline: None, received: 0, longest_message: LONGEST_MESSAGE }
    }

    /// To a process that parses no foreign file, whose messages may have any length.
    pub(crate) fn trusting(socket: UnixStream) -> Self {
        Self { longest_message: u64::MAX, ..Self::new(socket) }
    }

    pub(crate) fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let text = serde_json::to_vec(message)?;
        self.socket.write_all(&[&(text.len() as u64).to_le_bytes()[..], &text].concat())
    }

    pub(crate) fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut length = [0; 8];
        self.read_exact(&mut length)?;
        let mut text = Vec::new();
        let length = u64::from_le_bytes(length).min(self.longest_message);
        self.received += self.take(length).read_to_end(&mut text)?;
        Ok(serde_json::from_slice(&text)?)
    }

    pub(crate) fn send_file(&self, file: impl AsFd) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        let files = [file.as_fd()];
        control.push(SendAncillaryMessage::ScmRights(&files));
        net::sendmsg(&self.socket, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
        Ok(())
    }

    pub(crate) fn receive_file(&self) -> io::Result<File> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        net::recvmsg(
            &self.socket,
            &mut [IoSliceMut::new(&mut [0])],
            &mut control,
            RecvFlags::empty(),
        )?;
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next(),
            _ => None,
        });
        file.map(File::from).ok_or_else(|| io::Error::other("no file was attached"))
    }
}

impl Read for Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(deadline) = self.deadline {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            match self.socket.set_read_timeout(Some(left)) {
                // macOS refuses options once the peer has gone, and then a read cannot block.
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {}
                outcome => outcome?,
            }
        }
        self.socket.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_peer_that_has_gone_leaves_its_last_message_and_then_the_end_of_the_stream() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        Channel::new(theirs).send(&7).unwrap();
        let deadline = Some(Instant::now() + Duration::from_mins(10));
        let mut channel = Channel { deadline, ..Channel::new(ours) };
        assert_eq!(channel.receive::<u8>().unwrap(), 7);
        assert_eq!(channel.receive::<u8>().unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
