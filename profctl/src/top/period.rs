//! A stretch of history that can be moved and resized.

use std::time::Duration;

use jiff::Timestamp;

use crate::time::{self, Range};

/// Lengths, each with the time that one column of the strip then stands for.
const SCALES: [(Duration, Duration); 6] = [
    (Duration::from_secs(10), Duration::from_secs(10)),
    (Duration::from_mins(1), Duration::from_secs(10)),
    (Duration::from_mins(10), Duration::from_mins(2)),
    (Duration::from_hours(1), Duration::from_mins(10)),
    (Duration::from_hours(6), Duration::from_hours(1)),
    (Duration::from_hours(24), Duration::from_hours(4)),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Period {
    scale: usize,
    /// A multiple of the step.
    pub(super) end: Timestamp,
}

impl Period {
    /// The shortest one that holds `time`.
    pub(super) fn at(time: Timestamp) -> Self {
        Self::ending_after(time, 0)
    }

    fn ending_after(time: Timestamp, scale: usize) -> Self {
        let step = SCALES[scale].1;
        Self { scale, end: plus(time::floor(time, step), step) }
    }

    pub(super) fn length(self) -> Duration {
        SCALES[self.scale].0
    }

    pub(super) fn step(self) -> Duration {
        SCALES[self.scale].1
    }

    pub(super) fn start(self) -> Timestamp {
        minus(self.end, self.length())
    }

    pub(super) fn range(self) -> Range {
        Range { start: self.start(), end: Some(self.end) }
    }

    pub(super) fn earlier(self) -> Self {
        Self { end: self.start(), ..self }
    }

    /// `None` once it reaches the present.
    pub(super) fn later(self, now: Timestamp) -> Option<Self> {
        let end = plus(self.end, self.length());
        let is_past = if self.scale == 0 { end <= now } else { self.end <= now };
        is_past.then(|| Self { end: end.min(Self::ending_after(now, self.scale).end), ..self })
    }

    pub(super) fn wider(self, now: Timestamp) -> Self {
        self.rescaled((self.scale + 1).min(SCALES.len() - 1), now)
    }

    pub(super) fn narrower(self, now: Timestamp) -> Self {
        self.rescaled(self.scale.saturating_sub(1), now)
    }

    /// Around the same middle, and no further into the future than it must.
    fn rescaled(self, scale: usize, now: Timestamp) -> Self {
        let (length, step) = SCALES[scale];
        let end = plus(minus(self.end, self.length() / 2), length / 2);
        if scale == self.scale {
            self
        } else {
            Self::ending_after(minus(end, step / 2).min(now), scale)
        }
    }

    /// The time of a strip with this many columns: up to now, unless that leaves the period out.
    pub(super) fn surroundings(self, columns: u16, now: Timestamp) -> Self {
        let latest = Self::ending_after(now, self.scale);
        let page = self.step() * u32::from(columns / 2).max(1);
        if minus(latest.end, self.step() * columns.into()) <= self.start() {
            return latest;
        }
        // In pages, so that the strip stands still while the period moves along it.
        Self { end: plus(time::floor(self.end, page), page).min(latest.end), ..self }
    }
}

pub(super) fn plus(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_add(duration).unwrap_or(time)
}

pub(super) fn minus(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_sub(duration).unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..<_>::default() })]

        #[test]
        fn it_stays_in_the_past_and_in_sight(now in 1_700_000_000..1_800_000_000_i64, moves in vec(0..6, 0..60)) {
            let now = Timestamp::from_second(now).unwrap();
            let mut period = Period::at(now);
            for step in moves {
                period = match step {
                    0 => period.later(now).unwrap_or(period),
                    1 => period.wider(now),
                    2 => period.narrower(now),
                    _ => period.earlier(),
                };
                prop_assert!(period.start() <= now);
                prop_assert_eq!(time::floor(period.end, period.step()), period.end);
                let strip = period.surroundings(40, now);
                prop_assert!(minus(strip.end, strip.step() * 40) <= period.start() && period.end <= strip.end);
            }
        }
    }
}
