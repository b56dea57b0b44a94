//! Real daemons' windows, through crashes and outages.

use profd_tests::{ClickHouse, Fleet, World, eventually, run, sql_at};

use super::{await_samples, front, samples, status};
use crate::{
    certificates::Authority,
    support::{assert_sum, make_up_history, minutes_ago, profctl, query},
};

const WINDOWS: u32 = 20;
const SAMPLES: u64 = 490 * WINDOWS as u64;

#[test]
fn a_crash_after_any_write_loses_and_repeats_nothing() {
    let Some((world, clickhouse)) = World::new(&["python3"]).zip(ClickHouse::start()) else {
        return;
    };
    let start = minutes_ago(10);
    let range = format!("--since={start} --until={}", start + 300);
    make_up_history(&world, start, WINDOWS, 1);
    let daemon = world.daemon(&["--frequency=19"]);
    let whole = query(&daemon.target(), &range);

    let tables = ["frames", "stacks", "series", "samples", "totals", "windows"];
    let landed = (1..).zip(tables).map(|(number, table)| (number, table, "landed"));
    for (number, table, fate) in landed.chain([(6, "windows", "held")]) {
        let (proxy, url) =
            front(&world.path(""), &["interrupt", &clickhouse.url(0), &number.to_string(), fate]);
        let flags = |first: &str| {
            let servers = format!("--clickhouse={first},{}", clickhouse.url(1));
            let database = format!("--database={table}_{fate}");
            [
                servers,
                database,
                "--cluster=test".to_owned(),
                format!("--target={}", daemon.target()),
            ]
        };
        let doomed = Fleet::start(&flags(&url));
        assert!(proxy.word_after("interrupted ").contains(table));
        if table != "windows" || fate == "held" {
            assert_eq!(samples(&doomed, &range), 0);
        }
        drop(doomed);

        let fleet = Fleet::start(&flags(&clickhouse.url(0)));
        await_samples(&fleet, &range, SAMPLES);
        sql_at(&url, "release");
        proxy.wait_for("landed with 200");
        assert_sum(&query(&fleet.address, &range), [&whole]);
        let labels = profctl(&fleet.address, &format!("labels host {range} --json")).ok().json();
        assert_eq!(labels["values"][0]["percent"], 100.0, "{labels}");
    }
}

#[test]
fn an_outage_and_a_restart_of_a_daemon_lose_and_repeat_nothing() {
    let Some((world, mut clickhouse)) = World::new(&["gcc"]).zip(ClickHouse::start()) else {
        return;
    };
    let start = minutes_ago(10);
    make_up_history(&world, start, WINDOWS, 1);
    world.gcc("work.c", "work", &[]);
    let ca = Authority::new(&world.path(""), "ca");
    let (host, client) = (ca.issue("host", &["127.0.0.1"], 2999), ca.issue("client", &[], 2999));
    let list = world.path("targets.json");
    let start_daemon = |name: &str| {
        let listen = "--listen=127.0.0.1:0,unix:/run/profd/profd.sock --frequency=199 --window=1s";
        let flags = format!("{listen} --label=host={name} {}", host.server_flags(&ca));
        let daemon = world.daemon(&flags.split(' ').collect::<Vec<_>>());
        let address = daemon.process.word_after("listening on ");
        std::fs::write(&list, format!(r#"[{{"targets": ["{address}"]}}]"#)).unwrap();
        world.run("./work", &["200"]).ok();
        daemon.profile(&["--comm", "work"]);
        daemon
    };
    let daemon = start_daemon("before");
    let tls = client.client_flags(&ca).replace("--tls", "--target-tls");
    let mut flags = Vec::from(clickhouse.arguments());
    flags.extend(
        tls.split(' ').map(str::to_owned).chain([format!("--targets-file={}", list.display())]),
    );
    let fleet = Fleet::start(&flags);
    await_samples(&fleet, &format!("--since={start} --until={}", start + 300), SAMPLES);

    let queries_fail = || {
        for command in ["query", "timeline", "labels"] {
            profctl(&fleet.address, &format!("{command} --since=1h")).fails(1, &["ClickHouse"]);
        }
        assert!(profctl(&fleet.address, "status").stdout.contains("ClickHouse"));
    };
    clickhouse.kill(1);
    queries_fail();
    world.run("./work", &["200"]).ok();
    eventually("a failed write", || {
        status(&fleet)["problems"].to_string().contains("cannot be written").then_some(())
    });
    clickhouse.kill(0);
    clickhouse.revive(1);
    queries_fail();
    daemon.stop().ok();
    // With another address and another name, it is still the same history.
    let daemon = start_daemon("after");
    clickhouse.revive(0);

    let selection = "--since=1h --where=comm=~work|service.*";
    let whole = query(&daemon.target(), selection);
    await_samples(&fleet, selection, whole.total_count());
    assert_sum(&query(&fleet.address, selection), [&whole]);
    assert_eq!(status(&fleet)["collector"]["expired_seconds"], 0.0);

    let _work = world.spawn(std::process::Command::new("./work").arg("3600000"));
    assert!(profctl(&fleet.address, "top --once -d 2s --comm=work").ok().stdout.contains("spin"));
    assert!(profctl(&fleet.address, "status").ok().stdout.contains("1 of 1 targets"));
    profctl(&fleet.address, "doctor").ok();
}

#[test]
fn a_history_that_moves_to_another_machine_is_not_collected_again() {
    let Some((world, clickhouse)) = World::new(&[]).zip(ClickHouse::start()) else { return };
    let start = minutes_ago(20);
    make_up_history(&world, start, 40, 1);
    let socket = format!("unix:{}", world.path("socket").display());
    let fleet =
        Fleet::start(&[&clickhouse.arguments()[..], &[format!("--target={socket}")]].concat());
    let range = format!("--since={start} --until={}", start + 600);
    let collected = "SELECT uniqExact(machine) FROM profd.windows_all WHERE end_ns > toUInt64(now() - 120) * 1000000000";
    // The second merges the windows that the first has delivered.
    for (machine, hours) in [(1, 48), (2, 0)] {
        world.script(&format!(
            "mkdir etc{machine}; echo {machine} >etc{machine}/machine-id; mount --bind etc{machine} /etc"
        ));
        let merging = format!("--full-resolution-hours={hours}");
        let unheard = world.daemon(&["--frequency=19", &merging]);
        eventually("merging", || {
            (hours > 0 || unheard.counter("/storage/windows") < 20).then_some(())
        });
        unheard.stop().ok();
        let daemon = world.daemon(&["--frequency=19", &merging, "--listen", &socket]);
        eventually("a new window", || {
            (clickhouse.sql(0, collected) == machine.to_string()).then_some(())
        });
        assert_eq!(samples(&fleet, &range), 40 * 490);
        daemon.stop().ok();
    }
}

#[test]
fn settings_that_would_hide_data_are_refused() {
    let Some(clickhouse) = ClickHouse::start() else { return };
    let [cluster, both] = clickhouse.arguments();
    let first = format!("--clickhouse={}", clickhouse.url(0));
    let refused = |flags: &[&String], words| {
        let flags: Vec<_> = flags.iter().copied().cloned().collect();
        run(&mut Fleet::command(&flags)).fails(1, &[words]);
    };
    refused(&[&both], "need the --cluster");
    refused(&[&cluster, &first], "has 2 shards");
    refused(&[&both, &"--cluster=other".to_owned()], "knows no cluster other");
    drop(Fleet::start(&clickhouse.arguments()));
    refused(&[&cluster, &first, &format!("{first}/")], "the same shard");
    refused(&[&first], "spread over a cluster");
    refused(&[&cluster, &both, &"--listen=0.0.0.0:0".to_owned()], "--insecure");
    clickhouse.sql(1, "INSERT INTO profd.schema_version VALUES (99, 0)");
    refused(&[&cluster, &both], "has schema 99");
}
