//! How soon a new interpreter's frames are read, and what reading them costs.

use std::{
    fs,
    process::Command,
    thread::{available_parallelism, sleep},
    time::Duration,
};

use aya::sys::{Stats, enable_stats};
use profd_profile::Sample;
use profd_tests::{Spread, World, installed, project_path};

const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(4);
const DEBIANS: &str = "/usr/bin/python3.11";

fn main() {
    let Some(world) = World::new(&[]) else { return };
    fs::copy(project_path("tests/workloads/python/nested.py"), world.path("nested.py")).unwrap();
    let tools = installed("");
    println!("Median (least to most) of {ROUNDS} rounds");
    println!("\nThe age of a process from which all samples have Python's frames, in ms");
    let pythons = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14"]
        .map(|it| format!("{tools}python-{it}/bin/python"));
    for python in pythons.iter().map(String::as_str).chain([DEBIANS]) {
        let rounds: Vec<_> = (0..ROUNDS).map(|_| first_frames(&world, python)).collect();
        let [cold, warm] = [0, 1].map(|run| Spread::of(rounds.iter().map(|round| round[run])));
        println!("  {}: empty cache {cold:.0}, warm {warm:.0}", python.trim_start_matches(&tools));
    }
    cost(&world);
}

/// The first run of an interpreter, and that under the next daemon.
fn first_frames(world: &World, python: &str) -> [f64; 2] {
    world.script("rm -rf cache");
    [(); 2].map(|()| {
        world.script("rm -rf state");
        let daemon = world.daemon(&[]);
        // The shell and libc are indexed on any host that has run for a moment.
        world.script("for ((i = 0; i < 50000; i++)); do :; done");
        daemon.profile(&[]);
        world.script(&format!("exec '{python}' nested.py 1 0.5 $EPOCHREALTIME"));
        let profile = daemon.profile(&["--where", "comm=~age.*"]);
        daemon.stop().ok();
        let age = |sample: &Sample| sample.label("comm").unwrap()[3..].parse::<u32>().unwrap();
        let is_native =
            |sample: &Sample| sample.frames().all(|frame| !frame.name.contains("nested.py"));
        // Only the interpreter's own end follows the script.
        let last = profile.samples().map(|it| age(&it)).max().unwrap();
        let native =
            profile.samples().filter(is_native).map(|it| age(&it) + 1).filter(|&age| age <= last);
        native.chain(profile.samples().map(|it| age(&it)).min()).max().unwrap().into()
    })
}

fn cost(world: &World) {
    let _counting = enable_stats(Stats::RunTime).expect("eBPF statistics need root");
    let nested = |_| world.spawn(Command::new(DEBIANS).args(["nested.py", "33", "1e9"]));
    let _busy: Vec<_> = (0..available_parallelism().unwrap().get()).map(nested).collect();
    let daemon = world.daemon(&["--frequency", "97"]);
    let totals = || {
        sleep(ROUND);
        let status = daemon.status();
        ["/samples/total", "/overhead/ebpf_time_seconds", "/overhead/daemon_cpu_seconds"]
            .map(|it| status.pointer(it).unwrap().as_f64().unwrap())
    };
    let totals: Vec<_> = (0..=ROUNDS).map(|_| totals()).collect();
    println!("\nA sample with 35 Python frames, at 97 Hz, in µs");
    for (column, name) in [(1, "eBPF time"), (2, "daemon CPU")] {
        let each = totals
            .windows(2)
            .map(|it| 1e6 * (it[1][column] - it[0][column]) / (it[1][0] - it[0][0]));
        println!("  {name:12}{:.1}", Spread::of(each));
    }
}
