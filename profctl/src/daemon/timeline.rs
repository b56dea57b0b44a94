//! Time of one type, in equal steps.

use std::time::Duration;

use jiff::Timestamp;
use profd_profile::ProfileType;
use profd_query::{
    Losses,
    time::{Interval, duration},
};

use super::{Absent, times::instant};

pub(crate) struct Timeline {
    pub(crate) profile_type: ProfileType,
    pub(crate) step: Duration,
    pub(crate) steps: Vec<Step>,
    /// The values of the label that it is grouped by, busiest first.
    pub(crate) groups: Vec<String>,
    pub(crate) gaps: Vec<Interval>,
    pub(crate) absent: Absent,
    pub(crate) losses: Losses,
}

/// Times are in nanoseconds.
#[derive(Clone)]
pub(crate) struct Step {
    pub(crate) profile_type: ProfileType,
    pub(crate) start: Timestamp,
    pub(crate) end: Timestamp,
    /// How much of the step has history.
    pub(crate) covered: u64,
    pub(crate) time: u64,
    /// Samples of any process.
    pub(crate) lost: u64,
    /// In the order of [`Timeline::groups`].
    pub(crate) time_by_group: Vec<u64>,
}

impl Timeline {
    /// `None` if it runs past the end of the calendar.
    pub(super) fn new(given: profd_query::Timeline, profile_type: ProfileType) -> Option<Self> {
        let (step, mut steps) = (duration(given.steps.length), Vec::<Step>::new());
        for index in 0..given.steps.count {
            let start = steps.last().map_or(instant(given.steps.start), |last| last.end);
            steps.push(Step {
                profile_type,
                start,
                end: start.checked_add(step).ok()?,
                covered: given.covered[index],
                time: given.values[index],
                lost: given.lost_samples[index],
                time_by_group: given.series.iter().map(|(_, values)| values[index]).collect(),
            });
        }
        let groups = given.series.into_iter().map(|(value, _)| value).collect();
        let absent = Absent { failed: given.failed_hosts, gaps: given.host_gaps };
        Some(Self {
            profile_type,
            step,
            steps,
            groups,
            gaps: given.gaps,
            absent,
            losses: given.lost,
        })
    }

    pub(crate) fn step_at(&self, time: Timestamp) -> Option<&Step> {
        let index = self.steps.partition_point(|step| step.end <= time);
        self.steps.get(index).filter(|step| step.start <= time)
    }
}

impl Step {
    /// Such as how many CPUs were busy. `None` is a gap.
    pub(crate) fn load(&self) -> Option<f64> {
        self.as_load(self.time)
    }

    /// False for a sliver, such as a window just opened, which can read as any load.
    pub(crate) fn is_settled(&self) -> bool {
        u128::from(self.covered)
            >= self.end.duration_since(self.start).unsigned_abs().as_nanos().min(1_000_000_000)
    }

    pub(crate) fn as_load(&self, time: u64) -> Option<f64> {
        (self.covered > 0).then(|| self.profile_type.load(time as f64, self.covered as f64))
    }

    /// This step and the one after it, as one.
    pub(crate) fn join(mut self, next: &Self) -> Self {
        self.end = next.end;
        self.covered = self.covered.saturating_add(next.covered);
        self.time = self.time.saturating_add(next.time);
        self.lost = self.lost.saturating_add(next.lost);
        for (sum, &time) in self.time_by_group.iter_mut().zip(&next.time_by_group) {
            *sum = sum.saturating_add(time);
        }
        self
    }
}
