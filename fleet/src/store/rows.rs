//! The rows of the tables, and their ids. `docs/internals/clickhouse.md` describes them.

use clickhouse::Row;
use profd_profile::{ProfileType, SampleType};
use profd_query::Losses;
use serde::{Deserialize, Serialize};

use crate::time::{Nanos, Seconds};

/// Labels that tell one running copy of a program from another. A *kind* is a series without them.
const OF_AN_INSTANCE: [&str; 8] =
    ["host", "pid", profd_profile::PID_PATH, "tid", "thread", "cgroup", "container", "pod"];

/// A scope is made for one container or one login, unlike a service.
pub(crate) fn is_part_of_kind(label: &str, value: &str) -> bool {
    let is_scope = label == "unit" && value.rsplit('.').next() == Some("scope");
    !(is_scope || OF_AN_INSTANCE.contains(&label))
}

/// The labels that a kind may lack although its series has them.
pub(crate) fn labels_beyond_kind() -> impl Iterator<Item = &'static str> {
    OF_AN_INSTANCE.into_iter().chain(["unit"])
}

/// The column `types`: a bit for each profile type that a row counts in.
pub(crate) fn types(types: impl IntoIterator<Item = ProfileType>) -> u8 {
    let bit = |profile_type| match profile_type {
        ProfileType::Only(SampleType::Cpu) => 1,
        ProfileType::Only(SampleType::OffCpu) => 2,
        ProfileType::Wall => 4,
        ProfileType::Only(SampleType::Memory) => 16,
        ProfileType::Only(SampleType::Resident) => 32,
        ProfileType::Only(SampleType::OomKill) => 64,
        ProfileType::Only(SampleType::Alloc | SampleType::Heap) | ProfileType::Several(_) => 0,
    };
    types.into_iter().map(bit).sum()
}

/// A bit in a window's `types`: its `lost` has the ticks in the low half and the switches in the high
/// one. Without it, `lost` is the sum of both.
pub(crate) const SPLIT_LOSSES: u8 = 8;
/// What one lost switch adds to such a column.
pub(crate) const LOST_SWITCH: u64 = 1 << 32;

/// A window's `lost`, and what that adds to its `types`.
pub(crate) fn lost(losses: Losses) -> (u64, u8) {
    let half = |count: u64| count.min(LOST_SWITCH - 1);
    match losses.known_switches() {
        Some(switches) => (half(switches) * LOST_SWITCH + half(losses.ticks), SPLIT_LOSSES),
        None => (losses.total(), 0),
    }
}

/// Hashes a sequence of fields. A profiled process chooses its names, so the hash is cryptographic.
#[derive(Default)]
pub(crate) struct IdHasher(Vec<u8>);

impl IdHasher {
    pub(crate) fn number(&mut self, number: u64) -> &mut Self {
        self.0.extend(number.to_le_bytes());
        self
    }

    pub(crate) fn text(&mut self, text: &str) -> &mut Self {
        self.number(text.len() as u64).0.extend(text.as_bytes());
        self
    }

    /// It is then ready for the next id.
    pub(crate) fn finish(&mut self) -> u64 {
        let id = u64::from_le_bytes(blake3::hash(&self.0).as_bytes().as_chunks().0[0]);
        self.0.clear();
        id
    }
}

pub(crate) fn id_of(texts: &[&str]) -> u64 {
    texts.iter().fold(&mut IdHasher::default(), |hasher, text| hasher.text(text)).finish()
}

pub(crate) fn host_id(host: &str) -> u64 {
    id_of(&["host", host])
}

/// The first of a run of ids that no other write uses.
pub(crate) fn new_ids() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(std::time::SystemTime::now()) >> 1
}

/// An address, with its lines from the innermost inlined function outwards.
#[derive(Clone, Row, Serialize, Deserialize)]
pub(crate) struct Frame {
    pub id: u64,
    pub day: u64,
    pub path: String,
    pub build_id: String,
    pub is_kernel: bool,
    /// A `FrameKind`. Schema 1 has none, and then the rest implies it.
    pub kind: u8,
    pub address: u64,
    pub names: Vec<String>,
    pub linkage_names: Vec<String>,
    pub files: Vec<String>,
    pub lines: Vec<u32>,
    pub start_lines: Vec<u32>,
}

#[derive(Clone, Row, Serialize, Deserialize)]
pub(crate) struct Stack {
    pub id: u64,
    pub day: u64,
    /// Leaf first.
    pub frames: Vec<u64>,
}

/// A set of labels.
#[derive(Clone, Row, Serialize, Deserialize)]
pub(crate) struct Series {
    pub id: u64,
    pub day: u64,
    pub names: Vec<String>,
    pub texts: Vec<String>,
}

#[derive(Clone, Copy, Row, Serialize)]
pub(crate) struct Sample {
    pub slice: Seconds,
    pub host_id: u64,
    pub copy: u64,
    pub series: u64,
    pub kind: u64,
    pub stack: u64,
    pub types: u8,
    pub samples: u64,
    pub nanoseconds: Nanos,
}

/// The samples of one series in one window.
#[derive(Clone, Copy, Row, Serialize)]
pub(crate) struct Total {
    pub slice: Seconds,
    pub host_id: u64,
    pub copy: u64,
    pub series: u64,
    pub types: u8,
    pub nanoseconds: Nanos,
}

/// Written last. Samples count only through the `copy` of such a row.
#[derive(Clone, Row, Serialize)]
pub(crate) struct Window {
    pub source: u64,
    pub machine: u64,
    pub slice: Seconds,
    pub id: u64,
    pub copy: u64,
    pub host: String,
    pub start_ns: Nanos,
    pub end_ns: Nanos,
    pub types: u8,
    pub period: Nanos,
    /// These two are of CPU time.
    pub samples: u64,
    pub nanoseconds: Nanos,
    pub off_cpu_samples: u64,
    pub off_cpu_nanoseconds: Nanos,
    pub memory_samples: u64,
    pub memory_value: u64,
    pub resident_samples: u64,
    pub resident_value: u64,
    pub oom_kill_samples: u64,
    pub oom_kill_value: u64,
    pub lost: u64,
    pub sequence: u64,
    pub cursor: String,
}

/// Says that a rollup is complete, and what it holds.
#[derive(Clone, Copy, Row, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub slice: Seconds,
    pub length: Seconds,
    pub rollup_id: u64,
    pub nanoseconds: Nanos,
    /// What the windows said that there were.
    pub expected: Nanos,
}
