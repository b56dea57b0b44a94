//! No package has a tail-calling interpreter, so a small program stands in for one.

use std::process::Command;

use profd_profile::Sample;
use profd_tests::{count, matches, stacks, tool};

use crate::python::{Setting, has};

#[test]
fn handlers_have_no_frames_of_their_own() {
    let Some(setting @ Setting { world, prefix }) = &Setting::new("3.14") else { return };
    let Some(_) = tool("clang-19") else { return };
    let headers = ["", "/internal", "/internal/mimalloc"]
        .map(|folder| format!("-I{prefix}/include/python3.14{folder}"));
    let flags = [&["-O2", "-rdynamic", "-s"][..], &headers.each_ref().map(String::as_str)].concat();
    let program = world.compile("clang-19", "python/tail_calls.c", "python-tail", &flags);
    let daemon = world.daemon(&[]);
    setting.finish(&daemon, world.spawn(&mut Command::new(program)));

    let profile = daemon.profile(&["--comm", "python-tail"]);
    let inner = "_start;*;main;outer (app.py:3);call_back;inner (app.py:7)";
    let in_inner = |it: &Sample| it.frames().last().is_some_and(|it| it.linkage_name == "inner");
    let in_add = |it: &Sample| has(it, "add");
    let right = [
        count(&profile, |it| in_inner(it) && matches(it, inner)),
        count(&profile, |it| in_add(it) && matches(it, &format!("{inner};add"))),
    ];
    let all = count(&profile, |it| it.frames().all(|frame| !frame.is_kernel()));
    assert!(
        right.iter().all(|&it| it >= 50) && right.iter().sum::<u64>() * 100 >= all * 97,
        "{right:?} of {all}:\n{}",
        stacks(&profile, |_| true)
    );
}
