//! The sampling path: one thread that orders events, finishes stacks and counts them.
//!
//! It owns all process state, and never waits for the disk, a worker or a client.

mod budget;
mod containers;
mod files;
mod frames;
mod handle;
mod kernel;
mod mappings;
mod off_cpu;
mod offer;
mod pace;
mod processes;
mod quality;
mod question;
mod recordings;
mod requests;
mod rest;
mod runtimes;
mod samples;
mod space;
mod stack;
mod waiting;
mod waits;
mod windows;

use std::time::Duration;

use foldhash::HashSet;

use self::{
    budget::Budget,
    containers::Containers,
    files::Files,
    handle::{Inbox, Reply},
    kernel::Kernel,
    off_cpu::OffCpu,
    pace::{Pace, SHORTEST_ROUND},
    processes::Processes,
    quality::Quality,
    recordings::Recordings,
    runtimes::Runtimes,
    waiting::Waiting,
    windows::{Boundaries, WindowSequence},
};
pub(crate) use self::{
    budget::Rate,
    handle::{Profiler, Refusal, Started, Stopped},
    recordings::{Delivery, Plan, RecordingId},
};
use crate::{
    binaries::Indexer,
    clock::{Timestamp, thread_cpu_time},
    history::History,
    inference::Inferrer,
    problems::Problems,
    runtimes::FramePointers,
    sampler::{Drained, Event, EventKind, Pid, Sample, Sampler, Snapshot},
};

pub(crate) const WINDOW: Duration = Duration::from_secs(10);
/// A sample can be stamped this long before it shows in the sampler's buffer.
const IN_FLIGHT: Duration = Duration::from_millis(20);
/// How long waiting samples are worked on before new ones are taken in.
const LONGEST_BACKLOG_SLICE: Duration = Duration::from_millis(10);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// What is handled in order of time.
enum Entry {
    Event(EventKind),
    Snapshot(Pid, Box<Snapshot>),
    /// A sample, and when it was taken, that was put behind a snapshot of its process.
    Deferred(Box<Sample>, Timestamp),
}

struct Pipeline {
    sampler: Box<dyn Sampler>,
    budget: Budget,
    frequency: u32,
    /// The highest rate that the kernel allowed when it was last asked.
    frequency_limit: u32,
    /// What is too recent to be handled, since earlier events may still arrive.
    queue: Vec<(Timestamp, Entry)>,
    /// When the current round began.
    now: Timestamp,
    pace: Pace,
    /// When the current round would have begun if nothing had rung.
    routine_round: Timestamp,
    next_sweep: Timestamp,
    next_trim: Timestamp,
    processes: Processes,
    containers: Containers,
    files: Files,
    kernel: Kernel,
    runtimes: Runtimes,
    inferrer: Inferrer,
    waiting: Waiting,
    /// Processes that had a miss in this round, and have not ended since.
    missed: HashSet<Pid>,
    windows: WindowSequence,
    recordings: Recordings,
    off_cpu: OffCpu,
    /// Requests that wait for the samples from before they were made.
    flushes: Vec<(Timestamp, Reply<()>)>,
    history: History,
    quality: Quality,
    problems: Problems,
}

impl Pipeline {
    fn start(
        mut sampler: Box<dyn Sampler>,
        rate: Rate,
        indexer: Indexer,
        inferrer: Inferrer,
        history: History,
        problems: Problems,
    ) -> anyhow::Result<Self> {
        let kernel = Kernel::start(&indexer);
        // Processes without samples matter too: their children inherit their mappings.
        let system = sampler.system();
        let snapshot =
            |pid| Some((Timestamp::now(), Entry::Snapshot(pid, system.snapshot(pid)?.into())));
        let queue = system.pids().into_iter().filter_map(snapshot).collect();
        let now = Timestamp::now();
        let budget = Budget::new(rate, now, thread_cpu_time());
        let frequency_limit = sampler.frequency_limit()?;
        let frequency = budget.frequency().min(frequency_limit);
        sampler.set_frequency(frequency)?;
        Ok(Self {
            sampler,
            budget,
            frequency,
            frequency_limit,
            queue,
            now,
            pace: Pace::default(),
            routine_round: now,
            next_sweep: now,
            next_trim: now,
            processes: Processes::default(),
            containers: Containers::start(problems.clone())?,
            files: Files::new(indexer, problems.clone()),
            kernel,
            runtimes: Runtimes::new(&history, &problems),
            inferrer,
            waiting: Waiting::default(),
            missed: HashSet::default(),
            windows: WindowSequence::new(now, Timestamp::NEVER, Boundaries::Aligned(WINDOW)),
            recordings: Recordings::default(),
            off_cpu: OffCpu::default(),
            flushes: Vec::new(),
            history,
            quality: Quality::default(),
            problems,
        })
    }

    fn run(mut self, inbox: &Inbox) {
        loop {
            // Taken first, so that each request sees all that happened before it was made.
            let mail = inbox.take();
            self.drain();
            self.introduce_expected();
            if mail.has_compiled {
                self.kernel.poll(self.now);
                self.resume_waiting();
            }
            self.waiting
                .take_overdue(self.now)
                .into_iter()
                .for_each(|sample| self.finish(sample, false));
            for pid in std::mem::take(&mut self.missed) {
                self.offer(pid);
            }
            mail.requests.into_iter().for_each(|request| self.answer(request));
            if mail.should_stop {
                return self.stop();
            }
            self.sweep();
            self.close_windows((self.now - IN_FLIGHT).min(self.sampler.oldest_withheld()));
            if let Err(error) = self.tend_scheduler() {
                self.problems.report(format!("cannot follow the scheduler: {error:#}"));
            }
            self.rest(inbox);
        }
    }

    /// A backlog can take longer than the ring has room for. So each process's first sample in it
    /// already gives the sampler what it lacked, and the ring is drained along the way.
    fn resume_waiting(&mut self) {
        let mut uploaded = HashSet::default();
        for sample in self.waiting.take_all() {
            let pid = sample.task.image.pid;
            self.finish(sample, true);
            if uploaded.insert(pid) {
                self.offer(pid);
            }
            if Timestamp::now() > self.now + LONGEST_BACKLOG_SLICE {
                self.drain();
            }
        }
    }

    fn offer(&mut self, pid: Pid) {
        if let Some(process) = self.processes.get(pid) {
            let frame_pointers = FramePointers::of(&self.runtimes.all, &process.image);
            offer::offer(&mut *self.sampler, process, frame_pointers, self.now);
        }
        self.introduce(pid);
    }

    /// Whatever caused an event was reported before it, so all before `now` can be put in order.
    fn drain(&mut self) {
        self.now = Timestamp::now();
        let mut events = Vec::new();
        while let Drained::UpTo(reached) = self.sampler.drain(&mut events) {
            // Otherwise a long queue would be sorted again for each portion.
            if events.len() >= self.queue.len() {
                self.handle_up_to(self.now.min(reached - IN_FLIGHT), &mut events);
            }
        }
        self.handle_up_to(self.now, &mut events);
    }

    /// Takes in new events, and handles all that precede `end`.
    fn handle_up_to(&mut self, end: Timestamp, new: &mut Vec<Event>) {
        let mut due = std::mem::take(&mut self.queue);
        due.extend(new.drain(..).map(|Event { time, kind }| (time, Entry::Event(kind))));
        due.sort_by_cached_key(|(time, _)| *time);
        self.queue = due.split_off(due.partition_point(|(time, _)| *time <= end));
        for (time, entry) in due {
            match entry {
                Entry::Event(kind) => self.handle(time, kind),
                Entry::Deferred(sample, taken) => self.admit(*sample, taken),
                Entry::Snapshot(pid, snapshot) => self.apply(pid, *snapshot, time),
            }
        }
    }

    fn handle(&mut self, time: Timestamp, kind: EventKind) {
        match kind {
            EventKind::Sample(sample) => self.receive(sample, time),
            EventKind::Wait(progress) => self.advance_wait(&progress, time),
            EventKind::Fork { parent, child } => {
                self.processes.fork(parent, child, time);
                self.pace.note_start();
            }
            EventKind::Exec(pid) => {
                self.processes.exec(pid, time);
                self.sampler.forget(pid);
            }
            EventKind::Exit(pid) => {
                self.processes.exit(pid, time);
                self.missed.remove(&pid);
                self.sampler.forget(pid);
                if let Some(process) = self.processes.get(pid)
                    && let Some(name) = process.sampled_as
                {
                    self.pace.note_end(name, time.since(process.since), self.now);
                }
                self.runtimes.all.iter_mut().for_each(|runtime| runtime.exited(pid));
            }
            EventKind::CodeMetadata(metadata) => {
                self.runtimes
                    .all
                    .iter_mut()
                    .for_each(|runtime| runtime.add_metadata(&metadata, self.now));
            }
            EventKind::Mapped(pid, mapping) => self.map(pid, &mapping, time),
            EventKind::Found(pid, snapshot) => self.apply(pid, *snapshot, time),
            EventKind::KernelCode { range, name } => self.kernel.set_generated(range, name),
            EventKind::LostSamples(samples) => {
                self.quality.counts.lost += samples;
                self.recordings.add_lost(time, samples);
                if let Some(tally) = self.windows.tally(time) {
                    tally.lost += samples;
                }
            }
            EventKind::LostProcessEvents(records) => {
                self.quality.counts.lost_process_records += records;
                self.processes.lose_events(Timestamp::now());
                self.kernel.lose_events();
                self.pace.watch(self.now);
            }
        }
    }

    /// Every sample from before `drained` has been counted, but for those that are queued or waiting.
    fn close_windows(&mut self, drained: Timestamp) {
        self.settle_waits(drained);
        let deferred = self.queue.iter().filter_map(|(_, entry)| match entry {
            Entry::Deferred(_, taken) => Some(*taken),
            _ => None,
        });
        let unnamed = self.containers.oldest_awaited(self.now);
        let drained = deferred.chain(unnamed).fold(drained, Timestamp::min);
        let settled = drained.min(self.waiting.oldest()).min(self.off_cpu.settled_in_history());
        while let Some(window) = self.windows.close(settled) {
            self.history.add(window);
        }
        for (_, reply) in self.flushes.extract_if(.., |(asked, _)| *asked <= settled) {
            reply.send(()).ok();
        }
        self.recordings.deliver(drained, self.off_cpu.settled(), &self.waiting);
        if let Err(error) = self.set_frequency(0) {
            self.problems.report(format!("cannot change the sampling rate: {error:#}"));
        }
    }

    /// Samples at the highest rate that anyone asks for, and at `at_least`, if the kernel allows it.
    fn set_frequency(&mut self, at_least: u32) -> anyhow::Result<()> {
        let wanted = self.recordings.frequency(self.now).max(self.budget.frequency()).max(at_least);
        self.frequency_limit = self.sampler.frequency_limit()?;
        let allowed = wanted.min(self.frequency_limit);
        if allowed != self.frequency {
            self.sampler.set_frequency(allowed)?;
            self.frequency = allowed;
        }
        self.budget.note_frequency(wanted);
        Ok(())
    }

    fn sweep(&mut self) {
        if self.now >= self.next_sweep {
            self.next_sweep = self.now + SWEEP_INTERVAL;
            self.processes.sweep(self.sampler.system(), self.now);
            self.containers.sweep();
            self.sweep_runtimes();
            self.inferrer.sweep(self.now);
            self.files.sweep(self.now, self.waiting.oldest());
            self.follow_cpus();
            let spent = thread_cpu_time() + self.sampler.time_in_kernel();
            self.budget.review(self.now, spent, self.sampler.cpus());
        }
        if self.now >= self.next_trim {
            self.next_trim = self.now + WINDOW;
            self.sampler.system().trim_memory();
        }
    }

    fn follow_cpus(&mut self) {
        match self.sampler.follow_cpus() {
            Ok(new) if new.is_empty() => {}
            Ok(new) => self.problems.report(format!(
                "CPUs {new:?} came online, and ran unsampled until that was noticed"
            )),
            Err(error) => self.problems.report(format!("cannot sample every CPU: {error:#}")),
        }
    }

    /// Counts all that has been sampled, with the frames that it has by now.
    fn stop(mut self) {
        let end = self.now;
        if self.off_cpu.is_attached() {
            // It is too late to tell anyone.
            self.take_census().ok();
        }
        self.drain();
        self.drain();
        self.queue.clear();
        self.waiting.take_all().into_iter().for_each(|sample| self.finish(sample, false));
        while self.containers.oldest_awaited(Timestamp::now()).is_some() {
            std::thread::sleep(SHORTEST_ROUND);
        }
        self.windows.end_at(end);
        self.recordings.stop(|_| true, end);
        self.close_windows(Timestamp::NEVER);
    }
}
