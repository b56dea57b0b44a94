//! Reaching one daemon or many, or standing in for one.

use std::{num::NonZero, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use profd_rpc::{
    client::{Client, Dialer, Hosts, NoDaemon, Target, read_targets, resolve},
    problems::Problems,
    tls::TlsFiles,
};

use super::{Daemon, Reach};
use crate::{
    cache_dir::CacheDir,
    console::{self, UsageError},
    time,
};

/// The daemon's own default, so that results do not depend on whether one runs.
const EMBEDDED_FREQUENCY: u32 = 49;

#[derive(clap::Args)]
#[command(next_help_heading = "Connecting")]
pub(crate) struct Connection {
    #[arg(help = format!(
        "A daemon: unix:PATH, HOST:PORT, or HOST for port 7979; each address of a name counts \
         (repeatable) [default: {}]",
        profd_rpc::LOCAL_SOCKET
    ))]
    #[arg(long, env = "PROFCTL_TARGET", value_name = "ADDR", value_delimiter = ',')]
    target: Vec<Target>,
    /// More of them, one a line, or as the JSON of Prometheus's file-based discovery
    #[arg(long, env = "PROFCTL_TARGETS_FILE", value_name = "FILE")]
    targets_file: Option<PathBuf>,
    /// How long a daemon may take to respond
    #[arg(long, env = "PROFCTL_TIMEOUT", value_name = "D", default_value = "30s", value_parser = time::parse_duration)]
    timeout: Duration,
    /// How many hosts' answers may be under way at once
    #[arg(long, env = "PROFCTL_PARALLEL", value_name = "N", default_value = "64")]
    parallel: NonZero<u16>,
    /// Use TLS, and trust daemons' certificates from these CAs [default: the system's]
    #[arg(long, env = "PROFCTL_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Use TLS, and show this certificate
    #[arg(long, env = "PROFCTL_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, env = "PROFCTL_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl Connection {
    /// Even a loopback port may be a tunnel to another machine.
    pub(crate) fn may_be_remote(&self) -> bool {
        self.targets_file.is_some() || !matches!(self.target[..], [] | [Target::Socket(_)])
    }

    pub(crate) fn names_a_target(&self) -> bool {
        self.targets_file.is_some() || !self.target.is_empty()
    }

    pub(crate) async fn connect(&self) -> Result<Daemon> {
        let files = TlsFiles {
            certificate: self.tls_cert.clone(),
            key: self.tls_key.clone(),
            authorities: self.tls_ca.clone(),
        };
        let dialer = Dialer::new(&files, self.timeout, Problems::default())?;
        let hosts = resolve(self.targets()?, self.timeout).await;
        // A file is a fleet at any length, so that a script gets the same form of output.
        Ok(Daemon::new(match &hosts[..] {
            [host] if self.targets_file.is_none() => Reach::One(dialer.connect(host).await?),
            _ => Reach::Many(Hosts::new(hosts, dialer, self.parallel.get().into())),
        }))
    }

    fn targets(&self) -> Result<Vec<Target>> {
        let mut targets = self.target.clone();
        if let Some(path) = &self.targets_file {
            targets.extend(read_targets(path)?);
            if targets.is_empty() {
                bail!(UsageError(format!("{} lists no target; add one a line", path.display())));
            }
        }
        Ok(if targets.is_empty() { vec![Target::local()] } else { targets })
    }

    /// With no target named and no daemon on the local socket, runs the sampler in this process.
    pub(crate) async fn connect_or_embed(
        &self,
        cache_dir: &CacheDir,
        frequency: Option<u32>,
    ) -> Result<Daemon> {
        match self.connect().await {
            Err(error) if error.is::<NoDaemon>() && !self.names_a_target() => {}
            connected => return connected,
        }
        let channel = profd::embed(cache_dir.path()?, frequency.unwrap_or(EMBEDDED_FREQUENCY));
        let channel = channel.await.context("no daemon is running, and profctl cannot sample")?;
        console::note("No daemon is running, so profctl is sampling by itself.");
        let client = Client::new(channel, "the embedded sampler".to_owned(), self.timeout);
        Ok(Daemon { is_embedded: true, ..Daemon::new(Reach::One(client)) })
    }
}
