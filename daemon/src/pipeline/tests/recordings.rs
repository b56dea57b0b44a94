//! Recordings, and the rates that they ask for.

use super::*;
use crate::pipeline::{Refusal, aggregator::MAX_RECORDINGS};

#[test]
fn the_highest_rate_is_in_force_for_as_long_as_its_recording() {
    let mut rig = Rig::new(10);
    let recordings = [(200, 2000), (1000, 1000), (10, 3000)].map(|(frequency, milliseconds)| {
        rig.record(Plan { frequency, ..plan(SampleType::Cpu, milliseconds) })
    });
    assert_eq!(recordings.each_ref().map(|it| it.frequency), [200, 1000, 1000]);
    rig.run_until(3100);
    rig.request(|reply| Request::SetRate(Rate::Fixed(20), reply));
    assert_eq!(rig.machine.script().frequencies, [50, 200, 1000, 200, 50, 20]);
}

#[test]
fn a_recording_whose_client_has_gone_gives_its_rate_back() {
    let mut rig = Rig::new(10);
    drop(rig.record(Plan { frequency: 1000, duration: None, ..plan(SampleType::Cpu, 0) }));
    rig.run_until(10);
    let status = rig.status();
    assert_eq!((status.frequency, status.recordings), (50, 0));
}

#[test]
fn a_recording_has_its_own_windows_until_it_is_stopped() {
    let mut rig = Rig::new(1);
    rig.exec(1, 7, "/app");
    for time in [50, 100, 399, 400, 750, 850] {
        rig.tick(time, 7, FIRST_PROGRAM);
    }
    rig.run_until(100);
    let interval = Some(Duration::from_millis(300));
    let mut recording = rig.record(Plan { interval, ..plan(SampleType::Cpu, 60_000) });
    rig.run_until(800);
    assert!(rig.request(|reply| Request::StopRecording(recording.id, reply)));
    assert_eq!(rig.leaves_by(1100), ["7 /app 6"]);
    let deliveries = std::iter::from_fn(|| recording.deliveries.try_recv().ok());
    let windows =
        deliveries.map(|it| (it.window.duration.as_millis(), samples_in(&it.window), it.is_last));
    // The tick at 100 ms was handled just before the recording began.
    assert_eq!(windows.collect::<Vec<_>>(), [(300, 1, false), (300, 1, false), (100, 1, true)]);
}

#[test]
fn a_tree_has_its_root_and_the_processes_that_are_forked_from_then_on() {
    let mut rig = Rig::new(10);
    rig.exec(1, 1, "/app");
    rig.emit(2, EventKind::Fork { parent: 1, child: 2 });
    rig.run_until(10);
    let mut recording = rig.record(Plan { tree: Some(1), ..plan(SampleType::Cpu, 100) });
    rig.emit(20, EventKind::Fork { parent: 1, child: 3 });
    rig.emit(30, EventKind::Fork { parent: 3, child: 4 });
    (1..=4).for_each(|pid| rig.tick(40, pid, FIRST_PROGRAM));
    rig.run_until(200);
    let window = recording.deliveries.try_recv().unwrap().window;
    assert_eq!(leaves(&window), ["1 /app 1", "3 /app 1", "4 /app 1"]);
}

#[test]
fn one_recording_too_many_is_refused() {
    let mut rig = Rig::new(10);
    let _running: Vec<_> =
        (0..MAX_RECORDINGS).map(|_| rig.record(plan(SampleType::Cpu, 100))).collect();
    let refusal = rig.request(|reply| Request::Record(plan(SampleType::Cpu, 100), reply));
    assert!(matches!(refusal, Err(Refusal::TooMany(MAX_RECORDINGS))));
}
