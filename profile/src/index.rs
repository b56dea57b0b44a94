//! A hash index over entries that are stored elsewhere, in flat arrays.

use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;
use hashbrown::{HashTable, hash_table::Entry};
use indexmap::{IndexMap, IndexSet};

pub(crate) type Set<T> = IndexSet<T, RandomState>;
pub(crate) type Map<K, V> = IndexMap<K, V, RandomState>;

pub(crate) fn narrow(index: usize) -> u32 {
    u32::try_from(index).expect("memory runs out before a table has 2^32 entries")
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Index {
    /// Each position with its entry's hash, so that growing reads no entry.
    table: HashTable<(u32, u32)>,
    hasher: RandomState,
}

fn widen(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl Index {
    /// The position of the entry that `is_at` finds equal to `key`. If there is none, the caller has
    /// to store the entry at `next`.
    pub(crate) fn find_or_add(
        &mut self,
        key: impl Hash,
        next: usize,
        is_at: impl Fn(usize) -> bool,
    ) -> Option<u32> {
        let hash = (self.hasher.hash_one(key) >> 32) as u32;
        let is_equal = |&(position, other): &(u32, u32)| other == hash && is_at(position as usize);
        match self.table.entry(widen(hash), is_equal, |entry| widen(entry.1)) {
            Entry::Occupied(known) => Some(known.get().0),
            Entry::Vacant(vacant) => {
                vacant.insert((narrow(next), hash));
                None
            }
        }
    }
}
