//! What the daemon does differently on old kernels.

use std::process::Command;

use profd_tests::{World, assert_whole, built};

use crate::off_cpu::{assert_adds_up, assert_no_tracing, record_wall};

#[test]
fn stacks_are_whole_when_every_one_is_copied() {
    let Some(world) = World::new(&["gcc"]) else { return };
    world.gcc("split.c", "split", &[]);
    world.gcc("life.c", "life", &[]);
    let daemon = world.daemon(&["--copy-stacks"]);
    let run = world.script("./split 1000; ./life enters_kernel");
    let profile = daemon.profile(&["--comm", "split"]);
    assert_whole(&profile, "_start;*;main;heavy", run.time_in("heavy"));
    let profile = daemon.profile(&["--comm", "life"]);
    assert_whole(&profile, "_start;*;main;enters_kernel", run.time_in("enters_kernel"));

    world.gcc("waits.c", "waits", &["-pthread"]);
    let (profile, run) = record_wall(&world, "sleeps");
    assert_adds_up(&profile, &run, "_start;*;main;sleeps");
    assert_no_tracing(&profile);

    let status = daemon.status();
    assert_eq!(status["sampler"], "ebpf-copy");
    assert_eq!(status["samples"]["finished_in_kernel"], 0);
}

#[test]
fn a_kernel_that_can_hang_is_refused_unless_it_is_allowed() {
    let Some(world) = World::new(&["gcc"]) else { return };
    let shim = world.gcc("old_kernel.c", "old_kernel.so", &["-shared", "-fPIC"]);
    // Ubuntu has the version in a file of its own.
    world.script(
        "echo Ubuntu 6.1.0-1-generic 6.1.20 >signature
        [ ! -e /proc/version_signature ] || mount --bind signature /proc/version_signature",
    );
    let mut profd = Command::new(built("profd"));
    profd.args(["--config=/dev/null", "--state-dir=state", "--cache-dir=cache"]);
    profd.env("LD_PRELOAD", &shim);
    world.spawn(&mut profd).finish().fails(1, &["6.1.20", "hang", "--allow-unsafe-kernel"]);

    let record_without_a_daemon = |word| {
        let mut profctl = world.profctl_command(&["record", "--", "true"]);
        world
            .spawn(profctl.env("LD_PRELOAD", &shim).env("PROFD_ALLOW_UNSAFE_KERNEL", word))
            .finish()
    };
    record_without_a_daemon("0").fails(1, &["6.1.20", "hang"]);
    record_without_a_daemon("perhaps").fails(1, &["PROFD_ALLOW_UNSAFE_KERNEL", "true or false"]);
    for word in ["true", "1", "Yes"] {
        record_without_a_daemon(word).ok();
    }

    assert_eq!(world.daemon_from(profd.arg("--allow-unsafe-kernel")).status()["sampling"], true);
}

#[test]
fn a_kernel_is_judged_by_its_features_and_not_by_its_version() {
    let Some(world) = World::new(&[]) else { return };
    world.script(
        "echo 5.14.0-570.12.1.el9_6.x86_64 >release
        mount --bind release /proc/sys/kernel/osrelease",
    );
    let report = world.profctl(&["doctor"]).ok().stdout;
    assert!(report.contains("ok    kernel        Linux 5.14.0-570"), "{report}");

    // Linux 5.10 has none of these.
    world.script(
        "LC_ALL=C sed 's/BPF_FUNC_loop/BPF_FUNC_xxxx/; s/task_pt_regs/task_xx_regs/g; s/__state/xxstate/g' \
            /sys/kernel/btf/vmlinux >btf
        mount --bind btf /sys/kernel/btf/vmlinux",
    );
    world.profctl(&["record", "--", "true"]).fails(1, &["too old", "upgrade to Linux 5.15"]);
    world.profctl(&["doctor"]).fails(1, &["see kernel"]);
}
