//! A collector for each sample type. It switches its source on and off, and weighs its samples.
//!
//! A new sample type adds a module here, and an arm to each `match` in this file.

mod budget;
mod cpu;
mod heap;
pub(super) mod memory;
mod off_cpu;

use anyhow::{Context as _, Result};
use profd_profile::{BySampleType, SampleType, SampleTypes};

pub use self::cpu::COMMAND_FREQUENCY;
use self::{
    budget::Budget, cpu::CpuCollector, heap::HeapCollector, memory::MemoryCollector,
    off_cpu::OffCpuCollector,
};
pub(crate) use self::{budget::Rate, cpu::MAX_FREQUENCY};
use super::{
    aggregator::Aggregator,
    queue::EventQueue,
    sample::{Attributed, RecordingId, Resolved},
};
use crate::{
    clock::{Clock, Timestamp},
    problems::Problems,
    sampler::{Cause, Pid, Preparation, Sampler},
};

/// What a collector works on besides its own state.
pub(super) struct Context<'a> {
    pub sampler: &'a mut dyn Sampler,
    pub clock: &'a dyn Clock,
    pub queue: &'a mut EventQueue,
    pub aggregator: &'a mut Aggregator,
    /// When the last drain began.
    pub now: Timestamp,
}

/// The set-up that each type needs before its collector can start, such as loading eBPF programs.
#[derive(Clone)]
pub(crate) struct Preparations(BySampleType<Option<Preparation>>);

impl Preparations {
    /// A sampler that lacks a type's source says so when that type is enabled.
    pub(crate) fn of(sampler: &mut dyn Sampler) -> Self {
        let mut all = BySampleType::default();
        for sample_type in SampleType::ALL {
            all[sample_type] = match sample_type {
                SampleType::Cpu => None,
                SampleType::OffCpu => sampler.scheduler().ok().map(|it| it.preparation()),
                _ => sampler.memory().ok().map(|it| it.preparation(sample_type)),
            };
        }
        Self(all)
    }

    pub(super) fn are_needed_for(&self, types: SampleTypes) -> bool {
        types.iter().any(|sample_type| self.0[sample_type].is_some())
    }

    /// The first call for a type can block, so it is not for the sampling thread.
    pub(crate) fn run(&self, types: SampleTypes) -> Result<()> {
        types.iter().try_for_each(|sample_type| {
            let Some(prepare) = &self.0[sample_type] else { return Ok(()) };
            prepare().with_context(|| cannot_collect(sample_type))
        })
    }
}

fn cannot_collect(sample_type: SampleType) -> String {
    format!("cannot collect {} samples", sample_type.definition().name)
}

pub(super) struct Collectors {
    /// All types share it.
    pub budget: Budget,
    pub cpu: CpuCollector,
    pub off_cpu: OffCpuCollector,
    memory: MemoryCollector,
    pub heap: HeapCollector,
    /// What the sampler had dropped of the types of memory when it was last asked.
    lost: BySampleType<u64>,
}

impl Collectors {
    pub(super) fn start(sampler: &mut dyn Sampler, rate: Rate, clock: &dyn Clock) -> Result<Self> {
        let budget = Budget::new(rate, clock.now(), clock.thread_cpu_time());
        let cpu = CpuCollector::start(sampler, &budget)?;
        let (off_cpu, memory, heap, lost) = Default::default();
        Ok(Self { budget, cpu, off_cpu, memory, heap, lost })
    }

    /// They are collected from when this returns, until the aggregator no longer wants them.
    pub(super) fn enable(&mut self, types: SampleTypes, context: &mut Context) -> Result<()> {
        types.iter().try_for_each(|sample_type| {
            let outcome = match sample_type {
                SampleType::Cpu => Ok(()),
                SampleType::OffCpu => self.off_cpu.attach(context),
                _ => self.memory.enable(sample_type, context),
            };
            outcome.with_context(|| cannot_collect(sample_type))
        })
    }

    pub(super) fn raise_frequency(&mut self, hertz: u32, context: &mut Context) -> Result<()> {
        self.cpu.set_frequency(hertz, &mut self.budget, context)
    }

    /// Whether a sample that has just come is worth resolving.
    pub(super) fn accepts(&mut self, cause: Cause, time: Timestamp) -> bool {
        match cause {
            Cause::Wait(id) => self.off_cpu.open(id, time),
            _ => true,
        }
    }

    /// Sees an accepted sample before it has its frames, which can take seconds.
    pub(super) fn identify(&mut self, sample: &Attributed) {
        if let Cause::Wait(id) = sample.cause {
            self.off_cpu.identify(id, sample);
        }
    }

    pub(super) fn count(&mut self, sample: Resolved, aggregator: &mut Aggregator) {
        match sample.cause {
            Cause::Tick { period_nanoseconds } => {
                self.cpu.count(&sample, period_nanoseconds, aggregator);
            }
            Cause::Wait(id) => self.off_cpu.set_stack(id, sample, aggregator),
            Cause::Growth { bytes } | Cause::OomKill { bytes } => {
                memory::count(&sample, bytes, aggregator);
            }
            Cause::Allocation { bytes, block } => self.heap.count(sample, bytes, block, aggregator),
            // Those come from a census, and have no stacks to resolve.
            Cause::Resident { .. } => {}
        }
    }

    /// A process now belongs to these recordings of a tree.
    pub(super) fn join_tree(&mut self, pid: Pid, trees: &[RecordingId]) {
        self.off_cpu.join_tree(pid, trees);
    }

    /// Advances the watermarks, given that all events before `drained` have been handled, and Go's
    /// allocations before `polled`.
    pub(super) fn settle(
        &mut self,
        [drained, polled]: [Timestamp; 2],
        sampler: &mut dyn Sampler,
        aggregator: &mut Aggregator,
    ) {
        self.off_cpu.settle(drained, aggregator);
        let Ok(sources) = sampler.memory() else { return };
        for sample_type in
            [SampleType::Memory, SampleType::OomKill, SampleType::Alloc, SampleType::Heap]
        {
            let since = aggregator.watermark(sample_type);
            let reported = if SampleTypes::PROBED.contains(sample_type) {
                drained.min(polled)
            } else {
                drained
            };
            if aggregator.deadlines_for(sample_type).any(|deadline| deadline <= reported) {
                let lost = sources.lost(sample_type);
                aggregator.add_lost(
                    sample_type,
                    since,
                    lost - std::mem::replace(&mut self.lost[sample_type], lost),
                );
            }
            aggregator.advance_watermark(sample_type, reported.max(since));
        }
        if self.heap.is_due(aggregator, drained) {
            self.heap.drop_freed(sources, aggregator, drained);
        }
    }

    /// Once all events before this time have been handled, a watermark can advance.
    pub(super) fn deadline(&self) -> Option<Timestamp> {
        self.off_cpu.census_end()
    }

    /// Brings the sources in line with what is wanted of them. Gives what went wrong.
    pub(super) fn adjust(&mut self, context: &mut Context) -> Vec<anyhow::Error> {
        let outcomes = [
            self.raise_frequency(0, context).context("cannot change the sampling rate"),
            self.off_cpu.adjust(&mut self.budget, context).context("cannot follow the scheduler"),
            self.memory.adjust(context).context("cannot follow the growth of memory"),
        ];
        outcomes.into_iter().filter_map(Result::err).collect()
    }

    pub(super) fn sweep(
        &mut self,
        sampler: &mut dyn Sampler,
        clock: &dyn Clock,
        problems: &Problems,
    ) {
        cpu::follow_cpus(sampler, problems);
        let spent = clock.thread_cpu_time() + sampler.time_in_kernel();
        self.budget.review(clock.now(), spent, sampler.cpus());
    }

    /// Has the sources report what they still hold.
    pub(super) fn stop(&mut self, context: &mut Context) {
        // It is too late to tell anyone of a failure.
        self.off_cpu.take_census(context).ok();
    }
}
