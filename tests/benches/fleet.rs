//! A thousand simulated hosts: asked directly, collected, and read from ClickHouse.

use std::{
    fs,
    ops::Range,
    path::Path,
    process::Command,
    thread::sleep,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use profd_profile::{Profile, ProfileBuilder, SourceLine};
use profd_tests::{Canned, ClickHouse, Fleet, SimulatedHost, built, run};
use serde_json::Value;
use tokio::runtime::Runtime;

const HOSTS: usize = 1000;
/// The hosts of one service have the same stacks.
const SERVICES: usize = 10;
const STACKS: usize = 5000;
const PROCESSES: usize = 20;
const FULL_WINDOWS: u32 = 3;
/// In the hour, a window has this many of its host's stacks, and each 10 s has all of the fleet's.
const STACKS_IN_A_LIGHT_WINDOW: usize = 50;
const WINDOW: Duration = Duration::from_secs(10);
const PERIOD: u64 = 1_000_000_000 / 49;
const RUNS: usize = 3;

fn mix(one: usize, other: usize) -> usize {
    ((one << 24 | other).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32).wrapping_mul(0x85eb_ca6b) >> 20
}

/// Stacks have 20 to 40 frames out of the service's 6,000, of which the outer half are shared.
fn profile(service: usize, host: Option<usize>, stacks: Range<usize>) -> Profile {
    let mut builder = ProfileBuilder::new();
    let (comm, mut locations) = (format!("service{service}"), vec![None; 6000]);
    let binary = builder.mapping(&format!("/usr/bin/{comm}"), &format!("{service:040x}"));
    for stack in stacks {
        let depth = 20 + mix(stack, 0) % 21;
        let mut frame = |level: usize| {
            let place =
                if level < depth / 2 { mix(stack, level) } else { mix(stack / 100, depth - level) }
                    % 6000;
            *locations[place].get_or_insert_with(|| {
                let name = format!("{comm}::module{}::Handler::function{}", place / 60, place / 3);
                let file = format!("src/module{}.rs", place / 60);
                let line = SourceLine {
                    file: &file,
                    line: 42,
                    start_line: 40,
                    ..SourceLine::named(&name)
                };
                builder.location(Some(binary), 16 * place as u64, &[line])
            })
        };
        let frames: Vec<_> = (0..depth).map(&mut frame).collect();
        let (name, pid) =
            (host.map(|host| format!("host{host}")), (1000 + stack % PROCESSES).to_string());
        let unit = format!("{comm}.service");
        let labels = [
            ("host", name.as_deref().unwrap_or("")),
            ("comm", &comm),
            ("pid", &pid),
            ("unit", &unit),
        ];
        let (labels, count) =
            (builder.labels(&labels), 1 + mix(stack, host.unwrap_or(0)) as u64 % 5);
        builder.sample(labels, &frames, count, count * PERIOD);
    }
    builder.finish(UNIX_EPOCH, WINDOW, PERIOD)
}

/// Prints the median time and the peak memory, and checks the number of samples.
fn time_query(what: &str, arguments: &[&str], samples: u64) {
    let once = |_| {
        let mut command = Command::new("/usr/bin/time");
        command.arg("--format=%M").arg(built("profctl")).arg("query").args(arguments);
        let began = Instant::now();
        let finished = run(&mut command).ok();
        let printed = finished.stdout + &finished.stderr;
        assert!(printed.contains(&format!("{samples} samples")), "{what}: {samples}? {printed}");
        (began.elapsed(), finished.stderr.lines().last().unwrap().parse::<u64>().unwrap() >> 10)
    };
    let mut runs: Vec<_> = (0..RUNS).map(once).collect();
    runs.sort_unstable();
    let (least, median, most) = (runs[0].0, runs[RUNS / 2].0, runs[RUNS - 1].0);
    let peak = runs.iter().map(|run| run.1).max().unwrap();
    println!("{what}: {median:.2?} ({least:.2?} to {most:.2?}), profctl at most {peak} MiB");
}

/// Starts a collector, and waits until it has written this many windows.
fn time_ingest(what: &str, list: &Path, clickhouse: &ClickHouse, windows: u64, rows: u64) -> Fleet {
    let (began, before) = (Instant::now(), clickhouse.cpu_seconds());
    let targets = format!("--targets-file={}", list.display());
    let fleet = Fleet::start(&[&clickhouse.arguments()[..], &[targets]].concat());
    let written = || {
        let status = run(Command::new(built("profctl")).args([
            "status",
            "--json",
            "--target",
            &fleet.address,
        ]));
        serde_json::from_str::<Value>(&status.stdout).unwrap()["collector"]["written_windows"]
            .as_u64()
            .unwrap()
    };
    wait(|| written() >= windows);
    let (seconds, own) = (began.elapsed().as_secs_f64(), fleet.process.cpu_seconds());
    let each = |seconds: f64| 1000.0 * seconds / windows as f64;
    let status = fs::read_to_string(format!("/proc/{}/status", fleet.process.id())).unwrap();
    println!(
        "{what}: {:.0} windows and {:.0} rows a second; for a window {:.2} ms of the collector's CPU and {:.2} ms of ClickHouse's; {}",
        windows as f64 / seconds,
        rows as f64 / seconds,
        each(own),
        each(clickhouse.cpu_seconds() - before),
        status.lines().find(|line| line.starts_with("VmHWM")).unwrap()
    );
    fleet
}

fn wait(is_done: impl Fn() -> bool) {
    let began = Instant::now();
    while !is_done() {
        assert!(began.elapsed() < Duration::from_hours(1));
        sleep(Duration::from_millis(500));
    }
}

fn start_hosts(runtime: &Runtime, list: &Path) -> Vec<SimulatedHost> {
    let start = |number| runtime.block_on(SimulatedHost::start(&format!("host{number}")));
    let hosts: Vec<_> = (0..HOSTS).map(start).collect();
    fs::write(list, hosts.iter().map(|host| &*host.address).collect::<Vec<_>>().join("\n"))
        .unwrap();
    hosts
}

/// Whole windows of 5,000 stacks.
fn heavy(list: &Path, start: SystemTime) -> Option<()> {
    let (runtime, mut samples) = (Runtime::new().unwrap(), 0);
    for (number, host) in start_hosts(&runtime, list).iter().enumerate() {
        let whole = profile(number % SERVICES, Some(number), 0..STACKS);
        let others = ["host", "pid", "unit"].map(str::to_owned);
        host.unlabelled.get_or_init(|| Canned::new(&whole.without_labels(&others)));
        let window = Canned::new(&whole);
        samples += window.samples;
        (0..FULL_WINDOWS).for_each(|it| host.add_window(start + WINDOW * it, window.clone()));
    }
    let targets = format!("--targets-file={}", list.display());
    time_query("direct query", &[&targets, "--since=1h"], samples);
    let file = list.with_extension("pb.gz").display().to_string();
    let picture = list.with_extension("svg").display().to_string();
    time_query(
        "direct query, as a flame graph",
        &[&targets, "--since=1h", "-o", &picture],
        samples,
    );
    time_query(
        "direct query, saved with every label",
        &[&targets, "--since=1h", "-o", &file],
        samples,
    );

    let clickhouse = ClickHouse::start()?;
    let windows = HOSTS as u64 * u64::from(FULL_WINDOWS);
    let fleet = time_ingest("full windows", list, &clickhouse, windows, windows * STACKS as u64);
    let size = "SELECT sum(bytes_on_disk) / sum(rows) FROM system.parts WHERE active AND table = 'samples'";
    println!("bytes for a row: {}", clickhouse.sql(0, size));
    let arguments = ["--target", &fleet.address, "--since=1d", "--where=host!=none"];
    time_query("those windows, without rollups", &arguments, samples * u64::from(FULL_WINDOWS));
    Some(())
}

/// An hour that starts and ends between two rollups of 5 minutes.
fn hour(list: &Path, start: SystemTime) -> Option<()> {
    let (runtime, turns) = (Runtime::new().unwrap(), STACKS / STACKS_IN_A_LIGHT_WINDOW);
    let light = |number: usize| {
        let first = number % turns * STACKS_IN_A_LIGHT_WINDOW;
        Canned::new(&profile(number / turns, None, first..first + STACKS_IN_A_LIGHT_WINDOW))
    };
    let (windows, mut samples): (Vec<_>, _) =
        ((0..SERVICES * turns).map(light).collect(), [0; HOSTS]);
    for (number, host) in start_hosts(&runtime, list).iter().enumerate() {
        for (step, turn) in (0..360).zip(number / SERVICES..) {
            let window = &windows[number % SERVICES * turns + turn % turns];
            samples[number] += window.samples;
            host.add_window(start + WINDOW * step, window.clone());
        }
    }
    let clickhouse = ClickHouse::start()?;
    let count = 360 * HOSTS as u64;
    let fleet = time_ingest(
        "light windows",
        list,
        &clickhouse,
        count,
        count * STACKS_IN_A_LIGHT_WINDOW as u64,
    );
    let all: u64 = samples.iter().sum();
    let summed = "SELECT sum(most) FROM (SELECT max(samples) AS most FROM profd.marks_all WHERE length = 3600 GROUP BY slice)";
    let (began, before) = (Instant::now(), clickhouse.cpu_seconds());
    wait(|| clickhouse.sql(0, summed) == all.to_string());
    println!(
        "the rollups: {:.0?} more, and {:.0} s of CPU",
        began.elapsed(),
        clickhouse.cpu_seconds() - before
    );
    let seconds = start.duration_since(UNIX_EPOCH).unwrap().as_secs();
    let range = [format!("--since={seconds}"), format!("--until={}", seconds + 3600)];
    let ask = |what, selector: &[&str], samples| {
        time_query(
            what,
            &[&["--target", &fleet.address, &range[0], &range[1]], selector].concat(),
            samples,
        );
    };
    ask("the hour", &[], all);
    ask(
        "the hour of one service",
        &["--where=unit=service0.service"],
        samples.iter().step_by(SERVICES).sum(),
    );
    ask("the hour of one host", &["--where=host=host7"], samples[7]);
    ask("the hour, without rollups", &["--where=host!=none"], all);
    Some(())
}

fn main() {
    profd_rpc::allow_many_descriptors();
    let directory = tempfile::tempdir().unwrap();
    let (list, now) = (directory.path().join("hosts.txt"), UNIX_EPOCH.elapsed().unwrap().as_secs());
    // Both of the hours that it touches are over, so both get their rollups.
    let start = UNIX_EPOCH + Duration::from_secs(now - now % 3600 - 3 * 3600 + 1350);
    let wants = |part: &str| std::env::var("PROFD_BENCH").ok().is_none_or(|only| only == part);
    if wants("heavy") {
        heavy(&list, start);
    }
    if wants("hour") {
        hour(&list, start);
    }
}
