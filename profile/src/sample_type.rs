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
    /// Memory that became resident.
    Memory = 2,
    /// A process's resident size, times how long it had that.
    Resident = 3,
    /// A process that the OOM killer chose, with its size.
    OomKill = 4,
    /// Memory that was allocated.
    Alloc = 5,
    /// Allocations that are live.
    Heap = 6,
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
    /// A size over time. Unlike a gauge it adds up, and divided by the time it is the mean size.
    KibibyteSeconds,
}

/// How the values of successive windows combine. Those of threads and hosts always add up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregation {
    /// They add up, as time and allocations do.
    Sum,
    /// The latest holds, as for a live heap.
    Gauge,
}

const NO_SIZES: &str = "the sizes of processes were not collected then, which takes Linux; `profctl status` names any other cause";

impl SampleType {
    /// In the order of their numbers.
    pub const ALL: [Self; 7] = [
        Self::Cpu,
        Self::OffCpu,
        Self::Memory,
        Self::Resident,
        Self::OomKill,
        Self::Alloc,
        Self::Heap,
    ];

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
            Self::Memory => &Definition {
                name: "memory",
                title: "memory growth",
                help: "Memory that became resident, by the stack that touched it",
                unit: Unit::Bytes,
                aggregation: Aggregation::Sum,
                is_wait: false,
                not_collected: "the growth of memory was not collected then; set `memory = true` in profd.toml to keep it from now on, or use `profctl record --type memory`",
            },
            Self::Resident => &Definition {
                name: "resident",
                title: "resident memory",
                help: "The mean resident size of each process",
                unit: Unit::KibibyteSeconds,
                aggregation: Aggregation::Sum,
                is_wait: false,
                not_collected: NO_SIZES,
            },
            Self::OomKill => &Definition {
                name: "oom_kill",
                title: "OOM kills",
                help: "Processes that the OOM killer chose, by their size",
                unit: Unit::Bytes,
                aggregation: Aggregation::Sum,
                is_wait: false,
                not_collected: NO_SIZES,
            },
            Self::Alloc => &Definition {
                name: "alloc",
                title: "allocations",
                help: "Memory that was allocated; only in a recording",
                unit: Unit::Bytes,
                aggregation: Aggregation::Sum,
                is_wait: false,
                not_collected: "the history has no allocations; use `profctl record --type alloc -p PID`, or --type memory",
            },
            Self::Heap => &Definition {
                name: "heap",
                title: "live heap",
                help: "Allocations that are still live at the end; only in a recording",
                unit: Unit::Bytes,
                aggregation: Aggregation::Gauge,
                is_wait: false,
                not_collected: "the history has no live heap; use `profctl record --type heap -p PID`, or --type memory",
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
            Self::KibibyteSeconds => "kibibyte_seconds",
        }
    }
}

/// A set of sample types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SampleTypes(u32);

impl SampleTypes {
    /// Those that have no stacks. They cost next to nothing, and so need no setting.
    pub const OF_PROCESSES: Self = Self::of(&[SampleType::Resident, SampleType::OomKill]);
    /// Those that take probes in the process, and so are only recorded.
    pub const PROBED: Self = Self::of(&[SampleType::Alloc, SampleType::Heap]);
    /// Those that the history can have.
    pub const STORED: Self = Self(
        Self::of(&[SampleType::Cpu, SampleType::OffCpu, SampleType::Memory]).0
            | Self::OF_PROCESSES.0,
    );

    /// The set of these.
    pub const fn of(types: &[SampleType]) -> Self {
        match types {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u32 | Self::of(rest).0),
        }
    }

    /// Whether it has this type.
    pub const fn contains(self, sample_type: SampleType) -> bool {
        self.0 >> sample_type as u32 & 1 == 1
    }

    /// Whether it has all of these.
    pub fn contains_all(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Whether it has any of these.
    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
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
