//! How much work a host gets done with the daemon on, against the same moment without it.

use std::{process::Command, thread::sleep, time::Duration};

use perf_event::{Builder, events::Software};
use profd_tests::{Spread, World, cpus, is_chosen, pgbench, start_postgres};

const ROUNDS: usize = 45;
const SECONDS: u32 = 2;

fn main() {
    let Some(world) = World::new(&["gcc"]) else { return };
    println!("At the default rate: median (least to most) of {ROUNDS} rounds");
    if is_chosen("Fork") {
        let spawner = world.gcc("spawner.c", "spawner", &[]);
        let rate = || {
            let start = |_| world.spawn(Command::new(&spawner).arg(SECONDS.to_string()));
            let running: Vec<_> = (0..cpus()).map(start).collect();
            running
                .into_iter()
                .map(|it| it.finish().ok().stdout.trim().parse::<f64>().unwrap())
                .sum()
        };
        compare("Forks and execs a second", rate, || with_daemon(&world, rate));
        compare("The floor: with perf's records, and no daemon", rate, || with_records(rate));
    }
    if is_chosen("Postgres") {
        start_postgres(&world);
        let rate = || {
            let report = world.spawn(&mut pgbench(&world, SECONDS)).finish().ok().stdout;
            report.split_once("tps = ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
        };
        compare("pgbench's transactions a second", rate, || with_daemon(&world, rate));
    }
}

fn with_daemon(world: &World, rate: impl Fn() -> f64) -> f64 {
    let daemon = world.usual_daemon();
    sleep(Duration::from_millis(200));
    let rate = rate();
    daemon.profile(&[]);
    daemon.stop().ok();
    rate
}

/// The kernel makes its records of processes and mappings, and nobody is woken or reads them.
fn with_records(rate: impl Fn() -> f64) -> f64 {
    let open = |cpu| {
        let mut builder = Builder::new(Software::DUMMY);
        builder.any_pid().one_cpu(cpu).enabled(true).mmap(true).mmap2(true).comm(true).task(true);
        builder.build().unwrap().sampled(256 << 10).unwrap()
    };
    let _buffers: Vec<_> = (0..cpus()).map(open).collect();
    rate()
}

/// Each run `with` something lies between two without, whose difference is the noise.
fn compare(title: &str, rate: impl Fn() -> f64, with: impl Fn() -> f64) {
    with();
    let mut before = rate();
    let round = |_| {
        let (with, after) = (with(), rate());
        [std::mem::replace(&mut before, after), with, after]
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let spread = |figure: fn(&[f64; 3]) -> f64| Spread::of(rounds.iter().map(figure));
    println!("\n{title}");
    println!("  without  {:.0}", spread(|it| it[0]));
    println!("  with     {:.0}", spread(|it| it[1]));
    println!("  loss     {:.1}%", spread(|it| 100.0 - 100.0 * it[1] / it[0].midpoint(it[2])));
    println!("  noise    {:.1}%", spread(|it| 100.0 * (it[2] / it[0] - 1.0).abs()));
}
