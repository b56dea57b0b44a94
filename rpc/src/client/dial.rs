//! Opening connections.

use std::{io, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::{
    io::AsyncBufReadExt,
    net::{TcpStream, UnixStream},
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tonic::transport::Endpoint;

use super::{
    calls::{Client, root_cause},
    resolve::{Host, Route},
};
use crate::{
    Socket,
    problems::Problems,
    tls::{self, Renewing, TlsFiles},
};

/// What each of thousands of hosts may send ahead.
const SMALL_WINDOW_BYTES: u32 = 128 << 10;
const PING_INTERVAL: Duration = Duration::from_secs(20);
/// A proxy may wait for the client to speak first.
const GREETING_TIME: Duration = Duration::from_secs(1);

/// Nothing listens at an address.
#[derive(Debug, thiserror::Error)]
#[error(
    "no daemon is running at {0}; start one with `sudo profd{flag}`, or name another with --target",
    flag = if .0.starts_with("unix:") { "" } else { " --listen HOST:PORT" }
)]
pub struct NoDaemon(String);

/// How hosts are reached.
#[derive(Clone)]
pub struct Dialer {
    tls: Option<Arc<Renewing<ClientConfig>>>,
    /// How long a server may take to respond.
    pub timeout: Duration,
    problems: Problems,
    window_bytes: Option<u32>,
}

impl Dialer {
    /// TCP is plain unless one of the files is named.
    pub fn new(files: &TlsFiles, timeout: Duration, problems: Problems) -> Result<Self> {
        Ok(Self { tls: tls::client(files)?, timeout, problems, window_bytes: None })
    }

    /// Each connection then takes less memory, and is slower over a long distance.
    #[must_use]
    pub fn for_many(self) -> Self {
        Self { window_bytes: Some(SMALL_WINDOW_BYTES), ..self }
    }

    /// The client connects again by itself after it has lost the connection.
    pub async fn connect(&self, host: &Host) -> Result<Client> {
        let (dialer, route) = (self.clone(), host.route.clone());
        let connector = tower::service_fn(move |_| dialer.clone().open(route.clone()));
        let endpoint = Endpoint::from_static("http://profd")
            .initial_stream_window_size(self.window_bytes)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(self.timeout.max(PING_INTERVAL));
        let connected = timeout(self.timeout, endpoint.connect_with_connector(connector)).await;
        let channel = (connected.map_err(io::Error::from))
            .and_then(|connected| connected.map_err(|error| root_cause(&error)))
            .map_err(|cause| explain(&host.name, &cause))?;
        let mut client = Client::new(channel, format!("profd at {}", host.name), self.timeout);
        client.is_plain_tcp = self.tls.is_none() && matches!(host.route, Route::Network { .. });
        Ok(client)
    }

    async fn open(self, route: Route) -> io::Result<TokioIo<Box<dyn Socket>>> {
        let socket: Box<dyn Socket> = match route {
            Route::Unresolved(reason) => return Err(io::Error::other(reason)),
            Route::Socket(path) => Box::new(UnixStream::connect(path).await?),
            Route::Network { server_name, addresses } => {
                let socket = TcpStream::connect(&addresses[..]).await?;
                socket.set_nodelay(true)?;
                match &self.tls {
                    Some(tls) => secure(socket, tls.current(&self.problems), server_name).await?,
                    None => Box::new(socket),
                }
            }
        };
        Ok(TokioIo::new(socket))
    }
}

async fn secure(
    socket: TcpStream,
    config: Arc<ClientConfig>,
    server_name: String,
) -> io::Result<Box<dyn Socket>> {
    let server_name = ServerName::try_from(server_name).map_err(io::Error::other)?;
    let shaken = async {
        let mut socket = TlsConnector::from(config).connect(server_name, socket).await?;
        // In TLS 1.3, a refusal of the client's certificate comes only after the handshake.
        timeout(GREETING_TIME, socket.fill_buf()).await.unwrap_or(Ok(&[]))?;
        io::Result::Ok(socket)
    };
    match shaken.await {
        Ok(socket) => Ok(Box::new(socket)),
        Err(error) => Err(io::Error::new(io::ErrorKind::InvalidData, explain_tls(&error))),
    }
}

fn explain_tls(error: &io::Error) -> String {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::AlertReceived(rustls::AlertDescription::CertificateRequired)) => {
            "it demands a client certificate; give one, and its key".to_owned()
        }
        Some(rustls::Error::AlertReceived(alert)) => {
            format!("it refused the client certificate ({alert:?}); give a valid one from its CA")
        }
        Some(rustls::Error::InvalidCertificate(flaw)) => {
            format!("its certificate is not valid ({flaw}); check the CA, and the name in it")
        }
        _ => format!("the TLS handshake failed ({error}); check that it serves TLS"),
    }
}

fn explain(target: &str, cause: &io::Error) -> anyhow::Error {
    match cause.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
            NoDaemon(target.to_owned()).into()
        }
        io::ErrorKind::PermissionDenied if cfg!(target_os = "macos") => {
            anyhow!("permission denied on {target}; run this under sudo")
        }
        io::ErrorKind::PermissionDenied => {
            anyhow!(
                "permission denied on {target}; run this under sudo, or join the group profd (`sudo usermod -aG profd $USER`) and log in again"
            )
        }
        io::ErrorKind::TimedOut => {
            anyhow!("{target} did not answer in time; check --target, or raise --timeout")
        }
        io::ErrorKind::InvalidData => anyhow!("cannot connect to {target}: {cause}"),
        _ => anyhow!("cannot connect to {target}: {cause}; check --target"),
    }
}
