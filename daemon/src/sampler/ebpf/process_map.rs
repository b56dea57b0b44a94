//! An eBPF hash map by pid, which only the daemon writes, and in which it makes room itself.
//!
//! An LRU map would not do. On Linux 6.1 each CPU that inserts keeps 128 free entries for itself,
//! so with many CPUs it evicts while it is nearly empty.

use anyhow::Result;
use aya::{
    Ebpf,
    maps::{HashMap as KernelHashMap, MapData},
};
use foldhash::HashMap;

use super::load::take_map;
use crate::sampler::Pid;

pub(super) struct ProcessMap<const VALUE_BYTES: usize> {
    map: KernelHashMap<MapData, Pid, [u8; VALUE_BYTES]>,
    capacity: usize,
    /// For each entry, the number of the write that made it.
    written: HashMap<Pid, u64>,
    writes: u64,
}

impl<const VALUE_BYTES: usize> ProcessMap<VALUE_BYTES> {
    pub(super) fn take(ebpf: &mut Ebpf, name: &str, capacity: u32) -> Result<Self> {
        let map = take_map(ebpf, name)?;
        Ok(Self { map, capacity: capacity as usize, written: HashMap::default(), writes: 0 })
    }

    pub(super) fn contains(&self, pid: Pid) -> bool {
        self.written.contains_key(&pid)
    }

    pub(super) fn get(&self, pid: Pid) -> Option<[u8; VALUE_BYTES]> {
        self.contains(pid).then(|| self.map.get(&pid, 0).ok())?
    }

    /// If it is full, the entry that was written longest ago goes. A failure leaves `pid` with none.
    pub(super) fn insert(&mut self, pid: Pid, value: &[u8; VALUE_BYTES]) -> Result<()> {
        if self.written.len() >= self.capacity
            && !self.contains(pid)
            && let Some((&oldest, _)) = self.written.iter().min_by_key(|&(_, write)| write)
        {
            self.remove(oldest);
        }
        self.writes += 1;
        self.written.insert(pid, self.writes);
        Ok(self.map.insert(pid, value, 0).inspect_err(|_| self.remove(pid))?)
    }

    /// Makes no system call for a process without an entry.
    pub(super) fn remove(&mut self, pid: Pid) {
        if self.written.remove(&pid).is_some() {
            // It fails only if there was no entry.
            self.map.remove(&pid).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use aya::EbpfLoader;
    use profd_ebpf::rules::{MAX_PROCESSES, ProcessEntry};

    use super::*;

    #[test]
    fn a_full_map_gives_up_the_entry_that_was_written_longest_ago() {
        if !rustix::process::geteuid().is_root() {
            crate::testing::skip::<()>("eBPF maps need root");
            return;
        }
        let mut ebpf = EbpfLoader::new()
            .allow_unsupported_maps()
            .map_max_entries("RING", 1 << 16)
            .map_max_entries("SCRATCH", 1)
            .load(profd_ebpf::OBJECT)
            .unwrap();
        let mut processes = ProcessMap::take(&mut ebpf, "PROCESSES", MAX_PROCESSES).unwrap();
        for pid in (1..=MAX_PROCESSES).chain([1, MAX_PROCESSES + 1, MAX_PROCESSES + 2]) {
            processes.insert(pid, &[0; size_of::<ProcessEntry>()]).unwrap();
        }
        let mut kept: Vec<_> = processes.map.keys().map(Result::unwrap).collect();
        kept.sort_unstable();
        assert!(kept.into_iter().eq([1].into_iter().chain(4..=MAX_PROCESSES + 2)));
    }
}
