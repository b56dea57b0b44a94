//! Profiles: weighted, labelled stacks, and the files that hold them.
//!
//! ```
//! use std::time::{Duration, SystemTime};
//!
//! use profd_profile::{ProfileBuilder, SourceLine};
//!
//! let mut builder = ProfileBuilder::new();
//! let binary = builder.mapping("/usr/bin/app", "c0ffee");
//! let main = builder.location(Some(binary), 0x1100, &[SourceLine::named("main")]);
//! let unnamed = builder.location(Some(binary), 0x1a2b, &[]);
//! let labels = builder.labels(&[("comm", "app")]);
//! builder.sample(labels, &[unnamed, main], 3, 3_000_000);
//! let profile = builder.finish(SystemTime::now(), Duration::from_secs(1), 1_000_000);
//! assert_eq!(profile.to_folded().unwrap(), "app;main;app+0x1a2b 3\n");
//! ```

mod builder;
mod diff;
mod firefox;
mod flamegraph;
mod folded;
mod frame_kind;
mod labels;
mod merge;
mod model;
mod pprof;
mod profile_type;
mod sample_type;
mod selector;
mod tables;
mod text;
mod transform;
mod tree;

pub use builder::ProfileBuilder;
pub use diff::{Change, Diff, DiffError, FunctionChange, Normalization};
pub use folded::{FoldedError, FoldedTooLarge};
pub use frame_kind::FrameKind;
pub use labels::{NS_PER_SAMPLE, STATE, TASK_LABELS, is_standard_label};
pub use merge::MergeError;
pub use model::{AddressKind, Frame, Mapping, Measure, Profile, Sample, SourceLine};
pub use pprof::{Pprof, PprofError, PprofWriter};
pub use profile_type::{Criteria, ProfileType, UnknownType, WrongType};
pub use sample_type::{Aggregation, BySampleType, Definition, SampleType, SampleTypes, Unit};
pub use selector::{Matcher, Operator, Selector, SelectorError};
pub use tables::{LabelsId, LocationId, MappingId, StoredLine, StringId};
pub use text::printable;
pub use tree::{CallTree, Node, Role};
