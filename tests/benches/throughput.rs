//! How much work a host gets done with the daemon on, against the same moment without it.

use std::{process::Command, thread::sleep, time::Duration};

use profd_tests::{Spread, World, cpus, is_chosen, pgbench, start_postgres};

const ROUNDS: usize = 15;
const SECONDS: u32 = 2;

fn main() {
    let Some(world) = World::new(&["gcc"]) else { return };
    println!("At the default rate: median (least to most) of {ROUNDS} rounds");
    if is_chosen("Fork") {
        let spawner = world.gcc("spawner.c", "spawner", &[]);
        compare(&world, "Forks and execs a second", || {
            let start = |_| world.spawn(Command::new(&spawner).arg(SECONDS.to_string()));
            let running: Vec<_> = (0..cpus()).map(start).collect();
            running
                .into_iter()
                .map(|it| it.finish().ok().stdout.trim().parse::<f64>().unwrap())
                .sum()
        });
    }
    if is_chosen("Postgres") {
        start_postgres(&world);
        compare(&world, "pgbench's transactions a second", || {
            let report = world.spawn(&mut pgbench(&world, SECONDS)).finish().ok().stdout;
            report.split_once("tps = ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
        });
    }
}

/// Each run with the daemon lies between two without, whose difference is the noise.
fn compare(world: &World, title: &str, rate: impl Fn() -> f64) {
    let with_daemon = || {
        let daemon = world.usual_daemon();
        sleep(Duration::from_millis(200));
        let rate = rate();
        daemon.profile(&[]);
        daemon.stop().ok();
        rate
    };
    with_daemon();
    let mut before = rate();
    let round = |_| {
        let (with, after) = (with_daemon(), rate());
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
