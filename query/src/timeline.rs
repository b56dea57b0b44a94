//! Totals over time, in equal steps.

use std::{cmp::Reverse, time::Duration};

use foldhash::HashMap;
use profd_profile::StackFilter;

use crate::{
    coverage::{HostFailure, HostGaps},
    losses::Losses,
    request::TimeRange,
    time::{Interval, Nanos, nanos},
};

/// The most series in a [`Timeline`].
pub const MAX_SERIES: usize = 100;
const MAX_STEPS: Nanos = 2000;
/// At twice this many series, a sum over hosts drops the smallest.
const KEPT_SERIES: usize = 1000;
/// Hosts that answer later may have a step more.
const MAX_SUMMED_STEPS: usize = 4000;

/// Which timeline is wanted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TimelineOptions {
    /// It is raised to a multiple of the coarsest window, and as far as it takes to need at most
    /// 2,000 steps.
    pub step: Duration,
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
        wanted: Duration,
    ) -> Self {
        let last = starts.clone().max().unwrap_or(0).max(range.until() - 1);
        let first = range.start.or(starts.clone().min()).unwrap_or(last);
        let last = last.max(first);
        let shortest = nanos(wanted).max((last - first) / MAX_STEPS).max(1);
        let mut length = ((shortest - 1) / resolution + 1).saturating_mul(resolution);
        while last / length - first / length >= MAX_STEPS {
            length += resolution.max(length / MAX_STEPS / resolution * resolution);
        }
        let count = usize::try_from(last / length - first / length + 1).unwrap_or(1);
        Self { start: first - first % length, length, count }
    }

    /// The one that holds `time`, or else the nearest.
    pub fn of(&self, time: Nanos) -> usize {
        usize::try_from((time - self.start) / self.length).unwrap_or(0).min(self.count - 1)
    }
}

/// Every list of numbers has one for each step. A window counts in the step in which it starts.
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
    /// The label that series are told apart by.
    pub group_by: Option<String>,
    /// Which stacks count.
    pub stacks: StackFilter,
    positions: HashMap<String, usize>,
    values: Vec<u64>,
    series: Vec<(String, Vec<u64>)>,
}

impl StepTotals {
    pub(crate) fn new(steps: Steps, options: &TimelineOptions, wanted: Vec<String>) -> Self {
        let TimelineOptions { group_by, stacks, .. } = options.clone();
        let zeros = vec![0; steps.count];
        let positions = wanted.iter().cloned().zip(0..).collect();
        let series = wanted.into_iter().map(|value| (value, zeros.clone())).collect();
        Self { steps, group_by, stacks, positions, values: zeros, series }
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
