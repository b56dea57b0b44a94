//! How long `profctl top` takes to show a name, with no daemon and an empty cache.

use std::{fs, process::Command, time::Instant};

use profd_tests::{Load, Spread, World, built, eventually, run};

const ROUNDS: usize = 9;

fn main() {
    if World::new(&["gcc", "tmux"]).is_some() {
        let times = Spread::of((0..ROUNDS).filter_map(|_| time_to_a_name()));
        println!("From `profctl top` to a name: {times:.2} s");
    }
}

/// Only changed cells are drawn, so it takes a terminal to tell what the screen says.
fn time_to_a_name() -> Option<f64> {
    let world = World::new(&[])?;
    let _busy = Load::Chain.start(&world);
    fs::create_dir(world.path("cache")).unwrap();
    let tmux = |arguments: &str| {
        let mut command = Command::new("tmux");
        command.args(["-f", "/dev/null", "-S"]).arg(world.path("tmux")).args(arguments.split(' '));
        command.env("PROFCTL_CACHE_DIR", world.path("cache"));
        command
    };
    let start = Instant::now();
    world.spawn(tmux("new -d -x 120 -y 40").arg(built("profctl")).arg("top")).finish().ok();
    // Its callers have no time of their own, and may be below the last row.
    let shows_it = || run(&mut tmux("capture-pane -p")).stdout.contains(" spin\n");
    eventually("a name", || shows_it().then_some(()));
    Some(start.elapsed().as_secs_f64())
}
