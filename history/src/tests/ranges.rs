//! Ranges, gaps, steps and cursors.

use super::*;

/// Windows from 0 to 30 s and from 95 to 120 s.
fn with_downtime(directory: &Path) -> Rig {
    Rig::start(directory).save_numbered(3);
    let mut rig = Rig::start_at(Some(directory), Limits::default(), START + 95 * SECOND);
    rig.save_numbered(3);
    rig
}

#[test]
fn a_query_states_what_it_covered_and_where_the_daemon_was_down() {
    let directory = scratch();
    let rig = with_downtime(directory.path());
    for (start, end, samples, range, gaps) in [
        (-20, Some(110), 5, Some((0, 110)), vec![(-20, 0), (30, 95)]),
        (5, Some(15), 1, Some((0, 10)), vec![]),
        (15, None, 5, Some((10, 120)), vec![(30, 95)]),
        (25, Some(60), 1, Some((20, 30)), vec![(30, 60)]),
        (30, Some(60), 0, None, vec![(30, 60)]),
        (105, None, 2, Some((100, 120)), vec![]),
        (500, Some(600), 0, None, vec![]),
    ] {
        let time = |seconds| START + seconds * SECOND;
        let summary = rig.query(Some(time(start)), end.map(time)).summary;
        assert_eq!(
            (summary.samples, summary.coverage.range.as_ref().map(seconds)),
            (samples, range)
        );
        assert_eq!(summary.coverage.gaps.iter().map(seconds).collect::<Vec<_>>(), gaps);
    }
}

#[test]
fn a_timeline_tells_downtime_from_idleness() {
    let directory = scratch();
    let mut rig = with_downtime(directory.path());
    (0..3).for_each(|_| rig.save(&[]));
    let range = rig.range(Some(START + SECOND), None);
    let timeline = rig.read(Vec::new()).timeline(&range, Duration::from_secs(25));
    assert_eq!((timeline.steps.start, timeline.steps.length), (START, 30 * SECOND));
    assert_eq!(timeline.covered, [30, 0, 0, 25, 30].map(|it| it * 1_000_000_000));
    assert_eq!(timeline.values, [3, 0, 0, 3, 0]);
}

#[test]
fn a_timeline_of_any_range_and_step_has_at_most_2000_steps() {
    let directory = scratch();
    let rig = with_downtime(directory.path());
    let starts =
        [None, Some(0), Some(START - 20_000 * SECOND + 121 * SECOND), Some(Nanos::MAX - 1)];
    for start in starts {
        for end in [None, Some(Nanos::MAX)] {
            for step in [Duration::ZERO, Duration::from_nanos(1), Duration::MAX] {
                let timeline = rig.read(Vec::new()).timeline(&rig.range(start, end), step);
                let times = timeline.values;
                assert!((1..=2000).contains(&times.len()));
                assert_eq!(times.iter().sum::<u64>(), if start > Some(START) { 0 } else { 6 });
            }
        }
    }
}

#[test]
fn a_cursor_resumes_across_a_restart_and_gets_only_saved_windows() {
    let directory = scratch();
    let mut rig = Rig::start(directory.path());
    let mut cursor = rig.history.cursor_now(wall(START));
    rig.close(&[]);
    assert!(rig.watch(&mut cursor).is_empty());
    rig.work();
    assert_eq!(rig.watch(&mut cursor).len(), 1);
    rig.save(&[]);
    drop(rig);

    let mut rig = Rig::start_at(Some(directory.path()), Limits::default(), START + 95 * SECOND);
    rig.save(&[]);
    let mut cursor = rig.history.parse_cursor(&cursor.to_string()).unwrap();
    let windows = rig.watch(&mut cursor).into_iter().map(|answer| answer.summary);
    let windows = windows.map(|it| {
        (seconds(&it.coverage.range.clone().unwrap()), it.coverage.gaps.first().map(seconds))
    });
    assert_eq!(windows.collect::<Vec<_>>(), [((10, 20), None), ((95, 100), Some((20, 95)))]);
}

#[test]
fn a_cursor_into_merged_or_deleted_windows_expires_once() {
    let directory = scratch();
    let limits = Limits { age: Duration::from_mins(20), ..merging_after(Duration::ZERO) };
    let mut rig = Rig::start_at(Some(directory.path()), limits, START);
    rig.save_numbered(2);
    let cursor = rig.history.cursor_now(wall(START));
    for (windows, expired, next) in [(60, (20, 300), (300, 600)), (120, (20, 600), (600, 900))] {
        rig.save_numbered(windows);
        let mut cursor = cursor;
        assert!(
            matches!(rig.next(&mut cursor), Next::Expired(range) if seconds(&range) == expired)
        );
        assert_eq!(
            seconds(&rig.watch(&mut cursor)[0].summary.coverage.range.clone().unwrap()),
            next
        );
    }
}

#[test]
fn only_its_own_cursors_are_taken() {
    let (directory, other) = (scratch(), scratch());
    let rig = with_downtime(directory.path());
    let own = rig.history.cursor_now(wall(START)).to_string();
    let history = own.split('-').next().unwrap();
    let foreign = Rig::start(other.path()).history.cursor_now(wall(START)).to_string();
    for text in
        [foreign, String::new(), format!("{own}-"), format!("{history}-7fffffffffffffff-u-0")]
    {
        assert_eq!(rig.history.parse_cursor(&text), None, "{text}");
    }
}
