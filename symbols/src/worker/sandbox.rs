//! What a worker gives up before it reads the first byte of a foreign file.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The cap on the heap. Files that are mapped for reading do not count.
pub(super) const MEMORY_LIMIT: u64 = 2 << 30;

pub(super) fn enter(cpu_seconds: u64) -> io::Result<()> {
    lower(Resource::Core, 0, 0)?;
    lower(Resource::Fsize, 0, 0)?;
    // The soft limit's signal tells the parent why the worker ended.
    lower(Resource::Cpu, cpu_seconds, cpu_seconds + 1)?;
    #[cfg(target_os = "linux")]
    {
        lower(Resource::Data, MEMORY_LIMIT, MEMORY_LIMIT)?;
        linux::confine()?;
    }
    #[cfg(target_os = "macos")]
    {
        lower(Resource::Nproc, 0, 0)?;
        leave_root()?;
    }
    Ok(())
}

/// macOS has no public filter for system calls, so there a worker is only an unprivileged process.
#[cfg(target_os = "macos")]
#[expect(unsafe_code, reason = "rustix changes ids only on Linux")]
fn leave_root() -> io::Result<()> {
    const NOBODY: u32 = (-2_i32).cast_unsigned();
    if !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    // SAFETY: the one pointer is to one group id, which outlives the call.
    let has_left = unsafe {
        libc::setgroups(1, &NOBODY) == 0 && libc::setgid(NOBODY) == 0 && libc::setuid(NOBODY) == 0
    };
    if has_left { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn lower(resource: Resource, soft: u64, hard: u64) -> io::Result<()> {
    let before = getrlimit(resource);
    let least = |old: Option<u64>, new: u64| Some(old.map_or(new, |old| old.min(new)));
    Ok(setrlimit(
        resource,
        Rlimit { current: least(before.current, soft), maximum: least(before.maximum, hard) },
    )?)
}

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::BTreeMap;
    use std::io;

    use rustix::process::{self, DumpableBehavior, Signal};
    use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };

    /// Memory, the descriptors that it was given, and a way to end. Nothing here takes a path or a pid.
    const ALLOWED: [libc::c_long; 22] = [
        libc::SYS_brk,
        libc::SYS_mmap,
        libc::SYS_mremap,
        libc::SYS_munmap,
        libc::SYS_madvise,
        libc::SYS_read,
        libc::SYS_write,
        libc::SYS_recvfrom,
        libc::SYS_recvmsg,
        libc::SYS_sendto,
        libc::SYS_fstat,
        libc::SYS_close,
        libc::SYS_futex,
        libc::SYS_getrandom,
        libc::SYS_clock_gettime,
        libc::SYS_restart_syscall,
        libc::SYS_sigaltstack,
        libc::SYS_rt_sigaction,
        libc::SYS_rt_sigprocmask,
        libc::SYS_rt_sigreturn,
        libc::SYS_exit,
        libc::SYS_exit_group,
    ];

    pub(super) fn confine() -> io::Result<()> {
        // When memory runs out, the kernel should end a worker and not its parent.
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        close_inherited_files();
        let none = CapabilitySet::empty();
        set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )?;
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        seccompiler::apply_filter(&filter().map_err(io::Error::other)?).map_err(io::Error::other)
    }

    #[expect(unsafe_code, reason = "`close_range` has no safe wrapper")]
    fn close_inherited_files() {
        // SAFETY: this runs first in `main`, when nothing owns a descriptor beyond the standard three.
        unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0) };
    }

    fn filter() -> Result<BpfProgram, seccompiler::BackendError> {
        let mut rules: BTreeMap<_, _> =
            ALLOWED.into_iter().map(|call| (call, Vec::new())).collect();
        // Debug builds of the standard library check a descriptor before they close it.
        let get_flags = SeccompCondition::new(
            1,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::Eq,
            libc::F_GETFD as u64,
        )?;
        rules.insert(libc::SYS_fcntl, vec![SeccompRule::new(vec![get_flags])?]);
        let refuse = SeccompAction::Errno(libc::EPERM as u32);
        SeccompFilter::new(rules, refuse, SeccompAction::Allow, std::env::consts::ARCH.try_into()?)?
            .try_into()
    }
}
