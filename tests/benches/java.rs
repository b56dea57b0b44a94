//! What Java's frames cost beside native ones, and what a JVM loses while it is sampled.

use std::{process::Command, thread::sleep, time::Duration};

use aya::sys::{Stats, enable_stats};
use profd_tests::{Load, Running, Spread, World, cpus, is_chosen, project_path};

const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(5);
const COMPILED: &str = "-XX:-Inline";

fn main() {
    let _counting = enable_stats(Stats::RunTime).expect("eBPF statistics need root");
    println!("Median (least to most)");
    if is_chosen("Cost") {
        costs();
    }
    if is_chosen("Throughput") {
        throughput();
    }
}

fn costs() {
    println!("\nA sample of 35 frames at 97 Hz, in µs");
    let rounds: Vec<_> =
        (0..ROUNDS).map(|_| [None, Some(COMPILED), Some("-Xint")].map(cost)).collect();
    for (column, name) in ["native", "compiled", "interpreted"].into_iter().enumerate() {
        let [ebpf, daemon] =
            [0, 1].map(|part| Spread::of(rounds.iter().map(|it| it[column][part])));
        let ratio = Spread::of(rounds.iter().map(|it| it[column][0] / it[0][0]));
        println!("  {name:12}eBPF {ebpf:.1}, against native {ratio:.2}; daemon {daemon:.1}");
    }
}

fn world() -> World {
    let world = World::new(&["gcc", "java", "javac"]).expect("it needs root and a JDK");
    world.script(&format!(
        "javac -d . '{}'",
        project_path("tests/workloads/java/Chain.java").display()
    ));
    world
}

fn start(world: &World, flag: &str, seconds: u32) -> Vec<Running> {
    let start = |_| {
        world.spawn(Command::new("java").args([flag, "-cp", ".", "Chain", &seconds.to_string()]))
    };
    (0..cpus()).map(start).collect()
}

/// In eBPF and in the daemon. Without a JVM's flag, that of native code.
fn cost(flag: Option<&str>) -> [f64; 2] {
    let world = world();
    let _busy = flag.map_or_else(|| Load::Chain.start(&world), |flag| start(&world, flag, 600));
    let daemon = world.daemon(&["--frequency", "97"]);
    sleep(ROUND / 2);
    daemon.profile(&[]);
    let spent = daemon.spent_in(ROUND);
    [spent.ebpf_seconds, spent.process_seconds].map(|seconds| 1e6 * seconds / spent.ticks)
}

/// Each run with the daemon lies between two without it, whose difference is the noise.
fn throughput() {
    let world = world();
    let calls = || -> f64 {
        let outputs = start(&world, COMPILED, 2).into_iter().map(|java| java.finish().ok().stdout);
        outputs.map(|output| output.trim().parse::<f64>().unwrap()).sum()
    };
    let sampled = || {
        let daemon = world.usual_daemon();
        // So that nothing is being indexed meanwhile.
        calls();
        daemon.profile(&[]);
        calls()
    };
    let rounds: Vec<_> = (0..2 * ROUNDS - 1).map(|_| [calls(), sampled(), calls()]).collect();
    let loss = Spread::of(
        rounds.iter().map(|[before, with, after]| 100.0 - 200.0 * with / (before + after)),
    );
    let noise = Spread::of(
        rounds.iter().map(|[before, _, after]| 200.0 * (before - after).abs() / (before + after)),
    );
    println!("\nThroughput at the default rate, in percent\n  loss {loss:.1}, noise {noise:.1}");
}
