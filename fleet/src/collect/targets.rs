//! How collecting goes, for `status`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use parking_lot::Mutex;
use profd_profile::printable;
use profd_proto::v1;

use super::checkpoint::Source;

const MOST_NAMED_FAILURES: usize = 20;
const POLL: Duration = Duration::from_millis(200);

/// Clones share it.
#[derive(Clone, Default)]
pub(crate) struct Targets(Arc<Mutex<Entries>>);

#[derive(Default)]
struct Entries {
    targets: BTreeMap<u64, (String, State)>,
    last_number: u64,
    queued_windows: u64,
    written_windows: u64,
    written_samples: u64,
    expired: Duration,
}

#[derive(PartialEq)]
enum State {
    Connecting,
    Following { source: Source },
    Failing(String),
}

/// One target's entry, which goes when this is dropped.
pub(super) struct Entry {
    targets: Targets,
    number: u64,
    name: String,
}

impl Targets {
    pub(super) fn enter(&self, name: &str) -> Entry {
        let mut entries = self.0.lock();
        entries.last_number += 1;
        let number = entries.last_number;
        entries.targets.insert(number, (name.to_owned(), State::Connecting));
        Entry { targets: self.clone(), number, name: name.to_owned() }
    }

    pub(super) fn count_queued(&self) {
        self.0.lock().queued_windows += 1;
    }

    /// Those that are queued are not going to be written.
    pub(super) fn forget_queued(&self) {
        let mut entries = self.0.lock();
        entries.queued_windows = entries.written_windows;
    }

    /// Waits for the windows that are queued now.
    pub(super) async fn all_written(&self) {
        let queued = self.0.lock().queued_windows;
        while self.0.lock().written_windows < queued {
            tokio::time::sleep(POLL).await;
        }
    }

    pub(super) fn count_written(&self, windows: u64, samples: u64) {
        let mut entries = self.0.lock();
        entries.written_windows += windows;
        entries.written_samples = entries.written_samples.saturating_add(samples);
    }

    /// The counts, and a line for each of the first targets that fail.
    pub(crate) fn read(&self) -> (v1::Collector, Vec<String>) {
        let entries = self.0.lock();
        let mut failures = entries.targets.values().filter_map(|(name, state)| match state {
            State::Failing(reason) => Some(format!("{name} is not followed: {reason}")),
            _ => None,
        });
        let mut named: Vec<_> = failures.by_ref().take(MOST_NAMED_FAILURES).collect();
        let others = failures.count();
        named.extend((others > 0).then(|| format!("{others} more targets are not followed")));
        let following =
            entries.targets.values().filter(|it| matches!(it.1, State::Following { .. }));
        let collector = v1::Collector {
            targets: entries.targets.len().try_into().unwrap_or(u32::MAX),
            following: following.count().try_into().unwrap_or(u32::MAX),
            written_windows: entries.written_windows,
            written_samples: entries.written_samples,
            expired: entries.expired.try_into().ok(),
        };
        (collector, named)
    }
}

impl Entry {
    /// Fails if another target is the same daemon, or has a copy of its state.
    pub(super) fn follow(&self, source: Source) -> Result<()> {
        let (mut entries, state) = (self.targets.0.lock(), State::Following { source });
        let is_duplicate = |&(&number, (_, theirs)): &(&u64, &(String, State))| {
            number != self.number && *theirs == state
        };
        if let Some((_, (duplicate, _))) = entries.targets.iter().find(is_duplicate) {
            bail!("it has the same history as {duplicate}");
        }
        entries.targets.insert(self.number, (self.name.clone(), state));
        Ok(())
    }

    /// Logs only the first of a run of failures.
    pub(super) fn fail(&self, error: &anyhow::Error) {
        let reason = printable(&format!("{:.300}", format!("{error:#}"))).into_owned();
        let state = (self.name.clone(), State::Failing(reason.clone()));
        let before = self.targets.0.lock().targets.insert(self.number, state);
        if !matches!(before, Some((_, State::Failing(_)))) {
            tracing::warn!("{} is not followed: {reason}", self.name);
        }
    }

    pub(super) fn count_expired(&self, length: Duration) {
        tracing::warn!(
            "{length:?} of the history of {} was gone before it was collected",
            self.name
        );
        let mut entries = self.targets.0.lock();
        entries.expired = entries.expired.saturating_add(length);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.targets.0.lock().targets.remove(&self.number);
    }
}
