//! The functions that the source code defines. An alias is not among them, and a function that was
//! folded into another is, with the other's address or with none.

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::quality::FixedState;

#[derive(Hash)]
enum Definition {
    At(u64),
    /// Its code was discarded, folded or inlined.
    Unknown,
    /// The compiler made no code of its own for it, and does not say that it was inlined.
    Nowhere,
}

#[derive(Default)]
pub(crate) struct Definitions {
    /// Hashes of a name and a [`Definition`]. A collision could only show an alias beside its function.
    hashes: HashSet<u64>,
    described: HashSet<u64>,
}

impl Definitions {
    /// Whether a function starts at `address` whose unit lists every function that it defines.
    pub(crate) fn describes(&self, address: u64) -> bool {
        self.described.contains(&address)
    }

    pub(crate) fn may_lie_at(&self, name: &[u8], address: u64) -> bool {
        [Definition::At(address), Definition::Unknown, Definition::Nowhere]
            .iter()
            .any(|it| self.has(name, it))
    }

    pub(crate) fn has_lost_its_code(&self, name: &[u8]) -> bool {
        self.has(name, &Definition::Nowhere)
    }

    pub(super) fn add(&mut self, name: &[u8], starts: impl Iterator<Item = u64>, first_line: u32) {
        for start in starts {
            self.hashes.insert(hash(name, &Definition::At(start)));
            // Assemblers list aliases too, and LLVM's line tables leave functions out. Neither
            // gives a function's first line.
            if first_line != 0 {
                self.described.insert(start);
            }
        }
    }

    pub(super) fn add_unplaced(&mut self, name: &[u8]) {
        self.hashes.insert(hash(name, &Definition::Unknown));
    }

    pub(super) fn add_without_code(&mut self, name: &[u8]) {
        self.hashes.insert(hash(name, &Definition::Nowhere));
    }

    fn has(&self, name: &[u8], place: &Definition) -> bool {
        self.hashes.contains(&hash(name, place))
    }
}

fn hash(name: &[u8], place: &Definition) -> u64 {
    FixedState::default().hash_one((name, place))
}
