//! Go programs, each from a new daemon with an empty cache.

use profd_profile::Profile;
use profd_tests::{World, assert_whole, count, matches, project_path, stacks};

const REPEAT: &str = "runtime.goexit;runtime.main;main.main;main.repeat";
const OLD_GO: &str = "/usr/lib/go-1.19/bin/go";
const STRIPPED: &str = "CGO_ENABLED=0 go build -ldflags='-s -w'";
const CGO: &str = "CGO_ENABLED=1 CC=gcc go build";

/// Builds the workload with `build`, a command line, and checks the time that it spends as `name`.
fn sample(build: &str, name: &str) -> Option<Profile> {
    let world = World::new(&["go", "gcc"])?;
    let (source, program) = (project_path("tests/workloads/go"), world.path("workload"));
    let (source, program) = (source.display(), program.display());
    world.script(&format!("cd '{source}'; {build} -buildvcs=false -o '{program}'"));
    let daemon = world.daemon(&[]);
    let run = world.run(world.path("workload"), &[name]).ok();
    let profile = daemon.profile(&["--comm", "workload"]);
    // One has many goroutines. The other also enters `systemstack`, which ends an old release's stack.
    if name != "runtime" && !(build.contains(OLD_GO) && name == "cgo") {
        assert_whole(&profile, REPEAT, run.time_in("repeat"));
    }
    Some(profile)
}

/// At least `least` of all samples have `frames` on top of `main.repeat`.
fn check(build: &str, name: &str, frames: &str, least: f64) {
    let Some(profile) = sample(build, name) else { return };
    let pattern = format!("{REPEAT};{frames}");
    let share = count(&profile, |it| matches(it, &pattern)) as f64 / profile.total_count() as f64;
    assert!(share >= least, "{share} have {pattern}:\n{}", stacks(&profile, |_| true));
}

fn check_inlined_frames(build: &str) {
    check(build, "compute", "main.compute;main.sumOfSquares;main.square", 0.4);
}

#[test]
fn with_debug_information() {
    check_inlined_frames("CGO_ENABLED=0 go build");
}

#[test]
fn stripped() {
    check_inlined_frames(STRIPPED);
}

#[test]
fn position_independent() {
    check_inlined_frames("CGO_ENABLED=0 go build -buildmode=pie");
}

#[test]
fn position_independent_and_stripped() {
    check_inlined_frames(&format!("{STRIPPED} -buildmode=pie"));
}

#[test]
fn an_old_release_across_the_vdso() {
    let build = &format!("CGO_ENABLED=0 {OLD_GO} build -ldflags='-s -w'");
    check(build, "vdso", "main.clock;time.Now;time.now;clock_gettime", 0.3);
}

#[test]
fn an_old_release_into_c() {
    let build = &format!("CGO_ENABLED=1 CC=gcc {OLD_GO} build");
    check(build, "cgo", "*;runtime.cgocall;runtime.asmcgocall;*;in_c", 0.9);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn assembly_that_realigns_its_stack() {
    for build in [STRIPPED, &format!("CGO_ENABLED=0 {OLD_GO} build")] {
        let Some(profile) = sample(build, "realign") else { return };
        for function in ["InRegister", "InSlot"] {
            let pattern = format!("{REPEAT};main.realign;*;workload/assembly.{function}");
            let found = count(&profile, |it| matches(it, &pattern));
            assert!(found * 10 >= profile.total_count(), "{}", stacks(&profile, |_| true));
        }
    }
}

#[test]
fn across_systemstack() {
    let frames =
        "main.traceback;runtime.Callers;runtime.callers;runtime.systemstack;runtime.callers.func1";
    check(STRIPPED, "systemstack", frames, 0.7);
}

#[test]
fn across_the_vdso() {
    check(STRIPPED, "vdso", "main.clock;time.Now;*;clock_gettime", 0.3);
}

#[test]
fn into_c() {
    check(CGO, "cgo", "*;runtime.cgocall;runtime.asmcgocall;*;in_c", 0.9);
}

#[test]
fn into_c_and_back() {
    check(CGO, "callback", "*;runtime.asmcgocall;*;call_back;inGo;crosscall2;*;main.compute", 0.9);
}

#[test]
fn in_c_after_a_callback_moved_the_stack() {
    check(CGO, "moved", "*;runtime.cgocall;runtime.asmcgocall;*;after_callback", 0.9);
}

#[test]
fn the_scheduler_and_the_collector() {
    let Some(profile) = sample(STRIPPED, "runtime") else { return };
    let roots = ["goexit", "mcall", "morestack", "mstart", "rt0_go", "clone"];
    let is_rooted = |sample: &profd_profile::Sample| {
        roots.iter().any(|root| matches(sample, &format!("runtime.{root}")))
    };
    let rooted = count(&profile, is_rooted);
    println!("{rooted} of {} start at a root", profile.total_count());
    assert!(
        rooted * 100 >= profile.total_count() * 99,
        "{}",
        stacks(&profile, |it| !is_rooted(it))
    );
    for frame in ["runtime.gcBgMarkWorker;runtime.systemstack", "runtime.mcall"] {
        assert!(count(&profile, |sample| matches(sample, &format!("*;{frame}"))) > 0, "{frame}");
    }
}
