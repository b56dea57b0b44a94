//! `profd.v1` over gRPC: a server over any source of profiles, and one host or many as a source. It
//! is internal to profd's own programs: others should use `profd-proto`.

#![doc(hidden)]
#![allow(missing_docs, reason = "it is no API, and its names say enough")]

pub mod client;
pub mod problems;
pub mod server;
pub mod tls;
pub mod wire;

use tokio::io::{AsyncRead, AsyncWrite};

/// Where a daemon listens unless it is told otherwise.
pub const LOCAL_SOCKET: &str =
    if cfg!(target_os = "macos") { "/var/run/profd/profd.sock" } else { "/run/profd/profd.sock" };

/// A Unix, TCP or TLS stream.
trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<Stream: AsyncRead + AsyncWrite + Send + Unpin> Socket for Stream {}

/// Raises the limit on open files as far as it goes.
pub fn allow_many_descriptors() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).ok();
}
