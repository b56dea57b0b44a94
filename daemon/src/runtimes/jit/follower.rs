//! What the sampling thread and the reading threads share of one process.

use std::{
    sync::{
        Mutex, RwLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use super::{
    Kind,
    hotspot::Probe,
    listing::{Finding, Listing},
    memory::Share,
    search::Search,
    sites::Sheet,
};
use crate::{
    clock::Timestamp,
    locks::{lock, read, write},
    problems::Problems,
    sampler::{Home, Pid, PinnedFile},
};

/// A map has no times, so it is looked at often while it grows, and ever more rarely after that.
const SHORTEST_POLL: Duration = Duration::from_millis(10);
const QUIET: Duration = Duration::from_secs(2);

/// What the sampling thread has learnt since the last look.
#[derive(Default)]
pub(super) struct Mail {
    pub home: Option<Home>,
    pub kind: Kind,
    /// With the pid in its name.
    pub dump: Option<(Pid, PinnedFile)>,
    pub probe: Option<Probe>,
    /// The next look is the last.
    pub is_over: bool,
}

pub(super) struct Follower {
    pid: Pid,
    pub since: Timestamp,
    pub mail: Mutex<Mail>,
    /// The sampling thread must not wait for this lock.
    pub listing: RwLock<Listing>,
    /// The last is the one in use.
    pub sheets: Mutex<Vec<Sheet>>,
    /// Whether a look is on its way.
    pub is_asked: AtomicBool,
    /// Without a search it holds no descriptors.
    work: Mutex<(Option<Search>, Share)>,
}

/// What came of a look.
pub(super) struct Outcome {
    pub has_renamed: bool,
    pub next: Timestamp,
}

impl Follower {
    pub(super) fn new(pid: Pid, home: Home, kind: Kind, memory: Share) -> Self {
        Self {
            pid,
            since: Timestamp::now(),
            mail: Mutex::new(Mail { kind, ..Mail::default() }),
            listing: RwLock::default(),
            sheets: Mutex::default(),
            is_asked: AtomicBool::new(false),
            work: Mutex::new((Some(Search::new(home, kind)), memory)),
        }
    }

    /// Reads what is new, and names the sites that waited for it. This may block.
    pub(super) fn look(&self, problems: &Problems) -> Outcome {
        self.is_asked.store(false, SeqCst);
        let (search, memory) = &mut *lock(&self.work);
        let Mail { home, kind, dump, probe, is_over } = {
            let mut mail = lock(&self.mail);
            let kept = Mail { kind: mail.kind, is_over: mail.is_over, ..Mail::default() };
            std::mem::replace(&mut *mail, kept)
        };
        if let Some(probe) = probe {
            probe.run();
        }
        let before = read(&self.listing).finding.clone();
        let news = search.as_mut().map(|search| {
            search.learn(kind, home, dump);
            search.look(&self.listing, memory)
        });
        if is_over && search.take().is_some() {
            write(&self.listing).stop_watching();
        }
        let listing = read(&self.listing);
        if let Finding::Refused(reason) = &listing.finding
            && listing.finding != before
        {
            problems.report(format!("process {}: {reason}", self.pid));
        }
        let complete = match listing.finding {
            Finding::Read { lags: false } => listing.complete_until(),
            _ => Timestamp::default(),
        };
        let sheets = lock(&self.sheets).clone();
        let mut has_renamed = false;
        for sheet in sheets.iter().filter(|_| listing.edition > 0) {
            has_renamed |= sheet.review(&listing.table, complete, news.unwrap_or_default());
        }
        let now = Timestamp::now();
        let quiet = now.since(listing.grown.max(self.since));
        let polls = !is_over && quiet < QUIET;
        let next = if polls { now + SHORTEST_POLL.max(quiet / 8) } else { Timestamp::NEVER };
        Outcome { has_renamed, next }
    }
}
