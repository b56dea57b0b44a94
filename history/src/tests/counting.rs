//! Storing, summing and merging keep every count.

use profd_query::time::{nanos, since_epoch};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;
use crate::counts::{Counts, Sums};

#[derive(Clone, Debug)]
enum Action {
    /// So many windows with these samples.
    Close(usize, Vec<Sample>),
    Work,
    StepClock(Nanos),
    /// After being down for this long.
    Restart(Nanos),
}

fn samples() -> impl Strategy<Value = Vec<Sample>> {
    let period = prop_oneof![Just(20_408_163), Just(1_003_009), 1..1_u64 << 32];
    vec((1..4_u32, vec(1..4_u64, 0..4), period), 0..6)
}

fn action() -> impl Strategy<Value = Action> {
    let time = || prop_oneof![0..MINUTE, 0..3 * HOUR];
    prop_oneof![
        4 => (1..25_usize, samples()).prop_map(|(windows, samples)| Action::Close(windows, samples)),
        3 => Just(Action::Work),
        1 => time().prop_map(Action::StepClock),
        1 => time().prop_map(|time| Action::StepClock(-time)),
        1 => time().prop_map(Action::Restart),
    ]
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..<_>::default()
    }
}

/// Every kind of answer must give the same totals.
fn check(rig: &Rig, open: Vec<Window>, expected: &Totals, covered: Nanos) {
    let (snapshot, range) = (rig.read(open), rig.range(None, None));
    let answer = snapshot.profile(&range, &LabelFilter::ALL).unwrap();
    assert_eq!((&totals(&answer), answer.content.duration()), (expected, duration(covered)));
    let time = |prefix: &str| -> u64 {
        expected.iter().filter(|(stack, _)| stack.starts_with(prefix)).map(|(_, it)| it.1).sum()
    };
    let labels = snapshot.values_of_comm(&range);
    assert_eq!(labels.total, time(""));
    assert!(labels.entries.iter().all(|(comm, value)| *value == time(comm)));
    for step in [Duration::ZERO, Duration::from_hours(1)] {
        let timeline = snapshot.timeline(&range, step);
        assert_eq!(timeline.values.iter().sum::<u64>(), time(""));
        assert_eq!(timeline.covered.iter().sum::<u64>(), covered.cast_unsigned());
        assert_eq!(timeline.series.len(), labels.entries.len());
        for (comm, values) in timeline.series {
            assert_eq!(values.iter().sum::<u64>(), time(&comm));
        }
    }
}

proptest! {
    #![proptest_config(config(40))]

    #[test]
    fn every_count_survives_any_order_of_events(
        actions in vec(action(), 1..25),
        open in samples(),
        merge_minutes in prop_oneof![Just(0), Just(20), Just(9999)],
        cut in 0..HOUR,
    ) {
        let (directory, limits) = (scratch(), merging_after(Duration::from_mins(merge_minutes)));
        let mut rig = Rig::start_at(Some(directory.path()), limits, START);
        let (mut expected, mut covered) = (Totals::new(), 0);
        for action in actions {
            match action {
                Action::Close(windows, samples) => {
                    covered -= rig.now.uptime;
                    for _ in 0..windows {
                        rig.close(&samples);
                        add_to(&mut expected, &samples);
                    }
                    covered += rig.now.uptime;
                }
                Action::Work => rig.work(),
                Action::StepClock(step) => rig.now.wall += step,
                Action::Restart(downtime) => {
                    rig.writer.step(rig.now);
                    let wall = rig.now.wall + downtime;
                    drop(rig);
                    rig = Rig::start_at(Some(directory.path()), limits, wall);
                }
            }
        }
        check(&rig, Vec::new(), &expected, covered);

        // A window may close between the looks at the sampler and at the history.
        let window = rig.window(&open);
        add_to(&mut expected, &open);
        covered += nanos(window.duration);
        check(&rig, vec![window.clone()], &expected, covered);
        rig.history.add(window.clone());
        check(&rig, vec![window.clone()], &expected, covered);
        rig.work();
        check(&rig, vec![window], &expected, covered);

        let mut watched = Totals::new();
        let mut halves = Totals::new();
        let add = |sum: &mut Totals, answer: &Answer| for (stack, (samples, time)) in totals(answer) {
            let total = sum.entry(stack).or_default();
            *total = (total.0 + samples, total.1 + time);
        };
        let windows = rig.watch(&mut rig.history.cursor_since(0));
        for answer in &windows {
            add(&mut watched, answer);
        }
        rig.pass(30 * DAY);
        for (start, end) in [(0, START + cut), (START + cut, rig.now.wall - 1)] {
            add(&mut halves, &rig.query(Some(start), Some(end)));
        }
        prop_assert_eq!(&watched, &expected);
        prop_assert_eq!(&halves, &expected);
        prop_assert_eq!(rig.storage().windows, windows.len() as u64);
        prop_assert_eq!(rig.problems(), Vec::<String>::new());
    }
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn counts_add_up_the_same_in_any_order_and_grouping(
        windows in vec(proptest::collection::btree_map(0..40_u32, (1..1_u64 << 20, 0..1_u64 << 50), 0..9), 0..9).prop_shuffle(),
        group in 1..5_usize,
    ) {
        let mut expected = BTreeMap::<u32, Weight>::new();
        let mut total = Sums::default();
        for windows in windows.chunks(group) {
            let mut sums = Sums::default();
            for window in windows {
                let row = |(&id, &(count, value))| (id, Weight { count, value });
                let rows: Vec<_> = window.iter().map(row).collect();
                for &(id, weight) in &rows {
                    *expected.entry(id).or_default() += weight;
                }
                sums.add(&Counts::unpack(&Counts::new(&rows).pack()).unwrap());
            }
            total.add(&Counts::unpack(&Counts::new(&sums.rows().collect::<Vec<_>>()).pack()).unwrap());
        }
        prop_assert_eq!(total.rows().collect::<BTreeMap<_, _>>(), expected);
    }
}

#[test]
fn without_a_directory_the_last_hour_is_kept() {
    let mut rig = Rig::start_at(None, Limits::default(), START);
    rig.save_numbered(400);
    assert_eq!(seconds(&rig.all().summary.coverage.range.clone().unwrap()), (400, 4000));
    assert_eq!((rig.all().summary.samples, rig.history.storage()), (360, None));
}

#[test]
fn windows_that_a_stuck_writer_cannot_take_are_counted_as_dropped() {
    let directory = scratch();
    let mut rig = Rig::start(directory.path());
    (0..400).for_each(|_| rig.close(&[(1, vec![1], 1)]));
    assert_eq!((rig.storage().unsaved_windows, rig.storage().dropped_windows), (360, 40));
    rig.work();
    let summary = rig.all().summary;
    assert_eq!((summary.samples, seconds(&summary.coverage.gaps[0])), (360, (10, 410)));
}

#[test]
fn queries_during_writing_and_merging_see_each_window_once() {
    let directory = scratch();
    let mut rig = Rig::start_at(Some(directory.path()), merging_after(Duration::ZERO), START);
    let history = rig.history.clone();
    let writing = std::thread::spawn(move || rig.save_numbered(500));
    while !writing.is_finished() {
        let closed = history.closed_until().map_or(START, since_epoch);
        let snapshot = history.snapshot(Vec::new(), Budget::new(1 << 30)).unwrap();
        let answer = snapshot.profile(&Query::default(), &LabelFilter::ALL).unwrap();
        let mut expected = Totals::new();
        (0..answer.summary.samples)
            .for_each(|number| add_to(&mut expected, &[(1, vec![number], 1)]));
        assert_eq!(totals(&answer), expected);
        assert!(answer.summary.samples.cast_signed() >= (closed - START) / (10 * SECOND));
    }
    writing.join().unwrap();
}
