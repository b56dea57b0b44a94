//! The size of a busy host's history, and how fast the real daemon answers from it.

use std::{
    fs,
    process::Command,
    time::{Duration, Instant, SystemTime},
};

use profd_proto::v1::{
    FlameGraphRequest, ListLabelsRequest, QueryRequest, TableRequest, TimeRange, TimelineRequest,
    profiler_service_client::ProfilerServiceClient,
};
use profd_symbols::{Cache, CacheOptions, Index, Source};
use profd_tests::synthetic::Host;
use profd_tests::{Daemon, World, built, project_path};
use tonic::{Streaming, transport::Channel};

const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);
const RUNS: usize = 5;

#[derive(Clone, Copy, Debug)]
enum Call {
    /// With every label, as for a pprof file.
    Query,
    /// The first twenty functions.
    Table,
    FlameGraph,
    TimelineByUnit,
    LabelValues,
}

/// Frames take their names, files and inlined functions from a real program.
fn names(world: &World) -> Index {
    let path = built("profctl");
    let cache = Cache::open(CacheOptions::new(world.path("names"))).unwrap().with_worker(&path);
    cache.index_file(&Source::open(&path).unwrap()).unwrap()
}

async fn connect(daemon: &Daemon<'_>) -> ProfilerServiceClient<Channel> {
    let socket = format!("unix:{}", daemon.socket());
    ProfilerServiceClient::connect(socket).await.unwrap()
}

/// Gives the number of samples that the answer stands for.
async fn ask(client: &mut ProfilerServiceClient<Channel>, call: Call, range: TimeRange) -> u64 {
    let (range, period) = (Some(range), 1_000_000_000 / 49);
    match call {
        Call::Query => {
            let request = QueryRequest { range, ..<_>::default() };
            let mut chunks = client.query(request).await.unwrap().into_inner();
            last(&mut chunks).await.chunk.unwrap().summary.unwrap().samples
        }
        Call::Table => {
            let request = TableRequest { range, limit: 20, ..<_>::default() };
            let mut rows = client.table(request).await.unwrap().into_inner();
            last(&mut rows).await.overview.unwrap().summary.unwrap().samples
        }
        Call::FlameGraph => {
            let request = FlameGraphRequest { range, ..<_>::default() };
            let mut frames = client.flame_graph(request).await.unwrap().into_inner();
            last(&mut frames).await.overview.unwrap().summary.unwrap().samples
        }
        Call::TimelineByUnit => {
            let request = TimelineRequest { range, group_by: "unit".into(), ..<_>::default() };
            let timeline = client.timeline(request).await.unwrap().into_inner();
            timeline.nanoseconds.iter().sum::<u64>() / period
        }
        Call::LabelValues => {
            let request = ListLabelsRequest { range, label: "pid".into(), ..<_>::default() };
            client.list_labels(request).await.unwrap().into_inner().nanoseconds / period
        }
    }
}

async fn last<T>(stream: &mut Streaming<T>) -> T {
    let mut last = None;
    while let Some(response) = stream.message().await.unwrap() {
        last = Some(response);
    }
    last.unwrap()
}

/// The time that a process has spent on a CPU, which other load does not lengthen.
fn cpu_time(daemon: &Daemon) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{}/stat", daemon.process.id())).unwrap();
    let ticks = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
    Duration::from_millis(10 * ticks.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>())
}

/// Each run starts a new daemon, which has nothing of the history in memory, and asks it twice. The
/// second time it holds the names and stacks, as it does those of the windows that it writes.
async fn measure(world: &World, host: &Host, call: Call, end: SystemTime, length: Duration) -> f64 {
    let range = TimeRange { start: Some((end - length).into()), end: Some(end.into()) };
    let (mut times, mut cpu_times, mut peak) = (Vec::new(), Vec::new(), 0);
    let mut second_times = Vec::new();
    for _ in 0..RUNS {
        let daemon = world.daemon(&["--frequency", "1"]);
        let mut client = connect(&daemon).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        let (began, cpu_before) = (Instant::now(), cpu_time(&daemon));
        let samples = ask(&mut client, call, range).await;
        times.push(began.elapsed());
        cpu_times.push(cpu_time(&daemon).saturating_sub(cpu_before));
        assert_eq!(samples, host.busy_cpus * 49 * length.as_secs());
        tokio::time::sleep(Duration::from_millis(300)).await;
        let began = Instant::now();
        ask(&mut client, call, range).await;
        second_times.push(began.elapsed());
        peak = peak.max(daemon.counter("/overhead/peak_resident_bytes") >> 20);
    }
    times.sort_unstable();
    cpu_times.sort_unstable();
    second_times.sort_unstable();
    println!(
        "  {call:?} of {:.1} h: {:.0?} ({:.0?} to {:.0?}), {:.0?} of CPU, again {:.0?}, peak {peak} MiB",
        length.div_duration_f64(HOUR),
        times[RUNS / 2],
        times[0],
        times[RUNS - 1],
        cpu_times[RUNS / 2],
        second_times[RUNS / 2],
    );
    cpu_times[RUNS / 2].as_secs_f64()
}

/// The size on disk, the time to write, and the time to query all of it.
async fn run(world: &World, host: &Host, length: Duration, calls: &[Call]) -> [f64; 3] {
    let state = world.path("state");
    fs::remove_dir_all(&state).ok();
    // An end that lies on no edge of a sum is the slowest to query.
    let hours = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / 3600;
    let end = SystemTime::UNIX_EPOCH + Duration::from_secs(hours * 3600 - 32 * 60 - 30);
    let windows = u32::try_from(length.as_secs() / 10).unwrap();
    let written = host.record(&state, end - length, windows);
    let bytes = fs::metadata(state.join("history.db")).unwrap().len() as f64;
    println!(
        "{} samples in {windows} windows, each stack on {} threads: {:.1} MB; {:.1?} to write a window",
        written.samples,
        host.threads_for_each_stack,
        bytes / 1e6,
        written.time / windows
    );
    let whole = measure(world, host, Call::Query, end, length).await;
    for &call in calls {
        measure(world, host, call, end, HOUR).await;
        if !matches!(call, Call::Query) {
            measure(world, host, call, end, length).await;
        }
    }
    [bytes, written.time.as_secs_f64(), whole]
}

/// On the history that `run` left, whose load is steady.
fn page_and_changes(world: &World) {
    let daemon = world.daemon(&["--frequency", "1", "--http-listen", "127.0.0.1:0"]);
    let url = format!("http://{}/", daemon.process.word_after("serving HTTP on "));
    let start = (SystemTime::UNIX_EPOCH.elapsed().unwrap().saturating_sub(3 * HOUR)).as_secs();
    let mut node = Command::new("node");
    node.arg(project_path("web/tests/speed.js")).args([url, start.to_string()]);
    print!("{}", profd_tests::run(&mut node).ok().stdout);
    let began = Instant::now();
    let changes =
        world.script("profctl changes --since 2d --where host=made-up --timeout 10m --json").json();
    println!("changes: {} in {:.1?}", changes["rows"], began.elapsed());
    daemon.stop().ok();
    let sql = "SELECT sum(length(chunk)) FROM times";
    let bytes = world.script(&format!("sqlite3 state/history.db '{sql}'")).stdout;
    println!("the times of the last 6 hours: {} bytes", bytes.trim());
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let Some(world) = World::new(&[]) else { return };
    let index = Some(names(&world));
    let host = Host {
        busy_cpus: 32,
        processes: 500,
        stacks: 50_000,
        threads_for_each_stack: 1,
        index,
        has_times: true,
    };
    let tenth = run(&world, &host, DAY / 10, &[Call::Query]).await;
    let calls =
        [Call::Query, Call::Table, Call::FlameGraph, Call::TimelineByUnit, Call::LabelValues];
    let day = run(&world, &host, DAY, &calls).await;
    page_and_changes(&world);
    let [size, writing, query] = [0, 1, 2].map(|cost| day[cost] / tenth[cost]);
    println!(
        "Ten times the data: {size:.1}x the size, {writing:.1}x to write, {query:.1}x to query"
    );
}
