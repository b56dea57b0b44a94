//! The sockets that the daemon answers on.

mod authority;
mod connection;

use std::{
    fmt,
    fs::{self, File, TryLockError},
    io,
    net::{SocketAddr, ToSocketAddrs},
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, Result, anyhow, bail};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};
use tokio::net::{TcpListener, UnixListener};
use tokio_stream::wrappers::UnixListenerStream;
use tonic::{
    service::Routes,
    transport::{Server, server::TcpIncoming},
};

use crate::problems::Problems;

/// Profiles show what everyone on the host runs, so only the owner and the group may connect.
const SOCKET_MODE: u32 = 0o660;
const SOCKET_GROUP: &str = "profd";
const BACKLOG: i32 = 128;
const CALLS_FOR_EACH_CONNECTION: u32 = 64;

#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum Address {
    Unix(PathBuf),
    Tcp(SocketAddr),
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Some(path) = text
            .strip_prefix("unix://")
            .or(text.strip_prefix("unix:"))
            .filter(|path| !path.is_empty())
        {
            return Ok(Self::Unix(path.into()));
        }
        let found = text.to_socket_addrs().ok().and_then(Iterator::min);
        match found.ok_or("expected unix:PATH or HOST:PORT, such as 127.0.0.1:7979")? {
            address if address.ip().is_loopback() => Ok(Self::Tcp(address)),
            _ => Err("profiles would travel unprotected beyond loopback; listen on 127.0.0.1 or a Unix socket".into()),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Tcp(address) => address.fmt(f),
        }
    }
}

pub(crate) enum Listener {
    Unix(UnixListener, SocketFile),
    Tcp(TcpListener),
}

/// Removes the socket when it is dropped.
pub(crate) struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

impl Listener {
    pub(crate) async fn bind(address: &Address) -> Result<Self> {
        let listener = match address {
            Address::Unix(path) => bind_unix(path),
            Address::Tcp(address) => {
                TcpListener::bind(address).await.map(Self::Tcp).map_err(Into::into)
            }
        };
        listener.map_err(|error| match error.downcast_ref().map(io::Error::kind) {
            Some(io::ErrorKind::AddrInUse) => {
                anyhow!("{address} is in use, probably by another profd; stop that one, or choose another --listen")
            }
            Some(io::ErrorKind::PermissionDenied) => {
                anyhow!("permission denied on {address}; run it with sudo, or choose another --listen")
            }
            _ => anyhow!("cannot listen on {address}: {error:#}; choose another --listen"),
        })
    }

    /// With the port that the system chose, if it was asked to.
    pub(crate) fn address(&self) -> io::Result<Address> {
        match self {
            Self::Unix(_, file) => Ok(Address::Unix(file.0.clone())),
            Self::Tcp(listener) => listener.local_addr().map(Address::Tcp),
        }
    }

    /// Once `shutdown` is ready, finishes the calls under way.
    pub(crate) async fn serve(
        self,
        routes: Routes,
        problems: Problems,
        shutdown: impl Future<Output = ()>,
    ) -> Result<()> {
        let server =
            Server::builder().max_concurrent_streams(CALLS_FOR_EACH_CONNECTION).add_routes(routes);
        Ok(match self {
            Self::Unix(listener, _file) => {
                let incoming = connection::admit(UnixListenerStream::new(listener), problems);
                server.serve_with_incoming_shutdown(incoming, shutdown).await
            }
            Self::Tcp(listener) => {
                let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
                server
                    .serve_with_incoming_shutdown(connection::admit(incoming, problems), shutdown)
                    .await
            }
        }?)
    }
}

fn bind_unix(path: &Path) -> Result<Listener> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().context("it names no file")?;
    fs::create_dir_all(directory)?;
    // Two daemons that start together must not both take the other's socket for a stale one.
    let _starting = lock_briefly(directory)?;
    if let Ok(existing) = fs::symlink_metadata(&path) {
        if !existing.file_type().is_socket() {
            bail!("a file that is no socket is in the way");
        }
        match std::os::unix::net::UnixStream::connect(&path) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
                fs::remove_file(&path)?;
            }
            Err(error) => return Err(error.into()),
            Ok(_) => return Err(io::Error::from(io::ErrorKind::AddrInUse).into()),
        }
    }
    let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?;
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    let name = SocketAddrUnix::new(&path).context("its path is too long for a socket")?;
    rustix::net::bind(&socket, &name).map_err(io::Error::from)?;
    let file = SocketFile(path);
    // Nobody can connect before `listen`, so there is no moment with looser permissions.
    fs::set_permissions(&file.0, fs::Permissions::from_mode(SOCKET_MODE))?;
    if let Ok(Some(group)) = nix::unistd::Group::from_name(SOCKET_GROUP)
        && let Err(error) = std::os::unix::fs::lchown(&file.0, None, Some(group.gid.as_raw()))
    {
        tracing::warn!("cannot give the socket to the group {SOCKET_GROUP}: {error}");
    }
    rustix::net::listen(&socket, BACKLOG)?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    Ok(Listener::Unix(UnixListener::from_std(socket.into())?, file))
}

/// Anyone who can read a directory can lock it, so this gives up waiting after a second.
fn lock_briefly(directory: &Path) -> io::Result<File> {
    let directory = File::open(directory)?;
    for _ in 0..100 {
        if !matches!(directory.try_lock(), Err(TryLockError::WouldBlock)) {
            break;
        }
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    Ok(directory)
}
