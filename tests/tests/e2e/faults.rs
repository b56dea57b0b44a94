//! Faults in the daemon's surroundings, each of which may cost only what it touches.

use std::{fs, process::Command};

use profd_profile::Profile;
use profd_tests::{Daemon, World, assert_whole, built, count, eventually, has_frame};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use crate::files::daemon_with_holdable_workers;

const IN_WORK: &str = "_start;*;main;work";

fn daemon_with_faulty_workers(world: &World) -> Daemon<'_> {
    let shim = world.gcc("worker_faults.c", "worker_faults.so", &["-shared", "-fPIC"]);
    world.daemon_from(Command::new(built("profd")).env("LD_PRELOAD", shim))
}

fn has_problem(daemon: &Daemon, text: &str) -> Option<()> {
    daemon.status()["problems"].to_string().contains(text).then_some(())
}

#[test]
fn cache_files_that_are_cut_short_or_overwritten_cost_nothing() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("work.c", "work", &["-static"]);
    let daemon = world.daemon(&[]);
    for (comm, damage) in [
        ("intact", ":"),
        ("overwritten", "dd if=/dev/urandom bs=$(stat -c %s $file) count=1 conv=notrunc of=$file"),
        ("cut", "truncate -s 0 $file"),
    ] {
        let run = world.script(&format!(
            "for file in cache/*; do {damage} || :; done; ./work 50 >/dev/null; ln work {comm}; ./{comm} 200"
        ));
        assert_whole(&daemon.profile(&["--comm", comm]), IN_WORK, run.time_in("work"));
    }
    daemon.stop().ok();
}

#[test]
fn a_shortage_of_descriptors_costs_nothing_once_it_is_over() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("work.c", "work", &[]);
    let daemon = daemon_with_faulty_workers(&world);
    let during = world.script("touch no_descriptors; ./work 200");
    eventually("a failure", || has_problem(&daemon, "work is tried again"));
    let after = world.script("rm no_descriptors; ./work 200");
    let time = during.time_in("work") + after.time_in("work");
    assert_whole(&daemon.profile(&["--comm", "work"]), IN_WORK, time);
}

#[test]
fn a_binary_first_seen_while_the_daemon_has_no_descriptors_is_whole_afterwards() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("work.c", "work", &[]);
    let daemon = world.daemon(&[]);
    let set_limit = |limit| {
        let pid = Pid::from_raw(daemon.process.id().cast_signed());
        prlimit(pid, Resource::Nofile, limit).unwrap()
    };
    let usual = set_limit(Rlimit { current: Some(10), ..getrlimit(Resource::Nofile) });
    let run = world.script("./work 300; sleep 1.5");
    set_limit(usual);
    assert_whole(&daemon.profile(&["--comm", "work"]), IN_WORK, run.time_in("work"));
    for over in ["is tried again", "cannot sample every CPU"] {
        eventually(over, || has_problem(&daemon, over).is_none().then_some(()));
    }
    assert!(daemon.stop().ok().stderr.contains("work is tried again: it cannot be opened"));
}

#[test]
fn a_deleted_socket_is_made_again() {
    let Some(world) = World::new(&[]) else { return };
    let daemon = world.daemon(&[]);
    fs::remove_file(daemon.socket()).unwrap();
    eventually("an answer", || world.profctl(&["status"]).status.success().then_some(()));
    assert!(daemon.stop().ok().stderr.contains("was deleted, and has been made again"));
    world.script("test ! -e /run/profd/profd.sock");
}

#[test]
fn the_index_of_a_killed_worker_is_made_again_after_its_process_has_ended() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("work.c", "work", &["-static"]);
    let daemon = daemon_with_faulty_workers(&world);
    let has_lines = |profile: Profile| {
        let mut frames = profile.samples().flat_map(|sample| sample.frames());
        frames.any(|frame| frame.name == "main" && frame.line > 0)
    };
    // Another binary's worker may be the one that is killed.
    let comm = eventually("a killed worker", || {
        let comm = format!("work{}", fs::read_dir(world.path("")).unwrap().count());
        world.gcc("work.c", &comm, &["-static", &format!("-Wl,--defsym={comm}=0")]);
        daemon.profile(&[]);
        fs::write(world.path("kill_worker"), "").unwrap();
        world.run(format!("./{comm}"), &["100"]).ok();
        daemon.profile(&[]);
        has_problem(&daemon, &format!("{comm}: only symbol tables")).map(|()| comm)
    });
    eventually("lines", || has_lines(daemon.profile(&["--comm", &comm])).then_some(()));
}

#[test]
fn samples_that_wait_hold_up_no_other_answer_and_are_named_if_they_give_up() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("work.c", "work", &["-static"]);
    let daemon = daemon_with_holdable_workers(&world);
    world.script("touch hold; ./work 200");
    let ask = |arguments: &[&str]| {
        profd_tests::Running::spawn(
            world.profctl_command(arguments).env("PROFCTL_TARGET", daemon.target()),
        )
    };
    let waiting = [(); 3].map(|()| ask(&["labels", "comm"]));
    for _ in 0..3 {
        ask(&["labels", "comm", "--since=2h", "--until=1h"]).finish().ok();
    }
    for query in &waiting {
        query.wait_for("");
    }

    let too_late = |reason: &serde_json::Value| reason["name"] == "rules not ready in time";
    for query in waiting {
        query.finish().ok();
    }
    assert!(daemon.status()["truncation_reasons"].as_array().unwrap().iter().any(too_late));
    fs::remove_file(world.path("hold")).unwrap();
    let profile = daemon.profile(&["--comm", "work"]);
    assert!(count(&profile, |sample| sample.is_truncated() && has_frame(sample, "spin")) > 100);
}

#[test]
fn a_deleted_state_directory_is_made_again_with_the_windows_that_waited() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("work.c", "work", &[]);
    let daemon = world.daemon(&[]);
    let run = world.script("rm -r state; ./work 300");
    assert_whole(&daemon.profile(&["--comm", "work"]), IN_WORK, run.time_in("work"));
    assert!(daemon.stop().ok().stderr.contains("the history was deleted"));
    let daemon = world.daemon(&[]);
    assert_whole(&daemon.profile(&["--comm", "work"]), IN_WORK, run.time_in("work"));
}

#[test]
fn processes_with_65_000_mappings_lower_nobodys_rate() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("many_mappings.c", "many", &[]);
    world.script("ln many early; ln many late");
    let start = |name: &str, kind| {
        let process = world.spawn(Command::new(name).args(["65000", kind]));
        process.wait_for("mapped");
        process
    };
    let _early = start("./early", "file");
    // An unoptimized daemon needs more than the default for any load.
    let mut command = Command::new(built("profd"));
    let daemon =
        world.daemon_from(command.arg("--cpu-budget-percent=5").env_remove("PROFD_FREQUENCY"));
    let _late = start("./late", "anonymous");
    let mut costs = Vec::new();
    eventually("two reviews of the budget", || {
        let status = daemon.status();
        assert_eq!(status["frequency"], 49, "{status:#}");
        costs.push(status["cpu_budget"]["used_percent"].to_string());
        costs.dedup();
        (costs.len() > 2).then_some(())
    });
    has_problem(&daemon, "early has mapped code in over 4096 places").unwrap();
    let early = daemon.profile(&["--comm", "early"]);
    assert!(early.truncated_count() * 10 < early.total_count());
    assert!(count(&early, |sample| has_frame(sample, "main")) * 10 > early.total_count() * 9);
}
