//! Buffers that overflow, and processes that want more than their share.

use std::{fs, process::Command};

use profd_tests::{
    Daemon, FREQUENCY, World, assert_whole, built, count, eventually, has_frame, matches,
    read_profile,
};
use rustix::process::Signal;

#[test]
fn samples_lost_to_a_full_ring_are_counted_and_reported() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let work = world.gcc("work.c", "work", &[]);
    let daemon = world.daemon(&["--sample-buffer-kib", "64"]);
    daemon.process.signal(Signal::STOP);
    let run = world.run(work, &["1500"]).ok();
    daemon.process.signal(Signal::CONT);

    let arrived = daemon.profile(&["--comm", "work"]).total_count();
    let lost = daemon.counter("/samples/lost");
    let worth = run.time_in("work").as_secs_f64() * f64::from(FREQUENCY);
    assert!(
        lost > arrived && (arrived + lost) as f64 > worth - 4.0 * worth.sqrt(),
        "{arrived} + {lost}"
    );
    assert!(world.profctl(&["query", "--since", "1h"]).ok().stderr.contains("samples were lost"));
}

#[test]
fn the_process_table_recovers_from_lost_records() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("life.c", "life", &[]);
    world.gcc("work.c", "work", &[]);
    let daemon = world.daemon(&["--process-buffer-kib", "4"]);
    // While the daemon stands still, the exec and all of its mappings are lost.
    daemon.process.signal(Signal::STOP);
    let arguments = ["floods_records", "./work", "1", "./work", "2000"];
    let work = world.spawn(Command::new("./life").args(arguments));
    work.wait_for("work");
    daemon.process.signal(Signal::CONT);
    let run = work.finish().ok();

    let profile = daemon.profile(&["--where", "exe=~.*/work"]);
    assert_whole(&profile, "_start;*;main;work", run.time_in("work"));
    // The kernel tells how many with its next record on that CPU.
    world.script("for cpu in $(seq 0 $(($(nproc --all) - 1))); do taskset -c $cpu true || :; done");
    assert!(daemon.counter("/samples/lost_process_records") > 1000);
}

#[test]
fn a_process_without_its_main_thread_recovers_too() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("life.c", "life", &[]);
    let daemon = world.daemon(&["--process-buffer-kib", "4"]);
    let life = world.spawn(Command::new("./life").arg("leaves_threads"));
    life.wait_for("thread_work");
    daemon.process.signal(Signal::STOP);
    world.run("./life", &["floods_records", "/bin/true"]).ok();
    daemon.process.signal(Signal::CONT);
    let run = life.finish().ok();
    let profile = daemon.profile(&["--where", "thread=late"]);
    assert_whole(
        &profile,
        "*;start_thread;named_thread;thread_work",
        run.time_in("thread_work") / 2,
    );
}

#[test]
fn processes_that_always_miss_with_large_stacks_leave_room_for_the_others() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("greedy.c", "greedy", &[]);
    world.gcc("work.c", "work", &[]);
    let daemon = world.daemon(&[]);
    // Until libc is indexed, all processes always miss.
    world.script("ln work early; ./early 100");
    daemon.profile(&[]);
    let storms =
        ["forks", "forks", "remaps"].map(|way| world.spawn(Command::new("./greedy").arg(way)));
    for storm in &storms {
        storm.wait_for("storming");
    }
    let run = world.script("seq 100 | xargs -I{} ./work 20");
    // On a crowded machine they may not yet have run enough.
    eventually("a budget that is used up", || {
        daemon.status()["truncation_reasons"]
            .to_string()
            .contains("copy budget used up")
            .then_some(())
    });
    drop(storms);

    assert_whole(&daemon.profile(&["--comm", "work"]), "_start;*;main;work", run.time_in("work"));
    let greedy = daemon.profile(&["--comm", "greedy"]);
    let with_frames = count(&greedy, |sample| has_frame(sample, "storm"));
    assert!(with_frames * 2 > greedy.total_count());
    assert_eq!(daemon.counter("/samples/lost"), 0);
}

#[test]
fn the_cpu_budget_lowers_the_rate_and_keeps_the_weights() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("work.c", "work", &[]);
    let mut command = Command::new(built("profd"));
    command.arg("--cpu-budget-percent=0.00001").env_remove("PROFD_FREQUENCY");
    let daemon = world.daemon_from(&mut command);
    assert_eq!(daemon.status()["cpu_budget"]["full_frequency"], 49);
    world.script("cp work spanning");
    let spanning = world.spawn(Command::new("./spanning").arg("3600000"));
    eventually("a lower rate", || (daemon.counter("/frequency") == 7).then_some(()));
    assert!(world.profctl(&["status"]).ok().stdout.contains("lowered from 49 to 7 Hz"));

    let run = world.run("./work", &["5000"]).ok();
    let profile = daemon.profile(&["--comm", "work"]);
    let in_work = || profile.samples().filter(|sample| matches(sample, "_start;*;main;work"));
    assert!(in_work().all(|sample| sample.value == sample.count * (1_000_000_000 / 7)));
    // Had the samples at 49 Hz been given the later period, they would be worth seven times as much.
    let counted = daemon.profile(&["--comm", "spanning"]).total_value() as f64 / 1e9;
    let spent = spanning.cpu_seconds();
    drop(spanning);
    assert!((counted - spent).abs() < 5.0 * (spent / 7.0).sqrt(), "{counted} s for {spent} s");
    let ticks = in_work().map(|sample| sample.count).sum::<u64>() as f64;
    let worth = 7.0 * run.time_in("work").as_secs_f64();
    assert!((ticks - worth).abs() < 4.5 * worth.sqrt(), "{ticks} for {worth}");

    world.profctl(&["record", "-F", "499", "-o", "asked.pb.gz", "--", "./work", "500"]).ok();
    assert!(read_profile(world.path("asked.pb.gz")).total_count() > 150);
}

#[test]
fn stacks_that_a_full_window_sheds_are_counted_as_lost() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("overload.c", "overload", &[]);
    let daemon = world.daemon(&[]);
    let _endless = world.spawn(Command::new("./overload").args(["stacks", "1000"]));
    let ticks_in_a_window = 10.0 * f64::from(FREQUENCY) * profd_tests::cpus() as f64;
    let shed = eventually("a full window", || {
        let taken = daemon.counter("/samples/total");
        let hosts = world.profctl(&["labels", "host", "--json", "--timeout=5m"]).ok().json();
        let kept = hosts["values"][0]["cpu_seconds"].as_f64()? * f64::from(FREQUENCY);
        // On a crowded machine the history can fall so far behind that it gives up whole windows.
        let given_up = daemon.counter("/storage/dropped_windows") as f64 * ticks_in_a_window;
        Some(taken as f64 - kept - given_up).filter(|&shed| shed > 100.0)
    });
    let status = daemon.status();
    let lost = status["samples"]["lost"].as_f64().unwrap();
    assert!(lost + 1.0 >= shed, "{shed}: {status:#}");
}

/// Wakeups in step with the clock make the scheduler switch tasks in step with it too, and then
/// a process on a shared CPU gets far more or fewer ticks than its time is worth.
#[test]
fn the_daemon_is_not_woken_at_each_tick() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("chain.c", "chain", &[]);
    let daemon = world.daemon(&[]);
    let _busy = [(); 2].map(|()| world.spawn(&mut Command::new("./chain")));
    let pass = |samples| {
        let goal = daemon.counter("/samples/total") + samples;
        eventually("samples", || {
            std::thread::sleep(std::time::Duration::from_millis(500));
            (daemon.counter("/samples/total") >= goal).then_some(())
        });
    };
    pass(200);
    daemon.profile(&[]);
    let before = (wakeups(&daemon), daemon.counter("/samples/total"));
    pass(2000);
    let (woken, samples) =
        (wakeups(&daemon) - before.0, daemon.counter("/samples/total") - before.1);
    assert!(woken * 5 < samples, "woken {woken} times for {samples} samples");
}

#[test]
fn a_storm_with_nothing_new_is_dozed_through_with_whole_stacks() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("chain.c", "chain", &[]);
    let daemon = world.daemon(&["--frequency", "49"]);
    let storm = "while :; do ./chain 1 3; printf . >>runs; done";
    let _storm = world.spawn(Command::new("bash").args(["-c", storm]));
    let runs = || fs::metadata(world.path("runs")).map_or(0, |file| file.len());
    // Otherwise it takes 20 rounds a second, or one for each process if there are fewer.
    eventually("a doze", || {
        let before = (wakeups(&daemon), runs());
        std::thread::sleep(std::time::Duration::from_secs(2));
        (wakeups(&daemon) - before.0 < 25 && runs() - before.1 > 50).then_some(())
    });
    let profile = daemon.profile(&["--comm", "chain"]);
    let spinning = count(&profile, |sample| has_frame(sample, "link00"));
    let whole = count(&profile, |sample| matches(sample, "_start;*;main;link30;*;link00"));
    assert!(spinning > 0 && whole == spinning, "{whole} of {spinning}");
}

/// Of its sampling thread.
fn wakeups(daemon: &Daemon) -> u64 {
    let threads = fs::read_dir(format!("/proc/{}/task", daemon.process.id())).unwrap();
    let status = |thread: fs::DirEntry| fs::read_to_string(thread.path().join("status")).ok();
    let mut statuses = threads.flatten().filter_map(status);
    let sampling = statuses.find(|it| it.starts_with("Name:\tsampling")).unwrap();
    let (_, rest) = sampling.split_once("\nvoluntary_ctxt_switches:\t").unwrap();
    rest.lines().next().unwrap().parse().unwrap()
}
