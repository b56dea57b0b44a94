//! The pprof file format.
//!
//! Some things have no field of their own in it. A mapping whose addresses are link-time addresses
//! spans the whole address space, which pprof tools take to mean that no load bias applies. A
//! mapping of kernel code is named in a comment that starts with `#`, which they do not show. A
//! runtime's frames are in a mapping such as `[python]`. A label that stacks are grouped by has
//! `[label KEY]` as its file.
//!
//! Wall time has a sample type for each of its parts too. That tells ours, whose labels can be
//! trusted to split it, from that of other tools.

mod decode;
mod encode;
mod error;
mod intern;
mod wire;

pub use encode::PprofWriter;
pub use error::PprofError;
pub use intern::PprofOptions;

const LABEL_FILE: &str = "[label ";
const KERNEL_COMMENT: &str = "#kernel ";
