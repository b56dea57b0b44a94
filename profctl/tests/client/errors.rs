//! Each thing that can be wrong gets one message with the fix.

use std::{fs, net::TcpListener, os::unix::fs::PermissionsExt};

use tonic::Status;

use crate::{
    fake::{Fake, Script},
    run::{NOBODY, Place, is_root},
    workload::{HOSTILE, assert_harmless},
};

const ASKING: [&str; 7] = [
    "top --once",
    "record -d 1",
    "query --since 1m",
    "timeline --since 1m",
    "labels",
    "diff 2m..1m 1m..",
    "status",
];

#[test]
fn no_daemon_or_a_dead_one() {
    let place = Place::new();
    for _ in ["no socket", "a stale socket"] {
        for command in ASKING {
            place.profctl(command).fails(1, &["no daemon is running at unix:", "sudo profd"]);
        }
        drop(Fake::start(&place));
    }
}

#[test]
fn a_socket_that_the_user_may_not_use() {
    let place = Place::new();
    let _daemon = Fake::start(&place);
    if is_root() {
        fs::set_permissions(place.path("socket"), fs::Permissions::from_mode(0o600)).unwrap();
        let as_nobody = format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups");
        let ran = place.shell(&format!("{as_nobody} /proc/self/fd/3 status 3<\"$PROFCTL\""));
        ran.fails(1, &["permission denied on unix:", "sudo"]);
    }
}

#[test]
fn a_daemon_that_does_not_answer() {
    let place = Place::new();
    let _daemon = Fake::with(&place, Script { never_answers: true, ..Script::default() });
    for command in ASKING {
        let ran = place.profctl(&format!("{command} --timeout 100ms"));
        ran.fails(1, &["did not answer", "raise --timeout"]);
    }
}

#[test]
fn half_a_profile_is_not_saved() {
    let place = Place::new();
    let _daemon = Fake::with(&place, Script { cuts_short: true, ..Script::default() });
    for command in ["query --since 1m", "record -d 10ms"] {
        place
            .profctl(&format!("{command} -o a.svg"))
            .fails(1, &["before the profile was complete"]);
        assert!(!place.path("a.svg").exists());
    }
}

#[test]
fn the_daemons_refusals_are_passed_on_as_text() {
    let place = Place::new();
    for (error, code, words) in [
        (Status::not_found("there is no process 99"), 1, "error: there is no process 99"),
        (Status::invalid_argument("the rate is too high"), 2, "error: the rate is too high"),
        (Status::resource_exhausted("ask for less"), 1, "error: ask for less"),
        (Status::unimplemented(""), 1, "upgrade the daemon"),
        (Status::internal(HOSTILE), 1, "\\u{1b}]0;"),
    ] {
        let _daemon = Fake::with(&place, Script { error: Some(error), ..Script::default() });
        let ran = place.profctl("record -p 99");
        ran.fails(code, &[words]);
        assert_harmless(&ran.stderr);
    }
}

#[test]
fn bad_usage_is_found_before_the_daemon_is_asked() {
    let place = Place::new();
    for (command, words) in [
        ("record --where comm", "expected LABEL=VALUE"),
        ("record --where comm==a", "expected LABEL=VALUE"),
        ("record --where 'exe=~('", "unclosed group"),
        ("record -d 5x", "such as 500ms, 30s"),
        ("record -d 0", "longer than zero"),
        ("record -F 0", "--frequency"),
        ("record -p nginx", "--pid"),
        ("record --user no-such-user", "there is no user"),
        ("record -o a.txt", "end it in one of .pb.gz"),
        ("record -o - --json", "cannot both go to stdout"),
        ("status --target http://", "expected unix:PATH"),
        ("query --since soon", "expected a time such as"),
        ("query --since 1h --until 2h", "must be later"),
        ("query --since 2999-01-01", "in the future"),
        ("query --since 1h --min-coverage 101", "0 to 100"),
        ("diff 1h..soon 1h..", "neither a file nor a range"),
        ("diff 2h..1h 1h.. -o a.pb.gz", ".svg or .folded"),
        ("diff 2h..1h 1h.. --fail-above nan", "expected a percentage"),
    ] {
        place.profctl(command).fails(2, &[words]);
    }
}

#[test]
fn a_command_with_a_remote_target_is_refused() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap();
    let ran =
        Place::new().profctl(&format!("record --target {} -- true", port.local_addr().unwrap()));
    ran.fails(2, &["a remote target cannot see it"]);
}

#[test]
fn an_output_that_cannot_be_written_is_found_before_recording() {
    let place = Place::new();
    let daemon = Fake::start(&place);
    place.write("folder.svg/file", "");
    for output in ["missing/a.svg", "folder.svg", "folder.svg/file/a.svg"] {
        let ran = place.profctl(&format!("record -o good.svg -o {output} -- touch ran"));
        ran.fails(1, &[&format!("cannot write {output}"), "choose another place"]);
    }
    assert!(daemon.last_recording().is_none());
    let mut names: Vec<_> =
        fs::read_dir(place.path("")).unwrap().map(|it| it.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["folder.svg", "socket"]);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let place = Place::new();
    let _daemon = Fake::start(&place);
    place.save("a.pb.gz", ("parse", 600));
    for command in [
        "report a.pb.gz",
        "report a.pb.gz --format folded",
        "labels",
        "timeline --since 1m",
        "diff a.pb.gz a.pb.gz",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output =
            place.command(crate::run::PROFCTL).args(command.split(' ')).stdout(writer).output();
        assert_eq!(crate::run::Ran::from(output.unwrap()).exits(0).stderr, "", "{command}");
    }
}
