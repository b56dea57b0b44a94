//! Time off the CPUs.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use profd_profile::{NS_PER_SAMPLE, Profile, Sample};
use profd_tests::{
    Daemon, Finished, Running, World, built, count, eventually, matches, read_profile, stacks,
};
use rustix::process::Signal;

pub(crate) fn world() -> Option<World> {
    let world = World::new(&["gcc"])?;
    world.gcc("waits.c", "waits", &["-pthread"]);
    Some(world)
}

fn saved(world: &World) -> Profile {
    read_profile(world.path("profile.pb.gz"))
}

/// The wall time of one way to wait, and what the workload printed.
pub(crate) fn record_wall(world: &World, way: &str) -> (Profile, Finished) {
    let options = ["record", "--type", "wall", "--timeout", "5m", "-o", "profile.pb.gz"];
    let run = world.profctl(&[&options[..], &["--", "./waits", way]].concat()).ok();
    (saved(world), run)
}

pub(crate) fn time(profile: &Profile, test: impl Fn(&Sample) -> bool) -> Duration {
    Duration::from_nanos(profile.samples().filter(test).map(|sample| sample.value).sum())
}

fn is(sample: &Sample, state: &str) -> bool {
    sample.label("state") == Some(state)
}

fn has_user_stack(sample: &Sample) -> bool {
    sample.frames().any(|frame| !frame.is_kernel())
}

/// Checks that the profile has the wall time of the last function of `pattern`, within 3%.
#[track_caller]
pub(crate) fn assert_adds_up(profile: &Profile, run: &Finished, pattern: &str) {
    let wall = run.time_in(pattern.rsplit(';').next().unwrap());
    let ratio = time(profile, |sample| matches(sample, pattern)).div_duration_f64(wall);
    println!("{pattern}: {ratio:.4} of {wall:?}");
    assert!((0.97..=1.03).contains(&ratio), "{ratio} of {wall:?}:\n{}", stacks(profile, |_| true));
}

/// Checks a guest's off-CPU recording of `waits rests`, which is NAME.pb.gz and printed NAME.out.
#[track_caller]
pub(crate) fn assert_rested(results: &Path, name: &str) -> Profile {
    let profile = read_profile(results.join(format!("{name}.pb.gz")));
    let printed = fs::read_to_string(results.join(format!("{name}.out"))).unwrap();
    let wall = printed.lines().find_map(|line| line.strip_prefix("rests ")).unwrap();
    let rested = time(&profile, |sample| matches(sample, "_start;*;main;rests;usleep"));
    // Under emulation, a good part of the wall time can be on a CPU.
    let expected = Duration::from_millis(450)..Duration::from_nanos(wall.parse().unwrap());
    assert!(expected.contains(&rested), "{rested:?}:\n{}", stacks(&profile, |_| true));
    profile
}

/// Checks that each switch's kernel stack ends in the scheduler, and not in what traces it.
#[track_caller]
pub(crate) fn assert_no_tracing(profile: &Profile) {
    let is_switch = |sample: &Sample| sample.label("state").is_some() && has_user_stack(sample);
    let is_wrong = |sample: &Sample| {
        is_switch(sample) && sample.frames().next_back().unwrap().name != "__schedule"
    };
    assert!(count(profile, is_switch) > 0);
    assert_eq!(count(profile, is_wrong), 0, "{}", stacks(profile, is_wrong));
}

/// The tracepoints that the kernel says the daemon is attached to, but for that of OOM kills, which is always on.
fn tracepoints(daemon: &Daemon) -> Vec<String> {
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", daemon.process.id())).unwrap();
    let infos = descriptors.filter_map(|it| fs::read_to_string(it.ok()?.path()).ok());
    let name =
        |info: String| Some(info.split_once("tp_name:")?.1.split_whitespace().next()?.into());
    infos.filter_map(name).filter(|it| it != "mark_victim").collect()
}

/// A process in its `first_wait`, and its input, of which each byte ends a wait.
fn listener(world: &World, name: &str) -> (Running, File) {
    world.script(&format!("cp waits {name}; mkfifo {name}.in"));
    let input = File::options().read(true).write(true).open(world.path(format!("{name}.in")));
    let (input, mut command) = (input.unwrap(), Command::new(world.path(name)));
    let process = world.spawn(command.arg("listens").stdin(input.try_clone().unwrap()));
    process.wait_for("ready");
    wait_until_asleep(&process);
    (process, input)
}

fn wait_until_asleep(process: &Running) {
    let status = || fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    eventually("a sleep", || status().contains("State:\tS").then_some(()));
}

fn of(comm: &str) -> impl Fn(&Sample) -> bool {
    move |sample| sample.label("comm") == Some(comm)
}

#[test]
fn time_on_and_off_the_cpu_adds_up_to_the_wall_clock() {
    let Some(world) = world() else { return };
    let _daemon = world.daemon(&[]);

    let (profile, run) = record_wall(&world, "sleeps");
    assert_adds_up(&profile, &run, "_start;*;main;sleeps");
    assert_no_tracing(&profile);
    let asleep = |it: &Sample| is(it, "blocked") && matches(it, "*;sleeps;usleep;*;do_nanosleep");
    // One that is preempted on its way to sleep counts as runnable.
    assert!((90..=100).contains(&count(&profile, asleep)), "{}", stacks(&profile, |_| true));
    assert!(time(&profile, asleep) > Duration::from_secs(1));

    let (profile, run) = record_wall(&world, "contends");
    assert_adds_up(&profile, &run, "*;start_thread;contends");
    let locked_out = |it: &Sample| {
        is(it, "blocked") && it.frames().any(|frame| frame.name.contains("pthread_mutex_lock"))
    };
    assert!(time(&profile, locked_out) > run.time_in("contends") / 3);

    let (profile, run) = record_wall(&world, "writes");
    assert_adds_up(&profile, &run, "_start;*;main;writes");
    if world.script("stat -f -c %T .").stdout != "tmpfs\n" {
        let flushing = time(&profile, |it| is(it, "blocked") && matches(it, "*;writes;flushes"));
        assert!(!flushing.is_zero() && flushing < run.time_in("flushes"), "{flushing:?}");
    }

    let (profile, run) = record_wall(&world, "moves");
    assert_adds_up(&profile, &run, "_start;*;main;*;moves");
}

#[test]
fn a_thread_that_waits_for_a_cpu_is_runnable() {
    let Some(world) = world() else { return };
    let _daemon = world.daemon(&[]);
    let (profile, run) = record_wall(&world, "competes");
    let [runnable, blocked] = ["runnable", "blocked"]
        .map(|state| time(&profile, |it| is(it, state) && matches(it, "*;competes")));
    let waited = run.time_in("competes").checked_sub(run.time_in("competes_on_cpu")).unwrap();
    // What is stolen from a virtual CPU is in neither.
    let ratio = runnable.div_duration_f64(waited);
    assert!((0.8..1.03).contains(&ratio), "{runnable:?} of {waited:?}");
    assert!(blocked < runnable / 10, "{blocked:?}");
}

#[test]
fn a_recording_has_the_sleeps_that_outlast_it_and_leaves_nothing_behind() {
    let Some(world) = world() else { return };
    let (_never_wakes, _input) = listener(&world, "never");
    let (wakes, mut input) = listener(&world, "wakes");
    let _left_out = listener(&world, "other");
    let daemon = world.daemon(&[]);
    assert_eq!(tracepoints(&daemon), [""; 0]);

    let options = ["--off-cpu", "--timeout", "5m", "--comm", "never", "--comm", "wakes"];
    let mut record = world.profctl_command(&["record", "-o", "profile.pb.gz"]);
    let recorder = world.spawn(record.args(options));
    eventually("the recording", || (daemon.counter("/recordings") == 1).then_some(()));
    assert!(tracepoints(&daemon).contains(&"sched_switch".into()));
    sleep(Duration::from_millis(300));
    input.write_all(b"\n").unwrap();
    wakes.wait_for("first_wait");
    sleep(Duration::from_millis(700));
    recorder.signal(Signal::INT);
    recorder.finish().ok();

    let profile = saved(&world);
    let share =
        |test: &dyn Fn(&Sample) -> bool| time(&profile, test).div_duration_f64(profile.duration());
    let [never, woken] = ["never", "wakes"].map(|comm| share(&of(comm)));
    assert!((0.999..1.001).contains(&never) && (0.97..1.001).contains(&woken), "{never} {woken}");
    let in_pipe = |it: &Sample| it.frames().any(|frame| frame.name.ends_with("pipe_read"));
    let is_right = |it: Sample| {
        is(&it, "blocked")
            && in_pipe(&it)
            && matches(&it, "_start;*;main;first_wait")
            && it.label("exe").is_some()
    };
    assert!(
        profile.samples().filter(of("never")).all(is_right),
        "{}",
        stacks(&profile, of("never"))
    );
    let second = time(&profile, |it| matches(it, "_start;*;main;second_wait"));
    assert!(second > Duration::from_millis(500), "{second:?}");
    assert_eq!(time(&profile, of("other")), Duration::ZERO);

    eventually("the detaching", || tracepoints(&daemon).is_empty().then_some(()));
    world.profctl(&["query", "--since", "1h", "--off-cpu"]).fails(1, &["off_cpu"]);

    // The sleep that had a stack in the last recording is not mistaken for a known one.
    world.profctl(&[&["record", "-d", "200ms", "-o", "profile.pb.gz"], &options[..]].concat()).ok();
    let profile = saved(&world);
    assert_eq!(time(&profile, of("wakes")), profile.duration());
}

#[test]
fn the_history_has_it_while_the_setting_is_on() {
    let Some(world) = world() else { return };
    let config = world.path("profd.toml");
    fs::write(&config, "").unwrap();
    let daemon = world.daemon_from(Command::new(built("profd")).env("PROFD_CONFIG", &config));
    let reload = |is_on: bool| {
        let limit = "only_executables = ['sleeper', 'before', 'after']";
        let settings = format!("off_cpu = {is_on}\n{limit}");
        daemon.reload(&settings, |status| status["off_cpu"]["attached"] == is_on);
        assert_eq!(daemon.status()["off_cpu"]["always_on"], is_on);
    };
    let asleep = || time(&daemon.profile(&["--off-cpu"]), of("sleeper"));
    let _sleeper = listener(&world, "sleeper");
    let _unchosen = listener(&world, "unchosen");
    world.script("cp waits before; cp waits after");

    let asked = Instant::now();
    reload(true);
    let on = Instant::now();
    let run = world.run("./before", &["rests", "then", "./after", "sleeps"]).ok();
    world.run("./waits", &["rests"]).ok();
    let (least, so_far) = (on.elapsed(), asleep());
    assert!(least < so_far && so_far < asked.elapsed(), "{so_far:?} after {least:?}");

    // By now the sleep spans two windows.
    let has_closed = || daemon.counter("/storage/windows") > 0;
    eventually("a window", || has_closed().then_some(()));
    let least = on.elapsed();
    reload(false);
    let (most, total) = (asked.elapsed(), asleep());
    assert!(least < total && total < most, "{total:?} is not from {least:?} to {most:?}");
    assert_eq!(tracepoints(&daemon), [""; 0]);
    assert_eq!(asleep(), total);

    assert_adds_up(&daemon.profile(&["--type", "wall", "--comm", "before"]), &run, "*;main;rests");
    assert_adds_up(&daemon.profile(&["--type", "wall", "--comm", "after"]), &run, "*;main;sleeps");
    let profile = daemon.profile(&["--off-cpu"]);
    assert_eq!([time(&profile, of("unchosen")), time(&profile, of("waits"))], [Duration::ZERO; 2]);
}

#[test]
fn a_burst_is_sampled_and_the_sleep_after_it_counts_once() {
    let Some(world) = world() else { return };
    let daemon = world.daemon(&[]);
    let (profile, run) = record_wall(&world, "bursts");
    assert_adds_up(&profile, &run, "_start;*;main;rests");

    let in_main = |it: &Sample| it.label("thread") == Some("waits");
    let wall = run.time_in("plays") + run.time_in("rests");
    let ratio = time(&profile, in_main).div_duration_f64(wall);
    assert!((0.9..1.1).contains(&ratio), "{ratio} of {wall:?}");
    // Each of the 40,000 rounds takes a switch of either thread.
    let switches = count(&profile, |it| it.label("state").is_some());
    assert!((50_000..130_000).contains(&switches), "{switches}");
    let [recorded, passed_over] =
        ["recorded", "passed_over"].map(|name| daemon.counter(&format!("/off_cpu/{name}")));
    assert!(recorded < passed_over, "{recorded} and {passed_over}");
}

#[test]
fn a_thread_matches_the_clock_when_the_budget_has_lowered_the_switch_rate() {
    let Some(world) = world() else { return };
    let mut command = Command::new(built("profd"));
    command.args(["--off-cpu", "--cpu-budget-percent", "0.001"]).env_remove("PROFD_FREQUENCY");
    let daemon = world.daemon_from(&mut command);
    eventually("a low rate", || {
        sleep(Duration::from_millis(500));
        (1..=15).contains(&daemon.counter("/off_cpu/switch_rate")).then_some(())
    });
    // A recording of CPU time makes that part precise, and leaves the rate for switches alone.
    let record = ["record", "--frequency", "997", "--timeout", "5m", "-o", "profile.pb.gz", "--"];
    let run =
        world.profctl(&[&record[..], &["./waits", "plays", "300000", "pinned"]].concat()).ok();
    assert!(daemon.counter("/off_cpu/switch_rate") <= 15);

    let (profile, wall) =
        (daemon.profile(&["--type", "wall", "--comm", "waits"]), run.time_in("plays"));
    for thread in ["waits", "partner"] {
        let is_its = |it: &Sample| it.label("thread") == Some(thread);
        let ratio = time(&profile, is_its).div_duration_f64(wall);
        println!("{thread}: {ratio:.4} of {wall:?}");
        assert!((0.95..1.05).contains(&ratio), "{thread}: {ratio} of {wall:?}");
        let is_shared =
            |it: &Sample| is_its(it) && it.label(NS_PER_SAMPLE).is_some() && has_user_stack(it);
        assert!(count(&profile, is_shared) > 250_000, "{}", stacks(&profile, is_its));
    }
}

#[test]
fn a_sleep_whose_end_is_lost_does_not_go_on() {
    let Some(world) = world() else { return };
    let daemon = world.daemon(&["--off-cpu", "--sample-buffer-kib", "64"]);
    let (sleeper, mut input) = listener(&world, "sleeper");
    let asleep = || time(&daemon.profile(&["--off-cpu"]), of("sleeper"));
    assert!(!asleep().is_zero());

    daemon.process.signal(Signal::STOP);
    world.run("./waits", &["plays", "20000", "pinned"]).ok();
    input.write_all(b"\n\n").unwrap();
    sleeper.finish().ok();
    daemon.process.signal(Signal::CONT);
    let total = asleep();
    sleep(Duration::from_millis(200));
    assert_eq!(asleep(), total);
    for (profile_type, counters) in [
        ("cpu", &["/samples/lost"][..]),
        ("off-cpu", &["/off_cpu/lost"]),
        ("wall", &["/samples/lost", "/off_cpu/lost"]),
    ] {
        // So small a ring can lose more at any time.
        let lost = || counters.iter().map(|it| daemon.counter(it)).sum::<u64>();
        for command in ["query", "timeline"] {
            let least = lost();
            let run =
                world.profctl(&[command, "--since", "1h", "--type", profile_type, "--json"]).ok();
            let (shown, most) = (run.json()["lost_samples"].as_u64().unwrap(), lost());
            println!("{command} of {profile_type}: {shown} lost");
            assert!((least..=most).contains(&shown), "not {least} to {most}: {run:?}");
            assert_eq!(run.stderr.contains("switches were lost"), profile_type != "cpu", "{run:?}");
        }
    }

    world.profctl(&["query", "--since", "1h", "--type", "wall", "-o", "wall.pb.gz"]).ok();
    for profile_type in ["cpu", "off-cpu"] {
        let run = world.profctl(&["diff", "wall.pb.gz", "wall.pb.gz", "--type", profile_type]).ok();
        assert_eq!(run.stderr.contains("switches were lost"), profile_type != "cpu", "{run:?}");
    }
}

#[test]
fn the_daemon_does_not_keep_itself_awake() {
    let Some(world) = World::new(&[]) else { return };
    let daemon = world.daemon(&["--off-cpu"]);
    let own = daemon.process.inner_pid();
    let is_quiet = || {
        let before = daemon.counter("/off_cpu/recorded");
        sleep(Duration::from_millis(500));
        daemon.counter("/off_cpu/recorded") == before
    };
    eventually("quiet", || is_quiet().then_some(()));
    let profile = daemon.profile(&["--off-cpu"]);
    assert!(!time(&profile, of("cat")).is_zero());
    assert!(profile.samples().all(|sample| sample.label("pid") != Some(&own)));
}
