//! Which windows a range of time takes.

use std::{collections::BTreeSet, ops::Range};

use profd_profile::{Matcher, ProfileType};
use profd_query::{
    TimeRange, Window, Windows,
    time::{Interval, Nanos, WINDOW_LENGTHS, overlap},
};

use crate::header::{Header, Level};

#[derive(Debug, Default)]
pub(crate) struct Selection {
    /// The finest that there are, in the order in which they were closed.
    pub windows: Vec<Header>,
    /// Those that are damaged, by their position in `windows`.
    pub skipped: Vec<usize>,
    /// Each can be read in place of some of `windows`. Longest first.
    pub rollups: Vec<Header>,
    /// Time for which there is history that the range does not take.
    pub not_missing: Vec<Interval>,
    /// The ids of the windows that have their samples' times.
    pub timed: BTreeSet<i64>,
    /// What is taken of those. `None` is all.
    pub range: Option<Interval>,
    /// The conditions on the ids of traces and spans, which are stored with the times.
    pub span_ids: Vec<Matcher>,
}

impl Selection {
    /// `headers` must be in the order of their ids.
    pub(crate) fn new(range: &TimeRange, headers: &[Header], timed: BTreeSet<i64>) -> Self {
        let mut selection = Self { timed, range: Some(range.exact()), ..Self::default() };
        for (position, header) in headers.iter().enumerate() {
            if header.level == Level::Hour
                || headers[..position].last().is_some_and(|it| header.holds(it))
            {
                selection.rollups.push(*header);
            } else if selection
                .part(header)
                .map_or_else(|| range.takes(&header.time()), |it| !it.is_empty())
            {
                selection.windows.push(*header);
            } else {
                selection.not_missing.push(header.time());
            }
        }
        let mut rollups = std::mem::take(&mut selection.rollups);
        rollups.retain(|rollup| {
            let inside = &selection.windows[selection.inside(rollup)];
            inside.len() > 1
                && inside.iter().map(|header| header.duration).sum::<Nanos>() == rollup.duration
                && !inside.iter().any(|header| selection.is_cut(header))
        });
        rollups.sort_by_key(|rollup| std::cmp::Reverse(rollup.level));
        Self { rollups, ..selection }
    }

    /// What is taken of a window, if it has times.
    pub(crate) fn part(&self, header: &Header) -> Option<Interval> {
        let part =
            || self.range.as_ref().map_or(header.time(), |range| overlap(range, &header.time()));
        self.timed.contains(&header.id()).then(part)
    }

    pub(crate) fn is_cut(&self, header: &Header) -> bool {
        self.part(header).is_some_and(|part| part != header.time())
    }

    /// Without the windows that lack times.
    pub(crate) fn only_timed(&self) -> Self {
        let windows =
            self.windows.iter().filter(|it| self.timed.contains(&it.id())).copied().collect();
        let (timed, range, span_ids) =
            (self.timed.clone(), self.range.clone(), self.span_ids.clone());
        Self {
            windows,
            timed,
            range,
            span_ids,
            not_missing: self.not_missing.clone(),
            ..Self::default()
        }
    }

    /// The positions of the windows that a rollup holds.
    pub(crate) fn inside(&self, rollup: &Header) -> Range<usize> {
        self.windows.partition_point(|header| header.last < rollup.first)
            ..self.windows.partition_point(|header| header.last <= rollup.last)
    }

    /// Without the windows that could not be read.
    pub(crate) fn describe(&self, profile_type: ProfileType, finest: Nanos) -> Windows {
        let windows = self.windows.iter().enumerate();
        let read = windows.filter(|(position, _)| self.skipped.binary_search(position).is_err());
        let describe = |(_, it): (_, &Header)| Window {
            time: self.part(it).unwrap_or(it.time()),
            period: it.period,
            lost: it.losses(profile_type),
        };
        Windows {
            selected: read.map(describe).collect(),
            not_missing: self.not_missing.clone(),
            resolution: self.resolution(finest),
            is_exact: !self.timed.is_empty()
                && self.windows.iter().all(|it| self.timed.contains(&it.id())),
        }
    }

    /// Earlier runs of the daemon may have had longer windows than the `finest`.
    fn resolution(&self, finest: Nanos) -> Nanos {
        let level = self.windows.iter().map(|it| it.level).max().unwrap_or_default();
        let holds_each = |&length: &Nanos| {
            self.windows.iter().all(|it| it.end() <= (it.start / length + 1).saturating_mul(length))
        };
        let shorter = WINDOW_LENGTHS
            .into_iter()
            .filter(|&it| level == Level::Sampled && it >= finest)
            .find(holds_each);
        shorter.unwrap_or(level.length())
    }
}
