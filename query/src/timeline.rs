//! Totals over time, in equal steps.

use std::{cmp::Reverse, time::Duration};

use foldhash::HashMap;
use profd_profile::{Span, StackFilter};

use crate::{
    coverage::{HostFailure, HostGaps},
    losses::Losses,
    request::TimeRange,
    time::{Interval, Nanos, nanos},
};

/// The most series in a [`Timeline`].
pub const MAX_SERIES: usize = 100;
/// The most steps that can be asked for, in a timeline without series.
pub const MAX_STEPS: usize = 40_000;
const USUAL_STEPS: usize = 2000;
/// At twice this many series, a sum over hosts drops the smallest.
const KEPT_SERIES: usize = 1000;
/// Hosts that answer later may have a step more.
const MAX_SUMMED_STEPS: usize = 2 * MAX_STEPS;

/// Which timeline is wanted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TimelineOptions {
    /// It is raised as far as it takes to need few enough steps. If it is zero, or a window lacks its
    /// samples' times, it becomes a multiple of the coarsest window.
    pub step: Duration,
    /// How many steps are few enough: 2,000 if this is less, or if there are series.
    pub max_steps: usize,
    /// One series for each value of this label.
    pub group_by: Option<String>,
    /// The most series; at most [`MAX_SERIES`].
    pub limit: usize,
    /// Only these stacks count. Any condition makes it as costly as a profile.
    pub stacks: StackFilter,
}

/// Equal steps that start at a multiple of their length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Steps {
    /// Of the first.
    pub start: Nanos,
    /// Of each.
    pub length: Nanos,
    /// At least one.
    pub count: usize,
}

impl Steps {
    /// For a range whose windows start at `starts`, and are at most `resolution` long.
    pub(crate) fn new(
        range: &TimeRange,
        starts: &(impl Iterator<Item = Nanos> + Clone),
        resolution: Nanos,
        options: &TimelineOptions,
    ) -> Self {
        let most = if options.group_by.is_some() { 0 } else { options.max_steps };
        let most = Nanos::try_from(most.clamp(USUAL_STEPS, MAX_STEPS)).unwrap_or(1);
        let last = starts.clone().max().unwrap_or(0).max(range.until() - 1);
        let first = range.start.or(starts.clone().min()).unwrap_or(last);
        let last = last.max(first);
        let shortest = nanos(options.step).max((last - first) / most).max(1);
        let mut length = ((shortest - 1) / resolution + 1).saturating_mul(resolution);
        while last / length - first / length >= most {
            length += resolution.max(length / most / resolution * resolution);
        }
        let count = usize::try_from(last / length - first / length + 1).unwrap_or(1);
        Self { start: first - first % length, length, count }
    }

    /// The one that holds `time`, or else the nearest.
    pub fn of(&self, time: Nanos) -> usize {
        usize::try_from((time - self.start) / self.length).unwrap_or(0).min(self.count - 1)
    }

    /// When one is.
    pub fn time(&self, step: usize) -> Interval {
        let start =
            self.start.saturating_add(self.length.saturating_mul(step.try_into().unwrap_or(0)));
        start..start.saturating_add(self.length)
    }

    /// Calls `add` with each step that has a part of the span, and the value of that.
    pub fn spread(&self, span: &Span, mut add: impl FnMut(usize, u64)) {
        let first = self.of(span.time.start);
        if span.time.is_empty() {
            return add(first, span.weight.value);
        }
        for step in first..=self.of(span.time.end - 1) {
            span.within(&self.time(step)).inspect(|part| add(step, part.weight.value));
        }
    }
}

/// Every list of numbers has one for each step. A window without times counts in the step in which it starts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timeline {
    /// When each step is.
    pub steps: Steps,
    /// The summed lengths of the windows, in nanoseconds. 0 is a gap, not idleness.
    pub covered: Vec<u64>,
    /// Of all the samples that match, whether or not a series holds them.
    pub values: Vec<u64>,
    /// By the value of the label, which is empty for samples that lack it. Largest first.
    pub series: Vec<(String, Vec<u64>)>,
    /// The samples of any process that were dropped.
    pub lost_samples: Vec<u64>,
    /// The same for all steps together.
    pub lost: Losses,
    /// The parts of the requested range for which there is no history.
    pub gaps: Vec<Interval>,
    /// Ordered by name.
    pub host_gaps: Vec<HostGaps>,
    /// Ordered by name.
    pub failed_hosts: Vec<HostFailure>,
}

/// What a [`Scan`](crate::Scan) fills in for a timeline.
pub struct StepTotals {
    /// Where to count each window.
    pub steps: Steps,
    /// Whether the steps cut through windows, and so need the samples' times.
    pub is_exact: bool,
    /// The label that series are told apart by.
    pub group_by: Option<String>,
    /// Which stacks count.
    pub stacks: StackFilter,
    positions: HashMap<String, usize>,
    values: Vec<u64>,
    series: Vec<(String, Vec<u64>)>,
}

impl StepTotals {
    pub(crate) fn new(
        steps: Steps,
        is_exact: bool,
        options: &TimelineOptions,
        wanted: Vec<String>,
    ) -> Self {
        let TimelineOptions { group_by, stacks, .. } = options.clone();
        let zeros = vec![0; steps.count];
        let positions = wanted.iter().cloned().zip(0..).collect();
        let series = wanted.into_iter().map(|value| (value, zeros.clone())).collect();
        Self { steps, is_exact, group_by, stacks, positions, values: zeros, series }
    }

    /// The values of the label that have a series.
    pub fn wanted(&self) -> impl Iterator<Item = &str> {
        self.series.iter().map(|(value, _)| value.as_str())
    }

    /// The series for a value of the label, if it has one.
    pub fn series_of(&self, value: &str) -> Option<usize> {
        self.positions.get(value).copied()
    }

    /// Adds to the total of a step.
    pub fn add(&mut self, step: usize, value: u64) {
        self.values[step] = self.values[step].saturating_add(value);
    }

    /// Adds to one series, and not to the total.
    pub fn add_to_series(&mut self, series: usize, step: usize, value: u64) {
        let sum = &mut self.series[series].1[step];
        *sum = sum.saturating_add(value);
    }

    /// Adds to the totals, and to any series.
    pub fn add_span(&mut self, span: &Span, series: Option<usize>) {
        let steps = self.steps;
        steps.spread(span, |step, value| {
            self.add(step, value);
            series.inspect(|&series| self.add_to_series(series, step, value));
        });
    }

    pub(crate) fn finish(self) -> Timeline {
        Timeline { steps: self.steps, values: self.values, series: self.series, ..<_>::default() }
    }
}

/// Adds up the timelines of many hosts.
#[derive(Default)]
pub struct TimelineSum {
    /// Without its series.
    total: Option<Timeline>,
    series: HashMap<String, Vec<u64>>,
}

fn combine(sums: &mut Vec<u64>, more: &[u64], join: fn(u64, u64) -> u64) {
    sums.resize(sums.len().max(more.len()).min(MAX_SUMMED_STEPS), 0);
    sums.iter_mut().zip(more).for_each(|(sum, &more)| *sum = join(*sum, more));
}

impl TimelineSum {
    /// False, with nothing added, if its steps are not those of the others.
    pub fn add_host(&mut self, host: &str, one: Timeline) -> bool {
        let total = self.total.get_or_insert(Timeline { steps: one.steps, ..<_>::default() });
        if (total.steps.start, total.steps.length) != (one.steps.start, one.steps.length) {
            return false;
        }
        // The longest, so that CPU time over it is the busy cores of the whole fleet.
        combine(&mut total.covered, &one.covered, u64::max);
        combine(&mut total.values, &one.values, u64::saturating_add);
        combine(&mut total.lost_samples, &one.lost_samples, u64::saturating_add);
        (total.steps.count, total.lost) = (total.values.len(), total.lost + one.lost);
        let gaps = Some(one.gaps).filter(|gaps| !gaps.is_empty());
        total.host_gaps.extend(gaps.map(|gaps| HostGaps { host: host.to_owned(), gaps }));
        for (value, values) in one.series {
            combine(self.series.entry(value).or_default(), &values, u64::saturating_add);
        }
        if self.series.len() > 2 * KEPT_SERIES {
            self.series = self.take_largest(KEPT_SERIES).into_iter().collect();
        }
        true
    }

    fn take_largest(&mut self, most: usize) -> Vec<(String, Vec<u64>)> {
        let mut ranked: Vec<_> = self.series.drain().collect();
        ranked.sort_by_cached_key(|(value, values)| {
            (Reverse(values.iter().copied().fold(0, u64::saturating_add)), value.clone())
        });
        ranked.truncate(most);
        ranked
    }

    /// With at most `limit` series.
    pub fn finish(mut self, limit: usize) -> Timeline {
        let mut total = self.total.take().unwrap_or_default();
        total.series = self.take_largest(limit);
        total.series.iter_mut().for_each(|(_, values)| values.resize(total.steps.count, 0));
        total.host_gaps.sort_by(|one, other| one.host.cmp(&other.host));
        total
    }
}
