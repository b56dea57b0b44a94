//! What a binary is, where its code lies, and how to unwind it.

use std::{ops::Range, sync::Arc};

use profd_runtimes::{Symbol, marker_symbols};
use profd_unwind::{FileOffset, LinkAddress, Table};
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::{internals::Internals, store::Body};

/// Tells builds apart by their contents. A build-id alone is only the file's claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BuildKey(pub(crate) Digest);

impl std::fmt::Display for BuildKey {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

/// A run of code, and the address that the binary gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CodeSegment {
    /// Where it starts in the file.
    pub file_offset: FileOffset,
    /// The address of its first byte.
    pub address: LinkAddress,
    /// Its length in bytes.
    pub size: u64,
}

/// A symbol by which a language runtime is recognized.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MarkerSymbol {
    pub(crate) name: String,
    /// Of a callee, the target of the call, which may be inside its function.
    pub(crate) address: u64,
    /// Its own, and then those of the parts that the compiler moved elsewhere.
    pub(crate) ranges: Vec<Range<u64>>,
    pub(crate) section: Range<u64>,
    pub(crate) contents: Vec<u8>,
    pub(crate) callees: Vec<MarkerSymbol>,
    pub(crate) callers: Vec<u64>,
    pub(crate) is_64_bit: bool,
}

impl MarkerSymbol {
    pub(crate) const MOST_RANGES: usize = 16;
    pub(crate) const MOST_CONTENTS: usize = 1024;
    pub(crate) const MOST_CALLS: usize = 6;

    /// The symbol's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether its binary has 64-bit addresses.
    pub fn is_64_bit(&self) -> bool {
        self.is_64_bit
    }

    /// As a process has it, in which `bias` turns link addresses into runtime addresses, wrapping.
    pub fn loaded(&self, bias: u64) -> Symbol {
        let moved =
            |range: &Range<u64>| range.start.wrapping_add(bias)..range.end.wrapping_add(bias);
        Symbol {
            name: self.name.clone(),
            address: self.address.wrapping_add(bias),
            size: self.ranges[0].end.saturating_sub(self.address),
            contents: self.contents.clone(),
            cold_parts: self.ranges[1..].iter().map(moved).collect(),
            callees: self.callees.iter().map(|callee| callee.loaded(bias)).collect(),
            callers: self.callers.iter().map(|caller| caller.wrapping_add(bias)).collect(),
            start: self.ranges[0].start.wrapping_add(bias),
            section: moved(&self.section),
        }
    }

    fn is_valid(&self) -> bool {
        marker_symbols().any(|name| name == self.name)
            && self.is_bounded()
            && self
                .callees
                .iter()
                .all(|it| it.is_bounded() && it.callees.is_empty() && it.name.is_empty())
    }

    fn is_bounded(&self) -> bool {
        (1..=Self::MOST_RANGES).contains(&self.ranges.len())
            && self.contents.len() <= Self::MOST_CONTENTS
            && self.callees.len().max(self.callers.len()) <= Self::MOST_CALLS
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) key: Digest,
    /// False if there were too many names to hash while samples wait.
    pub(crate) key_covers_dwarf: bool,
    pub(crate) build_id: String,
    /// File offset, address and size.
    pub(crate) segments: Vec<(u64, u64, u64)>,
    pub(crate) marker_symbols: Vec<MarkerSymbol>,
    pub(crate) is_assembly: bool,
    pub(crate) internals: Internals,
}

impl Identity {
    pub(crate) const LONGEST_BUILD_ID: usize = 2048;
    const MOST_SEGMENTS: usize = 1024;

    /// Those of a file's `segments` that an identity can hold.
    pub(crate) fn usable_segments(
        segments: impl IntoIterator<Item = (u64, u64, u64)>,
    ) -> Vec<(u64, u64, u64)> {
        let usable = segments.into_iter().filter(|segment| segment.2 > 0 && fits(segment));
        usable.take(Self::MOST_SEGMENTS).collect()
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.build_id.len() <= Self::LONGEST_BUILD_ID
            && self.build_id.bytes().all(|byte| byte.is_ascii_graphic())
            && self.segments.len() <= Self::MOST_SEGMENTS
            && self.segments.iter().all(fits)
            && self.internals.is_valid()
            && self.marker_symbols.len() <= marker_symbols().count()
            && self.marker_symbols.iter().all(MarkerSymbol::is_valid)
    }
}

fn fits(&(offset, address, size): &(u64, u64, u64)) -> bool {
    offset.max(address).checked_add(size).is_some()
}

/// A binary's identity, code segments and unwind table. Cheap to clone; holds no file descriptor.
#[derive(Clone)]
pub struct ModuleInfo(Arc<Inner>);

struct Inner {
    identity: Identity,
    segments: Vec<CodeSegment>,
    table: Body,
}

impl ModuleInfo {
    pub(crate) fn new(identity: &Identity, table: Body) -> Option<Self> {
        Table::parse(&table)?;
        let segment = |&(offset, address, size)| CodeSegment {
            file_offset: FileOffset(offset),
            address: LinkAddress(address),
            size,
        };
        let segments = identity.segments.iter().map(segment).collect();
        Some(Self(Arc::new(Inner { identity: identity.clone(), segments, table })))
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.0.identity
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0.table
    }

    /// Equal for two files only if they hold the same code and the same symbols.
    pub fn key(&self) -> BuildKey {
        BuildKey(self.identity().key)
    }

    /// The GNU build-id or Mach-O UUID in hex, else the Go build id, else a hash of the contents.
    pub fn build_id(&self) -> &str {
        &self.identity().build_id
    }

    /// The executable parts of the file.
    pub fn code_segments(&self) -> &[CodeSegment] {
        &self.0.segments
    }

    /// Its symbols that tell of a language runtime. Most binaries have none.
    pub fn marker_symbols(&self) -> &[MarkerSymbol] {
        &self.identity().marker_symbols
    }

    /// Its allocator, and where its threads keep their context.
    pub fn internals(&self) -> &Internals {
        &self.identity().internals
    }

    /// Whether its code is .NET's.
    pub fn is_assembly(&self) -> bool {
        self.identity().is_assembly
    }

    /// The unwind rules, in constant time.
    #[expect(clippy::missing_panics_doc, reason = "`new` parsed the same bytes")]
    pub fn unwind_table(&self) -> Table<'_> {
        Table::parse(&self.0.table).expect("checked when the module was opened")
    }
}

impl std::fmt::Debug for ModuleInfo {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("ModuleInfo").field(&self.build_id()).finish()
    }
}
