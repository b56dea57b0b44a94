//! Names and unwind rules from the table that Go's runtime keeps for its own stack traces.
//!
//! The table (`.gopclntab`) survives stripping, and is preferred to DWARF, so that a program looks
//! the same either way. The formats of Go 1.18 and later are read.

mod locate;
mod names;
mod rules;
mod runtime;
mod table;
#[cfg(all(test, target_os = "linux", target_arch = "x86_64"))]
mod tests;

use object::Object;

pub(crate) use self::names::add_names;
use self::{locate::Image, table::Table};
use crate::{elf::Elf, internals::GoRuntime};

/// Where a 64-bit program's runtime keeps its labels and its heap profile.
pub(crate) fn runtime(binary: &Elf<'_>) -> Option<GoRuntime> {
    binary.object.is_64().then(|| Program::find(binary).ok()??.runtime(binary))?
}

/// The Go part of a binary.
pub(crate) struct Program<'a> {
    image: Image<'a>,
    table: Table<'a>,
    /// What inline trees' offsets may count from. The runtime's record of it moves between releases.
    data_candidates: Vec<u64>,
}

impl<'a> Program<'a> {
    /// `Ok(None)` for a binary that holds no Go.
    pub(crate) fn find(binary: &Elf<'a>) -> Result<Option<Self>, String> {
        locate::program(binary)
    }
}
