//! What the first release stored, in today's programs. `tests/samples/README.md` describes the data.

use std::{fs, path::PathBuf, process::Command};

use profd_profile::Profile;
use profd_tests::{
    ClickHouse, Daemon, Fleet, World, eventually, free_port, project_path, read_profile, run,
    sql_at,
};

use crate::{
    collector::front,
    otlp::{receive, requests},
    support::{assert_sum, query},
};

const TYPES: [&str; 2] = ["cpu", "off-cpu"];
/// Keeps the samples from expiring, however long ago they were taken.
const KEEP: &str = "--history-days=65535";
const SELECTION: &str = "--since=2026-01-01T00:00:00Z --where=host=sample";

fn sample(name: &str) -> PathBuf {
    project_path("tests/samples/release-1").join(name)
}

/// What that release's own `profctl` got from the `history`, or from what was `collected`.
fn released_answer(source: &str, profile_type: &str) -> Profile {
    read_profile(sample(&format!("{source}-{profile_type}.pb.gz")))
}

#[track_caller]
fn assert_answers_as(target: &str, source: &str) {
    for profile_type in TYPES {
        let found = query(target, &format!("{SELECTION} --type={profile_type}"));
        assert_sum(&found, [&released_answer(source, profile_type)]);
    }
}

fn upgraded_daemon<'a>(world: &'a World, flags: &[&str]) -> Daemon<'a> {
    fs::create_dir(world.path("state")).unwrap();
    for file in ["history.db", "otlp.cursor"] {
        fs::copy(sample(file), world.path("state").join(file)).unwrap();
    }
    let own = [KEEP, "--full-resolution-hours=65535", "--window=1s", "--frequency=19"];
    world.daemon(&[&own, flags].concat())
}

/// The statements that recreate a shard.
fn dump(shard: usize) -> Vec<String> {
    let file = sample(&format!("shard-{shard}.sql.gz"));
    run(Command::new("zcat").arg(file)).ok().stdout.lines().map(str::to_owned).collect()
}

fn restored_cluster() -> Option<ClickHouse> {
    let clickhouse = ClickHouse::start()?;
    for shard in 0..2 {
        for statement in dump(shard) {
            clickhouse.sql(shard, &statement);
        }
    }
    Some(clickhouse)
}

#[test]
fn the_history_opens_whole_and_the_export_resumes_at_its_cursor() {
    let Some(world) = World::new(&["python3"]) else { return };
    let port = free_port();
    let receiver = receive(port, &[]);
    let daemon = upgraded_daemon(&world, &[&format!("--otlp-endpoint=http://127.0.0.1:{port}")]);
    assert_answers_as(&daemon.target(), "history");

    // The export and the collector were stopped together.
    let [all, sent] = ["history", "collected"].map(|it| released_answer(it, "cpu").total_count());
    let exported = eventually("a new window", || {
        let requests = requests(&receiver);
        let profiles = requests.iter().flat_map(|it| it["profiles"].as_array().unwrap());
        let (old, new): (Vec<_>, Vec<_>) = (profiles.filter(|it| it["type"] == "samples/count"))
            .partition(|it| it["resource"]["host.name"] == "sample");
        let counts = old.iter().flat_map(|it| it["stacks"].as_object().unwrap().values());
        (!new.is_empty()).then(|| counts.map(|it| it.as_u64().unwrap()).sum::<u64>())
    });
    assert!(sent > 0 && exported > 0);
    assert_eq!(exported, all - sent);
    assert_eq!(daemon.status()["problems"], serde_json::json!([]));
}

#[test]
fn the_tables_open_whole_and_collection_resumes_at_its_cursor() {
    let Some((world, clickhouse)) = World::new(&["zcat"]).zip(restored_cluster()) else { return };
    let flags = |more: &[String]| [&clickhouse.arguments()[..], &[KEEP.to_owned()], more].concat();
    assert_answers_as(&Fleet::start(&flags(&[])).address, "collected");

    let daemon = upgraded_daemon(&world, &[]);
    let fleet = Fleet::start(&flags(&[format!("--target={}", daemon.target())]));
    eventually("a new window", || {
        let hosts = query(&fleet.address, "--since=2026-01-01T00:00:00Z");
        hosts.samples().any(|it| it.label("host") != Some("sample")).then_some(())
    });
    assert_answers_as(&fleet.address, "history");
}

#[test]
fn a_migration_that_stops_at_any_statement_is_finished_by_the_next_start() {
    let Some((world, clickhouse)) = World::new(&["python3", "zcat"]).zip(restored_cluster()) else {
        return;
    };
    let steps = [
        "frames ADD COLUMN",
        "frames_all ADD COLUMN",
        "ADD COLUMN resident_value",
        "schema_version SELECT",
    ];
    for (shard, step) in (0..2).flat_map(|shard| steps.map(|step| (shard, step))) {
        let (_proxy, url) = front(&world.path(""), &["deny", &clickhouse.url(shard), step]);
        let mut urls = [0, 1].map(|it| clickhouse.url(it));
        urls[shard] = url;
        let flags = ["--cluster=test".to_owned(), format!("--clickhouse={}", urls.join(","))];
        run(&mut Fleet::command(&flags)).fails(1, &["Not enough privileges"]);
        assert_eq!(clickhouse.sql(shard, "SELECT max(version) FROM profd.schema_version"), "1");
    }
    let fleet = Fleet::start(&[&clickhouse.arguments()[..], &[KEEP.to_owned()]].concat());
    assert_answers_as(&fleet.address, "collected");
    let ids = "SELECT uniqExact(store_id), max(version) FROM profd.schema_version";
    assert_eq!([0, 1].map(|shard| clickhouse.sql(shard, ids)), ["1\t3"; 2]);
}

#[test]
fn the_documented_grant_lets_the_current_engine_migrate() {
    let Some(world) = World::new(&["python3", "zcat"]) else { return };
    let (_engine, url) = front(&world.path(""), &["chdb"]);
    let first = dump(0).into_iter().filter(|it| !it.contains("Distributed"));
    for statement in first.chain(dump(1).into_iter().filter(|it| it.starts_with("INSERT"))) {
        sql_at(&url, &statement);
    }
    let fleet = Fleet::start(&[format!("--clickhouse={url}"), KEEP.to_owned()]);
    assert_answers_as(&fleet.address, "collected");
}
