//! Lays chunks of rules out in the kernel's fixed pool, and decides which make room.
//!
//! The pool is written round and round, so the oldest chunk goes first. If it is still wanted,
//! one miss brings it back.

use std::collections::VecDeque;

use foldhash::HashSet;
use profd_ebpf::rules::{BLOCK_WORDS, CHUNK_BYTES, Chunk, MAX_CHUNKS, POOL_BLOCKS, chunk_key};
use profd_unwind::{LinkAddress, Table};

pub(super) type Block = [u64; BLOCK_WORDS];

/// The maps `POOL` and `CHUNKS`.
pub(super) trait PoolMaps {
    fn write_block(&mut self, index: u32, block: &Block) -> bool;
    fn publish(&mut self, key: u64, chunk: Chunk);
    fn withdraw(&mut self, key: u64);
}

#[derive(Default)]
pub(super) struct Pool {
    /// Each chunk's key and first block, oldest first.
    order: VecDeque<(u64, u32)>,
    resident: HashSet<u64>,
    next_block: u32,
}

impl Pool {
    pub(super) fn holds(&self, table_id: u32, offset: u32) -> bool {
        self.resident.contains(&chunk_key(table_id, offset))
    }

    /// Loads the chunk that covers `offset`, unless it is there already.
    pub(super) fn load(
        &mut self,
        maps: &mut impl PoolMaps,
        table: Table,
        table_id: u32,
        offset: u32,
    ) {
        if self.holds(table_id, offset) {
            return;
        }
        let key = chunk_key(table_id, offset);
        let (rows, words) = encode(table, key, offset - offset % CHUNK_BYTES);
        let (blocks, _) = words.as_chunks();
        let Ok(count) = u32::try_from(blocks.len()) else { return };
        let first = self.make_room(maps, count);
        if (first..).zip(blocks).all(|(index, block)| maps.write_block(index, block)) {
            let first_word = first * BLOCK_WORDS_U32;
            maps.publish(key, Chunk { first_word, rows });
            self.order.push_back((key, first));
            self.resident.insert(key);
        }
    }

    fn make_room(&mut self, maps: &mut impl PoolMaps, blocks: u32) -> u32 {
        let passed_over = if self.next_block + blocks > POOL_BLOCKS {
            std::mem::take(&mut self.next_block)..POOL_BLOCKS
        } else {
            0..0
        };
        let taken = self.next_block..self.next_block + blocks;
        while let Some(&(key, first)) = self.order.front()
            && (passed_over.contains(&first)
                || taken.contains(&first)
                || self.order.len() >= MAX_CHUNKS as usize)
        {
            maps.withdraw(key);
            self.order.pop_front();
            self.resident.remove(&key);
        }
        self.next_block = taken.end;
        taken.start
    }
}

#[allow(clippy::cast_possible_truncation, reason = "a small constant")]
const BLOCK_WORDS_U32: u32 = BLOCK_WORDS as u32;

/// A chunk's number of rows, and its words in whole blocks.
fn encode(table: Table, key: u64, offset: u32) -> (u32, Vec<u64>) {
    let start = table.addresses().start.0.saturating_add(offset.into());
    let range = LinkAddress(start)..LinkAddress(start.saturating_add(CHUNK_BYTES.into()));
    let rows: Vec<_> = table.rows(range).collect();
    let starts = rows.chunks(4).map(|four| {
        four.iter().rev().fold(0, |word, (address, _)| word << 16 | (address.0 - start))
    });
    let mut words = vec![key];
    words.extend(starts.chain(rows.iter().map(|(_, rule)| rule.bits())));
    words.resize(words.len().next_multiple_of(BLOCK_WORDS), 0);
    (rows.len().try_into().unwrap_or(CHUNK_BYTES), words)
}
