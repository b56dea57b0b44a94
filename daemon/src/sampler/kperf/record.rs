//! kdebug's records, and the ids of those that matter here, from xnu's `kdebug.h` and `buffer.h`.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// `kd_buf`, which is the same on arm64 and x86-64.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub(super) struct Record {
    /// In Mach's ticks.
    pub time: u64,
    pub arguments: [u64; 4],
    pub thread: u64,
    pub id: u32,
    pub cpu: u32,
    pub unused: u64,
}

/// Added to an id for the first of several records, and for the last.
pub(super) const START: u32 = 1;
pub(super) const END: u32 = 2;

// Any process may log these, with any arguments. Only time, thread and CPU are the kernel's.
pub(super) const SAMPLE: u32 = 0x2500_0000;
pub(super) const THREAD_INFO: u32 = 0x2501_0004;
pub(super) const KERNEL_FRAMES: u32 = 0x2502_000c;
pub(super) const USER_FRAMES: u32 = 0x2502_0010;
pub(super) const KERNEL_HEADER: u32 = 0x2502_0014;
pub(super) const USER_HEADER: u32 = 0x2502_0018;
pub(super) const IMAGE_LOADED: u32 = 0x1f05_0000;
pub(super) const IMAGE_UNLOADED: u32 = 0x1f05_0014;
pub(super) const SHARED_CACHE: u32 = 0x1f05_0028;

// Only the kernel logs these, and no filter holds them back.
pub(super) const NEW_THREAD: u32 = 0x0700_0004;
pub(super) const EXEC: u32 = 0x0700_0008;
pub(super) const THREAD_GONE: u32 = 0x0700_000c;
pub(super) const THREAD_EXITING: u32 = 0x0700_0010;
pub(super) const TEXT: u32 = 0x0701_0000;
pub(super) const EXEC_NAME: u32 = 0x0701_0008;
pub(super) const PROCESS_EXIT: u32 = 0x0701_000c;
pub(super) const THREAD_NAME: u32 = 0x0701_0010;
pub(super) const LOST: u32 = 0x0702_0008;

/// A bit for each class and subclass. Without it, every tracepoint of the system would be logged.
pub(super) fn filter() -> Vec<u8> {
    let mut bits = vec![0; (1 << 16) / 8];
    for subclass in [SAMPLE, THREAD_INFO, USER_HEADER, IMAGE_LOADED].map(|id| id as usize >> 16) {
        bits[subclass / 8] |= 1 << (subclass % 8);
    }
    bits
}
