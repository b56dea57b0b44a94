//! Where a process keeps what each of its threads is working on.

use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use crate::interpreter::thread_local::{Model, ThreadLocal};

/// The variable of OpenTelemetry's thread context.
pub const THREAD_VARIABLE: &str = "otel_thread_ctx_v1";

/// All zeros for a process that keeps nothing.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ContextSource {
    /// One of the constants.
    pub kind: u32,
    /// The offset of a goroutine's labels.
    pub go_labels: u32,
    /// For [`Self::OPEN_TELEMETRY`].
    pub variable: ThreadLocal,
}

impl ContextSource {
    /// A thread-local variable points at a record.
    pub const OPEN_TELEMETRY: u32 = 1;
    /// A goroutine's labels are a map with buckets.
    pub const GO_MAP: u32 = 2;
    /// They are a slice of pairs.
    pub const GO_SLICE: u32 = 3;

    /// For Go 1.`minor`. `None` for a release whose layout is not known.
    pub fn of_go(minor: u32) -> Option<Self> {
        let (kind, go_labels) = match minor {
            21 | 22 => (Self::GO_MAP, 344),
            23 => (Self::GO_MAP, 352),
            24 | 26 => (Self::GO_SLICE, 352),
            25 => (Self::GO_SLICE, 344),
            _ => return None,
        };
        Some(Self { kind, go_labels, ..Self::default() })
    }

    /// For a process with [`THREAD_VARIABLE`].
    pub fn of_variable(variable: ThreadLocal) -> Self {
        Self { kind: Self::OPEN_TELEMETRY, go_labels: 0, variable }
    }
}
