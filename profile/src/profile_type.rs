//! Which sample types a profile holds.

use std::{fmt, str::FromStr};

use crate::{
    labels::STATE,
    sample_type::{Aggregation, SampleType, SampleTypes, Unit},
    selector::{Matcher, Selector},
};

/// What `--type` chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProfileType {
    /// One sample type.
    Only(SampleType),
    /// Threads' time on a CPU and off it.
    Wall,
    /// Types whose values cannot be added, on their way to a collector or an export. No user chooses it.
    Several(SampleTypes),
}

/// A name that no [`ProfileType`] has.
#[derive(Debug, thiserror::Error)]
#[error("expected one of {}", ProfileType::all().map(|it| it.to_string()).collect::<Vec<_>>().join(", "))]
pub struct UnknownType;

impl Default for ProfileType {
    fn default() -> Self {
        Self::CPU
    }
}

impl ProfileType {
    /// Time on a CPU.
    pub const CPU: Self = Self::Only(SampleType::Cpu);
    /// Time blocked, or waiting for a CPU.
    pub const OFF_CPU: Self = Self::Only(SampleType::OffCpu);

    /// All that the history has.
    pub const STORED: Self = Self::Several(SampleTypes::STORED);

    /// Each that a user can choose.
    pub fn all() -> impl Iterator<Item = Self> {
        let (times, others) = SampleType::ALL.split_at(2);
        let only = |types: &'static [SampleType]| types.iter().copied().map(Self::Only);
        only(times).chain([Self::Wall]).chain(only(others))
    }

    /// The sample types that it adds up.
    pub fn parts(self) -> SampleTypes {
        match self {
            Self::Only(only) => only.into(),
            Self::Wall => SampleTypes::of(&[SampleType::Cpu, SampleType::OffCpu]),
            Self::Several(parts) => parts,
        }
    }

    /// The part whose unit and aggregation all of them have.
    pub fn first_part(self) -> SampleType {
        self.parts().iter().next().unwrap_or_default()
    }

    /// As pprof spells it. [`Display`](fmt::Display) gives the spelling of `--type`.
    pub fn name(self) -> &'static str {
        if let Self::Only(only) = self { only.definition().name } else { "wall" }
    }

    /// As a sentence names it.
    pub fn title(self) -> &'static str {
        if let Self::Only(only) = self { only.definition().title } else { "wall time" }
    }

    /// For `--help`.
    pub fn help(self) -> &'static str {
        if let Self::Only(only) = self { only.definition().help } else { "On a CPU and off it" }
    }

    /// What its values count.
    pub fn unit(self) -> Unit {
        self.first_part().definition().unit
    }

    /// How its values combine over time.
    pub fn aggregation(self) -> Aggregation {
        self.first_part().definition().aggregation
    }

    /// Whether some of its stacks are waits, of which a count says little.
    pub fn has_waits(self) -> bool {
        self.parts().iter().any(|part| part.definition().is_wait)
    }

    /// What the user can do about history that lacks it.
    pub fn not_collected(self) -> &'static str {
        self.parts().iter().last().unwrap_or_default().definition().not_collected
    }

    /// Whether its values are time.
    pub fn is_time(self) -> bool {
        self.unit() == Unit::Nanoseconds
    }

    /// Whether its samples have stacks, and not only the labels of a process.
    pub fn has_stacks(self) -> bool {
        !SampleTypes::OF_PROCESSES.contains_all(self.parts())
    }

    /// Whether a [load](Self::load) means anything.
    pub fn has_load(self) -> bool {
        self.aggregation() == Aggregation::Sum && self != Self::Only(SampleType::OomKill)
    }

    /// A value that took so long, in [`Self::load_unit`].
    pub fn load(self, value: f64, nanoseconds: f64) -> f64 {
        let scale = match self.unit() {
            Unit::Nanoseconds => 1.0,
            Unit::Bytes => 1e9 / f64::from(1 << 20),
            Unit::KibibyteSeconds => 1e9 / 1024.0,
        };
        if nanoseconds > 0.0 { scale * value / nanoseconds } else { 0.0 }
    }

    /// What a load is a number of.
    pub fn load_unit(self) -> &'static str {
        match self.unit() {
            Unit::Nanoseconds if self.has_waits() => "threads",
            Unit::Nanoseconds => "cores",
            Unit::Bytes => "MiB/s",
            Unit::KibibyteSeconds => "MiB",
        }
    }

    /// Those of its parts that are time.
    #[must_use]
    pub fn time_part(self) -> Self {
        match self {
            Self::Several(parts) if parts.contains(SampleType::OffCpu) => Self::Wall,
            Self::Several(_) => Self::CPU,
            _ => self,
        }
    }

    /// Whether such a profile cannot do without a label. In pprof, only [`STATE`] tells the parts of
    /// wall time apart.
    pub fn always_keeps(self, label: &str) -> bool {
        self.time_part() == Self::Wall && label == STATE
    }

    /// The period of such a profile. Only ticks have one.
    pub(crate) fn period(self, of_the_sampler: u64) -> u64 {
        if self.first_part() == SampleType::Cpu { of_the_sampler } else { 0 }
    }
}

impl fmt::Display for ProfileType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name().replace('_', "-"))
    }
}

impl FromStr for ProfileType {
    type Err = UnknownType;

    fn from_str(text: &str) -> Result<Self, UnknownType> {
        let name = text.to_ascii_lowercase().replace('-', "_");
        Self::all().find(|it| it.name() == name).ok_or(UnknownType)
    }
}

/// The samples that a request asks for. The default is all CPU time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Criteria {
    /// Of which types.
    pub profile_type: ProfileType,
    /// Of which threads.
    pub selector: Selector,
}

impl Criteria {
    /// Whether it takes the series of this type whose labels `label` looks up.
    pub fn matches<'a>(
        &self,
        sample_type: SampleType,
        label: impl Fn(&str) -> Option<&'a str>,
    ) -> bool {
        self.profile_type.parts().contains(sample_type) && self.selector.matches(label)
    }

    /// With further conditions.
    #[must_use]
    pub fn narrowed(&self, more: &[Matcher]) -> Self {
        let selector = self.selector.matchers().iter().chain(more).cloned().collect();
        Self { profile_type: self.profile_type, selector }
    }
}
