//! A Unix socket that only its owner and one group may use.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::{FileTypeExt, PermissionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};
use tokio::net::UnixListener;

use crate::problems::Problems;

/// Profiles show what everyone on the host runs, so no other group gets the socket.
pub(super) const SOCKET_GROUP: &str = "profd";
const BACKLOG: i32 = 1024;
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// Removes the socket when it is dropped.
pub(super) struct SocketFile(pub PathBuf);

impl SocketFile {
    /// No client can reach a socket whose file is gone, as after a cleaner of `/tmp` has run.
    pub(super) async fn rebind_once_deleted(&self, problems: &Problems) -> UnixListener {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            if !matches!(self.0.try_exists(), Ok(false)) {
                continue;
            }
            let deleted = format!("{} was deleted", self.0.display());
            match bind(&self.0) {
                Ok((listener, mut file)) => {
                    // `self` goes on owning the path.
                    file.0.clear();
                    problems.withdraw(&deleted);
                    tracing::warn!("{deleted}, and has been made again");
                    return listener;
                }
                Err(error) => {
                    problems.report(format!("{deleted}; cannot make it again: {error:#}"));
                }
            }
        }
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        fs::remove_file(&self.0).ok();
    }
}

pub(super) fn bind(path: &Path) -> Result<(UnixListener, SocketFile)> {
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
    let mode = if give_to_the_group(&file.0) { 0o660 } else { 0o600 };
    fs::set_permissions(&file.0, fs::Permissions::from_mode(mode))?;
    rustix::net::listen(&socket, BACKLOG)?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    Ok((UnixListener::from_std(socket.into())?, file))
}

fn give_to_the_group(socket: &Path) -> bool {
    let Ok(Some(group)) = nix::unistd::Group::from_name(SOCKET_GROUP) else { return false };
    std::os::unix::fs::lchown(socket, None, Some(group.gid.as_raw()))
        .inspect_err(|error| {
            tracing::warn!("cannot give the socket to the group {SOCKET_GROUP}: {error}");
        })
        .is_ok()
}

/// Anyone who can read a directory can lock it, so this gives up waiting after a second.
fn lock_briefly(directory: &Path) -> io::Result<File> {
    let directory = File::open(directory)?;
    for _ in 0..100 {
        if !matches!(directory.try_lock(), Err(TryLockError::WouldBlock)) {
            break;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(directory)
}
