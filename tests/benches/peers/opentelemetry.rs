//! profd and the OpenTelemetry eBPF profiler at the same time, once both have settled.
//!
//! `OTEL_PROFILER` is the path of that project's standalone program, built with `PIDNamespaceTranslation` on.
//! `OTEL_LOADS` is a list of the loads to run, with `;` between them.

use std::{
    collections::BTreeSet,
    env, fs,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use aya::{
    maps::loaded_maps,
    programs::{ProgramInfo, loaded_programs},
};
use profd_profile::Sample;
use profd_tests::{
    Load, Running, Spread, World, chains, count, eventually, free_port, project_path,
};

use crate::{
    meter::{bytes, is_on_the_clock},
    profilers,
};

const HERTZ: &str = "49";
const ROUNDS: usize = 3;
/// Both profilers write what they have at least once in it.
const ROUND: Duration = Duration::from_secs(10);
const LONG_ROUND: Duration = Duration::from_mins(5);
const MIB: f64 = (1 << 20) as f64;

pub(crate) fn compare_all() {
    let Ok(peer) = env::var("OTEL_PROFILER") else {
        return println!("The OpenTelemetry profiler is left out, since OTEL_PROFILER is not set");
    };
    println!("At {HERTZ} Hz: profd / OpenTelemetry, and the ratio in {ROUNDS} rounds");
    let world = chains::world();
    profilers::prepare(&world);
    let chosen = env::var("OTEL_LOADS").ok();
    let run = |name: &str, round: Duration, start: &dyn Fn() -> Vec<Running>| {
        if chosen.as_ref().is_none_or(|it| it.split(';').any(|it| it == name)) {
            println!("\n{name}");
            compare(&world, &peer, round, start);
        }
    };
    for load in [Load::Chain, Load::Build, Load::Storm, Load::Python] {
        run(&format!("{load:?}"), ROUND, &|| load.start(&world));
    }
    for (name, command) in chains::WORKLOADS {
        run(name, ROUND, &|| chains::start(&world, command, 3600));
    }
    run("Mixed", LONG_ROUND, &|| {
        let managed = chains::WORKLOADS[..2].iter().map(|it| chains::start(&world, it.1, 3600));
        let others = [Load::Postgres, Load::Python].map(|it| it.start(&world));
        managed.chain(others).flatten().collect()
    });
}

/// What a profiler has used so far.
#[derive(Clone, Copy)]
struct Usage {
    ebpf_seconds: f64,
    ticks: f64,
    process_seconds: f64,
    bytes: f64,
}

impl Usage {
    /// That of a process, and of the programs and the maps that it is known to own.
    fn of(process: &Running, programs: &[ProgramInfo], maps: &BTreeSet<u32>) -> Self {
        let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
        let resident = status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap();
        let maps = loaded_maps().flatten().filter(|it| maps.contains(&it.id()));
        let ticks = programs.iter().filter(|it| is_on_the_clock(it)).map(ProgramInfo::run_count);
        Self {
            ebpf_seconds: programs.iter().map(|it| it.run_time().as_secs_f64()).sum(),
            ticks: ticks.sum::<u64>() as f64,
            process_seconds: process.cpu_seconds(),
            bytes: 1024.0 * resident.parse::<f64>().unwrap()
                + maps.filter_map(|it| bytes(&it)).sum::<u64>() as f64,
        }
    }

    fn since(self, earlier: Self) -> Self {
        Self {
            ebpf_seconds: self.ebpf_seconds - earlier.ebpf_seconds,
            ticks: self.ticks - earlier.ticks,
            process_seconds: self.process_seconds - earlier.process_seconds,
            ..self
        }
    }
}

fn program_ids() -> BTreeSet<u32> {
    loaded_programs().flatten().map(|it| it.id()).collect()
}

fn map_ids() -> BTreeSet<u32> {
    loaded_maps().flatten().map(|it| it.id()).collect()
}

/// It needs tracefs. Its reports go to loopback alone.
fn start_peer(world: &World, path: &str, port: u16) -> Running {
    let script = r#"mount -t tracefs none /sys/kernel/tracing; exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script, "sh", path, "-disable-tls", "-send-error-frames"]);
    command.args(["-samples-per-second", HERTZ, "-collection-agent", &format!("127.0.0.1:{port}")]);
    let peer = world.spawn(&mut command);
    peer.wait_for("Attached sched monitor");
    peer
}

fn compare(world: &World, path: &str, round: Duration, start_load: &dyn Fn() -> Vec<Running>) {
    let port = free_port();
    let script = project_path("tests/benches/peers/count_stacks.py");
    let receiver = Running::spawn(Command::new("python3").arg(script).arg(port.to_string()));
    receiver.wait_for("receiving");
    // The peer loads all of its programs at once, but makes further maps. profd does the opposite.
    let (old_programs, old_maps) = (program_ids(), map_ids());
    let peer = start_peer(world, path, port);
    let peers_programs = &program_ids() - &old_programs;
    let daemon =
        world.daemon_from(Command::new(world.path("bin/profd")).args(["--frequency", HERTZ]));
    let _load = start_load();
    sleep(ROUND);
    daemon.profile(&[]);

    let usage = || {
        let new = loaded_programs().flatten().filter(|it| !old_programs.contains(&it.id()));
        let (theirs, ours): (Vec<_>, Vec<_>) =
            new.partition(|it| peers_programs.contains(&it.id()));
        let our_maps = ours.iter().filter_map(|it| it.map_ids().ok()?).flatten().collect();
        let their_maps = &(&map_ids() - &old_maps) - &our_maps;
        let overhead = daemon.status()["overhead"].clone();
        let process_seconds = ["daemon_cpu_seconds", "worker_cpu_seconds"]
            .map(|it| overhead[it].as_f64().unwrap())
            .iter()
            .sum();
        [
            Usage { process_seconds, ..Usage::of(&daemon.process, &ours, &our_maps) },
            Usage::of(&peer, &theirs, &their_maps),
        ]
    };
    let (began, reported) = (Instant::now(), receiver.wait_for("").len());
    let measure = |_| {
        // Queries count for the memory, and not for the steady CPU time.
        query(world);
        let before = usage();
        sleep(round);
        let after = usage();
        [0, 1].map(|side| after[side].since(before[side]))
    };
    let rounds: Vec<_> = (0..ROUNDS).map(measure).collect();
    let show = |title: &str, figure: &dyn Fn(&Usage) -> f64| {
        let [ours, theirs] =
            [0, 1].map(|side| Spread::of(rounds.iter().map(|it| figure(&it[side]))).median);
        let ratio = Spread::of(rounds.iter().map(|[ours, theirs]| figure(ours) / figure(theirs)));
        println!("  {title:28}{ours:7.1} /{theirs:7.1}   {ratio:.2}");
    };
    show("eBPF time for a sample, µs", &|it| 1e6 * it.ebpf_seconds / it.ticks);
    show("All CPU, ms a second", &|it| {
        1e3 * (it.ebpf_seconds + it.process_seconds) / round.as_secs_f64()
    });
    show("RSS and eBPF maps, MiB", &|it| it.bytes / MIB);

    let ours = own_counts(world, began.elapsed());
    let theirs = peers_counts(&receiver, reported);
    for (title, column) in [("Whole stacks, %", 1), ("With a runtime's frames, %", 2)] {
        let [ours, theirs] = [ours, theirs].map(|it| 100.0 * it[column] as f64 / it[0] as f64);
        println!("  {title:28}{ours:7.1} /{theirs:7.1}");
    }
    println!("  {:28}{:7} /{:7}", "Samples", ours[0], theirs[0]);
    drop((peer, daemon));
    eventually("the programs' end", || program_ids().is_subset(&old_programs).then_some(()));
}

fn query(world: &World) {
    world.script("for command in query changes 'timeline --group-by comm'; do bin/profctl $command --since 1h; done");
}

/// All samples, the whole ones, and those with frames of a language runtime.
fn own_counts(world: &World, time: Duration) -> [u64; 3] {
    world.script(&format!("bin/profctl query --since {}s -o last.pb.gz", time.as_secs()));
    let profile = profd_tests::read_profile(world.path("last.pb.gz"));
    let is_managed = |sample: &Sample| sample.frames().any(|it| it.kind.is_runtime());
    let all = profile.total_count();
    [all, all - profile.truncated_count(), count(&profile, is_managed)]
}

/// The same, from what the receiver has printed past `start`.
fn peers_counts(receiver: &Running, start: usize) -> [u64; 3] {
    let printed = receiver.wait_for("");
    let lines = printed[start..].lines().filter_map(|it| serde_json::from_str::<[u64; 3]>(it).ok());
    lines.fold([0; 3], |sum, more| [0, 1, 2].map(|it| sum[it] + more[it]))
}
