//! Brings in the names that nobody announces, just before an answer needs them.
//!
//! A process may write them at any time, or never. So they are not waited for, only looked for.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use super::History;
use crate::binaries::LateSymbols;

const POLL: Duration = Duration::from_millis(2);
/// How long an answer waits for the writer to take new names.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Late {
    source: OnceLock<Arc<dyn LateSymbols>>,
    /// The renamings that the dictionaries have.
    taken: AtomicU64,
}

impl Late {
    pub(super) fn renamings(&self) -> u64 {
        self.source.get().map_or(0, |source| source.changes())
    }

    pub(super) fn note_taken(&self, renamings: u64) {
        self.taken.store(renamings, SeqCst);
    }
}

impl History {
    pub(crate) fn consult(&self, source: Arc<dyn LateSymbols>) {
        self.shared.late.source.get_or_init(|| source);
    }

    /// Blocks until a reading would have the names that processes have written so far.
    pub(crate) fn catch_up(&self) {
        let late = &self.shared.late;
        let Some(source) = late.source.get() else { return };
        source.catch_up();
        let (wanted, deadline) = (late.renamings(), Instant::now() + PATIENCE);
        let is_behind = || late.taken.load(SeqCst) < wanted;
        if is_behind() {
            self.ring();
        }
        while is_behind() && Instant::now() < deadline {
            std::thread::sleep(POLL);
        }
    }
}
