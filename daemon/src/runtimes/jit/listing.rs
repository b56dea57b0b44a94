//! What has been read of a process's file, and how far that can be trusted for a sample.

use std::{
    fs::File,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::{source::Stamp, table::Table};
use crate::{clock::Timestamp, sampler::System};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum FileState {
    #[default]
    Unchecked,
    Absent,
    /// If it `lags`, its writer holds entries back.
    Read {
        lags: bool,
    },
    Refused(String),
}

#[derive(Default)]
pub(super) struct Listing {
    pub table: Table,
    pub file_state: FileState,
    /// When the last poll began.
    pub checked: Timestamp,
    /// When a poll last found something new.
    pub grown: Timestamp,
    /// Goes up when the file is rewritten, or another takes its place.
    pub generation: u32,
    /// The file, as it was when it was read.
    watched: Option<(Arc<File>, Stamp)>,
    /// When the sampling thread last saw that it still is.
    verified: AtomicU64,
}

impl Listing {
    /// The table has all that the file had at this time.
    pub(super) fn complete_until(&self) -> Timestamp {
        self.checked.max(Timestamp(self.verified.load(Relaxed)))
    }

    /// Whether it has all that the file had at `time`. Asking the kernel's cache spares a poll.
    pub(super) fn is_complete_at(&self, system: &dyn System, time: Timestamp) -> bool {
        if time > self.complete_until()
            && let Some((file, stamp)) = &self.watched
        {
            let now = Timestamp::now();
            let version = system.cached_version(file);
            if version.is_some_and(|it| Stamp { size: it.size, changed: it.changed } == *stamp) {
                self.verified.store(now.0, Relaxed);
            }
        }
        time <= self.complete_until()
    }

    pub(super) fn watch(&mut self, file: Arc<File>, stamp: Stamp, now: Timestamp) {
        (self.watched, self.grown) = (Some((file, stamp)), now);
    }

    /// Gives the last time at which the file is known to have been unchanged.
    pub(super) fn stop_watching(&mut self) -> Timestamp {
        self.watched = None;
        self.complete_until()
    }

    pub(super) fn begin_generation(&mut self, time: Timestamp) {
        self.generation = self.generation.wrapping_add(1);
        self.table.withdraw_all(time);
    }
}
