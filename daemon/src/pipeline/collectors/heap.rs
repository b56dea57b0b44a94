//! The collector of allocations, which also keeps those that may still be live.

use std::time::Duration;

use foldhash::HashMap;
use profd_ebpf::memory::{Block, SampledBlock};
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
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(in crate::pipeline) struct HeapCollector {
    /// What a runtime states has the time 0, and so replaces what it stated before.
    blocks: HashMap<SampledBlock, Live>,
    frames: usize,
    checked: Timestamp,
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
            let block = SampledBlock { block, time: sample.time.0 };
            self.keep(block, Live { sample, bytes, is_stated: false, freed: None }, aggregator);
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
        let block = SampledBlock { block: bucket, time: 0 };
        self.keep(block, Live { sample, bytes: live, is_stated: true, freed: None }, aggregator);
    }

    fn keep(&mut self, block: SampledBlock, mut live: Live, aggregator: &mut Aggregator) {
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
    pub(super) fn drop_freed(
        &mut self,
        sources: &dyn MemorySources,
        aggregator: &Aggregator,
        drained: Timestamp,
    ) {
        let next_close = aggregator.deadlines_for(SampleType::Heap).fold(drained, Timestamp::min);
        self.checked = drained;
        self.blocks.retain(|&block, live| {
            if !live.is_stated && live.freed.is_none() {
                live.freed = sources.freed(block);
            }
            live.freed.is_none_or(|it| it >= next_close)
        });
        self.frames = self.blocks.values().map(frames).sum();
    }

    pub(in crate::pipeline) fn live(&self) -> impl Iterator<Item = &Live> + Clone {
        self.blocks.values()
    }

    /// Whether it is time to drop what was freed, as it is when a recording's live heap is about to be taken.
    pub(super) fn is_due(&self, aggregator: &Aggregator, drained: Timestamp) -> bool {
        self.checked + CHECK_INTERVAL <= drained
            || aggregator.deadlines_for(SampleType::Heap).any(|deadline| deadline <= drained)
    }
}
