//! What all virtual machines share.

use std::{fmt::Write, fs, process::Command, time::Duration};

use crate::{Finished, World};

/// The CPUs take turns on one thread. With a thread each, qemu before 8.1 can go on running code
/// that another CPU has patched, as attaching to a tracepoint does, and the kernel then panics.
const OPTIONS: &str = "-accel tcg,thread=single -smp 2 -m 1024 -nic none -display none -no-reboot";
/// The longest script takes about 5 minutes with a core to itself, and twice that on a busy machine.
const PATIENCE: Duration = Duration::from_mins(20);
const LAST_LINES: usize = 30;

/// A machine with two CPUs and no network.
pub(crate) fn command(qemu: &str) -> Command {
    let mut command = Command::new("timeout");
    command.args([&PATIENCE.as_secs().to_string(), qemu]).args(OPTIONS.split(' '));
    command
}

/// `timeout` ends it before the test gives up, so that the console shows where the guest was.
pub(crate) fn run(world: &World, qemu: &mut Command) -> Finished {
    world.spawn(qemu).finish_within(PATIENCE + Duration::from_mins(1))
}

/// Checks that the guest's script got to its end, and the machine shut down. If not, the last
/// lines of `logs` come first, since a long report gets cut.
pub(crate) fn assert_succeeded(world: &World, qemu: &Finished, logs: &[&str]) {
    if qemu.status.success() && world.path("out/succeeded").exists() {
        return;
    }
    let (mut endings, mut wholes) = (String::new(), String::new());
    for name in logs {
        let bytes = fs::read(world.path(name)).unwrap_or_default();
        let log = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> = log.lines().collect();
        let last = lines[lines.len().saturating_sub(LAST_LINES / logs.len())..].join("\n");
        writeln!(endings, "The end of {name}:\n{last}").unwrap();
        writeln!(wholes, "All of {name}:\n{log}").unwrap();
    }
    panic!(
        "the guest failed, and qemu ended with {}\n{}{endings}{wholes}",
        qemu.status, qemu.stderr
    );
}
