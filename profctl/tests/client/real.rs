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
