//! What the sampling thread, the writer and the readers share.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;

use crate::{
    dictionary::Dictionary,
    disk::Disk,
    header::{EncodedWindow, Numbering},
    interner::HostLabels,
    late::LateSymbols,
    window::Window,
};

/// What may wait for the writer, and again what may wait for the disk: an hour of the usual windows, or this much.
pub(crate) const MAX_WAITING_WINDOWS: usize = 360;
pub(crate) const MAX_WAITING_BYTES: usize = 64 << 20;

/// Retention and compaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Past this size on disk, the oldest windows are compacted, and then deleted.
    pub bytes: u64,
    /// Older windows are deleted.
    pub age: Duration,
    /// Older windows are compacted.
    pub full_resolution_age: Duration,
    /// Older windows lose their samples' times.
    pub times_age: Duration,
    /// The length of new windows. No answer claims a finer resolution.
    pub window: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            bytes: 1 << 30,
            age: Duration::from_hours(14 * 24),
            full_resolution_age: Duration::from_hours(48),
            times_age: Duration::from_hours(6),
            window: profd_query::time::duration(profd_query::time::WINDOW),
        }
    }
}

/// The health of the history on disk.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Storage {
    /// The size of its files.
    pub disk_bytes: u64,
    /// Those in force.
    pub limits: Limits,
    /// Windows of any resolution.
    pub windows: u64,
    /// Chunks that were found damaged, and are skipped.
    pub damaged_chunks: u64,
    /// Why the latest write failed. Empty once one succeeds.
    pub write_error: String,
    /// Closed windows that wait in memory to be written.
    pub unsaved_windows: u64,
    /// Closed windows that were given up unwritten.
    pub dropped_windows: u64,
}

pub(crate) struct Shared {
    /// The same for as long as the database exists.
    pub id: i64,
    pub numbering: Numbering,
    pub settings: Mutex<Settings>,
    pub inbox: Mutex<Inbox>,
    pub memory: Mutex<Memory>,
    pub disk: Option<Disk>,
    pub late: LateSymbols,
}

/// What a reload can change.
pub(crate) struct Settings {
    limits: Limits,
    host_labels: Arc<HostLabels>,
}

impl Settings {
    pub(crate) fn new(limits: Limits, mut labels: HostLabels) -> Self {
        let hostname = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        labels.entry("host".to_owned()).or_insert_with(hostname);
        Self { limits, host_labels: labels.into() }
    }
}

impl Shared {
    pub(crate) fn limits(&self) -> Limits {
        self.settings.lock().limits
    }

    pub(crate) fn host_labels(&self) -> Arc<HostLabels> {
        self.settings.lock().host_labels.clone()
    }
}

/// Nobody holds its lock for long, since the sampling thread needs it.
#[derive(Default)]
pub(crate) struct Inbox {
    pub windows: VecDeque<Window>,
    /// The number and the end of the last window that was closed.
    pub last: (i64, Option<SystemTime>),
    pub dropped: u64,
}

/// What has left the inbox, but is not on disk or may still change.
#[derive(Clone, Default)]
pub(crate) struct Memory {
    pub dictionaries: BTreeMap<i64, Arc<Dictionary>>,
    pub unsaved: VecDeque<Arc<EncodedWindow>>,
    /// The keys of the modules whose frames in dictionaries still wait for symbols.
    pub awaited: BTreeSet<String>,
    /// The number of the last window that was taken from the inbox.
    pub last: i64,
}

/// How far the writer has come.
#[derive(Clone, Debug, Default)]
pub(crate) struct Progress {
    /// The last window that is on disk, or for which writing has failed.
    pub settled: i64,
    /// As in [`Memory`], for those who must not wait for its lock.
    pub awaited: BTreeSet<String>,
    pub oldest: Option<SystemTime>,
    pub storage: Storage,
}
