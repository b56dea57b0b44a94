//! The query engine. It does no I/O.
//!
//! A [`ProfileSource`] answers queries. A place that holds samples implements the smaller [`Store`]
//! and [`Scan`], and gets its answers from [`engine`], so that ranges, gaps, steps and rankings mean
//! the same everywhere. A remote server, or a set of hosts, implements [`ProfileSource`] itself.

mod bursts;
mod change;
mod coverage;
mod detection;
pub mod engine;
mod error;
mod event;
mod events;
mod explanation;
mod files;
mod labels;
mod losses;
mod request;
mod scan;
mod source;
mod summary;
pub mod time;
mod timeline;
mod widening;

pub use bursts::{Bursts, Tracks};
pub use change::{Change, ChangeKind, rank};
pub use coverage::{Coverage, HostFailure, HostGaps, hosts_covering_both};
pub use error::{Error, ErrorKind, Result};
pub use event::{Event, EventKind, PAGE_FAULT};
pub use events::{Events, events};
pub use explanation::explain;
pub use files::{Files, time_of};
pub use labels::{LabelKey, Labels, LabelsOptions, MAX_LABEL_ENTRIES, Ranking};
pub use losses::Losses;
pub use request::{LabelFilter, ProcessTree, Query, RecordPlan, TimeRange, WatchPlan, WatchStart};
pub use scan::{Scan, Stacks, Window, Windows};
pub use source::{ProfileSource, Store};
pub use summary::{
    Answer, MissingFrames, Summary, WatchEvent, saved_losses, saved_range, saved_selector,
};
pub use timeline::{
    MAX_SERIES, MAX_STEPS, StepTotals, Steps, Timeline, TimelineOptions, TimelineSum,
};
pub use widening::{coverage_at, widened};
