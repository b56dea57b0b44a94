//! The sampling thread. It never waits for the disk, a worker or a client.
//!
//! A sample passes four parts, each of which owns its state: the [`EventQueue`] orders it, the
//! [`ProcessTable`] finds its process, the [`StackResolver`] gives it frames, and the collector of
//! its sample type counts it in the [`Aggregator`]. This module only connects them.

mod aggregator;
mod collectors;
mod context;
mod files;
mod handle;
mod inbox;
mod probes;
mod processes;
mod queue;
mod requests;
mod resolver;
mod sample;
mod sleepers;
mod status;
#[cfg(all(test, target_os = "linux"))]
mod tests;

use std::{ops::ControlFlow, time::Duration};

use foldhash::HashSet;
use profd_profile::SampleType;
use profd_symbols::Cache;

pub use self::collectors::COMMAND_FREQUENCY;
use self::{
    aggregator::{Aggregator, WindowSink},
    collectors::{Collectors, memory},
    context::Contexts,
    inbox::Messages,
    probes::Probes,
    processes::{MANY_MAPPINGS, ProcessTable},
    queue::{Entry, EventQueue, IN_FLIGHT},
    resolver::{PendingSample, StackResolver},
    sample::Attributed,
    sleepers::Sleepers,
};
pub(crate) use self::{
    aggregator::{Delivery, Plan},
    collectors::{MAX_FREQUENCY, Preparations, Rate},
    handle::{Profiler, Stopped},
    requests::{Refusal, Started},
    sample::RecordingId,
};
use crate::{
    clock::{SharedClock, Timestamp},
    labels::AppKeys,
    problems::Problems,
    sampler::{CodeMapping, Drained, EventKind, MemorySources, Pid, Sample, Sampler, Snapshot},
};

/// How long pending samples are worked on before new ones are drained.
const LONGEST_BACKLOG_SLICE: Duration = Duration::from_millis(10);
/// Whole samples wake nobody, and it takes a few rounds of them to find a process's thread context. A recorded
/// command may be over in a second.
const RECORDING_INTERVAL: Duration = Duration::from_millis(50);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// How often freed memory is handed back to the system.
const TRIM_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Settings {
    pub rate: Rate,
    /// The length of the always-on windows, which are aligned to the wall clock.
    pub window: Duration,
    /// Those of the applications' labels that they keep.
    pub app_keys: AppKeys,
}

struct Pipeline {
    sampler: Box<dyn Sampler>,
    clock: SharedClock,
    queue: EventQueue,
    processes: ProcessTable,
    resolver: StackResolver,
    sleepers: Sleepers,
    contexts: Contexts,
    probes: Probes<requests::RecordReply>,
    collectors: Collectors,
    aggregator: Aggregator,
    problems: Problems,
    /// When the last drain began.
    now: Timestamp,
    next_sweep: Timestamp,
    next_trim: Timestamp,
}

impl Pipeline {
    /// Other threads call `on_progress` when pending samples may be able to go on.
    fn start(
        mut sampler: Box<dyn Sampler>,
        clock: SharedClock,
        settings: Settings,
        cache: Cache,
        on_window: WindowSink,
        on_progress: impl Fn() + Clone + Send + Sync + 'static,
        problems: Problems,
    ) -> anyhow::Result<Self> {
        let system = sampler.system();
        let sleepers = Sleepers::new(system.memory_opener(), on_progress.clone());
        let probes = Probes::new(on_progress.clone());
        let resolver = StackResolver::start(system, cache, on_progress, &problems, clock.now())?;
        let mut queue = EventQueue::default();
        // Processes without samples matter too: their children inherit their mappings.
        for pid in system.pids() {
            let time = clock.now();
            if let Some(snapshot) = system.snapshot(pid) {
                queue.push(time, Entry::Snapshot(pid, snapshot.into()));
            }
        }
        let (now, mut contexts) = (clock.now(), Contexts::new(problems.clone()));
        contexts.admit(settings.app_keys.clone(), &mut *sampler)?;
        Ok(Self {
            contexts,
            probes,
            collectors: Collectors::start(&mut *sampler, settings.rate, &*clock)?,
            processes: ProcessTable::start(clock.clone(), problems.clone())?,
            aggregator: Aggregator::new(
                clock.clone(),
                now,
                settings.window,
                settings.app_keys,
                on_window,
            ),
            sampler,
            clock,
            queue,
            resolver,
            sleepers,
            problems,
            now,
            next_sweep: now,
            next_trim: now,
        })
    }

    /// `messages` are taken before the drain, so that each request sees all that came before it.
    fn round(&mut self, messages: Messages) -> ControlFlow<()> {
        self.drain();
        self.resolver.attach_runtimes(&mut *self.sampler, &self.processes);
        if messages.has_progress {
            self.resume_pending();
        }
        for sample in self.resolver.take_overdue(self.now) {
            self.resolve(sample, false);
        }
        self.resolver.upload_after_misses(&mut *self.sampler, &mut self.processes, self.now);
        for request in messages.requests {
            requests::answer(self, request);
        }
        self.advance_sleepers();
        self.advance_probes();
        if messages.should_stop {
            self.stop();
            return ControlFlow::Break(());
        }
        self.sweep();
        if memory::are_sizes_due(&self.aggregator, self.now) {
            self.count_sizes();
        }
        self.close_windows((self.now - IN_FLIGHT).min(self.sampler.oldest_withheld()));
        let (collectors, mut context) = self.collectors();
        for error in collectors.adjust(&mut context) {
            self.problems.report(format!("{error:#}"));
        }
        ControlFlow::Continue(())
    }

    /// When the next round is due, even if no event comes.
    fn deadline(&mut self) -> Timestamp {
        if self.queue.has_urgent() {
            return self.now;
        }
        // Nothing wakes the thread when a container's names have been found.
        let names = self.processes.oldest_unlabelled(self.now).map(|_| self.now);
        let poll = self.aggregator.follows_a_tree().then(|| self.now + RECORDING_INTERVAL);
        let deadlines =
            self.aggregator.deadlines().chain(self.collectors.deadline()).chain(names).chain(poll);
        // One that has passed waits for a binary, whose indexer will wake the thread.
        let coming = deadlines.map(|it| it + IN_FLIGHT).filter(|&deadline| deadline > self.now);
        coming.fold(
            self.next_sweep.min(self.sleepers.deadline(self.now)).min(self.probes.deadline()),
            Timestamp::min,
        )
    }

    /// An event's cause is reported before it, so all that precede `now` can be put in order.
    fn drain(&mut self) {
        self.now = self.clock.now();
        while let Drained::UpTo(reached) = self.queue.fill(&mut *self.sampler) {
            self.handle_until(self.now.min(reached - IN_FLIGHT));
        }
        self.handle_until(self.now);
    }

    fn handle_until(&mut self, end: Timestamp) {
        for (time, entry) in self.queue.take_until(end) {
            match entry {
                Entry::Event(kind) => self.handle(time, kind),
                Entry::Snapshot(pid, snapshot) => self.apply(pid, *snapshot, time),
                Entry::Deferred(sample, taken) => {
                    let sample = self.processes.attribute(self.sampler.system(), *sample, taken);
                    self.begin(sample);
                }
            }
        }
    }

    fn handle(&mut self, time: Timestamp, kind: EventKind) {
        match kind {
            EventKind::Sample(sample) => self.receive(sample, time),
            EventKind::Wait(progress) => {
                self.collectors.off_cpu.advance(&progress, time, &mut self.aggregator);
            }
            EventKind::Fork { parent, child } => {
                self.processes.fork(parent, child, time);
                self.probes.changed(parent);
            }
            EventKind::Exec(pid) => {
                self.processes.exec(pid, time);
                self.probes.changed(pid);
                self.sampler.forget(pid);
            }
            EventKind::Exit(pid) => {
                self.processes.exit(pid, time);
                self.sampler.forget(pid);
                self.resolver.exited(pid);
            }
            EventKind::Mapped(pid, mapping) => self.map(pid, &mapping, time),
            EventKind::Found(pid, snapshot) => self.apply(pid, *snapshot, time),
            EventKind::CodeMetadata(metadata) => self.resolver.add_metadata(&metadata, self.now),
            EventKind::KernelCode { range, name } => self.resolver.set_kernel_code(range, name),
            EventKind::LostSamples(samples) => {
                self.collectors.cpu.add_lost(samples, time, &mut self.aggregator);
            }
            EventKind::LostProcessEvents(records) => {
                self.processes.lose_records(records);
                self.resolver.lose_events();
            }
        }
    }

    fn map(&mut self, pid: Pid, mapping: &CodeMapping, time: Timestamp) {
        let began = self.clock.now();
        self.probes.mapped(pid);
        let process = self.processes.map(&mut *self.sampler, pid, mapping.clone(), time);
        self.resolver.mapped(&mut *self.sampler, process, mapping, time, self.now);
        if process.space.regions().len() > MANY_MAPPINGS {
            self.collectors.budget.exempt(self.clock.now().since(began));
        }
    }

    fn apply(&mut self, pid: Pid, snapshot: Snapshot, time: Timestamp) {
        let began = self.clock.now();
        self.probes.mapped(pid);
        let (process, mappings) = self.processes.apply(&mut *self.sampler, pid, snapshot, time);
        self.resolver.found(&mut *self.sampler, process, &mappings, time, self.now);
        if mappings.len() > MANY_MAPPINGS {
            self.collectors.budget.exempt(self.clock.now().since(began));
        }
    }

    fn receive(&mut self, sample: Box<Sample>, time: Timestamp) {
        if !self.collectors.accepts(sample.cause, time) {
            return;
        }
        let system = self.sampler.system();
        if self.processes.observe(&sample, time) && self.aggregator.follows_a_tree() {
            self.processes.inherit_recordings(system, sample.pid, self.now);
        }
        let sample = self.processes.admit(system, &mut self.queue, sample, time, self.now);
        if let Some(sample) = sample {
            self.begin(sample);
        }
    }

    fn begin(&mut self, sample: Attributed) {
        self.collectors.identify(&sample);
        if let Some(sample) = self.sleepers.admit(sample, &self.aggregator, self.now) {
            self.unwind(sample);
        }
    }

    fn advance_sleepers(&mut self) {
        let Self { sampler, processes, resolver, sleepers, collectors, aggregator, now, .. } = self;
        let sampler = &mut **sampler;
        let mut context =
            sleepers::Context { sampler, processes, resolver, collectors, aggregator, now: *now };
        for sample in sleepers.advance(&mut context) {
            self.unwind(sample);
        }
    }

    fn advance_probes(&mut self) {
        let Self { sampler, processes, resolver, probes, collectors, aggregator, now, .. } = self;
        let mut context = probes::Context {
            sampler: &mut **sampler,
            processes,
            resolver,
            collectors,
            aggregator,
            now: *now,
        };
        for (plan, reply, verdict) in probes.advance(&mut context) {
            _ = reply
                .send(verdict.map_err(Refusal::Unavailable).map(|()| requests::begin(self, plan)));
        }
    }

    fn count_sizes(&mut self) {
        let sizes = self.sampler.memory().and_then(MemorySources::residents);
        let sizes = sizes.inspect_err(|error| {
            self.problems.report(format!("cannot read the sizes of processes: {error:#}"));
        });
        let attribute = |sample: Sample| {
            let began = self.processes.get(sample.pid).map(|it| it.since).unwrap_or_default();
            (self.processes.attribute(self.sampler.system(), sample, self.now), began)
        };
        let large = sizes.into_iter().flatten().filter(|it| memory::is_large_enough(it.cause));
        memory::count_sizes(large.map(attribute), self.now, &mut self.aggregator);
    }

    fn unwind(&mut self, mut sample: Attributed) {
        let process = self.processes.entry(sample.task.image.pid, sample.time);
        self.contexts.apply(&mut sample, process, &mut *self.sampler, |sampler, process| {
            let (_, is_complete) = self.resolver.binaries(sampler, process, self.now);
            self.resolver.upload(sampler, process, self.now);
            is_complete
        });
        let sample = self.resolver.begin(&mut *self.sampler, process, sample, self.now);
        self.resolve(sample, true);
    }

    /// Counts the sample, unless it `may_wait` for an unwind table and has to.
    fn resolve(&mut self, sample: PendingSample, may_wait: bool) {
        let resolved = self.resolver.resolve(&mut *self.sampler, sample, may_wait, self.now);
        let Some(sample) = resolved else { return };
        if sample.has_unknown_code {
            self.processes.mark_incomplete(sample.task.image.pid, self.now);
        }
        self.collectors.count(sample, &mut self.aggregator);
    }

    /// A backlog can take longer than the ring has room for. So each process's mappings are
    /// uploaded after its first sample, and the ring is drained along the way.
    fn resume_pending(&mut self) {
        let mut uploaded = HashSet::default();
        for sample in self.resolver.take_pending(self.now) {
            let (pid, is_unwound) = (sample.task.image.pid, sample.is_unwound());
            self.resolve(sample, true);
            if let Some(process) =
                self.processes.get_mut(pid).filter(|_| !is_unwound && uploaded.insert(pid))
            {
                self.resolver.upload(&mut *self.sampler, process, self.now);
            }
            if self.clock.now() > self.now + LONGEST_BACKLOG_SLICE {
                self.drain();
            }
        }
    }

    /// Every sample from before `drained` has been counted, but for those that are queued or pending.
    fn close_windows(&mut self, drained: Timestamp) {
        let polled = if drained == Timestamp::NEVER { drained } else { self.probes.watermark() };
        self.collectors.settle([drained, polled], &mut *self.sampler, &mut self.aggregator);
        let unlabelled = self.processes.oldest_unlabelled(self.now).unwrap_or(Timestamp::NEVER);
        let drained = drained.min(self.queue.oldest_deferred()).min(unlabelled);
        self.aggregator.close_windows(
            drained,
            &self.resolver.unresolved().chain(self.sleepers.unresolved()),
            &self.collectors.heap.live(),
        );
    }

    fn sweep(&mut self) {
        if self.now >= self.next_sweep {
            self.next_sweep = self.now + SWEEP_INTERVAL;
            self.processes.sweep(self.sampler.system(), self.now);
            self.resolver.sweep(&mut *self.sampler, &self.processes, self.now);
            self.contexts.sweep(&self.processes, self.now);
            if self.probes.waiting() == 0
                && let Err(error) =
                    self.contexts.admit(self.aggregator.app_keys(), &mut *self.sampler)
            {
                self.problems.report(format!("cannot change the labels that are read: {error:#}"));
            }
            self.sleepers.sweep(&self.collectors, self.now);
            self.collectors.budget.exempt(self.processes.take_exempt_time());
            self.collectors.sweep(&mut *self.sampler, &*self.clock, &self.problems);
        }
        if self.now >= self.next_trim {
            self.next_trim = self.now + TRIM_INTERVAL;
            self.sampler.system().trim_memory();
        }
    }

    fn collectors(&mut self) -> (&mut Collectors, collectors::Context<'_>) {
        let Self { sampler, clock, queue, aggregator, collectors, now, .. } = self;
        let (sampler, clock) = (&mut **sampler, &**clock);
        (collectors, collectors::Context { sampler, clock, queue, aggregator, now: *now })
    }

    /// Counts all that has been sampled, with the frames that it has by now.
    fn stop(&mut self) {
        let end = self.now;
        let (collectors, mut context) = self.collectors();
        collectors.stop(&mut context);
        // The second handles the samples that the first has put behind snapshots.
        self.drain();
        self.drain();
        self.queue = EventQueue::default();
        for sample in self.sleepers.give_up() {
            self.unwind(sample);
        }
        for sample in self.resolver.take_pending(self.now) {
            self.resolve(sample, false);
        }
        while self.processes.oldest_unlabelled(self.clock.now()).is_some() {
            std::thread::sleep(Duration::from_millis(1));
        }
        if self.aggregator.is_wanted(SampleType::Resident) {
            self.count_sizes();
        }
        self.aggregator.end_at(end);
        self.close_windows(Timestamp::NEVER);
    }
}
