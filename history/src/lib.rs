//! The store on the host: closed windows with their symbols, on disk or in memory.
//!
//! The sampling thread leaves a [`Window`] in an inbox. The writer's thread enters it in the current
//! segment's dictionary and saves both. A [`Snapshot`] sees it at each of those stages, exactly once.
//! `docs/internals/history-format.md` has the format.

mod chunk;
mod compaction;
mod counts;
mod cursor;
mod database;
mod delta;
mod dictionary;
mod directory;
mod disk;
mod handle;
mod header;
mod interner;
mod late;
mod missing;
mod repair;
mod resymbolize;
mod rows;
mod scan;
mod segment;
mod selection;
mod snapshot;
mod stacks;
mod state;
#[cfg(test)]
mod tests;
mod times;
mod window;
mod writer;

pub use cursor::{Cursor, Next, Settled};
pub use disk::Reporter;
pub use handle::History;
pub use interner::HostLabels;
pub use late::LateSource;
pub use scan::HistoryScan;
pub use snapshot::{Awaited, Budget, Snapshot};
pub use state::{Limits, Storage};
pub use window::{
    Cause, Lack, Module, Node, Occurrence, OneFunction, Quality, Row, Samples, SymbolTable,
    Symbols, Task, Window,
};
pub use writer::{Now, Writer};
