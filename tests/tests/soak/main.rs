//! Every kind of overload at once, under which the daemon has to stay within its bounds.

mod clients;

use std::{
    fs,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use profd_tests::{
    Daemon, FREQUENCY, Running, World, assert_whole, chains, eventually, project_path,
};
use serde_json::Value;

use self::clients::Clients;

const PROCESSES: u64 = 10_000;
const CLIENTS: usize = 100;
/// Far below their defaults, so that they are reached.
const HISTORY_MIB: u64 = 16;
const CACHE_MIB: u64 = 16;
const MIB: u64 = 1 << 20;
const RUNTIMES: [&str; 9] =
    ["CPython", "HotSpot", "Node.js", "Ruby", "PHP", ".NET", "Perl", "Erlang", "LuaJIT"];

/// The most that the daemon has held of each.
#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    memory_mib: u64,
    descriptors: u64,
    ebpf_mib: u64,
    history_mib: u64,
    cache_mib: u64,
}

impl Usage {
    fn raise(&mut self, world: &World, daemon: &Daemon, status: &Value) {
        let mib = |pointer| status.pointer(pointer).unwrap().as_u64().unwrap().div_ceil(MIB);
        let on_disk = |directory| {
            let files = fs::read_dir(world.path(directory)).unwrap();
            let finished =
                |file: &fs::DirEntry| file.path().extension() != Some("partial".as_ref());
            // Listed first, so that none is counted beside one that has made room for it.
            let files: Vec<_> = files.flatten().filter(finished).collect();
            let sizes = files.iter().filter_map(|file| Some(file.metadata().ok()?.len()));
            sizes.sum::<u64>().div_ceil(MIB)
        };
        self.memory_mib = self.memory_mib.max(mib("/overhead/resident_bytes"));
        self.descriptors = self.descriptors.max(descriptors(daemon));
        self.ebpf_mib = self.ebpf_mib.max(mib("/overhead/ebpf_map_bytes"));
        self.history_mib = self.history_mib.max(on_disk("state"));
        self.cache_mib = self.cache_mib.max(on_disk("cache"));
    }
}

fn descriptors(daemon: &Daemon) -> u64 {
    fs::read_dir(format!("/proc/{}/fd", daemon.process.id())).unwrap().count() as u64
}

fn has_samples(status: &Value, runtime: &str) -> bool {
    let mut all = status["runtimes"].as_array().unwrap().iter();
    all.any(|it| {
        it["name"].as_str().unwrap().starts_with(runtime) && it["samples"].as_u64() > Some(0)
    })
}

/// What is sampled beside the overload.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    NativeCpu,
    EveryRuntimeAndType,
}

/// Runs each runtime in turn, and records allocations again and again.
fn start_runtimes_and_recordings(world: &World) -> [Running; 2] {
    world.gcc("memory/loops.c", "loops", &["-fno-builtin"]);
    let python =
        format!("python3 '{}' 33", project_path("tests/workloads/python/nested.py").display());
    let commands = chains::WORKLOADS.iter().map(|it| it.1).chain([python.as_str()]);
    let turns: Vec<_> = commands.map(|it| format!("timeout -s KILL 10 {it} 1000 || :")).collect();
    let recordings = "for type in heap alloc; do
        profctl record --type $type --timeout 5m -- timeout 5 ./loops allocate || :; sleep 20; done";
    [&turns.join("\n"), recordings].map(|it| world.start(&format!("while :; do {it}; done")))
}

/// Gives the usage in each third of the run.
fn soak(world: &World, scope: Scope, length: Duration, binaries: u64) -> [Usage; 3] {
    let is_wide = scope == Scope::EveryRuntimeAndType;
    world.gcc("overload.c", "overload", &[]);
    world.gcc("work.c", "work", &[]);
    let daemon = world.daemon(&[
        &format!("--history-mib={HISTORY_MIB}"),
        &format!("--cache-mib={CACHE_MIB}"),
        &format!("--off-cpu={is_wide}"),
        &format!("--memory={is_wide}"),
    ]);
    let mut idle = Usage::default();
    idle.raise(world, &daemon, &daemon.status());

    let loads = [("sleepers", PROCESSES), ("forks", 0), ("binaries", binaries), ("stacks", 40)]
        .map(|(way, count)| {
            world.spawn(Command::new("./overload").arg(way).arg(count.to_string()))
        });
    loads[0].wait_for("loaded");
    let others = is_wide.then(|| start_runtimes_and_recordings(world));
    let clients = Clients::start(&daemon, CLIENTS);
    let mut unseen = if is_wide { RUNTIMES.to_vec() } else { Vec::new() };
    let thirds = [(); 3].map(|()| {
        let (start, mut usage) = (Instant::now(), Usage::default());
        while start.elapsed() < length / 3 {
            sleep(Duration::from_secs(2));
            let status = daemon.status();
            usage.raise(world, &daemon, &status);
            // The status forgets a runtime some time after its last process.
            unseen.retain(|name| !has_samples(&status, name));
        }
        println!("{usage:?}");
        usage
    });
    loads[2].wait_for("loaded");
    assert!(daemon.counter("/processes") >= PROCESSES);
    let worth = f64::from(FREQUENCY)
        * loads.iter().chain([&daemon.process]).map(Running::cpu_seconds).sum::<f64>();
    drop((loads, others));
    let calls = clients.finish();

    let status = daemon.status();
    println!("{calls:?}");
    for part in ["samples", "truncation_reasons", "binaries", "problems", "overhead", "storage"] {
        println!("{part}: {}", status[part]);
    }
    assert!(unseen.is_empty(), "{unseen:?} have had no samples");
    assert!(calls.answered.iter().all(|&answered| answered > 0), "{calls:?}");
    let number = |pointer| status.pointer(pointer).unwrap().as_u64().unwrap();
    let counted = number("/samples/total") + number("/samples/lost");
    assert!(counted as f64 > 0.9 * worth, "{counted} samples of {worth:.0} are accounted for");
    let reasons = status["truncation_reasons"].as_array().unwrap().iter();
    let explained = reasons.map(|reason| reason["count"].as_u64().unwrap());
    assert_eq!(explained.sum::<u64>(), number("/samples/truncated"));

    assert!(number("/overhead/peak_resident_bytes") <= 1024 * MIB);
    for usage in thirds {
        assert!(usage.descriptors <= idle.descriptors + 1024, "{usage:?}");
        assert!(usage.ebpf_mib <= idle.ebpf_mib + 4, "{usage:?}");
        assert!(usage.history_mib <= HISTORY_MIB + 8, "{usage:?}");
        assert!(usage.cache_mib <= CACHE_MIB + 1, "{usage:?}");
    }
    assert_recovers(world, daemon, idle);
    thirds
}

fn assert_recovers(world: &World, daemon: Daemon, idle: Usage) {
    eventually("the daemon to let go", || {
        let is_quiet = daemon.counter("/processes") < 100
            && daemon.counter("/binaries/pending") == 0
            && descriptors(&daemon) <= idle.descriptors + 16;
        is_quiet.then_some(())
    });
    let run = world.run("./work", &["500"]).ok();
    assert_whole(&daemon.profile(&["--comm", "work"]), "_start;*;main;work", run.time_in("work"));
    daemon.stop().ok();
}

#[test]
fn a_short_overload_stays_within_the_bounds() {
    let Some(world) = World::new(&["gcc"]) else { return };
    soak(&world, Scope::NativeCpu, Duration::from_secs(30), 300);
}

#[test]
#[ignore = "takes half an hour: `make soak` runs it"]
fn a_long_overload_levels_off() {
    let [first, middle, last] =
        soak(&chains::world(), Scope::EveryRuntimeAndType, Duration::from_mins(30), 5000);
    // The peaks depend on which answers happen to be built together.
    assert!(last.memory_mib <= first.memory_mib.max(middle.memory_mib) + 64);
    assert!(last.descriptors <= first.descriptors.max(middle.descriptors) + 32);
}
