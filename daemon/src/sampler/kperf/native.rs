//! [`Xnu`] on a Mac. This is the only part of the backend that Linux cannot run.

#![expect(unsafe_code, reason = "these are the system calls")]

use std::{
    ffi::{CStr, c_int, c_void},
    io,
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::PathBuf,
    process::{Command, Stdio},
    ptr::null_mut,
};

use super::{
    guardian,
    xnu::{Kdebug, Operand, Timebase, USAGE_BYTES, Uuid, Xnu},
};
use crate::sampler::Pid;

const GUARDIAN_ARGUMENT: &str = "--ktrace-guardian";
const RUSAGE_INFO_V5: c_int = 5;

// libSystem exports these. The last two are declared only in dyld's `dyld_priv.h`.
unsafe extern "C" {
    safe fn mach_absolute_time() -> u64;
    safe fn mach_timebase_info(fraction: &mut [u32; 2]) -> c_int;
    safe fn _dyld_get_shared_cache_uuid(uuid: &mut Uuid) -> bool;
    safe fn _dyld_get_shared_cache_range(length: &mut usize) -> *const c_void;
}

pub(super) struct Native;

/// Returns at once, unless this process was started as the guardian.
pub(crate) fn run_guardian_if_asked() {
    if std::env::args_os().nth(1).is_some_and(|argument| argument == GUARDIAN_ARGUMENT) {
        // `killall` reaches both processes, and this one has to be the last.
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
            // SAFETY: ignoring a signal installs no handler.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        guardian::guard(&Native, io::stdin());
        std::process::exit(0);
    }
}

fn check(result: c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

impl Xnu for Native {
    fn read_setting(&self, name: &CStr, value: &mut [u8]) -> io::Result<usize> {
        let (old, mut length) = (value.as_mut_ptr().cast(), value.len());
        // SAFETY: `name` ends in a NUL, and the kernel writes at most `length` bytes to `old`.
        check(unsafe { libc::sysctlbyname(name.as_ptr(), old, &raw mut length, null_mut(), 0) })?;
        Ok(length)
    }

    fn write_setting(&self, name: &CStr, value: &[u8]) -> io::Result<()> {
        let new = value.as_ptr().cast_mut().cast();
        // SAFETY: `name` ends in a NUL, and the kernel only reads from `new`.
        check(unsafe {
            libc::sysctlbyname(name.as_ptr(), null_mut(), null_mut(), new, value.len())
        })
    }

    fn kdebug(&self, operation: Kdebug, operand: Operand<'_>) -> io::Result<usize> {
        let (value, buffer, mut length) = match operand {
            Operand::None => (0, null_mut(), 0),
            Operand::Value(value) => (value, null_mut(), 0),
            Operand::Buffer(buffer) => (0, buffer.as_mut_ptr().cast(), buffer.len()),
            Operand::Milliseconds(time) => (0, null_mut(), time),
        };
        let mut name = [libc::CTL_KERN, libc::KERN_KDEBUG, operation as c_int, value];
        // SAFETY: `name` has four parts, and `buffer` is null or holds `length` bytes.
        check(unsafe {
            libc::sysctl(name.as_mut_ptr(), 4, buffer, &raw mut length, null_mut(), 0)
        })?;
        Ok(length)
    }

    fn process_info(
        &self,
        pid: Pid,
        flavor: i32,
        argument: u64,
        info: &mut [u8],
    ) -> io::Result<usize> {
        let (buffer, size) = (info.as_mut_ptr().cast(), info.len().try_into().unwrap_or(0));
        // SAFETY: the kernel writes at most `size` bytes to `buffer`.
        let filled =
            unsafe { libc::proc_pidinfo(pid.cast_signed(), flavor, argument, buffer, size) };
        filled.try_into().ok().filter(|&filled| filled > 0).ok_or_else(io::Error::last_os_error)
    }

    fn process_usage(&self, pid: Pid, usage: &mut [u8; USAGE_BYTES]) -> io::Result<()> {
        let buffer = usage.as_mut_ptr().cast();
        // SAFETY: `buffer` has the size of this version, and the kernel's copy needs no alignment.
        check(unsafe { libc::proc_pid_rusage(pid.cast_signed(), RUSAGE_INFO_V5, buffer) })
    }

    fn ticks(&self) -> u64 {
        mach_absolute_time()
    }

    fn timebase(&self) -> Timebase {
        let mut fraction = [1, 1];
        mach_timebase_info(&mut fraction);
        Timebase { numerator: fraction[0], denominator: fraction[1] }
    }

    fn shared_cache(&self) -> Option<(Uuid, u64)> {
        let (mut uuid, address) = (Uuid::default(), _dyld_get_shared_cache_range(&mut 0));
        (!address.is_null() && _dyld_get_shared_cache_uuid(&mut uuid))
            .then_some((uuid, address as u64))
    }

    fn shared_cache_directories(&self) -> Vec<PathBuf> {
        // Since macOS 13, and before.
        ["/System/Volumes/Preboot/Cryptexes/OS/System/Library/dyld", "/System/Library/dyld"]
            .map(PathBuf::from)
            .into()
    }

    fn start_guardian(&self, socket: UnixStream) -> io::Result<()> {
        let mut guardian = Command::new(std::env::current_exe()?);
        guardian.arg0("profd-guardian").arg(GUARDIAN_ARGUMENT).env_clear();
        guardian.stdin(OwnedFd::from(socket)).stdout(Stdio::null()).stderr(Stdio::null());
        // Out of the group that Ctrl-C and launchd end.
        guardian.process_group(0).spawn().map(drop)
    }
}
