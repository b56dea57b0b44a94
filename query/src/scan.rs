//! What a store has to tell about the samples that a query selects.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use profd_profile::{Aggregation, Profile, ProfileBuilder, SampleType, SampleTypes};

use crate::{
    bursts::Bursts,
    coverage::HostGaps,
    error::Result,
    labels::{LabelKey, Ranking},
    losses::Losses,
    request::LabelFilter,
    summary::MissingFrames,
    time::{self, Interval, Nanos},
    timeline::StepTotals,
};

const _: () = {
    let mut next = 0;
    while next < SampleType::ALL.len() {
        let is_sum = matches!(SampleType::ALL[next].definition().aggregation, Aggregation::Sum);
        assert!(
            is_sum || !SampleTypes::STORED.contains(SampleType::ALL[next]),
            "scans and rollups add windows up"
        );
        next += 1;
    }
};

/// The samples that one query selects, as they were at one moment. Its calls may block.
pub trait Scan {
    /// The selected windows. Those that another call has found damaged are left out from then on.
    fn windows(&mut self) -> Result<Windows>;

    /// The samples as one profile, which [`Windows::finish`] gives its times.
    fn stacks(&mut self, labels: &LabelFilter) -> Result<Stacks>;

    /// Adds the samples' values to `ranking`, and gives their sum.
    fn by_label(&mut self, key: &LabelKey, ranking: &mut Ranking) -> Result<u64>;

    /// Adds the samples' values to their steps. Without their times, that is the one in which their window starts.
    fn by_step(&mut self, totals: &mut StepTotals) -> Result<()>;

    /// Adds the ticks whose times are known, in order, and gives the time that their windows cover.
    fn ticks(&mut self, _: &mut Bursts) -> Result<Vec<Interval>> {
        Ok(Vec::new())
    }

    /// The memory that an answer may take.
    fn memory_limit(&self) -> usize;

    /// For a store of many hosts: how many have windows, and the gaps of those that lack some.
    fn hosts(&mut self) -> Result<(u32, Vec<HostGaps>)> {
        Ok((0, Vec::new()))
    }

    /// For a store of many hosts: how much of the range each covers.
    fn covered_by_host(&mut self) -> Result<BTreeMap<String, Duration>> {
        Ok(BTreeMap::new())
    }
}

/// A stretch of time that was sampled. In a store of many hosts, that of any of them.
#[derive(Clone, Debug)]
pub struct Window {
    /// Windows overlap only where a host's clock was set back.
    pub time: Interval,
    /// The sampling period at the highest rate in force, or 0 without samples.
    pub period: u64,
    /// Of the types that the query asks for.
    pub lost: Losses,
}

/// The windows that a query selects.
#[derive(Clone, Debug, Default)]
pub struct Windows {
    /// In any order.
    pub selected: Vec<Window>,
    /// Time that is no gap although it is not selected: it has history, or that is on its way.
    pub not_missing: Vec<Interval>,
    /// The length of the coarsest.
    pub resolution: Nanos,
    /// Whether all have their samples' times. Then they are cut to the range.
    pub is_exact: bool,
}

impl Windows {
    /// The time that they span.
    pub fn range(&self) -> Option<Interval> {
        time::hull(self.selected.iter().map(|window| window.time.clone()))
    }

    /// Their summed lengths.
    pub fn covered(&self) -> Duration {
        self.selected.iter().map(|window| time::length(&window.time)).sum()
    }

    /// The profile of their samples.
    pub fn finish(&self, samples: ProfileBuilder) -> Profile {
        let periods = self.selected.iter().map(|window| window.period).filter(|&it| it > 0);
        let start = self.range().map_or_else(SystemTime::now, |range| time::wall(range.start));
        samples.finish(start, self.covered(), periods.min().unwrap_or(0))
    }
}

/// A profile, and what only its store knows about it.
pub struct Stacks {
    /// The samples or, where the store has written some out already, the rest of them.
    pub profile: Profile,
    /// The count of all samples.
    pub samples: u64,
    /// Those among them that are truncated.
    pub truncated_samples: u64,
    /// Samples that the store has lost since it had them.
    pub lost: Losses,
    /// As in [`Summary`](crate::Summary).
    pub pending_binaries: Vec<String>,
    /// As in [`Summary`](crate::Summary).
    pub missing_frames: Vec<MissingFrames>,
}

impl From<Profile> for Stacks {
    fn from(profile: Profile) -> Self {
        Self {
            samples: profile.total_count(),
            truncated_samples: profile.truncated_count(),
            profile,
            lost: Losses::default(),
            pending_binaries: Vec::new(),
            missing_frames: Vec::new(),
        }
    }
}
