//! The most recent closed windows, in memory.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
};

use crate::tally::Window;

/// One hour.
const MAX_WINDOWS: usize = 360;
const MAX_BYTES: usize = 64 << 20;

/// Clones share one history.
#[derive(Clone, Default)]
pub(crate) struct History(Arc<Mutex<VecDeque<Arc<Window>>>>);

impl History {
    pub(crate) fn add(&self, window: Window) {
        let mut windows = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        windows.push_back(Arc::new(window));
        let mut bytes: usize = windows.iter().map(|window| window.tally.bytes()).sum();
        while windows.len() > MAX_WINDOWS || (bytes > MAX_BYTES && windows.len() > 1) {
            bytes -= windows.pop_front().map_or(0, |oldest| oldest.tally.bytes());
        }
    }

    /// Oldest first.
    pub(crate) fn windows(&self) -> Vec<Arc<Window>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).iter().cloned().collect()
    }
}
