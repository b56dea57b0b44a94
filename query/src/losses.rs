//! What was dropped, by the type of profile that lacks it.

use std::{iter::Sum, ops::Add};

use profd_profile::{BySampleType, ProfileType, SampleType};

/// Samples that found no room in the ring buffer, a table or a window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// Samples of running threads, or of memory.
    pub ticks: u64,
    /// Stacks and ends of waits.
    pub switches: u64,
    /// Those that the first release stored, which counted the two together.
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

    /// Those of the sample types that a profile holds.
    pub fn from_counts(counts: &BySampleType<u64>, profile_type: ProfileType) -> Self {
        let part = |sample_type: SampleType| {
            let count = counts[sample_type];
            Self::new(count, Some(if sample_type.definition().is_wait { count } else { 0 }))
        };
        profile_type.time_part().parts().iter().map(part).sum()
    }

    /// Those among the losses of time that a profile of this type may lack.
    #[must_use]
    pub fn of(self, profile_type: ProfileType) -> Self {
        if !profile_type.is_time() {
            return Self::default();
        }
        let has = |waits| profile_type.parts().iter().any(|it| it.definition().is_wait == waits);
        let [ticks, switches] = [(self.ticks, false), (self.switches, true)]
            .map(|(count, are_waits)| if has(are_waits) { count } else { 0 });
        Self { ticks, switches, ..self }
    }

    /// The API's `lost_samples`.
    pub fn total(self) -> u64 {
        self.ticks.saturating_add(self.switches).saturating_add(self.either)
    }

    /// The API's `lost_switches`.
    pub fn known_switches(self) -> Option<u64> {
        (self.either == 0).then_some(self.switches)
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
