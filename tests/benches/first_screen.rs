//! How long `profctl top` takes to show a name, with no daemon and an empty cache.

use std::{fs, process::Command, time::Instant};

use profd_tests::{Load, Spread, World, built};

const ROUNDS: usize = 7;

fn main() {
    let Some(world) = World::new(&["gcc", "script"]) else { return };
    let _busy = Load::Chain.start(&world);
    let top = format!("stty rows 40 cols 120; exec '{}' top", built("profctl").display());
    let round = |round| {
        let cache = world.path(format!("cache-{round}"));
        fs::create_dir(&cache).unwrap();
        let mut terminal = Command::new("script");
        terminal.args(["-qfc", &top, "/dev/null"]).env("PROFCTL_CACHE_DIR", cache);
        terminal.env("TERM", "xterm").stdin(std::process::Stdio::piped());
        let start = Instant::now();
        world.spawn(&mut terminal).wait_for("link00");
        start.elapsed().as_secs_f64()
    };
    println!("From `profctl top` to a name: {:.2} s", Spread::of((0..ROUNDS).map(round)));
}
