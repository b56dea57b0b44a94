//! Times as the tables hold them, since the Unix epoch.
//!
//! A *slice* is 10 s of the wall clock, named by the second at which it starts. A window lies in the
//! slice that holds its last moment.

use profd_query::time;

pub(crate) type Seconds = u64;
pub(crate) type Nanos = u64;

pub(crate) const SECOND: Nanos = 1_000_000_000;
pub(crate) const SLICE: Seconds = time::WINDOW.unsigned_abs() / SECOND;
/// The length of a daemon's windows once it has compacted them.
pub(crate) const LONGEST_WINDOW: Seconds = time::COMPACTED_WINDOW.unsigned_abs() / SECOND;
pub(crate) const HOUR: Seconds = 3600;
pub(crate) const DAY: Seconds = 24 * HOUR;

/// As the query engine counts it.
pub(crate) fn signed(time: Nanos) -> time::Nanos {
    time.try_into().unwrap_or(time::Nanos::MAX)
}

/// The reverse of [`signed`].
pub(crate) fn unsigned(time: time::Nanos) -> Nanos {
    time.try_into().unwrap_or(0)
}

pub(crate) fn now() -> Seconds {
    unsigned(time::now()) / SECOND
}

pub(crate) fn floor(time: Seconds, length: Seconds) -> Seconds {
    time - time % length
}

pub(crate) fn slice_of_window(end: Nanos) -> Seconds {
    floor(end.saturating_sub(1) / SECOND, SLICE)
}
