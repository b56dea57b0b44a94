//! The threads that read the files. There is one, and another whenever all are stuck.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

use super::follower::Follower;
use crate::{
    binaries::LateSymbols,
    clock::{Timestamp, thread_cpu_time},
    problems::Problems,
};

const MAX_THREADS: usize = 8;
/// A poll that takes this long is on a stalled file system, or at a huge file.
const STUCK: Duration = Duration::from_secs(1);
/// How long a query waits for the polls that it has asked for.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(3);
/// After a poll, a process waits this many times the CPU time of it, so that none takes a whole CPU.
const THROTTLE_FACTOR: u32 = 4;

struct Entry {
    follower: Weak<Follower>,
    due: Timestamp,
    throttled_until: Timestamp,
    busy_since: Option<Timestamp>,
    /// When the last poll that has ended began.
    polled: Timestamp,
}

#[derive(Default)]
struct Schedule {
    entries: Vec<Entry>,
    threads: usize,
    is_stopped: bool,
}

#[derive(Default)]
pub(super) struct Reader {
    schedule: Mutex<Schedule>,
    has_work: Condvar,
    has_polled: Condvar,
    changes: AtomicU64,
    pub problems: Problems,
}

impl Schedule {
    fn entry(&mut self, follower: &Arc<Follower>) -> Option<&mut Entry> {
        self.entries.iter_mut().find(|entry| entry.follower.as_ptr() == Arc::as_ptr(follower))
    }
}

impl Reader {
    pub(super) fn new(problems: Problems) -> Arc<Self> {
        Arc::new(Self { problems, ..Self::default() })
    }

    /// Polls at once, and from then on for as long as the follower exists.
    pub(super) fn add(self: &Arc<Self>, follower: &Arc<Follower>) {
        let long_ago = Timestamp::default();
        let mut schedule = self.schedule.lock();
        schedule.entries.retain(|entry| entry.follower.strong_count() > 0);
        schedule.entries.push(Entry {
            follower: Arc::downgrade(follower),
            due: long_ago,
            throttled_until: long_ago,
            busy_since: None,
            polled: long_ago,
        });
        drop(schedule);
        self.ensure_thread(Timestamp::now());
        self.has_work.notify_one();
    }

    pub(super) fn request_poll(&self, follower: &Arc<Follower>) {
        if !follower.is_poll_requested.swap(true, SeqCst)
            && let Some(entry) = self.schedule.lock().entry(follower)
        {
            entry.due = entry.due.min(Timestamp::now());
            self.has_work.notify_one();
        }
    }

    /// Starts a thread if there is work, and none that could do it.
    pub(super) fn ensure_thread(self: &Arc<Self>, now: Timestamp) {
        let mut schedule = self.schedule.lock();
        let is_stuck = |entry: &&Entry| entry.busy_since.is_some_and(|since| since + STUCK < now);
        let stuck = schedule.entries.iter().filter(is_stuck).count();
        if stuck < schedule.threads || stuck == schedule.entries.len() {
            return;
        }
        let reader = self.clone();
        let spawn = || thread::Builder::new().name("jit".into()).spawn(move || reader.run()).ok();
        if (schedule.threads < MAX_THREADS).then(spawn).flatten().is_some() {
            schedule.threads += 1;
        } else {
            self.problems.report("generated code has no names: no thread is free to read them");
        }
    }

    pub(super) fn stop(&self) {
        self.schedule.lock().is_stopped = true;
        self.has_work.notify_all();
        self.has_polled.notify_all();
    }

    fn run(&self) {
        let mut schedule = self.schedule.lock();
        while !schedule.is_stopped {
            schedule.entries.retain(|entry| entry.follower.strong_count() > 0);
            let start = |entry: &Entry| entry.due.max(entry.throttled_until);
            let idle = schedule.entries.iter_mut().filter(|entry| entry.busy_since.is_none());
            let now = Timestamp::now();
            match idle.min_by_key(|entry| start(entry)) {
                Some(entry) if start(entry) <= now => {
                    let Some(follower) = entry.follower.upgrade() else { continue };
                    (entry.due, entry.busy_since) = (Timestamp::NEVER, Some(now));
                    drop(schedule);
                    self.poll(&follower, now);
                    drop(follower);
                    schedule = self.schedule.lock();
                }
                next => {
                    let until = next.map_or(Timestamp::NEVER, |entry| start(entry));
                    self.has_work.wait_for(&mut schedule, until.since(Timestamp::now()));
                }
            }
        }
    }

    fn poll(&self, follower: &Arc<Follower>, began: Timestamp) {
        let before = thread_cpu_time();
        let outcome = follower.poll(&self.problems);
        self.changes.fetch_add(outcome.has_renamed.into(), SeqCst);
        let throttled_until =
            Timestamp::now() + THROTTLE_FACTOR * thread_cpu_time().saturating_sub(before);
        if let Some(entry) = self.schedule.lock().entry(follower) {
            entry.due = entry.due.min(outcome.next);
            (entry.throttled_until, entry.busy_since, entry.polled) =
                (throttled_until, None, began);
        }
        self.has_polled.notify_all();
    }
}

impl LateSymbols for Reader {
    fn catch_up(&self) {
        let requested = Timestamp::now();
        let mut schedule = self.schedule.lock();
        schedule.entries.iter_mut().for_each(|entry| entry.due = entry.due.min(requested));
        self.has_work.notify_all();
        // A process whose file is slow to read holds up no query.
        let is_awaited = |entry: &Entry| {
            entry.polled < requested
                && entry.follower.strong_count() > 0
                && entry.throttled_until < requested + STUCK
                && entry.busy_since.is_none_or(|since| requested < since + CATCH_UP_TIMEOUT)
        };
        while !schedule.is_stopped
            && schedule.entries.iter().any(is_awaited)
            && Timestamp::now() < requested + CATCH_UP_TIMEOUT
        {
            let until = (Timestamp::now() + STUCK / 10).min(requested + CATCH_UP_TIMEOUT);
            self.has_polled.wait_for(&mut schedule, until.since(Timestamp::now()));
        }
    }

    fn changes(&self) -> u64 {
        self.changes.load(SeqCst)
    }
}
