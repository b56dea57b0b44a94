//! How much CPU time a tick stands for. Its timer's period does not say, since that varies.

use std::collections::VecDeque;

use crate::clock::Timestamp;

/// The timer for idle CPUs ticks once in this many periods, since it interrupts busy ones too.
pub(super) const IDLE_PERIODS: u32 = 4;
/// That timer is restarted long before this many periods have passed.
const LONGEST_IDLE_GAP: u64 = 1024;
/// More than can happen between a tick and the drain that finds it.
const MAX_CHANGES: usize = 64;

/// The latest changes of the rate: when each came, and the new period in nanoseconds.
#[derive(Default)]
pub(super) struct Weights(VecDeque<(Timestamp, u64)>);

impl Weights {
    pub(super) fn set_frequency(&mut self, hertz: u32, now: Timestamp) {
        self.0.truncate(MAX_CHANGES - 1);
        self.0.push_front((now, 1_000_000_000 / u64::from(hertz)));
    }

    /// `idle_gap` is 0 but for the timer for idle CPUs, where it is the time since its previous tick.
    /// That stays right when the kernel throttles it.
    pub(super) fn of(&self, time: Timestamp, idle_gap: u64) -> u64 {
        let change = self.0.iter().find(|(since, _)| *since <= time).or(self.0.back());
        let period = change.map_or(1, |&(_, period)| period);
        if idle_gap == 0 {
            return period;
        }
        // Whole periods keep the counts of folded text and of the history whole numbers.
        match idle_gap.saturating_add(period / 2) / period {
            periods @ ..=LONGEST_IDLE_GAP => periods.max(1) * period,
            // Its first tick.
            _ => u64::from(IDLE_PERIODS) * period,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tick_has_the_period_of_its_time_and_an_idle_one_the_gap_before_it() {
        let mut weights = Weights::default();
        weights.set_frequency(100, Timestamp(10));
        weights.set_frequency(1000, Timestamp(20));
        let milliseconds = |(time, gap)| weights.of(Timestamp(time), gap) / 1_000_000;
        let ticks = [(19, 0), (20, 0), (19, 57_000_000), (20, 1), (20, u64::MAX)];
        assert_eq!(ticks.map(milliseconds), [10, 1, 60, 1, 4]);
    }
}
