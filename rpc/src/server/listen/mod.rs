//! The sockets that a server answers on.

mod acceptor;
mod access;
mod address;
mod authority;
mod clients;
mod connection;
mod peer;
mod unix;

use std::{io, sync::Arc, time::Duration};

use anyhow::{Result, anyhow, bail};
use rustls::ServerConfig;
use tokio::net::{TcpListener, UnixListener};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{service::Routes, transport::Server};

pub use self::address::Address;
use self::{acceptor::Acceptor, access::Policy, unix::SocketFile};
use crate::{
    problems::Problems,
    tls::{self, Renewing, TlsFiles},
};

const CALLS_FOR_EACH_CONNECTION: u32 = 64;
/// A client that has vanished gives up its place after two of these.
const PING_INTERVAL: Duration = Duration::from_mins(1);

/// What a listener speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Grpc,
    Http,
}

/// Whom the TCP listeners admit.
#[derive(Clone)]
pub struct Protection {
    tls: Option<Arc<Renewing<ServerConfig>>>,
    admission: Admission,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Admission {
    /// Those with a certificate from the clients' CA.
    Certificate,
    /// The local users whom a Unix socket admits.
    User,
    Anyone,
}

impl Protection {
    /// Fails if one of `addresses` would be open to the network, and `may_be_open` is not set.
    pub fn new<'a>(
        files: &TlsFiles,
        may_be_open: bool,
        addresses: impl IntoIterator<Item = &'a Address>,
    ) -> Result<Self> {
        let admission = match (&files.certificate, &files.authorities) {
            (Some(_), Some(_)) => Admission::Certificate,
            _ if may_be_open => Admission::Anyone,
            _ => Admission::User,
        };
        for address in addresses {
            if let Address::Tcp(address) = address
                && !address.ip().to_canonical().is_loopback()
                && admission == Admission::User
            {
                bail!(
                    "{address} is not a loopback address, so anyone could read the profiles; give --tls-cert, --tls-key and --tls-client-ca, or else --insecure"
                );
            }
        }
        Ok(Self { tls: tls::server(files)?, admission })
    }
}

/// A bound socket.
pub struct Listener {
    socket: Bound,
    protocol: Protocol,
}

enum Bound {
    Unix(UnixListener, SocketFile),
    Tcp(TcpListener),
}

impl Listener {
    /// Its error says what to do.
    pub async fn bind(address: &Address, protocol: Protocol) -> Result<Self> {
        let bound = match address {
            Address::Unix(path) => unix::bind(path).map(|(socket, file)| Bound::Unix(socket, file)),
            Address::Tcp(address) => {
                TcpListener::bind(address).await.map(Bound::Tcp).map_err(Into::into)
            }
        };
        let flag = if protocol == Protocol::Http { "--http-listen" } else { "--listen" };
        let socket = bound.map_err(|error| match error.downcast_ref().map(io::Error::kind) {
            Some(io::ErrorKind::AddrInUse) => {
                anyhow!("{address} is in use, probably by another profd; stop that one, or choose another {flag}")
            }
            Some(io::ErrorKind::PermissionDenied) => {
                anyhow!("permission denied on {address}; run it with sudo, or choose another {flag}")
            }
            _ => anyhow!("cannot listen on {address}: {error:#}; choose another {flag}"),
        })?;
        Ok(Self { socket, protocol })
    }

    /// With the port that the system chose, if it was asked to.
    pub fn address(&self) -> io::Result<Address> {
        match &self.socket {
            Bound::Unix(_, file) => Ok(Address::Unix(file.0.clone())),
            Bound::Tcp(listener) => listener.local_addr().map(Address::Tcp),
        }
    }

    /// Once `shutdown` is ready, finishes the calls under way.
    pub async fn serve(
        mut self,
        routes: Routes,
        Protection { tls, admission }: Protection,
        problems: Problems,
        shutdown: impl Future<Output = ()>,
    ) -> Result<()> {
        let is_loopback =
            matches!(self.address()?, Address::Tcp(it) if it.ip().to_canonical().is_loopback());
        let is_plain_loopback = is_loopback && admission != Admission::Certificate;
        let policy = Policy::new(self.protocol, admission == Admission::User, is_plain_loopback);
        let (acceptor, admitted) = Acceptor::new(problems.clone());
        let serving = Server::builder()
            .accept_http1(self.protocol == Protocol::Http)
            .max_concurrent_streams(CALLS_FOR_EACH_CONNECTION)
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PING_INTERVAL))
            .add_routes(policy.apply(routes))
            .serve_with_incoming_shutdown(
                ReceiverStream::new(admitted).map(io::Result::Ok),
                shutdown,
            );
        let accepting = async {
            match &mut self.socket {
                Bound::Unix(listener, file) => loop {
                    *listener = tokio::select! {
                        never = acceptor.open_to_unix(listener, self.protocol) => match never {},
                        new = file.rebind_once_deleted(&problems) => new,
                    };
                },
                Bound::Tcp(listener) => acceptor.open_to_tcp(listener, tls.as_deref()).await,
            }
        };
        tokio::select! {
            served = serving => Ok(served?),
            never = accepting => match never {},
        }
    }
}
