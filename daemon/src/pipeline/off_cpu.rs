//! Time off the CPUs: when the scheduler is followed, and which windows its waits count in.
//!
//! A wait is reported when it ends. So before a window closes, a census reports those that go on.

use std::{ops::Range, time::Duration};

use anyhow::Result;
use profd_proto::v1::OffCpuStatus;

use super::{
    Entry, Pipeline, WINDOW,
    budget::FULL_SWITCH_RATE,
    recordings::Recordings,
    waits::{Interval, Waiter, Waits},
    windows::WindowSequence,
};
use crate::{
    clock::Timestamp,
    sampler::{Event, Progress, WaitId, Weighting},
};

/// Censuses are at most this far apart, even if no window ends.
const LONGEST_PAUSE: Duration = WINDOW.saturating_add(Duration::from_secs(1));
/// A wait that no census has found for this long is over.
const LONGEST_SILENCE: Duration = LONGEST_PAUSE.saturating_mul(3);

#[derive(Default)]
pub(super) struct OffCpu {
    pub waits: Waits,
    /// The switches a second that are recorded for each thread. `None` while nothing is attached.
    rate: Option<u32>,
    /// The time that goes into the history.
    kept: Range<Timestamp>,
    /// All time before this has been reported.
    settled: Timestamp,
    /// When the latest recording, or the history, joined. A census then keeps earlier waits out of it.
    joined: Timestamp,
    /// When the census was taken whose reports are still being handled.
    census: Option<Range<Timestamp>>,
    recorded: u64,
    passed_over: u64,
    /// How many of the losses the recordings know of.
    lost: u64,
    /// Waits for which a window of the history had no room.
    shed: u64,
}

impl OffCpu {
    pub(super) fn is_attached(&self) -> bool {
        self.rate.is_some()
    }

    fn is_owed_to_history(&self) -> bool {
        self.settled < self.kept.end
    }

    /// Recordings of off-CPU time are complete up to here.
    pub(super) fn settled(&self) -> Timestamp {
        self.settled
    }

    /// The history's windows are complete up to here.
    pub(super) fn settled_in_history(&self) -> Timestamp {
        if self.is_owed_to_history() { self.settled } else { Timestamp::NEVER }
    }

    pub(super) fn census_end(&self) -> Option<Timestamp> {
        self.census.as_ref().map(|census| census.end)
    }
}

impl Pipeline {
    /// Switches off-CPU time in the history on or off.
    pub(super) fn keep_off_cpu(&mut self, is_wanted: bool) -> Result<()> {
        if is_wanted {
            self.attach_to_scheduler()?;
            if !self.off_cpu.is_owed_to_history() {
                self.off_cpu.kept.start = Timestamp::now();
            }
            self.off_cpu.kept.end = Timestamp::NEVER;
        } else {
            self.off_cpu.kept.end = self.off_cpu.kept.end.min(self.now);
        }
        Ok(())
    }

    /// Every thread's time is accounted for from when this returns.
    pub(super) fn attach_to_scheduler(&mut self) -> Result<()> {
        if self.off_cpu.is_attached() {
            self.off_cpu.joined = self.now;
        } else {
            self.sampler.scheduler()?.attach(FULL_SWITCH_RATE)?;
            (self.off_cpu.rate, self.off_cpu.settled) = (Some(FULL_SWITCH_RATE), Timestamp::now());
            self.take_census()?;
        }
        Ok(())
    }

    pub(super) fn take_census(&mut self) -> Result<()> {
        let (start, mut events) = (Timestamp::now(), Vec::new());
        self.off_cpu.waits.begin_census();
        let outcome = self.sampler.scheduler()?.take_census(&mut events);
        // Even one that failed must not hold the windows up.
        self.off_cpu.census = Some(start..Timestamp::now());
        self.queue
            .extend(events.into_iter().map(|Event { time, kind }| (time, Entry::Event(kind))));
        let lost = self.sampler.lost_switches() + self.off_cpu.waits.dropped;
        let new = lost.saturating_sub(std::mem::replace(&mut self.off_cpu.lost, lost));
        self.recordings.add_lost_switches(new);
        if self.off_cpu.is_owed_to_history()
            && let Some(tally) = self.windows.tally(self.off_cpu.settled)
        {
            tally.lost_switches += new;
        }
        outcome
    }

    /// Notes which censuses are complete, given that all events before `drained` have been handled.
    pub(super) fn settle_waits(&mut self, drained: Timestamp) {
        let off_cpu = &mut self.off_cpu;
        let Some(census) = off_cpu.census.take_if(|census| census.end <= drained) else { return };
        let kept = off_cpu.settled.max(off_cpu.kept.start)..census.start.min(off_cpu.kept.end);
        self.windows.spread(&kept, |tally, _| tally.has_off_cpu = true);
        self.recordings.mark_off_cpu(&(off_cpu.settled..census.start));
        off_cpu.settled = census.start;
        off_cpu.waits.forget_silent(census.start - LONGEST_SILENCE);
    }

    /// Takes a census if one is due, and lets go of the scheduler once nobody needs it.
    pub(super) fn tend_scheduler(&mut self) -> Result<()> {
        let Some(rate) = self.off_cpu.rate else { return Ok(()) };
        let is_recorded = self.recordings.off_cpu_closes().next().is_some();
        let is_kept = self.off_cpu.is_owed_to_history();
        if !is_recorded && !is_kept {
            (self.off_cpu.rate, self.off_cpu.census) = (None, None);
            self.off_cpu.waits.begin_census();
            self.off_cpu.waits.forget_silent(Timestamp::NEVER);
            self.budget.forget_switches();
            return self.sampler.scheduler()?.detach();
        }
        let flushes = self.flushes.iter().map(|(asked, _)| *asked);
        let of_history = flushes.chain([self.windows.next_close(), self.off_cpu.kept.end]);
        let settled = self.off_cpu.settled;
        let is_due = (of_history.filter(|_| is_kept))
            .chain(self.recordings.off_cpu_closes())
            .chain([self.off_cpu.joined, settled + LONGEST_PAUSE])
            .any(|deadline| settled < deadline && deadline <= self.now);
        if is_due && self.off_cpu.census.is_none() {
            self.take_census()?;
        }
        let wanted = self.budget.switch_rate(is_recorded);
        if wanted != rate {
            self.sampler.scheduler()?.set_rate(wanted)?;
            self.off_cpu.rate = Some(wanted);
        }
        Ok(())
    }

    pub(super) fn advance_wait(&mut self, progress: &Progress, time: Timestamp) {
        let OffCpu { waits, kept, settled, recorded, passed_over, shed, .. } = &mut self.off_cpu;
        match progress.weighting {
            Weighting::Once => {
                *recorded += u64::from(progress.is_over && progress.began_with_a_switch);
            }
            Weighting::Drawn { weight, .. } => {
                *recorded += 1;
                *passed_over += weight - 1;
            }
            Weighting::NoWait => {}
        }
        let (windows, recordings) = (&mut self.windows, &mut self.recordings);
        waits.advance(progress, (*settled, time), |waiter, interval| {
            *shed += count(waiter, interval, kept, windows, recordings);
        });
    }

    pub(super) fn place_wait(&mut self, id: WaitId, waiter: Waiter) {
        let OffCpu { waits, kept, shed, .. } = &mut self.off_cpu;
        let (windows, recordings) = (&mut self.windows, &mut self.recordings);
        waits.set_stack(id, waiter, |waiter, interval| {
            *shed += count(waiter, interval, kept, windows, recordings);
        });
    }

    pub(super) fn off_cpu_status(&self) -> OffCpuStatus {
        let OffCpu { waits, rate, kept, recorded, passed_over, shed, .. } = &self.off_cpu;
        OffCpuStatus {
            always_on: kept.end == Timestamp::NEVER,
            attached: rate.is_some(),
            switch_rate: rate.unwrap_or(0),
            waiting_threads: rate.map_or(0, |_| waits.len().try_into().unwrap_or(u32::MAX)),
            recorded: *recorded,
            passed_over: *passed_over,
            lost: self.sampler.lost_switches() + waits.dropped + shed,
        }
    }
}

/// Gives the number of the history's windows that had no room for it.
fn count(
    waiter: &mut Waiter,
    interval: &Interval,
    kept: &Range<Timestamp>,
    windows: &mut WindowSequence,
    recordings: &mut Recordings,
) -> u64 {
    waiter.task.state = interval.state;
    let time = interval.time.start.max(kept.start)..interval.time.end.min(kept.end);
    recordings.add_wait(waiter, interval);
    waiter.count(interval, &time, windows)
}
