//! What each runtime's frames cost beside native ones, and what Java and Node.js lose while sampled.

use std::{thread::sleep, time::Duration};

use aya::sys::{Stats, enable_stats};
use profd_tests::{
    Load, Spread, World,
    chains::{WORKLOADS, start, world},
    is_chosen,
};

const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(5);

fn main() {
    let _counting = enable_stats(Stats::RunTime).expect("eBPF statistics need root");
    let world = world();
    println!("Median (least to most)");
    if is_chosen("Cost") {
        costs(&world);
    }
    if is_chosen("Throughput") {
        println!("\nThroughput at the default rate, in percent");
        for (name, command) in &WORKLOADS[..2] {
            throughput(&world, name, command);
        }
    }
}

fn costs(world: &World) {
    println!("\nA sample of 35 frames at 97 Hz, in µs");
    let workloads = WORKLOADS.into_iter();
    let commands = [None].into_iter().chain(workloads.clone().map(|it| Some(it.1)));
    let round = || commands.clone().map(|it| cost(world, it)).collect::<Vec<_>>();
    let rounds: Vec<_> = (0..ROUNDS).map(|_| round()).collect();
    for (column, name) in ["native"].into_iter().chain(workloads.map(|it| it.0)).enumerate() {
        let [ebpf, daemon] =
            [0, 1].map(|part| Spread::of(rounds.iter().map(|it| it[column][part])));
        let ratio = Spread::of(rounds.iter().map(|it| it[column][0] / it[0][0]));
        println!("  {name:22}eBPF {ebpf:.1}, against native {ratio:.2}; daemon {daemon:.1}");
    }
}

/// In eBPF and in the daemon. Without a command, that of native code.
fn cost(world: &World, command: Option<&str>) -> [f64; 2] {
    let _busy = command.map_or_else(|| Load::Chain.start(world), |it| start(world, it, 600));
    let daemon = world.daemon(&["--frequency", "97"]);
    sleep(ROUND / 2);
    daemon.profile(&[]);
    let spent = daemon.spent_in(ROUND);
    [spent.ebpf_seconds, spent.process_seconds].map(|seconds| 1e6 * seconds / spent.ticks)
}

/// Each run with the daemon lies between two without it, whose difference is the noise.
fn throughput(world: &World, name: &str, command: &str) {
    let calls = || -> f64 {
        let outputs = start(world, command, 2).into_iter().map(|it| it.finish().ok().stdout);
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
    println!("  {name:22}loss {loss:.1}, noise {noise:.1}");
}
