//! The times of samples.

use profd_query::time::MILLISECOND;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;
use crate::Occurrence;

const PERIOD: u64 = 20_000_000;

/// A pid, the address of its one frame, and the millisecond.
type Tick = (u32, u64, u32);

impl Rig {
    fn timed_window(&mut self, ticks: &[Tick]) -> Window {
        let samples: Vec<_> =
            ticks.iter().map(|&(pid, address, _)| (pid, vec![address], PERIOD)).collect();
        let window = self.window(&samples);
        let mut all = (window.samples)();
        all.occurrences = all
            .rows
            .iter()
            .zip(ticks)
            .map(|(&row, tick)| Occurrence { row, millisecond: tick.2, span_id: 0 })
            .collect();
        Window { has_times: true, samples: Arc::new(move || all.clone()), ..window }
    }

    fn save_timed(&mut self, ticks: &[Tick]) {
        let window = self.timed_window(ticks);
        self.history.add(window);
        self.work();
    }

    fn between(&self, start: i64, end: i64) -> Query {
        self.range(Some(START + start * MILLISECOND), Some(START + end * MILLISECOND))
    }
}

fn count(directory: &Path, sql: &str) -> i64 {
    let connection = rusqlite::Connection::open(directory.join("history.db")).unwrap();
    connection.query_row(sql, [], |row| row.get(0)).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

    /// The first window is from before a restart, the second on disk, and the last still open.
    #[test]
    fn a_range_has_its_samples_and_no_others(windows in vec(vec((1..3_u32, 1..4_u64, 0..10_000_u32), 0..40), 3), start in 0..29_000_i64, length in 1..12_000_i64) {
        let directory = scratch();
        Rig::start(directory.path()).save_timed(&windows[0]);
        let mut rig = Rig::start_at(Some(directory.path()), Limits::default(), START + 10 * SECOND);
        rig.save_timed(&windows[1]);
        let open = rig.timed_window(&windows[2]);
        let all = windows.iter().zip(0..).flat_map(|(ticks, number)| ticks.iter().map(move |&(pid, address, at)| (10_000 * number + i64::from(at), (pid, vec![address], PERIOD))));
        let (mut times, samples): (Vec<_>, Vec<_>) = all.filter(|it| (start..start + length).contains(&it.0)).unzip();
        let (mut expected, snapshot, query) = (Totals::new(), rig.read(vec![open]), rig.between(start, start + length));
        add_to(&mut expected, &samples);
        times.sort_unstable();

        for with_times in [false, true] {
            let answer = snapshot.profile(&Query { with_times, ..query.clone() }, &LabelFilter::ALL).unwrap();
            prop_assert_eq!(&totals(&answer), &expected);
            prop_assert!(answer.summary.coverage.is_exact);
            prop_assert_eq!(answer.content.duration(), duration(length.min(30_000 - start) * MILLISECOND));
            let found: Vec<_> = answer.content.spans(&(0..0)).into_iter().filter(|it| it.1.is_exact).map(|it| (it.1.time.start - START) / MILLISECOND).collect();
            prop_assert_eq!(&found[..], if with_times { &times[..] } else { &[] });
        }
        prop_assert_eq!(snapshot.values_of_comm(&query).total, PERIOD * times.len() as u64);
        let timeline = snapshot.timeline(&query, Duration::from_millis(70));
        for (step, &value) in timeline.values.iter().enumerate() {
            let inside = times.iter().filter(|&it| timeline.steps.time(step).contains(&(START + it * MILLISECOND)));
            prop_assert_eq!((timeline.steps.length, value), (70 * MILLISECOND, PERIOD * inside.count() as u64));
        }
    }
}

#[test]
fn a_wait_is_split_and_what_has_no_time_is_spread() {
    let directory = scratch();
    let mut rig = Rig::start(directory.path());
    let window = rig.timed_window(&[(1, 1, 2000), (1, 2, 0)]);
    let mut all = (window.samples)();
    all.tasks.iter_mut().for_each(|task| task.sample_type = SampleType::OffCpu);
    let [wait, sampled] = [1, 100].map(|count| Weight { count, value: 4_000_000_000 });
    (all.rows[0].weight, all.rows[1].weight, all.occurrences[0].row.weight) = (wait, sampled, wait);
    all.occurrences.truncate(1);
    rig.history.add(Window {
        collected: SampleType::OffCpu.into(),
        samples: Arc::new(move || all.clone()),
        ..window
    });
    rig.work();
    for (start, end, expected) in
        [(0, 3000, [(1, 1000), (30, 1200)]), (3000, 10_000, [(0, 3000), (70, 2800)])]
    {
        let mut query = rig.between(start, end);
        query.criteria.profile_type = profd_profile::ProfileType::OFF_CPU;
        let answer = rig.read(Vec::new()).profile(&query, &LabelFilter::ALL).unwrap();
        assert_eq!(
            totals(&answer)
                .into_values()
                .map(|(count, value)| (count, value / 1_000_000))
                .collect::<Vec<_>>(),
            expected
        );
    }
}

#[test]
fn old_windows_lose_their_times_and_count_whole_again() {
    let directory = scratch();
    let mut rig = Rig::start(directory.path());
    rig.save_timed(&[(1, 1, 100), (1, 1, 9000)]);
    let found = |rig: &Rig| {
        let summary = rig
            .read(Vec::new())
            .profile(&rig.between(5000, 10_000), &LabelFilter::ALL)
            .unwrap()
            .summary;
        (summary.samples, summary.coverage.is_exact)
    };
    for (hours, expected) in [(5, (1, true)), (2, (2, false))] {
        rig.pass(hours * HOUR);
        rig.work();
        assert_eq!(found(&rig), expected);
    }
}

#[test]
fn damaged_times_are_a_gap_only_where_they_are_needed() {
    let directory = scratch();
    Rig::start(directory.path()).save_timed(&[(1, 1, 100), (1, 1, 9000)]);
    Rig::tamper(directory.path(), "UPDATE times SET chunk = x'0102'");
    let rig = Rig::start_at(Some(directory.path()), Limits::default(), START + 10 * SECOND);
    let cut = rig.query(Some(START + 5 * SECOND), None).summary;
    assert_eq!(
        (
            rig.all().summary.samples,
            cut.samples,
            cut.coverage.gaps.len(),
            rig.storage().damaged_chunks
        ),
        (2, 0, 1, 1)
    );
}

#[test]
fn times_take_under_two_and_a_half_bytes_and_give_way_at_the_size_limit() {
    let (directory, mut random) = (scratch(), 1_u32);
    let mut below = |bound: u32| {
        random = random.wrapping_mul(747_796_405).wrapping_add(1);
        (random >> 12) % bound
    };
    let mut rig = Rig::start(directory.path());
    for _ in 0..40 {
        rig.save_timed(
            &(0..490).map(|_| (1, below(400).into(), below(10_000))).collect::<Vec<_>>(),
        );
    }
    let now = rig.now.wall;
    drop(rig);
    let pages = count(directory.path(), "SELECT sum(pgsize) FROM dbstat WHERE name = 'times'");
    assert!(pages * 2 <= 40 * 490 * 5, "{pages}");

    let limits = Limits { bytes: 64 << 10, ..Limits::default() };
    let mut rig = Rig::start_at(Some(directory.path()), limits, now);
    while rig.writer.step(rig.now) && rig.all().summary.coverage.is_exact {}
    assert!(rig.all().summary.samples == 40 * 490 && !rig.all().summary.coverage.is_exact);
}
