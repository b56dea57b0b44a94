//! The blocked time of waits that are still going on. It is held back, since its row depends on the waker.

use foldhash::HashMap;

use super::Row;
use crate::{clock::Timestamp, sampler::WaitId};

/// The part of one wait that lies in a window.
#[derive(Clone, Copy, Debug)]
pub(super) struct WaitPart {
    pub row: Row,
    pub start: Timestamp,
    /// The nanoseconds that the wait has lasted by the end of this part.
    pub length: u64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct OpenWaits(HashMap<WaitId, WaitPart>);

impl OpenWaits {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn contains(&self, id: WaitId) -> bool {
        self.0.contains_key(&id)
    }

    /// Gives back the wait's earlier part if that has another stack, and so cannot be extended.
    pub(super) fn hold(&mut self, id: WaitId, part: WaitPart) -> Option<WaitPart> {
        match self.0.get_mut(&id) {
            Some(held) if held.row.key() == part.row.key() => {
                held.row.weight += part.row.weight;
                held.length = part.length;
                None
            }
            _ => self.0.insert(id, part),
        }
    }

    pub(super) fn take(&mut self, id: WaitId) -> Option<WaitPart> {
        self.0.remove(&id)
    }

    pub(super) fn into_parts(self) -> impl Iterator<Item = WaitPart> {
        self.0.into_values()
    }
}
