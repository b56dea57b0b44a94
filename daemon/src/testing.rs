//! What the unit tests share.

#[path = "../../tests/src/skipped.rs"]
mod skipped;

/// Says why a test cannot run here, which in CI fails it.
pub(crate) fn skip<T>(reason: &str) -> Option<T> {
    skipped::skip(reason);
    None
}
