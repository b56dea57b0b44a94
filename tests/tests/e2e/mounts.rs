//! Programs on a file system that stops answering.

use std::{fs, path::Path, process::Command, time::Duration};

use profd_tests::{Daemon, Running, World, assert_whole, count, eventually, has_frame, skip};

const IN_WORK: &str = "_start;*;main;work";

/// Serves `work` as `far/appN`, and stalls while there is a file `stall`.
fn mount(world: &World) -> Option<Running> {
    if !Path::new("/dev/fuse").exists() {
        return skip("the kernel has no FUSE");
    }
    world.gcc("stalling_fs.c", "stalling_fs", &[]);
    world.gcc("work.c", "work", &[]);
    fs::create_dir(world.path("far")).unwrap();
    let server = world.spawn(Command::new("./stalling_fs").args(["far", "work", "stall"]));
    server.wait_for("mounted");
    Some(server)
}

fn names_the_mount(daemon: &Daemon) -> bool {
    daemon.status()["problems"].to_string().contains("/far (fuse from stalling_fs) does not answer")
}

/// Starts programs that have been loaded by the time that the file system stalls.
fn start_and_stall(world: &World, numbers: std::ops::Range<u32>) -> Vec<Running> {
    let start = |number| {
        let program = world.spawn(Command::new(format!("far/app{number}")).arg("3600000"));
        eventually("CPU time", || (program.cpu_seconds() > 0.0).then_some(()));
        program
    };
    let programs = numbers.map(start).collect();
    fs::write(world.path("stall"), "").unwrap();
    programs
}

#[test]
fn only_the_programs_of_a_stalled_mount_suffer_and_only_until_it_answers() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let Some(_server) = mount(&world) else { return };
    let programs = start_and_stall(&world, 0..5);
    let daemon = world.daemon(&["--frequency=199"]);
    eventually("the mount's name", || names_the_mount(&daemon).then_some(()));
    assert_eq!(daemon.status()["truncation_reasons"][0]["name"], "mount does not answer");

    world.gcc("work.c", "near", &["-O1"]);
    world.run("./near", &["300"]).ok();
    let near = daemon.profile(&["--comm", "near"]);
    assert!(near.total_count() > 20 && near.truncated_count() == 0);
    assert!(count(&near, |sample| has_frame(sample, "work")) > 20);
    let far = daemon.profile(&["--comm", "app3"]);
    assert!(far.total_count() > 0 && count(&far, |sample| has_frame(sample, "spin")) == 0);

    fs::remove_file(world.path("stall")).unwrap();
    drop(programs);
    eventually("names for the samples of the stall", || {
        let far = daemon.profile(&["--comm", "app3"]);
        let named = count(&far, |sample| sample.is_truncated() && has_frame(sample, "spin"));
        (2 * named > far.truncated_count() && !names_the_mount(&daemon)).then_some(())
    });
}

#[test]
fn a_stalled_mount_does_not_keep_the_daemon_from_ending() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let Some(server) = mount(&world) else { return };
    let programs = start_and_stall(&world, 0..2);
    let daemon = world.daemon(&["--frequency=199"]);
    eventually("the mount's name", || names_the_mount(&daemon).then_some(()));
    daemon.stop().ok();
    drop((server, programs));
}

#[test]
fn programs_on_fuse_have_whole_and_named_stacks_also_for_a_daemon_that_is_not_root() {
    let Some(world) = World::new(&["gcc", "setpriv"]) else { return };
    let Some(_server) = mount(&world) else { return };
    world.script("mkdir state cache /run/profd; chown nobody state cache /run/profd");
    let mut command = Command::new("setpriv");
    let held = "+bpf,+perfmon,+sys_ptrace,+dac_read_search,+checkpoint_restore,+sys_admin";
    command.args(["--reuid=nobody", "--clear-groups", "--inh-caps", held, "--ambient-caps", held]);
    fs::copy(profd_tests::built("profd"), world.path("profd")).unwrap();
    let daemon = world.daemon_from(command.arg("./profd"));
    let run = world.run("far/app0", &["500"]).ok();
    assert!(run.time_in("work") > Duration::ZERO);
    assert_whole(&daemon.profile(&["--comm", "app0"]), IN_WORK, run.time_in("work"));
}
