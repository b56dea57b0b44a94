//! A segment is a run of windows that share one dictionary. It is deleted with the last of them.

use profd_query::time::Nanos;
use rusqlite::Result;

use crate::{
    database::Database,
    delta::Watermark,
    dictionary::{Dictionary, Section},
    header::Level,
    interner::Interner,
};

/// A dictionary may take the memory of this many of its largest windows, within the bounds below.
const WINDOWS_WORTH: usize = 16;
const LEAST_BYTES: usize = 8 << 20;
const MOST_BYTES: usize = 64 << 20;
const MOST_HOURS: i64 = 24;
/// A dictionary may take this share of the history's space.
const SHARES_OF_DISK: u64 = 8;

/// What the writer knows of a segment that is in memory.
#[derive(Default)]
pub(crate) struct Segment {
    pub interner: Interner,
    /// How much of its dictionary is on disk.
    pub saved: Watermark,
    pub saved_bytes: u64,
    pub covered: Nanos,
    pub largest_window_bytes: usize,
}

impl Segment {
    pub(crate) fn is_full(&self, dictionary: &Dictionary, disk_limit: u64) -> bool {
        let most = (WINDOWS_WORTH * self.largest_window_bytes).clamp(LEAST_BYTES, MOST_BYTES);
        self.interner.bytes(dictionary) > most
            || self.saved_bytes > disk_limit / SHARES_OF_DISK
            || self.covered >= MOST_HOURS * Level::Hour.length()
    }
}

/// Writes what a dictionary has gained since `watermark`, and gives the size of that.
pub(crate) fn save(
    database: &Database,
    segment: i64,
    dictionary: &Dictionary,
    watermark: Watermark,
) -> Result<u64> {
    let mut bytes = 0;
    for section in Section::BOTH {
        if let Some(chunk) = dictionary.delta(section, watermark) {
            database.append(segment, section, &chunk)?;
            bytes += chunk.len() as u64;
        }
    }
    let changed = dictionary.changed_modules(watermark);
    let least = if changed.is_empty() { Vec::new() } else { dictionary.least_qualities() };
    for id in changed {
        if let Some(module) = dictionary.modules.get(id as usize).filter(|it| !it.key.is_empty()) {
            database.set_quality(segment, id, &module.key, least[id as usize])?;
        }
    }
    Ok(bytes)
}
