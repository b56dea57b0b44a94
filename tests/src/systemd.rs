//! A virtual machine in which systemd runs on one of Debian's kernels.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{World, emulator, if_installed, project_path};

/// Its disk holds a small Debian with dpkg and rpm, and nothing of profd but a warm cache.
pub struct SystemdGuest<'a> {
    world: &'a World,
    kernel: PathBuf,
}

impl<'a> SystemdGuest<'a> {
    /// The tools that its world needs.
    pub const TOOLS: [&'static str; 6] =
        ["qemu-system-x86_64", "systemctl", "dpkg-query", "rpm", "mkfs.ext4", "debugfs"];

    /// `None`, with the reason printed, if that series of kernel is not installed.
    pub fn new(world: &'a World, series: &str) -> Option<Self> {
        let kernel = if_installed(&format!("kernels/vmlinuz-{series}"))?;
        world.run(project_path("scripts/make-systemd-root"), &["root"]).ok();
        Some(Self { world, kernel })
    }

    /// Where a path of the guest is, until it boots.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.world.path("root").join(path)
    }

    /// Boots, runs a bash script that has to succeed, and gives a copy of its working directory.
    pub fn run(self, script: &str) -> PathBuf {
        let Self { world, kernel } = self;
        fs::write(world.path("root/script"), script).unwrap();
        world.script("mkfs.ext4 -q -O ^has_journal -d root disk 2G && rm -r root");
        let mut qemu = emulator::command("qemu-system-x86_64");
        qemu.args(["-cpu", "max"]);
        // NVMe is the one kind of disk that these kernels have built in.
        qemu.args(["-drive", "file=disk,format=raw,cache=unsafe,if=none,id=disk"]);
        qemu.args(["-device", "nvme,drive=disk,serial=disk", "-serial", "file:console"]);
        qemu.arg("-kernel").arg(kernel).arg("-append").arg(
            "console=ttyS0 quiet panic=-1 no_timer_check root=/dev/nvme0n1 rootwait rw \
             init=/lib/systemd/systemd systemd.unit=script.service",
        );
        let ended = emulator::run(world, &mut qemu);
        world.run("debugfs", &["-R", "rdump /out .", "disk"]).ok();
        emulator::assert_succeeded(world, &ended, &["console", "out/journal", "out/log"]);
        world.path("out")
    }
}
