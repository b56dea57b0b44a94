//! Reads chunks back from the database, and keeps count of the damaged ones.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex, RwLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use rusqlite::Result;

use super::{
    counts::Counts,
    database::{Database, addition_ids, is_corruption},
    dictionary::{Dictionary, Part},
    directory::Directory,
    span::{Span, wall},
};
use crate::{locks::lock, problems::Problems};

/// Someone who steps through old windows needs the same dictionary again and again.
const KEEP_LOADED: Duration = Duration::from_secs(30);
/// Past this many, damaged chunks are skipped without being counted.
const MAX_DAMAGED: usize = 1 << 20;

pub(super) struct Disk {
    pub directory: Directory,
    /// Whether the database can be opened. Readers hold the lock, so that a repair waits for them.
    pub is_usable: RwLock<bool>,
    pub needs_repair: AtomicBool,
    pub problems: Problems,
    damaged: Mutex<BTreeSet<Chunk>>,
    loaded: Mutex<Option<Loaded>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Chunk {
    Counts(i64, Part),
    Addition(i64),
}

struct Loaded {
    /// The id after its last chunk of stacks, which tells the volume and any later names.
    version: i64,
    dictionary: Arc<Dictionary>,
    used: Instant,
}

impl Disk {
    pub(super) fn new(directory: Directory, problems: Problems) -> Self {
        Self {
            directory,
            is_usable: false.into(),
            needs_repair: false.into(),
            problems,
            damaged: Mutex::default(),
            loaded: Mutex::default(),
        }
    }

    pub(super) fn damaged_chunks(&self) -> u64 {
        lock(&self.damaged).len() as u64
    }

    /// `None` if the database is corrupt there, in which case the writer will repair it.
    pub(super) fn tolerate<T>(&self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if is_corruption(&error) => {
                self.needs_repair.store(true, Relaxed);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// `None` if they are damaged.
    pub(super) fn counts(
        &self,
        database: &Database,
        span: &Span,
        part: Part,
    ) -> Result<Option<Counts>> {
        let chunk = self.tolerate(database.counts(span, part))?;
        let counts = chunk.and_then(|chunk| Counts::unpack(&chunk).ok());
        if counts.is_none() {
            let start = prost_types::Timestamp::from(wall(span.start));
            self.note(Chunk::Counts(span.id(), part), &format!("the window from {start}"));
        }
        Ok(counts)
    }

    /// A volume's tasks, and for [`Part::Stacks`] the rest too.
    pub(super) fn dictionary(
        &self,
        database: &Database,
        volume: i64,
        part: Part,
    ) -> Result<Arc<Dictionary>> {
        let version = self.tolerate(database.next_addition(volume, Part::Stacks))?;
        if let Some(loaded) = lock(&self.loaded).as_mut().filter(|it| Some(it.version) == version) {
            loaded.used = Instant::now();
            return Ok(loaded.dictionary.clone());
        }
        let dictionary = Arc::new(self.load(database, volume, part)?);
        if let (Some(version), Part::Stacks) = (version, part) {
            let dictionary = dictionary.clone();
            *lock(&self.loaded) = Some(Loaded { version, dictionary, used: Instant::now() });
        }
        Ok(dictionary)
    }

    pub(super) fn load(&self, database: &Database, volume: i64, up_to: Part) -> Result<Dictionary> {
        let mut dictionary = Dictionary::default();
        let note = |id| self.note(Chunk::Addition(id), "some stacks or labels");
        for part in Part::BOTH.into_iter().filter(|&part| part <= up_to) {
            let mut expected = addition_ids(volume, part).start;
            let read = database.additions(volume, part, |id, chunk| {
                (expected..id).take(MAX_DAMAGED).for_each(note);
                expected = id.saturating_add(1);
                if dictionary.apply(part, chunk).is_err() {
                    note(id);
                }
            });
            if self.tolerate(read)?.is_none() {
                note(expected);
            }
        }
        Ok(dictionary)
    }

    /// Frees the dictionary that was loaded last, once nobody has asked for it for a while.
    pub(super) fn unload_idle(&self) {
        lock(&self.loaded).take_if(|loaded| loaded.used.elapsed() > KEEP_LOADED);
    }

    pub(super) fn unload(&self) {
        lock(&self.loaded).take();
    }

    fn note(&self, chunk: Chunk, holding: &str) {
        let mut damaged = lock(&self.damaged);
        if damaged.len() < MAX_DAMAGED && damaged.insert(chunk) {
            self.problems.report(format!("skipped a damaged chunk of the history, with {holding}"));
        }
    }
}
