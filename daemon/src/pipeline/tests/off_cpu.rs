//! A second sample type, whose samples are reported late.

use profd_profile::{SampleTypes, Weight};

use super::*;
use crate::{
    labels::State,
    sampler::{Progress, WaitId, Waker, Weighting},
};

const BOTH: SampleTypes = SampleTypes::of(&TIMES);

/// Process 7 has a tick, and then blocks for good at `time`.
fn block(rig: &Rig, time: u64) {
    let id = WaitId { thread: 7, began: at(time) };
    rig.exec(time - 2, 7, "/app");
    rig.tick(time - 1, 7, FIRST_PROGRAM);
    let stack = Sample { cause: Cause::Wait(id), ..sample(7, FIRST_PROGRAM) };
    rig.emit(time, EventKind::Sample(stack.into()));
    rig.machine.script().waits.push(Progress {
        throttled: Duration::ZERO,
        waker: None,
        id,
        woken: None,
        weighting: Weighting::Once,
        began_with_a_switch: true,
        is_over: false,
        totals: None,
    });
}

/// The milliseconds of each type, or `None` if it was not collected.
fn times(Window { tally, .. }: &Window) -> [Option<u64>; 2] {
    let tasks: Vec<_> = tally.tasks().collect();
    TIMES.map(|sample_type| {
        let rows = tally.rows().filter(|row| tasks[row.task].sample_type == sample_type);
        let time = rows.map(|row| row.weight.value).sum::<u64>() / 1_000_000;
        assert!(time == 0 || tally.collected.contains(sample_type));
        tally.collected.contains(sample_type).then_some(time)
    })
}

#[test]
fn a_wait_that_goes_on_counts_in_each_window_while_its_type_is_always_on() {
    let mut rig = Rig::new(1);
    rig.run_until(1200);
    rig.request(|reply| Request::SetAlwaysOn(BOTH, reply)).unwrap();
    block(&rig, 1400);
    rig.run_until(3300);
    rig.request(|reply| Request::SetAlwaysOn(SampleType::Cpu.into(), reply)).unwrap();
    rig.run_until(5100);
    let expected = [(0, None), (20, Some(600)), (0, Some(1000)), (0, Some(300)), (0, None)];
    let windows: Vec<_> = rig.closed().iter().map(times).collect();
    assert_eq!(windows, expected.map(|(cpu, off_cpu)| [Some(cpu), off_cpu]));
    assert_eq!(rig.machine.script().switch_rate, None);
}

#[test]
fn a_recording_gets_only_its_types_and_adds_none_to_other_windows() {
    let mut rig = Rig::new(1);
    let recordings = [SampleType::Cpu.into(), SampleType::OffCpu.into(), BOTH]
        .map(|sample_types| rig.record(Plan { sample_types, ..plan(SampleType::Cpu, 500) }));
    block(&rig, 100);
    rig.machine.script().lost_switches = 4;
    assert!(rig.status().off_cpu.unwrap().attached);
    rig.run_until(1100);
    let windows = recordings.map(|mut it| it.deliveries.try_recv().unwrap().window);
    let expected = [[Some(20), None], [None, Some(400)], [Some(20), Some(400)]];
    assert_eq!(windows.each_ref().map(times), expected);
    assert_eq!(windows.map(|it| it.tally.lost[SampleType::OffCpu]), [0, 4, 4]);
    assert_eq!(rig.closed().iter().map(times).collect::<Vec<_>>(), [[Some(20), None]]);
    assert!(!rig.status().off_cpu.unwrap().attached);
}

#[test]
fn all_of_a_recorded_wait_has_its_waker_though_other_windows_ended_during_it() {
    // The thread runs again at once, or only after a census has found it runnable.
    for (woken, end) in [(2500, 2500), (1900, 2500)] {
        let mut rig = Rig::new(1);
        rig.request(|reply| Request::SetAlwaysOn(BOTH, reply)).unwrap();
        let mut recording = rig.record(plan(SampleType::OffCpu, 3000));
        block(&rig, 100);
        rig.run_until(woken);
        rig.machine.script().waits[0].woken = Some(at(woken));
        rig.run_until(end);
        let wait = rig.machine.script().waits.remove(0);
        let waker = Some(Waker::Interrupt);
        rig.emit(end, EventKind::Wait(Progress { is_over: true, waker, ..wait }.into()));
        rig.run_until(3500);

        let tally = recording.deliveries.try_recv().unwrap().window.tally;
        let tasks: Vec<_> = tally.tasks().collect();
        let blocked = tally.rows().filter(|row| tasks[row.task].state == State::Blocked);
        let rows: Vec<_> = blocked.map(|row| (tasks[row.task].waker, row.weight)).collect();
        assert_eq!(rows, [(waker, Weight { count: 1, value: (woken - 100) * 1_000_000 })]);
    }
}
