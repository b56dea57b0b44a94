//! Which of a thread's switches are recorded, and what each then counts for.
//!
//! Up to a rate, all are, and count once. Past it waits are sampled: each is added to the thread's
//! exact totals, and a few are drawn by chance, to tell how those are shared among stacks. A long
//! wait would outweigh the others, so it counts once whether or not its switch was drawn.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

const SECOND: u64 = 1_000_000_000;
/// A thread may be this many switches ahead of the rate.
const BURST: u64 = 256;
/// Each time that it gets this many further ahead, the chance halves.
const STEP: u64 = 16;
const MAX_HALVINGS: u64 = 20;
/// The most that a weighted wait adds, in intervals between recorded switches.
const LARGEST_WEIGHTED_WAIT: u64 = 64;
/// After this many such intervals without a switch, the thread's call sites count as new again.
const IDLE_INTERVALS: u64 = 8;
/// The unit of [`Sum::variance`], in square nanoseconds. It keeps one wait's term within 64 bits.
pub const VARIANCE_UNIT: u64 = 1024;

/// A token bucket for one thread's recorded switches.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct RateLimiter {
    /// How far it is ahead of the rate, in billionths of a switch.
    lead: u64,
    last_switch: u64,
    random: u64,
    /// A Bloom filter of the call sites at which it has blocked since it passed the rate.
    call_sites: u64,
}

/// What was decided at a switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Draw {
    /// The inverse of its chance to be recorded.
    weight: u32,
    is_recorded: u32,
    /// A wait of fewer nanoseconds than this is sampled.
    long: u64,
}

/// A thread's sampled waits in one state, drawn or not. The fields only rise, and may wrap around.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct Sum {
    /// Their time.
    pub nanoseconds: u64,
    /// How many began in this state.
    pub switches: u64,
    /// That of an estimate of their time from the drawn ones, in [`VARIANCE_UNIT`]s.
    pub variance: u64,
}

/// All of a thread's sampled waits. They are running totals, so a report makes up for a lost one.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Totals {
    /// When they started from zero. While this is 0, they mean nothing.
    pub since: u64,
    /// Up to the wake-ups.
    pub blocked: Sum,
    /// From there on.
    pub runnable: Sum,
}

impl Draw {
    /// Recorded, and standing only for itself.
    pub const CERTAIN: Self = Self { weight: 1, is_recorded: 1, long: 0 };

    /// Whether the stack is taken.
    #[inline]
    pub fn is_recorded(self) -> bool {
        self.is_recorded != 0
    }

    /// Takes the wait out of the sampling, so that its time can be reported before it has ended.
    #[inline]
    pub fn count_once(&mut self) {
        self.long = 0;
    }

    /// Ends a wait, and gives the weight to report it with: 1 if it counts once. Otherwise it is
    /// added to `totals`, and the weight is 0 unless it was drawn.
    #[inline]
    pub fn end(self, blocked: u64, runnable: u64, totals: &mut Totals) -> u64 {
        if blocked.wrapping_add(runnable) >= self.long {
            return 1;
        }
        let weight = u64::from(self.weight);
        if blocked != 0 {
            totals.blocked.add(blocked, 1, weight);
        }
        totals.runnable.add(runnable, u64::from(blocked == 0), weight);
        if self.is_recorded() { weight } else { 0 }
    }
}

impl Sum {
    #[inline]
    fn add(&mut self, length: u64, switches: u64, weight: u64) {
        let others = length.wrapping_mul(weight.wrapping_sub(1)) / VARIANCE_UNIT;
        self.nanoseconds = self.nanoseconds.wrapping_add(length);
        self.switches = self.switches.wrapping_add(switches);
        self.variance = self.variance.wrapping_add(others.wrapping_mul(length));
    }
}

impl Totals {
    /// Starts them if the thread's next wait may be sampled. Call it before reporting the end of a
    /// wait: that report then tells whose they are, even if no wait is ever drawn.
    #[inline]
    pub fn start_if_due(&mut self, limiter: &RateLimiter, now: u64) {
        if self.since == 0 && limiter.lead >= BURST * SECOND {
            *self = Self { since: now, ..Self::default() };
        }
    }
}

impl RateLimiter {
    /// That of a thread that has not switched yet.
    #[inline]
    pub fn new(seed: u64) -> Self {
        Self { lead: 0, last_switch: 0, random: seed, call_sites: 0 }
    }

    /// Decides on a switch, given the `rate` a second, which is below 2^20.
    ///
    /// `call_site` tells apart the places at which the thread blocks. A new one is always recorded, so
    /// that the sleep that follows a burst has its stack.
    #[inline]
    pub fn draw(&mut self, now: u64, rate: u64, call_site: impl FnOnce() -> Option<u64>) -> Draw {
        let elapsed = now.wrapping_sub(self.last_switch).min(1 << 43);
        self.last_switch = now;
        let earned = elapsed.wrapping_mul(rate);
        self.lead = self.lead.saturating_sub(earned);
        let Some(excess) = self.lead.checked_sub(BURST * SECOND) else {
            self.call_sites = 0;
            return self.charge(Draw::CERTAIN);
        };
        if earned >= IDLE_INTERVALS * SECOND {
            self.call_sites = 0;
        }
        let bits = call_site().map_or(0, filter_bits);
        if self.call_sites & bits != bits {
            self.call_sites |= bits;
            return self.charge(Draw::CERTAIN);
        }
        let halvings = (1 + excess / (STEP * SECOND)).min(MAX_HALVINGS);
        let long = (LARGEST_WEIGHTED_WAIT * SECOND / rate.max(1)) >> halvings;
        // Knuth's generator, whose high bits are the random ones.
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let weight = 1 << halvings;
        if self.random >> (64 - halvings) == 0 {
            self.charge(Draw { weight, is_recorded: 1, long })
        } else {
            Draw { weight, is_recorded: 0, long }
        }
    }

    #[inline]
    fn charge(&mut self, draw: Draw) -> Draw {
        self.lead = self.lead.wrapping_add(SECOND);
        draw
    }
}

#[inline]
fn filter_bits(call_site: u64) -> u64 {
    let hash = call_site.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    1 << (hash >> 58) | 1 << (hash >> 52 & 63) | 1 << (hash >> 46 & 63) | 1 << (hash >> 40 & 63)
}

#[cfg(test)]
mod tests {
    use super::*;

    const RATE: u64 = 1000;
    const MICROSECOND: u64 = 1000;

    struct Thread {
        limiter: RateLimiter,
        now: u64,
        recorded: u64,
    }

    impl Thread {
        fn new(seed: u64) -> Self {
            Self { limiter: RateLimiter::new(seed), now: SECOND, recorded: 0 }
        }

        /// Gives whether the wait has a stack, and the time that its report stands for.
        fn wait(&mut self, call_site: u64, length: u64) -> (bool, u64) {
            let draw = self.limiter.draw(self.now, RATE, || Some(call_site));
            self.now += length + MICROSECOND;
            self.recorded += u64::from(draw.is_recorded());
            (draw.is_recorded(), draw.end(length, 0, &mut Totals::default()) * length)
        }

        fn burst(&mut self) {
            for _ in 0..20_000 {
                self.wait(1, 2 * MICROSECOND);
            }
        }
    }

    #[test]
    fn every_switch_below_the_rate_counts_once() {
        let mut thread = Thread::new(1);
        for _ in 0..20 {
            let lengths = [10 * MICROSECOND; 199].into_iter().chain([SECOND / 5]);
            lengths.for_each(|length| assert_eq!(thread.wait(1, length), (true, length)));
        }
    }

    #[test]
    fn past_the_rate_few_are_recorded_and_each_call_site_keeps_its_time() {
        let (lengths, rounds) = ([MICROSECOND, 9 * MICROSECOND], 1_000_000);
        let (mut thread, mut sums) = (Thread::new(7), [0; 2]);
        for _ in 0..rounds {
            for (call_site, (length, sum)) in (1..).zip(lengths.iter().zip(&mut sums)) {
                *sum += thread.wait(call_site, *length).1;
            }
        }
        for (length, sum) in lengths.into_iter().zip(sums) {
            assert!(sum.abs_diff(length * rounds) < length * rounds / 20, "{sum} for {length}");
        }
        assert!((12_000..12_600).contains(&thread.recorded), "{} in 12 s", thread.recorded);
    }

    #[test]
    fn a_long_sleep_after_a_burst_counts_once_and_has_its_stack_if_it_is_elsewhere() {
        for seed in 0..20 {
            let mut thread = Thread::new(seed);
            thread.burst();
            assert_eq!(thread.wait(1, SECOND).1, SECOND);
            for _ in 0..3 {
                thread.burst();
                assert_eq!(thread.wait(2, SECOND / 50), (true, SECOND / 50));
            }
        }
    }

    #[test]
    fn a_thread_that_blocks_at_ever_new_call_sites_is_held_to_the_rate_too() {
        let mut thread = Thread::new(3);
        for call_site in 0..500_000 {
            thread.wait(call_site * 16, MICROSECOND);
        }
        assert!(thread.recorded < 1600, "{} in 1 s", thread.recorded);
    }
}
