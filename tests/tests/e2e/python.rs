//! Real interpreters, whose own view of their stacks is the answer.

use std::{collections::BTreeSet, fs, process::Command};

use aya::maps::{HashMap, Map, MapData};
use profd_ebpf::interpreter::InterpreterEntry;
use profd_profile::{Profile, Sample};
use profd_tests::{Daemon, Running, World, count, eventually, if_installed, project_path, stacks};
use serde_json::Value;

use crate::files::daemon_with_holdable_workers;

/// A world with `tour.py`, its extension, and a copy of an interpreter as `bin/python`.
pub(crate) struct Setting {
    pub world: World,
    pub prefix: String,
}

impl Setting {
    pub(crate) fn new(version: &str) -> Option<Self> {
        let world = World::new(&["gcc", "strip", "py-spy"])?;
        let prefix = if_installed(&format!("python-{version}"))?.display().to_string();
        let headers = format!("-I{prefix}/include/python{version}");
        world.gcc("python/native.c", "native.so", &["-shared", "-fPIC", &headers]);
        for name in ["tour.py", "gate.py"] {
            fs::copy(project_path("tests/workloads/python").join(name), world.path(name)).unwrap();
        }
        world.script("mkfifo go");
        // A virtual environment. Stripped, it has no symbol for the evaluator's cold part.
        world.script(&format!("'{prefix}/bin/python' -m venv --without-pip .; rm bin/python*; ln -sfn '{prefix}/lib'/*.so* lib; strip '{prefix}/bin/python' -o bin/python"));
        Some(Self { world, prefix })
    }

    pub(crate) fn python(&self, arguments: &[&str]) -> Running {
        self.world.spawn(Command::new("bin/python").args(arguments))
    }

    /// Lets a process that has imported `gate` go on once the sampler knows its interpreter. How soon
    /// that is, a benchmark measures.
    pub(crate) fn release(&self, daemon: &Daemon, python: &Running) {
        python.wait_for("ready");
        let known = interpreters(daemon);
        eventually("the interpreter", || known.keys().next()?.ok());
        self.world.script(": >go");
    }

    /// Releases it, and gives what it printed.
    pub(crate) fn finish(&self, daemon: &Daemon, python: Running) -> String {
        self.release(daemon, &python);
        python.finish().ok().stdout
    }
}

/// The eBPF map, by pid.
pub(crate) fn interpreters(
    daemon: &Daemon,
) -> HashMap<MapData, u32, [u8; size_of::<InterpreterEntry>()]> {
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", daemon.process.id())).unwrap();
    let ids = descriptors.filter_map(|entry| {
        let text = fs::read_to_string(entry.ok()?.path()).ok()?;
        text.lines().find_map(|line| line.strip_prefix("map_id:")?.trim().parse().ok())
    });
    let mut maps = ids.map(|id| MapData::from_id(id).unwrap());
    let map = maps.find(|map| map.info().unwrap().name() == b"INTERPRETERS").unwrap();
    Map::HashMap(map).try_into().unwrap()
}

/// Python's frames and the extension's two entry points, from the root.
pub(crate) fn mixed(sample: &Sample) -> String {
    let names = sample
        .frames()
        .filter(|it| it.module() == "[python]" || ["without_gil", "call_back"].contains(&it.name));
    names.map(|frame| format!("{};", frame.name)).collect::<Vec<_>>().concat()
}

pub(crate) fn has(sample: &Sample, function: &str) -> bool {
    sample.frames().any(|frame| frame.linkage_name == function)
}

fn is_steady(sample: &Sample) -> bool {
    sample.label("thread") == Some("steady")
}

fn assert_tour(daemon: &Daemon, output: &str, version: &str) {
    let profile = daemon.profile(&[]);
    let known: Vec<_> =
        output.lines().filter_map(|it| Some(format!("{};", it.strip_prefix("stack ")?))).collect();
    assert_eq!(known.len(), 11, "{output}");
    let has_stack =
        |sample: &Sample, stack: &str| !sample.is_truncated() && mixed(sample).starts_with(stack);
    let is_wrong =
        |sample: &Sample| is_steady(sample) && !known.iter().any(|it| has_stack(sample, it));
    let (all, wrong) = (count(&profile, is_steady), count(&profile, is_wrong));
    println!("{version}: {wrong} wrong of {all}");
    assert!(wrong * 100 <= all, "{wrong} of {all}:\n{}\n{known:#?}", stacks(&profile, is_wrong));
    for stack in &known {
        assert!(count(&profile, |it| is_steady(it) && has_stack(it, stack)) >= 60, "{stack}");
    }

    let in_kernel = |sample: &Sample| {
        has(sample, "in_kernel")
            && mixed(sample).ends_with(";without_gil;")
            && sample.frames().any(|it| it.is_kernel())
    };
    assert!(count(&profile, in_kernel) >= 100, "{}", stacks(&profile, is_steady));
    assert_loop_has_its_lines(&profile);
    assert_reused_addresses_have_new_names(&profile, output);

    let status = daemon.status();
    let runtime = &status["runtimes"][0];
    assert_eq!(runtime["name"], format!("CPython {}", version.trim_end_matches('t')), "{status:#}");
    assert!(runtime["samples"].as_u64() >= Some(all - wrong), "{runtime}");
}

/// Also that the evaluator's own frame has given way to Python's.
fn assert_loop_has_its_lines(profile: &Profile) {
    let source = fs::read_to_string(project_path("tests/workloads/python/tour.py")).unwrap();
    let (first, _) =
        (1..).zip(source.lines()).find(|(_, line)| line.starts_with("def spin")).unwrap();
    let spins = |sample: &Sample| has(sample, "spin") && is_steady(sample);
    let is_right = |sample: &Sample| {
        let is_in_loop = |it: profd_profile::Frame| {
            it.linkage_name == "spin"
                && it.file.ends_with("tour.py")
                && it.start_line == first
                && (first + 2..=first + 4).contains(&it.line)
        };
        sample.frames().any(is_in_loop) && !has(sample, "_PyEval_EvalFrameDefault")
    };
    let is_wrong = |sample: &Sample| spins(sample) && !is_right(sample);
    assert!(
        count(profile, is_wrong) * 100 <= count(profile, spins),
        "{}",
        stacks(profile, is_wrong)
    );
}

fn assert_reused_addresses_have_new_names(profile: &Profile, output: &str) {
    let addresses: usize = output.split_once("made 100 at ").unwrap().1.trim().parse().unwrap();
    let frames = profile.samples().flat_map(|sample| sample.frames());
    let made = frames.filter(|frame| frame.linkage_name.starts_with("made_0"));
    let made: BTreeSet<_> = made.map(|frame| (frame.linkage_name, frame.file)).collect();
    assert!(made.iter().all(|(name, file)| *file == format!("{name}.py")), "{made:?}");
    assert!(made.len() >= 90.max(addresses + 10), "{} names at {addresses} addresses", made.len());
    for (line, callee, other) in [(2, "even", "odd"), (3, "odd", "even")] {
        let calls = |callee: &str| {
            count(profile, |it| mixed(it).contains(&format!(";twin (twin.py:{line});{callee} (")))
        };
        assert!(
            calls(callee) >= 20 && calls(other) == 0,
            "{}",
            stacks(profile, |it| has(it, "twin"))
        );
    }
}

/// Both watch the same run.
fn assert_agrees_with_py_spy(world: &World, daemon: &Daemon) {
    world.script(
        "nice -n -20 py-spy record -r 150 -f raw -o spied -- bin/python tour.py shares || [ -s spied ]",
    );
    let spied = fs::read_to_string(world.path("spied")).unwrap();
    let profile = daemon.profile(&[]);
    let [ours, theirs] = [true, false].map(|is_ours| {
        let [heavy, light] = ["heavy", "light"].map(|function| {
            let lines = spied.lines().filter(|line| line.contains(&format!(";{function} (")));
            let counts = lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
            if is_ours { count(&profile, |it| has(it, function)) } else { counts.sum() }
        });
        (heavy as f64 / (heavy + light) as f64, (heavy + light) as f64)
    });
    println!("heavy's share and the samples: {ours:?}, and by py-spy {theirs:?}");
    // py-spy also samples a process that waits for a CPU, which tells it nothing new.
    let deviation = (0.75 * 0.25 * (1.0 / ours.1 + 1.0 / theirs.1.min(250.0))).sqrt();
    assert!(theirs.1 >= 100.0 && (ours.0 - theirs.0).abs() <= 4.0 * deviation);
}

/// Gives a guest that has `python3.11` the least that it starts with, from under `prefix`, and the
/// shell function `shows_nested`, which needs `shows`.
pub(crate) fn prepare_guest(world: &World, prefix: &str) -> String {
    world.script(&format!(
        "mkdir -p root/home/lib/python3.11/encodings
        cp {prefix}/lib/python3.11/encodings/{{__init__,aliases,utf_8}}.py root/home/lib/python3.11/encodings"
    ));
    fs::copy(project_path("tests/workloads/python/nested.py"), world.path("root/nested.py"))
        .unwrap();
    // One process runs by fits, since an emulated daemon may lag by more than a short one's life.
    "shows_nested() {
        PYTHONHOME=/home python3.11 -S /nested.py 3 1e9 &
        until sleep 4 && kill -STOP $! && shows python3.11 level3; do kill -CONT $!; done
        kill -KILL $!
    }"
    .into()
}

pub(crate) fn assert_nested(profile: &Profile) {
    let spins = |sample: &Sample| has(sample, "spin") && sample.label("comm") == Some("python3.11");
    let is_right = |sample: &Sample| {
        let callers =
            ";level3 (<string>:1);level2 (<string>:1);level1 (<string>:1);spin (nested.py:";
        !sample.is_truncated()
            && mixed(sample).starts_with("<module> (nested.py:")
            && mixed(sample).contains(callers)
    };
    let (all, right) = (count(profile, spins), count(profile, is_right));
    assert!(right > 0 && all - right <= 2 + all / 50, "{}", stacks(profile, spins));
}

fn check(version: &str) {
    let Some(setting) = Setting::new(version) else { return };
    let daemon = setting.world.daemon(&[]);
    assert_tour(&daemon, &setting.finish(&daemon, setting.python(&["tour.py", "tour"])), version);
    // py-spy cannot read a free-threaded build.
    if !version.ends_with('t') {
        assert_agrees_with_py_spy(&setting.world, &daemon);
    }
}

#[test]
fn version_3_9() {
    check("3.9");
}

#[test]
fn version_3_10() {
    check("3.10");
}

#[test]
fn version_3_11() {
    check("3.11");
}

#[test]
fn version_3_12() {
    check("3.12");
}

#[test]
fn version_3_13() {
    check("3.13");
}

#[test]
fn version_3_14() {
    check("3.14");
}

#[test]
fn version_3_15() {
    check("3.15");
}

#[test]
fn free_threaded() {
    check("3.14t");
}

#[test]
fn a_shared_build_in_a_container() {
    let Some(setting @ Setting { world, prefix }) = &Setting::new("3.12") else { return };
    let library = "libpython3.12.so.1.0";
    world.script(&format!("mkdir inside; strip -g '{prefix}/lib/{library}' -o {library}"));
    let headers = format!("-I{prefix}/include/python3.12");
    world.gcc(
        "python/shared.c",
        "bin/server",
        &[&headers, library, "-Wl,-rpath,$ORIGIN/../inside"],
    );
    let daemon = world.daemon(&[]);
    let inside =
        format!("mount -t tmpfs none inside; cp {library} inside; bin/server tour.py tour");
    let contained = ["--pid", "--fork", "--mount-proc", "sh", "-ec", &inside];
    let server = world.spawn(Command::new("unshare").args(contained));
    assert_tour(&daemon, &setting.finish(&daemon, server), "3.12");
}

#[test]
fn debians_build_that_ran_before_the_daemon() {
    let Some(setting @ Setting { world, .. }) = &Setting::new("3.11") else { return };
    let python = world.spawn(Command::new("/usr/bin/python3.11").args(["tour.py", "tour"]));
    python.wait_for("ready");
    let daemon = world.daemon(&[]);
    assert_tour(&daemon, &setting.finish(&daemon, python), "3.11");
}

#[test]
fn a_waiting_thread_has_its_frames() {
    let Some(setting) = Setting::new("3.12") else { return };
    let daemon = setting.world.daemon(&["--off-cpu"]);
    let script = "import gate, time\ndef nap(): time.sleep(0.02)\nfor _ in range(100): nap()";
    setting.finish(&daemon, setting.python(&["-c", script]));
    let profile = daemon.profile(&["--off-cpu", "--comm", "python"]);
    let naps = count(&profile, |it| mixed(it) == "<module> (<string>:3);nap (<string>:2);");
    assert!(naps >= 50, "{}", stacks(&profile, |_| true));
}

#[test]
fn an_interpreter_does_not_queue_behind_other_binaries() {
    let Some(setting @ Setting { world, .. }) = &Setting::new("3.12") else { return };
    // The cache knows a file without a worker only if it had not just been written.
    world.script("sleep 0.1");
    world.profctl(&["cache", "warm", "bin/python"]).ok();
    let daemon = daemon_with_holdable_workers(world);
    // More small files, and more large ones, than there are threads for them.
    world.script(
        "touch hold
        for size in 2 3 4 8 9 10; do
            cp /bin/sh sh$size; truncate -s ${size}MB sh$size
            ./sh$size -c 'i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done'
        done",
    );
    setting.finish(&daemon, setting.python(&["-c", "import gate"]));
    assert!(daemon.counter("/binaries/pending") >= 6, "{:#}", daemon.status());
}

#[test]
fn an_interpreter_that_the_kernel_had_no_room_for_is_read_again() {
    let Some(setting) = Setting::new("3.12") else { return };
    let daemon = setting.world.daemon(&[]);
    let _python = setting.python(&["-c", "while True: pass"]);
    let samples = || daemon.status().pointer("/runtimes/0/samples").and_then(Value::as_u64);
    eventually("Python's frames", || samples().filter(|&count| count > 500));

    let mut known = interpreters(&daemon);
    for pid in known.keys().map(Result::unwrap).collect::<Vec<_>>() {
        known.remove(&pid).unwrap();
    }
    eventually("the interpreter", || known.keys().next()?.ok());
}

#[test]
fn an_unknown_version_has_native_frames_and_is_listed() {
    let Some(setting) = Setting::new("3.8") else { return };
    let daemon = setting.world.daemon(&[]);
    let _python = setting.python(&["-c", "while True: pass"]);
    let samples = || daemon.status().pointer("/runtimes/0/incomplete_samples")?.as_u64();
    eventually("its samples", || samples().filter(|&count| count > 100));
    let profile = daemon.profile(&["--comm", "python"]);
    let is_native = |it: &Sample| has(it, "_PyEval_EvalFrameDefault") && !it.is_truncated();
    assert!(count(&profile, is_native) >= 50 && count(&profile, |it| !mixed(it).is_empty()) == 0);
    let status = setting.world.profctl(&["status"]).ok().stdout;
    assert!(status.contains("CPython before 3.9") && status.contains("3.9 to 3.15"), "{status}");
}

#[test]
fn a_generator_that_is_yielding_takes_no_other_frames_place() {
    let Some(setting) = Setting::new("3.12") else { return };
    let daemon = setting.world.daemon(&[]);
    let program = "import gate, time\nwhile time.process_time() < 2: sum(i for i in range(1000))";
    setting.finish(&daemon, setting.python(&["-c", program]));
    let profile = daemon.profile(&["--comm", "python"]);
    assert!(count(&profile, |it| has(it, "<genexpr>")) > 300, "{}", stacks(&profile, |_| true));
    let is_misplaced = |it: &Sample| has(it, "<genexpr>") && !has(it, "<module>");
    assert_eq!(count(&profile, is_misplaced), 0, "{}", stacks(&profile, is_misplaced));
}
