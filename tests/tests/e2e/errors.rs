//! Each thing that can be wrong gets one message with the fix.

use std::fs;

use profd_tests::{Finished, World, built};
use rustix::process::Signal;

fn profd(world: &World, arguments: &[&str]) -> Finished {
    let own = ["--config", "/dev/null", "--state-dir", "other-state", "--cache-dir", "cache"];
    world.run(built("profd"), &[&own, arguments].concat())
}

fn as_nobody(world: &World, program: &str, arguments: &[&str]) -> Finished {
    // The build directory may be out of that user's reach.
    fs::copy(built(program), world.path(program)).unwrap();
    let nobody = ["--reuid=65534", "--regid=65534", "--clear-groups", &format!("./{program}")];
    world.run("setpriv", &[&nobody, arguments].concat())
}

#[test]
fn no_privileges() {
    let Some(world) = World::new(&["setpriv"]) else { return };
    as_nobody(&world, "profd", &[]).fails(1, &["needs root", "sudo"]);
    as_nobody(&world, "profctl", &["top", "--once"]).fails(1, &["no daemon", "needs root", "sudo"]);
    let _daemon = world.daemon(&[]);
    as_nobody(&world, "profctl", &["status"]).fails(1, &["permission denied", "sudo"]);
}

#[test]
fn a_setting_for_macos() {
    let Some(world) = World::new(&[]) else { return };
    let checked = profd(&world, &["--check-config", "--dump-records", "records"]);
    assert!(!checked.status.success() && checked.stderr.contains("is for macOS"), "{checked:#?}");
}

#[test]
fn no_btf() {
    let Some(world) = World::new(&[]) else { return };
    world.script("mount -t tmpfs empty /sys/kernel/btf");
    profd(&world, &[]).fails(1, &["no BTF", "CONFIG_DEBUG_INFO_BTF"]);
}

#[test]
fn a_shifted_clock() {
    let Some(world) = World::new(&[]) else { return };
    let profctl = built("profctl");
    let shifted =
        ["--time", "--monotonic=3600", "--fork", profctl.to_str().unwrap(), "top", "--once"];
    world.run("unshare", &shifted).fails(1, &["time namespace"]);
}

#[test]
fn no_daemon() {
    let Some(world) = World::new(&[]) else { return };
    world.profctl(&["status"]).fails(1, &["no daemon", "sudo profd"]);
    world.profctl(&["query", "--since", "1m"]).fails(1, &["no daemon", "sudo profd"]);
}

#[test]
fn a_socket_in_use_is_refused_and_a_stale_one_replaced() {
    let Some(world) = World::new(&[]) else { return };
    let daemon = world.daemon(&[]);
    profd(&world, &[]).fails(1, &["in use", "--listen"]);
    assert_eq!(daemon.status()["sampling"], true);
    daemon.process.signal(Signal::KILL);
    daemon.process.finish();
    assert_eq!(world.daemon(&[]).status()["sampling"], true);

    fs::write(world.path("notes"), "precious").unwrap();
    profd(&world, &["--listen", "unix:notes"]).fails(1, &["no socket", "--listen"]);
    assert_eq!(fs::read_to_string(world.path("notes")).unwrap(), "precious");
}

#[test]
fn bad_requests_are_refused_before_recording() {
    let Some(world) = World::new(&[]) else { return };
    let _daemon = world.daemon(&[]);
    world.profctl(&["record", "--pid", "99999"]).fails(1, &["no process 99999", "--comm"]);
    world.profctl(&["record", "--where", "comm"]).fails(2, &["LABEL=VALUE"]);
    world.profctl(&["record", "-d", "soon"]).fails(2, &["soon", "30s"]);
    world.profctl(&["record", "-F", "100000"]).fails(2, &["10000"]);
    world
        .profctl(&["record", "-o", "missing/a.svg", "--", "touch", "ran"])
        .fails(1, &["missing/a.svg"]);
    assert!(!world.path("ran").exists());
    let profctl = built("profctl");
    let nested =
        ["--pid", "--fork", "--mount-proc", profctl.to_str().unwrap(), "record", "--", "true"];
    world.run("unshare", &nested).fails(1, &["another PID namespace"]);
}
