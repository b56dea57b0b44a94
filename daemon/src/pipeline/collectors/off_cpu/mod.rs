//! The collector of off-CPU time: it follows the scheduler while that is wanted, and counts waits.
//!
//! A wait is reported when it ends. So before a window closes, a *census* visits all threads and
//! reports the waits that are still going on.

mod waits;

use std::{ops::Range, time::Duration};

use anyhow::Result;
use profd_profile::SampleType;

use self::waits::{Interval, Waiter, Waits};
use super::{
    Context,
    budget::{Budget, FULL_SWITCH_RATE},
};
use crate::{
    clock::Timestamp,
    pipeline::{
        aggregator::Aggregator,
        sample::{Attributed, RecordingId, Resolved},
    },
    sampler::{Pid, Progress, Sampler, WaitId, Weighting},
    tally::LONGEST_WINDOW,
};

const TYPE: SampleType = SampleType::OffCpu;
/// Censuses are at most this far apart, even if no window ends.
const LONGEST_CENSUS_INTERVAL: Duration = LONGEST_WINDOW.saturating_add(Duration::from_secs(1));
/// A wait that no census has found for this long is over.
const WAIT_TIMEOUT: Duration = LONGEST_CENSUS_INTERVAL.saturating_mul(3);

/// `rate` is the number of switches a second that are recorded for each thread.
#[derive(Default)]
enum State {
    #[default]
    Detached,
    Attached {
        rate: u32,
    },
    /// The reports of the census that was taken during `time` are still being handled.
    InCensus {
        rate: u32,
        time: Range<Timestamp>,
    },
}

#[derive(Default)]
pub(in crate::pipeline) struct Counts {
    pub recorded: u64,
    /// Waits that were not drawn.
    pub passed_over: u64,
    /// Waits for which an always-on window had no room.
    shed: u64,
    /// How many of the other losses the windows know of.
    reported_lost: u64,
}

#[derive(Default)]
pub(in crate::pipeline) struct OffCpuCollector {
    state: State,
    waits: Waits,
    /// When it was last enabled while attached. A census then keeps earlier waits out of the new windows.
    joined: Timestamp,
    pub counts: Counts,
}

impl OffCpuCollector {
    /// `None` unless it is attached to the scheduler.
    pub(in crate::pipeline) fn switch_rate(&self) -> Option<u32> {
        match self.state {
            State::Detached => None,
            State::Attached { rate } | State::InCensus { rate, .. } => Some(rate),
        }
    }

    pub(in crate::pipeline) fn waiting_threads(&self) -> usize {
        self.waits.len()
    }

    pub(in crate::pipeline) fn lost(&self, sampler: &dyn Sampler) -> u64 {
        sampler.lost_switches() + self.waits.dropped + self.counts.shed
    }

    pub(super) fn census_end(&self) -> Option<Timestamp> {
        if let State::InCensus { time, .. } = &self.state { Some(time.end) } else { None }
    }

    /// Every thread's time is accounted for from when this returns.
    pub(super) fn attach(&mut self, context: &mut Context) -> Result<()> {
        if self.switch_rate().is_some() {
            self.joined = context.now;
            return Ok(());
        }
        context.sampler.scheduler()?.attach(FULL_SWITCH_RATE)?;
        self.state = State::Attached { rate: FULL_SWITCH_RATE };
        context.aggregator.reset_watermark(TYPE, context.clock.now());
        self.take_census(context)
    }

    /// Does nothing while it is detached.
    pub(super) fn take_census(&mut self, context: &mut Context) -> Result<()> {
        let Some(rate) = self.switch_rate() else { return Ok(()) };
        let Context { sampler, clock, queue, aggregator, .. } = context;
        let (start, mut events) = (clock.now(), Vec::new());
        self.waits.begin_census();
        let outcome = sampler.scheduler()?.take_census(&mut events);
        // Even one that failed must not hold the windows up.
        self.state = State::InCensus { rate, time: start..clock.now() };
        queue.extend(events);
        let lost = sampler.lost_switches() + self.waits.dropped;
        let new = lost.saturating_sub(std::mem::replace(&mut self.counts.reported_lost, lost));
        aggregator.add_lost(TYPE, aggregator.watermark(TYPE), new);
        outcome
    }

    /// Ends a census once all of its reports, which lie before `drained`, have been handled.
    pub(super) fn settle(&mut self, drained: Timestamp, aggregator: &mut Aggregator) {
        if let State::InCensus { rate, ref time } = self.state
            && time.end <= drained
        {
            aggregator.advance_watermark(TYPE, time.start);
            self.waits.forget_silent(time.start - WAIT_TIMEOUT);
            self.state = State::Attached { rate };
        }
    }

    /// Takes a census if one is due, and detaches once nobody needs the scheduler.
    pub(super) fn adjust(&mut self, budget: &mut Budget, context: &mut Context) -> Result<()> {
        if matches!(self.state, State::Detached) {
            return Ok(());
        }
        let is_recorded = context.aggregator.is_recording(TYPE);
        if !is_recorded && !context.aggregator.awaits(TYPE) {
            self.state = State::Detached;
            self.waits.begin_census();
            self.waits.forget_silent(Timestamp::NEVER);
            budget.forget_switches();
            return context.sampler.scheduler()?.detach();
        }
        if matches!(self.state, State::Attached { .. }) && self.is_census_due(context) {
            self.take_census(context)?;
        }
        let wanted = budget.switch_rate(is_recorded);
        if let State::Attached { rate } | State::InCensus { rate, .. } = &mut self.state
            && *rate != wanted
        {
            context.sampler.scheduler()?.set_rate(wanted)?;
            *rate = wanted;
        }
        Ok(())
    }

    fn is_census_due(&self, Context { aggregator, now, .. }: &Context) -> bool {
        let watermark = aggregator.watermark(TYPE);
        (aggregator.deadlines_for(TYPE).chain([self.joined, watermark + LONGEST_CENSUS_INTERVAL]))
            .any(|deadline| watermark < deadline && deadline <= *now)
    }

    /// Says whether the sample of this wait is wanted.
    pub(super) fn open(&mut self, id: WaitId, time: Timestamp) -> bool {
        self.switch_rate().is_some() && self.waits.open(id, time)
    }

    /// Whether a wait is known to have gone on without a break from `since` until now.
    pub(in crate::pipeline) fn goes_on(&self, id: WaitId, since: Timestamp) -> bool {
        self.switch_rate().is_some() && self.waits.goes_on(id, since)
    }

    /// Says whether the wait now awaits another sample.
    pub(in crate::pipeline) fn reopen(&mut self, id: WaitId) -> bool {
        self.waits.reopen(id)
    }

    pub(super) fn identify(&mut self, id: WaitId, sample: &Attributed) {
        self.waits.identify(id, &sample.task, &sample.trees);
    }

    pub(super) fn set_stack(&mut self, id: WaitId, sample: Resolved, aggregator: &mut Aggregator) {
        let Resolved { task, trees, frames, .. } = sample;
        self.waits.set_stack(id, Waiter { task, trees, frames }, |waiter, interval| {
            self.counts.shed += count(waiter, interval, aggregator);
        });
    }

    pub(in crate::pipeline) fn advance(
        &mut self,
        progress: &Progress,
        time: Timestamp,
        aggregator: &mut Aggregator,
    ) {
        let counts = &mut self.counts;
        match progress.weighting {
            Weighting::Once => {
                counts.recorded += u64::from(progress.is_over && progress.began_with_a_switch);
            }
            Weighting::Drawn { weight, .. } => {
                counts.recorded += 1;
                counts.passed_over += weight - 1;
            }
            Weighting::NoWait => {}
        }
        self.waits.advance(progress, (aggregator.watermark(TYPE), time), |waiter, interval| {
            counts.shed += count(waiter, interval, aggregator);
        });
    }

    pub(super) fn join_tree(&mut self, pid: Pid, trees: &[RecordingId]) {
        self.waits.join_tree(pid, trees);
    }
}

/// Gives the number of always-on windows that had no room for it.
fn count(waiter: &mut Waiter, interval: &Interval, aggregator: &mut Aggregator) -> u64 {
    waiter.task.state = interval.state;
    aggregator.spread((&waiter.task, &waiter.trees), &interval.time, |tally, part| {
        waiter.count(interval, &part, tally);
    })
}
