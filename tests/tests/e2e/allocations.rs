//! Allocations and the live heap, in recordings.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    process::Stdio,
};

use profd_tests::{
    World, count, eventually, if_installed, matches, project_path, read_profile, stacks,
};
use rustix::process::Signal;

use crate::memory::{self, assert_sizes, mebibytes, record};

const KEPT: [(&str, f64); 3] = [("large", 100.0), ("small", 64.0), ("aligned", 40.0)];

fn assert_allocator(compiler: &str, flags: &[&str]) -> Option<World> {
    let world = World::new(&[compiler])?;
    world.compile(
        compiler,
        "memory/known.c",
        "known",
        &[&["-O2", "-g", "-fno-builtin"], flags].concat(),
    );
    let daemon = world.daemon(&[]);
    for (profile_type, share) in [("alloc", 1.0), ("heap", 0.0)] {
        let profile = record(&world, profile_type, "./known blocks");
        assert_sizes(&profile, &KEPT);
        assert_sizes(&profile, &[("churn", 200.0 * share), ("freed", 50.0 * share)]);
        assert!(
            count(&profile, |it| matches(it, "*;main;large")) >= 100,
            "{}",
            stacks(&profile, |_| true)
        );
    }
    drop(daemon);
    Some(world)
}

fn assert_operators(world: &World, flags: &[&str], command: &str) {
    world.compile(
        "g++",
        "memory/known.cc",
        "operators",
        &[&["-O2", "-Wl,--no-as-needed"], flags].concat(),
    );
    for (profile_type, dropped) in [("alloc", 64.0), ("heap", 0.0)] {
        let profile = record(world, profile_type, command);
        assert_sizes(&profile, &[("kept", 48.0), ("large", 16.0), ("quiet", 16.0)]);
        assert_sizes(&profile, &[("dropped", dropped), ("refused", 0.0)]);
        // The standard library's `new` calls `malloc`, and so is the leaf.
        let stack = if flags.is_empty() { "*;main;kept;*" } else { "*;main;kept" };
        let whole = count(&profile, |it| matches(it, stack));
        assert!(whole >= 48, "{}", stacks(&profile, |_| true));
    }
}

fn assert_library(flags: &[&str]) {
    assert_allocator("gcc", flags)
        .inspect(|world| assert_operators(world, flags, "./operators throw"));
}

#[test]
fn glibc() {
    assert_library(&[]);
}

#[test]
fn static_musl() {
    assert_allocator("musl-gcc", &["-static"]);
}

#[test]
fn jemalloc() {
    assert_library(&["-l:libjemalloc.so.2"]);
}

#[test]
fn tcmalloc() {
    assert_library(&["-l:libtcmalloc.so.4"]);
}

#[test]
fn mimalloc() {
    // Debian builds it as C, so its `new` aborts where others throw.
    let flags = ["-l:libmimalloc.so.2"];
    assert_allocator("gcc", &flags).inspect(|world| assert_operators(world, &flags, "./operators"));
}

#[test]
fn python_has_its_frames() {
    let Some(world) = World::new(&["python3"]) else { return };
    let command = memory::python(&world);
    assert_sizes(
        &record(&world, "alloc", &command),
        &[("large", 150.0), ("small", 50.0), ("churn", 100.0)],
    );
    assert_sizes(
        &record(&world, "heap", &command),
        &[("large", 150.0), ("small", 50.0), ("churn", 0.0)],
    );
}

#[test]
fn a_descendant_is_followed() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("memory/known.c", "known", &["-fno-builtin"]);
    assert_sizes(&record(&world, "heap", "sh -c 'sleep 1 | ./known asked; :'"), &KEPT);
}

#[test]
fn a_block_stays_live_through_reallocations_and_one_that_fails() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("memory/known.c", "known", &["-fno-builtin"]);
    let profile = record(&world, "heap -d 2s", "./known reallocate || :");
    assert_sizes(&profile, &[("moved", 8.0), ("unmoved", 4.0)]);
}

/// Whether its copy of libc's code differs from the file. A private page proves nothing: after the last probe
/// has gone, the kernel may keep one with the original bytes.
fn is_patched(pid: u32) -> bool {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let line = maps.lines().find(|it| it.contains(" r-xp ") && it.ends_with("libc.so.6")).unwrap();
    let fields: Vec<_> = line.split([' ', '-']).collect();
    let [start, end, offset] = [0, 1, 4].map(|it| u64::from_str_radix(fields[it], 16).unwrap());
    let read = |path: &str, at| {
        let mut code = vec![0; usize::try_from(end - start).unwrap()];
        File::open(path).unwrap().read_exact_at(&mut code, at).unwrap();
        code
    };
    read(&format!("/proc/{pid}/mem"), start) != read(line.rsplit(' ').next().unwrap(), offset)
}

#[test]
fn a_running_process_is_probed_only_while_it_is_recorded_however_that_ends() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("memory/known.c", "known", &["-fno-builtin"]);
    world.script("mkfifo go");
    let (process, other) =
        (world.start("exec ./known asked 600 <>go"), world.start("exec sleep 600"));
    process.wait_for("ready");
    let (pid, daemon) = (process.inner_pid(), world.daemon(&[]));
    let start = || {
        let mut command =
            world.profctl_command(&["record", "--type=heap", "--timeout=5m", "-p", &pid]);
        let recording = world.spawn(command.stdin(Stdio::null()));
        assert!(recording.wait_for("Recording live heap").contains("microseconds longer"));
        assert!(is_patched(process.id()) && !is_patched(other.id()));
        recording
    };
    let recording = start();
    world.script("echo >go");
    process.wait_for("done");
    recording.signal(Signal::INT);
    recording.finish().ok();
    let profile = read_profile(world.path("profile.pb.gz"));
    assert_sizes(&profile, &KEPT);
    assert_sizes(&profile, &[("churn", 0.0), ("freed", 0.0)]);
    let await_removal =
        || eventually("the probes' end", || (!is_patched(process.id())).then_some(()));
    await_removal();

    start().signal(Signal::KILL);
    await_removal();
    let _recording = start();
    daemon.process.signal(Signal::KILL);
    await_removal();
}

#[test]
fn what_cannot_be_recorded_says_why() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("memory/known.c", "stripped", &["-static", "-s"]);
    let _daemon = world.daemon(&[]);
    world
        .profctl(&["record", "--type=alloc", "-d1s"])
        .fails(1, &["a chosen process", "--type memory"]);
    world
        .profctl(&["record", "--type=alloc", "-d1s", "--comm=nobody"])
        .fails(1, &["no running process"]);
    let reason = ["no allocator was recognized", "--type memory"];
    world
        .profctl(&["record", "--type=heap", "--timeout=5m", "--", "./stripped", "blocks", "1"])
        .fails(1, &reason);
    let process = world.start("exec ./stripped blocks 600");
    process.wait_for("done");
    world
        .profctl(&["record", "--type=heap", "-d1s", "--timeout=5m", "-p", &process.inner_pid()])
        .fails(1, &reason);
}

#[test]
fn java_has_classes_and_its_stacks() {
    let Some(world) = World::new(&["java", "javac"]) else { return };
    let source = project_path("tests/workloads/memory/Known.java").display().to_string();
    world.script(&format!("javac -d . '{source}'; profctl cache warm $(dirname $(realpath $(command -v java)))/../lib/server/libjvm.so"));
    let command = "java -Xmx64m -cp . Known";
    let profile = record(&world, "alloc", command);
    assert_sizes(
        &profile,
        &[
            ("Known.arrays", 300.0),
            ("new byte[]", 300.0),
            ("Known.objects", 100.0),
            ("new Known$Item", 100.0),
        ],
    );
    let table = world.script("profctl report profile.pb.gz --callers 'new Known$Item'").stdout;
    assert!(table.contains("Known.objects") && !table.contains("MemAllocator"), "{table}");
    let first_tier = record(&world, "alloc", "java -Xmx64m -XX:TieredStopAtLevel=1 -cp . Known");
    assert_sizes(&first_tier, &[("Known.main", 400.0)]);
    assert_sizes(
        &record(&world, "memory", "java -Xmn1g -cp . Known"),
        &[("Known.arrays", 300.0), ("Known.objects", 100.0)],
    );
}

/// Builds a folder of `tests/workloads` as `program`, stripped, with the usual Go or one of the matrix.
pub(crate) fn build_go(version: Option<&str>, folder: &str, flags: &str) -> Option<World> {
    let go = match version {
        Some(version) => {
            format!("env -u GOROOT {}", if_installed(&format!("go-{version}/bin/go"))?.display())
        }
        None => "go".to_owned(),
    };
    let world = World::new(&["go"])?;
    let (source, program) = (project_path("tests/workloads").join(folder), world.path("program"));
    let (source, program) = (source.display(), program.display());
    world.script(&format!("(cd '{source}'; CGO_ENABLED=0 {go} build {flags} -buildvcs=false -ldflags='-s -w' -o '{program}'); profctl cache warm program"));
    Some(world)
}

pub(crate) fn assert_go(version: Option<&str>) {
    let Some(world) = build_go(version, "memory/go", "") else { return };
    let kept = [("main.large", 300.0), ("main.small", 100.0)];
    let profile = record(&world, "alloc", "./program");
    assert_sizes(&profile, &[&kept[..], &[("main.churn", 400.0)]].concat());
    let profile = record(&world, "heap", "./program");
    assert_sizes(&profile, &[&kept[..], &[("main.churn", 0.0)]].concat());
    assert!(
        count(&profile, |it| matches(
            it,
            "runtime.goexit;runtime.main;main.main;main.large;main.block"
        )) > 0,
        "{}",
        stacks(&profile, |_| true)
    );
    world.script("profctl report own.pb.gz --sample-index inuse_space -o inuse.pb.gz");
    let own = read_profile(world.path("inuse.pb.gz"));
    for (function, _) in kept {
        let (ours, theirs) = (mebibytes(&profile, function), mebibytes(&own, function));
        assert!((ours - theirs).abs() < theirs / 1000.0, "{function}: {ours} and {theirs}");
    }
    assert_sizes(&record(&world, "memory", "./program"), &kept[..1]);
}

#[test]
fn go_agrees_with_its_own_profile() {
    assert_go(None);
}

#[test]
fn go_says_so_where_the_linker_has_switched_sampling_off() {
    let Some(world) = build_go(None, "memory/go", "-tags unprofiled") else { return };
    let record = ["record", "--type=heap", "--timeout=5m", "--"];
    world
        .profctl(&[&record[..], &["./program"]].concat())
        .fails(1, &["the linker switches that off"]);
}
