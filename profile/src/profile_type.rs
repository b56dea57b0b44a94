//! Which part of threads' time a profile holds.

use std::{fmt, str::FromStr};

use crate::{
    labels::STATE,
    model::{Measure, Profile, Sample},
    selector::{Matcher, Operator, Selector},
    tables::{LocationId, Weight},
};

/// What folded text counts off-CPU and wall time in.
pub(crate) const MICROSECOND: u64 = 1000;

/// Which part of threads' time is wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ProfileType {
    /// On a CPU.
    #[default]
    Cpu,
    /// Blocked, or waiting for a CPU.
    OffCpu,
    /// Both.
    Wall,
}

/// A name that no [`ProfileType`] has.
#[derive(Debug, thiserror::Error)]
#[error("expected cpu, off-cpu or wall")]
pub struct UnknownType;

/// A profile does not hold the type that was asked for.
#[derive(Debug, thiserror::Error)]
#[error("it holds {has}, not {}", wanted.measure())]
pub struct WrongType {
    has: Measure,
    wanted: ProfileType,
}

impl ProfileType {
    /// Each of them.
    pub const ALL: [Self; 3] = [Self::Cpu, Self::OffCpu, Self::Wall];

    /// As `--type` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::OffCpu => "off-cpu",
            Self::Wall => "wall",
        }
    }

    /// What the values of such a profile stand for.
    pub fn measure(self) -> Measure {
        match self {
            Self::Cpu => Measure::Cpu,
            Self::OffCpu => Measure::OffCpu,
            Self::Wall => Measure::Wall,
        }
    }

    /// Whether it takes the scheduler's switches to collect.
    pub fn has_off_cpu(self) -> bool {
        self != Self::Cpu
    }

    /// What time divided by a profile's duration is a number of.
    pub fn load_unit(self) -> &'static str {
        if self.has_off_cpu() { "threads" } else { "cores" }
    }

    /// The condition on [`STATE`] that picks it out of wall time.
    fn matcher(self) -> Option<Matcher> {
        let operator = match self {
            Self::Cpu => Operator::Equal,
            Self::OffCpu => Operator::NotEqual,
            Self::Wall => return None,
        };
        Matcher::new(STATE, operator, vec![String::new()]).ok()
    }

    /// The period of such a profile. Time off a CPU is measured, not sampled, and so has none.
    pub(crate) fn period(self, of_the_sampler: u64) -> u64 {
        if self == Self::OffCpu { 0 } else { of_the_sampler }
    }
}

impl fmt::Display for ProfileType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for ProfileType {
    type Err = UnknownType;

    fn from_str(text: &str) -> Result<Self, UnknownType> {
        let name = text.to_ascii_lowercase().replace('_', "-");
        Self::ALL.into_iter().find(|it| it.name() == name).ok_or(UnknownType)
    }
}

/// The samples that a request asks for. The default is all CPU time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Criteria {
    /// Which part of the time.
    pub profile_type: ProfileType,
    /// Of which threads.
    pub selector: Selector,
}

impl Criteria {
    /// Both as one selector, for samples of every state.
    pub fn to_selector(&self) -> Selector {
        self.narrowed(self.profile_type.matcher().as_slice()).selector
    }

    /// With further conditions.
    #[must_use]
    pub fn narrowed(&self, more: &[Matcher]) -> Self {
        let selector = self.selector.matchers().iter().chain(more).cloned().collect();
        Self { profile_type: self.profile_type, selector }
    }
}

impl Profile {
    /// A profile without samples.
    pub fn empty(profile_type: ProfileType) -> Self {
        let mut profile = Self::default();
        profile.header.measure = profile_type.measure();
        profile
    }

    /// Itself if it has that type, or that part of wall time. Folded text does not say what it
    /// counts, and is taken to be of the type.
    pub fn into_type(mut self, wanted: ProfileType) -> Result<Self, WrongType> {
        let measure = match (self.measure(), wanted.matcher()) {
            (has, _) if has.name_and_unit() == wanted.measure().name_and_unit() => return Ok(self),
            (Measure::Samples | Measure::Fractions, _) if wanted == ProfileType::Cpu => {
                return Ok(self);
            }
            (Measure::Samples | Measure::Fractions, _) => {
                let unit = self.folded_unit();
                for weight in self.tables.samples.values_mut() {
                    *weight =
                        Weight { count: 0, value: weight.value.saturating_mul(MICROSECOND) / unit };
                }
                self.header.period = 0;
                let measure = wanted.measure();
                let (name, unit) = measure.name_and_unit();
                Measure::new(name, unit)
            }
            (Measure::Wall, Some(part)) => {
                self = self.selected(&Selector::from_iter([part]));
                // They count the samples of the whole.
                self.clear_comments();
                wanted.measure()
            }
            (has, _) => return Err(WrongType { has: has.clone(), wanted }),
        };
        self.header.measure = measure;
        self.header.period = wanted.period(self.header.period);
        Ok(self)
    }

    /// Whether one of its samples is time off a CPU.
    pub fn is_off_cpu(&self, sample: &Sample<'_>) -> bool {
        match self.measure() {
            Measure::OffCpu => true,
            Measure::Wall => sample.label(STATE).is_some(),
            _ => false,
        }
    }

    /// The location whose own time a sample is: its leaf. Every wait ends in the scheduler, so a
    /// wait is that of the last user code or, without any, of what called the scheduler.
    pub fn own_location(&self, sample: &Sample<'_>) -> Option<LocationId> {
        let leaf = sample.locations().first().copied();
        if !self.is_off_cpu(sample) {
            return leaf;
        }
        let code = || {
            let innermost = |&id: &LocationId| Some((id, self.frames_at(id).next()?));
            sample.locations().iter().filter_map(innermost).filter(|(_, frame)| frame.is_code())
        };
        let waiter = code().find(|(_, frame)| !frame.is_kernel());
        let waiter = waiter.or_else(|| code().find(|(_, frame)| !frame.name.contains("schedule")));
        waiter.map(|(id, _)| id).or(leaf)
    }
}
