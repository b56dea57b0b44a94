//! Samples that wait for a binary to be indexed.

use std::{fs::File, io::PipeWriter};

use profd_symbols::{Part, Source};

use super::{scripted::REAL_BINARY, *};

/// Has one sample at 100 ms in a binary that cannot be read until the pipe is dropped.
fn with_a_pending_sample() -> (Rig, PipeWriter) {
    let (mut rig, (gate, key)) = (Rig::new(1), io::pipe().unwrap());
    rig.machine.script().gate = Some(gate);
    let file = File::open(REAL_BINARY).unwrap();
    let source = Source { file, path: REAL_BINARY.into(), root: None, part: Part::default() };
    let module = open_cache(&rig.directory).module_info(&source).unwrap();
    let mut tick = sample(7, FIRST_PROGRAM);
    tick.user.as_mut().unwrap().frames[0].0 += module.code_segments()[0].file_offset.0;
    rig.exec(10, 7, REAL_BINARY);
    rig.emit(100, EventKind::Sample(tick.into()));
    rig.run_until(200);
    (rig, key)
}

#[test]
fn a_sample_holds_up_its_window_and_flushes_until_its_unwind_table_comes() {
    let (mut rig, key) = with_a_pending_sample();
    let mut flushed = rig.send(Request::Flush);
    rig.run_until(2500);
    assert!(rig.closed().is_empty() && flushed.try_recv().is_err());

    drop(key);
    while flushed.try_recv().is_err() {
        rig.progress.recv_timeout(Duration::from_mins(1)).unwrap();
        rig.round(Messages { has_progress: true, ..Messages::default() });
    }
    let leaves: Vec<_> = rig.closed().iter().map(leaves).collect();
    assert_eq!(leaves, [vec![format!("7 {REAL_BINARY} 1")], vec![]]);
    assert_eq!(rig.status().samples.unwrap().truncated, 0);
    assert_eq!(rig.machine.script().uploaded[&7], 1);
}

#[test]
fn after_ten_seconds_it_counts_in_its_own_window_as_truncated() {
    let (mut rig, _key) = with_a_pending_sample();
    rig.run_until(10_100);
    assert!(rig.closed().is_empty());
    rig.run_until(10_101);
    let counts: Vec<_> = rig.closed().iter().map(samples_in).collect();
    assert_eq!(counts, [1, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(rig.status().truncation_reasons[0].name, "rules not ready in time");
}

#[test]
fn it_holds_up_no_recording_of_other_processes() {
    let (mut rig, _key) = with_a_pending_sample();
    let mut recording = rig.record(Plan { tree: Some(8), ..plan(SampleType::Cpu, 300) });
    rig.run_until(600);
    assert!(recording.deliveries.try_recv().unwrap().is_last);
}

#[test]
fn stopping_counts_it_at_once() {
    let (mut rig, _key) = with_a_pending_sample();
    assert!(rig.pipeline.round(Messages { should_stop: true, ..Messages::default() }).is_break());
    let windows: Vec<_> = rig.closed().iter().map(|it| (it.duration, samples_in(it))).collect();
    assert_eq!(windows, [(Duration::from_millis(200), 1)]);
}
