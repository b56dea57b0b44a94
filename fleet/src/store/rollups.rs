//! Sums over all hosts, by kind and stack. They are only a cache.
//!
//! Windows are added and never changed, so a rollup is current exactly if it has as many nanoseconds as
//! the windows of its time. Any other is passed over, which makes it safe to build them at any time.
//! Samples would not tell, since a long wait has none.

use std::{collections::BTreeMap, ops::Range};

use foldhash::HashMap;
use profd_profile::ProfileType;

use super::{
    Result, Store, Table,
    rows::{Mark, new_ids},
    sql,
};
use crate::time::{HOUR, SLICE, Seconds};

/// Each is built from the one before.
pub(crate) const LENGTHS: [Seconds; 3] = [SLICE, 300, HOUR];

/// The nanoseconds, on a CPU and off it, in each slice that has any.
pub(crate) type SliceTotals = BTreeMap<Seconds, u64>;

/// Where to read some slices, each of them once.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Plan {
    pub rollup_ids: Vec<u64>,
    /// Those that have to be read from the samples.
    pub slices: Vec<Seconds>,
}

/// It wraps around, as sums in ClickHouse do.
fn time_in(totals: &SliceTotals, start: Seconds, length: Seconds) -> u64 {
    totals.range(start..start + length).fold(0, |sum, (_, &time)| sum.wrapping_add(time))
}

impl Plan {
    /// With the longest current rollups that lie within `slices`.
    pub(crate) fn new(slices: &Range<Seconds>, totals: &SliceTotals, marks: &[Mark]) -> Self {
        let is_current = |mark: &&Mark| {
            slices.start <= mark.slice
                && mark.slice + mark.length <= slices.end
                && mark.nanoseconds == time_in(totals, mark.slice, mark.length)
        };
        let current =
            marks.iter().filter(is_current).map(|it| ((it.slice, it.length), it.rollup_id));
        let current: HashMap<_, _> = current.collect();
        let (mut plan, mut next) = (Self::default(), slices.start);
        while next < slices.end
            && let Some((&slice, _)) = totals.range(next..slices.end).next()
        {
            let around = |&length: &Seconds| {
                let start = slice - slice % length;
                Some((*current.get(&(start, length))?, start + length))
            };
            let longest = LENGTHS.iter().rev().find_map(around);
            match longest {
                Some((id, _)) => plan.rollup_ids.push(id),
                None => plan.slices.push(slice),
            }
            next = longest.map_or(slice + SLICE, |(_, end)| end);
        }
        plan
    }
}

impl Store {
    /// A condition on samples: that their window has been committed, in this very copy.
    pub(crate) fn is_committed(&self, window_condition: &str) -> String {
        let windows = self.name(Table::Windows);
        format!("copy GLOBAL IN (SELECT copy FROM {windows} FINAL WHERE {window_condition})")
    }

    pub(crate) async fn marks(&self, slices: &Range<Seconds>) -> Result<Vec<Mark>> {
        let (marks, slices) = (self.name(Table::Marks), sql::in_slices(slices));
        let sql = format!(
            "SELECT slice, length, rollup_id, nanoseconds, expected FROM {marks} WHERE {slices}"
        );
        self.server().all(&sql).await
    }

    pub(crate) async fn slice_totals(&self, slices: &Range<Seconds>) -> Result<SliceTotals> {
        let (windows, slices) = (self.name(Table::Windows), sql::in_slices(slices));
        let sql = format!(
            "SELECT slice, sum({}) FROM {windows} FINAL WHERE {slices} GROUP BY slice",
            sql::of_window("nanoseconds", ProfileType::STORED)
        );
        let totals = self.server().all::<(Seconds, u64)>(&sql).await?;
        Ok(totals.into_iter().filter(|&(_, time)| time > 0).collect())
    }

    /// Sums the times of this length that begin at `starts`, unless that was tried with these totals.
    pub(crate) async fn roll_up(
        &self,
        length: Seconds,
        starts: &[Seconds],
        totals: &SliceTotals,
        marks: &mut Vec<Mark>,
    ) -> Result<()> {
        let (mut due, mut whole) = (Vec::new(), Plan::default());
        for &start in starts {
            let expected = time_in(totals, start, length);
            let is_done =
                |it: &Mark| (it.slice, it.length) == (start, length) && it.expected == expected;
            if expected > 0 && !marks.iter().any(is_done) {
                let plan = Plan::new(&(start..start + length), totals, marks);
                if plan.slices.is_empty() != (length == SLICE) {
                    due.push((start, expected));
                    whole.rollup_ids.extend(plan.rollup_ids);
                    whole.slices.extend(plan.slices);
                }
            }
        }
        let (Some(&(first, _)), Some(&(last, _))) = (due.first(), due.last()) else {
            return Ok(());
        };
        let (rollups, within) =
            (self.name(Table::Rollups), sql::in_slices(&(first..last + length)));
        let rows = if length == SLICE {
            let slices = format!("{within} AND {}", sql::has_number("slice", whole.slices));
            format!(
                "{} WHERE {slices} AND {}",
                self.name(Table::Samples),
                self.is_committed(&slices)
            )
        } else {
            format!(
                "{rollups} WHERE {within} AND {}",
                sql::has_number("rollup_id", whole.rollup_ids)
            )
        };
        let ids = new_ids();
        let insert = format!(
            "INSERT INTO {rollups} (slice, rollup_id, kind, stack, types, samples, nanoseconds)
            SELECT intDiv(slice, {length}) * {length} AS start, start + {ids} AS id, kind, stack, types,
            sum(samples), sum(nanoseconds) FROM {rows} GROUP BY start, id, kind, stack, types"
        );
        self.server().execute(&insert).await?;

        let are_new = sql::has_number("rollup_id", due.iter().map(|(start, _)| start + ids));
        let count = format!(
            "SELECT slice, sum(nanoseconds) FROM {rollups} WHERE {within} AND {are_new} GROUP BY slice"
        );
        let written: HashMap<_, _> =
            self.server().all::<(u64, u64)>(&count).await?.into_iter().collect();
        let mark = |(slice, expected): (Seconds, u64)| {
            let nanoseconds = written.get(&slice).copied().unwrap_or(0);
            Mark { slice, length, rollup_id: slice + ids, nanoseconds, expected }
        };
        let new: Vec<_> = due.into_iter().map(mark).collect();
        self.insert(Table::Marks, new.clone()).await?;
        marks.extend(new);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::{btree_map, vec},
        prelude::*,
        test_runner::RngSeed,
    };

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

        #[test]
        fn a_plan_reads_each_slice_once_and_no_stale_rollup(
            totals in btree_map((0..800_u64).prop_map(|it| it * SLICE), 1..9_u64, 0..60),
            marks in vec((0..8000_u64, 0..3_usize, 0..2_u64), 0..200),
            (start, end) in (0..400_u64, 300..800_u64),
        ) {
            let mark = |(rollup_id, (time, level, late)): (u64, (u64, usize, u64))| {
                let (length, slice) = (LENGTHS[level], time - time % LENGTHS[level]);
                let nanoseconds = time_in(&totals, slice, length).saturating_sub(late);
                Mark { slice, length, rollup_id, nanoseconds, expected: nanoseconds }
            };
            let marks: Vec<_> = (0..).zip(marks).map(mark).collect();
            let slices = start * SLICE..end * SLICE;
            let Plan { rollup_ids, slices: mut read } = Plan::new(&slices, &totals, &marks);
            for mark in marks.iter().filter(|mark| rollup_ids.contains(&mark.rollup_id)) {
                prop_assert_eq!(mark.nanoseconds, time_in(&totals, mark.slice, mark.length));
                read.extend(totals.range(mark.slice..mark.slice + mark.length).map(|(slice, _)| slice));
            }
            read.sort_unstable();
            prop_assert!(read.iter().eq(totals.keys().filter(|slice| slices.contains(slice))));
        }
    }
}
