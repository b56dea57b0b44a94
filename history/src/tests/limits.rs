//! Merging and deleting, by age and by size.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use profd_query::ErrorKind;

use super::*;

#[test]
fn old_windows_merge_and_the_oldest_go() {
    let directory = scratch();
    let limits = Limits { age: Duration::from_hours(1), ..merging_after(Duration::from_mins(20)) };
    let mut rig = Rig::start_at(Some(directory.path()), limits, START);
    rig.save_numbered(9 * 60 + 1);
    let all = rig.all().summary;
    assert_eq!((seconds(&all.coverage.range.clone().unwrap()), all.samples), ((1800, 5410), 361));
    assert_eq!(rig.storage().windows, 8 + 121);
    for (minute, resolution, range) in [(64, 300, (3600, 3900)), (71, 10, (4260, 4560))] {
        let start = START + minute * MINUTE;
        let summary = rig.query(Some(start), Some(start + 5 * MINUTE)).summary;
        assert_eq!(
            (summary.coverage.resolution.unwrap().as_secs(), summary.samples),
            (resolution, 30)
        );
        assert_eq!(
            (seconds(&summary.coverage.range.clone().unwrap()), summary.coverage.gaps),
            (range, Vec::new())
        );
    }
}

#[test]
fn a_step_of_the_clock_ages_nothing_but_downtime_does() {
    let directory = scratch();
    let mut rig = Rig::start(directory.path());
    for step in [0, 400 * DAY, -800 * DAY, 400 * DAY] {
        rig.now.wall += step;
        rig.save_numbered(40);
    }
    assert_eq!((rig.all().summary.samples, rig.storage().windows), (160, 160));
    drop(rig);
    for (days, samples, is_merged) in [(1, 160, false), (3, 160, true), (15, 0, true)] {
        let start = || Rig::start_at(Some(directory.path()), Limits::default(), START + days * DAY);
        // A run that ends while the downtime is in doubt must not forget it.
        start().work();
        let mut rig = start();
        rig.pass(15 * MINUTE);
        rig.work();
        assert_eq!((rig.all().summary.samples, rig.storage().windows < 160), (samples, is_merged));
    }
    let size = std::fs::metadata(directory.path().join("history.db")).unwrap().len();
    assert!(size <= 9 * 4096, "{size} bytes are left of nothing");
}

/// Windows that do not compress. With `new_stacks`, neither does the dictionary.
fn fill(new_stacks: bool, windows: u64) -> (Rig, TempDir) {
    let (directory, limits) = (scratch(), Limits { bytes: 1200 << 10, ..Limits::default() });
    let mut rig = Rig::start_at(Some(directory.path()), limits, START);
    let mut random = 1_u64;
    for _ in 0..windows {
        let sample = |number| {
            random = random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            (1, vec![if new_stacks { random } else { number }], random >> 24)
        };
        rig.save(&(0..100).map(sample).collect::<Vec<_>>());
        assert!(rig.storage().disk_bytes <= limits.bytes);
    }
    (rig, directory)
}

#[test]
fn a_lack_of_space_merges_windows_before_it_deletes_any() {
    let (rig, _directory) = fill(false, 600);
    assert_eq!(rig.all().summary.samples, 600 * 100);
    assert_eq!(rig.all().summary.coverage.resolution.unwrap().as_secs(), 300);
    let recent = rig.query(Some(rig.now.wall - 10 * MINUTE), None).summary;
    assert_eq!(recent.coverage.resolution.unwrap().as_secs(), 10);
}

#[test]
fn endless_new_stacks_push_the_oldest_out_with_their_dictionaries() {
    let (rig, _directory) = fill(true, 300);
    let Answer { summary, content: profile } = rig.all();
    let (start, end) = seconds(&summary.coverage.range.clone().unwrap());
    assert!((1000..2700).contains(&start) && end == 3000, "{start} to {end}");
    assert_eq!(summary.samples.cast_signed(), (end - start) * 10);
    assert_eq!((profile.samples().len() as u64, summary.truncated_samples), (summary.samples, 0));
    assert_eq!(rig.history.oldest(), Some(wall(START + start * SECOND)));
}

#[test]
fn a_query_stops_at_its_memory_limit_and_when_it_is_cancelled() {
    let (rig, _directory) = fill(true, 20);
    let query = |limit, is_cancelled: bool| {
        let budget = Budget { is_cancelled: Arc::new(is_cancelled.into()), ..Budget::new(limit) };
        rig.history.snapshot(Vec::new(), budget)?.profile(&Query::default(), &LabelFilter::ALL)
    };
    assert!(query(10 << 20, false).is_ok());
    assert_eq!(query(100 << 10, false).unwrap_err().kind, ErrorKind::Exhausted);
    assert_eq!(query(10 << 20, true).unwrap_err().kind, ErrorKind::Cancelled);
}

#[test]
fn readers_that_always_overlap_do_not_make_the_log_grow() {
    let directory = scratch();
    let mut rig = Rig::start(directory.path());
    let (history, is_done) = (rig.history.clone(), AtomicBool::new(false));
    let read = || history.snapshot(Vec::new(), Budget::new(0)).unwrap();
    let most = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut held = read();
            while !is_done.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(20));
                drop(std::mem::replace(&mut held, read()));
            }
        });
        let sizes = (0..400).map(|_| {
            rig.save_numbered(1);
            rig.storage().disk_bytes
        });
        let most = sizes.max().unwrap();
        is_done.store(true, SeqCst);
        most
    });
    assert!(most < 2 << 20, "{most}");
}

#[test]
fn a_start_with_the_clock_in_the_future_deletes_nothing() {
    let directory = scratch();
    Rig::start(directory.path()).save_numbered(3);
    for is_corrected in [true, false] {
        let mut rig = Rig::start_at(Some(directory.path()), Limits::default(), START + 99 * DAY);
        rig.work();
        if is_corrected {
            rig.now.wall = START + 20 * MINUTE;
            rig.now.uptime += 15 * MINUTE;
            rig.work();
        }
        assert_eq!(rig.all().summary.samples, 3);
    }
}
