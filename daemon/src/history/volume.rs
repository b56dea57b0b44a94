//! A volume is a run of windows that share one dictionary. It is deleted with the last of them.

use rusqlite::Result;

use super::{
    additions::Mark,
    database::Database,
    dictionary::{Dictionary, Part},
    naming::Namer,
    span::{Level, Nanos},
};

/// A dictionary may take the memory of this many of its largest windows, within the bounds below.
const WINDOWS_WORTH: usize = 16;
const LEAST_BYTES: usize = 8 << 20;
const MOST_BYTES: usize = 64 << 20;
const MOST_HOURS: i64 = 24;
/// A dictionary may take this share of the history's space.
const SHARES_OF_DISK: u64 = 8;

/// What the writer knows of a volume that is in memory.
#[derive(Default)]
pub(super) struct Volume {
    pub namer: Namer,
    /// How much of its dictionary is on disk.
    pub saved: Mark,
    pub saved_bytes: u64,
    pub covered: Nanos,
    pub largest_window_bytes: usize,
}

impl Volume {
    pub(super) fn is_full(&self, dictionary: &Dictionary, disk_limit: u64) -> bool {
        let most = (WINDOWS_WORTH * self.largest_window_bytes).clamp(LEAST_BYTES, MOST_BYTES);
        self.namer.bytes(dictionary) > most
            || self.saved_bytes > disk_limit / SHARES_OF_DISK
            || self.covered >= MOST_HOURS * Level::Hour.length()
    }
}

/// Writes what a dictionary has gained since `mark`, and gives the size of that.
pub(super) fn save(
    database: &Database,
    volume: i64,
    dictionary: &Dictionary,
    mark: Mark,
) -> Result<u64> {
    let mut bytes = 0;
    for part in Part::BOTH {
        if let Some(chunk) = dictionary.additions(part, mark) {
            database.append(volume, part, &chunk)?;
            bytes += chunk.len() as u64;
        }
    }
    let changed = dictionary.changed_builds(mark);
    let least = if changed.is_empty() { Vec::new() } else { dictionary.least_qualities() };
    for id in changed {
        if let Some(build) = dictionary.builds.get(id as usize).filter(|it| !it.key.is_empty()) {
            database.set_quality(volume, id, &build.key, least[id as usize])?;
        }
    }
    Ok(bytes)
}
