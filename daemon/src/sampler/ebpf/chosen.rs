//! Tells the program to which processes sampling is limited.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{
        Array, MapData,
        lpm_trie::{Key, LpmTrie},
    },
};
use profd_ebpf::limit::{KEY_BYTES, MAX_KEYS, NO_LIMIT, Subject};

use super::load::take_map;
use crate::sampler::limit::{CgroupPath, Executable, Limit, Pattern, Unit};

// A unit has two keys, and so has an executable with its link's target.
const _: () = assert!(2 * Limit::MAX_CHOICES <= MAX_KEYS as usize);

pub(super) struct Chosen {
    pub limit: Limit,
    trie: LpmTrie<MapData, [u8; KEY_BYTES], u8>,
    /// Those in the trie.
    keys: BTreeSet<Vec<u8>>,
    /// The number of the limit in force. A new one voids the program's verdicts.
    in_force: Array<MapData, u64>,
    last_number: u64,
}

impl Chosen {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        let (trie, in_force) = (take_map(ebpf, "CHOSEN")?, take_map(ebpf, "LIMIT")?);
        Ok(Self {
            limit: Limit::default(),
            trie,
            keys: BTreeSet::new(),
            in_force,
            last_number: NO_LIMIT,
        })
    }

    /// In this order, a process that both limits choose misses no tick.
    pub(super) fn set(&mut self, limit: Limit) -> Result<()> {
        let wanted = keys(&limit);
        if wanted.is_empty() {
            self.in_force.set(0, NO_LIMIT, 0)?;
        }
        for key in &wanted - &self.keys {
            self.trie.insert(&for_trie(&key)?, 0, 0)?;
            self.keys.insert(key);
        }
        for key in &self.keys - &wanted {
            self.trie.remove(&for_trie(&key)?)?;
            self.keys.remove(&key);
        }
        if !wanted.is_empty() {
            self.last_number += 1;
            self.in_force.set(0, self.last_number, 0)?;
        }
        self.limit = limit;
        Ok(())
    }
}

fn keys(limit: &Limit) -> BTreeSet<Vec<u8>> {
    let key = |subject: Subject, escape: &str, pattern: &Pattern| {
        let end = if pattern.is_path() { "/" } else { "\0" };
        let end = if pattern.is_prefix { "" } else { end };
        [&[subject as u8], escape.as_bytes(), pattern.text.as_bytes(), end.as_bytes()].concat()
    };
    // systemd puts `_` before a name that could be taken for a controller's file: `_cpu.service`.
    let units = (limit.units.iter())
        .flat_map(|Unit(name)| ["", "_"].map(|escape| key(Subject::CgroupName, escape, name)));
    let cgroups = limit.cgroups.iter().map(|CgroupPath(path)| key(Subject::CgroupPath, "", path));
    let executables = limit.executables.iter().map(|Executable(it)| {
        key(if it.is_path() { Subject::ExecutablePath } else { Subject::ExecutableName }, "", it)
    });
    units.chain(cgroups).chain(executables).collect()
}

fn for_trie(key: &[u8]) -> Result<Key<[u8; KEY_BYTES]>> {
    let mut padded = [0; KEY_BYTES];
    padded.get_mut(..key.len()).context("a choice is too long")?.copy_from_slice(key);
    Ok(Key::new(u32::try_from(8 * key.len())?, padded))
}
