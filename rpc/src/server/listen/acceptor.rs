//! Lets clients in, up to a limit.

use std::{collections::VecDeque, convert::Infallible, io, sync::Arc, time::Duration};

use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, TcpStream, UnixListener},
    sync::mpsc,
    task::JoinHandle,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{
    Protocol,
    authority::Frames,
    clients::{Clients, MAX_CONNECTIONS},
    connection::Connection,
    peer::Ends,
};
use crate::{Socket, problems::Problems, tls::Renewing};

const MAX_HANDSHAKES: usize = 256;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(super) struct Acceptor {
    clients: Arc<Clients>,
    admitted: mpsc::Sender<Connection>,
    problems: Problems,
}

impl Acceptor {
    pub(super) fn new(problems: Problems) -> (Self, mpsc::Receiver<Connection>) {
        let (admitted, inside) = mpsc::channel(MAX_CONNECTIONS);
        (Self { clients: Arc::default(), admitted, problems }, inside)
    }

    pub(super) async fn open_to_unix(
        &self,
        listener: &UnixListener,
        protocol: Protocol,
    ) -> Infallible {
        loop {
            if let Some((socket, _)) = self.tolerate(listener.accept().await).await {
                self.admit(socket, None, (protocol == Protocol::Grpc).then(Frames::new));
            }
        }
    }

    /// Unauthenticated connections do not count towards the limit, and the oldest handshake is
    /// dropped for a new one, so that they cannot lock out clients that have a certificate.
    pub(super) async fn open_to_tcp(
        &self,
        listener: &TcpListener,
        tls: Option<&Renewing<ServerConfig>>,
    ) -> Infallible {
        let mut handshakes = VecDeque::<JoinHandle<_>>::new();
        loop {
            let Some((socket, peer)) = self.tolerate(listener.accept().await).await else {
                continue;
            };
            let Ok(local) = socket.local_addr() else { continue };
            let ends = Ends { local, peer };
            socket.set_nodelay(true).ok();
            rustix::net::sockopt::set_socket_keepalive(&socket, true).ok();
            let Some(tls) = tls else {
                self.admit(socket, Some(ends), None);
                continue;
            };
            handshakes.retain(|handshake| !handshake.is_finished());
            if handshakes.len() >= MAX_HANDSHAKES
                && let Some(oldest) = handshakes.pop_front()
            {
                oldest.abort();
            }
            let handshake =
                self.clone().shake_hands(socket, ends, tls.current(&self.problems).into());
            handshakes.push_back(tokio::spawn(timeout(HANDSHAKE_TIME, handshake)));
        }
    }

    async fn shake_hands(self, socket: TcpStream, ends: Ends, acceptor: TlsAcceptor) {
        match acceptor.accept(socket).into_fallible().await {
            Ok(socket) => self.admit(socket, Some(ends), None),
            Err((error, mut socket)) => {
                match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                    Some(rustls::Error::InvalidCertificate(_)) => self.problems.report(
                        "a client was refused, since its certificate is expired, or not a client's from the CA",
                    ),
                    Some(rustls::Error::NoCertificatesPresented) => {
                        self.problems.report("a client was refused, since it had no certificate");
                    }
                    _ => {}
                }
                // Closing with bytes unread would reset the connection before the alert is read.
                tokio::io::AsyncWriteExt::shutdown(&mut socket).await.ok();
                tokio::io::copy(&mut socket, &mut tokio::io::sink()).await.ok();
            }
        }
    }

    fn admit(&self, socket: impl Socket + 'static, ends: Option<Ends>, frames: Option<Frames>) {
        match self.clients.add(ends) {
            Some(client) => {
                self.admitted.try_send(Connection { socket: Box::new(socket), frames, client }).ok();
            }
            None => self.problems.report(format!(
                "connections were refused, with {MAX_CONNECTIONS} connected and all of them in a call"
            )),
        }
    }

    /// Running out of descriptors passes.
    async fn tolerate<T>(&self, accepted: io::Result<T>) -> Option<T> {
        if let Err(error) = &accepted {
            self.problems.report(format!("a connection could not be accepted: {error}"));
            sleep(PAUSE_AFTER_FAILURE).await;
        }
        accepted.ok()
    }
}
