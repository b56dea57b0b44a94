//! Off-CPU and wall time, in a fleet of which only some hosts collect them.

use std::{thread, time::Duration};

use profd_profile::{NS_PER_SAMPLE, Profile, ProfileBuilder, ProfileType, SampleType, SourceLine};
use profd_query::Losses;
use profd_tests::{
    Canned, ClickHouse, Fleet, SimulatedHost, World, eventually, read_profile, sql_at,
};
use tokio::runtime::Runtime;

use super::{PER_INSTANCE, await_samples, front, status};
use crate::support::{assert_sum, minutes_ago, profctl, query, time};

const WINDOWS: u64 = 30;
const SECOND: u64 = 1_000_000_000;

/// Rows are a state, a count and nanoseconds. All have one stack, which only the state tells apart.
fn window(host: &str, profile_type: ProfileType, rows: &[(&str, u64, u64)]) -> Profile {
    let mut builder = ProfileBuilder::of(profile_type);
    let stack = [builder.location(None, 0, &[SourceLine::named("main")])];
    for &(state, count, nanoseconds) in rows {
        let sample_type = if state.is_empty() { SampleType::Cpu } else { SampleType::OffCpu };
        let labels =
            builder.series(sample_type, &[("host", host), ("comm", "app"), ("state", state)]);
        builder.sample(labels, &stack, count, nanoseconds);
    }
    builder.finish(time(0), Duration::from_secs(10), 1000)
}

/// Each of `sent` was sent for every window of `range`.
fn check(fleet: &Fleet, range: &str, sent: &[&Profile], dropped: &str) {
    for profile_type in ProfileType::all().filter(|it| it.is_time()) {
        let keys: Vec<_> = dropped.split(',').map(str::to_owned).collect();
        let parts =
            sent.iter().filter_map(|it| it.without_labels(&keys).into_type(profile_type).ok());
        let parts: Vec<_> = parts.collect();
        let asked = format!("{range} --type={profile_type}");
        let found = query(&fleet.address, &format!("{asked} --drop-label={dropped}"));
        assert_eq!(found.measure(), &profd_profile::Measure::Of(profile_type));
        assert_sum(&found, (0..WINDOWS).flat_map(|_| &parts));
    }
}

#[test]
fn each_type_reads_back_from_samples_totals_and_rollups() {
    let Some(clickhouse) = ClickHouse::start() else { return };
    let (runtime, start) = (Runtime::new().unwrap(), minutes_ago(15));
    let range = format!("--since={start} --until={}", start + 10 * WINDOWS);
    let hosts =
        ["both", "plain", "asleep"].map(|name| runtime.block_on(SimulatedHost::start(name)));
    let waits = [("", 2, SECOND), ("blocked", 3, 5 * SECOND), ("runnable", 4, SECOND)];
    let both = window("both", ProfileType::Wall, &waits);
    let plain = window("plain", ProfileType::CPU, &[("", 1, SECOND)]);
    let asleep = window("asleep", ProfileType::Wall, &[("blocked", 0, 10 * SECOND)]);
    let send = |host: usize, profile| {
        (0..WINDOWS)
            .for_each(|it| hosts[host].add_window(time(start + 10 * it), Canned::new(profile)));
    };
    hosts[1].add_window(time(start - 10), Canned::new(&plain));
    send(0, &both);
    send(1, &plain);
    let targets = format!("--target={}", hosts.each_ref().map(|host| &*host.address).join(","));
    let fleet = Fleet::start(&[&clickhouse.arguments()[..], &[targets]].concat());
    let ask = |arguments: &str| profctl(&fleet.address, arguments);
    await_samples(&fleet, &range, 3 * WINDOWS);
    check(&fleet, &range, &[&both, &plain], "tid");
    ask(&format!("query {range} --off-cpu --min-coverage=50")).fails(3, &["plain", "covers 0.0%"]);
    for command in ["query", "labels", "timeline"] {
        ask(&format!("{command} --since={} --until={start} --off-cpu", start - 10))
            .fails(1, &["`off_cpu = true`"]);
    }

    let await_rollup = |seconds: u64| {
        let marks = format!(
            "SELECT count() FROM profd.marks_all WHERE length = 300 AND nanoseconds = {}",
            seconds * SECOND * WINDOWS
        );
        eventually("the rollup", || (clickhouse.sql(0, &marks) != "0").then_some(()));
    };
    await_rollup(8);
    // These windows have no sample, and make the rollups stale all the same.
    send(2, &asleep);
    let written = || status(&fleet)["collector"]["written_windows"].as_u64().unwrap();
    eventually("the late host", || (written() == 3 * WINDOWS + 1).then_some(()));
    check(&fleet, &range, &[&both, &plain, &asleep], PER_INSTANCE);

    for (selection, key, each) in [
        ("--type=cpu", "cpu_seconds", 2),
        ("--off-cpu", "off_cpu_seconds", 16),
        ("--type=wall", "wall_seconds", 17),
        ("--type=wall --where=state!=blocked", "wall_seconds", 2),
    ] {
        let labels = ask(&format!("labels comm {range} {selection} --json")).ok().json();
        let steps = ask(&format!("timeline {range} --step=5m {selection} --json")).ok().json();
        let expected = (each * WINDOWS) as f64;
        assert!(
            labels["values"][0][key] == expected && steps["steps"][0][key] == expected,
            "{labels} {steps}"
        );
        assert_eq!(labels["values"][0]["percent"], 100.0);
    }

    // Three of these would wrap around to less than one.
    let ages = window("asleep", ProfileType::Wall, &[("blocked", 0, 7 << 60)]);
    let later = start + 10 * WINDOWS;
    (0..3).for_each(|it| hosts[2].add_window(time(later + 10 * it), Canned::new(&ages)));
    eventually("the long waits", || (written() == 3 * WINDOWS + 4).then_some(()));
    for command in ["query", "labels", "timeline"] {
        ask(&format!("{command} --since={start} --off-cpu")).fails(1, &["292 years"]);
    }
    ask(&format!("query --since={start} --off-cpu --where=state=runnable")).ok();

    await_rollup(18);
    for shard in 0..2 {
        clickhouse.sql(shard, "TRUNCATE TABLE profd.samples");
    }
    check(&fleet, &range, &[&both, &plain, &asleep], PER_INSTANCE);
}

#[test]
fn losses_and_the_error_of_sampled_waits_reach_those_who_ask() {
    let Some(clickhouse) = ClickHouse::start() else { return };
    let (runtime, start) = (Runtime::new().unwrap(), minutes_ago(15));
    let host = runtime.block_on(SimulatedHost::start("busy"));
    // The second differs from the first by chance, and the third by more. Its daemon is older.
    let apart = Losses { ticks: 96, switches: 5000, either: 0 };
    for (number, (tenths, lost)) in
        (0..).zip([(30, apart), (40, apart), (80, Losses::new(7, None))])
    {
        let mut builder = ProfileBuilder::of(ProfileType::Wall);
        let labels =
            [("host", "busy"), ("comm", "app"), ("state", "blocked"), (NS_PER_SAMPLE, "134217728")];
        let labels = builder.series(SampleType::OffCpu, &labels);
        for (name, tenths) in [("reads", tenths), ("writes", 100 - tenths)] {
            let stack = [builder.location(None, 0, &[SourceLine::named(name)])];
            builder.sample(labels, &stack, 500_000, tenths * SECOND / 10);
        }
        let mut canned = Canned::new(&builder.finish(time(0), Duration::from_secs(10), 1000));
        canned.lost = lost;
        host.add_window(time(start + 10 * number), canned);
    }
    let fleet = Fleet::start(
        &[&clickhouse.arguments()[..], &[format!("--target={}", host.address)]].concat(),
    );
    let ask = |arguments: &str| profctl(&fleet.address, arguments);
    await_samples(&fleet, &format!("--since={start} --off-cpu"), 3_000_000);

    for (profile_type, lost, switches) in
        [("cpu", 192, 0), ("off-cpu", 10_000, 10_000), ("wall", 10_192, 10_000)]
    {
        for command in ["query", "timeline"] {
            let until = |end| {
                ask(&format!(
                    "{command} --since={start} --until={end} --type={profile_type} --json"
                ))
                .ok()
                .json()
            };
            let (new, all) = (until(start + 20), until(start + 30));
            assert!(new["lost_samples"] == lost && new["lost_switches"] == switches, "{new}");
            assert!(all["lost_samples"] == lost + 7 && all["lost_switches"].is_null(), "{all}");
        }
    }
    let range = |number: u64| format!("{}..{}", start + 10 * number, start + 10 * number + 10);
    let diff = |after| ask(&format!("diff {} {} --off-cpu --fail-above=5", range(0), range(after)));
    diff(1).ok();
    diff(2).fails(4, &["reads"]);
}

#[test]
fn hosts_add_up_by_type_and_one_that_answers_with_cpu_time_is_missing() {
    let runtime = Runtime::new().unwrap();
    let waits = window("new", ProfileType::OFF_CPU, &[("blocked", 0, SECOND)]);
    let plain = window("old", ProfileType::CPU, &[("", 1, SECOND)]);
    let hosts = [("new-1", &waits), ("new-2", &waits), ("old", &plain)].map(|(name, profile)| {
        let host = runtime.block_on(SimulatedHost::start(name));
        host.add_window(time(minutes_ago(1)), Canned::new(profile));
        host.address
    });
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("sum.pb.gz");
    profctl(&hosts.join(","), &format!("query --since=1h --off-cpu -o {}", file.display()))
        .fails(3, &[&format!("{} is missing", hosts[2]), "CPU time cannot be added"]);
    assert_eq!(read_profile(&file).measure(), waits.measure());
    assert_sum(&read_profile(&file), [&waits, &waits]);
}

#[test]
fn waits_that_arrive_during_a_query_are_not_said_to_be_switched_off() {
    let Some((world, clickhouse)) = World::new(&["python3"]).zip(ClickHouse::start()) else {
        return;
    };
    let (runtime, start) = (Runtime::new().unwrap(), minutes_ago(15));
    let host = runtime.block_on(SimulatedHost::start("new"));
    // Only the query for what the windows cover has that text.
    let (proxy, url) = front(&world.path(""), &["delay", &clickhouse.url(0), "minIf(period"]);
    let fleet =
        Fleet::start(&[format!("--clickhouse={url}"), format!("--target={}", host.address)]);
    thread::scope(|scope| {
        let early = scope.spawn(|| profctl(&fleet.address, "query --since=1h --off-cpu --json"));
        proxy.wait_for("delayed");
        let waits = window("new", ProfileType::Wall, &[("", 1, SECOND), ("blocked", 1, SECOND)]);
        host.add_window(time(start), Canned::new(&waits));
        await_samples(&fleet, "--since=1h", 1);
        sql_at(&url, "release");
        early.join().unwrap().ok();
    });
}

#[test]
fn a_real_daemons_waits_are_collected_once_and_recorded_through_the_collector() {
    let Some((world, clickhouse)) = World::new(&["gcc"]).zip(ClickHouse::start()) else { return };
    world.gcc("waits.c", "waits", &["-pthread"]);
    let daemon = world.daemon(&["--off-cpu", "--window=1s"]);
    let flags = [&clickhouse.arguments()[..], &[format!("--target={}", daemon.target())]].concat();
    // Both follow it.
    let [fleet, _twin] = [(); 2].map(|()| Fleet::start(&flags));
    world.run("./waits", &["contends"]).ok();
    let own = |profile_type: ProfileType| {
        daemon.profile(&["--comm=waits", "--type", &profile_type.to_string()])
    };
    let stored = |profile_type| {
        query(&fleet.address, &format!("--since=1h --comm=waits --type={profile_type}"))
    };
    // CPU time first: the daemon's first window may have closed before it followed the scheduler.
    for profile_type in [ProfileType::CPU, ProfileType::Wall] {
        let whole = own(profile_type).total_value();
        eventually("the windows", || (stored(profile_type).total_value() >= whole).then_some(()));
    }
    for profile_type in ProfileType::all().filter(|it| it.is_time()) {
        assert_sum(&stored(profile_type), [&own(profile_type)]);
    }
    let live = profctl(&fleet.address, "top -d 200ms --off-cpu --json").ok().json();
    assert!(live["type"] == "off_cpu" && live["value"].as_u64() > Some(0), "{live}");
}
