//! Restarts, crashes and full disks.

use std::{fs, process::Command, thread::sleep, time::Duration};

use profd_proto::v1::watch_request::Start;
use profd_tests::{Daemon, World, assert_whole, built, count, eventually, matches};
use rustix::process::Signal;
use serde_json::Value;
use tonic::Code;

use super::{in_work, rpc::Watch};

fn json(world: &World, arguments: &[&str]) -> Value {
    world.profctl(&[arguments, &["--json"]].concat()).ok().json()
}

#[test]
fn sigterm_loses_nothing_and_the_history_outlives_binaries_and_cache() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let work = world.gcc("work.c", "work", &[]);
    let daemon = world.daemon(&["--label", "release=1"]);
    let run = world.run(&work, &["1000"]).ok();
    let before = daemon.profile(&["--comm", "work"]);
    let mut watch = Watch::start(&daemon, None).unwrap();
    let stopping = std::thread::spawn(move || {
        watch.window().unwrap();
        std::iter::repeat_with(|| watch.window()).find_map(Result::err).unwrap().code()
    });
    daemon.stop().ok();
    assert_eq!(stopping.join().unwrap(), Code::Unavailable);
    world.script("rm -r work cache; sleep 1");

    let daemon = world.daemon(&["--label", "release=2"]);
    let after = daemon.profile(&["--comm", "work", "--where", "release=1"]);
    assert_whole(&after, "_start;*;main;work;spin", run.time_in("work"));
    let lines = |profile: &profd_profile::Profile| {
        let mut lines: Vec<_> = profile
            .samples()
            .map(|it| format!("{it:?} {:?}", it.frames().collect::<Vec<_>>()))
            .collect();
        lines.sort_unstable();
        lines
    };
    assert_eq!(lines(&after), lines(&before));

    let gaps = &json(&world, &["query", "--since", "1h"])["gaps"];
    assert_eq!(gaps.as_array().unwrap().len(), 2, "before the first start, and between: {gaps}");
    let seconds = before.total_value() as f64 / 1e9;
    let selection = ["--since", "1h", "--comm", "work"];
    let labels = json(&world, &[&["labels", "release"], &selection[..]].concat());
    assert!((labels["values"][0]["cpu_seconds"].as_f64().unwrap() - seconds).abs() < 1e-6);
    let timeline = json(&world, &[&["timeline"], &selection[..]].concat());
    let steps = timeline["steps"].as_array().unwrap().iter();
    let sum: f64 = steps.map(|step| step["cpu_seconds"].as_f64().unwrap()).sum();
    assert!((sum - seconds).abs() < 1e-6, "{sum} and {seconds}");
}

#[test]
fn what_watch_has_delivered_survives_kill_9_and_its_cursor_resumes() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let _work = world.spawn(Command::new(world.gcc("work.c", "work", &[])).arg("3600000"));
    let (mut delivered, mut start) = (Vec::new(), None);
    for pause in [0, 3, 300] {
        let daemon = world.daemon(&["--frequency=49", "--window=1s"]);
        let since = Start::Since(std::time::UNIX_EPOCH.into());
        let mut watch = Watch::start(&daemon, start.take().or(Some(since))).unwrap();
        let (profile, summary) = watch.window().unwrap();
        sleep(Duration::from_millis(pause));
        daemon.process.signal(Signal::KILL);
        daemon.process.finish();
        delivered.push((summary.range, summary.samples, profile.total_value()));
        start = Some(Start::Cursor(watch.cursor));
    }
    let daemon = world.daemon(&["--frequency=49", "--window=1s"]);
    let mut replay =
        Watch::start(&daemon, Some(Start::Since(std::time::UNIX_EPOCH.into()))).unwrap();
    for expected in &delivered {
        let (profile, summary) = replay.window().unwrap();
        assert_eq!(&(summary.range, summary.samples, profile.total_value()), expected);
    }
    assert!(delivered.iter().any(|window| window.1 > 0));
    assert_eq!(daemon.counter("/storage/damaged_chunks"), 0);
}

fn wait_for_storage(daemon: &Daemon, what: &str, test: impl Fn(&Value) -> bool) {
    eventually(what, || test(&daemon.status()["storage"]).then_some(()));
}

#[test]
fn a_full_disk_stops_nothing_and_what_waited_is_saved_once_there_is_room() {
    const FILL: &str = "cat /dev/zero >>state/filler || true";
    let Some(world) = World::new(&["gcc"]) else { return };
    let work = world.gcc("work.c", "work", &[]);
    world.script("mkdir state; mount -t tmpfs -o size=4m small state");
    let is_full = |storage: &Value| storage["write_error"].to_string().contains("full");
    let mut expected = 0;
    // Without a database, and then with one.
    for _ in 0..2 {
        world.script(FILL);
        let daemon = world.daemon(&["--window=1s"]);
        let mut watch = Watch::start(&daemon, None).unwrap();
        world.run(&work, &["300"]).ok();
        watch.window().unwrap();
        wait_for_storage(&daemon, "the error", |it| is_full(it) && it["unsaved_windows"] != 0);
        assert!(world.profctl(&["status"]).ok().stdout.contains("full"));
        let served = in_work(&daemon.profile(&["--comm", "work"]));
        assert!(served > expected + 200, "{served} after {expected}");
        expected = served;

        world.script("rm state/filler");
        wait_for_storage(&daemon, "recovery", |it| {
            it["write_error"].is_null() && it["unsaved_windows"] == 0
        });
        assert_eq!(daemon.counter("/storage/dropped_windows"), 0);
        drop(watch);
        daemon.stop().ok();
    }
    assert_eq!(in_work(&world.daemon(&[]).profile(&["--comm", "work"])), expected);
}

#[test]
fn a_second_daemon_and_a_newer_format_are_refused() {
    let Some(world) = World::new(&[]) else { return };
    let arguments = "--config /dev/null --state-dir state --cache-dir cache --listen unix:other";
    let second = || world.run(built("profd"), &arguments.split(' ').collect::<Vec<_>>());
    let daemon = world.daemon(&[]);
    second().fails(1, &["in use by another profd", "--state-dir"]);
    assert_eq!(daemon.status()["sampling"], true);
    daemon.stop().ok();

    let path = world.path("state/history.db");
    let mut bytes = fs::read(&path).unwrap();
    bytes[60..64].copy_from_slice(&99_u32.to_be_bytes());
    fs::write(&path, &bytes).unwrap();
    second().fails(1, &["format 99", "upgrade profd"]);
    assert!(fs::read(path).unwrap() == bytes);
}

#[test]
fn debug_information_names_the_history_of_an_earlier_run_but_not_that_of_other_code() {
    let Some(world) = World::new(&["gcc", "objcopy"]) else { return };
    let id = "-Wl,--build-id=0xabcdef0123";
    world.gcc("work.c", "full", &[id]);
    world.gcc("work.c", "other", &[id, "-DLOCALS=300"]);
    let daemon = world.daemon(&["--debug-dir", "debug"]);
    world.script("objcopy --strip-all other work; ./work 300; rm work");
    let in_other = daemon.profile(&["--comm", "work"]).total_count();
    let first = world.script("objcopy --strip-all full work; ./work 500");
    assert_eq!(in_work(&daemon.profile(&["--comm", "work"])), 0);
    daemon.stop().ok();

    world.script("mkdir -p debug/.build-id/ab; mv full debug/.build-id/ab/cdef0123.debug");
    let daemon = world.daemon(&["--debug-dir", "debug"]);
    let second = world.script("./work 100");
    let worth = (first.time_in("work") + second.time_in("work")).as_secs_f64() * 997.0;
    let profile = eventually("names", || {
        Some(daemon.profile(&["--comm", "work"])).filter(|it| in_work(it) as f64 > worth / 2.0)
    });
    let unnamed = count(&profile, |sample| !matches(sample, "*;main"));
    assert!(unnamed >= in_other && in_other > 200, "{unnamed} and {in_other}");
}
