//! The always-on windows.

use std::time::UNIX_EPOCH;

use super::*;

/// Each window's start on the wall clock and its length, in milliseconds.
fn bounds(windows: &[Window]) -> Vec<(u128, u128)> {
    let start = |window: &Window| window.start.duration_since(UNIX_EPOCH).unwrap().as_millis();
    windows.iter().map(|window| (start(window), window.duration.as_millis())).collect()
}

#[test]
fn windows_of_each_length_are_aligned_and_split_samples_at_their_boundaries() {
    for seconds in [1, 5, 10] {
        let (mut rig, length) = (Rig::new(seconds), 1000 * seconds);
        rig.exec(1, 7, "/app");
        for time in [length - 1, length, 2 * length - 1] {
            rig.tick(time, 7, FIRST_PROGRAM);
        }
        rig.run_until(2 * length + 20);
        let (windows, length) = (rig.closed(), u128::from(length));
        assert_eq!(bounds(&windows), [(4_600_000, length), (4_600_000 + length, length)]);
        assert_eq!(windows.iter().map(samples_in).collect::<Vec<_>>(), [1, 2]);
        assert!(windows.iter().all(|it| it.tally.collected == SampleType::Cpu.into()));
    }
}

#[test]
fn a_window_waits_for_samples_in_flight_and_then_asks_for_a_round() {
    let mut rig = Rig::new(1);
    rig.exec(1, 7, "/app");
    rig.run_until(1010);
    rig.tick(999, 7, FIRST_PROGRAM);
    assert_eq!(rig.pipeline.deadline(), at(1020));
    assert_eq!(rig.leaves_by(1020), ["7 /app 1"]);
}

#[test]
fn after_a_step_of_the_wall_clock_windows_align_again_and_keep_their_order() {
    for (boot_time, start) in [(7_200_500, 8_204_500), (500, 1_004_500)] {
        let mut rig = Rig::new(2);
        rig.run_until(3000);
        rig.machine.script().boot_time = Duration::from_millis(boot_time);
        rig.run_until(7600);
        let windows = rig.closed();
        let expected = [(4_600_000, 2000), (4_602_000, 2000), (start, 1500), (start + 1500, 2000)];
        assert_eq!(bounds(&windows), expected);
        assert_eq!(windows.iter().map(|it| it.sequence).collect::<Vec<_>>(), [0, 1, 2, 3]);
    }
}

#[test]
fn an_open_window_can_be_read_without_closing_it() {
    let mut rig = Rig::new(10);
    rig.exec(1, 7, "/app");
    rig.tick(100, 7, FIRST_PROGRAM);
    rig.run_until(400);
    let open = rig.request(Request::OpenWindows);
    assert_eq!((bounds(&open), samples_in(&open[0])), (vec![(4_600_000, 400)], 1));
    assert_eq!(rig.leaves_by(10_020), ["7 /app 1"]);
}

#[test]
fn lost_ticks_count_in_their_window_and_in_recordings_of_cpu_time() {
    let mut rig = Rig::new(1);
    let recordings = TIMES.map(|it| rig.record(plan(it, 2000)));
    rig.emit(1500, EventKind::LostSamples(9));
    rig.run_until(2100);
    let lost = |window: &Window| TIMES.map(|it| window.tally.lost[it]);
    assert_eq!(rig.closed().iter().map(lost).collect::<Vec<_>>(), [[0, 0], [9, 0]]);
    let recorded = recordings.map(|mut it| lost(&it.deliveries.try_recv().unwrap().window));
    assert_eq!(recorded, [[9, 0], [0, 0]]);
    assert_eq!(rig.status().samples.unwrap().lost, 9);
}
