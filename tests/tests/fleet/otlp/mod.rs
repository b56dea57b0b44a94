//! The OTLP export, before a receiver made of the official Python packages.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::Command,
};

use profd_tests::{
    ClickHouse, Daemon, Fleet, Running, World, eventually, free_port, project_path, read_profile,
    run,
};
use serde_json::Value;

use crate::support::{assert_sum, query};

pub(crate) fn receive(port: u16, replies: &[&str]) -> Running {
    let script = project_path("tests/tests/fleet/otlp/receiver.py");
    let receiver =
        Running::spawn(Command::new("python3").arg(script).arg(port.to_string()).args(replies));
    receiver.wait_for("receiving");
    receiver
}

pub(crate) fn requests(receiver: &Running) -> Vec<Value> {
    let requests: Vec<Value> =
        receiver.wait_for("").lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    assert_eq!(requests.iter().find_map(|request| request.get("flaw")), None);
    requests
}

fn profiles(request: &Value) -> &Vec<Value> {
    request["profiles"].as_array().unwrap()
}

fn until(daemon: &Daemon<'_>, pointer: &str, holds: impl Fn(&Value) -> bool) {
    eventually(pointer, || daemon.status().pointer(pointer).is_some_and(&holds).then_some(()));
}

#[test]
fn every_window_arrives_once_across_an_outage_and_a_restart() {
    let Some(world) = World::new(&["gcc", "python3"]) else { return };
    world.gcc("split.c", "split", &[]);
    let port = free_port();
    let endpoint = format!("--otlp-endpoint=http://127.0.0.1:{port}");
    let flags = [
        &endpoint,
        "--otlp-header=X-Scope-OrgID=blue",
        "--label=region=north",
        "--frequency=199",
        "--window=1s",
    ];
    let daemon = world.daemon(&flags);
    world.run("./split", &["300"]).ok();
    daemon.profile(&["--comm", "split"]);
    until(&daemon, "/export/error", Value::is_string);
    world.run("./split", &["300"]).ok();
    daemon.stop().ok();

    let receiver = receive(port, &["UNAVAILABLE", "ABORTED"]);
    let daemon = world.daemon(&flags);
    world.run("./split", &["300"]).ok();
    let history = daemon.profile(&["--comm", "split"]);
    let mut expected = BTreeMap::<_, u64>::new();
    for sample in history.samples() {
        let names: Vec<_> =
            ["split"].into_iter().chain(sample.frames().map(|it| it.name)).collect();
        *expected.entry(names.join(";")).or_default() += sample.count;
    }
    let stacks_in = |requests: &[Value]| {
        let mut stacks = BTreeMap::<_, u64>::new();
        let all = requests.iter().filter(|it| it["reply"] == "OK").flat_map(profiles);
        let all = all.flat_map(|profile| profile["stacks"].as_object().unwrap());
        for (stack, count) in all.filter(|(stack, _)| stack.starts_with("split;")) {
            *stacks.entry(stack.clone()).or_default() += count.as_u64().unwrap();
        }
        stacks
    };
    let requests = eventually("the export", || {
        Some(requests(&receiver))
            .filter(|it| stacks_in(it).values().sum::<u64>() >= history.total_count())
    });
    assert_eq!(stacks_in(&requests), expected);
    assert!(expected.keys().any(|stack| stack.contains(";main;heavy;spin")));

    assert!(requests[0]["profiles"] == requests[2]["profiles"] && requests[2]["reply"] == "OK");
    let accepted: Vec<_> = requests[2..].iter().flat_map(profiles).collect();
    assert_eq!(
        accepted.iter().map(|it| it["id"].as_str()).collect::<BTreeSet<_>>().len(),
        accepted.len()
    );
    let build_id = history.samples().find_map(|sample| sample.label("build_id")).unwrap();
    let own = accepted.iter().find(|it| it["build_ids"].to_string().contains(build_id)).unwrap();
    assert!(
        own["resource"]["region"] == "north" && own["resource"]["host.name"].is_string(),
        "{own}"
    );
    let times: u64 = accepted.iter().map(|it| it["times"].as_u64().unwrap()).sum();
    assert!(times > history.total_count() / 2, "{times}");
    assert!(own["period"] == history.period() && requests[0]["tenant"] == "blue");
    until(&daemon, "/export/error", Value::is_null);
}

#[test]
fn what_is_refused_for_good_is_counted_and_not_sent_again() {
    let Some(world) = World::new(&["gcc", "python3"]) else { return };
    let port = free_port();
    let receiver = receive(port, &["RESOURCE_EXHAUSTED", "PARTIAL"]);
    let daemon =
        world.daemon(&["--window=1s", &format!("--otlp-endpoint=http://127.0.0.1:{port}")]);
    world.gcc("work.c", "work", &[]);
    eventually("two requests", || {
        world.run("sh", &["-c", "./work 20; sleep 1"]).ok();
        (daemon.counter("/export/rejected_profiles") == 1).then_some(())
    });
    let requests = requests(&receiver);
    assert!(
        requests[1..].iter().all(|it| profiles(it)[0]["id"] != profiles(&requests[0])[0]["id"])
    );
    assert_eq!(daemon.counter("/export/dropped_requests"), 1);
    let problems = daemon.status()["problems"].to_string();
    assert!(problems.contains("as scripted") && problems.contains("one was too old"), "{problems}");
}

#[test]
fn off_cpu_time_arrives_as_a_type_of_its_own() {
    let Some(world) = World::new(&["gcc", "python3"]) else { return };
    let port = free_port();
    let receiver = receive(port, &[]);
    world.gcc("waits.c", "waits", &["-pthread"]);
    let daemon = world.daemon(&[
        "--off-cpu",
        "--window=1s",
        &format!("--otlp-endpoint=http://127.0.0.1:{port}"),
    ]);
    world.run("./waits", &["contends"]).ok();
    let [on_cpu, off_cpu] =
        ["cpu", "off-cpu"].map(|it| daemon.profile(&["--comm", "waits", "--type", it]));
    let expected = [on_cpu.total_count(), off_cpu.total_value()];
    assert!(!expected.contains(&0));
    let total = |wanted: &str| {
        let requests = requests(&receiver);
        let of_type = requests.iter().flat_map(profiles).filter(|it| it["type"] == wanted);
        let stacks = of_type.flat_map(|profile| profile["stacks"].as_object().unwrap());
        let own = stacks.filter(|(stack, _)| stack.split(';').next() == Some("waits"));
        own.map(|(_, value)| value.as_u64().unwrap()).sum::<u64>()
    };
    let sent = eventually("the export", || {
        Some(["samples/count", "off_cpu/nanoseconds"].map(total))
            .filter(|sent| sent.iter().zip(&expected).all(|(sent, expected)| sent >= expected))
    });
    assert_eq!(sent, expected);
}

#[test]
fn windows_that_are_too_large_for_an_answer_arrive_whole_and_once_under_a_rate_limit() {
    let Some((world, clickhouse)) = World::new(&["gcc", "python3", "go"]).zip(ClickHouse::start())
    else {
        return;
    };
    world.gcc("distinct.c", "distinct", &[]);
    let port = free_port();
    let endpoint = format!("--otlp-endpoint=http://127.0.0.1:{port}");
    let daemon = world.daemon(&["--query-mib=4", &endpoint]);
    let record =
        "record -F 4999 --comm distinct -o recorded.pb.gz -- timeout --foreground 5 ./distinct";
    world.profctl(&record.split(' ').collect::<Vec<_>>()).fails(124, &["Saved"]);
    let recorded = read_profile(world.path("recorded.pb.gz"));
    let listing = run(Command::new("go")
        .args(["tool", "pprof", "-top", "-sample_index=samples"])
        .arg(world.path("recorded.pb.gz")));
    assert!(listing.ok().stdout.contains(&format!("of {} total", recorded.total_count())));
    world.profctl(&["query", "--since=1h"]).fails(1, &["query_mib"]);
    daemon.stop().ok();

    let daemon = world.daemon(&["--frequency=19"]);
    let whole = daemon.profile(&["--comm", "distinct"]);
    assert_eq!(recorded.total_count(), whole.total_count());
    daemon.stop().ok();

    let receiver = receive(port, &["LIMITED"]);
    let daemon = world.daemon(&["--query-mib=4", "--frequency=19", &endpoint]);
    let fleet = Fleet::start(
        &[&clickhouse.arguments()[..], &[format!("--target={}", daemon.target())]].concat(),
    );
    let exported = || {
        let requests = requests(&receiver);
        let stacks =
            requests.iter().flat_map(profiles).flat_map(|it| it["stacks"].as_object().unwrap());
        let own = stacks.filter(|(stack, _)| stack.starts_with("distinct;"));
        own.map(|(_, count)| count.as_u64().unwrap()).sum::<u64>()
    };
    until(&daemon, "/export/accepted_requests", |count| count != 0);
    let is_all = |count: u64| count >= whole.total_count();
    assert_eq!(
        eventually("the export", || Some(exported()).filter(|&it| is_all(it))),
        whole.total_count()
    );
    assert!(
        requests(&receiver)[0]["limited"] == true
            && daemon.counter("/export/dropped_requests") == 0
    );
    let collected = || query(&fleet.address, "--since=1h --comm=distinct");
    assert_sum(
        &eventually("the windows", || Some(collected()).filter(|it| is_all(it.total_count()))),
        [&whole],
    );
}

#[test]
fn growth_links_and_the_applications_own_names_arrive() {
    let Some(world) = World::new(&["gcc", "python3"]) else { return };
    world.gcc(
        "context/writer.c",
        "writer",
        &[project_path("tests/workloads/context/variable.c").to_str().unwrap()],
    );
    world.gcc("memory/known.c", "known", &[]);
    let port = free_port();
    let (receiver, endpoint) =
        (receive(port, &[]), format!("--otlp-endpoint=http://127.0.0.1:{port}"));
    let _daemon = world.daemon(&[
        &endpoint,
        "--memory",
        "--app-label=endpoint",
        "--window=1s",
        "--frequency=199",
    ]);
    let _writer = world.start("./known blocks; exec ./writer 1000000");
    let link = Value::from(format!("/heavy {:0<32} {:0<16}", "ab", "ab"));
    eventually("both profiles", || {
        let requests = requests(&receiver);
        let has = |is_it: &dyn Fn(&Value) -> bool| requests.iter().flat_map(profiles).any(is_it);
        let is_linked = |it: &Value| {
            it["resource"]["service.name"] == "shop"
                && it["links"].as_array().unwrap().contains(&link)
        };
        let is_growth = |it: &Value| {
            it["type"] == "memory/bytes" && it["stacks"].to_string().contains(";main;large;touch")
        };
        assert!(!has(&|it| it["resource"].get("endpoint").is_some()));
        (has(&is_linked) && has(&is_growth)).then_some(())
    });
}
