//! From targets to the hosts behind them.

use std::{collections::HashSet, net::SocketAddr, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::{net::lookup_host, time::timeout};

use super::Target;

const LOOKUPS_AT_ONCE: usize = 64;

/// One daemon's place.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Host {
    /// The target, with the address if the target has several.
    pub name: String,
    pub(super) route: Route,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Route {
    Socket(String),
    /// The addresses are tried in turn. The certificate has to be for `server_name`.
    Network {
        server_name: String,
        addresses: Vec<SocketAddr>,
    },
    Unresolved(String),
}

/// Each host once. A name that cannot be looked up gives a host that cannot be reached.
pub async fn resolve(targets: Vec<Target>, wait: Duration) -> Vec<Host> {
    let found = stream::iter(targets).map(|target| look_up(target, wait));
    let mut hosts = found.buffered(LOOKUPS_AT_ONCE).concat().await;
    let mut seen = HashSet::new();
    hosts.retain(|host| seen.insert(host.name.clone()));
    hosts
}

async fn look_up(target: Target, wait: Duration) -> Vec<Host> {
    let name = target.to_string();
    let route = match target {
        Target::Socket(path) => Route::Socket(path),
        Target::Network { host, .. } => match timeout(wait, lookup_host(name.clone())).await {
            Ok(Ok(found)) => return hosts_at(&name, &host, found.collect()),
            Ok(Err(error)) => Route::Unresolved(error.to_string()),
            Err(_) => Route::Unresolved("its name was not looked up in time".to_owned()),
        },
    };
    vec![Host { name, route }]
}

/// A host may have an address of each family, so only one family is counted.
fn hosts_at(name: &str, host: &str, mut addresses: Vec<SocketAddr>) -> Vec<Host> {
    addresses.sort_unstable();
    addresses.dedup();
    let server_name = || host.trim_matches(['[', ']']).to_owned();
    let counted = addresses.chunk_by(|one, next| one.is_ipv4() == next.is_ipv4()).next();
    let Some(counted @ [_, _, ..]) = counted else {
        let route = Route::Network { server_name: server_name(), addresses };
        return vec![Host { name: name.to_owned(), route }];
    };
    let host = |&address: &SocketAddr| Host {
        name: format!("{name} ({})", address.ip()),
        route: Route::Network { server_name: server_name(), addresses: vec![address] },
    };
    counted.iter().map(host).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_families_are_not_two_hosts() {
        let names = |addresses: &[&str]| -> Vec<_> {
            let addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
            hosts_at("web:1", "web", addresses).into_iter().map(|host| host.name).collect()
        };
        assert_eq!(names(&["[::1]:1", "127.0.0.1:1", "127.0.0.1:1"]), ["web:1"]);
        assert_eq!(
            names(&["[::2]:1", "127.0.0.2:1", "[::1]:1", "127.0.0.1:1"]),
            ["web:1 (127.0.0.1)", "web:1 (127.0.0.2)"]
        );
        assert_eq!(names(&["[::2]:1", "[::1]:1"]), ["web:1 (::1)", "web:1 (::2)"]);
    }
}
