//! The history's thread: names closed windows, and saves them.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::Ordering::Relaxed,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result};
use profd_proto::v1::Storage;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::watch;

use super::{
    Bell, History, HostLabels, Inbox, Limits, MAX_WAITING_BYTES, MAX_WAITING_WINDOWS, Memory,
    Progress, Settings, Shared,
    additions::Mark,
    counts::Counts,
    database::{Database, LOG_BYTES, Saved, is_corruption},
    dictionary::Part,
    directory::Directory,
    disk::Disk,
    late::Late,
    renaming::Followed,
    repair::connect,
    span::{Nanos, Numbering, Packed, Span, nanos, since_epoch, wall},
    upkeep::Upkeep,
    volume::{self, Volume},
};
use crate::{
    locks::lock,
    problems::Problems,
    tally::{LONGEST_WINDOW as WINDOW, Window},
};

const POLL_NAMES: Duration = Duration::from_millis(50);
/// How long a shutdown waits for the binaries that are being indexed.
const LAST_NAMES: Duration = Duration::from_secs(2);
/// Longer downtime may be a wrong clock at boot. It ages nothing until there was time to set that.
const PLAUSIBLE_DOWNTIME: Duration = Duration::from_hours(24);
const TIME_TO_SET_THE_CLOCK: Duration = Duration::from_mins(15);
const RETRY_WRITE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub(super) struct Now {
    pub wall: Nanos,
    /// Nobody can set this clock, and it runs on while the machine sleeps.
    pub uptime: Nanos,
}

impl Now {
    pub(super) fn read() -> Self {
        #[cfg(target_os = "linux")]
        let uptime = clock_gettime(ClockId::Boottime);
        #[cfg(not(target_os = "linux"))]
        let uptime = clock_gettime(ClockId::Monotonic);
        let uptime = nanos(uptime.try_into().unwrap_or_default());
        Self { wall: since_epoch(SystemTime::now()), uptime }
    }
}

pub(super) struct Writer {
    /// `None` without a directory, and while it cannot be opened.
    database: Option<Database>,
    shared: Arc<Shared>,
    /// Those in memory. The last is the current one.
    volumes: BTreeMap<i64, Volume>,
    followed: Followed,
    upkeep: Upkeep,
    /// Added to the uptime, it gives the clock that ages go by.
    age_offset: Nanos,
    /// Downtime that is not in `age_offset` yet: when it began, and the uptime at its end.
    doubted_downtime: Option<Now>,
    write_error: String,
    bell: Receiver<Bell>,
    /// Last, so that it closes after the database has.
    progress: watch::Sender<Progress>,
}

impl Writer {
    pub(super) fn open(
        directory: Option<&Path>,
        limits: Limits,
        host_labels: HostLabels,
        problems: Problems,
        now: Now,
    ) -> Result<(History, Self)> {
        let disk = directory.map(Directory::lock).transpose()?.map(|it| Disk::new(it, problems));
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
            settings: Mutex::new(Settings { limits, host_labels: host_labels.into() }),
            inbox: Mutex::new(Inbox { last: (last, None), ..Inbox::default() }),
            memory: Mutex::new(Memory { last, ..Memory::default() }),
            disk,
            late: Late::default(),
        });
        // Unlike crossbeam's, this channel sleeps without first yielding the CPU several times.
        let (ringer, bell) = mpsc::sync_channel(1);
        let (progress, followed_progress) = watch::channel(Progress::default());
        let mut writer = Self {
            database,
            shared: shared.clone(),
            volumes: BTreeMap::new(),
            followed: Followed::default(),
            upkeep: Upkeep::default(),
            age_offset: age_clock.saturating_sub(now.uptime),
            doubted_downtime: doubted.map(|saved| Now { wall: saved.wall, uptime: now.uptime }),
            write_error: String::new(),
            bell,
            progress,
        };
        // The history's id must be on disk before a cursor holds it.
        writer.write(now, |writer| writer.save(now, true));
        Ok((History { shared, bell: ringer, progress: followed_progress }, writer))
    }

    pub(super) fn run(mut self) {
        loop {
            let pause = if self.step(Now::read()) {
                Duration::ZERO
            } else if !self.write_error.is_empty() {
                RETRY_WRITE
            } else if self.awaits_names() {
                POLL_NAMES
            } else {
                2 * WINDOW
            };
            match self.bell.recv_timeout(pause) {
                Ok(Bell::Work) | Err(RecvTimeoutError::Timeout) => {}
                Ok(Bell::Stop) | Err(RecvTimeoutError::Disconnected) => return self.stop(),
            }
        }
    }

    fn awaits_names(&self) -> bool {
        !self.progress.borrow().awaited.is_empty()
    }

    fn stop(mut self) {
        let deadline = Instant::now() + LAST_NAMES;
        self.step(Now::read());
        while self.awaits_names() && Instant::now() < deadline {
            std::thread::sleep(POLL_NAMES);
            self.step(Now::read());
        }
        let unsaved = lock(&self.shared.memory).unsaved.len();
        if let Some(disk) = self.shared.disk.as_ref().filter(|_| unsaved > 0) {
            disk.problems.report(format!("{unsaved} windows are lost: {}", self.write_error));
        }
    }

    /// Does what is due, and says whether more is.
    pub(super) fn step(&mut self, now: Now) -> bool {
        let is_due = |down: &mut Now| now.uptime - down.uptime >= nanos(TIME_TO_SET_THE_CLOCK);
        if let Some(down) = self.doubted_downtime.take_if(is_due) {
            let downtime =
                now.wall.saturating_sub(now.uptime - down.uptime).saturating_sub(down.wall);
            self.age_offset = self.age_offset.saturating_add(downtime.max(0));
        }
        let shared = self.shared.clone();
        let first = || lock(&shared.inbox).windows.front().cloned();
        while let Some(window) = first() {
            self.enter(&window, now);
            lock(&shared.inbox).windows.pop_front();
        }
        let renamings = shared.late.renamings();
        for (binary, which) in self.followed.changed() {
            let mut memory = lock(&shared.memory);
            for (id, volume) in &mut self.volumes {
                let dictionary = Arc::make_mut(memory.dictionaries.entry(*id).or_default());
                volume.namer.rename(dictionary, &binary, which);
            }
        }
        let mut has_more = false;
        self.write(now, |writer| {
            let saved = writer.save(now, false);
            // Deleting what is old may be what makes room.
            let tidied = writer.tidy(now).map(|more| has_more = more);
            saved.and(tidied)
        });
        if let (Some(disk), Some(database)) = (&shared.disk, &self.database)
            && disk.directory.log_bytes() > LOG_BYTES
        {
            // If it fails, the next write says why.
            database.empty_log().ok();
        }
        shared.late.note_taken(renamings);
        has_more
    }

    fn enter(&mut self, window: &Window, now: Now) {
        window.tally.binaries().for_each(|binary| self.followed.follow(binary));
        let pending: Vec<_> = window.tally.binaries().filter(|it| it.is_pending()).collect();
        let span = self.shared.numbering.span(window);
        let mut memory = lock(&self.shared.memory);
        let has_room = |(id, volume): &(&i64, &Volume)| {
            !volume.is_full(&memory.dictionaries[id], self.shared.limits().bytes)
        };
        let id = self.volumes.last_key_value().filter(has_room).map_or(span.first, |(id, _)| *id);
        let volume = self.volumes.entry(id).or_default();
        volume.covered += span.duration;
        volume.largest_window_bytes = volume.largest_window_bytes.max(window.tally.bytes());
        let dictionary = Arc::make_mut(memory.dictionaries.entry(id).or_default());
        let labels = &self.shared.host_labels();
        let chunks = Part::BOTH
            .map(|part| Counts::pack(&volume.namer.enter(dictionary, &window.tally, labels, part)));
        let span = Span { volume: id, closed: self.age_offset.saturating_add(now.uptime), ..span };
        memory.unsaved.push_back(Arc::new(Packed::new(span, chunks)));
        memory.last = span.last;
        let pending = pending.iter().filter_map(|binary| binary.key());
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
                disk.problems.report(format!("cannot save the history: {}", self.write_error));
            }
            disk.unload_idle();
            let first = self.database.as_ref().and_then(|it| it.spans("1 LIMIT 1", []).ok());
            oldest = first.and_then(|spans| spans.first().copied());
            storage = Storage {
                disk_bytes: disk.directory.bytes(),
                max_disk_bytes: self.shared.limits().bytes,
                max_age: self.shared.limits().age.try_into().ok(),
                windows: self.upkeep.windows,
                write_error: self.write_error.clone(),
                ..Storage::default()
            };
        }
        self.shed();
        let mut memory = lock(&shared.memory);
        memory.awaited = self.followed.awaited();
        let oldest = oldest.or(memory.unsaved.front().map(|packed| packed.span));
        self.progress.send_replace(Progress {
            settled: memory.last,
            awaited: memory.awaited.clone(),
            oldest: oldest.map(|span| wall(span.start)),
            storage: Storage { unsaved_windows: memory.unsaved.len() as u64, ..storage },
        });
    }

    fn reconnect(&mut self, disk: &Disk, now: Now) -> Result<()> {
        let is_gone = !disk.directory.database().exists();
        if self.database.is_none() || is_gone || disk.needs_repair.load(Relaxed) {
            if self.database.take().is_some() && is_gone {
                disk.problems.report("the history was deleted, and begins again");
            }
            let database = connect(disk)?;
            // A repair may have cost them chunks, so the dictionaries in memory are saved afresh.
            for volume in self.volumes.values_mut() {
                (volume.saved, volume.saved_bytes) = Default::default();
            }
            self.database = Some(database);
            self.upkeep = Upkeep::default();
            self.save(now, true)?;
        }
        Ok(())
    }

    /// Writes the unsaved windows with all that they refer to, in one transaction.
    fn save(&mut self, now: Now, is_new_connection: bool) -> rusqlite::Result<()> {
        let Some(database) = &self.database else { return Ok(()) };
        if is_new_connection {
            self.upkeep.windows = database.window_count()?;
        }
        let Memory { dictionaries, unsaved, last, .. } = lock(&self.shared.memory).clone();
        let is_saved = |(id, volume): (&i64, &Volume)| volume.saved == dictionaries[id].mark();
        if !is_new_connection && unsaved.is_empty() && self.volumes.iter().all(is_saved) {
            return Ok(());
        }
        let sizes = database.atomically(|| {
            let age_clock = self.age_offset.saturating_add(now.uptime);
            // Doubted downtime is left out of both clocks, so that the next start still sees it.
            let without = |down: Now| down.wall.saturating_add(now.uptime - down.uptime);
            let wall = self.doubted_downtime.map_or(now.wall, without);
            database.set_saved(Saved { history: self.shared.id, last, wall, age_clock })?;
            // Those that are saved afresh replace their old chunks.
            if let Some((&id, _)) = self.volumes.iter().find(|(_, it)| it.saved == Mark::default())
            {
                database.delete_volumes_from(id)?;
            }
            unsaved.iter().try_for_each(|packed| database.insert(packed))?;
            let save = |(id, it): (&i64, &Volume)| {
                volume::save(database, *id, &dictionaries[id], it.saved)
            };
            self.volumes.iter().map(save).collect::<rusqlite::Result<Vec<_>>>()
        })?;
        for ((id, volume), bytes) in self.volumes.iter_mut().zip(sizes) {
            volume.saved = dictionaries[id].mark();
            volume.saved_bytes += bytes;
        }
        self.upkeep.windows += unsaved.len() as u64;
        lock(&self.shared.memory).unsaved.clear();
        Ok(())
    }

    fn tidy(&mut self, now: Now) -> rusqlite::Result<bool> {
        let (Some(disk), Some(database)) = (&self.shared.disk, &self.database) else {
            return Ok(false);
        };
        let current = self.volumes.keys().next().copied().unwrap_or(self.shared.numbering.first);
        let age_clock = self.age_offset.saturating_add(now.uptime);
        let has_more = self.upkeep.step(
            disk,
            database,
            self.shared.limits(),
            current,
            (now.wall, age_clock),
        )?;
        self.followed.rename_stored(disk, database, current)?;
        Ok(has_more)
    }

    /// Frees the volumes that only the disk needs, and gives up windows that have waited too long.
    fn shed(&mut self) {
        let mut memory = lock(&self.shared.memory);
        let Memory { dictionaries, unsaved, .. } = &mut *memory;
        let Some(&current) = self.volumes.keys().next_back() else { return };
        loop {
            let needed = unsaved.front().map_or(current, |packed| packed.span.volume);
            self.volumes = self.volumes.split_off(&needed);
            *dictionaries = dictionaries.split_off(&needed);
            let earlier = self.volumes.range(..current);
            let bytes =
                earlier.map(|(id, it)| it.namer.bytes(&dictionaries[id]) as u64).sum::<u64>()
                    + unsaved.iter().map(|packed| packed.span.bytes).sum::<u64>();
            if unsaved.len() <= MAX_WAITING_WINDOWS && bytes <= MAX_WAITING_BYTES as u64 {
                return;
            }
            unsaved.pop_front();
            lock(&self.shared.inbox).dropped += 1;
        }
    }
}

fn new_id() -> i64 {
    (RandomState::new().hash_one(()) >> 1).cast_signed()
}

/// The windows know their numbers too, should the row that holds the last be lost.
fn last_saved(database: &Database) -> rusqlite::Result<Option<Saved>> {
    let newest = database.spans("1 ORDER BY id DESC LIMIT 1", [])?.pop();
    let inferred = newest.map(|span| Saved {
        history: new_id(),
        last: span.last,
        wall: span.end(),
        age_clock: span.closed,
    });
    Ok(match (database.saved()?, inferred) {
        (Some(saved), Some(newest)) if saved.last < newest.last => inferred,
        (saved, _) => saved.or(inferred),
    })
}
