//! What a window counted, by the ids of its segment's dictionary.

use profd_profile::Weight;

use crate::{
    chunk::{self, Damaged},
    dictionary::MAX_ENTRIES,
};

/// Weights by id, in columns.
#[derive(prost::Message)]
pub(crate) struct Counts {
    /// What most samples are worth.
    #[prost(uint64, tag = 1)]
    period: u64,
    /// How many ids are left out before each row's.
    #[prost(uint32, repeated, tag = 2)]
    skips: Vec<u32>,
    #[prost(uint64, repeated, tag = 3)]
    samples: Vec<u64>,
    /// Each row's value beyond `samples * period`. Empty if all are 0.
    #[prost(sint64, repeated, tag = 4)]
    remainders: Vec<i64>,
}

impl Counts {
    /// Each id must occur once, in ascending order.
    pub(crate) fn new(rows: &[(u32, Weight)]) -> Self {
        let period = majority(rows.iter().map(|(_, it)| it.value / it.count.max(1)));
        let mut counts = Self { period, ..Self::default() };
        let mut next = 0;
        for &(id, Weight { count: samples, value }) in rows {
            counts.skips.push(id - next);
            counts.samples.push(samples);
            let remainder = value.wrapping_sub(samples.wrapping_mul(period));
            counts.remainders.push(remainder.cast_signed());
            next = id + 1;
        }
        if counts.remainders.iter().all(|&remainder| remainder == 0) {
            counts.remainders.clear();
        }
        counts
    }

    pub(crate) fn period(&self) -> u64 {
        self.period
    }

    pub(crate) fn pack(&self) -> Vec<u8> {
        chunk::pack(self)
    }

    pub(crate) fn unpack(chunk: &[u8]) -> Result<Self, Damaged> {
        let counts: Self = chunk::unpack(chunk)?;
        let ids: u64 = counts.skips.iter().map(|&skip| u64::from(skip) + 1).sum();
        let is_whole = counts.skips.len() == counts.samples.len() && ids <= MAX_ENTRIES.into();
        is_whole.then_some(counts).ok_or(Damaged)
    }

    pub(crate) fn rows(&self) -> impl Iterator<Item = (u32, Weight)> {
        let mut next = 0;
        self.skips.iter().zip(&self.samples).enumerate().map(move |(row, (&skip, &samples))| {
            next += skip + 1;
            let remainder = self.remainders.get(row).copied().unwrap_or(0);
            let value = samples.wrapping_mul(self.period).wrapping_add_signed(remainder);
            (next - 1, Weight { count: samples, value })
        })
    }
}

/// The value that more than half have, if there is one.
fn majority(values: impl Iterator<Item = u64>) -> u64 {
    let vote = |(leader, lead): (u64, usize), value| match lead {
        0 => (value, 1),
        _ if value == leader => (leader, lead + 1),
        _ => (leader, lead - 1),
    };
    values.fold((0, 0), vote).0
}

/// Adds up the counts of one segment.
#[derive(Default)]
pub(crate) struct Sums(Vec<Weight>);

impl Sums {
    pub(crate) fn add(&mut self, counts: &Counts) {
        counts.rows().for_each(|(id, weight)| self.add_row(id, weight));
    }

    pub(crate) fn add_row(&mut self, id: u32, weight: Weight) {
        let id = id as usize;
        if id >= self.0.len() {
            self.0.resize(id + 1, Weight::default());
        }
        self.0[id] += weight;
    }

    /// In ascending order. A wait that began earlier has time, but no sample.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (u32, Weight)> {
        (0..).zip(self.0.iter().copied()).filter(|(_, weight)| *weight != Weight::default())
    }
}
