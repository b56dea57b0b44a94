//! Symbols that nobody announces. A process may write them at any time, or never, so they are not
//! waited for, only looked for just before an answer needs them.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use parking_lot::Mutex;

/// Gives modules the symbols that only their processes' files have.
pub trait LateSource: Send + Sync {
    /// Returns once all that has been written so far is read, or after a few seconds.
    fn catch_up(&self);

    /// How often symbols that had been shown have changed.
    fn symbol_changes(&self) -> u64;
}

#[derive(Default)]
pub(crate) struct LateSymbols {
    pub sources: Mutex<Vec<Arc<dyn LateSource>>>,
    /// The changes that the dictionaries have.
    taken: AtomicU64,
}

impl LateSymbols {
    pub(crate) fn catch_up(&self) {
        let sources = self.sources.lock().clone();
        for source in &sources {
            source.catch_up();
        }
    }

    pub(crate) fn symbol_changes(&self) -> u64 {
        self.sources.lock().iter().map(|source| source.symbol_changes()).sum()
    }

    pub(crate) fn taken(&self) -> u64 {
        self.taken.load(SeqCst)
    }

    pub(crate) fn note_taken(&self, symbol_changes: u64) {
        self.taken.store(symbol_changes, SeqCst);
    }
}
