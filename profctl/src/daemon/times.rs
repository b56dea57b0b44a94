//! Between the query engine's times and the client's own.

use jiff::Timestamp;
use profd_query::time::{Interval, Nanos};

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
