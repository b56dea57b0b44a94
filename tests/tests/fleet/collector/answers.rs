//! What is read back equals what was collected, on the old engine and on the current one.

use std::{process::Command, time::Duration};

use profd_profile::{Matcher, Profile, ProfileBuilder, SourceLine};
use profd_query::{WatchEvent, WatchPlan, WatchStart, time::since_epoch};
use profd_rpc::client::{Dialer, resolve, unpack};
use profd_tests::{
    Canned, ClickHouse, Fleet, SimulatedHost, built, eventually, read_profile, run, sql_at, tool,
};
use tokio::runtime::Runtime;

use super::{PER_INSTANCE, await_samples, front, samples, status};
use crate::support::{assert_sum, minutes_ago, profctl, query, time};

const HOSTS: [&str; 4] = ["web-1", "web-2", "db-1", "o'host\\"];
const HOSTILE: &str = "x') OR 1=1 -- \\ ? `\n{a:String}é";
/// Eleven minutes: two rollups of five, and some slices.
const WINDOWS: u64 = 66;

fn window(host: usize, number: u64) -> Profile {
    let mut builder = ProfileBuilder::new();
    let (app, kernel) =
        (builder.mapping("/bin/app", "c0ffee"), builder.kernel_mapping("[kernel]", ""));
    let inlined =
        SourceLine { name: HOSTILE, linkage_name: "_Z1x", file: "a.h", line: 7, start_line: 5 };
    let main = builder.location(Some(app), 0x10, &[inlined, SourceLine::named("main")]);
    let unnamed = builder.location(Some(app), 0x20 + number % 3, &[]);
    let (read, truncated) =
        (builder.location(Some(kernel), 0x30, &[SourceLine::named("read")]), builder.truncated());
    let processes = [("nginx", "nginx.service"), (HOSTILE, "session-1.scope"), ("bare", "")];
    for ((comm, unit), pid) in processes.into_iter().zip(100 * host as u64 + 1..) {
        let labels =
            [("host", HOSTS[host]), ("comm", comm), ("unit", unit), ("pid", &pid.to_string())];
        let labels = builder.labels(&labels);
        for (stack, count) in
            [&[read, unnamed, main][..], &[unnamed, truncated], &[]].into_iter().zip(pid + number..)
        {
            builder.sample(labels, stack, count, count * 1000);
        }
    }
    builder.finish(time(0), Duration::from_secs(10), 1000)
}

struct Scene {
    runtime: Runtime,
    hosts: [SimulatedHost; 4],
    start: u64,
    /// With their numbers.
    sent: Vec<(u64, Profile)>,
}

impl Scene {
    fn new() -> Self {
        let runtime = Runtime::new().unwrap();
        let hosts = HOSTS.map(|name| runtime.block_on(SimulatedHost::start(name)));
        Self { runtime, hosts, start: minutes_ago(15), sent: Vec::new() }
    }

    fn send(&mut self, host: usize, numbers: std::ops::Range<u64>) {
        for number in numbers {
            let profile = window(host, number);
            self.hosts[host].add_window(time(self.start + 10 * number), Canned::new(&profile));
            self.sent.push((number, profile));
        }
    }

    fn range(&self, first: u64, end: u64) -> String {
        format!("--since={} --until={}", self.start + 10 * first, self.start + 10 * end)
    }

    fn total(&self) -> u64 {
        self.sent.iter().map(|(_, profile)| profile.total_count()).sum()
    }

    /// With and without the labels that rollups lack.
    fn check_queries(&self, fleet: &Fleet) {
        let selectors = [
            "",
            "comm=nginx",
            "comm!=nginx",
            &format!("comm={HOSTILE}"),
            r"comm=~x'\).*é",
            "comm!~n.*|bare",
            "unit=nginx.service",
            "unit!=nginx.service",
            "unit=session-1.scope",
            "unit=",
            "unit=~|nginx.*",
            "host=~web-\\d",
            "host!=o'host\\",
            "pid=101",
        ];
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("query.pb.gz");
        for (text, (first, end)) in
            selectors.into_iter().zip([(0, WINDOWS), (7, 63)].into_iter().cycle())
        {
            let selector = text.parse::<Matcher>().into_iter().collect();
            let sent = self.sent.iter().filter(|(number, _)| (first..end).contains(number));
            let parts: Vec<_> = sent.map(|(_, profile)| profile.selected(&selector)).collect();
            for dropped in ["tid", PER_INSTANCE] {
                let mut command = Command::new(built("profctl"));
                command
                    .args(["query", "--target", &fleet.address, "--drop-label", dropped, "-o"])
                    .arg(&file);
                command.args(self.range(first, end).split(' '));
                run(command.args((!text.is_empty()).then(|| format!("--where={text}")))).ok();
                let dropped: Vec<_> = dropped.split(',').map(str::to_owned).collect();
                let parts: Vec<_> =
                    parts.iter().map(|part| part.without_labels(&dropped)).collect();
                assert_sum(&read_profile(&file), &parts);
            }
        }
    }

    fn check_totals(&self, fleet: &Fleet) {
        let (range, whole) =
            (self.range(0, WINDOWS), query(&fleet.address, &self.range(0, WINDOWS)));
        let ask = |command: &str| {
            profctl(&fleet.address, &format!("{command} {range} --json")).ok().json()
        };
        let nanoseconds = |seconds: &serde_json::Value| {
            Duration::from_secs_f64(seconds.as_f64().unwrap()).as_nanos()
        };
        let nginx = whole.selected(&"comm=nginx".parse::<Matcher>().into_iter().collect());
        let hosts = ask("labels host --comm=nginx");
        for entry in hosts["values"].as_array().unwrap() {
            let own = nginx.samples().filter(|it| it.label("host") == entry["value"].as_str());
            assert_eq!(
                nanoseconds(&entry["cpu_seconds"]),
                own.map(|it| u128::from(it.value)).sum()
            );
        }
        assert_eq!(hosts["values"].as_array().unwrap().len(), HOSTS.len());
        assert_eq!(ask("labels")["labels"].as_array().unwrap().len(), 4);
        for (selector, profile) in [("--comm=nginx", &nginx), ("--where=host!=none", &whole)] {
            let timeline = ask(&format!("timeline --step=1m --group-by=host {selector}"));
            let steps = timeline["steps"].as_array().unwrap();
            let cpu = steps.iter().map(|step| nanoseconds(&step["cpu_seconds"]));
            assert_eq!(
                (steps.len(), cpu.sum::<u128>()),
                (11, profile.total_value().into()),
                "{timeline}"
            );
            assert!(steps[0].to_string().contains("db-1"), "{timeline}");
        }
        let halves =
            format!("diff {0}..{1} {1}..{2}", self.start, self.start + 300, self.start + 600);
        assert!(profctl(&fleet.address, &halves).ok().stdout.contains("read"));
    }

    /// It breaks off after each profile, and resumes from the cursor.
    async fn check_watch(&self, fleet: &Fleet) {
        let (patience, first) = (Duration::from_mins(5), WINDOWS - 3);
        let host = resolve(vec![fleet.address.parse().unwrap()], patience).await.remove(0);
        let client = Dialer::new(&<_>::default(), patience, <_>::default())
            .unwrap()
            .connect(&host)
            .await
            .unwrap();
        let expected: Vec<_> =
            self.sent.iter().filter(|it| it.0 >= first).map(|it| &it.1).collect();
        let mut start = WatchStart::Since(since_epoch(time(self.start + 10 * first)));
        let mut sum = Profile::default();
        while sum.total_count() < expected.iter().map(|it| it.total_count()).sum() {
            let mut watch = client.watch(&WatchPlan { start, ..<_>::default() }).await.unwrap();
            let (event, cursor) =
                tokio::time::timeout(patience, watch.next()).await.unwrap().unwrap();
            let WatchEvent::Window(window) = event else { panic!("it has expired") };
            sum.merge(&unpack(window).unwrap().content).unwrap();
            start = WatchStart::Cursor(cursor);
        }
        assert_sum(&sum, expected);
    }
}

/// `suffix` is that of the tables that hold all shards' rows.
fn everything_reads_back(store: &[String], url: &str, suffix: &str) {
    let sql = |sql: &str| sql_at(url, &sql.replace("_ALL", suffix));
    let mut scene = Scene::new();
    let (range, days_ago) = (scene.range(0, WINDOWS), scene.start - 5 * 86_400);
    scene.hosts[0]
        .add_window(time(days_ago), Canned::new(&window(0, 1).grouped_by(&["pid".to_owned()])));
    (0..3).for_each(|host| scene.send(host, 0..WINDOWS));
    scene.send(3, 0..30);
    let targets =
        format!("--target={}", scene.hosts.each_ref().map(|host| &*host.address).join(","));
    let collect = |flag: &str| Fleet::start(&[store, &[targets.clone(), flag.to_owned()]].concat());
    let fleets = ["--part=1/2", "--part=2/2"].map(collect);
    let fleet = &fleets[1];
    await_samples(fleet, &range, scene.total());
    assert_eq!(
        fleets.iter().map(|it| status(it)["collector"]["targets"].as_u64().unwrap()).sum::<u64>(),
        4
    );
    profctl(&fleet.address, &format!("query {range} --min-coverage=90"))
        .fails(3, &["o'host", "covers 45"]);

    profctl(&fleet.address, &format!("query {} --min-coverage=1", scene.range(40, 50)))
        .fails(3, &["o'host", "covers 0.0%"]);
    let halves = format!(
        "diff {0}..{1} {1}..{2} --format=folded",
        scene.start,
        scene.start + 200,
        scene.start + 400
    );
    let diff = profctl(&fleet.address, &halves).ok();
    let before =
        diff.stdout.lines().map(|line| line.rsplit(' ').nth(1).unwrap().parse::<u64>().unwrap());
    assert_eq!(
        before.sum::<u64>(),
        samples(fleet, &format!("{} --where=host!~o.*", scene.range(0, 20)))
    );
    assert!(diff.stderr.contains("lack of history in one of the ranges: o'host"), "{diff:?}");
    let both = format!("{},{}", fleets[0].address, fleets[1].address);
    assert_eq!(query(&both, &range).total_count(), scene.total());

    let rolled_up = format!(
        "SELECT uniqExact(slice) FROM profd.marks_ALL WHERE length = 300 AND nanoseconds > 0 AND slice >= {}",
        scene.start
    );
    eventually("the rollups", || {
        let problems = status(&fleets[0])["problems"].to_string();
        assert!(!problems.contains("rollups") && !problems.contains("old days"), "{problems}");
        (sql(&rolled_up).parse::<u64>().unwrap() >= 2).then_some(())
    });
    // A late host makes some of them stale.
    scene.send(3, 30..WINDOWS);
    await_samples(fleet, &range, scene.total());
    scene.check_queries(fleet);
    scene.check_totals(fleet);
    scene.runtime.block_on(scene.check_watch(fleet));
    assert_eq!(sql("SELECT count() FROM profd.stacks_ALL FINAL"), (3 + 3 + 1 + 3 * 3).to_string());

    let first_five = samples(fleet, &scene.range(0, 30));
    let old = format!("--since={days_ago} --until={}", days_ago + 10);
    assert!(samples(fleet, &old) > 0);
    drop(fleets);
    let fleet = collect("--history-days=2");
    let left = format!("SELECT count() FROM profd.samples_ALL WHERE slice = {days_ago}");
    eventually("expiry", || {
        (sql(&left) == "0" && sql("SELECT count() FROM profd.stacks_ALL FINAL") == "7")
            .then_some(())
    });
    assert_eq!(samples(&fleet, &range), scene.total());

    // Without the samples, only a rollup can answer, and nothing else hides their loss.
    sql("TRUNCATE TABLE profd.samples");
    assert_eq!(samples(&fleet, &scene.range(0, 30)), first_five);
    let by_pid = profctl(&fleet.address, &format!("query {} --group-by=pid", scene.range(0, 30)));
    assert!(by_pid.stderr.contains("samples were lost"), "{by_pid:?}");
}

#[test]
fn on_two_shards() {
    let Some(clickhouse) = ClickHouse::start() else { return };
    everything_reads_back(&clickhouse.arguments(), &clickhouse.url(0), "_all");
    assert_ne!(clickhouse.sql(1, "SELECT count() FROM profd.samples"), "0");
}

#[test]
fn on_the_current_engine() {
    let Some(_) = tool("python3").and(tool("curl")) else { return };
    let directory = tempfile::tempdir().unwrap();
    let (_engine, url) = front(directory.path(), &["chdb"]);
    everything_reads_back(&[format!("--clickhouse={url}")], &url, "");
}
