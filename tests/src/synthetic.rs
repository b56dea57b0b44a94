//! Writes the history of made-up hosts, for the benchmark and for tests that need a past.

use std::{
    borrow::Cow,
    collections::HashMap,
    path::Path,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use profd_history::{
    History, HostLabels, Limits, Module, Node, Now, Occurrence, Quality, Row, Samples, SymbolTable,
    Symbols, Task, Window, Writer,
};
use profd_profile::{
    BySampleType, FrameKind, Profile, SampleType, SourceLine, TASK_LABELS, Weight,
};
use profd_query::time::{MILLISECOND, since_epoch};
use profd_symbols::{Index, demangle};
use profd_unwind::LinkAddress;

const WINDOW: Duration = Duration::from_secs(10);
const FREQUENCY: u64 = 49;
const PERIOD: u64 = 1_000_000_000 / FREQUENCY;
const PROGRAMS: usize = 20;
const THREADS: usize = 4;
/// The distinct addresses in each program's stacks.
const ADDRESSES: usize = 3000;

/// Adds windows to the history in a directory, as a daemon would have.
pub struct Recorder {
    history: History,
    writer: Writer,
    sequence: u64,
}

fn at(time: SystemTime) -> Now {
    Now { wall: since_epoch(time), uptime: since_epoch(time) }
}

impl Recorder {
    /// As a daemon that starts at that time.
    pub fn new(directory: &Path, host: &str, start: SystemTime) -> Self {
        let labels = HostLabels::from([("host".into(), host.into())]);
        let fail = Box::new(|problem| panic!("{problem}"));
        let (history, writer) =
            Writer::open(Some(directory), Limits::default(), labels, fail, at(start)).unwrap();
        Self { history, writer, sequence: 0 }
    }

    fn add(&mut self, window: Window) {
        let end = window.start + window.duration;
        self.history.add(Window { sequence: self.sequence, ..window });
        self.sequence += 1;
        while self.writer.step(at(end)) {}
    }

    /// A window with the samples and the times of `profile`. Only the threads' own labels are taken.
    pub fn add_profile(&mut self, profile: &Profile, lost: BySampleType<u64>) {
        let (mut samples, shared) = (Samples::default(), Arc::new(profile.clone()));
        for sample in profile.samples() {
            let mut stack = None;
            for location in sample.locations().collect::<Vec<_>>().into_iter().rev() {
                let frame = profile.frames_at(location).next().unwrap();
                let (path, build_id) = frame.mapping.map_or(("", ""), |it| (it.path, it.build_id));
                let (path, build_id) = (path.to_owned(), build_id.to_owned());
                let table = Table::Location(shared.clone(), location);
                samples.nodes.push(Node {
                    caller: stack,
                    module: samples.modules.len(),
                    address: frame.address,
                });
                samples.modules.push(Arc::new(Binary {
                    kind: frame.kind,
                    path,
                    build_id,
                    key: None,
                    table: Some(table),
                }));
                stack = (samples.nodes.len() - 1).try_into().ok();
            }
            samples.rows.push(Row { task: samples.tasks.len(), stack, weight: sample.weight() });
            let labels =
                TASK_LABELS.map(|key| (key, sample.label(key).unwrap_or_default().to_owned()));
            samples.tasks.push(Task {
                sample_type: sample.sample_type(),
                labels: labels.into(),
                ..Task::default()
            });
        }
        let start = since_epoch(profile.start().unwrap());
        for (position, span) in profile.spans(&(0..0)).into_iter().filter(|it| it.1.is_exact) {
            let millisecond =
                (span.time.start / MILLISECOND - start / MILLISECOND).try_into().unwrap();
            samples.occurrences.push(Occurrence {
                span_id: 0,
                row: Row { weight: span.weight, ..samples.rows[position] },
                millisecond,
            });
        }
        self.add(Window {
            duration: profile.duration(),
            period: profile.period(),
            collected: profile.measure().profile_type().unwrap().parts(),
            lost,
            ..window(profile.start().unwrap(), samples)
        });
    }
}

/// Ten seconds of CPU time.
fn window(start: SystemTime, samples: Samples) -> Window {
    Window {
        sequence: 0,
        start,
        duration: WINDOW,
        period: PERIOD,
        collected: SampleType::Cpu.into(),
        lost: BySampleType::default(),
        has_times: !samples.occurrences.is_empty(),
        // As the daemon estimates it.
        bytes: 48 * (samples.nodes.len() + samples.rows.len() + 4 * samples.tasks.len()),
        samples: Arc::new(move || samples.clone()),
    }
}

struct Binary {
    kind: FrameKind,
    path: String,
    build_id: String,
    key: Option<String>,
    table: Option<Table>,
}

#[derive(Clone)]
enum Table {
    Index(Index),
    /// Every address has the frames of this location.
    Location(Arc<Profile>, profd_profile::LocationId),
}

impl Module for Binary {
    fn id(&self) -> u64 {
        std::ptr::from_ref(self).addr() as u64
    }

    fn kind(&self) -> FrameKind {
        self.kind
    }

    fn path(&self) -> &str {
        &self.path
    }

    fn build_id(&self) -> &str {
        &self.build_id
    }

    fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    fn symbols(&self) -> Symbols {
        self.table.clone().map_or(Symbols::Unavailable, |table| Symbols::Table(Box::new(table)))
    }

    fn revision(&self) -> u32 {
        0
    }

    fn is_pending(&self) -> bool {
        false
    }
}

impl SymbolTable for Table {
    fn lookup(&self, address: u64, found: &mut dyn FnMut(SourceLine<'_>)) {
        match self {
            Self::Index(index) => index.lookup(LinkAddress(address)).for_each(|it| {
                let (linkage_name, file) = (it.name, it.file);
                found(SourceLine {
                    name: "",
                    linkage_name,
                    file,
                    line: it.line,
                    start_line: it.start_line,
                });
            }),
            Self::Location(profile, id) => {
                profile.frames_at(*id).filter(|it| it.is_named).for_each(|it| {
                    let (name, linkage_name, file) = (it.function, it.linkage_name, it.file);
                    found(SourceLine {
                        name,
                        linkage_name,
                        file,
                        line: it.line,
                        start_line: it.start_line,
                    });
                });
            }
        }
    }

    fn quality(&self) -> Quality {
        Quality::LINES
    }

    fn demangle<'a>(&self, linkage_name: &'a str) -> Cow<'a, str> {
        demangle(linkage_name)
    }

    fn content(&self) -> Option<String> {
        let Self::Location(profile, id) = self else { return None };
        Some(format!("{:?}", profile.frames_at(*id).collect::<Vec<_>>()))
    }
}

/// What a host runs. A stack's share of the samples falls with its rank, as 1/rank.
#[derive(Clone)]
pub struct Host {
    /// Each gives 49 samples a second.
    pub busy_cpus: u64,
    /// Each has four threads, and runs one of twenty programs named `service0` and so on.
    pub processes: usize,
    /// Each belongs to one process, and has 20 to 40 frames.
    pub stacks: usize,
    /// On how many of its process's threads a stack is seen.
    pub threads_for_each_stack: usize,
    /// Where the frames get their symbols. Without one they have none.
    pub index: Option<Index>,
    /// Whether its samples have times, which are spread at random.
    pub has_times: bool,
}

/// What writing took.
pub struct Written {
    /// The samples in all windows.
    pub samples: u64,
    /// The time spent symbolizing, saving and rolling up, without making the windows up.
    pub time: Duration,
}

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        ((self.0 >> 32) as usize * bound) >> 32
    }
}

impl Host {
    /// Adds `windows` windows of 10 s to the history in `directory`.
    pub fn record(&self, directory: &Path, start: SystemTime, windows: u32) -> Written {
        let (mut recorder, mut random) =
            (Recorder::new(directory, "made-up", start), Random(10_000_000_000));
        let (modules, stacks) = (self.modules(), self.stacks(&mut random));
        let shares = (1..=self.stacks).scan(0, |sum, rank| {
            *sum += (1 << 27) / rank;
            Some(*sum)
        });
        let shares: Vec<usize> = shares.collect();
        let (each, mut time) = (self.busy_cpus * FREQUENCY * WINDOW.as_secs(), Duration::ZERO);
        for number in 0..windows {
            let draw = |_| {
                let share = random.below(shares[shares.len() - 1]);
                let stack = shares.partition_point(|&sum| sum <= share);
                (stack, random.below(self.threads_for_each_stack))
            };
            let mut drawn: Vec<_> = (0..each).map(draw).collect();
            drawn.sort_unstable();
            let mut samples = Samples { modules: modules.clone(), ..self.samples(&drawn, &stacks) };
            for &row in samples.rows.iter().filter(|_| self.has_times) {
                let (count, row) =
                    (row.weight.count, Row { weight: Weight { count: 1, value: PERIOD }, ..row });
                samples.occurrences.extend((0..count).map(|_| Occurrence {
                    span_id: 0,
                    row,
                    millisecond: random.below(10_000).try_into().unwrap(),
                }));
            }
            let began = Instant::now();
            recorder.add(window(start + WINDOW * number, samples));
            time += began.elapsed();
        }
        Written { samples: each * u64::from(windows), time }
    }

    /// `drawn` has a stack and a thread for each sample, in order.
    fn samples(&self, drawn: &[(usize, usize)], stacks: &[Vec<u64>]) -> Samples {
        let (mut samples, mut nodes, mut tasks) =
            (Samples::default(), HashMap::new(), HashMap::new());
        for same in drawn.chunk_by(PartialEq::eq) {
            let (stack, thread) = same[0];
            let (process, thread) =
                (stack % self.processes, (stack / self.processes + thread) % THREADS);
            let module = process % PROGRAMS;
            let stack = stacks[stack].iter().rev().fold(None, |caller, &address| {
                *nodes.entry((caller, module, address)).or_insert_with(|| {
                    samples.nodes.push(Node { caller, module, address });
                    (samples.nodes.len() - 1).try_into().ok()
                })
            });
            let task = *tasks.entry((process, thread)).or_insert_with(|| {
                samples.tasks.push(task(process, thread));
                samples.tasks.len() - 1
            });
            let count = same.len() as u64;
            samples.rows.push(Row { task, stack, weight: Weight { count, value: count * PERIOD } });
        }
        samples
    }

    fn modules(&self) -> Vec<Arc<dyn Module>> {
        let module = |number: usize| -> Arc<dyn Module> {
            Arc::new(Binary {
                kind: FrameKind::Native,
                path: format!("/usr/bin/service{number}"),
                build_id: format!("{number:040x}"),
                key: Some(number.to_string()),
                table: self.index.clone().map(Table::Index),
            })
        };
        (0..PROGRAMS).map(module).collect()
    }

    /// Leaf first. Each branches off an earlier stack of its program, within twelve frames of its leaf.
    fn stacks(&self, random: &mut Random) -> Vec<Vec<u64>> {
        let addresses: Vec<_> = match &self.index {
            Some(index) => index.ranges().map(|(range, _)| range.start.0).collect(),
            None => (0..1 << 16).map(|number| number * 16).collect(),
        };
        let programs = addresses.chunks_exact(addresses.len() / PROGRAMS).take(PROGRAMS);
        let programs = programs
            .map(|own| (0..ADDRESSES).map(|_| own[random.below(own.len())]).collect::<Vec<_>>());
        let programs: Vec<_> = programs.collect();
        let (mut earlier, mut stacks) = (vec![Vec::new(); PROGRAMS], Vec::<Vec<u64>>::new());
        for number in 0..self.stacks {
            let program = number % self.processes % PROGRAMS;
            let depth = 20 + random.below(21);
            let parent = earlier[program].get(random.below(earlier[program].len()));
            let parent = parent.map_or(&[][..], |&parent: &usize| &stacks[parent]);
            let shared = parent.len().min(depth - 1 - random.below(12));
            let own = (shared..depth).map(|_| &programs[program][random.below(ADDRESSES)]);
            stacks.push(own.chain(&parent[parent.len() - shared..]).copied().collect());
            earlier[program].push(number);
        }
        stacks
    }
}

fn task(process: usize, thread: usize) -> Task {
    let (program, pid) = (format!("service{}", process % PROGRAMS), 1000 + THREADS * process);
    let labels = vec![
        ("pid", pid.to_string()),
        ("tid", (pid + thread).to_string()),
        ("thread", format!("worker{thread}")),
        ("exe", format!("/usr/bin/{program}")),
        ("cgroup", format!("/system.slice/{program}.service")),
        ("unit", format!("{program}.service")),
        ("comm", program),
    ];
    Task { labels, ..Task::default() }
}
