//! Times as the tables hold them, since the Unix epoch.
//!
//! A *slice* is 10 s of the wall clock, named by the second at which it starts. A window lies in the
//! slice that holds its last moment.

use std::{
    ops::Range,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use profd_proto::v1::TimeRange;

pub(crate) type Seconds = u64;
pub(crate) type Nanos = u64;

pub(crate) const SECOND: Nanos = 1_000_000_000;
pub(crate) const SLICE: Seconds = 10;
/// The length of a daemon's windows once it has merged them.
pub(crate) const LONGEST_WINDOW: Seconds = 300;
pub(crate) const HOUR: Seconds = 3600;
pub(crate) const DAY: Seconds = 24 * HOUR;

/// Times before 1970 or after 2262 become those years.
pub(crate) fn nanos(time: SystemTime) -> Nanos {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    i64::try_from(since).unwrap_or(i64::MAX).unsigned_abs()
}

pub(crate) fn now() -> Seconds {
    nanos(SystemTime::now()) / SECOND
}

pub(crate) fn wall(time: Nanos) -> SystemTime {
    UNIX_EPOCH + Duration::from_nanos(time)
}

pub(crate) fn floor(time: Seconds, length: Seconds) -> Seconds {
    time - time % length
}

pub(crate) fn slice_of_window(end: Nanos) -> Seconds {
    floor(end.saturating_sub(1) / SECOND, SLICE)
}

pub(crate) fn time_range(range: Range<Nanos>) -> TimeRange {
    TimeRange { start: Some(wall(range.start).into()), end: Some(wall(range.end).into()) }
}

/// The same times, sorted, with none that touch.
pub(crate) fn union(ranges: impl IntoIterator<Item = Range<Nanos>>) -> Vec<Range<Nanos>> {
    let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    ranges
}

/// The parts of `whole` outside `covered`, which is a [`union`].
pub(crate) fn gaps(whole: &Range<Nanos>, covered: &[Range<Nanos>]) -> Vec<TimeRange> {
    let starts = [whole.start].into_iter().chain(covered.iter().map(|range| range.end));
    let ends = covered.iter().map(|range| range.start).chain([whole.end]);
    let between = starts.zip(ends).map(|(start, end)| start.max(whole.start)..end.min(whole.end));
    between.filter(|gap| !gap.is_empty()).map(time_range).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

        #[test]
        fn each_moment_is_covered_or_in_one_gap(ends in vec((0..40_u64, 0..40_u64), 0..6)) {
            let ranges: Vec<_> = ends.into_iter().map(|(start, end)| start..end).collect();
            let gaps = gaps(&(5..35), &union(ranges.clone()));
            for moment in 0..40 {
                let holds = |gap: &&TimeRange| {
                    (gap.start.unwrap().nanos..gap.end.unwrap().nanos).contains(&moment.try_into().unwrap())
                };
                let is_missing = (5..35).contains(&moment) && !ranges.iter().any(|it| it.contains(&moment));
                prop_assert_eq!(gaps.iter().filter(holds).count(), usize::from(is_missing));
            }
        }
    }
}
