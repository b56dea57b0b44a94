//! Names, files, lines and inline chains by address.

mod builder;
mod chains;
mod format;
mod items;
mod packed;
mod spans;
#[cfg(test)]
mod tests;
mod unscoped;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use profd_unwind::LinkAddress;
use serde::{Deserialize, Serialize};

pub(crate) use self::builder::IndexBuilder;
pub(crate) use self::format::Binding;
use self::format::{Tables, View};
pub(crate) use self::items::{Function, LocationId, ScopeId, StringId, UnscopedId};
use crate::digest::Digest;
use crate::store::Entry;
use crate::want::Input;

/// Longer inline chains are cut, so that no file can make a lookup slow.
pub(crate) const DEEPEST_CHAIN: u32 = 256;
const RETRY_PROVISIONAL: Duration = Duration::from_hours(1);

/// One function at an address, inlined or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame<'a> {
    /// The linkage name, still mangled. Code that has none, or several, has a name as people read it.
    pub name: &'a str,
    /// The source file, or "" if unknown.
    pub file: &'a str,
    /// The line in `file`, or 0 if unknown.
    pub line: u32,
    /// The line on which the function is declared, or 0 if unknown.
    pub start_line: u32,
}

/// How much an index knows, from least to most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Detail {
    /// At most the functions that the binary exports.
    #[default]
    Exports,
    /// The names of all functions.
    Functions,
    /// Also files, lines and inlined functions.
    Lines,
}

/// How much of a binary is read for its index.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    SymbolTables,
    Everything,
}

/// What the worker says about the index that it made.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Findings {
    pub(crate) detail: Detail,
    pub(crate) is_32_bit: bool,
    pub(crate) warnings: Vec<String>,
}

impl Findings {
    const MOST_WARNINGS: usize = 8;

    pub(crate) fn warn(&mut self, warning: String) {
        match self.warnings.len() {
            _ if self.warnings.contains(&warning) => {}
            ..Self::MOST_WARNINGS => self.warnings.push(warning),
            Self::MOST_WARNINGS => self.warnings.push("further warnings are left out".into()),
            _ => {}
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) path: String,
    pub(crate) build_id: String,
    pub(crate) findings: Findings,
    /// The files that the worker asked for, and what it got.
    pub(crate) inputs: Vec<Input>,
}

impl Summary {
    /// Orders two indexes of one binary by how much they know.
    pub(crate) fn richness(&self) -> (Detail, usize) {
        (self.findings.detail, self.inputs.iter().filter(|input| input.was_found).count())
    }
}

/// Where an index came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Provenance {
    Built,
    Reused,
    /// A transient failure left it with less than another try may find.
    Provisional,
}

/// The names in one binary. Cheap to clone; holds no file descriptor.
#[derive(Clone)]
pub struct Index(Arc<Inner>);

struct Inner {
    entry: Entry<Summary>,
    tables: Tables,
    provenance: Provenance,
    made: Instant,
    /// The last state of the inputs that gave nothing better than this index.
    fruitless: Mutex<Option<Digest>>,
}

impl Index {
    pub(crate) fn new(entry: Entry<Summary>, provenance: Provenance) -> Option<Self> {
        let tables = Tables::parse(&entry.body)?;
        let (made, fruitless) = (Instant::now(), Mutex::default());
        Some(Self(Arc::new(Inner { entry, tables, provenance, made, fruitless })))
    }

    pub(crate) fn in_memory(bytes: Vec<u8>, summary: Summary) -> Self {
        Self::new(Entry { summary, body: bytes.into() }, Provenance::Built)
            .expect("the builder writes valid tables")
    }

    pub(crate) fn summary(&self) -> &Summary {
        &self.0.entry.summary
    }

    pub(crate) fn provenance(&self) -> Provenance {
        self.0.provenance
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0.entry.body
    }

    /// Rarely, since the file itself may be what gets its worker killed.
    pub(crate) fn is_due_for_retry(&self) -> bool {
        self.is_provisional() && self.0.made.elapsed() > RETRY_PROVISIONAL
    }

    pub(crate) fn fruitless(&self) -> parking_lot::MutexGuard<'_, Option<Digest>> {
        self.0.fruitless.lock()
    }

    fn view(&self) -> View<'_> {
        View { tables: &self.0.tables, bytes: &self.0.entry.body }
    }

    /// The frames at an address, innermost first. Empty between functions. Does not allocate.
    pub fn lookup(&self, address: LinkAddress) -> impl Iterator<Item = Frame<'_>> {
        let view = self.view();
        view.frames(view.find(address.0))
    }

    /// The function that holds an address without frames, if unwind tables say where that is.
    pub fn unnamed_function(&self, address: LinkAddress) -> Option<Range<LinkAddress>> {
        self.view().unnamed(address.0).map(|it| LinkAddress(it.start)..LinkAddress(it.end))
    }

    /// Every run of addresses that has frames, in order, with what [`lookup`](Self::lookup) gives there.
    pub fn ranges(
        &self,
    ) -> impl Iterator<Item = (Range<LinkAddress>, impl Iterator<Item = Frame<'_>>)> {
        let view = self.view();
        let ranges = (0..).map_while(move |range| {
            Some((
                LinkAddress(view.start(range)?)..LinkAddress(view.start(range + 1)?),
                view.frames(Some(range)),
            ))
        });
        ranges.filter(|(_, frames)| !frames.is_empty())
    }

    /// Takes it out of this process's resident memory, until the next lookup. The kernel maps whole folios, so a
    /// few lookups make megabytes resident.
    pub fn release_pages(&self) {
        self.0.entry.body.release_pages();
    }

    /// Where its last function ends.
    pub(crate) fn end(&self) -> Option<LinkAddress> {
        let view = self.view();
        view.start(view.find(u64::MAX)?).map(LinkAddress)
    }

    /// Whether the binary's addresses have 32 bits.
    pub fn is_32_bit(&self) -> bool {
        self.summary().findings.is_32_bit
    }

    /// Whether the outermost function at an address has a local symbol. `None` if it has no symbol.
    pub fn is_static(&self, address: LinkAddress) -> Option<bool> {
        let view = self.view();
        match view.frames(view.find(address.0)).binding() {
            Binding::Unknown => None,
            binding => Some(binding == Binding::Local),
        }
    }

    /// The build-id of the binary, as [`ModuleInfo::build_id`](crate::ModuleInfo::build_id) gives it.
    pub fn build_id(&self) -> &str {
        &self.summary().build_id
    }

    /// How much the index knows.
    pub fn detail(&self) -> Detail {
        self.summary().findings.detail
    }

    /// Whether the index came from the cache.
    pub fn was_reused(&self) -> bool {
        self.0.provenance == Provenance::Reused
    }

    /// Whether a transient failure, such as a killed worker, left it with less than there may be.
    pub fn is_provisional(&self) -> bool {
        self.0.provenance == Provenance::Provisional
    }

    /// What was wrong with the binary or its debug files. The text may quote them: escape it.
    pub fn warnings(&self) -> Vec<String> {
        self.summary().findings.warnings.clone()
    }
}

impl std::fmt::Debug for Index {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Index").field(&self.summary().path).finish()
    }
}
