//! Uploads the process filter to the eBPF program.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{
        Array, MapData,
        lpm_trie::{Key, LpmTrie},
    },
};
use profd_ebpf::filter::{KEY_BYTES, MAX_KEYS, NO_FILTER, Subject};

use super::load::take_map;
use crate::sampler::filter::{CgroupPath, Executable, Pattern, ProcessFilter, Unit};

// A unit has two keys, and so has an executable with its link's target.
const _: () = assert!(2 * ProcessFilter::MAX_PATTERNS <= MAX_KEYS as usize);

pub(super) struct KernelFilter {
    pub filter: ProcessFilter,
    trie: LpmTrie<MapData, [u8; KEY_BYTES], u8>,
    /// Those in the trie.
    keys: BTreeSet<Vec<u8>>,
    /// The id of the filter in force. A new one invalidates the program's cached results.
    in_force: Array<MapData, u64>,
    last_id: u64,
}

impl KernelFilter {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        let (trie, in_force) = (take_map(ebpf, "FILTER_KEYS")?, take_map(ebpf, "FILTER_ID")?);
        Ok(Self {
            filter: ProcessFilter::default(),
            trie,
            keys: BTreeSet::new(),
            in_force,
            last_id: NO_FILTER,
        })
    }

    /// In this order, a process that both filters match misses no tick.
    pub(super) fn set(&mut self, filter: ProcessFilter) -> Result<()> {
        let wanted = keys(&filter);
        if wanted.is_empty() {
            self.in_force.set(0, NO_FILTER, 0)?;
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
            self.last_id += 1;
            self.in_force.set(0, self.last_id, 0)?;
        }
        self.filter = filter;
        Ok(())
    }
}

fn keys(filter: &ProcessFilter) -> BTreeSet<Vec<u8>> {
    let key = |subject: Subject, escape: &str, pattern: &Pattern| {
        let end = if pattern.is_path() { "/" } else { "\0" };
        let end = if pattern.is_prefix { "" } else { end };
        [&[subject as u8], escape.as_bytes(), pattern.text.as_bytes(), end.as_bytes()].concat()
    };
    // systemd puts `_` before a name that could be taken for a controller's file: `_cpu.service`.
    let units = (filter.units.iter())
        .flat_map(|Unit(name)| ["", "_"].map(|escape| key(Subject::CgroupName, escape, name)));
    let cgroups = filter.cgroups.iter().map(|CgroupPath(path)| key(Subject::CgroupPath, "", path));
    let executables = filter.executables.iter().map(|Executable(it)| {
        key(if it.is_path() { Subject::ExecutablePath } else { Subject::ExecutableName }, "", it)
    });
    units.chain(cgroups).chain(executables).collect()
}

fn for_trie(key: &[u8]) -> Result<Key<[u8; KEY_BYTES]>> {
    let mut padded = [0; KEY_BYTES];
    padded.get_mut(..key.len()).context("a pattern is too long")?.copy_from_slice(key);
    Ok(Key::new(u32::try_from(8 * key.len())?, padded))
}
