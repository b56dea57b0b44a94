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
    /// Whether chunks have had to make room.
    pub is_full: bool,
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
            self.is_full = true;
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

#[cfg(test)]
mod tests {
    use foldhash::HashMap;
    use profd_ebpf::rules::find_rule;
    use profd_unwind::Rule;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
    use zerocopy::IntoBytes;

    use super::*;

    const CHUNKS: u32 = 48;

    struct Maps {
        words: Vec<u64>,
        chunks: HashMap<u64, Chunk>,
    }

    impl PoolMaps for Maps {
        fn write_block(&mut self, index: u32, block: &Block) -> bool {
            self.words.as_chunks_mut().0[index as usize] = *block;
            true
        }

        fn publish(&mut self, key: u64, chunk: Chunk) {
            self.chunks.insert(key, chunk);
        }

        fn withdraw(&mut self, key: u64) {
            self.chunks.remove(&key);
        }
    }

    /// A table's words, with a rule of its own for every `stride` bytes.
    fn table(stride: u32) -> Vec<u64> {
        let starts: Vec<u32> = (0..CHUNKS * CHUNK_BYTES).step_by(stride as usize).collect();
        let mut words = vec![(starts.len() as u64) << 32 | u64::from(Table::VERSION), 0];
        words.extend(starts.iter().map(|&start| u64::from(stride) << 32 | u64::from(start)));
        let rules_end = words.len();
        words.resize(rules_end + starts.len().div_ceil(2), 0);
        starts.write_to_prefix(words[rules_end..].as_mut_bytes()).unwrap();
        words
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_kernel_finds_the_tables_own_rule_or_none_as_the_pool_wraps(
            loads in vec((0..3_u32, 0..CHUNKS * CHUNK_BYTES), 300),
        ) {
            let words = [1, 3, 1001].map(table);
            let tables = words.each_ref().map(|words| Table::parse(words.as_bytes()).unwrap());
            let mut maps = Maps { words: vec![0; POOL_BLOCKS as usize * BLOCK_WORDS], chunks: HashMap::default() };
            let mut pool = Pool::default();
            let find = |maps: &Maps, id, offset| -> Option<Option<Rule>> {
                let chunk = *maps.chunks.get(&chunk_key(id, offset))?;
                Some(find_rule(chunk, id, offset, |index| maps.words.get(index as usize).copied()))
            };
            let mut evictions = 0;
            for (done, &(id, offset)) in loads.iter().enumerate() {
                pool.load(&mut maps, tables[id as usize], id, offset);
                prop_assert!(find(&maps, id, offset).is_some());
                for &(id, offset) in &loads[..=done] {
                    let expected = tables[id as usize].rule_at(LinkAddress(offset.into()));
                    match find(&maps, id, offset) {
                        Some(rule) => prop_assert_eq!(rule, Some(expected)),
                        None => evictions += 1,
                    }
                }
            }
            prop_assert!(evictions > 0);
        }
    }
}
