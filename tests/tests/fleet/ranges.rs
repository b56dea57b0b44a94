//! Ranges that end inside a window of history, be it of 10 s or merged.

use std::{
    thread::sleep,
    time::{Duration, UNIX_EPOCH},
};

use profd_tests::{ClickHouse, Daemon, Fleet, World, eventually};
use serde_json::Value;

use crate::support::{make_up_history, minutes_ago, profctl};

/// Ten minutes of one busy CPU from `start`.
fn daemon(world: &World, start: u64, is_merged: bool) -> Daemon<'_> {
    make_up_history(world, start, 60, 1);
    let merging = format!("--full-resolution-hours={}", if is_merged { 0 } else { 48 });
    let daemon = world.daemon(&["--frequency=19", &merging]);
    eventually("merging", || (!is_merged || daemon.counter("/storage/windows") < 30).then_some(()));
    daemon
}

/// Checks that each command reads `covered` for `asked`, in seconds after `start`.
#[track_caller]
fn assert_covers(targets: &str, hosts: u64, start: u64, asked: [u64; 2], covered: [u64; 2]) {
    let range = format!("--since={} --until={}", start + asked[0], start + asked[1]);
    let ask = |command: &str| profctl(targets, &format!("{command} {range} --json")).ok();
    let seconds = (covered[1] - covered[0]) * hosts;
    let is_whole = |cpu: f64| (cpu - seconds as f64).abs() < 0.01;
    let (query, timeline, labels) =
        (ask("query --min-coverage=100"), ask("timeline"), ask("labels host"));
    assert_eq!(query.json()["samples"], 49 * seconds, "{query:?}");
    let steps = timeline.json()["steps"].as_array().unwrap().clone();
    assert!(
        is_whole(steps.iter().map(|it| it["cpu_seconds"].as_f64().unwrap()).sum()),
        "{timeline:?}"
    );
    assert!(is_whole(labels.json()["values"][0]["cpu_seconds"].as_f64().unwrap()), "{labels:?}");
    let [from, to] = covered.map(|it| format!(":{:02}:{:02}", (start + it) / 60 % 60, it % 60));
    for said in [query.stderr, timeline.stderr, labels.stderr] {
        let (first, last) = said.split_once(" to ").unwrap();
        assert!(first.ends_with(&from) && last.contains(&to) && !said.contains("gap"), "{said}");
    }
}

/// The seconds on each side of a diff whose ranges meet `middle` seconds after `start`.
fn sides(targets: &str, hosts: u64, start: u64, middle: u64) -> [u64; 2] {
    let ranges = format!("{0}..{1} {1}..{2}", start + 3, start + middle, start + 595);
    let diff = profctl(targets, &format!("diff {ranges} --format=folded --normalize=none")).ok();
    assert!(diff.stderr.contains("Both ranges touch the window"), "{diff:?}");
    let count = |side, line: &str| line.rsplit(' ').nth(side).unwrap().parse::<u64>().unwrap();
    [1, 0].map(|side| diff.stdout.lines().map(|line| count(side, line)).sum::<u64>() / 49 / hosts)
}

fn assert_covers_merged(targets: &str, hosts: u64, start: u64) {
    assert_covers(targets, hosts, start, [63, 64], [0, 300]);
    assert_covers(targets, hosts, start, [240, 360], [0, 600]);
    assert_covers(targets, hosts, start, [300, 600], [300, 600]);
    for middle in [10, 290, 310, 590] {
        assert_eq!(sides(targets, hosts, start, middle), [300, 300]);
    }
    let both_inside = format!("diff {0}..{1} {1}..{2}", start, start + 60, start + 120);
    profctl(targets, &both_inside).fails(1, &["both ranges lie in one window"]);
}

#[test]
fn daemons_cover_all_that_is_asked_for() {
    let Some(worlds) = World::new(&[]).zip(World::new(&[])) else { return };
    let start = minutes_ago(20);
    let (fine, merged) = (daemon(&worlds.0, start, false), daemon(&worlds.1, start, true));
    let [fine, merged] = [&fine, &merged].map(Daemon::target);

    assert_covers(&fine, 1, start, [55, 69], [50, 70]);
    assert_covers(&fine, 1, start, [63, 64], [60, 70]);
    assert_covers(&fine, 1, start, [60, 70], [60, 70]);
    assert_eq!([61, 69].map(|middle| sides(&fine, 1, start, middle)), [[60, 540], [70, 530]]);

    assert_covers_merged(&merged, 1, start);
    assert_covers_merged(&format!("{fine},{merged}"), 2, start);
    let range = format!("--since={} --until={}", start + 63, start + 64);
    let partial = profctl(&format!("{fine},unix:/nowhere"), &format!("query {range} --json"));
    partial.fails(3, &["unix:/nowhere is missing: no daemon is running"]);
    assert_eq!(partial.json()["samples"], 490);
}

#[test]
fn a_collector_covers_all_that_is_asked_for() {
    let Some((world, clickhouse)) = World::new(&[]).zip(ClickHouse::start()) else { return };
    let start = minutes_ago(30);
    daemon(&world, start, true).stop().ok();
    make_up_history(&world, start + 600, 12, 1);
    let daemon = world.daemon(&["--frequency=19"]);
    let fleet = Fleet::start(
        &[&clickhouse.arguments()[..], &[format!("--target={}", daemon.target())]].concat(),
    );
    let all = format!("query --since={start} --until={} --json", start + 900);
    eventually("the windows", || {
        (profctl(&fleet.address, &all).ok().json()["samples"] == 490 * 72).then_some(())
    });

    assert_covers_merged(&fleet.address, 1, start);
    assert_covers(&fleet.address, 1, start, [663, 664], [660, 670]);
    assert_covers(&fleet.address, 1, start, [590, 615], [300, 620]);
}

#[test]
fn short_windows_give_short_ranges_and_steps_until_a_range_has_longer_ones() {
    let Some(world) = World::new(&[]) else { return };
    let start = minutes_ago(15);
    make_up_history(&world, start, 6, 1);
    let daemon = world.daemon(&["--frequency=19", "--window=1s"]);
    let first = UNIX_EPOCH.elapsed().unwrap().as_secs() + 1;
    sleep(Duration::from_secs(5));
    let ask = |command: &str, since: u64| {
        let range = format!("--since={since} --until={}", since + 2);
        profctl(&daemon.target(), &format!("{command} {range} --json")).ok().json()
    };
    for (since, seconds, steps) in [(first, 1.0, 2), (start + 1, 10.0, 1)] {
        assert_eq!(ask("query", since)["resolution_seconds"], seconds);
        let timeline = ask("timeline --step=1s", since);
        let covered = timeline["steps"].as_array().unwrap().iter().map(|it| &it["covered_seconds"]);
        assert!(covered.eq(&vec![Value::from(seconds); steps]), "{timeline}");
    }
}
