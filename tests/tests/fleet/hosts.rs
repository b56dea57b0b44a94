//! `profctl` on many daemons at once.

use std::{fs, process::Command, time::Duration};

use profd_query::RecordPlan;
use profd_rpc::client::{Dialer, Hosts, resolve};
use profd_tests::{Daemon, Running, World, built, eventually, read_profile, run};
use rustix::process::Signal;

use crate::{
    certificates::Authority,
    support::{assert_sum, make_up_history, minutes_ago, profctl, query},
};

fn worlds<const N: usize>(tools: &[&str]) -> Option<[World; N]> {
    (0..N).map(|_| World::new(tools)).collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// A network namespace with a wire to each daemon's, in which `pool` has all their addresses.
struct Hub(Running);

impl Hub {
    fn new(world: &World, daemons: &[Daemon<'_>]) -> Self {
        fs::write(world.path("hosts"), "10.9.0.2 pool\n10.9.1.2 pool\n10.9.2.2 pool\n").unwrap();
        let script = "mount --bind hosts /etc/hosts && echo ready && exec sleep infinity";
        let mut unshare = Command::new("unshare");
        let hub = Self(Running::spawn(
            unshare.args(["-nm", "sh", "-c", script]).current_dir(world.path("")),
        ));
        hub.0.wait_for("ready");
        for (number, daemon) in daemons.iter().enumerate() {
            let (pid, wire) = (daemon.process.id(), format!("wire{number}"));
            hub.sh(&format!(
                "ip link add {wire} type veth peer name eth0 netns {pid}
                ip address add 10.9.{number}.1/24 dev {wire}; ip link set {wire} up
                nsenter -t {pid} -n sh -ec 'ip address add 10.9.{number}.2/24 dev eth0; ip link set eth0 up'"
            ));
        }
        hub
    }

    fn command(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["-t", &self.0.id().to_string(), "-n", "-m"]).env("RESOLV_MULTI", "on");
        command
    }

    fn sh(&self, script: &str) {
        run(self.command().args(["sh", "-ec", script])).ok();
    }

    fn profctl(&self, arguments: &str) -> Running {
        Running::spawn(self.command().arg(built("profctl")).args(arguments.split(' ')))
    }
}

#[test]
fn a_host_that_is_cut_off_midway_is_named_and_the_others_add_up() {
    let Some(worlds) = worlds::<3>(&["gcc", "ip", "nsenter"]) else { return };
    let ca = Authority::new(&worlds[0].path(""), "ca");
    let (server, client) = (ca.issue("host", &["pool"], 2999), ca.issue("client", &[], 2999));
    let daemons = [0, 1, 2].map(|number| {
        worlds[number].gcc("work.c", "work", &[]);
        let flags =
            format!("--listen=0.0.0.0:7979,unix:/run/profd/profd.sock --label=host=h{number}");
        let mut command = Command::new("unshare");
        command
            .arg("-n")
            .arg(built("profd"))
            .args(flags.split(' '))
            .args(server.server_flags(&ca).split(' '));
        worlds[number].daemon_from(command.env("PROFD_FREQUENCY", "199"))
    });
    let hub = Hub::new(&worlds[0], &daemons);
    let pool = format!("--target=pool {}", client.client_flags(&ca));
    let file = worlds[0].path("merged.pb.gz");
    let output = format!("--comm=work -o {}", file.display());
    eventually("the wires", || {
        hub.profctl(&format!("status {pool}")).finish().status.success().then_some(())
    });

    let recording = hub.profctl(&format!("record {pool} {output} --timeout=15s"));
    for (world, daemon) in worlds.iter().zip(&daemons) {
        eventually("the recording", || (daemon.counter("/recordings") == 1).then_some(()));
        world.run("./work", &["300"]).ok();
    }
    let parts = daemons.each_ref().map(|daemon| daemon.profile(&["--comm", "work"]));
    hub.profctl(&format!("query --since=1h {pool} {output}")).finish().ok();
    assert_sum(&read_profile(&file), &parts);
    let by_host =
        hub.profctl(&format!("top --since=1h --group-by=host {pool}")).finish().ok().stdout;
    assert!(["h0", "h1", "h2"].iter().all(|host| by_host.contains(host)), "{by_host}");

    hub.sh(&format!("nsenter -t {} -n ip link set eth0 down", daemons[2].process.id()));
    recording.signal(Signal::INT);
    recording.finish().fails(3, &["1 host did not answer: pool:7979 (10.9.2.2)", "h2 at"]);
    assert_sum(&read_profile(&file), &parts[..2]);
    fs::remove_file(&file).unwrap();
    hub.profctl(&format!("query --since=1h {pool} {output}")).finish().fails(3, &["10.9.2.2"]);
    assert_sum(&read_profile(&file), &parts[..2]);
}

#[test]
fn every_command_merges_exactly_and_a_diff_takes_only_hosts_with_both_ranges() {
    let Some(worlds) = worlds::<3>(&[]) else { return };
    let start = minutes_ago(10);
    let (middle, end) = (start + 60, start + 120);
    make_up_history(&worlds[0], start, 12, 1);
    make_up_history(&worlds[1], start, 12, 2);
    make_up_history(&worlds[2], middle, 6, 4);
    let daemons = worlds.each_ref().map(|world| world.daemon(&["--frequency=19"]));
    let targets = daemons.each_ref().map(Daemon::target);
    let alias = targets[0].replace("/run/", "/run/./");
    let all = format!("{},{alias}", targets.join(","));
    let range = format!("--since={start} --until={end}");

    let merged = query(&all, &range);
    assert_sum(&merged, &targets.each_ref().map(|target| query(target, &range)));
    assert_eq!((merged.total_count(), merged.duration().as_secs()), (490 * (12 + 24 + 24), 120));
    profctl(&all, &format!("query {range} --min-coverage=60"))
        .fails(3, &[&targets[2], "covers 50.0%"]);

    let timeline =
        profctl(&all, &format!("timeline {range} --step=1m --group-by=comm --json")).ok().json();
    let cores = |step: usize| timeline["steps"][step]["cores"].as_f64().unwrap();
    assert!((cores(0) - 3.0).abs() < 1e-3 && (cores(1) - 7.0).abs() < 1e-3, "{timeline}");
    let labels = profctl(&all, &format!("labels host {range} --json")).ok().json();
    let seconds = labels["values"][0]["cpu_seconds"].as_f64().unwrap();
    assert!((seconds - merged.total_value() as f64 / 1e9).abs() < 1e-6, "{labels}");

    let diff =
        profctl(&all, &format!("diff {start}..{middle} {middle}..{end} --format=folded")).ok();
    assert!(
        diff.stderr.contains(&format!("lack of history in one of the ranges: {}", targets[2])),
        "{diff:?}"
    );
    let counts = |side| {
        diff.stdout
            .lines()
            .map(move |line| line.rsplit(' ').nth(side).unwrap().parse::<u64>().unwrap())
    };
    assert_eq!([0, 1].map(|side| counts(side).sum::<u64>()), [490 * 6 * 3; 2]);

    let list = worlds[0].path("targets.txt");
    fs::write(&list, format!("# fleet\r\n\r\n{}\r\nunix:/nowhere  # gone\r\n", targets[1]))
        .unwrap();
    let file = format!("--targets-file={}", list.display());
    let status = profctl(&targets[0], &format!("status --json {file}"));
    status.fails(3, &["unix:/nowhere is missing: no daemon is running"]);
    assert_eq!(status.json()["hosts"].as_array().unwrap().len(), 2);
    assert_eq!(profctl(&all, "status").ok().stdout.lines().count(), 4);
    let (diff, top) =
        (format!("diff {start}..{middle} {middle}..{end}"), "top --once -d 100ms".to_owned());
    for command in [diff, top, format!("labels {range}"), format!("timeline {range}")] {
        let partial = profctl(&targets[0], &format!("{command} {file}"));
        partial.fails(3, &["1 host did not answer: unix:/nowhere"]);
        assert!(!partial.stdout.is_empty(), "{partial:?}");
    }
    profctl("unix:/nowhere,unix:/neither", &format!("query {range}"))
        .fails(1, &["no host answered", "/neither"]);
    profctl(&all, "record -- true").fails(2, &["COMMAND"]);
}

#[tokio::test]
async fn a_live_recording_goes_on_without_a_host_and_takes_it_back() {
    let Some(worlds) = worlds::<2>(&[]) else { return };
    let sockets = worlds.each_ref().map(|world| format!("unix:{}", world.path("socket").display()));
    let start =
        |number: usize| worlds[number].daemon(&["--frequency=19", "--listen", &sockets[number]]);
    let (_steady, fickle) = (start(0), start(1));
    let patience = Duration::from_mins(1);
    let hosts = resolve(sockets.iter().map(|it| it.parse().unwrap()).collect(), patience).await;
    let hosts =
        Hosts::new(hosts, Dialer::new(&<_>::default(), patience, <_>::default()).unwrap(), 1);
    let interval = Some(Duration::from_millis(200));
    let mut recording = hosts.record(RecordPlan { interval, ..<_>::default() }).await.unwrap();
    let mut until = async |answering: u32, failed: &[String]| {
        for _ in 0..1000 {
            let coverage = recording.next().await.unwrap().0.summary.coverage;
            if coverage.hosts == answering
                && coverage.failed_hosts.iter().map(|it| &it.host).eq(failed)
            {
                return;
            }
        }
        panic!("there never were {answering} hosts");
    };
    until(2, &[]).await;
    drop(fickle);
    until(1, &sockets[1..]).await;
    let _back = start(1);
    until(2, &[]).await;
}
