//! What the application says that a thread is doing. It precedes the thread's sample.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The first field of a [`ContextHeader`] that [`Label`]s follow.
pub const GO_LABELS: u32 = 6;
/// That of one that a [`ThreadContext`] follows, and then its attributes.
pub const THREAD_CONTEXT: u32 = 7;

/// The longest key of a label.
pub const KEY_BYTES: usize = 64;
/// A longer value is cut.
pub const VALUE_BYTES: usize = 128;
/// The most labels of a sample.
pub const MAX_LABELS: usize = 16;
/// The most keys in `LABEL_KEYS`, which has those whose values may be read, padded with NULs.
pub const MAX_KEYS: u32 = 512;
/// `LABEL_KEYS` has it while it has any key but those of the ids. OpenTelemetry's keys are numbers that
/// only the daemon can look up.
pub const ANY_ATTRIBUTE: [u8; KEY_BYTES] = [0; _];

/// Ties a record to its sample.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ContextHeader {
    /// [`GO_LABELS`] or [`THREAD_CONTEXT`].
    pub kind: u32,
    /// Its sample's CPU.
    pub cpu: u32,
    /// Its sample's time.
    pub time: u64,
}

/// One of a goroutine's pprof labels.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Label {
    /// Padded with NULs.
    pub key: [u8; KEY_BYTES],
    /// Likewise.
    pub value: [u8; VALUE_BYTES],
}

/// The head of OpenTelemetry's record.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
#[allow(missing_docs, reason = "they are named as in its specification")]
pub struct ThreadContext {
    pub trace_id: [u8; 16],
    pub span_id: [u8; 8],
    pub valid: u8,
    pub trace_flags: u8,
    pub attributes_size: u16,
}
