//! profd beside other profilers, in turn on the same loads. Arguments choose among the loads, and
//! `Minute` is the long run. `OpenTelemetry` chooses the runs beside that project's profiler.

mod meter;
mod opentelemetry;
mod profilers;

use std::time::Duration;

use aya::sys::{Stats, enable_stats};
use profd_profile::Sample;
use profd_tests::{Load, Spread, World, count, cpus, is_chosen};

use self::{meter::Cost, profilers::Profiler};

const ROUNDS: usize = 3;
const HERTZ: u32 = 97;
const SHORT: Duration = Duration::from_secs(8);
/// Where the kernel or libc starts a thread.
const ROOTS: [&str; 5] =
    ["_start", "__libc_start_", "_dl_start", "start_thread", "_dl_sysdep_start"];

/// One run of one profiler.
struct Run {
    cost: Cost,
    /// Of the ticks in its time, those that gave a whole stack of the load, in percent.
    whole: f64,
}

fn main() {
    let _counting = enable_stats(Stats::RunTime).expect("eBPF statistics need root");
    if is_chosen("OpenTelemetry") {
        opentelemetry::compare_all();
    }
    println!("{} CPUs at {HERTZ} Hz, caches warm: median (least to most) of {ROUNDS} runs", cpus());
    for load in Load::ALL.into_iter().filter(|load| is_chosen(&format!("{load:?}"))) {
        compare(load, SHORT, &Profiler::ALL);
    }
    if is_chosen("Minute") {
        compare(Load::Chain, Duration::from_mins(1), &Profiler::ALL[..3]);
    }
}

fn compare(load: Load, duration: Duration, profilers: &[Profiler]) {
    let Some(world) = World::new(&["gcc", "perf", "lightswitch", "probee"]) else { return };
    profilers::prepare(&world);
    let _busy = load.start(&world);
    for profiler in profilers {
        run(&world, load, *profiler, SHORT / 4);
    }
    let round = |_| profilers.iter().map(|it| run(&world, load, *it, duration)).collect();
    let rounds: Vec<Vec<_>> = (0..ROUNDS).map(round).collect();

    println!("\n{load:?}, {duration:?}");
    let show = |title: &str, is_cost: bool, figure: fn(&Run) -> Option<f64>| {
        let spread = |position: usize| {
            let figures: Option<Vec<_>> = rounds.iter().map(|it| figure(&it[position])).collect();
            figures.map(Spread::of)
        };
        println!("  {title}");
        let mut best_peer = f64::INFINITY;
        for (position, &profiler) in profilers.iter().enumerate() {
            let Some(spread) = spread(position) else { continue };
            println!("    {:13}{spread:.1}", profiler.name());
            if matches!(profiler, Profiler::Lightswitch | Profiler::ProfileBee) {
                best_peer = best_peer.min(spread.median);
            }
        }
        if let Some(own) = spread(0).filter(|_| is_cost) {
            println!("    {:.2} of the best eBPF peer's", own.median / best_peer);
        }
    };
    show("eBPF time for a sample, µs", true, |run| {
        (run.cost.ticks > 0).then(|| 1e6 * run.cost.ebpf.as_secs_f64() / run.cost.ticks as f64)
    });
    show("All CPU from start to a named profile, ms", true, |run| {
        Some(1e3 * (run.cost.ebpf + run.cost.processes).as_secs_f64())
    });
    show("Peak RSS and eBPF maps, MiB", true, |run| {
        Some((run.cost.resident_bytes + run.cost.map_bytes) as f64 / f64::from(1 << 20))
    });
    show("Ticks that gave a whole stack, %", false, |run| Some(run.whole));
}

fn run(world: &World, load: Load, profiler: Profiler, duration: Duration) -> Run {
    let directory = world.path(profiler.name());
    let cost = meter::measure(&directory, &profiler.script(load, HERTZ, duration));
    let profile = profiler.take_profile(&directory);
    let is_whole = |sample: &Sample| {
        load.commands().contains(&profiler.command(sample))
            && sample.frames().take(5).any(|it| ROOTS.iter().any(|root| it.name.starts_with(root)))
    };
    let ticks = duration.as_secs_f64() * f64::from(HERTZ) * cpus() as f64;
    Run { cost, whole: 100.0 * count(&profile, is_whole) as f64 / ticks }
}
