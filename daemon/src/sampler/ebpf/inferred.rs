//! Fills the kernel's cache of rules for generated code. The oldest entry makes room.

use std::collections::VecDeque;

use anyhow::Result;
use aya::{
    Ebpf,
    maps::{HashMap as KernelHashMap, MapData},
};
use foldhash::HashMap;
use profd_ebpf::inferred::{self, Entry, Key, MAX_ENTRIES, PIECE_WORDS};
use profd_unwind::Inference;
use zerocopy::{FromZeros, IntoBytes, transmute};

use super::load::take_map;
use crate::sampler::Pid;

type KeyBytes = [u8; size_of::<Key>()];
type EntryBytes = [u8; size_of::<Entry>()];

pub(super) struct InferredRules {
    map: KernelHashMap<MapData, KeyBytes, EntryBytes>,
    /// Those of the entries in the map.
    fingerprints: HashMap<Key, u64>,
    by_age: VecDeque<Key>,
}

impl InferredRules {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        let map = take_map(ebpf, "INFERRED")?;
        Ok(Self { map, fingerprints: HashMap::default(), by_age: VecDeque::new() })
    }

    /// Where it fails, samples go on missing, and the daemon finishes their stacks.
    pub(super) fn load(&mut self, pid: Pid, inference: &Inference) {
        let key = Key::new(pid, inference.pc);
        let Some(entry) = entry(key, inference) else { return };
        match self.fingerprints.insert(key, entry.fingerprint) {
            Some(loaded) if loaded == entry.fingerprint => return,
            Some(_) => {}
            None => self.by_age.push_back(key),
        }
        if self.by_age.len() > MAX_ENTRIES as usize
            && let Some(oldest) = self.by_age.pop_front()
        {
            self.fingerprints.remove(&oldest);
            self.map.remove(&transmute!(oldest)).ok();
        }
        let (key, entry): (KeyBytes, EntryBytes) = (transmute!(key), transmute!(entry));
        self.map.insert(key, entry, 0).ok();
    }
}

/// `None` if the evidence is more than an entry can describe.
fn entry(key: Key, inference: &Inference) -> Option<Entry> {
    const LONGEST: usize = u8::MAX as usize;
    let fingerprint = inferred::fingerprint_of(&inference.rule);
    let mut entry = Entry { rule: inference.rule, fingerprint, ..Entry::new_zeroed() };
    let pieces = (inference.evidence.iter())
        .flat_map(|run| (run.address..).step_by(LONGEST).zip(run.bytes.chunks(LONGEST)));
    for (index, (address, bytes)) in pieces.enumerate() {
        let offset = address.wrapping_sub(key.address).cast_signed();
        *entry.offsets.get_mut(index)? = offset.try_into().ok()?;
        entry.lengths[index] = bytes.len().try_into().ok()?;
        let mut words = [0; PIECE_WORDS];
        words.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
        entry.fingerprint = inferred::add_piece(entry.fingerprint, &words);
    }
    (entry.lengths[0] > 0).then_some(entry)
}
