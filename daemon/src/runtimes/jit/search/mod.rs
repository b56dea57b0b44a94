//! Finds a process's file, and reads what is new in it. Only reading threads run this.

mod intake;

use std::{
    fs::Metadata,
    io,
    os::unix::fs::MetadataExt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::RwLock;

use self::intake::Intake;
use super::{
    Kind,
    frame_table::Awaits,
    listing::{FileState, Listing},
    memory::Share,
    source::{Format, Refusal, Source, Stamp},
    table::Arrival,
};
use crate::{
    clock::Timestamp,
    sampler::{Pid, PinnedFile, ProcessTmp},
};

/// Files and processes are stamped with the time of the kernel's last tick.
const TICK: Duration = Duration::from_millis(10);

pub(super) struct Search {
    tmp: ProcessTmp,
    kind: Kind,
    /// The jitdump file that the process has mapped.
    dump: Option<PinnedFile>,
    open: Option<Open>,
}

struct Open {
    source: Source,
    identity: (u64, u64),
    /// `None` until it has been read.
    stamp: Option<Stamp>,
    /// While it ends in half a record, the last time at which that had surely not been begun.
    whole_until: Option<Timestamp>,
    is_refused: bool,
    /// Whether only an earlier process has written to it.
    is_stale: bool,
}

impl Search {
    pub(super) fn new(tmp: ProcessTmp, kind: Kind) -> Self {
        Self { tmp, kind, dump: None, open: None }
    }

    pub(super) fn learn(
        &mut self,
        kind: Kind,
        tmp: Option<ProcessTmp>,
        dump: Option<(Pid, PinnedFile)>,
    ) {
        self.kind = kind;
        // Another process may have its pid by now.
        if let Some(tmp) = tmp.filter(|new| new.start_ticks == self.tmp.start_ticks) {
            self.tmp = tmp;
        }
        // A child has its parent's file mapped too.
        if let Some((_, dump)) = dump.filter(|(pid, _)| *pid == self.tmp.pid) {
            self.dump = Some(dump);
        }
    }

    /// Brings `listing` up to date, and says which frames that may concern.
    pub(super) fn poll(&mut self, listing: &RwLock<Listing>, memory: &mut Share) -> Awaits {
        let began = Timestamp::now();
        let mut change = Awaits::Lookup;
        let outcome = self.find().and_then(|()| self.read(listing, memory, began, &mut change));
        let mut listing = listing.write();
        if let Err((format, refusal)) = outcome {
            listing.file_state =
                FileState::Refused(format!("{}: {refusal}", self.describe(format)));
            if matches!(refusal, Refusal::NoMemory) {
                listing.table.empty();
                memory.resize(0);
            }
            if let Some(open) = &mut self.open {
                // What it goes on to say of its addresses will not be known.
                open.is_refused = true;
                let since = listing.complete_until();
                listing.table.withdraw_all(since);
            }
        }
        listing.checked = began;
        change
    }

    fn describe(&self, format: Format) -> String {
        match format {
            Format::PerfMap => format!("/tmp/perf-{}.map is not used", self.tmp.pid),
            Format::Jitdump => format!("jit-{}.dump is not used", self.tmp.pid),
        }
    }

    /// Opens the process's file, unless that is open already.
    fn find(&mut self) -> Result<(), (Format, Refusal)> {
        let prefers_map = self.kind.has_live_map() || !self.kind.is_known() && self.dump.is_none();
        let mut found = if prefers_map { self.find_map() } else { Ok(None) };
        let is_own_map = |open: &Open| open.source.format == Format::PerfMap && !open.is_stale;
        let new = found.as_ref().ok().and_then(Option::as_ref);
        if let Some(dump) = &self.dump
            && !(prefers_map && new.or(self.open.as_ref()).is_some_and(is_own_map))
        {
            found = self.admit(dump, Format::Jitdump).map_err(|it| (Format::Jitdump, it));
        }
        match found {
            Ok(Some(new)) => self.open = Some(new),
            Err(refused) if self.open.as_ref().is_none_or(|it| it.is_stale) => {
                self.open = None;
                return Err(refused);
            }
            // A process goes on writing to a file that has lost its name.
            Ok(None) | Err(_) => {}
        }
        Ok(())
    }

    fn find_map(&self) -> Result<Option<Open>, (Format, Refusal)> {
        let admitted = match self.tmp.pin_in_tmp(&format!("perf-{}.map", self.tmp.pid)) {
            Ok(pinned) => self.admit(&pinned, Format::PerfMap),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        };
        admitted.map_err(|refusal| (Format::PerfMap, refusal))
    }

    /// `None` if it is the file that is open.
    fn admit(&self, pinned: &PinnedFile, format: Format) -> Result<Option<Open>, Refusal> {
        let identity = (pinned.version.device, pinned.version.inode);
        if self.open.as_ref().is_some_and(|open| open.identity == identity) {
            return Ok(None);
        }
        let file = pinned.open()?;
        let metadata = file.metadata()?;
        let is_stale = format == Format::PerfMap && self.is_stale(&metadata);
        if let Err(refusal) = Source::check_owner(&metadata, &self.tmp.users) {
            // What another user's process left behind is nothing to report.
            return if is_stale { Ok(None) } else { Err(refusal) };
        }
        let mut source = Source::new(Arc::new(file), format);
        if is_stale {
            source.skip(metadata.len())?;
        }
        Ok(Some(Open {
            source,
            identity,
            stamp: None,
            whole_until: None,
            is_refused: false,
            is_stale,
        }))
    }

    /// Whether an earlier process with this pid left it.
    fn is_stale(&self, metadata: &Metadata) -> bool {
        let is_earlier = |time: SystemTime| time.checked_add(TICK) < Some(self.tmp.started);
        metadata.modified().is_ok_and(is_earlier)
    }

    fn read(
        &mut self,
        listing: &RwLock<Listing>,
        memory: &mut Share,
        began: Timestamp,
        change: &mut Awaits,
    ) -> Result<(), (Format, Refusal)> {
        let Some(open) = &self.open else {
            listing.write().file_state = FileState::Absent;
            return Ok(());
        };
        let format = open.source.format;
        let metadata = open.source.file.metadata().map_err(|error| (format, error.into()))?;
        if open.stamp == Some(Stamp::of(&metadata)) {
            return Ok(());
        }
        self.read_changes(&metadata, listing, memory, began, change).map_err(|it| (format, it))
    }

    fn read_changes(
        &mut self,
        metadata: &Metadata,
        listing: &RwLock<Listing>,
        memory: &mut Share,
        began: Timestamp,
        change: &mut Awaits,
    ) -> Result<(), Refusal> {
        let is_stale = self.open.as_ref().is_some_and(|it| it.is_stale) && self.is_stale(metadata);
        let Some(open) = &mut self.open else { return Ok(()) };
        let (stamp, format) = (Stamp::of(metadata), open.source.format);
        // This also keeps the sampling thread from taking the file for unchanged while it is being read.
        let unchanged = listing.write().stop_watching();
        let now = Timestamp::now();
        let written = write_time(metadata).filter(|&at| unchanged <= at + TICK && at <= now);
        let latest = written.map_or(now, |at| now.min(at + TICK));

        let was_stale = std::mem::replace(&mut open.is_stale, is_stale);
        let before = open.stamp.replace(stamp);
        let is_rewritten = open.source.was_rewritten(stamp.size)?
            || was_stale
                && !is_stale
                && metadata.nlink() > 0
                && written.is_some()
                && before.is_some_and(|before| before.size == stamp.size);
        if is_rewritten {
            open.source = Source::new(open.source.file.clone(), format);
            open.is_refused = false;
        }
        if open.is_refused {
            return Ok(());
        }
        *change = Awaits::Entries;
        if is_rewritten || before.is_none() {
            *change = Awaits::Rewrite;
            listing.write().begin_generation(latest);
        }
        // A writer that holds entries back may have been running their code all along.
        let held_since = open.whole_until.filter(|_| !is_rewritten);
        let earliest = held_since.unwrap_or(unchanged);
        let mut intake = Intake {
            listing,
            memory,
            arrival: Arrival { earliest, latest },
            last_write: written.filter(|_| held_since.is_none()),
            started: now - self.tmp.started.elapsed().unwrap_or_default() - TICK,
            compactions: 0,
        };
        if !is_stale {
            open.source.read_to(stamp.size, |records, are_last| intake.add(records, are_last))?;
        }

        open.whole_until = open.source.is_cut_off().then_some(unchanged);
        let file = &open.source.file;
        let lags =
            open.source.is_cut_off() || format == Format::Jitdump && self.kind.has_live_map();
        let mut listing = listing.write();
        listing.file_state = if is_stale { FileState::Absent } else { FileState::Read { lags } };
        listing.watch(file.clone(), stamp, began);
        Ok(())
    }
}

fn write_time(metadata: &Metadata) -> Option<Timestamp> {
    let age = metadata.modified().ok()?.elapsed().ok()?;
    Some(Timestamp::now() - age)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::{fs, path::Path};

    use super::{
        super::{memory::MAX_BYTES, table::Answer},
        *,
    };

    #[test]
    fn a_file_that_is_refused_for_its_names_holds_no_memory() {
        let directory = tempfile::tempdir().unwrap();
        let tmp = crate::sampler::own_process_tmp(fs::File::open(&directory).unwrap().into());
        let map = directory.path().join(format!("perf-{}.map", tmp.pid));
        let write_map = |path: &Path, names| {
            let lines: Vec<_> = (1..=names).map(|at| format!("{at:x} 1 name\n")).collect();
            fs::write(path, lines.concat()).unwrap();
        };
        let (mut search, listing) = (Search::new(tmp, Kind::default()), RwLock::default());
        let mut others = Share::default();
        let mut memory = others.another();
        assert!(others.resize(MAX_BYTES - 10_000));

        write_map(&map, 10);
        search.poll(&listing, &mut memory);
        assert!(listing.read().table.bytes() > 0);
        write_map(&map, 1000);
        search.poll(&listing, &mut memory);
        let listing = listing.read();
        assert!(
            matches!(&listing.file_state, FileState::Refused(reason) if reason.contains("memory"))
        );
        assert!(listing.table.bytes() == 0 && others.resize(MAX_BYTES));
        assert!(matches!(listing.table.find(1, &(Timestamp(0)..=Timestamp(0))), Answer::Forgotten));
    }
}
