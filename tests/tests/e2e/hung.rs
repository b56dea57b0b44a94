//! The stacks of threads that fell asleep before anybody looked.

use std::{fs, time::Duration};

use profd_tests::{Language, Running, World, eventually, matches, read_profile, stacks};
use serde_json::Value;

use crate::off_cpu::time;

/// Starts the workload, and waits until at most `running` of its threads are not asleep.
fn hang(world: &World, command: &str, running: usize) -> Running {
    let process = world.start(&format!("exec {command}"));
    process.wait_for("ready");
    let awake = || {
        let threads = fs::read_dir(format!("/proc/{}/task", process.id())).unwrap();
        let states =
            threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("status")).ok());
        states.filter(|it| !it.contains("State:\tS")).count()
    };
    eventually("the hang", || (awake() <= running).then_some(()));
    process
}

pub(crate) fn dump(world: &World, process: &Running) -> Vec<Value> {
    let mut dump =
        world.profctl(&["dump", "--json", "--timeout=5m", "-p", &process.inner_pid()]).ok().json();
    serde_json::from_value(dump["threads"].take()).unwrap()
}

/// How many of the threads are in `state`, and have a frame that `is_wanted` picks.
pub(crate) fn count(threads: &[Value], state: &str, is_wanted: impl Fn(&Value) -> bool) -> usize {
    let has_it = |thread: &&Value| thread["frames"].as_array().unwrap().iter().any(&is_wanted);
    threads.iter().filter(|it| it["state"] == state).filter(has_it).count()
}

/// Checks that no stack is truncated, and that so many threads are on the line that is marked `stuck`.
#[track_caller]
fn assert_stuck(world: &World, threads: &[Value], file: &str, function: &str, stuck: usize) {
    let source = fs::read_to_string(world.path("hung").join(file)).unwrap();
    let line = source.lines().position(|it| it.ends_with(" stuck")).unwrap() + 1;
    let is_there = |it: &Value| {
        it["symbol"] == function
            && it["line"] == line
            && it["file"].as_str().unwrap().ends_with(file)
    };
    let text = Value::from(threads).to_string();
    assert_eq!(count(threads, "blocked", is_there), stuck, "{text}");
    assert!(!text.contains("[truncated]"), "{text}");
}

fn assert_dumped(language: Language, file: &str, function: &str, stuck: usize) -> Option<()> {
    let (world, command) = language.world("hung")?;
    let process = hang(&world, &command, 0);
    assert_stuck(&world, &dump(&world, &process), file, function, stuck);
    Some(())
}

#[test]
fn in_go() {
    assert_dumped(Language::Go, "hung.go", "main.transfer", 1);
}

#[test]
fn in_python() {
    assert_dumped(Language::Python, "hung.py", "transfer", 2);
}

#[test]
fn in_java() {
    assert_dumped(Language::Java, "Hung.java", "Hung.transfer", 2);
}

#[test]
fn in_node() {
    assert_dumped(Language::Node, "hung.js", "transfer", 1);
}

#[test]
fn a_thousand_threads_are_dumped_and_none_is_woken() {
    let Some((world, command)) = Language::C.world("hung") else { return };
    let process = hang(&world, &format!("{command} 1000"), 1);
    let switches = || {
        let script = format!(
            "awk '/^voluntary/ {{ n += $2 }} END {{ print n }}' /proc/{}/task/*/status",
            process.inner_pid()
        );
        world.script(&script).stdout
    };
    let (before, threads) = (switches(), dump(&world, &process));
    assert_stuck(&world, &threads, "hung.c", "transfer", 999);
    let spinning =
        ["running", "runnable"].map(|state| count(&threads, state, |it| it["symbol"] == "spinner"));
    assert_eq!((threads.len(), spinning[0] + spinning[1], switches()), (1001, 1, before));
    world.profctl(&["dump", "-p", "99999"]).fails(1, &["no process 99999"]);
}

#[test]
fn an_off_cpu_recording_has_the_user_stacks_of_a_deadlock() {
    let Some((world, command)) = Language::Python.world("hung") else { return };
    let process = hang(&world, &command, 0);
    // The second has collected off-CPU time since before anybody asked for this process's.
    for options in [&[][..], &["--off-cpu"]] {
        let daemon = world.daemon(options);
        world.script(&format!("profctl record --off-cpu -d 1s -p {}", process.inner_pid()));
        let profile = read_profile(world.path("profile.pb.gz"));
        let stuck = time(&profile, |it| matches(it, "*;start_thread;*;transfer (hung.py:11)"));
        assert!(
            stuck.abs_diff(2 * profile.duration()) < Duration::from_millis(20),
            "{options:?}: {stuck:?}\n{}",
            stacks(&profile, |_| true)
        );
        daemon.stop();
    }
}
