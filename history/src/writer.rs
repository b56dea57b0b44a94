//! The history's thread: symbolizes closed windows, and saves them.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    path::Path,
    sync::{
        Arc,
        atomic::Ordering::Relaxed,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use profd_query::time::{Nanos, WINDOW, duration, nanos, since_epoch, wall};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::watch;

use crate::{
    compaction::Compaction,
    counts::Counts,
    database::{Database, LOG_BYTES, Saved, is_corruption},
    delta::Watermark,
    dictionary::Section,
    directory::Directory,
    disk::{Disk, Reporter},
    handle::{History, Signal},
    header::{EncodedWindow, Header, Numbering},
    interner::HostLabels,
    repair::connect,
    resymbolize::Resymbolizer,
    segment::{self, Segment},
    state::{
        Inbox, Limits, MAX_WAITING_BYTES, MAX_WAITING_WINDOWS, Memory, Progress, Settings, Shared,
        Storage,
    },
    times,
    window::Window,
};

const SYMBOL_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long a shutdown waits for the binaries that are being indexed.
const SHUTDOWN_SYMBOL_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer downtime may be a wrong clock at boot. It ages nothing until there was time to set that.
const PLAUSIBLE_DOWNTIME: Duration = Duration::from_hours(24);
const TIME_TO_SET_THE_CLOCK: Duration = Duration::from_mins(15);
const RETRY_WRITE: Duration = Duration::from_secs(2);

/// The time on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Since the Unix epoch.
    pub wall: Nanos,
    /// Nobody can set this clock, and it runs on while the machine sleeps.
    pub uptime: Nanos,
}

impl Now {
    fn read() -> Self {
        #[cfg(target_os = "linux")]
        let uptime = clock_gettime(ClockId::Boottime);
        #[cfg(not(target_os = "linux"))]
        let uptime = clock_gettime(ClockId::Monotonic);
        let uptime = nanos(uptime.try_into().unwrap_or_default());
        Self { wall: since_epoch(SystemTime::now()), uptime }
    }
}

/// Does the history's work, on the thread of [`History::start`] or for whoever steps it.
pub struct Writer {
    /// `None` without a directory, and while it cannot be opened.
    database: Option<Database>,
    shared: Arc<Shared>,
    /// Those in memory. The last is the current one.
    segments: BTreeMap<i64, Segment>,
    resymbolizer: Resymbolizer,
    compaction: Compaction,
    /// Added to the uptime, it gives the clock that ages go by.
    age_offset: Nanos,
    /// Downtime that is not in `age_offset` yet: when it began, and the uptime at its end.
    doubted_downtime: Option<Now>,
    write_error: String,
    signals: Receiver<Signal>,
    /// Last, so that it closes after the database has.
    progress: watch::Sender<Progress>,
}

impl History {
    /// Without a directory, it keeps the last hour in memory.
    pub fn start(
        directory: Option<&Path>,
        limits: Limits,
        labels: HostLabels,
        reporter: Reporter,
    ) -> Result<Self> {
        let (history, writer) = Writer::open(directory, limits, labels, reporter, Now::read())?;
        std::thread::Builder::new().name("history".into()).spawn(move || writer.run())?;
        Ok(history)
    }
}

impl Writer {
    /// Nothing is saved until [`Self::step`] is called.
    pub fn open(
        directory: Option<&Path>,
        limits: Limits,
        host_labels: HostLabels,
        reporter: Reporter,
        now: Now,
    ) -> Result<(History, Self)> {
        let disk = directory.map(Directory::lock).transpose()?.map(|it| Disk::new(it, reporter));
        // A first start on a full disk goes on without a database, but no later one may: it would
        // not know how to number its windows.
        let existing = disk.as_ref().filter(|disk| disk.directory.database().exists());
        let open = |disk: &Disk| {
            let path = disk.directory.database();
            connect(disk).with_context(|| format!("cannot open the history in {}", path.display()))
        };
        let database = existing.map(open).transpose()?;
        let saved = database.as_ref().map(last_saved).transpose()?.flatten();
        let last = saved.map_or(0, |saved| saved.last);
        let downtime = |saved: Saved| now.wall.saturating_sub(saved.wall).max(0);
        let doubted = saved.filter(|&saved| downtime(saved) > nanos(PLAUSIBLE_DOWNTIME));
        let believed = |saved| if doubted.is_some() { 0 } else { downtime(saved) };
        let age_clock = saved.map_or(0, |saved| saved.age_clock.saturating_add(believed(saved)));
        let shared = Arc::new(Shared {
            id: saved.map_or_else(new_id, |saved| saved.history),
            numbering: Numbering::after(last, now.wall),
            settings: Mutex::new(Settings::new(limits, host_labels)),
            inbox: Mutex::new(Inbox { last: (last, None), ..Inbox::default() }),
            memory: Mutex::new(Memory { last, ..Memory::default() }),
            disk,
            late: <_>::default(),
        });
        // Unlike crossbeam's, this channel sleeps without first yielding the CPU several times.
        let (sender, signals) = mpsc::sync_channel(1);
        let (progress, resymbolizer_progress) = watch::channel(Progress::default());
        let mut writer = Self {
            database,
            shared: shared.clone(),
            segments: BTreeMap::new(),
            resymbolizer: Resymbolizer::default(),
            compaction: Compaction::default(),
            age_offset: age_clock.saturating_sub(now.uptime),
            doubted_downtime: doubted.map(|saved| Now { wall: saved.wall, uptime: now.uptime }),
            write_error: String::new(),
            signals,
            progress,
        };
        // The history's id must be on disk before a cursor holds it.
        writer.write(now, |writer| writer.save(now, true));
        Ok((History { shared, signals: sender, progress: resymbolizer_progress }, writer))
    }

    fn run(mut self) {
        loop {
            let pause = if self.step(Now::read()) {
                Duration::ZERO
            } else if !self.write_error.is_empty() {
                RETRY_WRITE
            } else if self.awaits_symbols() {
                SYMBOL_POLL_INTERVAL
            } else {
                duration(2 * WINDOW)
            };
            match self.signals.recv_timeout(pause) {
                Ok(Signal::Work) | Err(RecvTimeoutError::Timeout) => {}
                Ok(Signal::Stop) | Err(RecvTimeoutError::Disconnected) => return self.stop(),
            }
        }
    }

    fn awaits_symbols(&self) -> bool {
        !self.progress.borrow().awaited.is_empty()
    }

    fn stop(mut self) {
        let deadline = Instant::now() + SHUTDOWN_SYMBOL_TIMEOUT;
        self.step(Now::read());
        while self.awaits_symbols() && Instant::now() < deadline {
            std::thread::sleep(SYMBOL_POLL_INTERVAL);
            self.step(Now::read());
        }
        let unsaved = self.shared.memory.lock().unsaved.len();
        if let Some(disk) = self.shared.disk.as_ref().filter(|_| unsaved > 0) {
            disk.report(format!("{unsaved} windows are lost: {}", self.write_error));
        }
    }

    /// Does what is due, and says whether more is.
    pub fn step(&mut self, now: Now) -> bool {
        let is_due = |down: &mut Now| now.uptime - down.uptime >= nanos(TIME_TO_SET_THE_CLOCK);
        if let Some(down) = self.doubted_downtime.take_if(is_due) {
            let downtime =
                now.wall.saturating_sub(now.uptime - down.uptime).saturating_sub(down.wall);
            self.age_offset = self.age_offset.saturating_add(downtime.max(0));
        }
        let shared = self.shared.clone();
        let first = || shared.inbox.lock().windows.front().cloned();
        while let Some(window) = first() {
            self.enter(&window, now);
            shared.inbox.lock().windows.pop_front();
        }
        let symbol_changes = shared.late.symbol_changes();
        for (module, which) in self.resymbolizer.changed() {
            let mut memory = shared.memory.lock();
            for (id, segment) in &mut self.segments {
                let dictionary = Arc::make_mut(memory.dictionaries.entry(*id).or_default());
                segment.interner.resymbolize(dictionary, &*module, which);
            }
        }
        let mut has_more = false;
        self.write(now, |writer| {
            let saved = writer.save(now, false);
            // Deleting what is old may be what makes room.
            let compacted = writer.compact(now).map(|more| has_more = more);
            saved.and(compacted)
        });
        if let (Some(disk), Some(database)) = (&shared.disk, &self.database)
            && disk.directory.log_bytes() > LOG_BYTES
        {
            // If it fails, the next write says why.
            database.empty_log().ok();
        }
        shared.late.note_taken(symbol_changes);
        has_more
    }

    fn enter(&mut self, window: &Window, now: Now) {
        let samples = (window.samples)();
        samples.modules.iter().for_each(|module| self.resymbolizer.follow(module));
        let pending: Vec<_> = samples.modules.iter().filter(|it| it.is_pending()).collect();
        let header = self.shared.numbering.header(window);
        let mut memory = self.shared.memory.lock();
        let has_room = |(id, segment): &(&i64, &Segment)| {
            !segment.is_full(&memory.dictionaries[id], self.shared.limits().bytes)
        };
        let id =
            self.segments.last_key_value().filter(has_room).map_or(header.first, |(id, _)| *id);
        let segment = self.segments.entry(id).or_default();
        segment.covered += header.duration;
        segment.largest_window_bytes = segment.largest_window_bytes.max(window.bytes);
        let dictionary = Arc::make_mut(memory.dictionaries.entry(id).or_default());
        let labels = &self.shared.host_labels();
        let [(tasks, _), (stacks, entries)] = Section::BOTH.map(|section| {
            let (rows, entries) = segment.interner.enter(dictionary, &samples, labels, section);
            (Counts::new(&rows), entries)
        });
        let keeps_times = window.has_times && !self.shared.limits().times_age.is_zero();
        let (chunks, times) = (
            [tasks.pack(), stacks.pack()],
            keeps_times.then(|| times::pack(&stacks, entries)).flatten(),
        );
        let header =
            Header { segment: id, closed: self.age_offset.saturating_add(now.uptime), ..header };
        memory
            .unsaved
            .push_back(Arc::new(EncodedWindow { times, ..EncodedWindow::new(header, chunks) }));
        memory.last = header.last;
        let pending = pending.iter().filter_map(|module| module.key());
        memory.awaited.extend(pending.map(str::to_owned));
        self.progress.send_modify(|progress| progress.awaited.clone_from(&memory.awaited));
    }

    /// Runs `change` on a database that is open and sound, if one can be had, and reports.
    fn write(&mut self, now: Now, change: impl FnOnce(&mut Self) -> rusqlite::Result<()>) {
        let shared = self.shared.clone();
        let mut storage = Storage::default();
        let mut oldest = None;
        if let Some(disk) = &shared.disk {
            let repaired = self.reconnect(disk, now);
            let changed = change(self);
            if changed.as_ref().is_err_and(is_corruption) {
                disk.needs_repair.store(true, Relaxed);
            }
            let error = repaired.and(changed.map_err(Into::into)).err();
            self.write_error = error.map(|error| error.to_string()).unwrap_or_default();
            if !self.write_error.is_empty() {
                disk.report(format!("cannot save the history: {}", self.write_error));
            }
            disk.unload_idle();
            let first = self.database.as_ref().and_then(|it| it.headers("1 LIMIT 1", []).ok());
            oldest = first.and_then(|headers| headers.first().copied());
            storage = Storage {
                disk_bytes: disk.directory.bytes(),
                limits: self.shared.limits(),
                windows: self.compaction.windows,
                write_error: self.write_error.clone(),
                ..Storage::default()
            };
        }
        self.trim_memory();
        let mut memory = shared.memory.lock();
        memory.awaited = self.resymbolizer.awaited();
        let oldest = oldest.or(memory.unsaved.front().map(|encoded| encoded.header));
        self.progress.send_replace(Progress {
            settled: memory.last,
            awaited: memory.awaited.clone(),
            oldest: oldest.map(|header| wall(header.start)),
            storage: Storage { unsaved_windows: memory.unsaved.len() as u64, ..storage },
        });
    }

    fn reconnect(&mut self, disk: &Disk, now: Now) -> Result<()> {
        let is_gone = !disk.directory.database().exists();
        if self.database.is_none() || is_gone || disk.needs_repair.load(Relaxed) {
            if self.database.take().is_some() && is_gone {
                disk.report("the history was deleted, and begins again");
            }
            let database = connect(disk)?;
            // A repair may have cost them chunks, so the dictionaries in memory are saved afresh.
            for segment in self.segments.values_mut() {
                (segment.saved, segment.saved_bytes) = Default::default();
            }
            self.database = Some(database);
            self.compaction = Compaction::default();
            self.save(now, true)?;
        }
        Ok(())
    }

    /// Writes the unsaved windows with all that they refer to, in one transaction.
    fn save(&mut self, now: Now, is_new_connection: bool) -> rusqlite::Result<()> {
        let Some(database) = &self.database else { return Ok(()) };
        if is_new_connection {
            self.compaction.windows = database.window_count()?;
        }
        let Memory { dictionaries, unsaved, last, .. } = self.shared.memory.lock().clone();
        let is_saved =
            |(id, segment): (&i64, &Segment)| segment.saved == dictionaries[id].watermark();
        if !is_new_connection && unsaved.is_empty() && self.segments.iter().all(is_saved) {
            return Ok(());
        }
        let sizes = database.atomically(|| {
            let age_clock = self.age_offset.saturating_add(now.uptime);
            // Doubted downtime is left out of both clocks, so that the next start still sees it.
            let without = |down: Now| down.wall.saturating_add(now.uptime - down.uptime);
            let wall = self.doubted_downtime.map_or(now.wall, without);
            database.set_saved(Saved { history: self.shared.id, last, wall, age_clock })?;
            // Those that are saved afresh replace their old chunks.
            if let Some((&id, _)) =
                self.segments.iter().find(|(_, it)| it.saved == Watermark::default())
            {
                database.delete_segments_from(id)?;
            }
            unsaved.iter().try_for_each(|encoded| database.insert(encoded))?;
            let save = |(id, it): (&i64, &Segment)| {
                segment::save(database, *id, &dictionaries[id], it.saved)
            };
            self.segments.iter().map(save).collect::<rusqlite::Result<Vec<_>>>()
        })?;
        for ((id, segment), bytes) in self.segments.iter_mut().zip(sizes) {
            segment.saved = dictionaries[id].watermark();
            segment.saved_bytes += bytes;
        }
        self.compaction.windows += unsaved.len() as u64;
        self.shared.memory.lock().unsaved.clear();
        Ok(())
    }

    fn compact(&mut self, now: Now) -> rusqlite::Result<bool> {
        let (Some(disk), Some(database)) = (&self.shared.disk, &self.database) else {
            return Ok(false);
        };
        let current = self.segments.keys().next().copied().unwrap_or(self.shared.numbering.first);
        let age_clock = self.age_offset.saturating_add(now.uptime);
        let has_more = self.compaction.step(
            disk,
            database,
            self.shared.limits(),
            current,
            (now.wall, age_clock),
        )?;
        self.resymbolizer.resymbolize_stored(disk, database, current)?;
        Ok(has_more)
    }

    /// Frees the segments that only the disk needs, and gives up windows that have waited too long.
    fn trim_memory(&mut self) {
        let mut memory = self.shared.memory.lock();
        let Memory { dictionaries, unsaved, .. } = &mut *memory;
        let Some(&current) = self.segments.keys().next_back() else { return };
        loop {
            let needed = unsaved.front().map_or(current, |encoded| encoded.header.segment);
            self.segments = self.segments.split_off(&needed);
            *dictionaries = dictionaries.split_off(&needed);
            let earlier = self.segments.range(..current);
            let bytes =
                earlier.map(|(id, it)| it.interner.bytes(&dictionaries[id]) as u64).sum::<u64>()
                    + unsaved
                        .iter()
                        .map(|it| it.header.bytes + it.times.as_ref().map_or(0, Vec::len) as u64)
                        .sum::<u64>();
            if unsaved.len() <= MAX_WAITING_WINDOWS && bytes <= MAX_WAITING_BYTES as u64 {
                return;
            }
            unsaved.pop_front();
            self.shared.inbox.lock().dropped += 1;
        }
    }
}

fn new_id() -> i64 {
    (RandomState::new().hash_one(()) >> 1).cast_signed()
}

/// The windows know their numbers too, should the row that holds the last be lost.
fn last_saved(database: &Database) -> rusqlite::Result<Option<Saved>> {
    let newest = database.headers("1 ORDER BY id DESC LIMIT 1", [])?.pop();
    let inferred = newest.map(|header| Saved {
        history: new_id(),
        last: header.last,
        wall: header.end(),
        age_clock: header.closed,
    });
    Ok(match (database.saved()?, inferred) {
        (Some(saved), Some(newest)) if saved.last < newest.last => inferred,
        (saved, _) => saved.or(inferred),
    })
}
