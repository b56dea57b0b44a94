//! Lowers the default rate while sampling costs more than its share of the machine.

use std::time::Duration;

use crate::clock::Timestamp;

/// The default, and the rates below it. None keeps step with a round timer.
const RATES: [u32; 6] = [49, 37, 29, 19, 13, 7];
const INTERVAL: Duration = Duration::from_secs(5);
/// Reviews come with sweeps, whose times vary a little.
const LEEWAY: Duration = Duration::from_millis(100);
/// Following forks costs the same at any rate, so a higher one may fit although it seems not to.
/// It is tried after this many intervals within the limit.
const INTERVALS_BEFORE_A_TRY: u32 = 12;
/// How many switches a second are recorded for each thread, at most and at least.
pub(super) const FULL_SWITCH_RATE: u32 = 1000;
const LEAST_SWITCH_RATE: u32 = 10;

/// How fast to sample when no recording asks for more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rate {
    /// Asked for, and so left alone.
    Fixed(u32),
    /// The highest of [`RATES`] that costs at most this percentage of all CPUs' time.
    Within(f64),
}

impl Rate {
    pub(crate) fn highest(self) -> u32 {
        if let Self::Fixed(hertz) = self { hertz } else { RATES[0] }
    }
}

pub(in crate::pipeline) struct Budget {
    pub rate: Rate,
    /// The position in [`RATES`].
    step: usize,
    /// The percentage that the last interval cost.
    pub cost: f64,
    /// When the current interval began, and the CPU time that had been spent by then.
    since: (Timestamp, Duration),
    /// What this interval has spent on work that no lower rate would lessen.
    exempt: Duration,
    /// A recording set the rate for some of this interval, so its cost says nothing of ours.
    was_overruled: bool,
    /// How many intervals in a row were within the limit at this step.
    calm: u32,
    /// `None` unless switches are being recorded.
    switch_rate: Option<u32>,
}

impl Budget {
    pub(super) fn new(rate: Rate, now: Timestamp, spent: Duration) -> Self {
        Self {
            rate,
            step: 0,
            cost: 0.0,
            since: (now, spent),
            exempt: Duration::ZERO,
            was_overruled: false,
            calm: 0,
            switch_rate: None,
        }
    }

    pub(super) fn frequency(&self) -> u32 {
        match self.rate {
            Rate::Fixed(hertz) => hertz,
            Rate::Within(_) => RATES[self.step],
        }
    }

    /// Keeps one process's excess from lowering the rate of all the others.
    pub(in crate::pipeline) fn exempt(&mut self, time: Duration) {
        self.exempt += time;
    }

    pub(super) fn note_frequency(&mut self, in_force: u32) {
        self.was_overruled |= in_force != self.frequency();
    }

    /// The rate for switches, which are being recorded. A recording gets the full one.
    pub(super) fn switch_rate(&mut self, is_recorded: bool) -> u32 {
        self.was_overruled |= is_recorded;
        let own = *self.switch_rate.get_or_insert(FULL_SWITCH_RATE);
        if is_recorded { FULL_SWITCH_RATE } else { own }
    }

    pub(super) fn forget_switches(&mut self) {
        self.switch_rate = None;
    }

    /// Switches give way before ticks do, and come back after them. Says whether their rate fell.
    fn review_switches(&mut self, limit: f64) -> bool {
        let Some(rate) = &mut self.switch_rate else { return false };
        let before = *rate;
        if self.cost > limit {
            *rate = (before / 4).max(LEAST_SWITCH_RATE);
        } else if self.step == 0 && 2.0 * self.cost <= limit {
            *rate = (before * 2).min(FULL_SWITCH_RATE);
        }
        *rate < before
    }

    /// `spent` is the CPU time that sampling has taken so far.
    pub(super) fn review(&mut self, now: Timestamp, spent: Duration, cpus: u32) {
        let elapsed = now.since(self.since.0);
        if elapsed + LEEWAY < INTERVAL {
            return;
        }
        let (_, before) = std::mem::replace(&mut self.since, (now, spent));
        let before = before + std::mem::take(&mut self.exempt);
        self.cost = 100.0 * spent.saturating_sub(before).div_duration_f64(elapsed * cpus.max(1));
        match (self.rate, std::mem::take(&mut self.was_overruled)) {
            (Rate::Fixed(_), _) => (self.step, self.switch_rate) = (0, None),
            (Rate::Within(limit), false) => {
                if self.review_switches(limit) {
                    return;
                }
                let each = self.cost / f64::from(self.frequency());
                let affordable = RATES.iter().position(|&hertz| each * f64::from(hertz) <= limit);
                // Down at once, and up by one step.
                let higher = self.step.saturating_sub(1);
                let step = affordable.unwrap_or(RATES.len() - 1).max(higher);
                self.calm = if step == self.step && self.cost <= limit { self.calm + 1 } else { 0 };
                let is_due = self.calm >= INTERVALS_BEFORE_A_TRY;
                (self.step, self.calm) = if is_due { (higher, 0) } else { (step, self.calm) };
            }
            (Rate::Within(_), true) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rate after each interval on two CPUs, given a sample's cost in microseconds and the
    /// rate that a recording asks for.
    fn rates(rate: Rate, intervals: &[(u32, u32)]) -> Vec<u32> {
        let (mut now, mut spent) = (Timestamp::default(), Duration::ZERO);
        let mut budget = Budget::new(rate, now, spent);
        let pass = |&(microseconds, recorded): &(u32, u32)| {
            let hertz = budget.frequency().max(recorded);
            budget.note_frequency(hertz);
            now = now + INTERVAL;
            spent += INTERVAL * 2 * hertz * microseconds / 1_000_000;
            budget.review(now, spent, 2);
            budget.frequency()
        };
        intervals.iter().map(pass).collect()
    }

    #[test]
    fn the_rate_falls_at_once_holds_steady_and_comes_back() {
        let costs = [200, 500, 500, 9000, 20, 20, 20, 20, 20, 20].map(|cost| (cost, 0));
        assert_eq!(rates(Rate::Within(1.0), &costs), [49, 19, 19, 7, 13, 19, 29, 37, 49, 49]);
    }

    #[test]
    fn it_comes_back_under_a_cost_that_does_not_depend_on_the_rate() {
        let (mut now, mut spent) = (Timestamp::default(), Duration::ZERO);
        let mut budget = Budget::new(Rate::Within(1.0), now, spent);
        let mut pass = |permille| {
            now = now + INTERVAL;
            spent += INTERVAL * permille / 1000;
            budget.review(now, spent, 1);
            budget.frequency()
        };
        assert_eq!(pass(500), 7);
        let rates: Vec<_> = (0..5 * INTERVALS_BEFORE_A_TRY).map(|_| pass(9)).collect();
        assert!(rates.is_sorted() && rates.ends_with(&[49]), "{rates:?}");
    }

    #[test]
    fn switches_give_way_before_ticks_and_come_back_after_them() {
        let (mut now, mut spent) = (Timestamp::default(), Duration::ZERO);
        let mut budget = Budget::new(Rate::Within(1.0), now, spent);
        budget.switch_rate(false);
        let mut pass = |permille| {
            now = now + INTERVAL;
            spent += INTERVAL * permille / 1000;
            budget.review(now, spent, 1);
            (budget.frequency(), budget.switch_rate(false))
        };
        let expected =
            [(49, 250), (49, 62), (49, 15), (49, 10), (37, 10), (49, 10), (49, 20), (49, 20)];
        assert_eq!([12, 12, 12, 12, 12, 4, 4, 8].map(&mut pass), expected);
        assert_eq!(budget.switch_rate(true), FULL_SWITCH_RATE);
    }

    #[test]
    fn exempt_time_lowers_no_rate_and_counts_for_one_interval() {
        let start = Timestamp::default();
        let mut budget = Budget::new(Rate::Within(1.0), start, Duration::ZERO);
        budget.exempt(INTERVAL);
        budget.review(start + INTERVAL, INTERVAL, 1);
        assert_eq!(budget.frequency(), 49);
        budget.review(start + 2 * INTERVAL, 2 * INTERVAL, 1);
        assert_eq!(budget.frequency(), 7);
    }

    #[test]
    fn a_review_that_is_a_moment_early_counts() {
        let start = Timestamp::default();
        let mut budget = Budget::new(Rate::Within(1.0), start, Duration::ZERO);
        budget.review(start + INTERVAL / 2, INTERVAL, 1);
        assert_eq!(budget.frequency(), 49);
        budget.review(start + INTERVAL * 999 / 1000, INTERVAL, 1);
        assert_eq!(budget.frequency(), 7);
    }

    #[test]
    fn a_rate_that_was_asked_for_is_left_alone_and_lowers_no_other() {
        assert_eq!(rates(Rate::Fixed(49), &[(9000, 0); 2]), [49, 49]);
        assert_eq!(rates(Rate::Within(1.0), &[(100, 997), (100, 0)]), [49, 49]);
    }
}
