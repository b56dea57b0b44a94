//! Looks up the names of containers and pods, on a thread that may wait for the disk.

use std::{
    collections::VecDeque,
    io,
    path::Path,
    sync::{Arc, Weak},
    thread,
    time::Duration,
};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use foldhash::HashMap;

use crate::{
    clock::{Timestamp, thread_cpu_time},
    labels::{Cgroup, Node},
    problems::Problems,
};

const MAX_CGROUPS: usize = 16_384;
/// How long a window waits for the first lookup of a name.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);
/// A name can be written after its container has started. So lookups are retried, with a doubling pause.
const BACKOFF: std::ops::Range<Duration> = Duration::from_millis(25)..Duration::from_mins(1);
/// After a lookup that takes more CPU time than this, the thread sleeps nine times as long.
const CHEAP_LOOKUP: Duration = Duration::from_millis(10);
/// A daemon in a container sees the host's files only through the first process.
const ROOTS: [&str; 2] = ["/", "/proc/1/root"];

struct Search {
    cgroup: Weak<Cgroup>,
    pause: Duration,
    /// Dropped after the first lookup.
    awaited: Option<Arc<()>>,
}

pub(super) struct Containers {
    known: HashMap<Arc<str>, Arc<Cgroup>>,
    searches: Sender<Search>,
    /// The first lookups that windows wait for, each with the time of the sample that needs it.
    awaited: VecDeque<(Timestamp, Weak<()>)>,
    problems: Problems,
}

impl Containers {
    pub(super) fn start(problems: Problems) -> io::Result<Self> {
        let (searches, received) = crossbeam_channel::bounded(MAX_CGROUPS);
        let reported = problems.clone();
        thread::Builder::new()
            .name("containers".into())
            .spawn(move || run(&received, &reported))?;
        Ok(Self { known: HashMap::default(), searches, awaited: VecDeque::new(), problems })
    }

    /// The cgroup of a sample that was taken at `time`.
    pub(super) fn cgroup(&mut self, path: Arc<str>, time: Timestamp) -> Arc<Cgroup> {
        if let Some(known) = self.known.get(&path) {
            return known.clone();
        }
        let cgroup = Cgroup::new(path.clone());
        let has_room = self.known.len() < MAX_CGROUPS;
        if has_room {
            self.known.insert(path, cgroup.clone());
        }
        if cgroup.lacks_names() {
            let (weak, awaited) = (Arc::downgrade(&cgroup), Arc::new(()));
            let first_lookup = Arc::downgrade(&awaited);
            let search = Search { cgroup: weak, pause: BACKOFF.start, awaited: Some(awaited) };
            if has_room && self.searches.try_send(search).is_ok() {
                self.awaited.push_back((time, first_lookup));
            } else {
                self.problems.report("some containers have no names: too many are in use");
            }
        }
        cgroup
    }

    /// The time of the oldest sample whose names are about to come.
    pub(super) fn oldest_awaited(&mut self, now: Timestamp) -> Option<Timestamp> {
        self.awaited
            .retain(|(time, look_up)| look_up.strong_count() > 0 && now < *time + LOOKUP_TIMEOUT);
        self.awaited.iter().map(|(time, _)| *time).min()
    }

    /// Forgets the cgroups that no process or window has.
    pub(super) fn sweep(&mut self) {
        self.known.retain(|_, cgroup| Arc::strong_count(cgroup) > 1);
    }
}

/// New searches come before those that are tried again.
fn run(searches: &Receiver<Search>, problems: &Problems) {
    // It has inherited the sampling thread's priority.
    #[cfg(target_os = "linux")]
    rustix::process::setpriority_process(None, 0).ok();
    let mut later: Vec<(Timestamp, Search)> = Vec::new();
    loop {
        let next = later.iter().enumerate().map(|(position, (due, _))| (*due, position)).min();
        let (due, position) = next.unwrap_or((Timestamp::NEVER, 0));
        let search = match searches.recv_timeout(due.since(Timestamp::now())) {
            Ok(new) => new,
            Err(RecvTimeoutError::Timeout) => later.swap_remove(position).1,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        let before = thread_cpu_time();
        let Search { cgroup, pause, awaited } = search;
        let is_settled = cgroup.upgrade().is_none_or(|cgroup| look_up(&cgroup, problems));
        drop(awaited);
        if !is_settled && BACKOFF.contains(&pause) && later.len() < MAX_CGROUPS {
            let search = Search { cgroup, pause: 2 * pause, awaited: None };
            later.push((Timestamp::now() + pause, search));
        }
        let spent = thread_cpu_time().saturating_sub(before);
        if spent > CHEAP_LOOKUP {
            thread::sleep(9 * spent);
        }
    }
}

/// Whether the cgroup now has all of its names.
fn look_up(cgroup: &Cgroup, problems: &Problems) -> bool {
    ROOTS.into_iter().map(Path::new).filter(|root| root.is_dir()).any(|root| {
        Node { root, problems }.name(cgroup);
        !cgroup.lacks_names()
    })
}
