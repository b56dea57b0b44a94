//! Python's greenlets, whose stacks must end at their entry.

use std::{collections::BTreeSet, path::Path};

use profd_profile::{Frame, Profile, Sample};
use profd_tests::{World, count, if_installed, project_path, skip, stacks};

const DEBIANS: &str = "/usr/lib/python3/dist-packages/greenlet";
const ENTRY: &str = "greenlet::UserGreenlet::inner_bootstrap";

fn is_in(frame: &Frame, binary: &str) -> bool {
    frame.module().contains(binary)
}

fn is_working(sample: &Sample) -> bool {
    sample.frames().any(|frame| frame.linkage_name == "burn")
}

/// Samples have no Python frames until the interpreter is indexed, which may take a run or two.
fn sample(world: &World, python: &str) -> Profile {
    let daemon = world.daemon(&[]);
    let workload = project_path("tests/workloads/python/greenlets.py");
    let mut runs = (0..5).map(|_| {
        world.script(&format!("{python} '{}'", workload.display()));
        daemon.profile(&[])
    });
    runs.find(|profile| count(profile, is_working) >= 300).expect("samples with Python frames")
}

/// The work's stacks must start with `root`, and have nothing of the greenlet that started it.
fn check(world: &World, python: &str, root: &str) {
    let profile = sample(world, python);
    let is_right = |sample: &Sample| {
        let frames: Vec<_> = sample.frames().collect();
        let in_module = frames.iter().filter(|it| is_in(it, "_greenlet"));
        let in_python = frames.iter().filter(|it| is_in(it, "[python]"));
        frames[0].name.starts_with(root)
            && in_module.map(|it| it.address).collect::<BTreeSet<_>>().len() == 1
            && in_python.map(|it| it.linkage_name).eq(["job", "burn"])
    };
    let (all, right) = (count(&profile, is_working), count(&profile, is_right));
    let others = stacks(&profile, |it| is_working(it) && !is_right(it));
    assert!(right * 100 >= all * 99, "{right} of {all}:\n{others}");
}

fn with_debians() -> Option<World> {
    if !Path::new(DEBIANS).exists() {
        return skip("python3-greenlet is not installed");
    }
    World::new(&[])
}

#[test]
fn the_wheel() {
    let Some(python) = if_installed("venv/bin/python") else { return };
    let Some(world) = World::new(&[]) else { return };
    check(&world, &format!("'{}'", python.display()), ENTRY);
}

#[test]
fn debians_stripped_module() {
    let Some(world) = with_debians() else { return };
    check(&world, "/usr/bin/python3", ENTRY);
}

#[test]
fn a_module_without_a_known_entry_gives_no_callers_from_beyond_it() {
    let Some(world) = with_debians() else { return };
    world.script(&format!("cp -r {DEBIANS} .; sed -i s/inner_boot/other_boot/g greenlet/*.so"));
    check(&world, "PYTHONPATH=. /usr/bin/python3", "[truncated]");
}
