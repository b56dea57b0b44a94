//! A client's connection, which fails once it has been evicted.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tonic::transport::server::Connected;

use super::{authority::Frames, clients::Client};
use crate::Socket;

pub(super) struct Connection {
    pub socket: Box<dyn Socket>,
    /// Only for gRPC on a Unix socket.
    pub frames: Option<Frames>,
    pub client: Arc<Client>,
}

impl Connection {
    fn socket(&mut self, context: &Context) -> io::Result<Pin<&mut dyn Socket>> {
        if self.client.is_evicted(context) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok(Pin::new(&mut *self.socket))
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(self.socket(context)?.poll_read(context, buffer))?;
        if let Some(frames) = &mut self.frames {
            buffer.filled_mut()[before..].iter_mut().for_each(|byte| frames.sanitize(byte));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.socket(context)?.poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.socket(context)?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.socket(context)?.poll_shutdown(context)
    }
}

impl Connected for Connection {
    type ConnectInfo = Arc<Client>;

    fn connect_info(&self) -> Arc<Client> {
        self.client.clone()
    }
}
