//! Turns address ranges that may overlap into one value for each address.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

/// Ranges with values. The default value stands for "none".
#[derive(Default)]
pub(super) struct Spans<T>(Vec<(Range<u64>, T)>);

impl<T: Copy + Default + PartialEq> Spans<T> {
    pub(super) fn add(&mut self, range: Range<u64>, value: T) {
        match self.0.last_mut() {
            _ if range.is_empty() => {}
            Some((last, same)) if last.end == range.start && *same == value => last.end = range.end,
            _ => self.0.push((range, value)),
        }
    }

    /// The addresses at which the value changes, ascending. Where ranges overlap the highest rank
    /// wins, then the range that starts last, then the one that was added first.
    pub(super) fn flatten<R: Ord>(mut self, rank: impl Fn(T) -> R) -> Vec<(u64, T)> {
        self.0.sort_by_key(|(range, _)| range.start);
        let spans = self.0;
        let mut edges: Vec<(u64, T)> = Vec::with_capacity(spans.len());
        let mut open = BinaryHeap::new();
        let (mut next, mut address) = (0, 0);
        loop {
            while open.peek().is_some_and(|&(_, _, Reverse(span)): &(R, u64, Reverse<usize>)| {
                spans[span].0.end <= address
            }) {
                open.pop();
            }
            while let Some((_, value)) = spans.get(next).filter(|(range, _)| range.start == address)
            {
                open.push((rank(*value), address, Reverse(next)));
                next += 1;
            }
            let winner = open.peek().map(|&(_, _, Reverse(span))| &spans[span]);
            let value = winner.map_or_else(T::default, |(_, value)| *value);
            if value != edges.last().map_or_else(T::default, |(_, value)| *value) {
                edges.push((address, value));
            }
            let changes =
                [winner.map(|(range, _)| range.end), spans.get(next).map(|(range, _)| range.start)];
            match changes.into_iter().flatten().min() {
                Some(change) => address = change,
                None => return edges,
            }
        }
    }
}

/// Walks along flattened spans.
pub(super) struct Cursor<'a, T> {
    edges: &'a [(u64, T)],
    value: T,
}

impl<'a, T: Copy + Default> Cursor<'a, T> {
    pub(super) fn new(edges: &'a [(u64, T)]) -> Self {
        Self { edges, value: T::default() }
    }

    pub(super) fn next_change(&self) -> Option<u64> {
        self.edges.first().map(|(address, _)| *address)
    }

    /// The value at `address`, which may not lie past the next change.
    pub(super) fn advance(&mut self, address: u64) -> T {
        if let [(start, value), rest @ ..] = self.edges
            && *start == address
        {
            (self.value, self.edges) = (*value, rest);
        }
        self.value
    }
}
