//! Reaching a daemon, or standing in for one.

use std::{error::Error, io, iter, time::Duration};

use anyhow::{Context, Result, anyhow};
use tonic::transport::Channel;

use super::{Daemon, target::Target};
use crate::{cache_dir::CacheDir, console, time};

/// The daemon's own default, so that results do not depend on whether one runs.
const EMBEDDED_FREQUENCY: u32 = 49;

#[derive(clap::Args)]
#[command(next_help_heading = "Connecting")]
pub(crate) struct Connection {
    /// The daemon: unix:PATH, HOST:PORT, or HOST for port 7979 [default: /run/profd/profd.sock]
    #[arg(long, env = "PROFCTL_TARGET", value_name = "ADDR")]
    target: Option<Target>,
    /// How long to wait for an answer that is due
    #[arg(long, env = "PROFCTL_TIMEOUT", value_name = "D", default_value = "30s", value_parser = time::parse_duration)]
    timeout: Duration,
}

impl Connection {
    /// Even a loopback port may be a tunnel to another machine.
    pub(crate) fn may_be_remote(&self) -> bool {
        matches!(self.target, Some(Target::Network { .. }))
    }

    pub(crate) fn names_a_target(&self) -> bool {
        self.target.is_some()
    }

    pub(crate) async fn connect(&self) -> Result<Daemon> {
        let target = self.target.clone().unwrap_or_else(Target::local);
        let channel = self.dial(&target).await.map_err(|cause| explain(&target, &cause))?;
        Ok(Daemon::new(channel, format!("profd at {target}"), self.timeout))
    }

    /// With no target named and no daemon on the local socket, runs the sampler in this process.
    pub(crate) async fn connect_or_embed(
        &self,
        cache_dir: &CacheDir,
        frequency: Option<u32>,
    ) -> Result<Daemon> {
        let local = Target::local();
        if self.target.is_some() || !self.dial(&local).await.is_err_and(|cause| is_absent(&cause)) {
            return self.connect().await;
        }
        let channel = profd::embed(cache_dir.path()?, frequency.unwrap_or(EMBEDDED_FREQUENCY));
        let channel = channel.await.context("no daemon is running, and profctl cannot sample")?;
        console::note("No daemon is running, so profctl is sampling by itself.");
        Ok(Daemon {
            is_embedded: true,
            ..Daemon::new(channel, "the embedded sampler".to_owned(), self.timeout)
        })
    }

    async fn dial(&self, target: &Target) -> io::Result<Channel> {
        let endpoint = target.endpoint().map_err(|error| root_cause(&error))?;
        let connected = tokio::time::timeout(self.timeout, endpoint.connect()).await?;
        connected.map_err(|error| root_cause(&error))
    }
}

/// The transport's own layers say nothing more than "transport error".
pub(super) fn root_cause(error: &(dyn Error + 'static)) -> io::Error {
    let root = iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    let kind = root.downcast_ref::<io::Error>().map_or(io::ErrorKind::Other, io::Error::kind);
    io::Error::new(kind, root.to_string())
}

fn is_absent(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
}

fn explain(target: &Target, cause: &io::Error) -> anyhow::Error {
    match cause.kind() {
        _ if is_absent(cause) => {
            anyhow!(
                "no daemon is running at {target}; start one with `sudo profd`, or name another with --target"
            )
        }
        io::ErrorKind::PermissionDenied => {
            anyhow!(
                "permission denied on {target}; run this under sudo, or join the group profd (`sudo usermod -aG profd $USER`) and log in again"
            )
        }
        io::ErrorKind::TimedOut => {
            anyhow!("{target} did not answer in time; check --target, or raise --timeout")
        }
        _ => anyhow!("cannot connect to {target}: {cause}; check --target"),
    }
}
