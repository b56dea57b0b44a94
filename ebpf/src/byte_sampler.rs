//! Chooses the samples in a stream of bytes, such as allocations.
//!
//! The stream is cut into intervals, and a random byte of each stands for all of it. So the total is exact
//! to an interval, and no periodic pattern is favoured. Past a budget, only a random part of the samples is kept.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// What a sample stands for doubles with each such number of samples that are over the budget.
const SAMPLES_FOR_A_DOUBLING: u64 = 32;
const MOST_DOUBLINGS: u64 = 12;

/// How often to sample.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Budget {
    /// In bytes. A power of two, up to 1 MiB.
    pub interval: u64,
    /// The mean time between samples in the long run, in nanoseconds.
    pub spacing: u64,
    /// How many may come at once.
    pub burst: u64,
    /// Changes whenever the stream has gone unobserved, which voids what was kept of it.
    pub epoch: u64,
}

/// All zeros are a new one.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct ByteSampler {
    /// The bytes up to the chosen one, and those of its interval that follow it.
    before: i64,
    after: i64,
    /// The samples that the budget had not paid for at the time `paid_until`.
    unpaid: u64,
    paid_until: u64,
}

impl ByteSampler {
    /// What a sample here stands for, or 0 for no sample.
    #[inline]
    pub fn add(&mut self, bytes: u64, now: u64, budget: &Budget, random: impl Fn() -> u32) -> u64 {
        let interval = budget.interval;
        let weight = if bytes >= interval { bytes } else { self.advance(bytes, interval, &random) };
        if weight == 0 { 0 } else { self.thin(weight, now, budget, random()) }
    }

    #[inline]
    fn advance(&mut self, bytes: u64, interval: u64, random: impl Fn() -> u32) -> u64 {
        if self.before == 0 {
            self.choose_next(interval, random());
        }
        self.before = self.before.wrapping_sub(bytes.cast_signed());
        let mut weight = 0_u64;
        // The bytes may hold the chosen ones of two intervals.
        for _ in 0..2 {
            if self.before <= 0 {
                weight = weight.wrapping_add(interval);
                self.choose_next(interval, random());
            }
        }
        weight
    }

    #[inline]
    fn choose_next(&mut self, interval: u64, random: u32) {
        let offset = (u64::from(random) & interval.wrapping_sub(1)).cast_signed();
        self.before = self.before.wrapping_add(self.after).wrapping_add(offset + 1);
        self.after = interval.cast_signed().wrapping_sub(offset + 1);
    }

    /// Each draw is independent, so the expected sum stays right however the odds change.
    #[inline]
    fn thin(&mut self, weight: u64, now: u64, budget: &Budget, random: u32) -> u64 {
        let paid = now.saturating_sub(self.paid_until) / budget.spacing.max(1);
        self.paid_until = self.paid_until.wrapping_add(paid.wrapping_mul(budget.spacing));
        self.unpaid = self.unpaid.saturating_sub(paid);
        let doublings = self.unpaid.saturating_sub(budget.burst) / SAMPLES_FOR_A_DOUBLING;
        let least = budget.interval << doublings.min(MOST_DOUBLINGS);
        let is_kept = u64::from(random) & least.wrapping_sub(1) < weight;
        self.unpaid = self.unpaid.wrapping_add(is_kept.into());
        if is_kept { weight.max(least) } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use core::cell::Cell;

    use super::*;

    const BUDGET: Budget = Budget { interval: 1 << 16, spacing: 1000, burst: 1000, epoch: 0 };

    /// Two callers take turns. Gives the bytes of each, and the number of samples.
    fn sample(sizes: [u64; 2], turns: u64, nanoseconds_each: u64) -> ([u64; 2], u64) {
        let (seed, mut stream) = (Cell::new(1), ByteSampler::default());
        let random = || {
            seed.set(profd_runtimes::mix(seed.get(), 1));
            (seed.get() >> 32) as u32
        };
        let (mut bytes, mut samples) = ([0; 2], 0);
        for turn in 0..turns {
            for (sum, size) in bytes.iter_mut().zip(sizes) {
                let weight = stream.add(size, turn * nanoseconds_each, &BUDGET, random);
                (*sum, samples) = (*sum + weight, samples + u64::from(weight != 0));
            }
        }
        (bytes, samples)
    }

    #[test]
    fn a_pattern_that_repeats_with_the_interval_gets_its_shares_and_its_total() {
        for sizes in [[1 << 14, 3 << 14], [100, 60_000], [5000, 1 << 20]] {
            let (bytes, _) = sample(sizes, 1_000_000, 2000);
            for (found, size) in bytes.into_iter().zip(sizes) {
                assert!(found.abs_diff(size * 1_000_000) < size * 100_000, "{sizes:?} {bytes:?}");
            }
            let total = sizes.iter().sum::<u64>() * 1_000_000;
            assert!(bytes.iter().sum::<u64>().abs_diff(total) <= BUDGET.interval);
        }
    }

    #[test]
    fn past_the_budget_there_are_fewer_samples_of_the_same_bytes() {
        let (bytes, samples) = sample([1 << 14, 3 << 14], 1_000_000, 10);
        assert!(samples < 12_000, "{samples}");
        for (found, expected) in bytes.into_iter().zip([1_000_000 << 14, 3_000_000 << 14]) {
            assert!(found.abs_diff(expected) < expected / 10, "{bytes:?}");
        }
    }

    #[test]
    fn a_larger_budget_does_not_turn_what_is_owed_into_a_pause() {
        let (mut stream, small) = (ByteSampler::default(), Budget { spacing: 100_000, ..BUDGET });
        for (budget, now) in [(small, 1), (BUDGET, 2)] {
            let add = |_| stream.add(BUDGET.interval, now, &budget, || u32::MAX);
            assert_eq!((0..400).map(add).sum::<u64>(), 400 * BUDGET.interval);
        }
    }
}
