//! The system calls that the backend makes, and nothing else that differs on a Mac.

use std::{ffi::CStr, io, os::unix::net::UnixStream, path::PathBuf};

use zerocopy::{FromBytes, IntoBytes};

use crate::sampler::Pid;

pub(super) type Uuid = [u8; 16];

/// The size of `struct rusage_info_v5`.
pub(super) const USAGE_BYTES: usize = 304;

/// The `KERN_KD*` operations of `sys/sysctl.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kdebug {
    SetFlags = 1,
    Enable = 3,
    SetCapacity = 4,
    GetState = 5,
    Allocate = 6,
    Remove = 7,
    Read = 10,
    ReadThreads = 21,
    SetFilter = 22,
    Wait = 23,
}

pub(super) enum Operand<'a> {
    None,
    Value(i32),
    /// For input as well as output.
    Buffer(&'a mut [u8]),
    /// Passed as the length of no buffer.
    Milliseconds(usize),
}

/// Mach's ticks are `numerator / denominator` nanoseconds long.
#[derive(Clone, Copy)]
pub(super) struct Timebase {
    pub numerator: u32,
    pub denominator: u32,
}

impl Timebase {
    pub(super) fn nanoseconds(self, ticks: u64) -> u64 {
        scale(ticks, self.numerator, self.denominator)
    }

    pub(super) fn ticks(self, nanoseconds: u64) -> u64 {
        scale(nanoseconds, self.denominator, self.numerator)
    }
}

fn scale(value: u64, times: u32, over: u32) -> u64 {
    (u128::from(value) * u128::from(times) / u128::from(over.max(1))).try_into().unwrap_or(u64::MAX)
}

pub(super) trait Xnu: Send + Sync {
    /// `sysctlbyname`. Gives the length of the value.
    fn read_setting(&self, name: &CStr, value: &mut [u8]) -> io::Result<usize>;

    /// `sysctlbyname` with no room for the old value, which kperf would take for a read.
    fn write_setting(&self, name: &CStr, value: &[u8]) -> io::Result<()>;

    /// `sysctl` on `kern.kdebug`. Gives the length that comes back, whose unit varies.
    fn kdebug(&self, operation: Kdebug, operand: Operand<'_>) -> io::Result<usize>;

    /// `proc_pidinfo`. Gives the bytes filled.
    fn process_info(
        &self,
        pid: Pid,
        flavor: i32,
        argument: u64,
        info: &mut [u8],
    ) -> io::Result<usize>;

    /// `proc_pid_rusage`.
    fn process_usage(&self, pid: Pid, usage: &mut [u8; USAGE_BYTES]) -> io::Result<()>;

    /// `mach_absolute_time`, which stands still while the machine sleeps.
    fn ticks(&self) -> u64;

    fn timebase(&self) -> Timebase;

    /// The dyld shared cache of this process, and its address.
    fn shared_cache(&self) -> Option<(Uuid, u64)>;

    fn shared_cache_directories(&self) -> Vec<PathBuf>;

    /// Starts a process that runs [`super::guardian::guard`] on `socket`.
    fn start_guardian(&self, socket: UnixStream) -> io::Result<()>;
}

impl dyn Xnu + '_ {
    pub(super) fn number<T: FromBytes + IntoBytes>(&self, name: &CStr) -> io::Result<T> {
        let mut value = T::new_zeroed();
        self.read_setting(name, value.as_mut_bytes())?;
        Ok(value)
    }
}

/// The value at `offset` of one of the kernel's structures.
pub(super) fn field<T: FromBytes>(bytes: &[u8], offset: usize) -> T {
    let rest = bytes.get(offset..).unwrap_or_default();
    T::read_from_prefix(rest).map_or_else(|_| T::new_zeroed(), |(value, _)| value)
}

pub(super) fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
