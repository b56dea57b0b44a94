//! One thread's waits, from the kernel program's draws to a comparison of saved profiles.

use std::{
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use profd_ebpf::rate_limit::{RateLimiter, Totals};
use profd_profile::{Diff, NS_PER_SAMPLE, Profile, ProfileBuilder, ProfileType, SourceLine};
use profd_unwind::LinkAddress;
use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{RngAlgorithm, RngSeed, TestRng},
};

use super::*;
use crate::{
    binaries::{Binary, LocalBinary, Symbols},
    clock::SystemClock,
    pipeline::aggregator::windows::{Boundaries, WindowSequence},
    tally::{FrameKey, Window},
};

const MICROSECOND: u64 = 1000;
const SECOND: u64 = 1_000_000_000;

/// It does what the programs on the scheduler do.
struct Thread {
    limiter: RateLimiter,
    rate: u64,
    totals: Totals,
    now: u64,
    window: u64,
    next_census: u64,
    /// Reports of drawn waits are lost this often; never if 0.
    loses_every: u64,
    /// What taking a stack takes, and whether the wait grows by that.
    overhead: u64,
    is_held_up: bool,
    waiter: Waiter,
    binary: LocalBinary,
    waits: Waits,
    windows: WindowSequence,
}

impl Thread {
    fn new(seed: u64, rate: u64, window: u64, census_delay: u64) -> Self {
        let boundaries = Boundaries::Every(Duration::from_nanos(window));
        Self {
            limiter: RateLimiter::new(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15)),
            rate,
            totals: Totals::default(),
            now: SECOND,
            window,
            next_census: SECOND + window + census_delay,
            loses_every: 0,
            overhead: 0,
            is_held_up: false,
            waiter: tests::waiter(),
            binary: Binary::user("a".into(), Symbols::Unavailable).into(),
            waits: Waits::default(),
            windows: WindowSequence::new(
                Arc::new(SystemClock),
                Timestamp(SECOND)..Timestamp::NEVER,
                boundaries,
                <_>::default(),
                <_>::default(),
            ),
        }
    }

    /// Runs for a microsecond, and then waits at `call_site`.
    fn wait(&mut self, call_site: u64, blocked: u64, runnable: u64) {
        let began = self.now + MICROSECOND;
        while let Some(time) = self.census_before(began) {
            self.report(time, time, time, Weighting::NoWait, false);
        }
        let mut draw = self.limiter.draw(began, self.rate, || Some(call_site));
        let call_site = draw.is_recorded().then_some(call_site);
        let blocked =
            blocked + if self.is_held_up && call_site.is_some() { self.overhead } else { 0 };
        let (woken, end) = (began + blocked, began + blocked + runnable);
        while let Some(time) = self.census_before(end) {
            draw.count_once();
            self.describe(began, call_site);
            self.report(began, woken, time, Weighting::Once, false);
        }
        self.now = end;
        let weighting = match draw.end(blocked, runnable, &mut self.totals) {
            0 => return,
            1 => Weighting::Once,
            _ if self.loses_every != 0 && (end / MICROSECOND).is_multiple_of(self.loses_every) => {
                return;
            }
            weight => Weighting::Drawn { weight, overhead: self.overhead },
        };
        self.totals.start_if_due(&self.limiter, end);
        self.describe(began, call_site);
        self.report(began, woken, end, weighting, true);
    }

    fn census_before(&mut self, end: u64) -> Option<u64> {
        let time = self.next_census;
        (time < end).then(|| self.next_census += self.window).map(|()| time)
    }

    fn describe(&mut self, began: u64, call_site: Option<u64>) {
        let id = WaitId { thread: 1, began: Timestamp(began) };
        if self.waits.open(id, id.began) {
            let mut waiter = Waiter::without_stack(&self.waiter.task, &[]);
            waiter
                .frames
                .extend(call_site.map(|it| Frame::Code(self.binary.clone(), LinkAddress(it))));
            self.waits.set_stack(id, waiter, |_, _| {});
        }
    }

    fn report(&mut self, began: u64, woken: u64, until: u64, weighting: Weighting, is_over: bool) {
        let progress = Progress {
            throttled: Duration::ZERO,
            waker: None,
            id: WaitId { thread: 1, began: Timestamp(began) },
            woken: (woken <= until).then_some(Timestamp(woken)),
            weighting,
            began_with_a_switch: true,
            is_over,
            totals: (self.totals.since != 0).then_some(self.totals),
        };
        self.waits.advance(&progress, (Timestamp(0), Timestamp(until)), |waiter, interval| {
            waiter.task.state = interval.state;
            self.windows.spread(&interval.time, |tally, part| waiter.count(interval, &part, tally));
        });
    }

    fn exit(mut self) -> Vec<Profile> {
        self.report(self.now, self.now, self.now, Weighting::NoWait, true);
        assert_eq!((self.waits.len(), self.waits.sampled.waiters().count()), (0, 0));
        self.windows.end_at(Timestamp(self.now));
        std::iter::from_fn(|| self.windows.close(Timestamp::NEVER)).map(|it| profile(&it)).collect()
    }
}

/// Each call site is a function that has its number for a name.
fn profile(window: &Window) -> Profile {
    let mut builder = ProfileBuilder::of(ProfileType::OFF_CPU);
    let (tasks, nodes): (Vec<_>, Vec<_>) =
        (window.tally.tasks().collect(), window.tally.nodes().collect());
    for row in window.tally.rows() {
        let name = match row.stack.map(|node| nodes[node as usize].1) {
            Some(FrameKey::Code(_, address)) => address.0.to_string(),
            _ => "none".to_owned(),
        };
        let stack = [builder.location(None, 0, &[SourceLine::named(&name)])];
        let [state, value] = ["state", NS_PER_SAMPLE].map(|it| tasks[row.task].label(it));
        let labels = builder.labels(&[("state", &state), (NS_PER_SAMPLE, &value)]);
        builder.sample(labels, &stack, row.weight.count, row.weight.value);
    }
    builder.finish(UNIX_EPOCH, window.duration, 0)
}

fn time_at(profile: &Profile, call_site: &str) -> u64 {
    profile
        .samples()
        .filter(|it| it.frames().any(|it| it.name == call_site))
        .map(|it| it.value)
        .sum()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, failure_persistence: None, ..<_>::default() })]

    #[test]
    fn each_window_has_the_threads_time_however_its_switches_were_sampled(
        (seed, rate, loses_every) in (any::<u64>(), select(&[10_u64, 62, 1000][..]), 0..4_u64),
        census_delay in select(&[0, 200 * MICROSECOND][..]),
        phases in vec((1..4000_u64, 0..4_u32, 0..30_u64, 1..30_u64), 1..8),
    ) {
        const WINDOW: u64 = SECOND / 4;
        let mut thread = Thread { loses_every, ..Thread::new(seed, rate, WINDOW, census_delay) };
        let (mut expected, mut switches) = (HashMap::<_, u64>::default(), 0);
        for (call_site, (rounds, magnitude, blocked, runnable)) in (1..).zip(phases) {
            let [blocked, runnable] = [blocked, runnable].map(|it| it * 300 * 16_u64.pow(magnitude));
            for _ in 0..rounds.div_ceil(8_u64.pow(magnitude)) {
                let began = thread.now + MICROSECOND - SECOND;
                thread.wait(call_site, blocked, runnable);
                switches += 1;
                for (state, from, length) in [("blocked", began, blocked), ("runnable", began + blocked, runnable)] {
                    for window in from / WINDOW..=(from + length) / WINDOW {
                        let overlap = (from + length).min((window + 1) * WINDOW) - from.max(window * WINDOW);
                        *expected.entry((window, state)).or_default() += overlap;
                    }
                }
            }
        }
        let profiles = thread.exit();
        for (&(window, state), &expected) in &expected {
            let samples = profiles.get(usize::try_from(window).unwrap()).into_iter().flat_map(Profile::samples);
            let counted: u64 = samples.filter(|it| it.label("state") == Some(state)).map(|it| it.value).sum();
            prop_assert!(counted.abs_diff(expected) <= 2 * census_delay, "{counted} for {expected}");
        }
        prop_assert_eq!(profiles.iter().map(Profile::total_value).sum::<u64>(), expected.values().sum::<u64>());
        prop_assert_eq!(profiles.iter().map(Profile::total_count).sum::<u64>(), switches);
    }
}

#[test]
fn short_and_long_waits_keep_their_ratio_in_short_threads_and_short_windows() {
    for (rate, rounds, window, threads) in [
        (10, 135, SECOND, 300),
        (10, 200, SECOND, 400),
        (10, 2000, SECOND, 600),
        // 100 draws in each window, as in the history at the lowest rate, and then only 20.
        (10_000, 10_000, SECOND / 100, 60),
        (10_000, 10_000, SECOND / 500, 60),
    ] {
        let mut sums = [0.0; 2];
        for seed in 0..threads {
            let mut thread = Thread::new(seed, rate, window, 0);
            for _ in 0..rounds {
                thread.wait(1, MICROSECOND, 0);
                thread.wait(2, 9 * MICROSECOND, 0);
            }
            for profile in thread.exit() {
                sums[0] += time_at(&profile, "1") as f64;
                sums[1] += time_at(&profile, "2") as f64;
            }
        }
        let ratio = sums[1] / sums[0];
        println!("{rounds} rounds at {rate} a second: 1 to {ratio:.2}");
        assert!((ratio - 9.0).abs() < 0.35, "1 to {ratio} for {rounds} rounds at {rate}");
    }
}

#[test]
fn the_time_that_stacks_take_to_record_does_not_skew_the_ratio() {
    for (is_held_up, short) in [(true, MICROSECOND), (false, 100 * MICROSECOND)] {
        let mut sums = [0.0; 2];
        for seed in 0..10 {
            let overhead = 40 * MICROSECOND;
            let mut thread =
                Thread { overhead, is_held_up, ..Thread::new(seed, 250, 2 * SECOND, 0) };
            while thread.now < 7 * SECOND {
                thread.wait(1, short, 0);
                thread.wait(2, 9 * short, 0);
            }
            for profile in &thread.exit()[1..] {
                sums[0] += time_at(profile, "1") as f64;
                sums[1] += time_at(profile, "2") as f64;
            }
        }
        assert!((8.3..9.7).contains(&(sums[1] / sums[0])), "{sums:?} for {short}");
    }
}

/// The second window of a steady thread, saved and read back. `call_sites` are how often it waits at
/// each in turn, and for how many microseconds.
fn steady(rng: &mut TestRng, rate: u64, call_sites: &[(u64, u64)]) -> Profile {
    let mut thread = Thread::new(rng.random(), rate, 10 * SECOND, 0);
    let turns = (1_u64..)
        .zip(call_sites)
        .flat_map(|(call_site, &(times, length))| (0..times).map(move |_| (call_site, length)));
    for (call_site, length) in turns.cycle() {
        thread.wait(call_site, length * MICROSECOND, 0);
        if thread.now > 21 * SECOND {
            break;
        }
    }
    Profile::from_pprof(&thread.exit()[1].to_pprof()).unwrap()
}

fn changed(before: &Profile, after: &Profile) -> Vec<String> {
    let diff = Diff::new(before.clone(), after.clone(), None).unwrap();
    let functions = diff.functions(&[]).into_iter().map(|it| (it.name, it.own));
    let all = functions.chain([("the whole", diff.whole())]);
    all.filter(|(_, change)| change.is_beyond_noise).map(|(name, _)| name.to_owned()).collect()
}

#[test]
fn a_comparison_knows_the_error_of_the_shares() {
    let mut rng = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let (even, uneven) =
        (&[(1, 200), (1, 300), (1, 500)][..], &[(200, 200), (100, 300), (1, 7000)][..]);
    for (call_sites, rates) in
        [(even, [10, 10]), (even, [1000, 10]), (uneven, [10, 10]), (uneven, [1000, 10])]
    {
        let [before, after] =
            rates.map(|rate| [(); 12].map(|()| steady(&mut rng, rate, call_sites)));
        let alarms = |dropped: &[String]| {
            let pairs =
                before.iter().flat_map(|before| after.iter().map(move |after| [before, after]));
            let pairs = pairs.map(|pair| pair.map(|it| it.without_labels(dropped)));
            pairs.filter(|[before, after]| !changed(before, after).is_empty()).count()
        };
        let (informed, blind) = (alarms(&[]), alarms(&[NS_PER_SAMPLE.to_owned()]));
        println!(
            "{call_sites:?} at {rates:?}: {informed} of 144 false alarms, {blind} without the label"
        );
        assert!(
            informed <= 7 && blind > 50,
            "{informed} and {blind} for {call_sites:?} at {rates:?}"
        );
    }
    // The first call site's share goes from 20% to 64%, and to 27%.
    for (rate, planted) in [(10, 1400), (1000, 300)] {
        for _ in 0..10 {
            let before = steady(&mut rng, rate, even);
            let after = steady(&mut rng, rate, &[(1, planted), even[1], even[2]]);
            assert!(changed(&before, &after).contains(&"1".to_owned()), "{planted} at {rate}");
        }
    }
}
