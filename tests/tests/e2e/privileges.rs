//! What the daemon may do, who may ask it, and what it keeps to itself.

use std::{fs, process::Command};

use profd_tests::{Daemon, World, assert_whole, built, count, has_frame};
use rustix::thread::CapabilitySet;

use crate::{
    memory::{assert_sizes, record},
    off_cpu::{assert_adds_up, record_wall},
};

const AS_NOBODY: [&str; 2] = ["--reuid=65534", "--regid=65534"];
const NEEDED: &str = "+bpf,+perfmon,+sys_ptrace,+dac_read_search,+checkpoint_restore,+syslog";

/// The values of a field of `/proc/PID/status`, for each thread.
fn of_each_thread(daemon: &Daemon, field: &str) -> Vec<u64> {
    let threads = fs::read_dir(format!("/proc/{}/task", daemon.process.id())).unwrap();
    let statuses =
        threads.filter_map(|thread| fs::read_to_string(thread.unwrap().path().join("status")).ok());
    let value = |status: String| {
        let text = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        u64::from_str_radix(text.trim(), 16).unwrap()
    };
    statuses.map(value).collect()
}

fn kernel_demands_admin() -> bool {
    let level = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    level.trim().parse::<i32>().unwrap() > 2
}

#[test]
fn every_thread_of_a_root_daemon_has_given_up_what_it_does_not_need() {
    let Some(world) = World::new(&[]) else { return };
    let daemon = world.daemon(&[]);
    let mut unneeded = CapabilitySet::SYS_MODULE | CapabilitySet::SETUID | CapabilitySet::NET_ADMIN;
    unneeded.set(CapabilitySet::SYS_ADMIN, !kernel_demands_admin());
    let permitted = of_each_thread(&daemon, "CapPrm:");
    assert!(permitted.len() >= 3);
    assert!(permitted.iter().all(|held| held & unneeded.bits() == 0), "{permitted:x?}");
    assert!(of_each_thread(&daemon, "NoNewPrivs:").iter().all(|&flag| flag == 1));
    let limits = fs::read_to_string(format!("/proc/{}/limits", daemon.process.id())).unwrap();
    let core = limits.lines().find_map(|line| line.strip_prefix("Max core file size")).unwrap();
    assert!(core.split_whitespace().take(2).all(|bytes| ["0", "1"].contains(&bytes)), "{core}");
}

#[test]
fn it_profiles_other_users_without_being_root() {
    let Some(world) = World::new(&["gcc", "setpriv"]) else { return };
    world.gcc("life.c", "life", &[]);
    fs::copy(built("profd"), world.path("profd")).unwrap();
    world.script("install -d -o 65534 state cache /run/profd; install -d -m 700 private");
    let granted = format!("{NEEDED}{}", if kernel_demands_admin() { ",+sys_admin" } else { "" });
    let mut command = Command::new("setpriv");
    command.args(AS_NOBODY).args(["--clear-groups", "--inh-caps", &granted]);
    let daemon = world.daemon_from(command.args(["--ambient-caps", &granted, "./profd"]));

    let run = world.script(
        "install -m 700 life private/life; exec 3<private/life; rm private/life
        /proc/self/fd/3 enters_kernel",
    );
    let profile = daemon.profile(&["--where", "exe=~.*private/life.*"]);
    assert_whole(&profile, "_start;*;main;enters_kernel", run.time_in("enters_kernel"));
    assert!(count(&profile, |it| has_frame(it, "do_syscall_64")) > 0);
    world.gcc("waits.c", "waits", &["-pthread"]);
    let (profile, run) = record_wall(&world, "rests");
    assert_adds_up(&profile, &run, "_start;*;main;rests");
    world.gcc("memory/known.c", "known", &["-fno-builtin"]);
    assert_sizes(&record(&world, "heap", "./known blocks"), &[("large", 100.0)]);
    assert!(of_each_thread(&daemon, "CapAmb:").iter().all(|&held| held == 0));
}

#[test]
fn the_socket_is_open_to_the_group_alone() {
    let Some(world) = World::new(&["setpriv"]) else { return };
    world.script("echo profd:x:4242: >group; mount --bind group /etc/group");
    fs::copy(built("profctl"), world.path("profctl")).unwrap();
    let _daemon = world.daemon(&[]);
    let status =
        |groups| world.run("setpriv", &[&AS_NOBODY[..], &[groups, "./profctl", "status"]].concat());
    status("--groups=4242").ok();
    status("--groups=4243").fails(1, &["permission denied", "group profd"]);
}

#[test]
fn without_that_group_no_other_gets_the_socket() {
    let Some(world) = World::new(&["setpriv"]) else { return };
    world.script("echo root:x:0: >group; mount --bind group /etc/group");
    fs::copy(built("profctl"), world.path("profctl")).unwrap();
    let _daemon = world.daemon(&[]);
    let in_its_group = [&AS_NOBODY[..], &["--groups=0", "./profctl", "status"]].concat();
    world.run("setpriv", &in_its_group).fails(1, &["permission denied"]);
}

#[test]
fn command_lines_environments_and_stack_contents_are_neither_stored_nor_served() {
    let Some(world) = World::new(&["gcc", "sqlite3", "zstd"]) else { return };
    world.gcc("work.c", "work", &["-DNAME=public_name", "-DHOLDS=\"TOKEN\""]);
    let daemon = world.daemon(&["--copy-stacks"]);
    // The variable is also in the frame that every sample copies.
    world.script("TOKEN=hunter2-variable ./work 300 true hunter2-argument");
    daemon.profile(&[]);
    world.script("gunzip <query.pb.gz >served");
    fs::write(world.path("status"), daemon.status().to_string()).unwrap();
    fs::write(world.path("log"), daemon.stop().ok().stderr).unwrap();
    world.script(
        "sqlite3 state/history.db \"select writefile('chunk' || id, chunk) from additions\"
        cat chunk* | zstd -d >stored",
    );
    let files_with = |text| {
        let places = ["served", "stored", "status", "log", "state", "cache"];
        world.run("grep", &[&["-rl", text][..], &places].concat()).stdout
    };
    assert!(files_with("public_name").starts_with("served\nstored\n"));
    assert_eq!(files_with("hunter2"), "");
}
