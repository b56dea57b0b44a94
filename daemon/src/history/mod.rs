//! Closed windows, with their names: on disk, or for an embedded sampler in memory.
//!
//! The sampling thread leaves a window in an inbox. The writer's thread enters it in the current
//! volume's dictionary and saves both. A [`Reading`] sees it at each of those stages, exactly once.

mod additions;
mod chunk;
mod counts;
mod cursor;
mod database;
mod dictionary;
mod directory;
mod disk;
mod late;
mod missing;
mod naming;
mod profile;
mod reading;
mod renaming;
mod repair;
mod selection;
mod span;
pub mod synthetic;
#[cfg(test)]
mod tests;
mod totals;
mod upkeep;
mod volume;
mod writer;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    path::Path,
    sync::{Arc, Mutex, mpsc},
    thread,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use profd_proto::v1::Storage;
use tokio::sync::watch;

pub(crate) use self::{
    cursor::{Cursor, Next},
    naming::HostLabels,
    profile::{Draft, Parts, View},
    reading::{Budget, ReadError, Reading},
    selection::Range,
    span::since_epoch,
    totals::TimelinePlan,
};
use self::{
    dictionary::Dictionary,
    disk::Disk,
    span::{Numbering, Packed},
    writer::{Now, Writer},
};
use crate::{locks::lock, problems::Problems, tally::Window};

/// What may wait for the writer, and again what may wait for the disk: an hour, or this much.
const MAX_WAITING_WINDOWS: usize = 360;
const MAX_WAITING_BYTES: usize = 64 << 20;

/// When windows are merged and deleted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub bytes: u64,
    pub age: Duration,
    pub full_resolution_age: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            bytes: 1 << 30,
            age: Duration::from_hours(14 * 24),
            full_resolution_age: Duration::from_hours(48),
        }
    }
}

/// Clones share one history.
#[derive(Clone)]
pub(crate) struct History {
    shared: Arc<Shared>,
    bell: mpsc::SyncSender<Bell>,
    progress: watch::Receiver<Progress>,
}

enum Bell {
    Work,
    Stop,
}

struct Shared {
    /// The same for as long as the database exists.
    id: i64,
    numbering: Numbering,
    settings: Mutex<Settings>,
    inbox: Mutex<Inbox>,
    memory: Mutex<Memory>,
    disk: Option<Disk>,
    late: late::Late,
}

/// What a reload can change.
struct Settings {
    limits: Limits,
    host_labels: Arc<HostLabels>,
}

impl Shared {
    fn limits(&self) -> Limits {
        lock(&self.settings).limits
    }

    fn host_labels(&self) -> Arc<HostLabels> {
        lock(&self.settings).host_labels.clone()
    }
}

/// Nobody holds its lock for long, since the sampling thread needs it.
#[derive(Default)]
struct Inbox {
    windows: VecDeque<Arc<Window>>,
    /// The number and the end of the last window that was closed.
    last: (i64, Option<SystemTime>),
    dropped: u64,
}

/// What has left the inbox, but is not on disk or may still change.
#[derive(Clone, Default)]
struct Memory {
    dictionaries: BTreeMap<i64, Arc<Dictionary>>,
    unsaved: VecDeque<Arc<Packed>>,
    /// The keys of the binaries whose frames in dictionaries still wait for names.
    awaited: BTreeSet<String>,
    /// The number of the last window that was taken from the inbox.
    last: i64,
}

/// How far the writer has come.
#[derive(Clone, Debug, Default)]
pub(crate) struct Progress {
    /// The last window that is on disk, or for which writing has failed.
    settled: i64,
    /// As in [`Memory`], for those who must not wait for its lock.
    awaited: BTreeSet<String>,
    oldest: Option<SystemTime>,
    storage: Storage,
}

fn with_host(mut labels: HostLabels) -> HostLabels {
    let hostname = || rustix::system::uname().nodename().to_string_lossy().into_owned();
    labels.entry("host".to_owned()).or_insert_with(hostname);
    labels
}

impl History {
    /// Without a directory, it keeps the last hour in memory.
    pub(crate) fn start(
        directory: Option<&Path>,
        limits: Limits,
        labels: HostLabels,
        problems: Problems,
    ) -> Result<Self> {
        let (history, writer) =
            Writer::open(directory, limits, with_host(labels), problems, Now::read())?;
        thread::Builder::new().name("history".into()).spawn(move || writer.run())?;
        Ok(history)
    }

    /// The labels apply from the open window on.
    pub(crate) fn reconfigure(&self, limits: Limits, labels: HostLabels) {
        *lock(&self.shared.settings) = Settings { limits, host_labels: with_host(labels).into() };
        self.ring();
    }

    /// Never waits for the disk.
    pub(crate) fn add(&self, window: Window) {
        let mut inbox = lock(&self.shared.inbox);
        inbox.last = (self.shared.numbering.span(&window).last, Some(window.end()));
        inbox.windows.push_back(Arc::new(window));
        let mut bytes: usize = inbox.windows.iter().map(|window| window.tally.bytes()).sum();
        while inbox.windows.len() > MAX_WAITING_WINDOWS
            || (bytes > MAX_WAITING_BYTES && inbox.windows.len() > 2)
        {
            // The writer may be at work on the first.
            bytes -= inbox.windows.remove(1).map_or(0, |oldest| oldest.tally.bytes());
            inbox.dropped += 1;
        }
        drop(inbox);
        self.ring();
    }

    fn ring(&self) {
        self.bell.try_send(Bell::Work).ok();
    }

    /// Saves all that was added, and closes the database.
    pub(crate) async fn stop(&self) {
        let bell = self.bell.clone();
        tokio::task::spawn_blocking(move || bell.send(Bell::Stop));
        self.ended().await;
    }

    pub(crate) async fn ended(&self) {
        self.progress.clone().wait_for(|_| false).await.ok();
    }

    pub(crate) fn host(&self) -> String {
        self.shared.host_labels().get("host").cloned().unwrap_or_default()
    }

    /// Where the last closed window of this run ends.
    pub(crate) fn closed_until(&self) -> Option<SystemTime> {
        lock(&self.shared.inbox).last.1
    }

    pub(crate) fn oldest(&self) -> Option<SystemTime> {
        self.progress.borrow().oldest
    }

    /// Whether stored frames of a binary with this key still wait for their names.
    pub(crate) fn awaits(&self, key: &str) -> bool {
        let is_running = self.progress.has_changed().is_ok();
        is_running && self.progress.borrow().awaited.contains(key)
    }

    /// `None` if nothing is kept on disk.
    pub(crate) fn storage(&self) -> Option<Storage> {
        let disk = self.shared.disk.as_ref()?;
        let storage = self.progress.borrow().storage.clone();
        let inbox = lock(&self.shared.inbox);
        Some(Storage {
            damaged_chunks: disk.damaged_chunks(),
            unsaved_windows: storage.unsaved_windows + inbox.windows.len() as u64,
            dropped_windows: inbox.dropped,
            ..storage
        })
    }
}
