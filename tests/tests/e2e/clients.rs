//! `profctl` and outside clients, against the real sampler.

use std::{fs, os::unix::fs::MetadataExt, process::Command};

use profd_tests::{
    Running, World, assert_whole, built, count, matches, project_path, read_profile,
};
use rustix::process::Signal;

const SOCKET: &str = "unix:/run/profd/profd.sock";

fn busy(world: &World) -> Running {
    world.spawn(Command::new(world.gcc("work.c", "work", &[])).arg("3600000"))
}

#[test]
fn record_follows_a_command_and_its_descendants_alone() {
    let Some(world) = World::new(&["gcc", "go"]) else { return };
    world.gcc("split.c", "split", &[]);
    let _bystander = busy(&world);
    let daemon = world.daemon(&["--frequency", "49"]);
    let outputs = ["-o", "a.pb.gz", "-o", "a.folded", "-o", "a.svg"];
    let command = ["--", "sh", "-c", "./split 500; (./split 500); exit 7"];
    let run = world.profctl(&[&["record"], &outputs[..], &command].concat());
    assert_eq!(run.status.code(), Some(7), "{run:?}");

    let profile = read_profile(world.path("a.pb.gz"));
    assert_whole(&profile, "_start;*;main;heavy", run.time_in("heavy"));
    assert_eq!(count(&profile, |sample| sample.label("comm") == Some("work")), 0);
    assert!(fs::read_to_string(world.path("a.folded")).unwrap().contains(";main;heavy;spin "));
    assert!(fs::read_to_string(world.path("a.svg")).unwrap().contains("heavy"));
    assert_eq!(daemon.counter("/frequency"), 49);

    // Each sample carries its own period, so the raised rate does not inflate the history.
    let seconds = daemon.profile(&["--comm", "split"]).total_value() as f64 / 1e9;
    assert!((0.8..1.3).contains(&seconds), "{seconds}");

    let listing = world.run("go", &["tool", "pprof", "-top", "-cum", "-lines", "a.pb.gz"]).ok();
    assert!(
        listing.stdout.contains("Type: cpu") && listing.stdout.contains("heavy"),
        "{listing:?}"
    );
    assert!(listing.stdout.lines().any(|line| line.contains("spin")
        && line.contains("workload.h:")
        && line.contains("(inline)")));
}

#[test]
fn record_under_sudo_samples_by_itself_and_runs_the_command_as_the_caller() {
    let Some(world) = World::new(&["gcc", "sudo", "setpriv"]) else { return };
    world.gcc("work.c", "work", &[]);
    fs::copy(built("profctl"), world.path("profctl")).unwrap();
    let run = world.script(
        "echo 'nobody ALL=(ALL) NOPASSWD: ALL' >sudoers; chmod 440 sudoers; mount --bind sudoers /etc/sudoers
         install -d -o nobody home; cd home
         setpriv --reuid nobody --regid nogroup --clear-groups \
             sudo ../profctl record --cache-dir ../cache -- sh -c 'echo uid $(id -u); ../work 500'",
    );
    assert!(run.stdout.contains("uid 65534") && run.stderr.contains("No daemon"), "{run:?}");
    assert_eq!(fs::metadata(world.path("home/profile.pb.gz")).unwrap().uid(), 65534);
    assert_whole(
        &read_profile(world.path("home/profile.pb.gz")),
        "_start;*;main;work",
        run.time_in("work"),
    );
}

#[test]
fn top_shows_the_hot_function_with_and_without_a_daemon() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let _work = busy(&world);
    let assert_top = |is_embedded| {
        let top = world.profctl(&["top", "--once", "--duration", "3", "--comm", "work"]).ok();
        assert!(top.stdout.lines().take(6).any(|line| line.contains("spin")), "{top:?}");
        assert_eq!(top.stderr.contains("No daemon"), is_embedded);
    };
    assert_top(true);
    let _daemon = world.daemon(&[]);
    assert_top(false);
}

#[test]
fn the_python_example_pulls_a_profile() {
    let Some(world) = World::new(&["gcc", "python"]) else { return };
    let _work = busy(&world);
    let _daemon = world.daemon(&["--label", "region=north"]);
    world.script(&format!(
        "mkdir stubs
         python -m grpc_tools.protoc -I'{0}/proto' --python_out=stubs --grpc_python_out=stubs profd/v1/profiler.proto
         PYTHONPATH=stubs python '{0}/examples/pull_profile.py' {SOCKET} 2 out.pb.gz",
        project_path("").display()
    ));
    let example = project_path("examples/pull_profile.py");
    let mut unanswered = Command::new("python");
    unanswered
        .arg(example)
        .args(["unix:missing.sock", "1", "none.pb.gz"])
        .env("PYTHONPATH", "stubs");
    world.spawn(&mut unanswered).finish().fails(1, &["missing.sock"]);

    let profile = read_profile(world.path("out.pb.gz"));
    assert!(
        count(&profile, |sample| matches(sample, "_start;*;main;work")
            && sample.label("region") == Some("north"))
            > 20
    );
}

#[test]
fn grpcurl_finds_the_service_by_reflection_and_health_over_tcp() {
    let Some(world) = World::new(&["grpcurl"]) else { return };
    let daemon = world.daemon(&["--listen", "127.0.0.1:0", "--label", "host=web-1"]);
    let log = daemon.process.wait_for("listening on");
    let address = log.split_whitespace().find(|word| word.starts_with("127.0.0.1:")).unwrap();
    let ask = |what| world.run("grpcurl", &["-plaintext", address, what]).ok().stdout;
    assert!(ask("list").contains("profd.v1.ProfilerService"));
    assert!(ask("grpc.health.v1.Health/Check").contains("\"SERVING\""));
    assert!(ask("profd.v1.ProfilerService/Status").contains("\"host\": \"web-1\""));
}

#[test]
fn sigterm_delivers_the_recordings_and_removes_the_socket() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let work = world.gcc("work.c", "work", &[]);
    let daemon = world.daemon(&[]);
    let record =
        world.spawn(&mut world.profctl_command(&["record", "-o", "a.pb.gz", "--comm", "work"]));
    profd_tests::eventually("the recording", || (daemon.counter("/recordings") == 1).then_some(()));
    let run = world.run(work, &["500"]).ok();
    daemon.profile(&[]);
    daemon.stop().ok();
    record.finish().ok();
    assert_whole(&read_profile(world.path("a.pb.gz")), "_start;*;main;work", run.time_in("work"));
    world.script("test ! -e /run/profd/profd.sock");
}

#[test]
fn a_client_that_dies_takes_its_rate_with_it() {
    let Some(world) = World::new(&[]) else { return };
    let daemon = world.daemon(&["--frequency", "49"]);
    let records = ["200", "500"].map(|rate| {
        world.spawn(&mut world.profctl_command(&[
            "record",
            "-F",
            rate,
            "-o",
            "/dev/null",
            "--format",
            "folded",
        ]))
    });
    let wait_for = |recordings, rate| {
        profd_tests::eventually("the rate", || {
            let status = daemon.status();
            (status["recordings"] == recordings && status["frequency"] == rate).then_some(())
        });
    };
    wait_for(2, 500);
    records[1].signal(Signal::KILL);
    wait_for(1, 200);
    records[0].signal(Signal::INT);
    wait_for(0, 49);
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let Some(world) = World::new(&[]) else { return };
    fs::write(world.path("profd.toml"), "frequency = 11\n[labels]\nhost = 'from-file'").unwrap();
    let settings = |arguments: &[&str]| {
        let status = world.daemon(&[&["--config", "profd.toml"], arguments].concat()).status();
        (status["frequency"].to_string(), status["host"].to_string())
    };
    // The test's daemon has its rate in a variable.
    assert_eq!(settings(&[]), ("997".into(), "\"from-file\"".into()));
    assert_eq!(
        settings(&["--frequency=13", "--label=host=flag"]),
        ("13".into(), "\"flag\"".into())
    );
}
