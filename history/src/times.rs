//! When each of a window's samples was taken.

use std::collections::BTreeMap;

use profd_profile::{Span, SpanId, Weight};
use profd_query::time::{Interval, MILLISECOND};

use crate::{
    chunk::{self, Damaged},
    counts::Counts,
};

/// One tick, or the part of a wait that lies in a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Timed {
    /// That of its sample key.
    pub id: u32,
    /// Since the one in which the window starts.
    pub millisecond: u32,
    pub weight: Weight,
    /// One more than a position in [`Times::span_ids`], or 0.
    pub span_id: u32,
}

/// Those of one window.
#[derive(Debug, Default)]
pub(crate) struct Times {
    pub entries: Vec<Timed>,
    pub span_ids: Vec<SpanId>,
}

/// The entries of each row of a window's [`Counts`] in turn, in order of time.
#[derive(prost::Message)]
struct Stored {
    /// For each row, its entries minus its samples. Empty if all are 0.
    #[prost(sint64, repeated, tag = 1)]
    extra: Vec<i64>,
    /// The low and the high byte of the milliseconds since the row's last entry. Apart, they compress better.
    #[prost(bytes, tag = 2)]
    low: Vec<u8>,
    #[prost(bytes, tag = 3)]
    high: Vec<u8>,
    /// What most entries are worth.
    #[prost(uint64, tag = 4)]
    usual: u64,
    /// Each entry's value minus that. Empty if all are 0.
    #[prost(sint64, repeated, tag = 5)]
    remainders: Vec<i64>,
    /// The positions of the entries that count no sample, as steps.
    #[prost(sint32, repeated, tag = 6)]
    uncounted: Vec<i32>,
    /// For each entry, as in [`Timed`]. Empty if all are 0.
    #[prost(uint32, repeated, tag = 7)]
    span_numbers: Vec<u32>,
    /// A trace's id and a span's, for each of those.
    #[prost(bytes, tag = 8)]
    span_ids: Vec<u8>,
}

/// `None` for a window of over a minute.
pub(crate) fn pack(counts: &Counts, Times { mut entries, span_ids }: Times) -> Option<Vec<u8>> {
    entries.sort_unstable_by_key(|it| (it.id, it.millisecond));
    let mut stored = Stored { usual: counts.period(), ..Stored::default() };
    let mut rest = &entries[..];
    for (id, weight) in counts.rows() {
        let own = rest.split_off(..rest.partition_point(|it| it.id <= id))?;
        stored.extra.push((own.len() as u64).wrapping_sub(weight.count).cast_signed());
        let mut last = 0;
        for entry in own {
            let step = entry.millisecond - std::mem::replace(&mut last, entry.millisecond);
            let [low, high] = u16::try_from(step).ok()?.to_le_bytes();
            stored.low.push(low);
            stored.high.push(high);
            stored.remainders.push(entry.weight.value.wrapping_sub(stored.usual).cast_signed());
        }
    }
    stored.uncounted =
        chunk::steps((0..).zip(&entries).filter(|(_, it)| it.weight.count == 0).map(|it| it.0));
    if !span_ids.is_empty() {
        stored.span_numbers = entries.iter().map(|it| it.span_id).collect();
        stored.span_ids =
            span_ids.iter().flat_map(|it| it.trace.into_iter().chain(it.span)).collect();
    }
    for column in [&mut stored.extra, &mut stored.remainders] {
        if column.iter().all(|&it| it == 0) {
            column.clear();
        }
    }
    Some(chunk::pack(&stored))
}

pub(crate) fn unpack(counts: &Counts, chunk: &[u8]) -> Result<Times, Damaged> {
    let stored: Stored = chunk::unpack(chunk)?;
    let (mut entries, mut steps) =
        (Vec::with_capacity(stored.low.len()), stored.low.iter().zip(&stored.high));
    for (row, (id, weight)) in counts.rows().enumerate() {
        let mut millisecond = 0_u32;
        for _ in 0..weight.count.wrapping_add_signed(stored.extra.get(row).copied().unwrap_or(0)) {
            let (&low, &high) = steps.next().ok_or(Damaged)?;
            millisecond = millisecond.saturating_add(u16::from_le_bytes([low, high]).into());
            let value = stored
                .usual
                .wrapping_add_signed(stored.remainders.get(entries.len()).copied().unwrap_or(0));
            let span_id = stored.span_numbers.get(entries.len()).copied().unwrap_or(0);
            entries.push(Timed { id, millisecond, span_id, weight: Weight { count: 1, value } });
        }
    }
    for position in chunk::walk(&stored.uncounted) {
        entries.get_mut(position as usize).ok_or(Damaged)?.weight.count = 0;
    }
    let span_id = |bytes: &[u8; 24]| {
        Some(SpanId { trace: *bytes.first_chunk()?, span: *bytes.last_chunk()? })
    };
    Ok(Times {
        entries,
        span_ids: stored.span_ids.as_chunks().0.iter().filter_map(span_id).collect(),
    })
}

/// All that a window counted, by sample key: first the entries in order of time, and then what they
/// leave of each row, such as sampled waits.
pub(crate) fn spans(
    window: &Interval,
    counts: &Counts,
    Times { mut entries, span_ids }: Times,
    is_wait: impl Fn(u32) -> bool,
) -> impl Iterator<Item = (u32, Span, SpanId)> {
    let mut rest = BTreeMap::new();
    entries.sort_by_key(|it| it.id);
    let mut later = &mut entries[..];
    for (id, mut weight) in counts.rows() {
        for entry in
            later.split_off_mut(..later.partition_point(|it| it.id <= id)).unwrap_or_default()
        {
            entry.weight = weight.take(entry.weight);
        }
        rest.extend((weight != Weight::default()).then_some((id, weight)));
    }
    entries.sort_unstable_by_key(|it| it.millisecond);
    let first = window.start - window.start % MILLISECOND;
    let exact = move |Timed { id, millisecond, weight, span_id }| {
        let start =
            (first + i64::from(millisecond) * MILLISECOND).min(window.end - 1).max(window.start);
        let ids = span_ids.get((span_id as usize).wrapping_sub(1));
        (id, Span::exact(start, weight, is_wait(id)), ids.copied().unwrap_or_default())
    };
    let spread =
        |(id, weight)| (id, Span { time: window.clone(), weight, is_exact: false }, SpanId::NONE);
    entries.into_iter().map(exact).chain(rest.into_iter().map(spread))
}
