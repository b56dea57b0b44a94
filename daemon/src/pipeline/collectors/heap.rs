//! The collector of allocations, which also keeps those that may still be live.

use foldhash::HashMap;
use profd_ebpf::memory::Block;
use profd_profile::SampleType;

use super::memory;
use crate::{
    clock::Timestamp,
    pipeline::{
        aggregator::Aggregator,
        sample::{Live, Resolved},
    },
    sampler::MemorySources,
};

/// About 100 MiB. Each block counts for a few besides its own.
const MAX_FRAMES: usize = 4 << 20;
const BLOCK_FRAMES: usize = 12;

#[derive(Default)]
pub(in crate::pipeline) struct HeapCollector {
    blocks: HashMap<Block, Live>,
    frames: usize,
}

fn frames(live: &Live) -> usize {
    BLOCK_FRAMES + live.sample.frames.len()
}

impl HeapCollector {
    /// A probe has sampled a block, or a Java object.
    pub(super) fn count(
        &mut self,
        sample: Resolved,
        bytes: u64,
        block: Option<Block>,
        aggregator: &mut Aggregator,
    ) {
        memory::count(&sample, bytes, aggregator);
        if let Some(block) = block {
            self.keep(block, Live { sample, bytes, is_stated: false }, aggregator);
        }
    }

    /// A runtime has stated what one of its stacks has `allocated` lately, and what it has `live`.
    pub(in crate::pipeline) fn count_stated(
        &mut self,
        sample: Resolved,
        bucket: Block,
        [allocated, live]: [u64; 2],
        aggregator: &mut Aggregator,
    ) {
        if allocated > 0 {
            memory::count(&sample, allocated, aggregator);
        }
        self.keep(bucket, Live { sample, bytes: live, is_stated: true }, aggregator);
    }

    fn keep(&mut self, block: Block, mut live: Live, aggregator: &mut Aggregator) {
        // Samples get their frames out of order.
        if self.blocks.get(&block).is_some_and(|later| later.sample.time > live.sample.time) {
            return;
        }
        self.frames -= self.blocks.remove(&block).as_ref().map_or(0, frames);
        if live.bytes == 0 || !(live.is_stated || aggregator.is_recording(SampleType::Heap)) {
            return;
        }
        if self.frames + frames(&live) > MAX_FRAMES {
            return aggregator.add_lost(SampleType::Heap, live.sample.time, 1);
        }
        (self.frames, live.sample.task.sample_type) =
            (self.frames + frames(&live), SampleType::Heap);
        self.blocks.insert(block, live);
    }

    /// Asking the kernel, unlike being told, can lose no `free`.
    pub(super) fn drop_freed(&mut self, sources: &dyn MemorySources) {
        self.blocks
            .retain(|&block, live| live.is_stated || sources.is_live(block, live.sample.time));
        self.frames = self.blocks.values().map(frames).sum();
    }

    pub(in crate::pipeline) fn live(&self) -> impl Iterator<Item = &Live> + Clone {
        self.blocks.values()
    }

    /// Whether a recording's live heap is about to be taken.
    pub(super) fn is_due(aggregator: &Aggregator, drained: Timestamp) -> bool {
        aggregator.deadlines_for(SampleType::Heap).any(|deadline| deadline <= drained)
    }
}
