//! The collector of CPU time: it sets the timers' rate, and counts their ticks.

use anyhow::Result;
use profd_profile::SampleType;

use super::{Context, budget::Budget};
use crate::{
    clock::Timestamp,
    pipeline::{aggregator::Aggregator, sample::Resolved},
    problems::Problems,
    sampler::Sampler,
};

pub(crate) const MAX_FREQUENCY: u32 = 10_000;
/// The rate at which a command is recorded, unless another is asked for.
pub const COMMAND_FREQUENCY: u32 = 997;

pub(in crate::pipeline) struct CpuCollector {
    frequency: u32,
    /// The highest rate that the kernel allowed when it was last asked.
    frequency_limit: u32,
    lost: u64,
}

impl CpuCollector {
    pub(super) fn start(sampler: &mut dyn Sampler, budget: &Budget) -> Result<Self> {
        let frequency_limit = sampler.frequency_limit()?;
        let frequency = budget.frequency().min(frequency_limit);
        sampler.set_frequency(frequency)?;
        Ok(Self { frequency, frequency_limit, lost: 0 })
    }

    /// Samples at the highest rate that anyone asks for, and at `at_least`, if the kernel allows it.
    pub(super) fn set_frequency(
        &mut self,
        at_least: u32,
        budget: &mut Budget,
        context: &mut Context,
    ) -> Result<()> {
        let recorded = context.aggregator.recordings.frequency(context.now);
        let wanted = recorded.max(budget.frequency()).max(at_least);
        self.frequency_limit = context.sampler.frequency_limit()?;
        let allowed = wanted.min(self.frequency_limit);
        if allowed != self.frequency {
            context.sampler.set_frequency(allowed)?;
            self.frequency = allowed;
        }
        budget.note_frequency(wanted);
        Ok(())
    }

    pub(super) fn count(&mut self, sample: &Resolved, period: u64, aggregator: &mut Aggregator) {
        let Resolved { time, task, trees, frames, ids, .. } = sample;
        self.lost += aggregator
            .add((task, trees), *time, |it| it.add_tick(task, frames, (*time, *ids), period));
    }

    pub(in crate::pipeline) fn add_lost(
        &mut self,
        ticks: u64,
        time: Timestamp,
        aggregator: &mut Aggregator,
    ) {
        self.lost += ticks;
        aggregator.add_lost(SampleType::Cpu, time, ticks);
    }

    pub(in crate::pipeline) fn frequency(&self) -> u32 {
        self.frequency
    }

    pub(in crate::pipeline) fn frequency_limit(&self) -> u32 {
        self.frequency_limit
    }

    pub(in crate::pipeline) fn lost(&self) -> u64 {
        self.lost
    }

    /// Says so if the kernel limits the daemon's own rate, or the one at which commands are recorded.
    pub(in crate::pipeline) fn throttling(&self, budget: &Budget) -> Option<String> {
        let limit = self.frequency_limit;
        (limit < budget.rate.highest().max(COMMAND_FREQUENCY)).then(|| {
            format!(
                "kernel.perf_event_max_sample_rate limits sampling to {limit} Hz, and CPU times allow for that; raise it for more samples"
            )
        })
    }
}

pub(super) fn follow_cpus(sampler: &mut dyn Sampler, problems: &Problems) {
    const FAILED: &str = "cannot sample every CPU";
    let new = match sampler.follow_cpus() {
        Ok(new) => new,
        Err(error) => return problems.report(format!("{FAILED}: {error:#}")),
    };
    problems.withdraw(FAILED);
    if !new.is_empty() {
        problems
            .report(format!("CPUs {new:?} came online, and ran unsampled until that was noticed"));
    }
}
