//! Each sample is resolved against the mappings that its process had at its time.

use super::*;

const AFTER_EXEC: Incarnation = Incarnation { exec_count: 2, ..FIRST_PROGRAM };
const WITH_REUSED_PID: Incarnation = Incarnation { start_time: 2, ..FIRST_PROGRAM };

#[test]
fn events_are_handled_in_order_of_time_however_they_arrive() {
    let mut rig = Rig::new(1);
    rig.tick(40, 7, AFTER_EXEC);
    rig.tick(20, 7, FIRST_PROGRAM);
    rig.exec(30, 7, "/second");
    rig.tick(50, 7, AFTER_EXEC);
    rig.exec(10, 7, "/first");
    assert_eq!(rig.leaves_by(1100), ["7 /first 1", "7 /second 2"]);
}

#[test]
fn an_event_from_after_the_drain_began_waits_for_earlier_ones() {
    let mut rig = Rig::new(1);
    rig.exec(10, 7, "/first");
    rig.tick(102, 7, AFTER_EXEC);
    rig.run_until(100);
    rig.exec(101, 7, "/second");
    assert_eq!(rig.leaves_by(1100), ["7 /second 1"]);
}

#[test]
fn a_reused_pid_has_the_mappings_of_its_new_parent() {
    let mut rig = Rig::new(1);
    rig.exec(10, 1, "/shell");
    rig.exec(10, 7, "/old");
    rig.tick(20, 7, FIRST_PROGRAM);
    rig.emit(30, EventKind::Exit(7));
    // The kernel is still tearing it down.
    rig.tick(31, 7, FIRST_PROGRAM);
    rig.emit(40, EventKind::Fork { parent: 1, child: 7 });
    rig.tick(50, 7, WITH_REUSED_PID);
    assert_eq!(rig.leaves_by(1100), ["7 /old 2", "7 /shell 1"]);
}

#[test]
fn an_unreported_exec_or_reuse_never_gets_the_old_mappings() {
    for incarnation in [AFTER_EXEC, WITH_REUSED_PID] {
        let mut rig = Rig::new(1);
        rig.machine.script().snapshots.insert(7, vec![mapping("/new")]);
        for pid in [7, 8] {
            rig.exec(10, pid, "/old");
            rig.tick(20, pid, FIRST_PROGRAM);
            rig.tick(30, pid, incarnation);
        }
        assert_eq!(rig.leaves_by(1100), ["7 /new 1", "7 /old 1", "8 /old 1", "8 Truncated 1"]);
    }
}

#[test]
fn after_lost_records_a_process_is_read_again() {
    let mut rig = Rig::new(1);
    rig.exec(10, 7, "/replaced");
    rig.tick(20, 7, FIRST_PROGRAM);
    rig.run_until(100);
    rig.machine.script().snapshots.insert(7, vec![mapping("/current")]);
    rig.emit(110, EventKind::LostProcessEvents(3));
    rig.tick(120, 7, FIRST_PROGRAM);
    assert_eq!(rig.leaves_by(1100), ["7 /current 1", "7 /replaced 1"]);
    assert_eq!(rig.status().samples.unwrap().lost_process_records, 3);
}

#[test]
fn an_exec_between_a_sample_and_its_snapshot_is_noticed() {
    let mut rig = Rig::new(1);
    rig.machine.script().snapshots.insert(7, vec![mapping("/later")]);
    rig.tick(10, 7, FIRST_PROGRAM);
    rig.exec(20, 7, "/later");
    rig.machine.script().now = at(30);
    assert_eq!(rig.leaves_by(1100), ["7 Truncated 1"]);
    assert_eq!(rig.status().truncation_reasons[0].name, "process gone before it was read");
}

#[test]
fn generated_code_without_symbols_has_the_kind_of_its_runtime() {
    let mut rig = Rig::new(1);
    for (pid, engine) in [(1, "/bin/node"), (2, "/lib/libjvm.so"), (3, "/bin/other")] {
        rig.exec(10, pid, engine);
        let range = RuntimeAddress(3 * CODE)..RuntimeAddress(4 * CODE);
        let mut tick = sample(pid, FIRST_PROGRAM);
        tick.user.as_mut().unwrap().frames = vec![range.start];
        rig.emit(
            20,
            EventKind::Mapped(pid, CodeMapping { range, file: None, is_shared: false }.into()),
        );
        rig.emit(30, EventKind::Sample(tick.into()));
    }
    assert_eq!(rig.leaves_by(1100), ["1 Jit(V8) 1", "2 Jit(Jvm) 1", "3 Jit(Jit) 1"]);
}
