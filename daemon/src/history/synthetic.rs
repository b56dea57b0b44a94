//! Writes the history of a made-up host, for the benchmark and for tests that need days of it.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};
use profd_symbols::Index;
use profd_unwind::LinkAddress;

use super::{
    HostLabels, Limits,
    span::{nanos, since_epoch},
    writer::{Now, Writer},
};
use crate::{
    binaries::{Binary, Symbols},
    labels::{Cgroup, Image, State, Task},
    problems::Problems,
    sampler::TaskName,
    tally::{Frame, LONGEST_WINDOW as WINDOW, Tally, Window},
};

const FREQUENCY: u64 = 49;
const PROGRAMS: usize = 20;
const THREADS: usize = 4;
/// The distinct addresses in each program's stacks.
const ADDRESSES: usize = 3000;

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
    /// Where the frames get their names. Without one they have none.
    pub index: Option<Index>,
}

/// What writing took.
pub struct Written {
    /// The samples in all windows.
    pub samples: u64,
    /// The time spent naming, saving and summing, without making the windows up.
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
    /// Adds `windows` windows of 10 s to the history in `directory`, as a daemon would have.
    pub fn record(&self, directory: &Path, start: SystemTime, windows: u32) -> Result<Written> {
        let now = |time| Now { wall: since_epoch(time), uptime: since_epoch(time) };
        let (labels, problems) =
            (HostLabels::from([("host".into(), "made-up".into())]), Problems::default());
        let (history, mut writer) =
            Writer::open(Some(directory), Limits::default(), labels, problems.clone(), now(start))?;
        let mut random = Random(nanos(WINDOW).cast_unsigned());
        let (tasks, stacks) = (self.tasks(), self.stacks(&mut random));
        let shares = (1..=self.stacks).scan(0, |sum, rank| {
            *sum += (1 << 27) / rank;
            Some(*sum)
        });
        let shares: Vec<usize> = shares.collect();
        let each = self.busy_cpus * FREQUENCY * WINDOW.as_secs();
        let mut time = Duration::ZERO;
        for sequence in 0..windows {
            let draw = |_| {
                let share = random.below(shares[shares.len() - 1]);
                let stack = shares.partition_point(|&sum| sum <= share);
                (stack, random.below(self.threads_for_each_stack))
            };
            let mut drawn: Vec<_> = (0..each).map(draw).collect();
            drawn.sort_unstable();
            let mut tally = Tally::default();
            for same in drawn.chunk_by(PartialEq::eq) {
                let (stack, thread) = same[0];
                let task =
                    &tasks[stack % self.processes][(stack / self.processes + thread) % THREADS];
                tally.add_ticks(task, &stacks[stack], same.len() as u64, 1_000_000_000 / FREQUENCY);
            }
            let start = start + WINDOW * sequence;
            let began = std::time::Instant::now();
            history.add(Window { sequence: sequence.into(), start, duration: WINDOW, tally });
            while writer.step(now(start + WINDOW)) {}
            time += began.elapsed();
        }
        ensure!(problems.recent().is_empty(), "{:?}", problems.recent());
        Ok(Written { samples: each * u64::from(windows), time })
    }

    fn tasks(&self) -> Vec<[Task; THREADS]> {
        let process = |(number, pid): (usize, u32)| {
            let program = format!("service{}", number % PROGRAMS);
            let image = Image::new(pid);
            image.path.get_or_init(|| format!("/usr/bin/{program}"));
            let cgroup = Some(Cgroup::new(format!("/system.slice/{program}.service")));
            [0, 1, 2, 3].map(|thread| Task {
                image: image.clone(),
                tid: pid + thread,
                process_name: TaskName::new(&program),
                thread_name: TaskName::new(format!("worker{thread}")),
                cgroup: cgroup.clone(),
                sample_type: profd_profile::SampleType::Cpu,
                state: State::OnCpu,
                ns_per_sample: None,
            })
        };
        (0..self.processes).zip((1000..).step_by(THREADS)).map(process).collect()
    }

    /// Each branches off an earlier stack of its program, within twelve frames of its leaf.
    fn stacks(&self, random: &mut Random) -> Vec<Vec<Frame>> {
        let addresses: Vec<_> = match &self.index {
            Some(index) => index.ranges().map(|(range, _)| range.start).collect(),
            None => (0..1 << 16).map(|number| LinkAddress(number * 16)).collect(),
        };
        let programs = addresses.chunks_exact(addresses.len() / PROGRAMS).zip(0..PROGRAMS);
        let programs = programs.map(|(own, number)| {
            let names = self.index.clone().map_or(Symbols::Unavailable, Symbols::Indexed);
            let binary = Binary::user(format!("/usr/bin/service{number}"), names);
            binary.identify(&format!("{number:040x}"), &number.to_string());
            let frame = |_| Frame::Code(binary.clone().into(), own[random.below(own.len())]);
            (0..ADDRESSES).map(frame).collect::<Vec<_>>()
        });
        let programs: Vec<_> = programs.collect();
        let mut earlier = vec![Vec::new(); PROGRAMS];
        let mut stacks = Vec::<Vec<Frame>>::new();
        for number in 0..self.stacks {
            let program = number % self.processes % PROGRAMS;
            let depth = 20 + random.below(21);
            let parent = earlier[program].get(random.below(earlier[program].len()));
            let parent = parent.map_or(&[][..], |&parent: &usize| &stacks[parent]);
            let shared = parent.len().min(depth - 1 - random.below(12));
            let own = (shared..depth).map(|_| &programs[program][random.below(ADDRESSES)]);
            stacks.push(own.chain(&parent[parent.len() - shared..]).cloned().collect());
            earlier[program].push(number);
        }
        stacks
    }
}
