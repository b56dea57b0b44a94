//! What a sample costs at the rate of a large host, and as there come to be more of things.

use std::{thread::sleep, time::Duration};

use aya::sys::{Stats, enable_stats};
use profd_tests::{Spent, Spread, World};

const ROUNDS: usize = 3;
/// One window, so that each round has the work of storing one.
const ROUND: Duration = Duration::from_secs(10);
/// Of 256 busy cores at 49 Hz.
const SAMPLES_A_SECOND: usize = 256 * 49;
/// What such a host gets by default.
const RING_KIB: &str = "32768";

/// How many of each there are.
#[derive(Clone, Copy, Debug)]
struct Host {
    processes: usize,
    binaries: usize,
    stacks: usize,
}

fn main() {
    let _counting = enable_stats(Stats::RunTime).expect("eBPF statistics need root");
    println!(
        "35 frames, {SAMPLES_A_SECOND} samples a second: median (least to most) of {ROUNDS} rounds"
    );
    let usual = Host { processes: 40, binaries: 4, stacks: 100 };
    let Some(base) = measure(usual) else { return };
    for host in [
        Host { processes: 400, ..usual },
        Host { binaries: 40, ..usual },
        Host { stacks: 1000, ..usual },
    ] {
        println!("  against the first  {:.2}", measure(host).unwrap() / base);
    }
}

/// Gives all the CPU time for a sample.
fn measure(host @ Host { processes, binaries, stacks }: Host) -> Option<f64> {
    let world = World::new(&["gcc"])?;
    for binary in 0..binaries {
        world.gcc(
            "branches.c",
            &format!("branches{binary}"),
            &[&format!("-Wl,--build-id=0x{binary:040x}")],
        );
    }
    let hertz = (SAMPLES_A_SECOND / profd_tests::cpus()).min(10_000).to_string();
    let daemon = world.daemon(&["--frequency", &hertz, "--sample-buffer-kib", RING_KIB]);
    // Below the daemon and its workers, as on a host that has cores to spare.
    world.script(&format!(
        "for process in $(seq {processes}); do nice -19 ./branches$((process % {binaries})) {stacks} & done"
    ));
    sleep(ROUND / 2);
    daemon.profile(&[]);
    let rounds: Vec<_> = (0..ROUNDS).map(|_| daemon.spent_in(ROUND)).collect();
    let each =
        |part: fn(&Spent) -> f64| Spread::of(rounds.iter().map(|it| 1e6 * part(it) / it.samples));
    let in_daemon = each(|it| it.process_seconds);
    println!("\n{host:?}");
    println!("  eBPF               {:.2} µs", each(|it| it.ebpf_seconds));
    println!(
        "  daemon             {in_daemon:.2} µs, or {:.0} samples a second",
        1e6 / in_daemon.median
    );
    println!("  lost               {}", daemon.counter("/samples/lost"));
    Some(each(Spent::seconds).median)
}
