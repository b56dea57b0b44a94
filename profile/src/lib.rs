//! Profiles: weighted, labelled stacks in a prefix tree, their analyses, and the files that hold them.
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
mod calls;
mod columns;
mod copier;
mod diff;
mod encoding;
mod filter;
mod firefox;
mod flamegraph;
mod folded;
mod forest;
mod frame;
mod frame_kind;
mod function;
mod index;
mod labels;
mod limits;
mod locations;
mod measure;
mod merge;
mod model;
mod overview;
mod packed;
mod pprof;
mod profile_type;
mod rewrite;
mod roles;
mod sample_type;
mod selector;
mod span_id;
mod stacks;
mod strings;
mod table;
mod tables;
mod text;
mod times;
mod transform;
mod tree;
mod view;
mod weight;

pub use builder::ProfileBuilder;
pub use calls::{Direction, ROOT, SELF, Share, Split};
pub use columns::{Columns, UnknownIndex, ValueType, sample_index};
pub use diff::{Change, Diff, DiffError, FunctionChange, Normalization};
pub use encoding::{Encoding, ProfileWriter};
pub use filter::{Pattern, StackFilter, StackMatcher};
pub use flamegraph::{FlameGraph, FlameGraphOptions};
pub use folded::{FoldedError, FoldedTooLarge};
pub use frame::{AddressKind, Frame, Mapping, SourceLine, unnamed_function};
pub use frame_kind::{FrameKind, TRUNCATED, UNNAMED_JIT};
pub use function::{Function, NoFunction};
pub use labels::{
    LONGEST_WAIT, NS_PER_SAMPLE, OTEL_SERVICE, PID_PATH, STATE, TASK_LABELS, THROTTLED, WAKER,
    WAKER_TID, is_dropped, is_standard_label,
};
pub use limits::TooLarge;
pub use locations::{LocationId, MappingId, StoredLine};
pub use measure::Measure;
pub use merge::MergeError;
pub use model::{Header, Occurrence, Profile, Sample};
pub use overview::{Overview, STATES};
pub use packed::{Packed, PackedError};
pub use pprof::{PprofError, PprofOptions, PprofWriter};
pub use profile_type::{Criteria, ProfileType, UnknownType};
pub use rewrite::Reach;
pub use roles::{Role, Roles};
pub use sample_type::{Aggregation, BySampleType, Definition, SampleType, SampleTypes, Unit};
pub use selector::{Matcher, Operator, Selector, SelectorError};
pub use span_id::{SPAN_ID, SpanId, TRACE_ID};
pub use stacks::StackId;
pub use strings::StringId;
pub use table::{Key, Order, Row, Table, TableOptions};
pub use tables::{SampleId, SeriesId};
pub use text::{printable, show_bytes};
pub use times::Span;
pub use transform::WrongType;
pub use tree::{CallTree, Node};
pub use view::{Frames, Naming, View};
pub use weight::Weight;
