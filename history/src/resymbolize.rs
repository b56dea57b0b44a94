//! Follows the modules of stored frames, whose symbols may arrive or improve later.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
};

use foldhash::HashMap;
use rusqlite::Result;

use crate::{
    database::Database,
    dictionary::Section,
    disk::Disk,
    interner::{Interner, Resymbolize},
    segment,
    window::{Module, Quality},
};

#[derive(Default)]
pub(crate) struct Resymbolizer {
    /// Weak, so that history keeps no index mapped.
    modules: HashMap<u64, Entry>,
}

struct Entry {
    module: Weak<dyn Module>,
    /// Keeps it alive until its first symbols have been taken.
    awaited: Option<Arc<dyn Module>>,
    /// The revision of its symbols that the dictionaries in memory have.
    in_memory: Option<u32>,
    /// The same for those on disk.
    on_disk: Option<u32>,
}

impl Resymbolizer {
    pub(crate) fn follow(&mut self, module: &Arc<dyn Module>) {
        if module.key().is_some() {
            self.modules.entry(module.id()).or_insert_with(|| Entry {
                module: Arc::downgrade(module),
                awaited: Some(module.clone()),
                in_memory: None,
                on_disk: None,
            });
        }
    }

    /// The modules whose symbols have changed since the last call.
    pub(crate) fn changed(&mut self) -> Vec<(Arc<dyn Module>, Resymbolize)> {
        let mut changed = Vec::new();
        self.modules.retain(|_, entry| {
            let Some(module) = entry.module.upgrade() else { return false };
            if !module.is_pending() && entry.in_memory != Some(module.revision()) {
                let is_first = entry.in_memory.replace(module.revision()).is_none();
                changed.push((
                    module,
                    if is_first { Resymbolize::Worse } else { Resymbolize::WorseOrEqual },
                ));
            }
            true
        });
        changed
    }

    /// Lets go of the modules whose symbols have been taken, and gives the keys of the others.
    pub(crate) fn awaited(&mut self) -> BTreeSet<String> {
        let key = |entry: &mut Entry| {
            entry.awaited.take_if(|_| entry.in_memory.is_some());
            Some(entry.awaited.as_ref()?.key()?.to_owned())
        };
        self.modules.values_mut().filter_map(key).collect()
    }

    /// Symbolizes frames again in the segments before `current`, which are only on disk.
    pub(crate) fn resymbolize_stored(
        &mut self,
        disk: &Disk,
        database: &Database,
        current: i64,
    ) -> Result<()> {
        let is_due = |entry: &Entry| entry.on_disk != entry.in_memory;
        let mut due = BTreeMap::<_, Vec<_>>::new();
        for module in
            self.modules.values().filter(|it| is_due(it)).filter_map(|it| it.module.upgrade())
        {
            let symbols = module.symbols();
            let Some(table) = symbols.table() else { continue };
            let quality = if table.is_final() { table.quality() } else { Quality::LINES };
            for segment in database.segments_below(module.key().unwrap_or_default(), quality)? {
                due.entry(segment).or_default().push((module.clone(), quality, table.is_final()));
            }
        }
        for (&segment, modules) in due.range(..current) {
            let mut dictionary = disk.load(database, segment, Section::Stacks)?;
            let (mut interner, watermark) = (Interner::default(), dictionary.watermark());
            for (module, ..) in modules {
                interner.resymbolize(&mut dictionary, &**module, Resymbolize::Worse);
            }
            database.atomically(|| {
                segment::save(database, segment, &dictionary, watermark)?;
                let mut done = modules.iter().filter(|(.., is_final)| *is_final);
                done.try_for_each(|(module, quality, _)| {
                    database.raise_quality(segment, module.key().unwrap_or_default(), *quality)
                })
            })?;
        }
        self.modules.values_mut().for_each(|entry| entry.on_disk = entry.in_memory);
        Ok(())
    }
}
