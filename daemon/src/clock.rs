//! The clocks: monotonic time orders events, and wall time aligns windows.

use std::{
    ops::{Add, Sub},
    sync::Arc,
    time::{Duration, SystemTime},
};

use rustix::time::{ClockId, clock_gettime};

/// Where the pipeline reads the time, so that tests can control it.
pub(crate) trait Clock {
    fn now(&self) -> Timestamp;

    /// The wall-clock time of `time`, as that clock is set now.
    fn wall(&self, time: Timestamp) -> SystemTime;

    /// The CPU time that the calling thread has used.
    fn thread_cpu_time(&self) -> Duration;
}

pub(crate) type SharedClock = Arc<dyn Clock + Send + Sync>;

pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn wall(&self, time: Timestamp) -> SystemTime {
        time.wall()
    }

    fn thread_cpu_time(&self) -> Duration {
        thread_cpu_time()
    }
}

/// Nanoseconds on `CLOCK_MONOTONIC`, the clock that eBPF reads. It stands still while the machine
/// sleeps, and so on macOS it is `CLOCK_UPTIME_RAW`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Timestamp(pub u64);

impl Timestamp {
    pub(crate) const NEVER: Self = Self(u64::MAX);

    pub(crate) fn now() -> Self {
        #[cfg(target_os = "linux")]
        let now = clock_gettime(ClockId::Monotonic);
        #[cfg(target_os = "macos")]
        let now = uptime();
        Self(now.tv_sec.cast_unsigned() * 1_000_000_000 + now.tv_nsec.cast_unsigned())
    }

    /// Zero if `earlier` is later.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    /// This moment by the wall clock as it is set now. If preempted, it errs towards the past.
    pub(crate) fn wall(self) -> SystemTime {
        let (wall, now) = (SystemTime::now(), Self::now());
        wall + self.since(now) - now.since(self)
    }
}

#[cfg(target_os = "macos")]
#[allow(unsafe_code, reason = "rustix does not know this clock")]
fn uptime() -> libc::timespec {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only to `now`.
    unsafe { libc::clock_gettime(libc::CLOCK_UPTIME_RAW, &raw mut now) };
    now
}

pub(crate) fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanoseconds(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanoseconds(duration)))
    }
}
