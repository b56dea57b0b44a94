//! A virtual machine with one of Debian's kernels.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{World, built, skip};

/// Results leave through the second serial port, so that the console stays readable.
const INIT: &str = "#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
mount -t cgroup2 cgroup /sys/fs/cgroup
cd /out && sh -eux /script && touch succeeded
stty -F /dev/ttyS1 raw && tar cz . >/dev/ttyS1
poweroff -f
";

/// Its root file system holds busybox, `profd`, `profctl`, a warm `/cache` and `/module.ko`.
pub struct Guest<'a> {
    world: &'a World,
    kernel: PathBuf,
}

impl<'a> Guest<'a> {
    /// The tools that its world needs.
    pub const TOOLS: [&'static str; 5] = ["qemu-system-x86_64", "busybox", "cpio", "strip", "gcc"];

    /// `None`, with the reason printed, if that series of kernel is not installed.
    pub fn new(world: &'a World, series: &str) -> Option<Self> {
        let kernels = PathBuf::from(env::var_os("PROFD_TOOLS").unwrap_or_default()).join("kernels");
        let kernel = kernels.join(format!("vmlinuz-{series}"));
        if !kernel.exists() {
            return skip(&format!(
                "Linux {series} is not under $PROFD_TOOLS; `make test` installs it"
            ));
        }
        world.script(
            "mkdir -p root/{bin,dev,out,proc,run,sys,tmp} out; cp $(which busybox) root/bin",
        );
        fs::copy(kernels.join(format!("module-{series}.ko")), world.path("root/module.ko"))
            .unwrap();
        let guest = Self { world, kernel };
        for program in ["profd", "profctl"] {
            guest.install(&built(program));
            world.script(&format!("strip root/bin/{program}"));
        }
        Some(guest)
    }

    /// Puts a program in `/bin`, with the libraries that it needs.
    pub fn install(&self, program: &Path) {
        const COPY: &str =
            r#"cp "$0" root/bin; ldd "$0" | grep -o '/[^ ]*' | xargs -r cp --parents -t root"#;
        self.world.run("bash", &["-ec", COPY, program.to_str().unwrap()]).ok();
    }

    /// Boots, runs a shell script that has to succeed, and gives a copy of its working directory.
    pub fn run(self, script: &str) -> PathBuf {
        let Self { world, kernel } = self;
        fs::write(world.path("root/init"), INIT).unwrap();
        fs::write(world.path("root/script"), script).unwrap();
        // Under emulation, compiling unwind rules would take longer than samples wait for them.
        let profctl = built("profctl").display().to_string();
        world.script(&format!(
            "find root/bin root/lib* -type f | xargs '{profctl}' cache warm --cache-dir root/cache"
        ));
        world.script("chmod +x root/init; cd root; find . | cpio -o -H newc --quiet >../initrd");
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.args(
            "-accel tcg -cpu max -smp 2 -m 1024 -nic none -display none -no-reboot".split(' '),
        );
        qemu.args("-serial file:console -serial file:out.tar.gz -initrd initrd".split(' '));
        qemu.args(["-append", "console=ttyS0 quiet panic=-1 no_timer_check", "-kernel"])
            .arg(kernel);
        world.spawn(&mut qemu).finish().ok();
        world.run("tar", &["xzf", "out.tar.gz", "-C", "out"]);
        let console = fs::read(world.path("console")).unwrap();
        println!("{}", String::from_utf8_lossy(&console));
        assert!(world.path("out/succeeded").exists(), "the guest's script failed");
        world.path("out")
    }
}
