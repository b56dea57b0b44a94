//! Opens a process's files in its own mount namespace: its `/tmp` for its perf map, and source maps.

use std::{
    fs::File,
    io,
    os::fd::OwnedFd,
    path::Path,
    time::{Duration, SystemTime},
};

use rustix::{
    fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags},
    io::Errno,
    time::{ClockId, clock_gettime},
};

use super::{
    live_thread,
    pin::{self, PIN},
    process, root_of_thread,
};
use crate::sampler::{Pid, PinnedFile, ProcessTmp};

/// No link leads out of the process's root.
const CONFINED: ResolveFlags = ResolveFlags::IN_ROOT.union(ResolveFlags::NO_MAGICLINKS);

pub(super) fn process_tmp(pid: Pid) -> Option<ProcessTmp> {
    let root = root_of_thread(live_thread(pid)?)?;
    let process = process(pid)?;
    let (status, start_ticks) = (process.status().ok()?, process.stat().ok()?.starttime);
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
    let start = Duration::from_millis(start_ticks * 1000 / procfs::ticks_per_second());
    // Mounts come apart with their namespace, so after an exit the root no longer leads to `/tmp`.
    let tmp = std::iter::repeat_with(|| open_tmp(&root, ResolveFlags::CACHED))
        .take(3)
        .find_map(Result::ok);
    let inner = status.nspid.and_then(|levels| levels.last().copied());
    Some(ProcessTmp {
        pid: inner.map_or(Some(pid), |inner| inner.try_into().ok())?,
        users: [status.ruid, status.euid, status.fuid],
        started: SystemTime::now() - uptime.saturating_sub(start),
        start_ticks,
        pin: if tmp.is_some() { pin_in } else { pin_under_root },
        directory: tmp.unwrap_or(root),
    })
}

pub(super) fn open_file(pid: Pid, path: &Path) -> Option<File> {
    let thread = live_thread(pid)?;
    let root = root_of_thread(thread)?;
    let path = if path.is_relative() { &process(thread)?.cwd().ok()?.join(path) } else { path };
    let descriptor = rustix::fs::openat2(&root, path, PIN, Mode::empty(), CONFINED).ok()?;
    let stat =
        rustix::fs::statx(&descriptor, "", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS).ok()?;
    let mode = stat.stx_mode.into();
    let may_read = Mode::from_raw_mode(mode).contains(Mode::ROTH)
        || process(pid)?.status().is_ok_and(|status| status.fuid == stat.stx_uid);
    (may_read && FileType::from_raw_mode(mode) == FileType::RegularFile).then_some(())?;
    let pinned = pin::pinned(descriptor, &stat);
    (pinned.reopen)(&pinned).ok()
}

fn open_tmp(root: &OwnedFd, how: ResolveFlags) -> rustix::io::Result<OwnedFd> {
    rustix::fs::openat2(root, "tmp", PIN | OFlags::DIRECTORY, Mode::empty(), CONFINED | how)
}

fn pin_under_root(root: &OwnedFd, name: &str) -> io::Result<PinnedFile> {
    pin_in(&open_tmp(root, ResolveFlags::empty())?, name)
}

fn pin_in(tmp: &OwnedFd, name: &str) -> io::Result<PinnedFile> {
    // In a user namespace, anyone can mount a file that they cannot read over one of their own.
    let (flags, how) = (PIN | OFlags::NOFOLLOW, CONFINED | ResolveFlags::NO_XDEV);
    let descriptor = match rustix::fs::openat2(tmp, name, flags, Mode::empty(), how) {
        Err(Errno::XDEV) => return Err(io::Error::other("it is a mount point")),
        opened => opened?,
    };
    let stat = rustix::fs::statx(&descriptor, "", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS)?;
    match FileType::from_raw_mode(stat.stx_mode.into()) {
        FileType::RegularFile => Ok(pin::pinned(descriptor, &stat)),
        FileType::Symlink => Err(io::Error::other("it is a symbolic link")),
        _ => Err(io::Error::other("it is no regular file")),
    }
}
