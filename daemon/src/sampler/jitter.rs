//! Varies the sampling period, so that no periodic workload stays in phase with it.
//!
//! A kernel's timer repeats exactly, and restarting it loses the part of a period that has passed.
//! So timers are restarted about every 48 ticks, at a random time and with random periods that make
//! up for that loss.

use std::time::Duration;

use fastrand::Rng;

use crate::clock::Timestamp;

/// The mean number of ticks between restarts. A period that happens to match a workload's lasts for
/// too few of them to show beside the sampling error. From 72 on, a match sometimes does.
const TICKS: u32 = 48;
/// At high rates, restarts are this far apart on average.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);

/// The random choices for one rate.
pub(super) struct Jitter {
    period: Duration,
    random: Rng,
}

/// One timer's setting until its next restart.
#[cfg(any(test, target_os = "macos"))]
pub(super) struct SingleTimer {
    pub period: Duration,
    /// The time that each tick stands for.
    pub weight: Duration,
    pub restart_after: Duration,
}

impl Jitter {
    pub(super) fn new(hertz: u32) -> Self {
        Self { period: Duration::from_secs(1) / hertz.max(1), random: Rng::new() }
    }

    /// From two thirds to four thirds. In a narrower range, periods would match more often.
    fn rate_factor(&mut self) -> f64 {
        (1.0 + self.random.f64()) * 2.0 / 3.0
    }

    fn ticks(&mut self) -> u32 {
        let least = SHORTEST_INTERVAL.as_nanos() / self.period.as_nanos();
        let mean = u32::try_from(least).unwrap_or(TICKS).max(TICKS);
        self.random.u32(mean / 2..=mean * 3 / 2)
    }

    /// A random period, at which ticks come at the rate on average.
    pub(super) fn period(&mut self) -> Duration {
        self.period.div_f64(self.rate_factor())
    }

    /// For a system with one timer, whose ticks then differ in weight.
    #[cfg(any(test, target_os = "macos"))]
    pub(super) fn single_timer(&mut self) -> SingleTimer {
        let (period, ticks) = (self.period(), self.ticks());
        let restart_after = period * ticks + period / 2;
        SingleTimer { period, weight: restart_after / ticks, restart_after }
    }
}

/// Two timers whose random rates add up to the wanted one. So every tick has the same weight, and a
/// steady load gets as many ticks as from one exact timer.
pub(super) struct TimerPair {
    jitter: Jitter,
    pub periods: [Duration; 2],
    pub restart_at: Timestamp,
    started_at: Timestamp,
    /// The time that the ticks before `started_at` stand for ends here.
    counted_until: Timestamp,
}

impl TimerPair {
    pub(super) fn start(jitter: Jitter, now: Timestamp) -> Self {
        let periods = [jitter.period; 2];
        let mut pair =
            Self { jitter, periods, restart_at: now, started_at: now, counted_until: now };
        pair.restart(now);
        pair
    }

    pub(super) fn restart(&mut self, now: Timestamp) {
        let (period, elapsed) = (self.jitter.period, now.since(self.started_at));
        let ticked: f64 = self.periods.iter().map(|&it| elapsed.div_duration_f64(it).floor()).sum();
        // After a long delay, making up for all of it would only move the error to another time.
        let slack = period * TICKS / 8;
        self.counted_until =
            (self.counted_until + period.mul_f64(ticked)).clamp(now - slack, now + slack);

        let ticks = self.jitter.ticks();
        // The random part keeps the restarts themselves out of phase with the nominal period.
        let end = self.counted_until + period * ticks - period / 2;
        (self.started_at, self.restart_at) = (now, end + period.mul_f64(self.jitter.random.f64()));
        // The two unfinished periods at the end add up to one tick.
        let (interval, both) = (self.restart_at.since(now), f64::from(ticks + 1));
        let first = both / 2.0 * self.jitter.rate_factor();
        self.periods = [first, both - first].map(|periods| interval.div_f64(periods));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HERTZ: u32 = 49;
    const SECONDS: f64 = 30.0;
    const START: Timestamp = Timestamp(1 << 40);

    /// Each tick's time and weight in seconds.
    type Ticks = Vec<(f64, f64)>;

    fn seeded(seed: u64) -> Jitter {
        Jitter { random: Rng::with_seed(seed), ..Jitter::new(HERTZ) }
    }

    fn fire(ticks: &mut Ticks, time: [Timestamp; 2], period: Duration, weight: Duration) {
        let times = (1..).map(|count| time[0] + period * count).take_while(|&it| it <= time[1]);
        let seconds = times.map(|it| it.since(START).as_secs_f64()).filter(|&it| it < SECONDS);
        ticks.extend(seconds.map(|it| (it, weight.as_secs_f64())));
    }

    fn of_a_pair(seed: u64, lateness: Duration) -> Ticks {
        let (mut pair, mut ticks) = (TimerPair::start(seeded(seed), START), Ticks::new());
        while pair.started_at.since(START).as_secs_f64() < SECONDS {
            let end = pair.restart_at + lateness;
            for period in pair.periods {
                fire(&mut ticks, [pair.started_at, end], period, pair.jitter.period);
            }
            pair.restart(end);
        }
        ticks
    }

    fn of_a_single_timer(seed: u64, lateness: Duration) -> Ticks {
        let (mut jitter, mut now, mut ticks) = (seeded(seed), START, Ticks::new());
        while now.since(START).as_secs_f64() < SECONDS {
            let timer = jitter.single_timer();
            let end = now + timer.restart_after + lateness;
            fire(&mut ticks, [now, end], timer.period, timer.weight);
            now = end;
        }
        ticks
    }

    fn weight_where(ticks: &Ticks, is_busy: impl Fn(f64) -> bool) -> f64 {
        ticks.iter().filter(|(time, _)| is_busy(*time)).map(|(_, weight)| weight).sum()
    }

    #[test]
    fn a_workload_of_any_period_gets_its_time_within_the_error_of_random_sampling() {
        let workloads =
            [(1.0, 0.008), (7.0, 0.2), (24.5, 0.2), (32.0, 0.5), (49.0, 0.2), (49.0, 0.02)];
        let workloads = workloads.into_iter().chain([(50.0, 0.2), (98.0, 0.2), (1000.0, 0.2)]);
        for (hertz, duty) in workloads {
            for simulate in [of_a_pair, of_a_single_timer] {
                let standard_error = (SECONDS * duty / f64::from(HERTZ)).sqrt();
                let errors = (0..200_u32).map(|seed| {
                    let (ticks, phase) =
                        (simulate(seed.into(), Duration::ZERO), f64::from(seed % 4));
                    let is_busy = |time: f64| (time * hertz + phase / 4.0).fract() < duty;
                    (weight_where(&ticks, is_busy) - SECONDS * duty) / standard_error
                });
                let squares: Vec<_> = errors.map(|error| error * error).collect();
                let typical = (squares.iter().sum::<f64>() / 200.0).sqrt();
                let worst = squares.into_iter().fold(0.0, f64::max).sqrt();
                assert!(typical < 1.3 && worst < 5.0, "{hertz} Hz, {duty}: {typical}, {worst}");
            }
        }
    }

    #[test]
    fn a_steady_load_gets_its_time_within_a_few_ticks_however_late_the_restarts_are() {
        for (seed, milliseconds) in (0..50).flat_map(|seed| [0, 1, 70].map(|late| (seed, late))) {
            let lateness = Duration::from_millis(milliseconds);
            let pair = of_a_pair(seed, lateness);
            for end in [0.1, 1.0, 10.0, SECONDS] {
                let error = (weight_where(&pair, |time| time < end) - end) * f64::from(HERTZ);
                assert!(error.abs() < 3.0, "{error} ticks after {end} s");
            }
            let total = weight_where(&of_a_single_timer(seed, lateness), |_| true);
            assert!((total - SECONDS).abs() < SECONDS / 100.0, "{total}");
        }
    }
}
