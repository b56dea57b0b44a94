//! The writer and its readers, on real files and under a clock that the test sets.

mod counting;
mod crashes;
mod damage;
mod limits;
mod names;
mod ranges;
mod samples;
mod types;

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use profd_proto::v1::{Storage, TimeRange};
use profd_unwind::LinkAddress;
use tempfile::TempDir;

use super::{
    Budget, Cursor, Draft, History, HostLabels, Limits, Next, Parts, Range, Reading, View,
    span::{Nanos, duration, wall},
    writer::{Now, Writer},
};
use crate::{
    binaries::{Binary, Symbols},
    labels::{Image, State, Task},
    problems::Problems,
    sampler::TaskName,
    tally::{Frame, Tally, Window},
};

const SECOND: Nanos = 1_000_000_000;
const MINUTE: Nanos = 60 * SECOND;
const HOUR: Nanos = 60 * MINUTE;
const DAY: Nanos = 24 * HOUR;
/// A midnight.
const START: Nanos = 20_000 * DAY;

/// Samples and nanoseconds, by `comm;root;leaf`.
type Totals = BTreeMap<String, (u64, u64)>;

/// A pid, the addresses of a stack from its root, and a period.
type Sample = (u32, Vec<u64>, u64);

/// A daemon without a sampler.
struct Rig {
    history: History,
    writer: Writer,
    problems: Problems,
    now: Now,
    sequence: u64,
    binary: Arc<Binary>,
}

fn scratch() -> TempDir {
    // Syncing a real disk would take most of these tests' time.
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

fn binary(key: &str, names: Symbols) -> Arc<Binary> {
    let binary = Binary::user("/bin/app".into(), names);
    binary.identify("c0ffee", key);
    binary
}

fn add_to(totals: &mut Totals, samples: &[Sample]) {
    for (pid, stack, period) in samples {
        let frames = stack.iter().map(|address| format!("app+{address:#x}"));
        let stack: Vec<_> = std::iter::once(format!("p{pid}")).chain(frames).collect();
        let total = totals.entry(stack.join(";")).or_default();
        *total = (total.0 + 1, total.1 + period);
    }
}

fn totals(draft: &Draft) -> Totals {
    let mut totals = Totals::new();
    for sample in draft.profile.samples() {
        let frames = sample.frames().map(|frame| frame.name);
        let stack: Vec<_> = sample.label("comm").into_iter().chain(frames).collect();
        let total = totals.entry(stack.join(";")).or_default();
        *total = (total.0 + sample.count, total.1 + sample.value);
    }
    totals
}

/// In seconds since [`START`].
fn seconds(range: &TimeRange) -> (i64, i64) {
    let since_start = |time: Option<prost_types::Timestamp>| time.unwrap().seconds - START / SECOND;
    (since_start(range.start), since_start(range.end))
}

impl Rig {
    fn start(directory: &Path) -> Self {
        Self::start_at(Some(directory), Limits::default(), START)
    }

    fn start_at(directory: Option<&Path>, limits: Limits, wall: Nanos) -> Self {
        let (problems, now) = (Problems::default(), Now { wall, uptime: 0 });
        let (history, writer) =
            Writer::open(directory, limits, HostLabels::new(), problems.clone(), now).unwrap();
        let binary = binary("key", Symbols::Unavailable);
        Self { history, writer, problems, now, sequence: 0, binary }
    }

    /// The window from now to the next multiple of 10 s, which is then the time.
    fn window(&mut self, samples: &[Sample]) -> Window {
        let mut tally = Tally::default();
        for (pid, stack, period) in samples {
            let name = TaskName::new(format!("p{pid}"));
            let (image, tid) = (Image::new(*pid), *pid);
            let task = Task {
                image,
                tid,
                process_name: name,
                thread_name: name,
                cgroup: None,
                sample_type: profd_profile::SampleType::Cpu,
                state: State::OnCpu,
                ns_per_sample: None,
            };
            let frame =
                |&address: &u64| Frame::Code(self.binary.clone().into(), LinkAddress(address));
            tally.add_ticks(&task, &stack.iter().rev().map(frame).collect::<Vec<_>>(), 1, *period);
        }
        let (start, length) = (wall(self.now.wall), 10 * SECOND - self.now.wall % (10 * SECOND));
        self.pass(length);
        self.sequence += 1;
        Window { sequence: self.sequence - 1, start, duration: duration(length), tally }
    }

    fn pass(&mut self, time: Nanos) {
        self.now = Now { wall: self.now.wall + time, uptime: self.now.uptime + time };
    }

    fn close(&mut self, samples: &[Sample]) {
        let window = self.window(samples);
        self.history.add(window);
    }

    fn work(&mut self) {
        while self.writer.step(self.now) {}
    }

    fn save(&mut self, samples: &[Sample]) {
        self.close(samples);
        self.work();
    }

    /// Saves windows with one sample each, whose address is the window's number in this run.
    fn save_numbered(&mut self, windows: usize) {
        for _ in 0..windows {
            self.save(&[(1, vec![self.sequence], 1)]);
        }
    }

    fn read(&self, open: Vec<Window>) -> Reading<'_> {
        self.history.read(open, Budget::new(1 << 30, Arc::default())).unwrap()
    }

    fn range(&self, start: Option<Nanos>, end: Option<Nanos>) -> Range {
        Range { start, end, now: self.now.wall }
    }

    fn query(&self, start: Option<Nanos>, end: Option<Nanos>) -> Draft {
        self.read(Vec::new()).profile(self.range(start, end), &View::default()).unwrap()
    }

    fn all(&self) -> Draft {
        self.query(None, None)
    }

    fn next(&self, cursor: &mut Cursor) -> Next {
        let settled = self.history.settled();
        let (next, after) =
            self.read(Vec::new()).next(*cursor, settled, &View::default(), &mut Whole).unwrap();
        *cursor = self.history.parse_cursor(&after.to_string()).unwrap();
        next
    }

    /// The windows after `cursor`, none of which may have expired.
    fn watch(&self, cursor: &mut Cursor) -> Vec<Draft> {
        let next = || match self.next(cursor) {
            Next::Nothing => None,
            Next::Window(draft) => Some(*draft),
            Next::Expired(range) => panic!("{:?} has expired", seconds(&range)),
        };
        std::iter::from_fn(next).collect()
    }

    fn storage(&self) -> Storage {
        self.history.storage().unwrap()
    }

    /// Runs SQL on the database, as damage or another program might.
    fn tamper(directory: &Path, sql: &str) {
        rusqlite::Connection::open(directory.join("history.db"))
            .unwrap()
            .execute_batch(sql)
            .unwrap();
    }
}

fn merging_after(age: Duration) -> Limits {
    Limits { full_resolution_age: age, ..Limits::default() }
}

/// For windows that need no parts.
struct Whole;

impl Parts for Whole {
    fn most_bytes(&self) -> usize {
        usize::MAX
    }

    fn add(&mut self, _: &profd_profile::Profile) {
        panic!("the window was split");
    }
}
