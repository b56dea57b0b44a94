//! The threads whose waits are sampled, and how much of their totals has been counted.
//!
//! Each report of a thread has its running totals. What they grew by lies between that report and
//! the one before. A census follows the end of each window, so little is spread over two.

use foldhash::HashMap;
use profd_ebpf::rate_limit::{Sum, Totals};

use super::interval::{Amount, Interval, Waiter, part_of};
use crate::{
    clock::Timestamp,
    labels::State,
    sampler::{Progress, Weighting},
};

const MAX_THREADS: usize = 1 << 18;

struct Thread {
    /// As of its last wait. An exiting thread has lost its number and its cgroup by its last report.
    waiter: Waiter,
    counted: Totals,
    counted_until: Timestamp,
}

#[derive(Default)]
pub(super) struct SampledThreads(HashMap<u64, Thread>);

impl SampledThreads {
    /// Counts what a report's totals add after `floor`. `waiter` is that of its wait, if it is known.
    /// False if there was no room for the thread.
    pub(super) fn advance(
        &mut self,
        &Progress { id, weighting, is_over, totals, .. }: &Progress,
        waiter: Option<&Waiter>,
        (floor, until): (Timestamp, Timestamp),
        mut count: impl FnMut(&mut Waiter, &Interval),
    ) -> bool {
        let Some(totals) = totals else { return true };
        // A new thread can have the id of one that has ended.
        if self.0.get(&id.thread).is_none_or(|known| known.counted.since < totals.since) {
            let Some(waiter) = waiter else { return true };
            if self.0.len() >= MAX_THREADS {
                return false;
            }
            let thread = Thread {
                waiter: Waiter::without_stack(&waiter.task, &waiter.trees),
                counted: Totals { since: totals.since, ..Totals::default() },
                counted_until: Timestamp(totals.since),
            };
            self.0.insert(id.thread, thread);
        }
        let thread = self.0.get_mut(&id.thread).filter(|it| it.counted.since == totals.since);
        let Some(thread) = thread else { return true };

        let is_among_them = matches!(weighting, Weighting::Drawn { .. });
        let whole = thread.counted_until..if is_among_them { until } else { id.began };
        if !whole.is_empty() {
            let time = floor.clamp(whole.start, whole.end)..whole.end;
            for (state, counted, total) in [
                (State::Blocked, &mut thread.counted.blocked, totals.blocked),
                (State::Runnable, &mut thread.counted.runnable, totals.runnable),
            ] {
                let sum = part_of(catch_up(counted, total), &whole, &time);
                if sum != Sum::default() {
                    let amount = Amount::Sampled(sum);
                    count(&mut thread.waiter, &Interval { state, time: time.clone(), amount });
                }
            }
        }
        thread.counted_until = thread.counted_until.max(until).max(whole.end);
        if let Some(waiter) = waiter {
            thread.waiter = Waiter::without_stack(&waiter.task, &waiter.trees);
        }
        if weighting == Weighting::NoWait && is_over {
            self.0.remove(&id.thread);
        }
        true
    }

    /// Forgets the threads of which nothing has been heard since `time`.
    pub(super) fn forget_silent(&mut self, time: Timestamp) {
        self.0.retain(|_, thread| thread.counted_until >= time);
        self.0.shrink_to(2 * self.0.len());
    }

    pub(super) fn waiters(&mut self) -> impl Iterator<Item = &mut Waiter> {
        self.0.values_mut().map(|thread| &mut thread.waiter)
    }
}

/// Raises `counted` to `total`, and gives the difference. A census reads the totals while they
/// change, so the next report can be behind it.
fn catch_up(counted: &mut Sum, total: Sum) -> Sum {
    let raise = |counted: &mut u64, total: u64| {
        let growth = u64::try_from(total.wrapping_sub(*counted).cast_signed()).unwrap_or(0);
        *counted = counted.wrapping_add(growth);
        growth
    };
    Sum {
        nanoseconds: raise(&mut counted.nanoseconds, total.nanoseconds),
        switches: raise(&mut counted.switches, total.switches),
        variance: raise(&mut counted.variance, total.variance),
    }
}
