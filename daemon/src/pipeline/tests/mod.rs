//! The whole pipeline, on the test's own thread. Times are milliseconds since it started.

mod off_cpu;
mod processes;
mod recordings;
mod scripted;
mod unwind_tables;
mod windows;

use std::{
    collections::BTreeMap,
    env, io,
    os::fd::AsFd,
    sync::{Arc, mpsc},
    time::Duration,
};

use profd_profile::{SampleType, Selector};
use profd_symbols::{Cache, CacheOptions};
use profd_unwind::{FileOffset, RuntimeAddress, Stop};
use tempfile::TempDir;
use tokio::sync::oneshot;

use self::scripted::{PROCESS_NAME, Scripted};
use super::{
    Pipeline, Plan, Rate, Settings, Started,
    inbox::Messages,
    requests::{Reply, Request},
    status::Status,
};
use crate::{
    clock::{Clock, Timestamp},
    problems::Problems,
    sampler::{
        Cause, CodeMapping, Event, EventKind, FileMapping, FileName, Incarnation, Origin, Pid,
        Sample, TaskName, UserStack, WalkEnd,
    },
    tally::{FrameKey, Window},
};

const TIMES: [SampleType; 2] = [SampleType::Cpu, SampleType::OffCpu];
const START: Timestamp = Timestamp(1_000_000_000_000);
/// Where every test maps its code.
const CODE: u64 = 0x1000_0000;
const PERIOD: u64 = 20_000_000;
const FIRST_PROGRAM: Incarnation = Incarnation { start_time: 1, exec_count: 1 };

fn at(milliseconds: u64) -> Timestamp {
    START + Duration::from_millis(milliseconds)
}

struct Rig {
    pipeline: Pipeline,
    machine: Scripted,
    windows: mpsc::Receiver<Window>,
    progress: mpsc::Receiver<()>,
    directory: TempDir,
}

fn open_cache(directory: &TempDir) -> Cache {
    let worker = env::current_exe().unwrap().parent().unwrap().with_file_name("profd");
    let options = CacheOptions {
        debuginfod_urls: Vec::new(),
        ..CacheOptions::new(directory.path().to_owned())
    };
    Cache::open(options).unwrap().with_worker(worker)
}

impl Rig {
    /// It starts at 4,600 s on the wall clock, which is a boundary for every length.
    fn new(window_seconds: u64) -> Self {
        let (machine, directory) = (Scripted::default(), tempfile::tempdir().unwrap());
        machine.script().now = START;
        machine.script().boot_time = Duration::from_hours(1);
        let settings = Settings {
            rate: Rate::Fixed(50),
            window: Duration::from_secs(window_seconds),
            app_keys: <_>::default(),
        };
        let ((closed, windows), (progressed, progress)) = (mpsc::channel(), mpsc::channel());
        let pipeline = Pipeline::start(
            Box::new(machine.clone()),
            Arc::new(machine.clone()),
            settings,
            open_cache(&directory),
            Box::new(move |window| closed.send(window).unwrap()),
            move || _ = progressed.send(()),
            Problems::default(),
        );
        Self { pipeline: pipeline.unwrap(), machine, windows, progress, directory }
    }

    fn emit(&self, time: u64, kind: EventKind) {
        self.machine.script().events.push(Event { time: at(time), kind });
    }

    fn exec(&self, time: u64, pid: Pid, path: &str) {
        self.emit(time, EventKind::Exec(pid));
        self.emit(time, EventKind::Mapped(pid, mapping(path).into()));
    }

    fn tick(&self, time: u64, pid: Pid, incarnation: Incarnation) {
        self.emit(time, EventKind::Sample(sample(pid, incarnation).into()));
    }

    /// Has a round at each time that the pipeline asks for, and one at `end`.
    fn run_until(&mut self, end: u64) {
        while self.machine.now() < at(end) {
            let deadline = self.pipeline.deadline().min(at(end));
            self.pipeline.sampler.wait(deadline, io::stdin().as_fd());
            self.round(Messages::default());
        }
    }

    fn round(&mut self, messages: Messages) {
        assert!(self.pipeline.round(messages).is_continue());
    }

    fn send<T>(&mut self, request: impl FnOnce(Reply<T>) -> Request) -> oneshot::Receiver<T> {
        let (reply, answer) = oneshot::channel();
        self.round(Messages { requests: vec![request(reply)], ..Messages::default() });
        answer
    }

    fn request<T>(&mut self, request: impl FnOnce(Reply<T>) -> Request) -> T {
        self.send(request).try_recv().unwrap()
    }

    fn record(&mut self, plan: Plan) -> Started {
        self.request(|reply| Request::Record(plan, reply)).unwrap()
    }

    fn status(&mut self) -> Status {
        self.request(Request::Status)
    }

    /// The always-on windows that have closed since the last call.
    fn closed(&self) -> Vec<Window> {
        self.windows.try_iter().collect()
    }

    /// The leaves of the one window that closes before `end`.
    fn leaves_by(&mut self, end: u64) -> Vec<String> {
        self.run_until(end);
        let [window] = &self.closed()[..] else { panic!("not exactly one window") };
        leaves(window)
    }
}

fn plan(sample_type: SampleType, milliseconds: u64) -> Plan {
    Plan {
        duration: Some(Duration::from_millis(milliseconds)),
        interval: None,
        frequency: 0,
        selector: Selector::default(),
        tree: None,
        sample_types: sample_type.into(),
        app_keys: <_>::default(),
    }
}

/// The whole of a file at [`CODE`].
fn mapping(path: &str) -> CodeMapping {
    let range = RuntimeAddress(CODE)..RuntimeAddress(2 * CODE);
    let name =
        FileName { path: path.into(), inode: path.bytes().map(u64::from).sum(), ..<_>::default() };
    let origin = Origin::Offset(FileOffset(0));
    let file = FileMapping { name, range: range.clone(), origin, seen: START };
    CodeMapping { range, file: Some(file), is_shared: false }
}

/// A tick whose stack is one frame at [`CODE`].
fn sample(pid: Pid, incarnation: Incarnation) -> Sample {
    Sample {
        pid,
        tid: pid,
        process_name: TaskName::new(PROCESS_NAME),
        thread_name: TaskName::new(PROCESS_NAME),
        cgroup_id: 0,
        cause: Cause::Tick { period_nanoseconds: PERIOD },
        kernel_frames: Vec::new(),
        user: Some(UserStack {
            incarnation,
            frames: vec![RuntimeAddress(CODE)],
            managed: Vec::new(),
            context: None,
            leaf_caller: None,
            leaf: None,
            end: WalkEnd::Stopped(Stop::Root),
            interpreted: None,
        }),
    }
}

/// For each process and leaf: `PID LEAF COUNT`, where the leaf is a binary's path or a marker.
fn leaves(Window { tally, .. }: &Window) -> Vec<String> {
    let (tasks, nodes): (Vec<_>, Vec<_>) = (tally.tasks().collect(), tally.nodes().collect());
    let mut counts = BTreeMap::<_, u64>::new();
    for row in tally.rows() {
        let leaf = match row.stack.map(|node| nodes[node as usize].1) {
            Some(FrameKey::Code(binary, _)) => tally.binary(binary).path.clone(),
            Some(FrameKey::Marker(marker)) => format!("{marker:?}"),
            None => "-".to_owned(),
        };
        *counts.entry((tasks[row.task].image.pid, leaf)).or_default() += row.weight.count;
    }
    counts.into_iter().map(|((pid, leaf), count)| format!("{pid} {leaf} {count}")).collect()
}

fn samples_in(window: &Window) -> u64 {
    window.tally.rows().map(|row| row.weight.count).sum()
}
