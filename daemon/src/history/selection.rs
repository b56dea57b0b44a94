//! Which windows a range of time takes, and what they leave uncovered.

use std::ops;

use profd_proto::v1::TimeRange;

use super::span::{Level, Nanos, Span, time_range};

/// What a client meant as the present is at most this old when its request arrives.
const IN_TRANSIT: Nanos = 1_000_000_000;

/// A request's range, in nanoseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Range {
    /// `None`: from the oldest window.
    pub start: Option<Nanos>,
    /// `None`: without an end.
    pub end: Option<Nanos>,
    pub now: Nanos,
}

impl Range {
    /// Both ends are rounded down to where a window ends, so adjoining ranges share none, and one
    /// that runs up to the present lacks nothing.
    fn takes(&self, span: &Span) -> bool {
        let holds_end = |end| span.end() <= end || span.start < end && end > self.now - IN_TRANSIT;
        self.start.is_none_or(|start| span.end() > start) && self.end.is_none_or(holds_end)
    }

    /// Where the windows start that can overlap it.
    pub(super) fn starts(&self) -> [Nanos; 2] {
        [
            self.start.map_or(0, |start| start - Level::Minutes.length()),
            self.end.unwrap_or(Nanos::MAX),
        ]
    }
}

#[derive(Debug, Default)]
pub(super) struct Selection {
    pub range: Range,
    /// The finest that there are, in the order in which they were closed.
    pub windows: Vec<Span>,
    /// Those that are damaged, by their place in `windows`.
    pub skipped: Vec<usize>,
    /// Each can be read in place of some of `windows`. Longest first.
    pub sums: Vec<Span>,
    /// Time for which there is history that the range does not take.
    pub also_covered: Vec<ops::Range<Nanos>>,
}

impl Selection {
    /// `spans` must be in the order of their ids.
    pub(super) fn new(range: Range, spans: &[Span]) -> Self {
        let mut selection = Self { range, ..Self::default() };
        for (place, span) in spans.iter().enumerate() {
            if span.level == Level::Hour || spans[..place].last().is_some_and(|it| span.holds(it)) {
                selection.sums.push(*span);
            } else if range.takes(span) {
                selection.windows.push(*span);
            } else {
                selection.also_covered.push(span.start..span.end());
            }
        }
        let mut sums = std::mem::take(&mut selection.sums);
        sums.retain(|sum| {
            let inside = &selection.windows[selection.inside(sum)];
            inside.len() > 1
                && inside.iter().map(|span| span.duration).sum::<Nanos>() == sum.duration
        });
        sums.sort_by_key(|sum| std::cmp::Reverse(sum.level));
        Self { sums, ..selection }
    }

    /// The places of the windows that a sum holds.
    pub(super) fn inside(&self, sum: &Span) -> ops::Range<usize> {
        self.windows.partition_point(|span| span.last < sum.first)
            ..self.windows.partition_point(|span| span.last <= sum.last)
    }

    /// The windows that could be read.
    pub(super) fn read(&self) -> impl Iterator<Item = &Span> {
        let windows = self.windows.iter().enumerate();
        windows
            .filter(|(place, _)| self.skipped.binary_search(place).is_err())
            .map(|(_, span)| span)
    }

    pub(super) fn extent(&self) -> Option<ops::Range<Nanos>> {
        Some(self.read().map(|span| span.start).min()?..self.read().map(Span::end).max()?)
    }

    pub(super) fn resolution(&self) -> Nanos {
        self.windows.iter().map(|span| span.level).max().unwrap_or_default().length()
    }

    /// The parts of the range, up to the present, for which there is no history.
    pub(super) fn gaps(&self) -> Vec<TimeRange> {
        let mut covered: Vec<_> = self.read().map(|span| span.start..span.end()).collect();
        covered.extend(self.also_covered.iter().cloned());
        covered.sort_unstable_by_key(|range| range.start);
        let end = self.range.end.unwrap_or(Nanos::MAX).min(self.range.now);
        let mut from = self.range.start.or(covered.first().map(|range| range.start)).unwrap_or(end);
        let mut gaps = Vec::new();
        for range in covered.into_iter().chain(std::iter::once(end..end)) {
            if from < range.start.min(end) {
                gaps.push(time_range(from..range.start.min(end)));
            }
            from = from.max(range.end);
        }
        gaps
    }
}
