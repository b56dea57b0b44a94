//! Widens a command's ranges to whole windows of history, and keeps two of them apart.

use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::try_join_all;
use jiff::Timestamp;
use profd_profile::Criteria;
use profd_query::{
    Coverage, HostGaps, coverage_at,
    time::{Interval, Nanos, WINDOW, overlap},
};

use super::{Daemon, Reach, ask};
use crate::time::{self, Range, nanos};

const SAMPLED: Duration = Duration::from_nanos(WINDOW.unsigned_abs());

impl Daemon {
    /// Each range with the whole windows at its ends: those of the coarsest host, so that all cover
    /// the same time. A host that does not tell counts as failed in the daemon that is returned.
    pub(super) async fn widen<const N: usize>(
        &self,
        sides: [(Range, &Criteria); N],
    ) -> Result<(Self, [Range; N])> {
        let ends = sides
            .iter()
            .flat_map(|&(it, criteria)| [(Some(it.start), criteria), (it.end, criteria)]);
        let found =
            try_join_all(ends.map(|(time, criteria)| self.coverage_at(time, criteria))).await?;
        let length = |end: usize| match &found[end] {
            Coverage { is_exact: true, .. } => Duration::from_millis(1),
            it => it.resolution.unwrap_or(SAMPLED).max(Duration::from_secs(1)),
        };
        let widened = std::array::from_fn(|side| {
            let Range { start, end } = sides[side].0;
            let end = end.map(|end| ceil(end, length(2 * side + 1)));
            Range { start: time::floor(start, length(2 * side)), end }
        });
        let mut daemon = self.clone();
        if let Reach::Many(hosts) = &mut daemon.reach {
            *hosts =
                hosts.with_failures(found.into_iter().flat_map(|it| it.failed_hosts).collect());
        }
        Ok((daemon, widened))
    }

    async fn coverage_at(&self, time: Option<Timestamp>, criteria: &Criteria) -> Result<Coverage> {
        let Some(time) = time.map(nanos) else { return Ok(Coverage::default()) };
        Ok(ask!(self, |source| coverage_at(source, time, criteria))?)
    }

    /// As [`Self::widen`], but `None` for a range that reaches the present. That needs no further
    /// call, since a server takes the window in which a range starts, and the open one.
    pub(super) async fn widen_past(
        &self,
        range: Range,
        criteria: &Criteria,
    ) -> Result<(Self, Option<Range>)> {
        if range.end.is_none_or(|end| end > Timestamp::now()) {
            return Ok((self.clone(), None));
        }
        let (daemon, [widened]) = self.widen([(range, criteria)]).await?;
        Ok((daemon, Some(widened)))
    }
}

fn ceil(time: Timestamp, step: Duration) -> Timestamp {
    let floor = time::floor(time, step);
    if floor >= time { floor } else { floor.checked_add(step).unwrap_or(time) }
}

/// Takes a window that two widened ranges have in common away from the one that asked for less of it.
/// Ranges that overlap as they were asked for, such as one time with two selectors, stay as they are.
/// Also gives what to tell the user.
pub(super) fn separate(
    asked: [Range; 2],
    mut widened: [Range; 2],
    now: Timestamp,
) -> Result<([Range; 2], Option<String>)> {
    let [earlier, later] = if asked[0].start <= asked[1].start { [0, 1] } else { [1, 0] };
    let Some((asked_end, end)) = asked[earlier].end.zip(widened[earlier].end) else {
        return Ok((widened, None));
    };
    let start = widened[later].start;
    if asked_end > asked[later].start || end <= start {
        return Ok((widened, None));
    }
    let shared = time::show_range(start, end);
    let later_end = asked[later].end.unwrap_or(now).min(now);
    let goes_to_earlier = match (widened[earlier].start < start, later_end > end) {
        (true, true) => asked_end.duration_since(start) > end.duration_since(asked[later].start),
        // One of them has no other window.
        (false, true) => true,
        (true, false) => false,
        (false, false) => bail!(
            "both ranges lie in one window of history, from {shared}; move one of them out of it"
        ),
    };
    let boundary = if goes_to_earlier { end } else { start };
    (widened[earlier].end, widened[later].start) = (Some(boundary), boundary);
    let side = ["BEFORE", "AFTER"][if goes_to_earlier { earlier } else { later }];
    let remark = format!("Both ranges touch the window from {shared}; it counts for {side} alone");
    Ok((widened, Some(remark)))
}

/// Leaves out of the gaps the time that only widening has added.
pub(super) fn clip_gaps(asked: Range, gaps: &mut Vec<Interval>, of_hosts: &mut Vec<HostGaps>) {
    let asked = nanos(asked.start)..asked.end.map_or(Nanos::MAX, nanos);
    let clip = |gaps: &mut Vec<Interval>| {
        *gaps = gaps.iter().map(|gap| overlap(gap, &asked)).filter(|gap| !gap.is_empty()).collect();
    };
    clip(gaps);
    of_hosts.retain_mut(|host| {
        clip(&mut host.gaps);
        !host.gaps.is_empty()
    });
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn separated(seconds: [[i64; 2]; 2]) -> Option<[[i64; 2]; 2]> {
        let asked = seconds.map(|[start, end]| Range { start: at(start), end: Some(at(end)) });
        let widen = |Range { start, end }| Range {
            start: time::floor(start, SAMPLED),
            end: end.map(|end| ceil(end, SAMPLED)),
        };
        let (ranges, _) = separate(asked, asked.map(widen), at(1000)).ok()?;
        Some(ranges.map(|range| [range.start, range.end.unwrap()].map(Timestamp::as_second)))
    }

    #[test]
    fn a_shared_window_goes_to_the_side_that_needs_it_more() {
        for (asked, expected) in [
            ([[0, 29], [29, 50]], [[0, 30], [30, 50]]),
            ([[0, 21], [21, 50]], [[0, 20], [20, 50]]),
            ([[29, 50], [0, 29]], [[30, 50], [0, 30]]),
            ([[20, 21], [21, 50]], [[20, 30], [30, 50]]),
            ([[0, 28], [28, 29]], [[0, 20], [20, 30]]),
            ([[5, 25], [5, 25]], [[0, 30], [0, 30]]),
        ] {
            assert_eq!(separated(asked), Some(expected), "{asked:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

        #[test]
        fn each_moment_that_was_asked_for_counts_once(start in 0..20_i64, first in 1..25_i64, between in 0..15_i64, second in 1..25_i64) {
            let later = start + first + between;
            let asked = [[start, start + first], [later, later + second]];
            let Some(ranges) = separated(asked) else {
                prop_assert_eq!(start / 10, (later + second - 1) / 10);
                return Ok(());
            };
            prop_assert!(ranges.iter().all(|[start, end]| start < end) && ranges[0][1] <= ranges[1][0]);
            for moment in asked.into_iter().flat_map(|[start, end]| start..end) {
                prop_assert!(ranges.iter().any(|&[start, end]| (start..end).contains(&moment)));
            }
        }
    }
}
