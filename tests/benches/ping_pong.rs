//! What following the scheduler costs two threads that do nothing but wake each other.

use std::time::Duration;

use profd_tests::{Spread, World};

const ROUNDS: usize = 15;
const TARGET_PERCENT: f64 = 15.0;

fn main() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("waits.c", "waits", &["-pthread"]);
    println!("A byte there and back through pipes: median (least to most) of {ROUNDS} rounds");
    for (placement, trips, title) in
        [("pinned", 300_000, "On one CPU"), ("free", 50_000, "Where the scheduler puts them")]
    {
        let trip = |options: &[&str]| {
            let daemon = world.daemon(&[&["--frequency", "49"], options].concat());
            // So that nothing is being compiled meanwhile.
            world.run("./waits", &["plays", "20000", placement]).ok();
            daemon.profile(&[]);
            let run = world.run("./waits", &["plays", &trips.to_string(), placement]).ok();
            daemon.stop().ok();
            run.time_in("plays") / trips
        };
        let rounds: Vec<_> = (0..ROUNDS).map(|_| [trip(&[]), trip(&["--off-cpu"])]).collect();
        let show = |name: &str, unit: &str, figure: fn(&[Duration; 2]) -> f64| {
            println!("  {name:10}{:.2}{unit}", Spread::of(rounds.iter().map(figure)));
        };
        println!("\n{title}");
        show("without", " µs", |[without, _]| 1e6 * without.as_secs_f64());
        show("with", " µs", |[_, with]| 1e6 * with.as_secs_f64());
        show("slower by", "%", |[without, with]| 100.0 * (with.div_duration_f64(*without) - 1.0));
    }
    println!("\nThe target is {TARGET_PERCENT}%.");
}
