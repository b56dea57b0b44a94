//! What turns a binary's addresses into functions.

use std::{fmt::Debug, sync::Arc};

use profd_runtimes::Function;
use profd_symbols::{CodeSegment, Index};
use profd_unwind::{FileOffset, LinkAddress};

#[derive(Clone, Debug)]
pub(crate) enum Symbols {
    Pending,
    Indexed(Index),
    /// Its addresses are offsets in the file that has this index.
    ByOffset(Index, Segments),
    /// All of it is this one function.
    Function(Arc<str>),
    /// All of it is this function of a language runtime, and an address is a line number.
    Script(Arc<Function>),
    /// Its addresses are the numbers of frames in generated code.
    Generated(Arc<dyn Symbolizer>),
    Unavailable,
}

/// Where a file's code lies.
#[derive(Clone, Debug)]
pub(crate) struct Segments(pub(super) Arc<[CodeSegment]>);

impl Segments {
    pub(crate) fn address_of(&self, offset: FileOffset) -> Option<LinkAddress> {
        self.0.iter().find_map(|segment| {
            let inside = offset.0.checked_sub(segment.file_offset.0)?;
            (inside < segment.size).then(|| LinkAddress(segment.address.0 + inside))
        })
    }
}

/// Symbols that a runtime keeps, and may still improve.
pub(crate) trait Symbolizer: Debug + Send + Sync {
    /// The name that a frame has for now. If that changes, so does its binary's revision.
    fn symbolize(&self, address: LinkAddress) -> Option<Arc<str>>;
}

/// Reads the symbols that processes write at any time, or never, such as perf maps.
pub(crate) trait LateSymbols: Send + Sync {
    /// Returns once all that has been written so far is read, or after a few seconds.
    fn catch_up(&self);

    /// How often a [`Symbolizer`] has changed names that it had given out.
    fn changes(&self) -> u64;
}
