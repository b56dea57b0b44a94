//! Keeps within `kernel.perf_event_max_sample_rate`, which the kernel may also lower by itself.
//!
//! The kernel divides it among its scheduler ticks, rounding up. A timer that has used up one
//! scheduler tick's share is stopped until the next, and its samples do not show that.

use std::{fs::File, os::unix::fs::FileExt, time::Duration};

use perf_event::{Builder, events::Software};
use rustix::time::{ClockId, clock_getres};

use crate::clock::{Timestamp, thread_cpu_time};

const SETTING: &str = "/proc/sys/kernel/perf_event_max_sample_rate";
const PERF_RECORD_THROTTLE: u32 = 5;
/// The setting is read this often, so that few ticks are throttled before a change is noticed.
const TICKS_BETWEEN_READS: u32 = 256;
const LONGEST_PROBE: Duration = Duration::from_millis(20);

/// What the setting means for the timers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RateLimit {
    pub hertz: u32,
    /// How long a timer is stopped after each tick even at that rate, on average.
    pub stall: Duration,
}

impl RateLimit {
    const NONE: Self = Self { hertz: u32::MAX, stall: Duration::ZERO };

    /// `scheduler_hertz` is the kernel's `HZ`.
    fn new(setting: u32, scheduler_hertz: u32, stops_at_first_tick: impl FnOnce() -> bool) -> Self {
        let share = setting.div_ceil(scheduler_hertz);
        if share > 1 {
            return Self { hertz: (share - 1).saturating_mul(scheduler_hertz), ..Self::NONE };
        }
        let half_a_scheduler_tick = Duration::from_secs(1) / scheduler_hertz / 2;
        let stall = if stops_at_first_tick() { half_a_scheduler_tick } else { Duration::ZERO };
        // A task that sleeps often can lose up to twice the stall. At this rate that is 5% more.
        Self { hertz: scheduler_hertz / 5, stall }
    }
}

pub(super) struct Throttling {
    setting: Option<File>,
    /// The setting when it was last read, and what it means.
    last: Option<(u32, RateLimit)>,
    read_at: Timestamp,
}

impl Throttling {
    pub(super) fn open() -> Self {
        Self { setting: File::open(SETTING).ok(), last: None, read_at: Timestamp::now() }
    }

    /// When the limit should next be asked for.
    pub(super) fn due(&self, period: Duration) -> Timestamp {
        self.read_at + period * TICKS_BETWEEN_READS
    }

    pub(super) fn limit(&mut self) -> RateLimit {
        self.read_at = Timestamp::now();
        let Some(setting) = self.read() else { return RateLimit::NONE };
        self.last.take_if(|(before, _)| *before != setting);
        let new = || (setting, RateLimit::new(setting, scheduler_hertz(), stops_at_first_tick));
        self.last.get_or_insert_with(new).1
    }

    fn read(&self) -> Option<u32> {
        let mut text = [0; 16];
        let length = self.setting.as_ref()?.read_at(&mut text, 0).ok()?;
        str::from_utf8(&text[..length]).ok()?.trim().parse().ok()
    }
}

/// The coarse clock advances with each scheduler tick.
fn scheduler_hertz() -> u32 {
    let tick = u32::try_from(clock_getres(ClockId::MonotonicCoarse).tv_nsec).unwrap_or(0);
    1_000_000_000_u32.checked_div(tick).unwrap_or(1000)
}

/// Given a share of one tick, kernels with commit f51972e6f8b9 stop a timer at that tick, and others
/// only at a second. It has been backported widely, so only trying can tell.
fn stops_at_first_tick() -> bool {
    let first_record = || {
        let mut builder = Builder::new(Software::CPU_CLOCK);
        let timer = builder.include_kernel().sample_period(50_000).enabled(false).build().ok()?;
        let (mut timer, start) = (timer.sampled(4096).ok()?, thread_cpu_time());
        timer.enable().ok()?;
        while thread_cpu_time() < start + LONGEST_PROBE {
            if let Some(record) = timer.next_record() {
                return Some(record.ty());
            }
        }
        None
    };
    first_record().is_none_or(|kind| kind == PERF_RECORD_THROTTLE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_stays_below_a_scheduler_ticks_share_unless_that_is_one() {
        let limit = |setting, stops| {
            let RateLimit { hertz, stall } = RateLimit::new(setting, 250, || stops);
            (hertz, stall.as_millis())
        };
        assert_eq!(
            [100_000, 1000, 251].map(|it| limit(it, true)),
            [(99_750, 0), (750, 0), (250, 0)]
        );
        assert_eq!(
            [limit(250, true), limit(1, true), limit(1, false)],
            [(50, 2), (50, 2), (50, 0)]
        );
    }
}
