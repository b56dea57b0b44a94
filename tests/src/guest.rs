//! A virtual machine with one of Debian's kernels.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use crate::{World, built, emulator, if_installed, skip};

const INIT: &str = "#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
mount -t cgroup2 cgroup /sys/fs/cgroup
cd /out && sh -eux /script && touch succeeded
";

/// What differs between the emulated machines.
struct Board {
    qemu: &'static str,
    options: &'static str,
    console: &'static str,
    /// How the guest sends its results, and how the host then unpacks them.
    send: &'static str,
    receive: &'static str,
}

/// Results leave through the second serial port, so that the console stays readable.
const X86_64: Board = Board {
    qemu: "qemu-system-x86_64",
    options: "-cpu max -serial file:console -serial file:out.tar.gz",
    console: "ttyS0",
    send: "stty -F /dev/ttyS1 raw && tar cz . >/dev/ttyS1",
    receive: "tar xzf out.tar.gz -C out",
};

/// It has one serial port. qemu's own way to sign pointers is far quicker than Arm's.
const ARM64: Board = Board {
    qemu: "qemu-system-aarch64",
    options: "-machine virt -cpu max,pauth-impdef=on,sve=off,sme=off -serial file:serial",
    console: "ttyAMA0",
    send: "dmesg -n 1; echo; tar cz . | base64 | sed s/^/@/; stty sane",
    receive: "grep -av ^@ serial >console; grep -a ^@ serial | base64 -di | tar xz -C out",
};

/// Its root file system holds busybox, `profd`, `profctl`, a warm `/cache`, and on x86-64 `/module.ko`.
pub struct Guest<'a> {
    world: &'a World,
    kernel: PathBuf,
    board: Board,
    qemu_options: &'a str,
    kernel_parameters: &'a str,
}

impl<'a> Guest<'a> {
    /// The tools that its world needs.
    pub const TOOLS: [&'static str; 5] = ["qemu-system-x86_64", "busybox", "cpio", "strip", "gcc"];

    /// `None`, with the reason printed, if that series of kernel is not installed.
    pub fn new(world: &'a World, series: &str) -> Option<Self> {
        let kernel = if_installed(&format!("kernels/vmlinuz-{series}"))?;
        world.script(
            "mkdir -p root/{bin,dev,out,proc,run,sys,tmp} out; cp $(which busybox) root/bin",
        );
        fs::copy(
            kernel.with_file_name(format!("module-{series}.ko")),
            world.path("root/module.ko"),
        )
        .unwrap();
        let guest = Self { world, kernel, board: X86_64, qemu_options: "", kernel_parameters: "" };
        for program in ["profd", "profctl"] {
            guest.install(&built(program));
            world.script(&format!("strip root/bin/{program}"));
        }
        Some(guest)
    }

    /// The same for arm64, with glibc. Programs for it are built into `root/bin`.
    pub fn arm64(world: &'a World, series: &str) -> Option<Self> {
        let tools = PathBuf::from(env::var_os("PROFD_TOOLS").unwrap_or_default()).join("arm64");
        let kernel = tools.join(format!("kernels/vmlinuz-{series}"));
        let programs = built("profd").with_file_name("../aarch64-unknown-linux-gnu/release");
        if !kernel.exists() || !programs.join("profd").exists() {
            return skip("the arm64 kernels or programs are missing; `make guests` provides them");
        }
        let (tools, programs) = (tools.display(), programs.display());
        world.script(&format!(
            "mkdir -p root/{{bin,dev,lib,out,proc,run,sys,tmp}} out; cp '{tools}/bin/busybox' root/bin
            cp /usr/aarch64-linux-gnu/lib/{{ld-linux-aarch64.so.1,lib{{c,m}}.so.6,libgcc_s.so.1}} root/lib
            for it in profd profctl; do aarch64-linux-gnu-strip '{programs}'/$it -o root/bin/$it; done"
        ));
        Some(Self { world, kernel, board: ARM64, qemu_options: "", kernel_parameters: "" })
    }

    /// Both come after the usual ones, and so override them: `-smp 16`, say.
    #[must_use]
    pub fn with_options(self, qemu_options: &'a str, kernel_parameters: &'a str) -> Self {
        Self { qemu_options, kernel_parameters, ..self }
    }

    /// Puts a program in `/bin`, with the libraries that it needs.
    pub fn install(&self, program: &Path) {
        const COPY: &str =
            r#"cp "$0" root/bin; ldd "$0" | grep -o '/[^ ]*' | xargs -r cp --parents -t root"#;
        self.world.run("bash", &["-ec", COPY, program.to_str().unwrap()]).ok();
    }

    /// Boots, runs a shell script that has to succeed, and gives a copy of its working directory.
    pub fn run(self, script: &str) -> PathBuf {
        let Self { world, kernel, board, qemu_options, kernel_parameters } = self;
        fs::write(world.path("root/init"), format!("{INIT}{}\npoweroff -f\n", board.send)).unwrap();
        fs::write(world.path("root/script"), script).unwrap();
        // Under emulation, compiling unwind rules would take longer than samples wait for them.
        let profctl = built("profctl").display().to_string();
        world.script(&format!(
            "find root/bin root/lib* -type f | grep -E '/bin/|[.]so' | xargs '{profctl}' cache warm --cache-dir root/cache"
        ));
        world.script("chmod +x root/init; cd root; find . | cpio -o -H newc --quiet >../initrd");
        let mut qemu = emulator::command(board.qemu);
        let parameters =
            format!("console={} quiet panic=-1 no_timer_check {kernel_parameters}", board.console);
        qemu.args(board.options.split(' ')).args(["-initrd", "initrd", "-append", &parameters]);
        qemu.args(qemu_options.split_whitespace());
        let ended = emulator::run(world, qemu.arg("-kernel").arg(kernel));
        world.run("sh", &["-c", board.receive]);
        emulator::assert_succeeded(world, &ended, &["console"]);
        world.path("out")
    }
}
