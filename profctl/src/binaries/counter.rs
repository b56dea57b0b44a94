//! Counts addresses by the named range that holds them, at a few memory accesses for each.

use std::ops::Range;

use foldhash::HashMap;

/// Addresses are looked up this many at a time, so that their cache misses overlap.
const BATCH: usize = 128;

/// A run of addresses with one name, which ends where the next starts.
struct Piece {
    start: u64,
    count: u64,
}

pub(super) struct Counter<'a> {
    /// Ascending, from 0.
    pieces: Vec<Piece>,
    names: Vec<Option<&'a str>>,
    /// The piece in which each of some equally wide buckets starts, to shorten the search.
    buckets: Vec<usize>,
    bucket_shift: u32,
    lowest: u64,
    waiting: Vec<u64>,
}

impl<'a> Counter<'a> {
    /// The ranges are ascending and do not overlap.
    pub(super) fn new(ranges: impl Iterator<Item = (Range<u64>, &'a str)>) -> Self {
        let mut cuts = vec![(0, None)];
        for (range, name) in ranges {
            cuts.pop_if(|(start, _)| *start == range.start);
            if cuts.last().is_none_or(|(_, last)| *last != Some(name)) {
                cuts.push((range.start, Some(name)));
            }
            cuts.push((range.end, None));
        }
        let (pieces, names): (Vec<_>, Vec<_>) =
            cuts.into_iter().map(|(start, name)| (Piece { start, count: 0 }, name)).unzip();
        let last = pieces.len() - 1;
        let lowest = pieces.get(1).map_or(0, |piece| piece.start);
        let width = pieces[last].start - lowest;
        let bucket_shift = (width / pieces.len() as u64).max(1).ilog2();
        let mut piece = 0;
        let piece_at = |bucket: u64| {
            while piece < last && pieces[piece + 1].start <= lowest + (bucket << bucket_shift) {
                piece += 1;
            }
            piece
        };
        let buckets = (0..=width >> bucket_shift).map(piece_at).chain([last]).collect();
        Self { pieces, names, buckets, bucket_shift, lowest, waiting: Vec::with_capacity(BATCH) }
    }

    #[inline]
    pub(super) fn add(&mut self, address: u64) {
        self.waiting.push(address);
        if self.waiting.len() == BATCH {
            self.count_waiting();
        }
    }

    /// The names that were hit. `None` stands for the addresses outside every range.
    pub(super) fn finish(mut self) -> HashMap<Option<&'a str>, u64> {
        self.count_waiting();
        let mut counts = HashMap::default();
        for (name, piece) in self.names.iter().zip(self.pieces).filter(|(_, it)| it.count > 0) {
            *counts.entry(*name).or_default() += piece.count;
        }
        counts
    }

    fn count_waiting(&mut self) {
        let mut bounds = [(0, 0); BATCH];
        for (bounds, &address) in bounds.iter_mut().zip(&self.waiting) {
            *bounds = self.bounds(address);
        }
        // The search has branches that cannot be predicted, and would meet its misses one by one.
        for &(first, last) in &bounds {
            std::hint::black_box(self.pieces[first].start ^ self.pieces[last].start);
        }
        for (&(first, last), address) in bounds.iter().zip(self.waiting.drain(..)) {
            let passed = self.pieces[first + 1..=last].partition_point(|it| it.start <= address);
            self.pieces[first + passed].count += 1;
        }
    }

    /// The first and the last piece that may hold `address`.
    fn bounds(&self, address: u64) -> (usize, usize) {
        let Some(offset) = address.checked_sub(self.lowest) else { return (0, 0) };
        let bucket = usize::try_from(offset >> self.bucket_shift).unwrap_or(usize::MAX);
        match self.buckets.get(bucket..) {
            Some(&[first, last, ..]) => (first, last),
            _ => (self.pieces.len() - 1, self.pieces.len() - 1),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(49), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_a_linear_search(
            steps in vec((prop_oneof![0_u64..3, 0_u64..1 << 60], 1_u64..40, "[ab]"), 0..12),
        ) {
            let mut end = 0;
            let ranges = steps.iter().map(|(gap, size, name)| {
                end += gap + size;
                (end - size..end, name.as_str())
            });
            let ranges: Vec<_> = ranges.collect();
            let (mut counter, mut expected) = (Counter::new(ranges.iter().cloned()), HashMap::default());
            let near = ranges.iter().flat_map(|(range, _)| range.start.saturating_sub(2)..range.end + 2);
            for address in near.chain([0, 1 << 59, u64::MAX]) {
                counter.add(address);
                let name = ranges.iter().find(|(range, _)| range.contains(&address)).map(|it| it.1);
                *expected.entry(name).or_default() += 1;
            }
            prop_assert_eq!(counter.finish(), expected);
        }
    }
}
