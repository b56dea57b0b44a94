//! What samples measure. A new sample type is a definition here, and its collector in the daemon.

use std::ops::{BitOr, Index, IndexMut};

/// One thing that is collected. Its number is stored, and so never changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SampleType {
    /// Time on a CPU.
    #[default]
    Cpu = 0,
    /// Time blocked, or waiting for a CPU.
    OffCpu = 1,
}

/// All that the rest of the code knows about a sample type.
#[derive(Debug)]
pub struct Definition {
    /// As pprof and OTLP spell it.
    pub name: &'static str,
    /// As a sentence names it.
    pub title: &'static str,
    /// For `--help`.
    pub help: &'static str,
    /// What its values count.
    pub unit: Unit,
    /// How its values combine over time.
    pub aggregation: Aggregation,
    /// Whether its stacks are those of threads that are not running.
    pub is_wait: bool,
    /// What the user can do about history that lacks it.
    pub not_collected: &'static str,
}

/// What a value counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Time.
    Nanoseconds,
    /// Memory.
    Bytes,
}

/// How the values of successive windows combine. Those of threads and hosts always add up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregation {
    /// They add up, as time and allocations do.
    Sum,
    /// The latest holds, as for a live heap.
    Gauge,
}

impl SampleType {
    /// In the order of their numbers.
    pub const ALL: [Self; 2] = [Self::Cpu, Self::OffCpu];

    /// Its properties.
    pub const fn definition(self) -> &'static Definition {
        match self {
            Self::Cpu => &Definition {
                name: "cpu",
                title: "CPU time",
                help: "Running on a CPU",
                unit: Unit::Nanoseconds,
                aggregation: Aggregation::Sum,
                is_wait: false,
                not_collected: "CPU time was not collected then",
            },
            Self::OffCpu => &Definition {
                name: "off_cpu",
                title: "off-CPU time",
                help: "Asleep (state=blocked), or waiting for a CPU (state=runnable)",
                unit: Unit::Nanoseconds,
                aggregation: Aggregation::Sum,
                is_wait: true,
                not_collected: "off-CPU time was not collected then; set `off_cpu = true` in profd.toml to keep it from now on, or use `profctl record --off-cpu`",
            },
        }
    }

    /// `None` for a number that a later release has given out.
    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.get(number as usize).copied()
    }
}

impl Unit {
    /// As pprof and OTLP spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Nanoseconds => "nanoseconds",
            Self::Bytes => "bytes",
        }
    }
}

/// A set of sample types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SampleTypes(u32);

impl SampleTypes {
    /// The set of these.
    pub const fn of(types: &[SampleType]) -> Self {
        match types {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u32 | Self::of(rest).0),
        }
    }

    /// Whether it has this type.
    pub fn contains(self, sample_type: SampleType) -> bool {
        self.contains_all(sample_type.into())
    }

    /// Whether it has all of these.
    pub fn contains_all(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Adds a type.
    pub fn insert(&mut self, sample_type: SampleType) {
        *self = *self | sample_type.into();
    }

    /// In the order of their numbers.
    pub fn iter(self) -> impl Iterator<Item = SampleType> + Clone {
        SampleType::ALL.into_iter().filter(move |&it| self.contains(it))
    }
}

impl From<SampleType> for SampleTypes {
    fn from(sample_type: SampleType) -> Self {
        Self::of(&[sample_type])
    }
}

impl FromIterator<SampleType> for SampleTypes {
    fn from_iter<I: IntoIterator<Item = SampleType>>(types: I) -> Self {
        types.into_iter().fold(Self::default(), |all, it| all | it.into())
    }
}

impl BitOr for SampleTypes {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// A value for each sample type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BySampleType<T>([T; SampleType::ALL.len()]);

impl<T> Index<SampleType> for BySampleType<T> {
    type Output = T;

    fn index(&self, sample_type: SampleType) -> &T {
        &self.0[sample_type as usize]
    }
}

impl<T> IndexMut<SampleType> for BySampleType<T> {
    fn index_mut(&mut self, sample_type: SampleType) -> &mut T {
        &mut self.0[sample_type as usize]
    }
}
