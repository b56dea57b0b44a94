//! The writer and its readers, on real files and under a clock that the test sets.

mod app;
mod counting;
mod crashes;
mod damage;
mod limits;
mod migration;
mod ranges;
mod samples;
mod symbols;
mod times;
mod types;

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use parking_lot::Mutex;
use profd_profile::{FrameKind, SampleType, Weight};
use profd_query::{
    Answer, LabelFilter, LabelKey, Labels, LabelsOptions, Query, Result, TimeRange, Timeline,
    TimelineOptions, engine,
    time::{Interval, Nanos, SECOND, duration, wall},
};
use tempfile::TempDir;

use self::app::App;
use crate::{
    Budget, Cursor, History, HostLabels, Limits, Next, Node, Now, Row, Samples, Snapshot, Storage,
    Task, Window, Writer,
};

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
    problems: Arc<Mutex<Vec<String>>>,
    now: Now,
    sequence: u64,
    binary: Arc<App>,
}

fn scratch() -> TempDir {
    // Syncing a real disk would take most of these tests' time.
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

fn add_to(totals: &mut Totals, samples: &[Sample]) {
    for (pid, stack, period) in samples {
        let frames = stack.iter().map(|address| format!("app+{address:#x}"));
        let stack: Vec<_> = std::iter::once(format!("p{pid}")).chain(frames).collect();
        let total = totals.entry(stack.join(";")).or_default();
        *total = (total.0 + 1, total.1 + period);
    }
}

fn totals(answer: &Answer) -> Totals {
    let mut totals = Totals::new();
    for sample in answer.content.samples() {
        let frames = sample.frames().map(|frame| frame.name);
        let stack: Vec<_> = sample.label("comm").into_iter().chain(frames).collect();
        let total = totals.entry(stack.join(";")).or_default();
        *total = (total.0 + sample.count, total.1 + sample.value);
    }
    totals
}

/// In seconds since [`START`].
fn seconds(interval: &Interval) -> (i64, i64) {
    ((interval.start - START) / SECOND, (interval.end - START) / SECOND)
}

impl Snapshot<'_> {
    fn profile(&self, query: &Query, labels: &LabelFilter) -> Result<Answer> {
        engine::profile(&mut self.scan(query)?, query, labels)
    }

    fn values_of_comm(&self, query: &Query) -> Labels {
        let options = LabelsOptions { key: LabelKey::ValueOf("comm".into()), limit: 9 };
        engine::labels(&mut self.scan(query).unwrap(), &options).unwrap()
    }

    /// With a series for each `comm`.
    fn timeline(&self, query: &Query, step: Duration) -> Timeline {
        let options =
            TimelineOptions { step, group_by: Some("comm".into()), limit: 9, ..<_>::default() };
        engine::timeline(&mut self.scan(query).unwrap(), query, &options).unwrap()
    }
}

impl Rig {
    fn start(directory: &Path) -> Self {
        Self::start_at(Some(directory), Limits::default(), START)
    }

    fn start_at(directory: Option<&Path>, limits: Limits, wall: Nanos) -> Self {
        let (problems, now) = (Arc::<Mutex<Vec<_>>>::default(), Now { wall, uptime: 0 });
        let list = problems.clone();
        let reporter = Box::new(move |problem| list.lock().push(problem));
        let (history, writer) =
            Writer::open(directory, limits, HostLabels::new(), reporter, now).unwrap();
        let binary = App::new("key", app::Symbols::Unavailable);
        Self { history, writer, problems, now, sequence: 0, binary }
    }

    /// The window from now to the next multiple of 10 s, which is then the time.
    fn window(&mut self, samples: &[Sample]) -> Window {
        let mut all = Samples { modules: vec![self.binary.clone()], ..Samples::default() };
        for (pid, addresses, period) in samples {
            let stack = addresses.iter().fold(None, |caller, &address| {
                all.nodes.push(Node { caller, module: 0, address });
                (all.nodes.len() - 1).try_into().ok()
            });
            let weight = Weight { count: 1, value: *period };
            all.rows.push(Row { task: all.tasks.len(), stack, weight });
            let labels = vec![("pid", pid.to_string()), ("comm", format!("p{pid}"))];
            all.tasks.push(Task { labels, ..Task::default() });
        }
        let (start, length) = (wall(self.now.wall), 10 * SECOND - self.now.wall % (10 * SECOND));
        self.pass(length);
        self.sequence += 1;
        Window {
            sequence: self.sequence - 1,
            start,
            duration: duration(length),
            period: samples.iter().map(|sample| sample.2).min().unwrap_or(0),
            collected: SampleType::Cpu.into(),
            lost: <_>::default(),
            has_times: false,
            bytes: 48 * (all.nodes.len() + all.rows.len()),
            samples: Arc::new(move || all.clone()),
        }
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

    fn read(&self, open: Vec<Window>) -> Snapshot<'_> {
        self.history.snapshot(open, Budget::new(1 << 30)).unwrap()
    }

    /// All CPU time in it.
    fn range(&self, start: Option<Nanos>, end: Option<Nanos>) -> Query {
        Query { range: TimeRange { start, end, now: self.now.wall }, ..Query::default() }
    }

    fn query(&self, start: Option<Nanos>, end: Option<Nanos>) -> Answer {
        self.read(Vec::new()).profile(&self.range(start, end), &LabelFilter::ALL).unwrap()
    }

    fn all(&self) -> Answer {
        self.query(None, None)
    }

    fn problems(&self) -> Vec<String> {
        self.problems.lock().clone()
    }

    fn next(&self, cursor: &mut Cursor) -> Next {
        let settled = self.history.settled();
        let (next, after) = self.read(Vec::new()).next(*cursor, settled, &<_>::default()).unwrap();
        *cursor = self.history.parse_cursor(&after.to_string()).unwrap();
        next
    }

    /// The windows after `cursor`, none of which may have expired.
    fn watch(&self, cursor: &mut Cursor) -> Vec<Answer> {
        let next = || match self.next(cursor) {
            Next::Nothing => None,
            Next::Window(answer) => Some(*answer),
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
