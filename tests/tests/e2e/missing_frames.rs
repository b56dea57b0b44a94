//! What `record` and `query` say when a runtime's frames are missing.

use std::process::Command;

use profd_tests::{Daemon, Finished, World, built, eventually, run};
use rustix::process::Signal;

use crate::{files::daemon_with_holdable_workers, python::Setting};

const TOO_EARLY: &str = "before its interpreter was indexed";

const SPIN: &str = "import time\nwhile time.process_time() < 0.3: pass";

/// Debian's, which is a supported version.
const NEW: &str = "/usr/bin/python3.11";

/// A world with a stripped Python 3.8, and its path.
fn with_old_python() -> Option<(World, String)> {
    let Setting { world, .. } = Setting::new("3.8")?;
    let path = world.path("bin/python").display().to_string();
    // No sample then waits too long for it on a busy machine.
    world.profctl(&["cache", "warm", &path]).ok();
    Some((world, path))
}

/// The warnings that name a runtime, but for the one that a busy machine can cause.
fn notes(finished: Finished) -> Vec<String> {
    let stderr = finished.ok().stderr;
    let warnings = stderr.lines().filter_map(|line| line.strip_prefix("warning: "));
    let is_note = |line: &&str| ["CPython", "Node.js", "JVM"].iter().any(|it| line.starts_with(it));
    warnings.filter(is_note).filter(|it| !it.contains(TOO_EARLY)).map(str::to_owned).collect()
}

fn query(world: &World, selection: &[&str]) -> Vec<String> {
    notes(world.profctl(&[&["query", "--since", "1h", "--timeout", "5m"], selection].concat()))
}

#[track_caller]
fn assert_notes(notes: &[String], expected: &[&[&str]]) {
    let says = |words: &&[&str]| notes.iter().any(|it| words.iter().all(|word| it.contains(word)));
    assert!(notes.len() == expected.len() && expected.iter().all(says), "{notes:#?}");
}

#[test]
fn a_recording_names_an_unsupported_python_once() {
    let Some((world, old)) = with_old_python() else { return };
    world.profctl(&["cache", "warm", NEW]).ok();
    let script = format!("for it in {old} {old} {NEW}; do $it -c '{SPIN}'; done");
    let record = |script: &str| notes(world.profctl(&["record", "--", "sh", "-c", script]));
    let expected = [&format!("CPython before 3.9 in {old}: "), "3.9 to 3.15"];
    assert_notes(&record(&script), &[&expected]);

    let _daemon = world.daemon(&[]);
    let _bystander = world.spawn(Command::new(&old).args(["-c", "while True: pass"]));
    assert_notes(&record(&script), &[&expected]);
    assert_notes(&record(&format!("{NEW} -c '{SPIN}'")), &[]);
}

#[test]
fn a_query_knows_the_cause_after_the_process_and_the_daemon_have_ended() {
    let Some(world) = World::new(&[]) else { return };
    world.profctl(&["cache", "warm", NEW]).ok();
    let daemon = world.daemon(&["--copy-stacks"]);
    world.run(NEW, &["-c", SPIN]).ok();
    let expected = [&format!("CPython 3.11 in {NEW}: "), "copy_stacks"];
    assert_notes(&query(&world, &[]), &[&expected]);
    daemon.stop().ok();

    let _daemon = world.daemon(&[]);
    assert_notes(&query(&world, &["--drop-label", "exe"]), &[&expected]);
    assert_notes(&query(&world, &["--where", "comm!=python3.11"]), &[]);
    let json = world.profctl(&["query", "--since", "1h", "--json"]).ok().json();
    assert_eq!(json["missing_frames"][0]["programs"][0], NEW);
    let labels = world.profctl(&["labels"]).ok().stdout;
    assert!(labels.contains("comm") && !labels.contains("CPython"), "{labels}");
}

#[test]
fn samples_from_before_an_interpreter_was_indexed_are_mentioned_until_they_are_few() {
    let Some(setting @ Setting { world, .. }) = &Setting::new("3.12") else { return };
    let daemon = daemon_with_holdable_workers(world);
    world.script("touch hold; mkfifo more");
    let spin = |seconds| format!("while time.process_time() < {seconds}: pass");
    let (early, later) = (spin(0.2), spin(0.6));
    let script = format!(
        "import time\n{early}\nprint('spun', flush=True)\nimport gate\n{later}\nprint('paused', flush=True)\nopen('more').read()\n{}",
        spin(5.0)
    );
    let python = setting.python(&["-c", &script]);
    python.wait_for("spun");
    world.script("rm hold");
    setting.release(&daemon, &python);
    python.wait_for("paused");
    let warnings = |since: &str| {
        world
            .profctl(&["query", "--since", since, "--comm", "python", "--timeout", "5m"])
            .ok()
            .stderr
    };
    assert!(warnings("1h").contains(TOO_EARLY), "{}", warnings("1h"));

    let recording = world.spawn(&mut world.profctl_command(&["record", "-p", &python.inner_pid()]));
    recording.wait_for("Recording");
    world.script(": >more");
    python.finish().ok();
    recording.signal(Signal::INT);
    let warnings = recording.finish().ok().stderr;
    assert!(!warnings.contains(TOO_EARLY), "{warnings}");
}

#[test]
fn many_hosts_give_one_note_that_names_those_affected() {
    let Some((first, old)) = with_old_python() else { return };
    let (Some(second), Some(third)) = (World::new(&[]), World::new(&[])) else { return };
    first.script(&format!("cp -a cache '{}'", second.path("").display()));
    let worlds = [first, second, third];
    let daemons: Vec<_> = worlds.iter().map(|world| world.daemon(&[])).collect();
    let mut running = Vec::new();
    for (world, daemon) in worlds.iter().zip(&daemons).take(2) {
        running.push(world.spawn(Command::new(&old).args(["-c", "while True: pass"])));
        let samples = || daemon.status().pointer("/runtimes/0/incomplete_samples")?.as_u64();
        eventually("its samples", || samples().filter(|&count| count > 0));
    }
    let targets: Vec<_> = daemons.iter().map(Daemon::target).collect();
    for arguments in [["query", "--since", "1h"], ["record", "-d", "1s"]] {
        let mut profctl = Command::new(built("profctl"));
        profctl.args(arguments).args(targets.iter().flat_map(|target| ["--target", target]));
        let notes = notes(run(profctl.current_dir(worlds[0].path(""))));
        assert_notes(&notes, &[&["CPython before 3.9", &targets[0], &targets[1]]]);
        assert!(!notes[0].contains(&targets[2]), "{notes:?}");
    }
}
