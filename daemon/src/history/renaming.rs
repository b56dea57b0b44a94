//! Follows the binaries of stored frames, whose names may arrive or improve later.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
};

use foldhash::HashMap;
use rusqlite::Result;

use super::{
    database::Database,
    dictionary::{Part, Quality},
    disk::Disk,
    naming::{Namer, Rename},
    volume,
};
use crate::binaries::{Binary, BinaryId, Symbols};

#[derive(Default)]
pub(super) struct Followed {
    /// Weak, so that history keeps no index mapped.
    binaries: HashMap<BinaryId, Entry>,
}

struct Entry {
    binary: Weak<Binary>,
    /// Keeps it alive until its first names have been taken.
    awaited: Option<Arc<Binary>>,
    /// The revision of its names that the dictionaries in memory have.
    in_memory: Option<u32>,
    /// The same for those on disk.
    on_disk: Option<u32>,
}

impl Followed {
    pub(super) fn follow(&mut self, binary: &Arc<Binary>) {
        if binary.key().is_some() {
            self.binaries.entry(binary.id).or_insert_with(|| Entry {
                binary: Arc::downgrade(binary),
                awaited: Some(binary.clone()),
                in_memory: None,
                on_disk: None,
            });
        }
    }

    /// The binaries whose names have changed since the last call.
    pub(super) fn changed(&mut self) -> Vec<(Arc<Binary>, Rename)> {
        let mut changed = Vec::new();
        self.binaries.retain(|_, entry| {
            let Some(binary) = entry.binary.upgrade() else { return false };
            if !binary.is_pending() && entry.in_memory != Some(binary.revision()) {
                let is_first = entry.in_memory.replace(binary.revision()).is_none();
                changed.push((binary, if is_first { Rename::Worse } else { Rename::WorseOrEqual }));
            }
            true
        });
        changed
    }

    /// Lets go of the binaries whose names have been taken, and gives the keys of the others.
    pub(super) fn awaited(&mut self) -> BTreeSet<String> {
        let key = |entry: &mut Entry| {
            entry.awaited.take_if(|_| entry.in_memory.is_some());
            Some(entry.awaited.as_ref()?.key()?.to_owned())
        };
        self.binaries.values_mut().filter_map(key).collect()
    }

    /// Names frames again in the volumes before `current`, which are only on disk.
    pub(super) fn rename_stored(
        &mut self,
        disk: &Disk,
        database: &Database,
        current: i64,
    ) -> Result<()> {
        let is_due = |entry: &Entry| entry.on_disk != entry.in_memory;
        let mut due = BTreeMap::<_, Vec<_>>::new();
        for binary in
            self.binaries.values().filter(|it| is_due(it)).filter_map(|it| it.binary.upgrade())
        {
            let quality = Quality::of(&binary.symbols());
            for volume in database.volumes_below(binary.key().unwrap_or_default(), quality)? {
                due.entry(volume).or_default().push((binary.clone(), quality));
            }
        }
        for (&volume, binaries) in due.range(..current) {
            let mut dictionary = disk.load(database, volume, Part::Stacks)?;
            let (mut namer, mark) = (Namer::default(), dictionary.mark());
            for (binary, _) in binaries {
                namer.rename(&mut dictionary, binary, Rename::Worse);
            }
            database.atomically(|| {
                volume::save(database, volume, &dictionary, mark)?;
                // Generated code is never done with: its file may have more to say.
                let mut done = binaries
                    .iter()
                    .filter(|(it, _)| !matches!(it.symbols(), Symbols::Generated(_)));
                done.try_for_each(|(binary, quality)| {
                    database.raise_quality(volume, binary.key().unwrap_or_default(), *quality)
                })
            })?;
        }
        self.binaries.values_mut().for_each(|entry| entry.on_disk = entry.in_memory);
        Ok(())
    }
}
