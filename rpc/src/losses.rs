//! What was dropped, by the type of profile that lacks it.

use std::{iter::Sum, ops::Add};

use profd_profile::ProfileType;
use profd_proto::v1::{ProfileSummary, TimelineResponse};

/// Samples that found no room in the ring buffer, a table or a window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// Of time on a CPU.
    pub ticks: u64,
    /// Stacks and ends of waits.
    pub switches: u64,
    /// Those of older history and servers, which counted the two together.
    pub either: u64,
}

impl Losses {
    /// From the API's `lost_samples` and `lost_switches`.
    pub fn new(total: u64, switches: Option<u64>) -> Self {
        match switches.map(|switches| switches.min(total)) {
            Some(switches) => Self { ticks: total - switches, switches, either: 0 },
            None => Self { either: total, ..Self::default() },
        }
    }

    /// Those that a profile of this type may lack.
    #[must_use]
    pub fn of(self, profile_type: ProfileType) -> Self {
        match profile_type {
            ProfileType::Cpu => Self { switches: 0, ..self },
            ProfileType::OffCpu => Self { ticks: 0, ..self },
            ProfileType::Wall => self,
        }
    }

    /// The API's `lost_samples`.
    pub fn total(self) -> u64 {
        self.ticks.saturating_add(self.switches).saturating_add(self.either)
    }

    /// The API's `lost_switches`.
    pub fn known_switches(self) -> Option<u64> {
        (self.either == 0).then_some(self.switches)
    }

    /// Adds them to those that a summary has.
    pub fn add_to(self, summary: &mut ProfileSummary) {
        let sum = self + Self::from(&*summary);
        (summary.lost_samples, summary.lost_switches) = (sum.total(), sum.known_switches());
    }
}

impl From<&ProfileSummary> for Losses {
    fn from(summary: &ProfileSummary) -> Self {
        Self::new(summary.lost_samples, summary.lost_switches)
    }
}

impl From<&TimelineResponse> for Losses {
    fn from(timeline: &TimelineResponse) -> Self {
        let total = timeline.lost_samples.iter().copied().fold(0, u64::saturating_add);
        Self::new(total, timeline.lost_switches)
    }
}

impl Add for Losses {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            ticks: self.ticks.saturating_add(other.ticks),
            switches: self.switches.saturating_add(other.switches),
            either: self.either.saturating_add(other.either),
        }
    }
}

impl Sum for Losses {
    fn sum<All: Iterator<Item = Self>>(all: All) -> Self {
        all.fold(Self::default(), Add::add)
    }
}
