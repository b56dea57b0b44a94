//! CPU time in equal steps.

use std::time::Duration;

use jiff::Timestamp;
use profd_proto::v1::{TimeRange, TimelineResponse};

use super::{Absent, timestamp};

pub(crate) struct Timeline {
    pub(crate) step: Duration,
    pub(crate) steps: Vec<Step>,
    /// The values of the label that it is grouped by, busiest first.
    pub(crate) groups: Vec<String>,
    pub(crate) gaps: Vec<TimeRange>,
    pub(crate) absent: Absent,
}

/// Times are in nanoseconds.
#[derive(Clone)]
pub(crate) struct Step {
    pub(crate) start: Timestamp,
    pub(crate) end: Timestamp,
    /// How much of the step has history.
    pub(crate) covered: u64,
    pub(crate) cpu: u64,
    /// In the order of [`Timeline::groups`].
    pub(crate) cpu_by_group: Vec<u64>,
}

impl Timeline {
    /// `None` if its parts do not fit together.
    pub(super) fn new(response: TimelineResponse, absent: Absent) -> Option<Self> {
        let step = Duration::try_from(response.step.unwrap_or_default()).ok()?;
        let mut steps = Vec::<Step>::new();
        for (index, &covered) in response.covered_nanoseconds.iter().enumerate() {
            let start = steps.last().map(|last| last.end).or(timestamp(response.start))?;
            let by_group = response.series.iter().map(|it| it.cpu_nanoseconds.get(index).copied());
            steps.push(Step {
                start,
                end: start.checked_add(step).ok().filter(|&end| end > start)?,
                covered,
                cpu: *response.cpu_nanoseconds.get(index)?,
                cpu_by_group: by_group.collect::<Option<_>>()?,
            });
        }
        let groups = response.series.into_iter().map(|series| series.value).collect();
        Some(Self { step, steps, groups, gaps: response.gaps, absent })
    }

    pub(crate) fn step_at(&self, time: Timestamp) -> Option<&Step> {
        let index = self.steps.partition_point(|step| step.end <= time);
        self.steps.get(index).filter(|step| step.start <= time)
    }
}

impl Step {
    /// How many CPUs were busy. `None` is a gap.
    pub(crate) fn cores(&self) -> Option<f64> {
        self.as_cores(self.cpu)
    }

    /// False for a sliver, such as a window just opened, which can read as any number of cores.
    pub(crate) fn is_settled(&self) -> bool {
        self.covered >= 1_000_000_000
    }

    pub(crate) fn as_cores(&self, cpu: u64) -> Option<f64> {
        (self.covered > 0).then(|| cpu as f64 / self.covered as f64)
    }

    /// This step and the one after it, as one.
    pub(crate) fn join(mut self, next: &Self) -> Self {
        self.end = next.end;
        self.covered = self.covered.saturating_add(next.covered);
        self.cpu = self.cpu.saturating_add(next.cpu);
        for (sum, &cpu) in self.cpu_by_group.iter_mut().zip(&next.cpu_by_group) {
            *sum = sum.saturating_add(cpu);
        }
        self
    }
}
