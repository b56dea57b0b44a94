//! One consistent view of the history: on disk, in memory and still open.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use parking_lot::RwLockReadGuard;
use profd_query::{Error, ErrorKind, Query, Result, time::Nanos};
use rusqlite::Params;

use crate::{
    counts::Counts,
    database::Database,
    dictionary::{Dictionary, Section},
    disk::Disk,
    handle::History,
    header::{Header, Level},
    interner::Interner,
    selection::Selection,
    state::Memory,
    times::{self, Times},
    window::{Module, Window},
};

/// The segment of the windows that the writer has not seen. Each snapshot symbolizes those itself.
const FRESH: i64 = i64::MAX;

type Entered = (Rc<Counts>, Times);

fn unreadable(error: impl std::fmt::Display) -> Error {
    ErrorKind::Internal.because(format!("cannot read the history: {error}"))
}

fn corrupt() -> Error {
    ErrorKind::Unavailable
        .because("the history is damaged, and is being rebuilt; try again shortly")
}

/// What one answer may cost.
#[derive(Clone)]
pub struct Budget {
    /// The memory that it may take.
    pub bytes: usize,
    /// Set once nobody wants it any more.
    pub is_cancelled: Arc<AtomicBool>,
    /// A profile that reaches past this time, and lacks symbols that are on their way, is given up:
    /// its scan fails, and [`Snapshot::take_awaited`] says what to wait for.
    pub awaits_symbols_after: Nanos,
}

impl Budget {
    /// It is never cancelled, and waits for nothing.
    pub fn new(bytes: usize) -> Self {
        Self { bytes, is_cancelled: Arc::default(), awaits_symbols_after: Nanos::MAX }
    }

    /// Whether to go on with an answer that takes `bytes` so far.
    pub fn check(&self, bytes: usize) -> Result<()> {
        if bytes > self.bytes {
            return Err(ErrorKind::Exhausted.because(format!(
                "the answer needs more than the daemon's limit of {} MiB; ask for a shorter range or fewer processes, drop the labels pid and tid, or raise query_mib",
                self.bytes >> 20
            )));
        }
        if self.is_cancelled.load(Relaxed) {
            return Err(ErrorKind::Cancelled.because("the client has gone"));
        }
        Ok(())
    }
}

/// The symbols that a profile lacks.
pub struct Awaited {
    /// Where the profile ends.
    pub end: Nanos,
    pub(crate) keys: BTreeSet<String>,
    /// Those among them in windows that are not stored.
    pub(crate) indexing: Vec<Arc<dyn Module>>,
}

impl Awaited {
    /// Whether some are still on their way.
    pub fn is_pending(&self, history: &History) -> bool {
        self.indexing.iter().any(|module| module.is_pending())
            || self.keys.iter().any(|key| history.awaits(key))
    }
}

/// The history at one moment.
pub struct Snapshot<'a> {
    history: &'a History,
    pub(crate) budget: Budget,
    stored: Option<Stored<'a>>,
    pub(crate) memory: Memory,
    fresh: Vec<(Header, Window)>,
    /// The counts of the fresh windows and their times, by id and section, once they have been symbolized.
    fresh_counts: RefCell<BTreeMap<(i64, Section), Entered>>,
    /// The modules in fresh windows that were pending before any frame was symbolized.
    pub(crate) indexing: RefCell<Vec<Arc<dyn Module>>>,
    pub(crate) awaited: RefCell<Option<Awaited>>,
    /// The last of the open windows, if they were asked for.
    open: Option<Header>,
    /// Whether it is of a recording's window.
    pub(crate) is_recorded: bool,
}

struct Stored<'a> {
    disk: &'a Disk,
    database: Database,
    /// The ids from here on are of windows that `memory` has.
    end: i64,
    /// Last, so that the database is closed first.
    _no_repair: RwLockReadGuard<'a, bool>,
}

impl History {
    /// `open` must have been taken before this call, so that a window that closes meanwhile is
    /// seen twice, and not never.
    pub fn snapshot(&self, open: Vec<Window>, budget: Budget) -> Result<Snapshot<'_>> {
        let shared = &*self.shared;
        let usable = shared.disk.as_ref().and_then(|disk| {
            let guard = disk.is_usable.read();
            // The writer makes a deleted database again with its next window.
            (*guard && disk.directory.database().exists()).then_some((disk, guard))
        });
        let last_open = open.last().map(|window| shared.numbering.header(window));
        let waiting = shared.inbox.lock().windows.clone();
        // The writer clears `memory` only after a commit, so under its lock no window is missed.
        let locked = shared.memory.lock();
        let memory = locked.clone();
        let first_unsaved = memory.unsaved.front().map_or(memory.last + 1, |it| it.header.first);
        let stored = usable.map(|(disk, guard)| {
            let opened = Database::open(&disk.directory.database());
            let frozen = opened.and_then(|database| database.freeze().map(|()| database));
            let database = disk.tolerate(frozen).map_err(unreadable)?.ok_or_else(corrupt)?;
            let end = Header::first_id(first_unsaved);
            Result::Ok(Stored { disk, database, end, _no_repair: guard })
        });
        drop(locked);
        let mut snapshot = self.of_windows(waiting.into_iter().chain(open), budget);
        let mut last = memory.last;
        snapshot.fresh.retain(|(it, _)| (it.last > last).then(|| last = it.last).is_some());
        Ok(Snapshot { stored: stored.transpose()?, memory, open: last_open, ..snapshot })
    }

    /// A snapshot of a recording's window alone, which gets the host's labels from the history.
    pub fn recorded(&self, window: Window, budget: Budget) -> Snapshot<'_> {
        Snapshot { is_recorded: true, ..self.of_windows([window], budget) }
    }

    fn of_windows(
        &self,
        windows: impl IntoIterator<Item = Window>,
        budget: Budget,
    ) -> Snapshot<'_> {
        let header = |it: &Window| Header { segment: FRESH, ..self.shared.numbering.header(it) };
        Snapshot {
            history: self,
            budget,
            stored: None,
            memory: Memory::default(),
            fresh: windows.into_iter().map(|window| (header(&window), window)).collect(),
            fresh_counts: RefCell::default(),
            indexing: RefCell::default(),
            awaited: RefCell::default(),
            open: None,
            is_recorded: false,
        }
    }
}

impl Snapshot<'_> {
    pub(crate) fn window_length(&self) -> Nanos {
        profd_query::time::nanos(self.history.shared.limits().window)
    }

    /// What to wait for before another try, if a scan has given a profile up.
    pub fn take_awaited(&self) -> Option<Awaited> {
        self.awaited.take()
    }

    /// The windows on disk for which an SQL condition holds, in the order of their ids.
    pub(crate) fn stored(&self, condition: &str, values: impl Params) -> Result<Vec<Header>> {
        let Some(Stored { disk, database, end, .. }) = &self.stored else { return Ok(Vec::new()) };
        let headers = disk.tolerate(database.headers(condition, values)).map_err(unreadable)?;
        let mut headers = headers.ok_or_else(corrupt)?;
        headers.retain(|header| header.id() < *end);
        Ok(headers)
    }

    pub(crate) fn unsaved(&self) -> impl Iterator<Item = Header> {
        self.memory.unsaved.iter().map(|encoded| encoded.header)
    }

    /// The ids of the windows that have their samples' times.
    pub(crate) fn timed(&self) -> Result<BTreeSet<i64>> {
        let stored = self
            .stored
            .iter()
            .map(|it| it.disk.tolerate(it.database.timed("")).map_err(unreadable));
        let stored = stored.collect::<Result<Vec<_>>>()?.into_iter().flatten().flatten();
        let unsaved =
            self.memory.unsaved.iter().filter(|it| it.times.is_some()).map(|it| it.header.id());
        let fresh =
            self.fresh.iter().filter(|(_, window)| window.has_times).map(|(header, _)| header.id());
        Ok(stored.chain(unsaved).chain(fresh).collect())
    }

    /// Windows that lack the type are left out, and so are gaps.
    pub(crate) fn select(&self, Query { range, criteria, .. }: &Query) -> Result<Selection> {
        let earliest = range.start.map_or(0, |start| start - Level::Minutes.length());
        let starts = [earliest, range.end.unwrap_or(Nanos::MAX)];
        let mut headers = self.stored("start >= ? AND start < ? ORDER BY id", starts)?;
        headers.extend(self.unsaved().chain(self.fresh.iter().map(|(header, _)| *header)));
        let has_type = |header: &Header| self.is_recorded || header.has(criteria.profile_type);
        let lacking: Vec<_> = headers.extract_if(.., |header| !has_type(header)).collect();
        let mut selection = Selection::new(range, &headers, self.timed()?);
        if selection.windows.is_empty()
            && !Selection::new(range, &lacking, selection.timed.clone()).windows.is_empty()
        {
            return Err(ErrorKind::Precondition.because(criteria.profile_type.not_collected()));
        }
        selection.not_missing.extend(self.open.filter(has_type).map(|open| open.start..Nanos::MAX));
        Ok(selection)
    }

    /// That of one segment's windows, with all sections up to this one.
    pub(crate) fn dictionary(
        &self,
        windows: &[Header],
        section: Section,
    ) -> Result<Arc<Dictionary>> {
        let segment = windows[0].segment;
        if segment == FRESH {
            let (mut dictionary, mut interner) = (Dictionary::default(), Interner::default());
            let labels = self.history.shared.host_labels();
            for (header, window) in self.fresh.iter().filter(|(header, _)| windows.contains(header))
            {
                let samples = (window.samples)();
                let pending = samples.modules.iter().filter(|module| module.is_pending());
                self.indexing.borrow_mut().extend(pending.cloned());
                for section in Section::BOTH.into_iter().filter(|&it| it <= section) {
                    let (rows, times) = interner.enter(&mut dictionary, &samples, &labels, section);
                    self.fresh_counts
                        .borrow_mut()
                        .insert((header.id(), section), (Counts::new(&rows).into(), times));
                }
            }
            return Ok(Arc::new(dictionary));
        }
        match (self.memory.dictionaries.get(&segment), &self.stored) {
            (Some(dictionary), _) => Ok(dictionary.clone()),
            (None, Some(it)) => {
                it.disk.dictionary(&it.database, segment, section).map_err(unreadable)
            }
            (None, None) => Ok(Arc::default()),
        }
    }

    /// `None` if they are damaged.
    pub(crate) fn counts(&self, header: &Header, section: Section) -> Result<Option<Rc<Counts>>> {
        self.budget.check(0)?;
        if let Some(stored) = self.stored.as_ref().filter(|stored| header.id() < stored.end) {
            let counts =
                stored.disk.counts(&stored.database, header, section).map_err(unreadable)?;
            return Ok(counts.map(Rc::new));
        }
        if let Some(unsaved) = self.memory.unsaved.iter().find(|it| it.header.id() == header.id()) {
            return Ok(Counts::unpack(&unsaved.chunks[section as usize]).ok().map(Rc::new));
        }
        Ok(self
            .fresh_counts
            .borrow()
            .get(&(header.id(), section))
            .map(|(counts, _)| counts.clone()))
    }

    /// Those of the counts of [`Section::Stacks`]. `None` if they are damaged.
    pub(crate) fn times(&self, header: &Header, counts: &Counts) -> Result<Option<Times>> {
        if let Some(stored) = self.stored.as_ref().filter(|stored| header.id() < stored.end) {
            return stored.disk.times(&stored.database, header, counts).map_err(unreadable);
        }
        if let Some(unsaved) = self.memory.unsaved.iter().find(|it| it.header.id() == header.id()) {
            return Ok(unsaved.times.as_ref().and_then(|chunk| times::unpack(counts, chunk).ok()));
        }
        Ok(self
            .fresh_counts
            .borrow_mut()
            .remove(&(header.id(), Section::Stacks))
            .map(|(_, times)| times))
    }
}
