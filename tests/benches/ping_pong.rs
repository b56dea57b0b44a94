//! What following the scheduler costs two threads that do nothing but wake each other.

use std::{fs, process::Command, thread::sleep, time::Duration};

use profd_tests::{Spread, World, built};

/// Many short ones, since a machine's speed can change from one second to the next.
const ROUNDS: usize = 75;
const TARGET_PERCENT: f64 = 15.0;

fn main() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("waits.c", "waits", &["-pthread"]);
    fs::write(world.path("profd.toml"), "").unwrap();
    let daemon = world.daemon_from(
        Command::new(built("profd")).env("PROFD_CONFIG", "profd.toml").env("PROFD_FREQUENCY", "49"),
    );
    println!("A byte there and back through pipes: median (least to most) of {ROUNDS} rounds");
    for (placement, trips, title) in
        [("pinned", 200_000, "On one CPU"), ("free", 25_000, "Where the scheduler puts them")]
    {
        let trip = |is_on: bool| {
            daemon.reload(&format!("off_cpu = {is_on}"), |it| it["off_cpu"]["attached"] == is_on);
            // The daemon first takes in the threads that were already waiting.
            sleep(Duration::from_millis(200));
            let run = world.run("./waits", &["plays", &trips.to_string(), placement]).ok();
            run.time_in("plays") / trips
        };
        // So that nothing is being indexed meanwhile.
        trip(true);
        daemon.profile(&[]);
        let rounds: Vec<_> = (0..ROUNDS).map(|_| [false, true].map(trip)).collect();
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
