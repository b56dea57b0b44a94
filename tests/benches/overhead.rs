//! What the daemon costs while every CPU is busy. Arguments choose among the loads, `Limit` and
//! `Misses`.

use std::{process::Command, thread::sleep, time::Duration};

use aya::sys::{Stats, enable_stats};
use profd_tests::{Load, Spent, Spread, World, cpus, is_chosen};

const ROUNDS: usize = 3;
/// Long, since it includes the cost of one answer to `status`.
const ROUND: Duration = Duration::from_mins(1);
const SHORT_ROUND: Duration = Duration::from_secs(5);

fn main() {
    let _counting = enable_stats(Stats::RunTime).expect("eBPF statistics need root");
    println!("{} CPUs: median (least to most) of {ROUNDS} rounds", cpus());
    for load in [Load::Chain, Load::Build, Load::Storm] {
        if is_chosen(&format!("{load:?}")) {
            measure(load);
        }
    }
    if is_chosen("Limit") {
        measure_skipping();
    }
    if is_chosen("Misses") {
        measure_misses();
    }
}

fn measure(load: Load) {
    let Some(world) = World::new(&["gcc"]) else { return };
    let _busy = load.start(&world);
    let daemon = world.usual_daemon();
    sleep(SHORT_ROUND);
    daemon.profile(&[]);
    let rounds: Vec<_> = (0..ROUNDS).map(|_| daemon.spent_in(ROUND)).collect();
    let share = |part: fn(&Spent) -> f64| {
        Spread::of(rounds.iter().map(|it| 100.0 * part(it) / ROUND.as_secs_f64() / cpus() as f64))
    };
    println!("\n{load:?} at the default rate, in percent of the machine over {ROUND:?}");
    println!("  eBPF                {:.3}", share(|it| it.ebpf_seconds));
    println!("  daemon and workers  {:.3}", share(|it| it.process_seconds));
    println!("  both                {:.3}", share(Spent::seconds));
    let [all, truncated, lost] =
        ["total", "truncated", "lost"].map(|it| daemon.counter(&format!("/samples/{it}")));
    println!("  {all} samples, {truncated} truncated and {lost} lost");
    let [resident, maps] = ["peak_resident_bytes", "ebpf_map_bytes"]
        .map(|it| daemon.counter(&format!("/overhead/{it}")) >> 20);
    println!("  {resident} MiB resident at the peak, and {maps} MiB of eBPF maps");
}

/// The load inside a limit and outside one. Each kind of choice is tried on it.
fn measure_skipping() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let _busy = Load::Chain.start(&world);
    let each_tick = |executable: &str| {
        let limit =
            ["--only-unit", "none", "--only-cgroup", "/none", "--only-executable", executable];
        let daemon = world.daemon(&[&["--frequency", "49"], &limit[..]].concat());
        sleep(SHORT_ROUND / 5);
        let spent = daemon.spent_in(SHORT_ROUND);
        daemon.stop().ok();
        1e6 * spent.ebpf_seconds / spent.ticks
    };
    let rounds: Vec<_> = (0..ROUNDS).map(|_| ["chain", "none"].map(each_tick)).collect();
    println!("\neBPF time under a limit, at 49 Hz");
    let [sampled, skipped] = [(0, "sampled"), (1, "skipped")].map(|(position, kind)| {
        let times = Spread::of(rounds.iter().map(|round| round[position]));
        println!("  {kind} tick  {times:.1} µs");
        times.median
    });
    println!("  ratio         {:.2}", skipped / sampled);
}

/// The worst case: every sample asks for a copy of 240 KiB.
fn measure_misses() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let greedy = world.gcc("greedy.c", "greedy", &[]);
    println!("\nEvery sample misses, at 997 Hz, for {SHORT_ROUND:?}");
    for way in ["remaps", "forks"] {
        let daemon = world.daemon(&[]);
        let _busy: Vec<_> =
            (0..cpus()).map(|_| world.spawn(Command::new(&greedy).arg(way))).collect();
        sleep(SHORT_ROUND / 5);
        // So that nothing is being indexed meanwhile.
        daemon.profile(&[]);
        let spent = daemon.spent_in(SHORT_ROUND).process_seconds;
        let share = 100.0 * spent / SHORT_ROUND.as_secs_f64() / cpus() as f64;
        let lost = daemon.counter("/samples/lost");
        println!("  {way:8}daemon CPU {share:.1}% of the machine, {lost} samples lost");
    }
}
