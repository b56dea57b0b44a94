//! Between the query engine's times and the client's own.

use jiff::Timestamp;
use profd_query::{
    TimeRange,
    time::{Interval, Nanos},
};

use crate::time::Range;

/// From a message.
pub(crate) fn timestamp(time: Option<prost_types::Timestamp>) -> Option<Timestamp> {
    time.and_then(|time| Timestamp::new(time.seconds, time.nanos).ok())
}

pub(super) fn instant(time: Nanos) -> Timestamp {
    Timestamp::from_nanosecond(time.into()).unwrap_or_default()
}

pub(crate) fn ends(interval: &Interval) -> (Timestamp, Timestamp) {
    (instant(interval.start), instant(interval.end))
}

/// Times before 1970 or after 2262 become those years.
pub(super) fn nanos(time: Timestamp) -> Nanos {
    time.as_nanosecond().max(0).try_into().unwrap_or(Nanos::MAX)
}

pub(super) fn time_range(range: Range) -> TimeRange {
    // One that lies wholly outside those years still has to end after it starts.
    let start = nanos(range.start).min(Nanos::MAX - 1);
    TimeRange::new(Some(start), range.end.map(|end| nanos(end).max(start + 1)))
}
