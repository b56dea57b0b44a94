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
}

/// A name that no [`ProfileType`] has.
#[derive(Debug, thiserror::Error)]
#[error("expected {} or {}", SampleType::ALL.map(|it| ProfileType::Only(it).to_string()).join(", "), ProfileType::Wall)]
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

    /// Each of them.
    pub fn all() -> impl Iterator<Item = Self> {
        SampleType::ALL.into_iter().map(Self::Only).chain([Self::Wall])
    }

    /// The sample types that it adds up.
    pub fn parts(self) -> SampleTypes {
        match self {
            Self::Only(only) => only.into(),
            Self::Wall => SampleTypes::of(&[SampleType::Cpu, SampleType::OffCpu]),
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

    /// What time divided by a profile's duration is a number of.
    pub fn load_unit(self) -> &'static str {
        if self.has_waits() { "threads" } else { "cores" }
    }

    /// Whether such a profile cannot do without a label. In pprof, only [`STATE`] tells the parts of
    /// wall time apart.
    pub fn always_keeps(self, label: &str) -> bool {
        self == Self::Wall && label == STATE
    }

    /// The period of such a profile. Waits are timed, not sampled, and so have none.
    pub(crate) fn period(self, of_the_sampler: u64) -> u64 {
        if self.first_part().definition().is_wait { 0 } else { of_the_sampler }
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
