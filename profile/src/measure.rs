//! What the values of a profile stand for, whoever made it.

use std::{fmt, time::Duration};

use crate::{
    profile_type::ProfileType,
    sample_type::{Aggregation, SampleType, Unit},
    text::{printable, show_bytes},
};

/// What folded text counts off-CPU and wall time in.
pub(crate) const MICROSECOND: u64 = 1000;
/// A count of one, in [`Measure::Fractions`].
pub(crate) const WHOLE: u64 = 1_000_000;

/// Besides the live heap's `inuse_space` and `inuse_objects`: Go's other snapshots, and Node's heap.
const GAUGES: [&str; 5] = ["goroutine", "goroutines", "threadcreate", "space", "objects"];

/// What the values of a profile's samples stand for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Measure {
    /// One of profd's own types.
    Of(ProfileType),
    /// Samples of unknown worth, as in folded text.
    Samples,
    /// Millionths of those, from folded text whose counts have fractions.
    Fractions,
    /// Another tool's sample type.
    Other {
        /// Such as `inuse_space`.
        name: String,
        /// Such as `bytes`.
        unit: String,
    },
}

impl Default for Measure {
    fn default() -> Self {
        Self::CPU
    }
}

impl Measure {
    /// Nanoseconds on a CPU.
    pub const CPU: Self = Self::Of(ProfileType::CPU);
    /// Nanoseconds blocked or waiting for a CPU. Counts are of waits that began.
    pub const OFF_CPU: Self = Self::Of(ProfileType::OFF_CPU);
    /// Both.
    pub const WALL: Self = Self::Of(ProfileType::Wall);

    /// Never [`Self::WALL`], since the name alone does not promise that its parts can be told apart.
    pub fn new(name: &str, unit: &str) -> Self {
        let own = SampleType::ALL.map(|it| Self::Of(ProfileType::Only(it)));
        let mut known = own.into_iter().chain([Self::Samples, Self::Fractions]);
        (known.find(|it| it.name_and_unit() == (name, unit)))
            .unwrap_or_else(|| Self::Other { name: name.to_owned(), unit: unit.to_owned() })
    }

    /// `None` unless it is one of profd's own.
    pub fn profile_type(&self) -> Option<ProfileType> {
        if let Self::Of(profile_type) = *self { Some(profile_type) } else { None }
    }

    /// Whether some of its stacks are waits, of which a count says little.
    pub fn has_waits(&self) -> bool {
        self.profile_type().is_some_and(ProfileType::has_waits)
    }

    /// Whether it is one of profd's own types of time.
    pub fn is_time(&self) -> bool {
        self.profile_type().is_some_and(ProfileType::is_time)
    }

    /// Whether it says more than a count of samples does.
    pub fn has_own_values(&self) -> bool {
        !matches!(*self, Self::CPU | Self::Samples | Self::Fractions)
    }

    /// An amount in a profile of this duration: like [`Self::show`], but of a size over time, the mean size.
    pub fn show_over(&self, value: u64, duration: Duration) -> String {
        match self.profile_type().map(ProfileType::unit) {
            Some(Unit::KibibyteSeconds) if !duration.is_zero() => {
                show_bytes(1024.0 * value as f64 / duration.as_secs_f64())
            }
            _ => self.show(value as f64),
        }
    }

    /// How its values combine over time.
    pub fn aggregation(&self) -> Aggregation {
        match self {
            Self::Of(profile_type) => profile_type.aggregation(),
            Self::Other { name, .. } if name.starts_with("inuse_") || GAUGES.contains(&&**name) => {
                Aggregation::Gauge
            }
            _ => Aggregation::Sum,
        }
    }

    /// An amount, with its unit unless that is a plain count.
    pub fn show(&self, value: f64) -> String {
        let seconds =
            |scale: f64| Duration::try_from_secs_f64(value / scale).unwrap_or(Duration::MAX);
        match self.name_and_unit().1 {
            "bytes" | "byte" => show_bytes(value),
            "nanoseconds" => format!("{:.2?}", seconds(1e9)),
            "microseconds" => format!("{:.2?}", seconds(1e6)),
            "milliseconds" => format!("{:.2?}", seconds(1e3)),
            "count" | "" => format!("{value:.0}"),
            unit => format!("{value:.0} {}", printable(unit).replace(['(', ')'], "")),
        }
    }

    /// The name and unit, as pprof spells them.
    pub fn name_and_unit(&self) -> (&str, &str) {
        match self {
            Self::Of(profile_type) => (profile_type.name(), profile_type.unit().name()),
            Self::Samples => ("samples", "count"),
            Self::Fractions => ("weight", "millionths"),
            Self::Other { name, unit } => (name, unit),
        }
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Of(profile_type) => f.write_str(profile_type.title()),
            Self::Samples | Self::Fractions => f.write_str("bare samples"),
            Self::Other { name, unit } => write!(f, "{name}/{unit}"),
        }
    }
}

/// A value of [`Measure::Fractions`] as the count that it was read from.
pub(crate) fn fraction(value: u64) -> f64 {
    value as f64 / WHOLE as f64
}
