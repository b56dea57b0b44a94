//! One consistent look at the history: on disk, in memory and still open.

use std::{
    cell::RefCell,
    ops,
    sync::{
        Arc, RwLockReadGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use profd_profile::ProfileType;
use profd_rpc::server::request::NOT_COLLECTED;
use rusqlite::Params;

use super::{
    History, Memory,
    counts::Counts,
    database::Database,
    dictionary::{Dictionary, Part},
    disk::Disk,
    naming::Namer,
    selection::{Range, Selection},
    span::{Nanos, Packed, Span},
};
use crate::{
    locks::{self, lock},
    tally::Window,
};

/// The volume of the windows that the writer has not seen. Each reading names those for itself.
const FRESH: i64 = i64::MAX;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error(
        "the answer needs more than the daemon's limit of {0} MiB; ask for a shorter range or fewer processes, drop the labels pid and tid, or raise query_mib"
    )]
    TooLarge(usize),
    #[error("{NOT_COLLECTED}")]
    NotCollected,
    #[error("the client has gone")]
    Cancelled,
    #[error("the history is damaged, and is being rebuilt; try again shortly")]
    Corrupt,
    #[error("cannot read the history: {0}")]
    Database(#[from] rusqlite::Error),
}

pub(super) type Result<T> = std::result::Result<T, ReadError>;

/// The memory that one answer may take, and whether anyone still wants it.
pub(crate) struct Budget {
    pub(super) limit: usize,
    is_cancelled: Arc<AtomicBool>,
}

impl Budget {
    pub(crate) fn new(limit: usize, is_cancelled: Arc<AtomicBool>) -> Self {
        Self { limit, is_cancelled }
    }

    /// Whether to go on with an answer that takes `bytes` so far.
    pub(crate) fn check(&self, bytes: usize) -> Result<()> {
        if bytes > self.limit {
            return Err(ReadError::TooLarge(self.limit >> 20));
        }
        if self.is_cancelled.load(Relaxed) { Err(ReadError::Cancelled) } else { Ok(()) }
    }
}

pub(crate) struct Reading<'a> {
    pub(super) history: &'a History,
    pub(super) budget: Budget,
    stored: Option<Stored<'a>>,
    pub(super) memory: Memory,
    pub(super) fresh: Vec<(Span, Arc<Window>)>,
    /// The counts of the fresh windows, once they have been named.
    named: RefCell<Vec<Packed>>,
    /// The last of the open windows, if they were asked for.
    open: Option<Span>,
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
    pub(crate) fn read(&self, open: Vec<Window>, budget: Budget) -> Result<Reading<'_>> {
        let shared = &*self.shared;
        let usable = shared.disk.as_ref().and_then(|disk| {
            let guard = locks::read(&disk.is_usable);
            // The writer makes a deleted database again with its next window.
            (*guard && disk.directory.database().exists()).then_some((disk, guard))
        });
        let last_open = open.last().map(|window| shared.numbering.span(window));
        let waiting = lock(&shared.inbox).windows.clone();
        // The writer clears `memory` only after a commit, so under its lock no window is missed.
        let locked = lock(&shared.memory);
        let memory = locked.clone();
        let first_unsaved = memory.unsaved.front().map_or(memory.last + 1, |it| it.span.first);
        let stored = usable.map(|(disk, guard)| {
            let opened = Database::open(&disk.directory.database());
            let frozen = opened.and_then(|database| database.freeze().map(|()| database));
            let database = disk.tolerate(frozen)?.ok_or(ReadError::Corrupt)?;
            Result::Ok(Stored {
                disk,
                database,
                end: Span::first_id(first_unsaved),
                _no_repair: guard,
            })
        });
        drop(locked);
        let mut reading =
            self.read_only(waiting.into_iter().chain(open.into_iter().map(Arc::new)), budget);
        let mut last = memory.last;
        reading.fresh.retain(|(span, _)| (span.last > last).then(|| last = span.last).is_some());
        Ok(Reading { stored: stored.transpose()?, memory, open: last_open, ..reading })
    }

    /// A reading of a recording's window, which has collected whatever type was asked for.
    pub(crate) fn read_recorded(&self, window: Arc<Window>, budget: Budget) -> Reading<'_> {
        let mut reading = self.read_only([window], budget);
        reading.fresh[0].0.has_off_cpu = true;
        reading
    }

    /// A reading of these windows alone.
    fn read_only(
        &self,
        windows: impl IntoIterator<Item = Arc<Window>>,
        budget: Budget,
    ) -> Reading<'_> {
        let span = |window: &Window| Span { volume: FRESH, ..self.shared.numbering.span(window) };
        Reading {
            history: self,
            budget,
            stored: None,
            memory: Memory::default(),
            fresh: windows.into_iter().map(|window| (span(&window), window)).collect(),
            named: RefCell::default(),
            open: None,
        }
    }
}

impl Reading<'_> {
    /// The windows on disk for which an SQL condition holds, in the order of their ids.
    pub(super) fn stored(&self, condition: &str, values: impl Params) -> Result<Vec<Span>> {
        let Some(Stored { disk, database, end, .. }) = &self.stored else { return Ok(Vec::new()) };
        let Some(mut spans) = disk.tolerate(database.spans(condition, values))? else {
            return Err(ReadError::Corrupt);
        };
        spans.retain(|span| span.id() < *end);
        Ok(spans)
    }

    pub(super) fn unsaved(&self) -> impl Iterator<Item = Span> {
        self.memory.unsaved.iter().map(|packed| packed.span)
    }

    /// Windows that lack the type are left out, and so are gaps.
    pub(super) fn select(&self, range: Range, profile_type: ProfileType) -> Result<Selection> {
        let mut spans = self.stored("start >= ? AND start < ? ORDER BY id", range.starts())?;
        spans.extend(self.unsaved().chain(self.fresh.iter().map(|(span, _)| *span)));
        let lacking: Vec<_> = spans.extract_if(.., |span| !span.has(profile_type)).collect();
        let mut selection = Selection::new(range, &spans);
        if selection.windows.is_empty() && !Selection::new(range, &lacking).windows.is_empty() {
            return Err(ReadError::NotCollected);
        }
        let open = self.open.filter(|open| open.has(profile_type));
        selection.also_covered.extend(open.map(|open| open.start..Nanos::MAX));
        Ok(selection)
    }

    /// Calls `visit` for each volume of a selection, and notes there which windows are damaged.
    pub(super) fn volumes(
        &self,
        selection: &mut Selection,
        part: Part,
        mut visit: impl FnMut(&Dictionary, &mut VolumeCounts) -> Result<()>,
    ) -> Result<()> {
        let (mut start, mut skipped) = (0, Vec::new());
        for windows in selection.windows.chunk_by(|one, next| one.volume == next.volume) {
            self.budget.check(0)?;
            let dictionary = self.dictionary(windows, part)?;
            let places = start..start + windows.len();
            start = places.end;
            let skipped = &mut skipped;
            visit(
                &dictionary,
                &mut VolumeCounts { reading: self, selection, part, places, skipped },
            )?;
        }
        selection.skipped = skipped;
        Ok(())
    }

    fn dictionary(&self, windows: &[Span], part: Part) -> Result<Arc<Dictionary>> {
        let volume = windows[0].volume;
        if volume == FRESH {
            let (mut dictionary, mut namer) = (Dictionary::default(), Namer::default());
            let name = |(span, window): &(Span, Arc<Window>)| {
                let labels = &self.history.shared.host_labels();
                let mut chunks = [Vec::new(), Vec::new()];
                chunks[part as usize] =
                    Counts::pack(&namer.enter(&mut dictionary, &window.tally, labels, part));
                Packed::new(*span, chunks)
            };
            let taken = self.fresh.iter().filter(|(span, _)| windows.contains(span));
            self.named.replace(taken.map(name).collect());
            return Ok(Arc::new(dictionary));
        }
        Ok(match (self.memory.dictionaries.get(&volume), &self.stored) {
            (Some(dictionary), _) => dictionary.clone(),
            (None, Some(stored)) => stored.disk.dictionary(&stored.database, volume, part)?,
            (None, None) => Arc::default(),
        })
    }

    fn counts(&self, span: &Span, part: Part) -> Result<Option<Counts>> {
        self.budget.check(0)?;
        if let Some(stored) = self.stored.as_ref().filter(|stored| span.id() < stored.end) {
            return Ok(stored.disk.counts(&stored.database, span, part)?);
        }
        let named = self.named.borrow();
        let mut held = self.memory.unsaved.iter().map(|packed| &**packed).chain(&*named);
        let packed = held.find(|packed| packed.span.id() == span.id());
        Ok(packed.and_then(|packed| Counts::unpack(&packed.chunks[part as usize]).ok()))
    }
}

/// The counts of the selected windows of one volume.
pub(super) struct VolumeCounts<'a> {
    reading: &'a Reading<'a>,
    selection: &'a Selection,
    part: Part,
    places: ops::Range<usize>,
    skipped: &'a mut Vec<usize>,
}

impl VolumeCounts<'_> {
    /// Visits each window once: by itself, or inside a sum that `may_sum` allows.
    pub(super) fn each(
        &mut self,
        may_sum: impl Fn(&Span) -> bool,
        mut visit: impl FnMut(&Span, &Counts),
    ) -> Result<()> {
        let Self { reading, selection, part, .. } = *self;
        let volume = selection.windows[self.places.start].volume;
        let mut is_done = vec![false; self.places.end];
        for sum in selection.sums.iter().filter(|sum| sum.volume == volume && may_sum(sum)) {
            let inside = &mut is_done[selection.inside(sum)];
            if !inside.contains(&true)
                && let Some(counts) = reading.counts(sum, part)?
            {
                visit(sum, &counts);
                inside.fill(true);
            }
        }
        for place in self.places.clone().filter(|&place| !is_done[place]) {
            let span = &selection.windows[place];
            match reading.counts(span, part)? {
                Some(counts) => visit(span, &counts),
                None => self.skipped.push(place),
            }
        }
        Ok(())
    }
}
