use std::{
    fs,
    os::unix::fs::MetadataExt,
    process::{Child, Stdio},
};

use profd_proto::v1::ProfileSummary;
use rustix::process::{Pid, Signal, kill_process};

use crate::{
    fake::{Fake, Script},
    run::{NOBODY, PROFCTL, Place, Ran, eventually, has_tool, is_root},
    workload::{HOSTILE_AS_TEXT, assert_harmless},
};

/// Returns once it is recording.
fn start(place: &Place, arguments: &[&str]) -> Child {
    let stderr = fs::File::create(place.path("stderr")).unwrap();
    let mut command = place.command(PROFCTL);
    let child = command.args(arguments).stdout(Stdio::piped()).stderr(stderr).spawn().unwrap();
    assert!(eventually(|| place.read("stderr").contains("Recording")));
    child
}

fn finish(place: &Place, child: Child) -> Ran {
    let ran = Ran::from(child.wait_with_output().unwrap());
    Ran { stderr: place.read("stderr"), ..ran }
}

#[test]
fn by_default_it_saves_a_profile_keeps_the_one_before_and_sums_up() {
    let place = Place::new();
    let _daemon = Fake::start(&place);
    let ran = place.profctl("record -d 10ms");
    ran.exits(0).says("Saved 1000 samples to profile.pb.gz").prints("1000 samples, 10s of CPU");
    ran.prints("SELF TOTAL SAMPLES BINARY FUNCTION\n60.00% 60.00% 600 web render\n");
    place.profctl("record -d 10ms --comm db").exits(0);
    assert_eq!(place.profile("profile.pb.gz").total_count(), 200);
    assert_eq!(place.profile("profile.pb.gz.old").total_count(), 1000);
}

#[test]
fn every_format_at_once() {
    let place = Place::new();
    let _daemon = Fake::start(&place);
    let ran =
        place.profctl("record -d 10ms -o a.pprof -o a.folded -o a.SVG -o a.json -o a.json.gz");
    assert_eq!(ran.exits(0).stdout, "");
    assert_eq!(place.profile("a.pprof").to_folded().unwrap(), place.read("a.folded"));
    assert!(place.read("a.folded").contains("web;main;serve;vfs_read_[k] 100\n"));
    assert!(place.read("a.SVG").contains("<title>render (600 samples, 60.00%)</title>"));
    let firefox = place.shell("gzip -d <a.json.gz").json();
    assert_eq!(firefox, place.shell("cat a.json").json());
    let threads = firefox["threads"].as_array().unwrap().iter();
    let names: Vec<_> = threads.map(|it| it["processName"].as_str().unwrap()).collect();
    assert_eq!(names, ["web", "db", HOSTILE_AS_TEXT]);
    for file in ["a.folded", "a.SVG", "a.json"] {
        assert_harmless(&place.read(file));
    }
}

#[test]
fn labels_can_become_roots_or_be_left_out() {
    let place = Place::new();
    let _daemon = Fake::start(&place);
    let ran = place.profctl("record -d 10ms --group-by unit --format folded");
    ran.prints("web.service;web;main;serve 50\n").prints("[no unit];db;main;");
    let ran = place.profctl("record -d 10ms --drop-label tid,unit,typo --group-by unit -o a.pb.gz");
    ran.exits(0).says("no sample has the label typo");
    let profile = place.profile("a.pb.gz");
    let first = profile.samples().next().unwrap();
    assert_eq!(first.labels().collect::<Vec<_>>(), [("comm", "web"), ("pid", "10")]);
    assert_eq!(first.frames().next().unwrap().name, "web.service");
}

#[test]
fn what_is_missing_is_said() {
    let place = Place::new();
    let flaws = ProfileSummary {
        lost_samples: 500,
        truncated_samples: 100,
        pending_binaries: vec!["libbig.so".to_owned()],
        ..ProfileSummary::default()
    };
    let _daemon = Fake::with(&place, Script { flaws, ..Script::default() });
    let ran = place.profctl("record -d 10ms --json");
    ran.says("500 samples were lost to a full ring buffer")
        .says("10.0% of the stacks are truncated");
    assert_eq!(ran.says("still being indexed: libbig.so").json()["lost_samples"], 500);
    place.profctl("record -d 10ms --comm nginx").exits(0).says("no samples match {comm=nginx}");
}

#[test]
fn a_signal_ends_it_early_and_keeps_the_profile() {
    for signal in [Signal::INT, Signal::TERM] {
        let place = Place::new();
        let _daemon = Fake::start(&place);
        let child = start(&place, &["record", "-d", "1h"]);
        kill_process(Pid::from_child(&child), signal).unwrap();
        finish(&place, child).exits(0);
        assert_eq!(place.profile("profile.pb.gz").total_count(), 1000);
    }
}

#[test]
fn the_daemon_dies_meanwhile() {
    let place = Place::new();
    let daemon = Fake::start(&place);
    let child = start(&place, &["record"]);
    drop(daemon);
    finish(&place, child).fails(1, &["lost the connection", "check that it is running"]);
}

#[test]
fn a_command_is_followed_at_997_hz_and_gives_its_status() {
    let place = Place::new();
    let daemon = Fake::start(&place);
    place
        .profctl("record -o a.pb.gz -- sh -c 'echo $$ >pid; echo said; exit 7'")
        .exits(7)
        .prints("said");
    let request = daemon.last_recording().unwrap();
    assert_eq!(
        (request.frequency, request.tree.unwrap().pid.to_string() + "\n"),
        (997, place.read("pid"))
    );
    assert_eq!(place.profile("a.pb.gz").total_count(), 1000);
    place.profctl("record -- sh -c 'kill -KILL $$'").exits(137);
    place.profctl("record -d 50ms -- sleep 1000").exits(0).says("Saved");
    place.profctl("record -o - -- echo said >b.pb.gz").exits(0).says("said");
    assert_eq!(place.profile("b.pb.gz").total_count(), 1000);
    place
        .profctl("record -- no-such-program")
        .fails(1, &["cannot run no-such-program", "check the name"]);
}

#[test]
fn a_command_does_not_run_without_a_daemon() {
    let place = Place::new();
    place.profctl("record -- touch ran").fails(1, &["no daemon"]);
    assert!(!place.path("ran").exists());
}

#[test]
fn a_profile_whose_folder_has_vanished_is_kept_elsewhere() {
    let place = Place::new();
    let _daemon = Fake::start(&place);
    let ran = place.shell("mkdir out; TMPDIR=. \"$PROFCTL\" record -o out/a.svg -- rmdir out");
    ran.fails(1, &["cannot write out/a.svg", "the profile is in"]);
    place.profctl("report profile-*.pb.gz").prints("1000 samples");
}

#[test]
fn under_sudo_the_caller_runs_the_command_and_owns_the_output() {
    if !(is_root() && has_tool("sudo")) {
        return;
    }
    let place = Place::new();
    let _daemon = Fake::start(&place);
    let show = "-- sh -c 'echo $(id -u) $(id -G) $USER ${SUDO_UID-unset}'";
    let as_sudo = format!("SUDO_UID={NOBODY} SUDO_GID={NOBODY} \"$PROFCTL\" record -o a.svg");
    place.shell(&format!("{as_sudo} {show}")).prints("65534 65534 nobody unset\n");
    assert_eq!(fs::metadata(place.path("a.svg")).unwrap().uid(), NOBODY);
    place.shell(&format!("{as_sudo} --user root -- id -u")).prints("0\n");
    assert_eq!(fs::metadata(place.path("a.svg")).unwrap().uid(), 0);
    let record = "\"$PROFCTL\" record --target \"$PROFCTL_TARGET\" -o a.svg";
    place.shell(&format!("PATH=/own:$PATH sudo {record} -- sh -c 'echo $PATH'")).prints("/own:");
}

#[test]
fn top_prints_one_table_where_there_is_no_terminal() {
    let place = Place::new();
    let _daemon = Fake::start(&place);
    place.profctl("top -d 10ms").exits(0).prints("SELF TOTAL CORES BINARY FUNCTION\n60.00% 60.00%");
    let rows = &place.profctl("top --since 10s --json --group-by pid").json()["rows"];
    assert_eq!((&rows[0]["symbol"], &rows[0]["labels"]["pid"]), (&"parse".into(), &"10".into()));
}

#[test]
fn under_sudo_the_output_is_written_with_the_callers_rights() {
    if !is_root() {
        return;
    }
    let place = Place::new();
    let _daemon = Fake::start(&place);
    let plant = "mkdir private; echo kept >private/file.svg; mkfifo -m 600 pipe.svg
        ln -s private/file.svg link.svg; ln -s private folder; chown -h nobody link.svg folder";
    place.shell(plant).exits(0);
    place.write("in.folded", "a;b 1");
    let sudo = format!("SUDO_UID={NOBODY} SUDO_GID={NOBODY} \"$PROFCTL\"");
    for command in
        ["record -d 10ms", "query --since 1h", "report in.folded", "diff in.folded in.folded"]
    {
        for path in ["link.svg", "private/file.svg", "folder/new.svg", "pipe.svg"] {
            place
                .shell(&format!("{sudo} {command} -o {path}"))
                .exits(1)
                .says("written as user 65534");
        }
    }
    assert_eq!(place.shell("ls private; cat private/*").stdout, "file.svg\nkept\n");
    place
        .shell(&format!("SUDO_COMMAND=/bin/bash {sudo} report in.folded -o private/new.svg"))
        .exits(0);
    place.shell(&format!("{sudo} report in.folded --format folded -o /dev/stdout")).prints("a;b 1");
}

#[test]
fn a_command_without_the_dashes_gets_a_tip() {
    Place::new().profctl("record make -j2").exits(2).says("profctl record -- make -j2");
}
