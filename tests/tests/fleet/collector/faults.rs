//! What ClickHouse refuses or loses, and fleets that are past a limit.

use std::time::Duration;

use profd_profile::{Profile, ProfileBuilder, SourceLine};
use profd_query::{WatchEvent, WatchPlan, WatchStart, time::since_epoch};
use profd_rpc::client::{Dialer, resolve, unpack};
use profd_tests::{Canned, ClickHouse, Fleet, SimulatedHost, eventually, run, tool};
use tokio::runtime::Runtime;

use super::{await_samples, front, status};
use crate::support::{assert_sum, minutes_ago, profctl, query, time};

/// One sample for each of its stacks.
fn window(host: &str, stacks: u64) -> Profile {
    let mut builder = ProfileBuilder::new();
    let labels = builder.labels(&[("host", host), ("comm", "app")]);
    let main = builder.location(None, 0, &[SourceLine::named("main")]);
    for number in 0..stacks {
        let leaf = builder.location(None, 0, &[SourceLine::named(&format!("f{number}"))]);
        builder.sample(labels, &[leaf, main], 1, 1000);
    }
    builder.finish(time(0), Duration::from_secs(10), 1000)
}

fn collect(hosts: &[SimulatedHost], flags: &[String]) -> Fleet {
    let addresses: Vec<_> = hosts.iter().map(|host| &*host.address).collect();
    Fleet::start(&[flags, &[format!("--target={}", addresses.join(","))]].concat())
}

#[test]
fn what_a_server_has_lost_is_unknown_only_until_it_is_collected_again() {
    let Some(mut clickhouse) = ClickHouse::start() else { return };
    let (runtime, start, sent) = (Runtime::new().unwrap(), minutes_ago(10), window("web", 20));
    let hosts = [runtime.block_on(SimulatedHost::start("web"))];
    let fleet = collect(&hosts, &clickhouse.arguments());
    let (range, mut windows) = (format!("--since={start}"), 0);
    let mut send_and_check = || {
        hosts[0].add_window(time(start + 10 * windows), Canned::new(&sent));
        windows += 1;
        await_samples(&fleet, &range, 20 * windows);
        assert_sum(&query(&fleet.address, &range), (0..windows).map(|_| &sent));
    };
    let empty = |clickhouse: &ClickHouse, tables: &[&str]| {
        for (shard, table) in (0..2).flat_map(|shard| tables.iter().map(move |it| (shard, it))) {
            clickhouse.sql(shard, &format!("TRUNCATE TABLE profd.{table}"));
        }
    };
    send_and_check();
    for table in ["frames", "stacks", "series"] {
        empty(&clickhouse, &[table]);
        let damaged = query(&fleet.address, &range);
        let lacks = if table == "series" { "main;f0 " } else { "app;[truncated];[unknown] " };
        assert!(damaged.to_folded().unwrap().starts_with(lacks), "{table}");
        send_and_check();
    }
    // A loss of power takes whole windows too, which only the restart tells of.
    empty(&clickhouse, &["windows", "samples"]);
    clickhouse.kill(1);
    clickhouse.revive(1);
    send_and_check();
}

#[test]
fn rollups_are_built_while_old_days_cannot_be_deleted() {
    let Some(clickhouse) = tool("python3").and_then(|_| ClickHouse::start()) else { return };
    let (runtime, directory) = (Runtime::new().unwrap(), tempfile::tempdir().unwrap());
    let hosts = [runtime.block_on(SimulatedHost::start("web"))];
    hosts[0].add_window(time(minutes_ago(10)), Canned::new(&window("web", 1)));
    let (_proxy, url) = front(directory.path(), &["deny", &clickhouse.url(0), ".windows DROP"]);
    let flags = [format!("--clickhouse={url}")];
    drop(Fleet::start(&flags));
    for table in ["windows", "samples"] {
        clickhouse.sql(0, &format!("INSERT INTO profd.{table} (slice) VALUES (86400)"));
    }
    let fleet = collect(&hosts, &flags);
    let rows = |table: &str| clickhouse.sql(0, &format!("SELECT count() FROM profd.{table}"));
    eventually("a rollup", || (rows("marks") != "0").then_some(()));
    eventually("expiry", || (rows("samples WHERE slice = 86400") == "0").then_some(()));
    assert!(status(&fleet)["problems"].to_string().contains("old days cannot be deleted"));
}

#[test]
fn a_diff_leaves_out_every_host_that_lacks_history() {
    const LACKING: u64 = 120;
    let Some(clickhouse) = ClickHouse::start() else { return };
    let (runtime, start) = (Runtime::new().unwrap(), minutes_ago(10));
    let start_host = |number| {
        let name = format!("host-{number}");
        let host = runtime.block_on(SimulatedHost::start(&name));
        for slice in u64::from(number < LACKING)..4 {
            host.add_window(time(start + 10 * slice), Canned::new(&window(&name, 1)));
        }
        host
    };
    let hosts: Vec<_> = (0..LACKING + 2).map(start_host).collect();
    let fleet = collect(&hosts, &clickhouse.arguments());
    await_samples(&fleet, &format!("--since={start}"), 3 * LACKING + 8);
    let [before, after] = [start, start + 20].map(|from| format!("{from}..{}", from + 20));
    let diff = profctl(
        &fleet.address,
        &format!("diff {before} {after} --normalize=none --format=folded -o -"),
    );
    assert_eq!(diff.ok().stdout, "app;main;f0 4 4\n");
}

#[test]
fn a_slice_that_is_too_large_for_an_answer_is_watched_in_parts() {
    let Some(clickhouse) = ClickHouse::start() else { return };
    let (runtime, start, sent) = (Runtime::new().unwrap(), minutes_ago(10), window("web", 6000));
    let hosts = [runtime.block_on(SimulatedHost::start("web"))];
    hosts[0].add_window(time(start), Canned::new(&sent));
    let fleet =
        collect(&hosts, &[&clickhouse.arguments()[..], &["--query-mib=1".to_owned()]].concat());
    let watched = runtime.block_on(async {
        let patience = Duration::from_mins(5);
        let host = resolve(vec![fleet.address.parse().unwrap()], patience).await.remove(0);
        let dialer = Dialer::new(&<_>::default(), patience, <_>::default()).unwrap();
        let plan =
            WatchPlan { start: WatchStart::Since(since_epoch(time(start))), ..<_>::default() };
        let mut watch = dialer.connect(&host).await.unwrap().watch(&plan).await.unwrap();
        loop {
            if let (WatchEvent::Window(window), _) = watch.next().await.unwrap() {
                break unpack(window).unwrap();
            }
        }
    });
    assert_sum(&watched.content, [&sent]);
    assert_eq!((watched.summary.samples, watched.summary.coverage.lost.total()), (6000, 0));
    profctl(&fleet.address, &format!("query --since={start}")).fails(1, &["too large"]);
}

#[test]
fn grpc_health_says_what_status_does() {
    let Some(mut clickhouse) = tool("grpcurl").and_then(|_| ClickHouse::start()) else { return };
    let fleet = Fleet::start(&clickhouse.arguments());
    let health = || {
        let arguments = ["-plaintext", &fleet.address, "grpc.health.v1.Health/Check"];
        run(std::process::Command::new("grpcurl").args(arguments)).ok().json()["status"].clone()
    };
    assert_eq!(health(), "SERVING");
    clickhouse.kill(0);
    assert_eq!(health(), "NOT_SERVING");
}
