//! The messages of a pprof file, as far as we use them. Text is an index into `strings`.

use prost::{Message, bytes::Bytes};

/// The tags of the fields that are also read or written without these types.
pub(super) const PROFILE_SAMPLES: u32 = 2;
pub(super) const PROFILE_LOCATIONS: u32 = 4;
pub(super) const PROFILE_FUNCTIONS: u32 = 5;
pub(super) const PROFILE_STRINGS: u32 = 6;
pub(super) const PROFILE_COMMENTS: u32 = 13;
pub(super) const LOCATION_LINES: u32 = 4;
pub(super) const PROFILE_TIMES: u32 = 1000;
pub(super) const SAMPLE_LOCATION_IDS: u32 = 1;
pub(super) const SAMPLE_VALUES: u32 = 2;

#[derive(Message)]
pub(super) struct Profile {
    #[prost(message, repeated, tag = "1")]
    pub(super) sample_types: Vec<ValueType>,
    /// Each a [`Sample`]. There are so many that they are decoded one at a time.
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub(super) samples: Vec<Bytes>,
    /// Each some [`Times`]. This field is profd's own, and other tools skip it.
    #[prost(bytes = "bytes", repeated, tag = "1000")]
    pub(super) times: Vec<Bytes>,
    #[prost(message, repeated, tag = "3")]
    pub(super) mappings: Vec<Mapping>,
    /// Each a [`Location`], likewise.
    #[prost(bytes = "bytes", repeated, tag = "4")]
    pub(super) locations: Vec<Bytes>,
    #[prost(message, repeated, tag = "5")]
    pub(super) functions: Vec<Function>,
    /// Bytes, since other tools write paths that are not UTF-8.
    #[prost(bytes = "bytes", repeated, tag = "6")]
    pub(super) strings: Vec<Bytes>,
    #[prost(uint64, tag = "7")]
    pub(super) drop_frames: u64,
    #[prost(uint64, tag = "8")]
    pub(super) keep_frames: u64,
    #[prost(int64, tag = "9")]
    pub(super) start_nanoseconds: i64,
    #[prost(int64, tag = "10")]
    pub(super) duration_nanoseconds: i64,
    #[prost(message, optional, tag = "11")]
    pub(super) period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    pub(super) period: i64,
    #[prost(uint64, repeated, tag = "13")]
    pub(super) comments: Vec<u64>,
    #[prost(uint64, tag = "14")]
    pub(super) default_sample_type: u64,
}

#[derive(Clone, Copy, Message)]
pub(super) struct ValueType {
    #[prost(uint64, tag = "1")]
    pub(super) name: u64,
    #[prost(uint64, tag = "2")]
    pub(super) unit: u64,
}

#[derive(Message)]
pub(super) struct Sample {
    /// Leaf first.
    #[prost(uint64, repeated, tag = "1")]
    pub(super) location_ids: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    pub(super) values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    pub(super) labels: Vec<Label>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub(super) struct Label {
    #[prost(uint64, tag = "1")]
    pub(super) key: u64,
    #[prost(uint64, tag = "2")]
    pub(super) text: u64,
    #[prost(int64, tag = "3")]
    pub(super) number: i64,
}

#[derive(Message)]
#[expect(clippy::struct_excessive_bools, reason = "the format is not ours")]
pub(super) struct Mapping {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    #[prost(uint64, tag = "2")]
    pub(super) start: u64,
    #[prost(uint64, tag = "3")]
    pub(super) limit: u64,
    #[prost(uint64, tag = "4")]
    pub(super) file_offset: u64,
    #[prost(uint64, tag = "5")]
    pub(super) path: u64,
    #[prost(uint64, tag = "6")]
    pub(super) build_id: u64,
    #[prost(bool, tag = "7")]
    pub(super) has_functions: bool,
    #[prost(bool, tag = "8")]
    pub(super) has_files: bool,
    #[prost(bool, tag = "9")]
    pub(super) has_lines: bool,
    #[prost(bool, tag = "10")]
    pub(super) has_inline_frames: bool,
}

#[derive(Message)]
pub(super) struct Location {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    #[prost(uint64, tag = "2")]
    pub(super) mapping_id: u64,
    #[prost(uint64, tag = "3")]
    pub(super) address: u64,
    /// Innermost first.
    #[prost(message, repeated, tag = "4")]
    pub(super) lines: Vec<Line>,
}

#[derive(Message)]
pub(super) struct Line {
    #[prost(uint64, tag = "1")]
    pub(super) function_id: u64,
    #[prost(int64, tag = "2")]
    pub(super) line: i64,
}

#[derive(Message)]
pub(super) struct Function {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    #[prost(uint64, tag = "2")]
    pub(super) name: u64,
    #[prost(uint64, tag = "3")]
    pub(super) linkage_name: u64,
    #[prost(uint64, tag = "4")]
    pub(super) file: u64,
    #[prost(int64, tag = "5")]
    pub(super) start_line: i64,
}

/// Each list has an entry for each tick or wait.
#[derive(Message)]
pub(super) struct Times {
    /// Positions among the file's samples.
    #[prost(uint32, repeated, tag = "1")]
    pub(super) samples: Vec<u32>,
    /// Each since the one before, and the first since the Unix epoch.
    #[prost(sint64, repeated, tag = "2")]
    pub(super) milliseconds: Vec<i64>,
    #[prost(uint64, repeated, tag = "3")]
    pub(super) values: Vec<u64>,
}
