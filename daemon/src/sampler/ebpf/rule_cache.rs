//! Fills the kernel's cache of mappings and rules.
//!
//! A failed write is no error: the next sample misses, and the daemon finishes its stack.

use anyhow::Result;
use aya::{
    Ebpf,
    maps::{Array, HashMap as KernelHashMap, MapData},
};
use foldhash::HashMap;
use profd_ebpf::{
    records,
    rules::{
        CHUNK_BYTES, Chunk, FRAME_POINTERS, INFERRED_RULES, INTERPRETER_JIT, MANAGED, MAX_MAPPINGS,
        MAX_PROCESSES, MAY_INTERPRET, Mapping, NO_TABLE, ProcessEntry,
    },
};
use profd_runtimes::{
    Unwinder, context::ContextSource, interpreter::JitUnwinder, interpreter_symbols,
};
use profd_symbols::{BuildKey, ModuleInfo};
use profd_unwind::{LinkAddress, Table};
use zerocopy::{FromZeros, transmute};

use super::{
    inferred::InferredRules,
    load::take_map,
    pool::{Block, Pool, PoolMaps},
    process_map::ProcessMap,
};
use crate::sampler::{Code, Incarnation, Pid, Rules};

/// A table up to this size, an eighth of the pool, is loaded whole at its first miss.
const SMALL_TABLE_ROWS: usize = 50_000;
const SMALL_TABLE_BYTES: u32 = 4 << 20;
/// Otherwise a miss loads this much while there is room, since hot code lies near hot code.
const NEIGHBOURHOOD_BYTES: u32 = 4 * CHUNK_BYTES;
/// Beyond this many tables, all get new numbers, and their rules are loaded again as needed.
const MAX_TABLES: usize = 16_384;

struct Maps {
    pool: Array<MapData, Block>,
    chunks: KernelHashMap<MapData, u64, [u32; 2]>,
}

pub(super) struct RuleCache {
    maps: Maps,
    processes: ProcessMap<{ size_of::<ProcessEntry>() }>,
    pool: Pool,
    pub inferred: InferredRules,
    table_ids: HashMap<BuildKey, u32>,
    last_table_id: u32,
    last_generation: u32,
}

impl RuleCache {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            maps: Maps { pool: take_map(ebpf, "POOL")?, chunks: take_map(ebpf, "CHUNKS")? },
            processes: ProcessMap::take(ebpf, "PROCESSES", MAX_PROCESSES)?,
            pool: Pool::default(),
            inferred: InferredRules::take(ebpf)?,
            table_ids: HashMap::default(),
            last_table_id: NO_TABLE,
            last_generation: 0,
        })
    }

    pub(super) fn load_rules(&mut self, module: &ModuleInfo, address: LinkAddress) {
        let table = module.unwind_table();
        let Some(offset) = table_offset(table, address) else { return };
        let id = self.table_id(module);
        if self.pool.is_full {
            self.pool.load(&mut self.maps, table, id, offset);
        } else if !self.pool.holds(id, offset) {
            let first = offset - offset % NEIGHBOURHOOD_BYTES;
            for offset in (first..=first + (NEIGHBOURHOOD_BYTES - 1)).step_by(CHUNK_BYTES as usize)
            {
                self.pool.load(&mut self.maps, table, id, offset);
            }
        }
    }

    pub(super) fn load_mappings(
        &mut self,
        pid: Pid,
        incarnation: Incarnation,
        code: &[Code],
        unwinder: Option<&Unwinder>,
        (jit, context): (JitUnwinder, ContextSource),
    ) {
        let mut entry = ProcessEntry { context, jit, ..ProcessEntry::new_zeroed() };
        for (slot, code) in entry.mappings.iter_mut().zip(code) {
            *slot = self.mapping(code);
            entry.count += 1;
        }
        if let Some(unwinder) = unwinder {
            entry.unwinder = *unwinder;
        }
        entry.mappings[..code.len().min(MAX_MAPPINGS)].sort_by_key(|mapping| mapping.start);
        self.last_generation = self.last_generation.wrapping_add(1);
        entry.generation = self.last_generation;
        let Incarnation { start_time, exec_count } = incarnation;
        entry.incarnation = records::Incarnation { start_time, exec_count };
        self.processes.insert(pid, &transmute!(entry)).ok();
    }

    pub(super) fn unload_mappings(&mut self, pid: Pid) {
        self.processes.remove(pid);
    }

    /// The part of `code` that its table covers. The rest misses, and is found to have no rule.
    fn mapping(&mut self, code: &Code) -> Mapping {
        let (start, length) = (code.range.start.0, code.range.end.0 - code.range.start.0);
        let (module, first) = match code.rules {
            Rules::Of(module, first) if !module.unwind_table().is_empty() => (module, first),
            Rules::FramePointers => {
                return Mapping { start, length, table: FRAME_POINTERS, offset: 0 };
            }
            Rules::Inferred => return Mapping { start, length, table: INFERRED_RULES, offset: 0 },
            Rules::Managed => return Mapping { start, length, table: MANAGED, offset: 0 },
            Rules::InterpreterJit => {
                return Mapping { start, length, table: INTERPRETER_JIT, offset: 0 };
            }
            _ => return Mapping { start, length, table: NO_TABLE, offset: 0 },
        };
        let table = module.unwind_table();
        let covered = table.addresses();
        let skipped = covered.start.0.saturating_sub(first.0).min(length);
        let first = LinkAddress(first.0.saturating_add(skipped));
        Mapping {
            start: start + skipped,
            length: (length - skipped).min(covered.end.0.saturating_sub(first.0)),
            table: self.table_id(module),
            offset: table_offset(table, first).unwrap_or_default(),
        }
    }

    fn table_id(&mut self, module: &ModuleInfo) -> u32 {
        if let Some(&id) = self.table_ids.get(&module.key()) {
            return id;
        }
        if self.table_ids.len() >= MAX_TABLES {
            self.table_ids.clear();
        }
        self.last_table_id = self.last_table_id % (MANAGED - 1) + 1;
        let interprets = module
            .marker_symbols()
            .iter()
            .any(|it| interpreter_symbols().any(|name| name == it.name()));
        let mark = if interprets { MAY_INTERPRET } else { 0 };
        let (id, table) = (self.last_table_id | mark, module.unwind_table());
        self.table_ids.insert(module.key(), id);
        let bytes = table_offset(table, table.addresses().end).unwrap_or(u32::MAX);
        if table.len() <= SMALL_TABLE_ROWS && bytes <= SMALL_TABLE_BYTES {
            for offset in (0..bytes).step_by(CHUNK_BYTES as usize) {
                self.pool.load(&mut self.maps, table, id, offset);
            }
        }
        id
    }
}

fn table_offset(table: Table, address: LinkAddress) -> Option<u32> {
    address.0.checked_sub(table.addresses().start.0)?.try_into().ok()
}

impl PoolMaps for Maps {
    fn write_block(&mut self, index: u32, block: &Block) -> bool {
        self.pool.set(index, block, 0).is_ok()
    }

    fn publish(&mut self, key: u64, chunk: Chunk) {
        let value: [u32; 2] = transmute!(chunk);
        self.chunks.insert(key, value, 0).ok();
    }

    fn withdraw(&mut self, key: u64) {
        self.chunks.remove(&key).ok();
    }
}
