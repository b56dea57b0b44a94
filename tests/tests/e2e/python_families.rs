//! Programs that have the same addresses, since they run without ASLR.

use std::{fs, process::Command};

use profd_profile::Sample;
use profd_tests::{Running, count, eventually, project_path, stacks};

use crate::python::{Setting, has, interpreters, mixed};

#[test]
fn interpreters_at_the_same_addresses_keep_their_own_names() {
    let Some(Setting { world, .. }) = &Setting::new("3.12") else { return };
    fs::copy(project_path("tests/workloads/python/twins.py"), world.path("twins.py")).unwrap();
    // Paths of one length put the main stacks at one address.
    world.script("ln -s bin/python one; ln -s /usr/bin/python3.11 two");
    let daemon = world.daemon(&[]);
    let known = interpreters(&daemon);
    let start = |(python, letter)| {
        let mut setarch = Command::new("setarch");
        world.spawn(
            setarch.args(["-R", python, "-B", "twins.py", letter]).env("PYTHONHASHSEED", "0"),
        )
    };
    let mut main_stacks = Vec::new();
    for at_once in [&[("./one", "a"), ("./one", "b"), ("./two", "c")][..], &[("./one", "d")]] {
        let pythons: Vec<Running> = at_once.iter().copied().map(start).collect();
        for python in &pythons {
            let pid = python.inner_pid().parse().unwrap();
            eventually("the interpreter", || known.get(&pid, 0).ok());
        }
        let _open = fs::File::options().read(true).write(true).open(world.path("go")).unwrap();
        main_stacks.extend(pythons.into_iter().map(|it| it.finish().ok().stdout));
    }
    assert!(main_stacks.iter().all(|it| *it == main_stacks[0]), "{main_stacks:?}");

    let profile = daemon.profile(&[]);
    for letter in ["a", "b", "c", "d"] {
        let (comm, name) = (format!("twin_{letter}"), letter.to_owned() + &"_".repeat(70));
        let is_its = |it: &Sample| it.label("comm") == Some(&comm);
        let is_wrong = |it: &Sample| is_its(it) && !has(it, &name);
        let (all, wrong) = (count(&profile, is_its), count(&profile, is_wrong));
        println!("{letter}: {wrong} wrong of {all}");
        assert!(all >= 300 && wrong * 100 <= all, "{all}:\n{}", stacks(&profile, is_wrong));
        let is_foreign = |name: &str| name.ends_with("_____") && !name.starts_with(letter);
        let has_foreign = |it: &Sample| it.frames().any(|frame| is_foreign(frame.linkage_name));
        assert_eq!(count(&profile, |it| is_its(it) && has_foreign(it)), 0);
    }
    eventually("their entries to go", || known.keys().next().is_none().then_some(()));
}

#[test]
fn an_entry_ends_with_an_exec() {
    let Some(Setting { world, .. }) = &Setting::new("3.12") else { return };
    let daemon = world.daemon(&[]);
    let known = interpreters(&daemon);
    let script = "import gate, os; os.execl('/bin/sh', 'sh', '-c', 'while :; do :; done')";
    let python = world.spawn(Command::new("setarch").args(["-R", "bin/python", "-c", script]));
    let pid = python.inner_pid().parse().unwrap();
    eventually("the interpreter", || known.get(&pid, 0).ok());
    world.script(": >go");
    let profile = eventually("the shell's samples", || {
        Some(daemon.profile(&["--comm", "sh"])).filter(|it| it.total_count() >= 100)
    });
    assert_eq!(count(&profile, |it| !mixed(it).is_empty()), 0);
    assert_eq!(known.keys().count(), 0);
}
