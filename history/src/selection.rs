//! Which windows a range of time takes.

use std::ops::Range;

use profd_profile::ProfileType;
use profd_query::{
    TimeRange, Window, Windows,
    time::{Interval, Nanos, WINDOW_LENGTHS},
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
}

impl Selection {
    /// `headers` must be in the order of their ids.
    pub(crate) fn new(range: &TimeRange, headers: &[Header]) -> Self {
        let mut selection = Self::default();
        for (position, header) in headers.iter().enumerate() {
            if header.level == Level::Hour
                || headers[..position].last().is_some_and(|it| header.holds(it))
            {
                selection.rollups.push(*header);
            } else if range.takes(&header.time()) {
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
        });
        rollups.sort_by_key(|rollup| std::cmp::Reverse(rollup.level));
        Self { rollups, ..selection }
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
            time: it.time(),
            period: it.period,
            lost: it.losses(profile_type),
        };
        Windows {
            selected: read.map(describe).collect(),
            not_missing: self.not_missing.clone(),
            resolution: self.resolution(finest),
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
