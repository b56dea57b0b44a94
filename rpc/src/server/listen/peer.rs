//! Who is at the other end of a loopback connection, and whether the Unix socket would admit them.

use std::net::SocketAddr;

use nix::unistd::{Group, Uid, User};

use super::unix::SOCKET_GROUP;

/// The two ends of a TCP connection.
#[derive(Clone, Copy)]
pub(super) struct Ends {
    pub local: SocketAddr,
    pub peer: SocketAddr,
}

/// Its error is for the client. It may wait for the user database.
pub(super) fn check(ends: Ends) -> Result<(), String> {
    const ADVICE: &str = "or start the server with mutual TLS or --insecure";
    let Some(uid) = owner(ends) else {
        return Err(format!(
            "the server cannot tell which user is calling; use its Unix socket, {ADVICE}"
        ));
    };
    if uid.is_root() || uid == Uid::effective() || is_in_group(uid) == Some(true) {
        return Ok(());
    }
    Err(format!(
        "user {uid} may not use this server; run the client as root, add its user to the group {SOCKET_GROUP}, {ADVICE}"
    ))
}

/// The user who made the peer's socket.
#[cfg(target_os = "linux")]
fn owner(Ends { local, peer }: Ends) -> Option<Uid> {
    // An IPv6 socket can have an IPv4 connection, so both tables may hold it.
    let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
    let tables = [procfs::net::tcp, procfs::net::tcp6];
    // The table changes while it is read, which can hide a line.
    let mut sockets = tables.repeat(3).into_iter().filter_map(|read| read().ok()).flatten();
    let theirs = sockets.find(|it| {
        (plain(it.local_address), plain(it.remote_address)) == (plain(peer), plain(local))
    })?;
    // A socket that has been closed has no inode, and shows as root's.
    (theirs.inode != 0).then(|| Uid::from_raw(theirs.uid))
}

#[cfg(not(target_os = "linux"))]
fn owner(Ends { local: _local, peer: _peer }: Ends) -> Option<Uid> {
    None
}

fn is_in_group(uid: Uid) -> Option<bool> {
    let (user, group) = (User::from_uid(uid).ok()??, Group::from_name(SOCKET_GROUP).ok()??);
    // A directory service may list a user's groups, and not a group's users.
    #[cfg(target_os = "linux")]
    if let Ok(groups) =
        nix::unistd::getgrouplist(&std::ffi::CString::new(&*user.name).ok()?, user.gid)
    {
        return Some(groups.contains(&group.gid));
    }
    Some(user.gid == group.gid || group.mem.contains(&user.name))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_peer_has_its_user_only_until_it_closes_its_socket() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (server, peer) = listener.accept().unwrap();
        let ends = Ends { local: server.local_addr().unwrap(), peer };
        assert_eq!(owner(ends), Some(Uid::effective()));
        drop(client);
        assert_eq!(owner(ends), None);
    }
}
