//! Memory that all processes share.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

pub(super) const MAX_BYTES: usize = 128 << 20;

/// A part of it, which is given back when this is dropped.
#[derive(Debug, Default)]
pub(super) struct Share {
    used_by_all: Arc<AtomicUsize>,
    bytes: usize,
}

impl Share {
    /// An empty share of the same memory.
    pub(super) fn another(&self) -> Self {
        Self { used_by_all: self.used_by_all.clone(), bytes: 0 }
    }

    /// Says whether there was room. Shrinking always succeeds.
    pub(super) fn resize(&mut self, bytes: usize) -> bool {
        let fits =
            |used: usize| Some(used - self.bytes + bytes).filter(|&new| new <= MAX_BYTES.max(used));
        let has_room = self.used_by_all.fetch_update(Relaxed, Relaxed, fits).is_ok();
        if has_room {
            self.bytes = bytes;
        }
        has_room
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_one_holds_another_cannot_have_until_it_is_dropped() {
        let mut first = Share::default();
        let mut second = first.another();
        assert!(first.resize(MAX_BYTES - 1) && second.resize(1) && !second.resize(2));
        drop(first);
        assert!(second.resize(MAX_BYTES));
    }
}
