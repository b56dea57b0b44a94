//! The collector of the types that the history keeps of memory: growth, resident sizes and OOM kills.

use std::sync::atomic::Ordering;

use anyhow::Result;
use profd_profile::{SampleType, Weight};

use super::Context;
use crate::{
    clock::{Timestamp, nanoseconds},
    pipeline::{
        aggregator::Aggregator,
        sample::{Attributed, Resolved},
    },
    sampler::Cause,
};

/// Samples of growth a second on each CPU, in the long run.
const USUAL_RATE: u32 = 20;
const RECORDED_RATE: u32 = 2000;
/// Smaller processes are many, and each would take room in every window.
const LEAST_RESIDENT_BYTES: u64 = 4 << 20;

#[derive(Default)]
pub(in crate::pipeline) struct MemoryCollector {
    /// 0 while growth is not followed.
    rate: u32,
}

impl MemoryCollector {
    pub(super) fn enable(&mut self, sample_type: SampleType, context: &mut Context) -> Result<()> {
        match sample_type {
            SampleType::Memory => self.set_rate(self.rate.max(USUAL_RATE), context),
            SampleType::OomKill => context.sampler.memory()?.follow_kills(),
            _ => {
                context.sampler.memory()?;
                if !context.aggregator.is_wanted(sample_type) {
                    context.aggregator.reset_watermark(sample_type, context.now);
                }
                Ok(())
            }
        }
    }

    pub(super) fn adjust(&mut self, context: &mut Context) -> Result<()> {
        let rate = match SampleType::Memory {
            growth if context.aggregator.is_recording(growth) => RECORDED_RATE,
            growth if context.aggregator.is_always_on(growth) => USUAL_RATE,
            _ => 0,
        };
        self.set_rate(rate, context)
    }

    fn set_rate(&mut self, rate: u32, context: &mut Context) -> Result<()> {
        if rate != self.rate {
            context.sampler.memory()?.follow_growth(rate)?;
            self.rate = rate;
        }
        Ok(())
    }
}

/// Adds a sample that stands for so many bytes.
pub(super) fn count(sample: &Resolved, bytes: u64, aggregator: &mut Aggregator) {
    let Resolved { time, task, trees, frames, ids, .. } = sample;
    // Each thread of a victim may be reported.
    if task.sample_type == SampleType::OomKill
        && task.image.was_killed.swap(true, Ordering::Relaxed)
    {
        return;
    }
    aggregator.add((task, trees), *time, |it| it.add_bytes(task, frames, (*time, *ids), bytes));
}

/// Whether someone waits for the sizes up to a time that has come.
pub(in crate::pipeline) fn are_sizes_due(aggregator: &Aggregator, now: Timestamp) -> bool {
    let counted = aggregator.watermark(SampleType::Resident);
    aggregator
        .deadlines_for(SampleType::Resident)
        .any(|deadline| counted < deadline && deadline <= now)
}

/// Each process is taken to have had its size since the last were read, or since it `began`.
pub(in crate::pipeline) fn count_sizes(
    processes: impl Iterator<Item = (Attributed, Timestamp)>,
    now: Timestamp,
    aggregator: &mut Aggregator,
) {
    let since = aggregator.watermark(SampleType::Resident);
    for (Attributed { cause, task, trees, .. }, began) in processes {
        let Cause::Resident { bytes } = cause else { continue };
        aggregator.spread((&task, &trees), &(since.max(began)..now), |tally, part| {
            let value = u128::from(bytes >> 10)
                * u128::from(nanoseconds(part.end.since(part.start)))
                / 1_000_000_000;
            tally.add_untimed(
                &task,
                Weight { count: 1, value: value.try_into().unwrap_or(u64::MAX) },
            );
        });
    }
    aggregator.advance_watermark(SampleType::Resident, now);
}

pub(in crate::pipeline) fn is_large_enough(cause: Cause) -> bool {
    matches!(cause, Cause::Resident { bytes } if bytes >= LEAST_RESIDENT_BYTES)
}
