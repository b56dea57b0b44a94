//! The real daemon, in a PID namespace that holds nothing but the test.

use std::path::Path;

use crate::run::{PROFCTL, Place, Ran, can, has_tool, is_root};

/// Runs `script` beside a daemon that samples. `None` if that cannot be done here.
fn beside_a_daemon(place: &Place, script: &str) -> Option<Ran> {
    let profd = Path::new(PROFCTL).with_file_name("profd");
    if !(is_root() && has_tool("unshare") && can(profd.exists(), "`cargo build -p profd`")) {
        return None;
    }
    let options = "--config /dev/null --listen $PROFCTL_TARGET --state-dir state --cache-dir cache";
    let wait = "until \"$PROFCTL\" status >/dev/null 2>&1; do kill -0 $!; sleep 0.1; done";
    place.write("script", format!("'{}' {options} &\n{wait}\n{script}", profd.display()));
    Some(place.shell("unshare --pid --fork --mount-proc --kill-child bash -e script"))
}

#[test]
fn a_profile_of_a_go_program_guides_its_compiler() {
    let place = Place::new();
    if !has_tool("go") {
        return;
    }
    place.write("spin.go", include_str!("spin.go"));
    place.shell("go build -o spin spin.go").exits(0);
    let Some(ran) = beside_a_daemon(&place, "\"$PROFCTL\" record -o a.pprof -- ./spin") else {
        return;
    };
    ran.exits(0);
    // The call is two lines below `func spin`.
    place.shell("go tool preprofile -i a.pprof").exits(0).prints("main.spin\nmain.mix\n2 ");
}

#[test]
fn history_tells_what_ran_and_what_changed() {
    let place = Place::new();
    place.save("before.pb.gz", ("parse", 600));
    let script = r#"
        cp "$(command -v bash)" $'odd;\e[2J\n'
        "$PROFCTL" record -o /dev/null --format folded -- ./odd* -c 'for i in {1..300000}; do :; done'
        odd=(--where 'comm=~odd.*')
        "$PROFCTL" labels comm >labels
        "$PROFCTL" timeline --since 5m --group-by comm "${odd[@]}" >timeline
        "$PROFCTL" query --since 5m "${odd[@]}" --format folded >folded
        "$PROFCTL" top --since 5m "${odd[@]}" --group-by comm >top
        "$PROFCTL" diff before.pb.gz 5m.. --after-where 'comm=~odd.*' --group-by comm --limit 99 >diff
        "$PROFCTL" doctor >doctor
        "$PROFCTL" query --since 5m "${odd[@]}" --min-coverage 90"#;
    let Some(ran) = beside_a_daemon(&place, script) else { return };
    ran.exits(3).says("there is a gap in the history").says("--min-coverage is 90%");
    for file in ["labels", "timeline", "folded", "top", "diff"] {
        let text = place.read(file);
        assert!(text.contains("\\u{1b}[2J\\n") && !text.contains('\x1b'), "{file}:\n{text}");
    }
    let timeline = place.read("timeline");
    assert!(!timeline.lines().nth(1).unwrap().contains("no history"), "{timeline}");
    assert!(place.read("doctor").ends_with("This machine can be profiled.\n"));
}
