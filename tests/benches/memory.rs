//! What following memory costs the programs, and what many trace ids cost the daemon.

use std::{
    fs,
    thread::sleep,
    time::{Duration, Instant},
};

use aya::sys::{Stats, enable_stats};
use profd_tests::{Daemon, Load, Spread, World, is_chosen, project_path, tool};

const ROUNDS: usize = 101;

fn main() {
    let world = World::new(&["gcc", "g++"]).expect("it needs root, gcc and g++");
    world.gcc("memory/loops.c", "loops", &["-fno-builtin"]);
    println!("Median (least to most)");
    if is_chosen("Faults") {
        println!("\nTime that following growth adds, in percent");
        slowdown(&world, "page faults", "exec taskset -c 0 ./loops faults");
        under_reclaim(&world);
    }
    if is_chosen("Steady") {
        steady(&world);
    }
    if is_chosen("Heap") {
        heap(&world);
    }
    if is_chosen("Traces") {
        traces(&world);
    }
}

/// The loop gives its own median time for a pass, so that other work on the machine hardly shows.
fn seconds(world: &World, script: &str) -> f64 {
    world.script(script).stdout.lines().find_map(|it| it.parse().ok()).unwrap()
}

/// Each run with growth lies between two without it, whose difference is the noise. The machine's speed drifts, so
/// they are short and many.
fn slowdown(world: &World, name: &str, script: &str) {
    fs::write(world.path("profd.toml"), "").unwrap();
    let daemon = world.daemon(&["--frequency=49", "--config=profd.toml"]);
    let run = |is_on: bool| {
        daemon.reload(&format!("memory = {is_on}"), |status| status["memory"] == is_on);
        seconds(world, script)
    };
    let rounds: Vec<_> = (0..ROUNDS).map(|_| [false, true, false].map(run)).collect();
    let added = Spread::of(
        rounds.iter().map(|[before, with, after]| 200.0 * with / (before + after) - 100.0),
    );
    let noise = Spread::of(
        rounds.iter().map(|[before, _, after]| 200.0 * (before - after).abs() / (before + after)),
    );
    println!("  {name:22}{added:.1}, noise {noise:.1}");
}

/// It reads a mapped file that is larger than its cgroup's limit.
fn under_reclaim(world: &World) {
    let hierarchies =
        [("/sys/fs/cgroup/memory", "memory.limit_in_bytes"), ("/sys/fs/cgroup", "memory.max")];
    let (mount, limit) =
        hierarchies[usize::from(fs::exists("/sys/fs/cgroup/cgroup.procs").unwrap())];
    let cgroup = tempfile::tempdir_in(mount).unwrap().keep().display().to_string();
    world.script(&format!("echo 64M >{cgroup}/{limit}; truncate -s 256M sparse"));
    slowdown(
        world,
        "under reclaim",
        &format!("echo 0 >{cgroup}/cgroup.procs; exec taskset -c 0 ./loops reclaim"),
    );
    fs::remove_dir(cgroup).unwrap();
}

fn steady(world: &World) {
    let _counting = enable_stats(Stats::RunTime).expect("eBPF statistics need root");
    let _busy = Load::Chain.start(world);
    let _idle: Vec<_> = (0..50).map(|_| world.start("exec ./loops rest")).collect();
    let cost = |flag: &str| {
        let daemon = world.daemon(&["--frequency=49", flag]);
        sleep(Duration::from_secs(3));
        daemon.profile(&[]);
        daemon.spent_in(Duration::from_secs(20)).seconds()
    };
    let ratios = (0..3).map(|_| cost("--memory") / cost("--memory=false")).collect::<Vec<_>>();
    println!(
        "\nSteady CPU time with 50 further processes, against memory = false: {:.2}",
        Spread::of(ratios.into_iter())
    );
}

fn heap(world: &World) {
    println!("\nA million allocations with their frees, in seconds");
    let heaptrack = tool("heaptrack").map(|_| ("heaptrack", "heaptrack -o tracked"));
    for (name, prefix) in [("alone", ""), ("record --type heap", "profctl record --type heap --")]
        .into_iter()
        .chain(heaptrack)
    {
        let times: Vec<_> =
            (0..5).map(|_| seconds(world, &format!("{prefix} ./loops allocate"))).collect();
        println!("  {name:22}{:.2}", Spread::of(times.into_iter()));
    }
    let flags = ["-O2", "-fno-builtin", "-Wl,--no-as-needed", "-l:libjemalloc.so.2"];
    world.compile("g++", "memory/operators.cc", "operators", &flags);
    let times = (0..5).map(|_| seconds(world, "profctl record --type heap -- ./operators"));
    println!("  {:22}{:.2}", "with jemalloc's new", Spread::of(times));
}

fn traces(world: &World) {
    let variable = project_path("tests/workloads/context/variable.c").display().to_string();
    world.gcc("context/writer.c", "writer", &[&variable]);
    let daemon = world.daemon(&["--frequency=5000"]);
    let _writers = [0, 1].map(|_| world.start("exec ./writer 0"));
    let resident = |it: &Daemon| it.counter("/overhead/resident_bytes") >> 20;
    println!("\nThe daemon's resident MiB, with a trace for each sample");
    let began = Instant::now();
    for samples in [250_000, 500_000, 750_000, 1_000_000, 1_250_000] {
        while daemon.counter("/samples/total") < samples
            && began.elapsed() < Duration::from_mins(10)
        {
            sleep(Duration::from_secs(1));
        }
        println!("  {:>9} samples  {}", daemon.counter("/samples/total"), resident(&daemon));
    }
}
