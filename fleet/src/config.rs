//! The settings: flags, or `PROFD_FLEET_*` variables.

use std::{num::NonZero, path::PathBuf, str::FromStr, time::Duration};

use anyhow::Result;
use profd_rpc::{
    client::{Dialer, Target},
    problems::Problems,
    server::{Address, Protection},
    tls::TlsFiles,
};

use crate::store::{self, id_of};

/// A recording waits up to 20 s for its names, and `profctl` 30 s for the recording.
const TIMEOUT: Duration = Duration::from_secs(25);

/// Collects the profiles of many hosts in ClickHouse, and serves them
///
/// It follows the history of each target, and answers the same gRPC calls as profd, so every
/// profctl command works against it. Without targets it only answers.
#[derive(clap::Parser)]
#[command(
    name = "profd-fleet",
    version,
    after_help = "\
Examples:
  profd-fleet --targets-file hosts.txt
  profd-fleet --targets-file hosts.txt --part 2/3 --cluster profiles \\
      --clickhouse http://ch1:8123 --clickhouse http://ch2:8123
  profctl query --target localhost --since 1h --group-by host"
)]
pub(crate) struct Config {
    /// A daemon: unix:PATH, HOST:PORT, or HOST for port 7979; each address of a name counts
    #[arg(long, env = "PROFD_FLEET_TARGET", value_name = "ADDR", value_delimiter = ',')]
    pub target: Vec<Target>,
    /// More of them, one a line, or as the JSON of Prometheus's file-based discovery; it may change
    #[arg(long, env = "PROFD_FLEET_TARGETS_FILE", value_name = "FILE")]
    pub targets_file: Option<PathBuf>,
    /// Collect only this part of the targets; part 1 also runs rollups and retention for all
    #[arg(long, env = "PROFD_FLEET_PART", value_name = "I/N", default_value = "1/1")]
    pub part: Shard,
    /// Reach the daemons over TLS, and trust these CAs [default: the system's]
    #[arg(long, env = "PROFD_FLEET_TARGET_TLS_CA", value_name = "FILE")]
    target_tls_ca: Option<PathBuf>,
    /// Reach them over TLS, and show this certificate
    #[arg(long, env = "PROFD_FLEET_TARGET_TLS_CERT", value_name = "FILE")]
    target_tls_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, env = "PROFD_FLEET_TARGET_TLS_KEY", value_name = "FILE")]
    target_tls_key: Option<PathBuf>,
    #[command(flatten)]
    pub store: store::Options,
    /// Where clients connect: HOST:PORT or unix:PATH
    #[arg(long, env = "PROFD_FLEET_LISTEN", value_name = "ADDR", value_delimiter = ',')]
    #[arg(default_value = "127.0.0.1:7979")]
    pub listen: Vec<Address>,
    /// Serve the web page and its API here: HOST:PORT
    #[arg(long, env = "PROFD_FLEET_HTTP_LISTEN", value_name = "ADDR")]
    pub http_listen: Option<Address>,
    /// The certificate of every TCP listener, as PEM; read again for each connection
    #[arg(long, env = "PROFD_FLEET_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, env = "PROFD_FLEET_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Let in only clients with a certificate from one of these CAs
    #[arg(long, env = "PROFD_FLEET_TLS_CLIENT_CA", value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,
    /// Admit anyone to a port without mutual TLS: every local user, and the network on other addresses
    #[arg(long, env = "PROFD_FLEET_INSECURE", value_parser = clap::builder::BoolishValueParser::new())]
    insecure: bool,
    /// The most memory that the answer to one query may take; four are built at a time
    #[arg(long, env = "PROFD_FLEET_QUERY_MIB", value_name = "MIB", default_value = "1024")]
    query_mib: NonZero<u16>,
    /// Print the man page, and exit
    #[arg(long)]
    pub print_man: bool,
    /// Print a script that completes these arguments in a shell, and exit
    #[arg(long, value_name = "SHELL")]
    pub print_completions: Option<clap_complete::Shell>,
}

impl Config {
    pub(crate) fn protection(&self) -> Result<Protection> {
        let files = TlsFiles {
            certificate: self.tls_cert.clone(),
            key: self.tls_key.clone(),
            authorities: self.tls_client_ca.clone(),
        };
        Protection::new(&files, self.insecure, self.listen.iter().chain(&self.http_listen))
    }

    pub(crate) fn dialer(&self, problems: Problems) -> Result<Dialer> {
        let files = TlsFiles {
            certificate: self.target_tls_cert.clone(),
            key: self.target_tls_key.clone(),
            authorities: self.target_tls_ca.clone(),
        };
        Dialer::new(&files, TIMEOUT, problems).map(Dialer::for_many)
    }

    pub(crate) fn query_bytes(&self) -> usize {
        usize::from(self.query_mib.get()) << 20
    }
}

/// One of several collectors' share of the targets.
#[derive(Clone, Copy)]
pub(crate) struct Shard {
    number: u64,
    of: u64,
}

impl Shard {
    pub(crate) fn is_first(self) -> bool {
        self.number == 1
    }

    pub(crate) fn holds(self, host: &str) -> bool {
        id_of(&["part", host]) % self.of == self.number - 1
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |(number, of): (&str, &str)| {
            Some(Self { number: number.trim().parse().ok()?, of: of.trim().parse().ok()? })
        };
        let part =
            text.split_once('/').and_then(parse).filter(|it| (1..=it.of).contains(&it.number));
        part.ok_or("expected a part such as 2/3, counted from 1")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_host_is_in_one_part_and_the_parts_are_even() {
        let parts = ["1/3", "2/3", "3/3"].map(|text| text.parse::<Shard>().unwrap());
        let hosts: Vec<_> = (0..3000).map(|number| format!("web-{number}:7979")).collect();
        assert!(hosts.iter().all(|host| parts.iter().filter(|it| it.holds(host)).count() == 1));
        assert!(parts.iter().all(|it| hosts.iter().filter(|host| it.holds(host)).count() > 900));
        assert!(["0/3", "4/3", "1/0", "1"].iter().all(|text| text.parse::<Shard>().is_err()));
    }
}
