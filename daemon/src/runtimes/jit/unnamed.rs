//! Counts samples as named once the last of their frames is, which may be long after they were taken.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use foldhash::HashMap;

/// Past this many frame numbers, a sample waits only for its innermost unnamed frame.
const MAX_NUMBERS: usize = 1 << 16;
/// What a list takes besides its numbers, and a map of lists.
const OVERHEAD_BYTES: usize = 128;

#[derive(Debug, Default)]
pub(super) struct UnnamedSamples {
    /// By the frame that they wait for first, the samples that have the same further ones.
    waiting: HashMap<u32, HashMap<Box<[u32]>, u64>>,
    lists: usize,
    numbers: usize,
    named: Arc<AtomicU64>,
}

impl UnnamedSamples {
    /// Those that are no longer waiting are added to `named`.
    pub(super) fn new(named: Arc<AtomicU64>) -> Self {
        Self { named, ..Self::default() }
    }

    pub(super) fn bytes(&self) -> usize {
        self.lists * OVERHEAD_BYTES + self.numbers * size_of::<u32>()
    }

    /// This many `samples` lack the names of these `frames`, innermost first.
    pub(super) fn add(&mut self, frames: &[u32], samples: u64) {
        let Some((&first, mut rest)) = frames.split_first() else {
            self.named.fetch_add(samples, Relaxed);
            return;
        };
        let lists = self.waiting.entry(first).or_default();
        if self.numbers >= MAX_NUMBERS && !lists.contains_key(rest) {
            rest = &[];
        }
        if let Some(count) = lists.get_mut(rest) {
            *count += samples;
        } else {
            lists.insert(rest.into(), samples);
            (self.lists, self.numbers) = (self.lists + 1, self.numbers + rest.len());
        }
    }

    /// `frame` has got a name.
    pub(super) fn name(&mut self, frame: u32, is_named: impl Fn(u32) -> bool) {
        for (rest, samples) in self.waiting.remove(&frame).unwrap_or_default() {
            (self.lists, self.numbers) = (self.lists - 1, self.numbers - rest.len());
            let unnamed: Vec<_> = rest.iter().copied().filter(|&it| !is_named(it)).collect();
            self.add(&unnamed, samples);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_is_named_with_the_last_of_its_frames_in_any_order() {
        let counter = Arc::<AtomicU64>::default();
        let mut samples = UnnamedSamples::new(counter.clone());
        for (frames, count) in [(&[1, 2][..], 1), (&[2, 1], 10), (&[1], 100), (&[1, 3, 2], 1000)] {
            samples.add(frames, count);
        }
        let counts = [1, 2, 3].map(|frame| {
            samples.name(frame, |it| it <= frame);
            counter.load(Relaxed)
        });
        assert_eq!((counts, samples.bytes()), ([100, 111, 1111], 0));
    }
}
