//! When each of a tally's samples was taken.

use std::time::{Duration, SystemTime};

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use profd_profile::SpanId;

use super::{Detail, Row};
use crate::clock::Timestamp;

/// One tick, or the part of a wait that lies in the window.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Occurrence {
    pub row: Row,
    /// Since the one in which the window starts.
    pub millisecond: u32,
    /// One more than a position in [`Times::span_ids`], or 0.
    pub span_id: u32,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Times {
    /// The window's start, and how far that lies into its millisecond on the wall clock.
    start: (Timestamp, Duration),
    /// `None` once there have been too many. Some would give a wrong picture of the rest.
    all: Option<Vec<Occurrence>>,
    span_ids: IndexSet<SpanId, RandomState>,
}

impl Times {
    pub(crate) fn new(start: Timestamp, wall: SystemTime) -> Self {
        let nanoseconds =
            wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().subsec_nanos();
        Self {
            start: (start, Duration::from_nanos((nanoseconds % 1_000_000).into())),
            all: Some(Vec::new()),
            span_ids: IndexSet::default(),
        }
    }

    pub(super) fn add(&mut self, row: Row, (time, ids): (Timestamp, SpanId), detail: Detail) {
        // 10 and 80 MiB, and twice that with a span for each.
        let most = if detail == Detail::Stored { 1 << 18 } else { 1 << 21 };
        let millisecond = (time.since(self.start.0) + self.start.1).as_millis().try_into();
        match (&mut self.all, millisecond) {
            (Some(all), Ok(millisecond)) if all.len() < most => {
                let span_id =
                    if ids == SpanId::NONE { 0 } else { self.span_ids.insert_full(ids).0 + 1 };
                all.push(Occurrence { row, millisecond, span_id: span_id.try_into().unwrap_or(0) });
            }
            _ => (self.all, self.span_ids) = (None, IndexSet::default()),
        }
    }

    pub(crate) fn all(&self) -> Option<&[Occurrence]> {
        self.all.as_deref()
    }

    pub(crate) fn span_ids(&self) -> impl ExactSizeIterator<Item = SpanId> {
        self.span_ids.iter().copied()
    }

    pub(super) fn rows_mut(&mut self) -> impl Iterator<Item = &mut Row> {
        self.all.iter_mut().flatten().map(|it| &mut it.row)
    }
}
