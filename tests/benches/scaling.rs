//! What a sample costs at the rate of a large host, and as there come to be more of things.
//! Arguments choose among `Recorded` and `Growth`.

use std::{process::Command, thread::sleep, time::Duration};

use aya::sys::{Stats, enable_stats};
use profd_tests::{Daemon, Running, Spent, Spread, World, built, is_chosen};
use rustix::process::Signal;

/// One window, so that each round has the work of storing one.
const ROUND: Duration = Duration::from_secs(10);
const RECORDED_ROUNDS: usize = 9;
const GROWTH_ROUNDS: usize = 5;
/// Of 256 busy cores at 49 Hz.
const SAMPLES_A_SECOND: usize = 256 * 49;
/// What such a host gets by default.
const RING_KIB: &str = "32768";
/// A whole round fills less than half of it.
const RECORDING_KIB: &str = "131072";

const USUAL: Host = Host { processes: 40, binaries: 4, stacks: 100 };
const HOSTS: [Host; 4] = [
    USUAL,
    Host { processes: 400, ..USUAL },
    Host { binaries: 40, ..USUAL },
    Host { stacks: 1000, ..USUAL },
];

/// How many of each there are.
#[derive(Clone, Copy, Debug)]
struct Host {
    processes: usize,
    binaries: usize,
    stacks: usize,
}

fn main() {
    let Some(world) = World::new(&["gcc", "taskset"]) else { return };
    for binary in 0..HOSTS.iter().map(|host| host.binaries).max().unwrap() {
        let id = format!("-Wl,--build-id=0x{binary:040x}");
        world.gcc("branches.c", &format!("branches{binary}"), &[&id]);
    }
    println!("35 frames, {SAMPLES_A_SECOND} samples a second: median (least to most)");
    if is_chosen("Recorded") {
        measure_recorded(&world);
    }
    if is_chosen("Growth") {
        measure_growth(&world);
    }
}

impl Host {
    /// Starts `profd` and the load, and waits until all binaries are indexed.
    fn start<'a>(self, world: &'a World, profd: &mut Command) -> (Daemon<'a>, Vec<Running>) {
        let Self { processes, binaries, stacks } = self;
        let hertz = (SAMPLES_A_SECOND / profd_tests::cpus()).min(10_000).to_string();
        world.script("rm -rf state");
        let daemon = world.daemon_from(profd.args(["--frequency", &hertz]));
        // Below the daemon and its workers, as on a host that has cores to spare.
        let spawn = |process: usize| {
            let binary = format!("./branches{}", process % binaries);
            world.spawn(Command::new("nice").args(["-19", &binary, &stacks.to_string()]))
        };
        let load = (0..processes).map(spawn).collect();
        sleep(ROUND / 3);
        daemon.profile(&[]);
        (daemon, load)
    }

    fn round(self, world: &World) -> Spent {
        let mut profd = Command::new(built("profd"));
        let (daemon, _load) = self.start(world, profd.args(["--sample-buffer-kib", RING_KIB]));
        let spent = daemon.spent_in(ROUND);
        assert_eq!(daemon.counter("/samples/lost"), 0);
        spent
    }
}

/// The daemon and the load take turns: it works off, on one core, what the kernel has recorded.
fn measure_recorded(world: &World) {
    let mut profd = Command::new("taskset");
    profd.args(["-c", "0"]).arg(built("profd"));
    profd.args(["--sample-buffer-kib", RECORDING_KIB, "--only-executable", "branches*"]);
    let (daemon, load) = USUAL.start(world, &mut profd);
    let signal_load = |signal| load.iter().for_each(|process| process.signal(signal));
    let replay = || {
        daemon.process.signal(Signal::STOP);
        signal_load(Signal::CONT);
        sleep(ROUND);
        signal_load(Signal::STOP);
        daemon.process.signal(Signal::CONT);
        // For the history's thread, which `status` does not wait for.
        sleep(ROUND / 10);
    };
    let rounds = (0..RECORDED_ROUNDS).map(|_| daemon.spent_during(replay));
    let rates = Spread::of(rounds.map(|it| it.samples / it.process_seconds));
    assert_eq!(daemon.counter("/samples/lost"), 0);
    println!("\nFrom recorded events, {RECORDED_ROUNDS} rounds");
    println!("  one core           {rates:.0} samples a second");
}

/// The hosts take turns, since the machine's speed drifts.
fn measure_growth(world: &World) {
    let _counting = enable_stats(Stats::RunTime).expect("eBPF statistics need root");
    let rounds: Vec<_> = (0..GROWTH_ROUNDS).map(|_| HOSTS.map(|it| it.round(world))).collect();
    let all = |spent: &Spent| spent.seconds() / spent.samples;
    for (position, host) in HOSTS.iter().enumerate() {
        let own = || rounds.iter().map(|round| &round[position]);
        let each =
            |part: fn(&Spent) -> f64| Spread::of(own().map(|it| 1e6 * part(it) / it.samples));
        let ratios = rounds.iter().map(|round| all(&round[position]) / all(&round[0]));
        println!("\n{host:?}, {GROWTH_ROUNDS} rounds");
        println!("  eBPF               {:.2} µs", each(|it| it.ebpf_seconds));
        println!("  daemon             {:.2} µs", each(|it| it.process_seconds));
        println!("  against the first  {:.2}", Spread::of(ratios));
    }
}
