//! Reads chunks back from the database, and keeps count of the damaged ones.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use rusqlite::Result;

use crate::{
    counts::Counts,
    database::{Database, addition_ids, is_corruption},
    dictionary::{Dictionary, Section},
    directory::Directory,
    header::Header,
    times::{self, Times},
};

/// Someone who steps through old windows needs the same dictionary again and again.
const KEEP_LOADED: Duration = Duration::from_secs(30);
/// Past this many, damaged chunks are skipped without being counted.
const MAX_DAMAGED: usize = 1 << 20;

/// Tells the operator of a problem. It must not block.
pub type Reporter = Box<dyn Fn(String) + Send + Sync>;

pub(crate) struct Disk {
    pub directory: Directory,
    /// Whether the database can be opened. Readers hold the lock, so that a repair waits for them.
    pub is_usable: RwLock<bool>,
    pub needs_repair: AtomicBool,
    reporter: Reporter,
    damaged: Mutex<BTreeSet<Chunk>>,
    loaded: Mutex<Option<Loaded>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Chunk {
    Counts(i64, Section),
    Times(i64),
    Addition(i64),
}

struct Loaded {
    /// The id after its last chunk of stacks, which tells the segment and any later symbols.
    version: i64,
    dictionary: Arc<Dictionary>,
    used: Instant,
}

impl Disk {
    pub(crate) fn new(directory: Directory, reporter: Reporter) -> Self {
        Self {
            directory,
            is_usable: false.into(),
            needs_repair: false.into(),
            reporter,
            damaged: Mutex::default(),
            loaded: Mutex::default(),
        }
    }

    pub(crate) fn report(&self, problem: impl Into<String>) {
        (self.reporter)(problem.into());
    }

    pub(crate) fn damaged_chunks(&self) -> u64 {
        self.damaged.lock().len() as u64
    }

    /// `None` if the database is corrupt there, in which case the writer will repair it.
    pub(crate) fn tolerate<T>(&self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if is_corruption(&error) => {
                self.needs_repair.store(true, Relaxed);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// `None` if they are damaged.
    pub(crate) fn counts(
        &self,
        database: &Database,
        header: &Header,
        section: Section,
    ) -> Result<Option<Counts>> {
        let chunk = self.tolerate(database.counts(header, section))?;
        let counts = chunk.and_then(|chunk| Counts::unpack(&chunk).ok());
        if counts.is_none() {
            let start = Timestamp::from_nanosecond(header.start.into()).unwrap_or_default();
            self.note(Chunk::Counts(header.id(), section), &format!("the window from {start}"));
        }
        Ok(counts)
    }

    /// `None` if they are damaged.
    pub(crate) fn times(
        &self,
        database: &Database,
        header: &Header,
        counts: &Counts,
    ) -> Result<Option<Times>> {
        let entries = self
            .tolerate(database.times(header))?
            .and_then(|chunk| times::unpack(counts, &chunk).ok());
        if entries.is_none() {
            self.note(Chunk::Times(header.id()), "the times of a window's samples");
        }
        Ok(entries)
    }

    /// A segment's tasks, and for [`Section::Stacks`] the rest too.
    pub(crate) fn dictionary(
        &self,
        database: &Database,
        segment: i64,
        section: Section,
    ) -> Result<Arc<Dictionary>> {
        let version = self.tolerate(database.next_addition(segment, Section::Stacks))?;
        if let Some(loaded) = self.loaded.lock().as_mut().filter(|it| Some(it.version) == version) {
            loaded.used = Instant::now();
            return Ok(loaded.dictionary.clone());
        }
        let dictionary = Arc::new(self.load(database, segment, section)?);
        if let (Some(version), Section::Stacks) = (version, section) {
            let dictionary = dictionary.clone();
            *self.loaded.lock() = Some(Loaded { version, dictionary, used: Instant::now() });
        }
        Ok(dictionary)
    }

    pub(crate) fn load(
        &self,
        database: &Database,
        segment: i64,
        up_to: Section,
    ) -> Result<Dictionary> {
        let mut dictionary = Dictionary::default();
        let note = |id| self.note(Chunk::Addition(id), "some stacks or labels");
        for section in Section::BOTH.into_iter().filter(|&section| section <= up_to) {
            let mut expected = addition_ids(segment, section).start;
            let read = database.additions(segment, section, |id, chunk| {
                (expected..id).take(MAX_DAMAGED).for_each(note);
                expected = id.saturating_add(1);
                if dictionary.apply(section, chunk).is_err() {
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
    pub(crate) fn unload_idle(&self) {
        self.loaded.lock().take_if(|loaded| loaded.used.elapsed() > KEEP_LOADED);
    }

    pub(crate) fn unload(&self) {
        self.loaded.lock().take();
    }

    fn note(&self, chunk: Chunk, holding: &str) {
        let mut damaged = self.damaged.lock();
        if damaged.len() < MAX_DAMAGED && damaged.insert(chunk) {
            self.report(format!("skipped a damaged chunk of the history, with {holding}"));
        }
    }
}
