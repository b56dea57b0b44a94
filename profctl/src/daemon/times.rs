//! Between the times in messages and the client's own.

use std::time::Duration;

use jiff::Timestamp;
use profd_proto::v1::TimeRange;

use crate::time::Range;

pub(crate) fn timestamp(time: Option<prost_types::Timestamp>) -> Option<Timestamp> {
    time.and_then(|time| Timestamp::new(time.seconds, time.nanos).ok())
}

pub(crate) fn duration(duration: Option<prost_types::Duration>) -> Option<Duration> {
    duration?.try_into().ok()
}

pub(crate) fn ends(range: &TimeRange) -> Option<(Timestamp, Timestamp)> {
    timestamp(range.start).zip(timestamp(range.end))
}

pub(super) fn time_range(range: Range) -> TimeRange {
    let encode = |time: Timestamp| {
        prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() }
            .normalized()
    };
    TimeRange { start: Some(encode(range.start)), end: range.end.map(encode) }
}
