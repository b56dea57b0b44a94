//! Generated code that keeps no frame pointer, whose rules are inferred from its instructions.

use std::fs;

use profd_profile::{Profile, Sample};
use profd_tests::{World, built, count, if_installed, matches, project_path};

use super::{assert_share, has, record, sample, start, world};

const FRAMELESS: &str = "_start;*;main;caller;must_appear;jit_outer";

fn is_generated(sample: &Sample) -> bool {
    sample.frames().any(|frame| frame.module() == "[jit]") || has(sample, "[jit]")
}

/// Its native callers keep frame pointers, so following that register skips them without a trace.
fn frameless_world() -> Option<World> {
    let world = world(&["gcc"])?;
    world.gcc("jit/frameless.c", "tmp/frameless", &["-fno-omit-frame-pointer"]);
    Some(world)
}

/// Each stack is the right one, or what is left of that.
#[track_caller]
fn assert_no_false_caller(profile: &Profile) {
    let right = [FRAMELESS, "[truncated];jit_inner", "[truncated];jit_outer"];
    assert_share(profile, 100, is_generated, |it| right.iter().any(|stack| matches(it, stack)));
}

#[test]
fn code_with_a_map_and_no_frame_pointer_has_its_callers_and_soon_needs_no_copies() {
    let Some(world) = frameless_world() else { return };
    for arguments in [&["--copy-stacks"][..], &[]] {
        let daemon = world.daemon(arguments);
        let profile = sample(&world, &daemon, "exec ./frameless steady");
        assert_no_false_caller(&profile);
        // Until the daemon has had a CPU and inferred the rule, stacks end in the generated code.
        assert_share(&profile, 70, is_generated, |it| {
            matches(it, &format!("{FRAMELESS};jit_inner"))
        });
        let [copied, all] =
            ["/samples/finished_in_daemon", "/samples/total"].map(|it| daemon.counter(it));
        assert!(!arguments.is_empty() || copied * 2 < all, "{copied} of {all} were copied");
        daemon.stop().ok();
    }
}

#[test]
fn code_that_changes_or_proves_nothing_gets_no_false_caller() {
    let Some(world) = frameless_world() else { return };
    let daemon = world.daemon(&[]);
    let jumping = sample(&world, &daemon, "exec ./frameless jumping");
    assert_share(&jumping, 99, is_generated, |it| matches(it, "[truncated];jit_inner"));
    let changing = sample(&world, &daemon, "exec ./frameless changing");
    assert_no_false_caller(&changing);
    assert_share(&changing, 50, is_generated, |it| matches(it, FRAMELESS));
}

#[test]
fn status_counts_whole_and_named_stacks_as_profiles_show_them() {
    let Some(world) = frameless_world() else { return };
    let daemon = world.daemon(&[]);
    // A map that lacks the code, one that has it only at the end, and stacks that end in it.
    let scripts = [
        "touch perf-$$.map; exec ./compiler run=300",
        "exec ./compiler run=300 map=jit_late",
        "exec ./frameless jumping",
    ];
    // They stay, since `status` soon forgets a process that has ended.
    let processes = scripts.map(|script| start(&world, &format!("{script} wait")));
    for process in &processes {
        process.wait_for("waiting");
    }
    let (profile, status) = (daemon.profile(&[]), daemon.status());
    let counted = |name: &str| -> u64 {
        let runtimes = status["runtimes"].as_array().unwrap();
        runtimes.iter().map(|runtime| runtime[name].as_u64().unwrap()).sum()
    };
    let shown = |is_whole: bool, is_named: bool| {
        count(&profile, |it| {
            is_generated(it) && it.is_truncated() != is_whole && has(it, "[jit]") != is_named
        })
    };
    let [named, unnamed, truncated] =
        [shown(true, true), shown(true, false), shown(false, true) + shown(false, false)];
    assert!(named.min(unnamed).min(truncated) >= 100, "{named}, {unnamed} and {truncated}");
    assert_eq!(
        ["samples", "unnamed_samples", "incomplete_samples"].map(counted),
        [named, unnamed, unnamed + truncated]
    );
    let is_truncated = |it: &Sample| matches(it, "[truncated]");
    assert_eq!(status["samples"]["truncated"], count(&profile, is_truncated));
}

#[test]
fn pcre() {
    let Some(world) = world(&["grep"]) else { return };
    world.script(
        "seq -f 'the cat sat on mät %.0f, and the other cat sat on the bar' 200000 >tmp/text",
    );
    // Words and letter case in UTF-8 take subroutines, which move their return addresses.
    let grep = r"env LC_ALL=C.UTF-8 grep -cP (?i)\b(\w+)\s.*\b\1\b.*(foo|ba[rz])+\d|99999 text";
    let profile = record(&world, grep);
    assert_share(&profile, 95, is_generated, |it| !it.is_truncated());
    assert_share(&profile, 100, is_generated, |it| {
        it.is_truncated() || matches(it, "*;__libc_start_main;*;pcre2_match_8;*;[jit]")
    });
}

/// The second round of a script. By then its binaries have been indexed.
fn sample_python(world: &World, python: &str, script: &str) -> Profile {
    for name in [script, "rounds.py"] {
        fs::copy(project_path("tests/workloads/jit").join(name), world.path("tmp").join(name))
            .unwrap();
    }
    world.script("rm -rf state tmp/go; mkfifo tmp/go");
    let process = start(world, &format!("exec env {python} {script}"));
    process.wait_for("before warm");
    let daemon = world.daemon(&[]);
    let [_, hot] = [("warm", "before hot"), ("hot", "spent")].map(|(name, end)| {
        world.script(": >tmp/go");
        process.wait_for(end);
        daemon.profile(&["--comm", name])
    });
    daemon.stop().ok();
    hot
}

/// The command of an interpreter that is quick to index.
fn stripped_python(world: &World, version: &str) -> Option<String> {
    let prefix = if_installed(&format!("python-{version}"))?.display().to_string();
    let warm = format!("'{}' cache warm --cache-dir cache", built("profctl").display());
    world.script(&format!(
        "strip '{prefix}/bin/python' -o tmp/python{version}; {warm} tmp/python{version}"
    ));
    Some(format!("PYTHONHOME='{prefix}' ./python{version}"))
}

/// Nearly all stacks are whole and have Python frames, which are one of `chains` on top of `run`.
#[track_caller]
fn assert_python(profile: &Profile, chains: &[&str]) {
    let chain = |sample: &Sample| {
        let frames = sample.frames().filter(|it| it.module() == "[python]");
        frames.map(|frame| frame.linkage_name).collect::<Vec<_>>().join(";")
    };
    let is_right = |it: &Sample| {
        let chain = chain(it);
        let top = chain.strip_prefix("<module>;run");
        it.is_truncated()
            || chain.is_empty()
            || top.is_some_and(|top| top.is_empty() || chains.contains(&top))
    };
    assert_share(
        profile,
        95,
        |_| true,
        |it| matches(it, "_start;*;Py_RunMain") && has(it, "<module> ("),
    );
    assert_share(profile, 100, |_| true, is_right);
}

const CALLS: [&str; 3] = [";outer", ";outer;inner", ";outer;inner;leaf"];

#[test]
fn python_with_trampolines_for_perf() {
    let Some(world) = world(&["strip"]) else { return };
    let Some(python) = stripped_python(&world, "3.12") else { return };
    let profile = sample_python(&world, &format!("{python} -X perf"), "calls.py");
    world.script("grep -q py::leaf tmp/perf-*.map");
    assert_python(&profile, &CALLS);
    assert_share(
        &profile,
        100,
        |it| has(it, "<module> (") && !it.is_truncated(),
        |it| !is_generated(it),
    );
}

#[test]
fn python_with_its_jit_compiler() {
    let Some(world) = world(&["strip"]) else { return };
    for version in ["3.13", "3.14"] {
        let Some(python) = stripped_python(&world, version) else { return };
        let profile = sample_python(&world, &format!("PYTHON_JIT=1 {python}"), "calls.py");
        assert_python(&profile, &CALLS);
        assert_share(&profile, 95, is_generated, |it| !it.is_truncated());
    }
}

#[test]
fn numba() {
    let Some(world) = world(&[]) else { return };
    let Some(numba) = if_installed("venv/bin/numba") else { return };
    let python = format!("'{}'", numba.with_file_name("python").display());
    let profile = sample_python(&world, &python, "compiled.py");
    assert_python(&profile, &[";outer"]);
    assert_share(&profile, 95, |_| true, is_generated);
}
