//! Times as queries and stores count them.

use std::{
    ops::Range,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

/// Nanoseconds: a length of time, or a time since the Unix epoch.
pub type Nanos = i64;
/// From its start up to, but not including, its end.
pub type Interval = Range<Nanos>;

/// How exactly the times of samples are kept.
pub const MILLISECOND: Nanos = 1_000_000;
/// One second.
pub const SECOND: Nanos = 1_000_000_000;
/// Sampled windows are cut at multiples of this, if not more often.
pub const WINDOW: Nanos = 10 * SECOND;
/// The lengths that a daemon can give them. Each divides the next.
pub const WINDOW_LENGTHS: [Nanos; 3] = [SECOND, 5 * SECOND, WINDOW];
/// Compaction merges old windows up to multiples of this.
pub const COMPACTED_WINDOW: Nanos = 300 * SECOND;

/// Over 292 years become that.
pub fn nanos(duration: Duration) -> Nanos {
    duration.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

/// A negative length becomes zero.
pub fn duration(nanos: Nanos) -> Duration {
    Duration::from_nanos(nanos.try_into().unwrap_or(0))
}

/// Times before 1970 or after 2262 become those years.
pub fn since_epoch(time: SystemTime) -> Nanos {
    nanos(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

/// The reverse of [`since_epoch`].
pub fn wall(time: Nanos) -> SystemTime {
    UNIX_EPOCH + duration(time)
}

/// The present.
pub fn now() -> Nanos {
    since_epoch(SystemTime::now())
}

/// Zero if it runs backwards.
pub fn length(interval: &Interval) -> Duration {
    duration(interval.end.saturating_sub(interval.start))
}

/// What two have in common, which may be empty.
pub fn overlap<T: Ord + Copy>(one: &Range<T>, other: &Range<T>) -> Range<T> {
    one.start.max(other.start)..one.end.min(other.end)
}

/// The shortest interval that holds all of these, if there are any.
pub fn hull(intervals: impl IntoIterator<Item = Interval>) -> Option<Interval> {
    intervals.into_iter().reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))
}

/// The parts of `whole` that lie in none of `covered`, in order.
pub fn gaps(whole: &Interval, covered: impl IntoIterator<Item = Interval>) -> Vec<Interval> {
    let mut covered: Vec<_> = covered.into_iter().filter(|it| !it.is_empty()).collect();
    covered.sort_unstable_by_key(|interval| interval.start);
    let (mut from, mut gaps) = (whole.start, Vec::new());
    for interval in covered.into_iter().chain(Some(whole.end..whole.end)) {
        let gap = from..interval.start.min(whole.end);
        gaps.extend((!gap.is_empty()).then_some(gap));
        from = from.max(interval.end);
    }
    gaps
}

/// How much of `whole` lies outside these gaps.
pub fn covered(whole: &Interval, its_gaps: &[Interval]) -> Duration {
    gaps(whole, its_gaps.iter().cloned()).iter().map(length).sum()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

        #[test]
        fn each_moment_is_covered_or_in_one_gap(ends in vec((0..40_i64, 0..40_i64), 0..6)) {
            let ranges: Vec<_> = ends.into_iter().map(|(start, end)| start..end).collect();
            let gaps = gaps(&(5..35), ranges.clone());
            for moment in 0..40 {
                let is_missing = (5..35).contains(&moment) && !ranges.iter().any(|it| it.contains(&moment));
                prop_assert_eq!(gaps.iter().filter(|gap| gap.contains(&moment)).count(), usize::from(is_missing));
            }
        }
    }
}
