//! What the sampling thread and the reading threads share of one process.

use std::{
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use parking_lot::{Mutex, RwLock};

use super::{
    Kind,
    frame_table::FrameTable,
    listing::{FileState, Listing},
    memory::Share,
    search::Search,
};
use crate::{
    clock::Timestamp,
    problems::Problems,
    sampler::{Pid, PinnedFile, ProcessTmp},
};

/// A map has no times, so it is polled often while it grows, and ever more rarely after that.
const SHORTEST_POLL: Duration = Duration::from_millis(10);
const QUIET: Duration = Duration::from_secs(2);

/// What the sampling thread has learnt since the last poll.
#[derive(Default)]
pub(super) struct Updates {
    pub process_tmp: Option<ProcessTmp>,
    pub kind: Kind,
    /// With the pid in its name.
    pub dump: Option<(Pid, PinnedFile)>,
    /// The next poll is the last.
    pub is_over: bool,
}

pub(super) struct Follower {
    pid: Pid,
    pub since: Timestamp,
    pub updates: Mutex<Updates>,
    /// The sampling thread must not wait for this lock.
    pub listing: RwLock<Listing>,
    /// The last is the one in use.
    pub frame_tables: Mutex<Vec<FrameTable>>,
    /// Whether a poll is on its way.
    pub is_poll_requested: AtomicBool,
    /// Without a search it holds no descriptors.
    work: Mutex<(Option<Search>, Share)>,
}

/// What came of a poll.
pub(super) struct Outcome {
    pub has_renamed: bool,
    pub next: Timestamp,
}

impl Follower {
    pub(super) fn new(pid: Pid, process_tmp: ProcessTmp, kind: Kind, memory: Share) -> Self {
        Self {
            pid,
            since: Timestamp::now(),
            updates: Mutex::new(Updates { kind, ..Updates::default() }),
            listing: RwLock::default(),
            frame_tables: Mutex::default(),
            is_poll_requested: AtomicBool::new(false),
            work: Mutex::new((Some(Search::new(process_tmp, kind)), memory)),
        }
    }

    /// Reads what is new, and names the frames that waited for it. This may block.
    pub(super) fn poll(&self, problems: &Problems) -> Outcome {
        self.is_poll_requested.store(false, SeqCst);
        let (search, memory) = &mut *self.work.lock();
        let Updates { process_tmp, kind, dump, is_over } = {
            let mut updates = self.updates.lock();
            let kept =
                Updates { kind: updates.kind, is_over: updates.is_over, ..Updates::default() };
            std::mem::replace(&mut *updates, kept)
        };
        let before = self.listing.read().file_state.clone();
        let change = search.as_mut().map(|search| {
            search.learn(kind, process_tmp, dump);
            search.poll(&self.listing, memory)
        });
        if is_over && search.take().is_some() {
            self.listing.write().stop_watching();
        }
        let listing = self.listing.read();
        if let FileState::Refused(reason) = &listing.file_state
            && listing.file_state != before
        {
            problems.report(format!("process {}: {reason}", self.pid));
        }
        let complete = match listing.file_state {
            FileState::Read { lags: false } => listing.complete_until(),
            _ => Timestamp::default(),
        };
        let frame_tables = self.frame_tables.lock().clone();
        let mut has_renamed = false;
        for frame_table in frame_tables.iter().filter(|_| listing.generation > 0) {
            has_renamed |=
                frame_table.symbolize(&listing.table, complete, change.unwrap_or_default());
        }
        let now = Timestamp::now();
        let quiet = now.since(listing.grown.max(self.since));
        let polls = !is_over && quiet < QUIET;
        let next = if polls { now + SHORTEST_POLL.max(quiet / 8) } else { Timestamp::NEVER };
        Outcome { has_renamed, next }
    }
}
