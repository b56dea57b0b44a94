//! When a profile's samples were taken.

use std::{
    ops::Range,
    time::{Duration, UNIX_EPOCH},
};

use crate::{model::Profile, tables::StoredOccurrence, weight::Weight};

/// Some weight, which falls at one moment or evenly over a stretch of time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// In nanoseconds since the Unix epoch. A moment is an empty range.
    pub time: Range<i64>,
    /// What falls there.
    pub weight: Weight,
    /// False if it is known only to lie somewhere in that time.
    pub is_exact: bool,
}

impl Span {
    /// One tick, or one wait, which lasts for as long as it is worth.
    pub fn exact(start: i64, weight: Weight, is_wait: bool) -> Self {
        let length = if is_wait { weight.value } else { 0 };
        Self { time: start..start.saturating_add_unsigned(length), weight, is_exact: true }
    }

    /// Its part in a range. The parts in adjoining ranges add up, and a count of one lies in the first.
    pub fn within(&self, range: &Range<i64>) -> Option<Self> {
        let Range { start, end } = self.time;
        if start >= end {
            return range.contains(&start).then(|| self.clone());
        }
        let time = start.max(range.start)..end.min(range.end);
        let part = |whole: u64| {
            let before = |moment: i64| {
                (u128::from(whole) * u128::from(moment.abs_diff(start)))
                    .div_ceil(end.abs_diff(start).into())
            };
            u64::try_from(before(time.end) - before(time.start)).unwrap_or(whole)
        };
        let weight = (!time.is_empty())
            .then(|| Weight { count: part(self.weight.count), value: part(self.weight.value) });
        Some(Self { weight: weight.filter(|it| *it != Weight::default())?, time, ..*self })
    }
}

impl StoredOccurrence {
    pub(crate) fn nanoseconds(&self) -> i64 {
        let since_epoch = self.time.duration_since(UNIX_EPOCH).unwrap_or_default();
        since_epoch.as_nanos().try_into().unwrap_or(i64::MAX)
    }
}

impl Profile {
    /// Whether it knows when its samples were taken.
    pub fn has_times(&self) -> bool {
        !self.tables.occurrences.is_empty()
    }

    /// Keeps only the sums.
    pub fn drop_times(&mut self) {
        self.tables.occurrences = Vec::new();
    }

    /// All of its weight, by position in [`Self::samples`]: first the occurrences, and then what those
    /// leave of each sample, spread over `whole`.
    pub fn spans(&self, whole: &Range<i64>) -> Vec<(usize, Span)> {
        let mut rest: Vec<_> = self.tables.samples.values().copied().collect();
        let exact = |it: &StoredOccurrence| {
            let position = it.sample.0 as usize;
            let weight = rest[position].take(Weight { count: 1, value: it.value });
            (position, Span::exact(it.nanoseconds(), weight, self.sample(position).is_wait()))
        };
        let mut spans: Vec<_> = self.tables.occurrences.iter().map(exact).collect();
        let rest = rest.into_iter().enumerate().filter(|(_, weight)| *weight != Weight::default());
        spans.extend(rest.map(|(position, weight)| {
            (position, Span { time: whole.clone(), weight, is_exact: false })
        }));
        spans
    }

    /// The part that lies in `range`, of a profile that spans `whole`.
    #[must_use]
    pub fn during(&self, whole: &Range<i64>, range: &Range<i64>) -> Self {
        let (mut part, wall) =
            (self.clone(), |time: i64| UNIX_EPOCH + Duration::from_nanos(time.unsigned_abs()));
        part.drop_columns();
        part.drop_times();
        part.clear_comments();
        part.tables.samples.values_mut().for_each(|weight| *weight = Weight::default());
        for (number, (position, span)) in self.spans(whole).into_iter().enumerate() {
            let Some(Span { time, weight, .. }) = span.within(range) else { continue };
            part.tables.samples[position] += weight;
            let occurrence = self.tables.occurrences.get(number);
            part.tables.occurrences.extend(occurrence.map(|&it| StoredOccurrence {
                time: wall(time.start),
                value: weight.value,
                ..it
            }));
        }
        let (start, end) = (whole.start.max(range.start), whole.end.min(range.end));
        part.header.start = Some(wall(start));
        part.header.duration =
            Duration::from_nanos(end.saturating_sub(start).try_into().unwrap_or(0))
                .min(self.duration());
        part.with_samples(|_| true)
    }
}
