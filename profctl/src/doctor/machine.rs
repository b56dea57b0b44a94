//! What the kernel and this process's rights mean for sampling.

use std::{fs, path::Path};

use profd::KernelSupport;

use super::Check;

const CAP_SYS_PTRACE: u32 = 19;
const CAP_SYS_ADMIN: u32 = 21;
const CAP_SYSLOG: u32 = 34;
const CAP_PERFMON: u32 = 38;
const CAP_BPF: u32 = 39;
const BTF: &str = "sys/kernel/btf/vmlinux";
/// Below this `perf_event_max_sample_rate`, a kernel may throttle the rate at which commands are recorded.
const AMPLE_SAMPLE_RATE: i32 = 1250;
/// The kernel gives the first namespace of each kind a fixed number.
const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";
const FIRST_USER_NAMESPACE: &str = "user:[4026531837]";

/// Goes by the `proc` and `sys` file systems under `root`.
pub(super) fn examine(root: &Path) -> Vec<Check> {
    let machine = Machine(root);
    if machine.read("proc/self/status").is_empty() {
        return vec![Check::failed("proc", "/proc is not mounted", "mount -t proc proc /proc")];
    }
    vec![
        machine.kernel(),
        machine.btf(),
        machine.privileges(),
        machine.perf_events(),
        machine.lockdown(),
        machine.kernel_names(),
        machine.processes(),
    ]
}

struct Machine<'a>(&'a Path);

impl Machine<'_> {
    fn read(&self, path: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.0.join(path)).unwrap_or_default()).trim().to_owned()
    }

    fn setting(&self, name: &str) -> Option<i32> {
        self.read(&format!("proc/sys/kernel/{name}")).parse().ok()
    }

    fn holds(&self, capability: u32) -> bool {
        let status = self.read("proc/self/status");
        let mask = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
        mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
            .is_some_and(|mask| mask >> capability & 1 == 1)
    }

    fn is_nested(&self, kind: &str, first: &str) -> bool {
        fs::read_link(self.0.join("proc/self/ns").join(kind)).is_ok_and(|link| link != *first)
    }

    fn kernel(&self) -> Check {
        let release = self.read("proc/sys/kernel/osrelease");
        match fs::read(self.0.join(BTF)).map(|btf| KernelSupport::from_btf(&btf)) {
            Ok(KernelSupport::TooOld) => Check::failed(
                "kernel",
                format!("Linux {release} lacks the eBPF features of 5.15"),
                "upgrade to Linux 5.15 or later",
            ),
            Ok(KernelSupport::CopiesStacks) => Check::warned(
                "kernel",
                format!(
                    "Linux {release} lacks bpf_loop, so stacks cost more and Python's frames are not read"
                ),
                "upgrade to Linux 6.1.36 or later",
            ),
            // Without BTF, the next check fails.
            Ok(KernelSupport::Full) | Err(_) => Check::passed("kernel", format!("Linux {release}")),
        }
    }

    fn btf(&self) -> Check {
        if self.0.join(BTF).exists() {
            Check::passed("BTF", "the kernel describes its types")
        } else {
            Check::failed(
                "BTF",
                "/sys/kernel/btf/vmlinux is missing",
                "use a kernel built with CONFIG_DEBUG_INFO_BTF=y; in a container, mount /sys",
            )
        }
    }

    fn privileges(&self) -> Check {
        const NAME: &str = "privileges";
        if self.is_nested("user", FIRST_USER_NAMESPACE) {
            let fix = "run it on the host, or in a privileged container that is not rootless";
            Check::failed(NAME, "eBPF cannot be loaded from a user namespace", fix)
        } else if !(self.holds(CAP_SYS_ADMIN) || self.holds(CAP_BPF) && self.holds(CAP_PERFMON)) {
            let finding = "sampling needs root, or CAP_BPF and CAP_PERFMON";
            Check::failed(NAME, finding, "run it with sudo; a container needs to be privileged")
        } else if !self.holds(CAP_SYS_PTRACE) {
            let finding = "other users' processes cannot be read, and get no names";
            Check::warned(NAME, finding, "add CAP_SYS_PTRACE")
        } else {
            Check::passed(NAME, "this process may load eBPF and read other processes")
        }
    }

    fn perf_events(&self) -> Check {
        const NAME: &str = "perf events";
        match self.setting("perf_event_paranoid") {
            None => Check::failed(
                NAME,
                "the kernel has none",
                "use one built with CONFIG_PERF_EVENTS=y",
            ),
            Some(level @ 3..) if !self.holds(CAP_SYS_ADMIN) => Check::failed(
                NAME,
                format!("kernel.perf_event_paranoid is {level}, which takes CAP_SYS_ADMIN"),
                "run it with sudo, or: sysctl kernel.perf_event_paranoid=2",
            ),
            Some(_)
                if let Some(rate @ ..AMPLE_SAMPLE_RATE) =
                    self.setting("perf_event_max_sample_rate") =>
            {
                Check::warned(
                    NAME,
                    format!(
                        "kernel.perf_event_max_sample_rate is {rate}, so recordings get fewer samples than they ask for"
                    ),
                    "sysctl kernel.perf_event_max_sample_rate=100000",
                )
            }
            Some(level) => Check::passed(NAME, format!("kernel.perf_event_paranoid is {level}")),
        }
    }

    fn lockdown(&self) -> Check {
        if self.read("sys/kernel/security/lockdown").contains("[confidentiality]") {
            let finding = "the kernel is locked down, so eBPF may not read its memory";
            Check::failed("lockdown", finding, "boot with lockdown=integrity")
        } else {
            Check::passed("lockdown", "no lockdown keeps eBPF from reading the kernel")
        }
    }

    fn kernel_names(&self) -> Check {
        const NAME: &str = "kernel names";
        const HIDDEN: &str = "kernel addresses are hidden, so kernel stacks become one frame";
        let restriction = self.setting("kptr_restrict").unwrap_or(0);
        let is_open =
            restriction == 0 && self.setting("perf_event_paranoid").is_some_and(|it| it <= 1);
        if restriction >= 2 {
            Check::warned(NAME, HIDDEN, "sysctl kernel.kptr_restrict=1")
        } else if !is_open && !self.holds(CAP_SYSLOG) {
            Check::warned(NAME, HIDDEN, "run it with sudo, or add CAP_SYSLOG")
        } else {
            Check::passed(NAME, "kernel functions can be named")
        }
    }

    fn processes(&self) -> Check {
        if self.is_nested("pid", FIRST_PID_NAMESPACE) {
            let finding = "only the processes of this PID namespace are profiled";
            Check::warned("processes", finding, "start the container with --pid=host")
        } else {
            Check::passed("processes", "all of the machine's are in sight")
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// The fixes for a healthy machine once one file has other contents, or none.
    fn fixes(changes: &[(&str, &str)]) -> String {
        let healthy = [
            ("proc/self/status", "Name:\tx\nCapEff:\t000001ffffffffff\n"),
            ("proc/self/ns/pid", FIRST_PID_NAMESPACE),
            ("proc/self/ns/user", FIRST_USER_NAMESPACE),
            ("proc/sys/kernel/osrelease", "5.14.0-570.12.1.el9_6.x86_64\n"),
            ("proc/sys/kernel/perf_event_paranoid", "3\n"),
            ("proc/sys/kernel/kptr_restrict", "1\n"),
            ("proc/sys/kernel/perf_event_max_sample_rate", "100000\n"),
            (BTF, "\0BPF_FUNC_task_pt_regs\0BPF_FUNC_loop\0"),
            ("sys/kernel/security/lockdown", "none [integrity] confidentiality\n"),
        ];
        let root = tempfile::tempdir().unwrap();
        for (name, usual) in healthy {
            let contents = changes.iter().find(|it| it.0 == name).map_or(usual, |it| it.1);
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            match contents {
                "" => {}
                _ if name.contains("/ns/") => symlink(contents, path).unwrap(),
                _ => fs::write(path, contents).unwrap(),
            }
        }
        examine(root.path())
            .into_iter()
            .filter_map(|check| check.fix)
            .collect::<Vec<_>>()
            .join("\n")
    }

    #[test]
    fn each_obstacle_has_its_fix() {
        assert_eq!(fixes(&[]), "");
        for (file, contents, fix) in [
            ("proc/self/status", "", "mount -t proc"),
            ("proc/self/status", "CapEff:\t0000000000000000", "run it with sudo; a container"),
            ("proc/self/status", "CapEff:\t000000c400080000", "perf_event_paranoid=2"),
            ("proc/self/status", "CapEff:\t0000000400200000", "add CAP_SYS_PTRACE"),
            ("proc/self/status", "CapEff:\t0000000000280000", "add CAP_SYSLOG"),
            ("proc/self/ns/pid", "pid:[4026532201]", "--pid=host"),
            ("proc/self/ns/user", "user:[4026532202]", "not rootless"),
            (BTF, "\0BPF_FUNC_ringbuf_output\0", "upgrade to Linux 5.15"),
            (BTF, "\0BPF_FUNC_task_pt_regs\0", "upgrade to Linux 6.1"),
            ("proc/sys/kernel/perf_event_max_sample_rate", "1", "max_sample_rate=100000"),
            ("proc/sys/kernel/perf_event_paranoid", "", "CONFIG_PERF_EVENTS"),
            ("proc/sys/kernel/kptr_restrict", "2", "kptr_restrict=1"),
            ("sys/kernel/btf/vmlinux", "", "CONFIG_DEBUG_INFO_BTF"),
            (
                "sys/kernel/security/lockdown",
                "none integrity [confidentiality]",
                "lockdown=integrity",
            ),
        ] {
            let found = fixes(&[(file, contents)]);
            assert!(found.contains(fix), "{file} as {contents:?} gave {found:?}");
        }
    }
}
