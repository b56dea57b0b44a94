//! Follows the daemons, and writes their windows.
//!
//! ```text
//! a follower for each daemon -> hashed windows -> one batch at a time -> the writer
//! ```
//!
//! Each queue holds one or two items and drops none, so while ClickHouse is down the followers
//! wait, and the daemons' history is the buffer.

mod batch;
mod checkpoint;
mod follower;
mod targets;
mod window;
mod writer;

use std::{num::NonZero, path::PathBuf, sync::Arc, thread::available_parallelism, time::Duration};

use anyhow::{Context, Result, bail};
use foldhash::HashMap;
use profd_rpc::{
    client::{Dialer, Host, Hosts, Target, read_targets, resolve},
    problems::Problems,
};
use tokio::{
    sync::{Semaphore, mpsc, watch},
    task::{AbortHandle, JoinSet},
    time::timeout,
};

use self::follower::Shared;
pub(crate) use self::targets::Targets;
use crate::{
    config::{Config, Shard},
    store::Store,
};

const REFRESH: Duration = Duration::from_secs(15);
const NOT_REFRESHED: &str = "the targets were not read again";
const RECORDINGS_AT_ONCE: usize = 64;
const LOOKUPS_AT_ONCE: usize = 4;

pub(crate) struct Collector {
    targets: Vec<Target>,
    targets_file: Option<PathBuf>,
    part: Shard,
    dialer: Dialer,
    problems: Problems,
    pub status: Targets,
    own_hosts: Vec<Host>,
    /// Those of every part.
    pub hosts: watch::Sender<Hosts>,
}

impl Collector {
    /// Fails if the file of targets cannot be read.
    pub(crate) async fn new(config: &Config, problems: Problems) -> Result<Self> {
        let dialer = config.dialer(problems.clone())?;
        let mut collector = Self {
            targets: config.target.clone(),
            targets_file: config.targets_file.clone(),
            part: config.part,
            hosts: watch::Sender::new(Hosts::new(Vec::new(), dialer.clone(), RECORDINGS_AT_ONCE)),
            dialer,
            problems,
            status: Targets::default(),
            own_hosts: Vec::new(),
        };
        collector.find_hosts().await?;
        Ok(collector)
    }

    pub(crate) fn has_targets(&self) -> bool {
        self.targets_file.is_some() || !self.targets.is_empty()
    }

    async fn find_hosts(&mut self) -> Result<()> {
        let mut targets = self.targets.clone();
        if let Some(path) = &self.targets_file {
            targets.extend(read_targets(path)?);
        }
        let mut hosts = resolve(targets, self.dialer.timeout).await;
        self.hosts.send_replace(Hosts::new(hosts.clone(), self.dialer.clone(), RECORDINGS_AT_ONCE));
        hosts.retain(|host| self.part.holds(&host.name));
        self.own_hosts = hosts;
        Ok(())
    }

    /// It only ends by failing.
    pub(crate) async fn run(mut self, store: Store) -> Result<()> {
        loop {
            self.collect(store.clone()).await?;
            tracing::warn!(
                "ClickHouse may have lost inserts, so collecting resumes from what it has"
            );
            self.status.forget_queued();
        }
    }

    /// Starts from what is stored, as a new process would, and ends when the writer does.
    async fn collect(&mut self, store: Store) -> Result<()> {
        let (windows, unbatched) = mpsc::channel(1);
        let (batches, unwritten) = mpsc::channel(1);
        let mut tasks = JoinSet::new();
        tasks.spawn(batch::gather(unbatched, batches));
        let writer =
            writer::run(unwritten, store.clone(), self.status.clone(), self.problems.clone());
        let mut writer = JoinSet::from_iter([writer]);
        let shared = Arc::new(Shared {
            dialer: self.dialer.clone(),
            store,
            targets: self.status.clone(),
            problems: self.problems.clone(),
            hashing: Semaphore::new(available_parallelism().map_or(1, NonZero::get)),
            lookups: Semaphore::new(LOOKUPS_AT_ONCE),
            windows,
        });
        let mut followers = HashMap::<Host, AbortHandle>::default();
        loop {
            let mut old = std::mem::take(&mut followers);
            for host in &self.own_hosts {
                let start = || tasks.spawn(follower::run(host.clone(), shared.clone()));
                followers.insert(host.clone(), old.remove(host).unwrap_or_else(start));
            }
            old.values().for_each(AbortHandle::abort);
            if let Ok(Some(ended)) = timeout(REFRESH, writer.join_next()).await {
                tasks.shutdown().await;
                return ended.context("writing has crashed");
            }
            while let Some(ended) = tasks.try_join_next() {
                if !ended.is_err_and(|error| error.is_cancelled()) {
                    bail!("collecting has crashed");
                }
            }
            match self.find_hosts().await {
                Ok(()) => self.problems.withdraw(NOT_REFRESHED),
                Err(error) => self.problems.report(format!("{NOT_REFRESHED}: {error:#}")),
            }
        }
    }
}
