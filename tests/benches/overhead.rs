//! What the daemon costs while every CPU runs a stack of 35 frames.

use std::{
    process::Command,
    thread::{available_parallelism, sleep},
    time::Duration,
};

use aya::sys::{Stats, enable_stats};
use profd_tests::{Spread, World, count, matches};
use serde_json::Value;

const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(10);
const MIB: f64 = (1 << 20) as f64;

fn main() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let _counting = enable_stats(Stats::RunTime).expect("eBPF statistics need root");
    let chain = world.gcc("chain.c", "chain", &[]);
    let cpus = available_parallelism().unwrap().get();
    let busy: Vec<_> = (0..cpus).map(|_| world.spawn(&mut Command::new(&chain))).collect();
    println!("{cpus} CPUs, 35 frames: median (least to most) of {ROUNDS} rounds of {ROUND:?}");
    for frequency in ["97", "49"] {
        measure(&world, frequency);
    }
    measure_skipping(&world);
    drop(busy);
    measure_misses(&world, cpus);
}

/// The workload inside a limit and outside one. Each kind of choice is tried on it.
fn measure_skipping(world: &World) {
    let each_tick = |(executable, ticks): (&str, &str)| {
        let limit =
            ["--only-unit", "none", "--only-cgroup", "/none", "--only-executable", executable];
        let daemon = world.daemon(&[&["--frequency", "49"], &limit[..]].concat());
        sleep(ROUND / 5);
        let totals = || {
            let status = daemon.status();
            ["/overhead/ebpf_time_seconds", ticks]
                .map(|it| status.pointer(it).unwrap().as_f64().unwrap())
        };
        let before = totals();
        sleep(ROUND);
        let after = totals();
        daemon.stop().ok();
        1e6 * (after[0] - before[0]) / (after[1] - before[1])
    };
    let limits = [("chain", "/samples/total"), ("none", "/overhead/ebpf_runs")];
    let rounds: Vec<_> = (0..ROUNDS).map(|_| limits.map(each_tick)).collect();
    println!("\neBPF time under a limit, at 49 Hz");
    let [sampled, skipped] = [(0, "sampled"), (1, "skipped")].map(|(position, kind)| {
        let times = Spread::of(rounds.iter().map(|round| round[position]));
        println!("  {kind} tick  {times:.1} µs");
        times.median
    });
    println!("  ratio         {:.2}", skipped / sampled);
}

/// The worst case: every sample asks for a copy of 240 KiB.
fn measure_misses(world: &World, cpus: usize) {
    let greedy = world.gcc("greedy.c", "greedy", &[]);
    println!("\nEvery sample misses, at 997 Hz, for {ROUND:?}");
    for way in ["remaps", "forks"] {
        let daemon = world.daemon(&[]);
        let _busy: Vec<_> =
            (0..cpus).map(|_| world.spawn(Command::new(&greedy).arg(way))).collect();
        let spent = || daemon.status()["overhead"]["daemon_cpu_seconds"].as_f64().unwrap();
        sleep(ROUND / 5);
        let before = spent();
        sleep(ROUND);
        let share = 100.0 * (spent() - before) / ROUND.as_secs_f64() / cpus as f64;
        println!(
            "  {way:8}daemon CPU {share:.1}% of the machine, {} samples lost",
            daemon.counter("/samples/lost")
        );
    }
}

fn measure(world: &World, frequency: &str) {
    let daemon = world.daemon(&["--frequency", frequency]);
    sleep(ROUND);
    let statuses: Vec<_> = (0..=ROUNDS).map(|_| (daemon.status(), sleep(ROUND)).0).collect();
    let number = |status: &Value, pointer: &str| status.pointer(pointer).unwrap().as_f64().unwrap();
    // Ticks in other namespaces and in idle are charged to the workload's samples too.
    let for_each_sample = |pointer: &str| {
        let growth =
            |pair: &[Value], pointer| number(&pair[1], pointer) - number(&pair[0], pointer);
        let rounds = statuses
            .windows(2)
            .map(|pair| 1e6 * growth(pair, pointer) / growth(pair, "/samples/total"));
        let times = Spread::of(rounds);
        let share = times.median * frequency.parse::<f64>().unwrap() / 1e4;
        format!("{times:.1} µs a sample, {share:.3}% of the workload's CPU time")
    };
    let last = statuses.last().unwrap();
    let profile = daemon.profile(&["--comm", "chain", "--where", "exe!="]);
    let whole = count(&profile, |sample| matches(sample, "_start;*;main;link30;*;link00"));

    println!("\n{frequency} Hz");
    println!("  eBPF time     {}", for_each_sample("/overhead/ebpf_time_seconds"));
    println!("  daemon CPU    {}", for_each_sample("/overhead/daemon_cpu_seconds"));
    let [resident, maps] = ["peak_resident_bytes", "ebpf_map_bytes"]
        .map(|name| number(last, &format!("/overhead/{name}")) / MIB);
    println!("  memory        {resident:.1} MiB resident at the peak, {maps:.1} MiB in eBPF maps");
    println!("  whole stacks  {whole} of {}", profile.total_count());
    daemon.stop().ok();
}
