//! What is known of a wait beside its stack: its length, who ended it, and whether a quota caused it.

use std::{fs, path::Path, time::Duration};

use profd_profile::Sample;
use profd_tests::{has_frame, read_profile, skip, stacks};

use crate::{
    cgroups::Subtree,
    off_cpu::{record_wall, time, world},
};

fn is_throttled(sample: &Sample) -> bool {
    sample.label("throttled") == Some("true")
}

#[test]
fn a_wait_has_its_waker_and_a_table_has_the_longest() {
    let Some(world) = world() else { return };
    let _daemon = world.daemon(&["--off-cpu"]);
    let (profile, run) = record_wall(&world, "moves");
    for (function, waker) in [("moves", "waits"), ("usleep", "[interrupt]")] {
        // On a busy machine, any part of the time can go into waiting for a CPU.
        let is_asleep =
            |it: &Sample| has_frame(it, function) && it.label("state") == Some("blocked");
        let woken = time(&profile, |it| is_asleep(it) && it.label("waker") == Some(waker));
        assert!(
            woken > time(&profile, is_asleep) / 2,
            "{function}: {woken:?}\n{}",
            stacks(&profile, |_| true)
        );
    }
    let reader =
        profile.samples().find(|it| has_frame(it, "moves") && it.label("waker").is_some()).unwrap();
    let writer = profile.samples().find(|it| has_frame(it, "usleep")).unwrap();
    assert_eq!(reader.label("waker_tid"), writer.label("tid"));
    assert!(
        profile.samples().all(|it| it.label("comm") == Some("waits")),
        "{}",
        stacks(&profile, |_| true)
    );

    // One long wait, and a hundred short ones that add up to more.
    let longest = |command: &str, function: &str| {
        let table = world
            .script(&format!(
                "profctl {command} --off-cpu --focus '^{function}$' --sort comm --json"
            ))
            .json();
        Duration::from_nanos(table["rows"][0]["longest_wait_ns"].as_u64().unwrap())
    };
    let long = longest("report", "moves").div_duration_f64(run.time_in("moves"));
    assert!((0.5..1.05).contains(&long), "{long}");
    let (_, run) = record_wall(&world, "sleeps");
    for command in ["report", "query"] {
        let short = longest(command, "sleeps");
        assert!(
            (Duration::from_millis(10)..run.time_in("sleeps") / 2).contains(&short),
            "{command}: {short:?}"
        );
    }
}

#[test]
fn throttling_is_told_apart_from_a_busy_cpu() {
    let Some(world) = world() else { return };
    let _daemon = world.daemon(&["--off-cpu"]);
    let (profile, _) = record_wall(&world, "competes");
    assert!(
        time(&profile, |it| it.label("state") == Some("runnable")) > Duration::from_millis(500)
    );
    assert_eq!(time(&profile, is_throttled), Duration::ZERO);

    let limit = |(mount, file): (&str, &str)| {
        let subtree = Subtree::new(&world, Path::new(mount))?;
        fs::write(subtree.directory.join(file), "20000").ok().map(|()| subtree)
    };
    let controllers = [("/sys/fs/cgroup", "cpu.max"), ("/sys/fs/cgroup/cpu", "cpu.cfs_quota_us")];
    let Some(subtree) =
        controllers.into_iter().find_map(limit).or_else(|| skip("no cgroup can get a CPU quota"))
    else {
        return;
    };
    world.gcc("work.c", "work", &[]);
    let directory = subtree.directory.display();
    let table = world.script(&format!(
        "profctl record --off-cpu -- sh -c 'echo 0 >{directory}/cgroup.procs; exec ./work 300'"
    ));
    assert!(table.stdout.contains("of it throttled"), "{}", table.stdout);

    let statistics = fs::read_to_string(subtree.directory.join("cpu.stat")).unwrap();
    let field = |name| statistics.lines().find_map(|it| it.strip_prefix(name)?.parse::<u64>().ok());
    let kernels =
        field("throttled_time ").or(field("throttled_usec ").map(|it| it * 1000)).unwrap();
    let ratio = time(&read_profile(world.path("profile.pb.gz")), is_throttled)
        .div_duration_f64(Duration::from_nanos(kernels));
    assert!((0.7..1.3).contains(&ratio), "{ratio} of\n{statistics}");

    let events = world.script("profctl events --json").json();
    let [event] = &events["rows"].as_array().unwrap()[..] else { panic!("{events}") };
    let ratio = event["throttled_seconds"].as_f64().unwrap() * 1e9 / kernels as f64;
    assert!(event["kind"] == "throttled" && (0.7..1.3).contains(&ratio), "{event}\n{statistics}");
}
