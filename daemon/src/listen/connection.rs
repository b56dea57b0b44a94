//! A client's connection, which holds one of a bounded number of places.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    sync::{OwnedSemaphorePermit, Semaphore},
};
use tokio_stream::{Stream, StreamExt};
use tonic::transport::server::Connected;

use super::authority::Frames;
use crate::problems::Problems;

/// For each listener.
const MAX_CONNECTIONS: usize = 256;

pub(super) struct Connection<Socket> {
    socket: Socket,
    frames: Frames,
    _place: OwnedSemaphorePermit,
}

/// Closes those for which there is no place.
pub(super) fn admit<Socket>(
    accepted: impl Stream<Item = io::Result<Socket>>,
    problems: Problems,
) -> impl Stream<Item = io::Result<Connection<Socket>>> {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    accepted.filter_map(move |socket| {
        let Ok(place) = places.clone().try_acquire_owned() else {
            problems.report(format!("clients were turned away, with {MAX_CONNECTIONS} connected"));
            return None;
        };
        Some(socket.map(|socket| Connection { socket, frames: Frames::new(), _place: place }))
    })
}

impl<Socket: AsyncRead + Unpin> AsyncRead for Connection<Socket> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
        buffer.filled_mut()[before..].iter_mut().for_each(|byte| self.frames.mend(byte));
        Poll::Ready(Ok(()))
    }
}

impl<Socket: AsyncWrite + Unpin> AsyncWrite for Connection<Socket> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

impl<Socket> Connected for Connection<Socket> {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}
