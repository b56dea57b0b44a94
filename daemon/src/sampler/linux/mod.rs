//! Running processes, as `/proc` shows them.

mod cgroup;
mod cgroup_v1;
mod maps;
mod mounts;
mod overlay;
mod pin;
mod process_tmp;

use std::{
    collections::BTreeMap,
    fs,
    io::{BufRead, BufReader},
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use procfs::process::{Process, StatFlags};
use rustix::{
    fs::{Mode, OFlags},
    time::{ClockId, clock_gettime},
};

use self::cgroup::Cgroups;
pub(super) use self::{cgroup_v1::v1_hierarchies, maps::code_mapping, pin::cached_version};
use super::{
    FileMapping, FileOpener, FileVersion, Life, MappingFinder, MemoryOpener, Pid, PinError,
    PinnedFile, ProcessTmp, RemoteMount, Snapshot, System, Usage,
};

pub(super) struct Linux {
    pid_namespace: u32,
    cgroups: Cgroups,
}

impl Linux {
    pub(super) fn open() -> Result<Self> {
        const REMOUNT: &str =
            "/proc is not that of this PID namespace: mount it, as `unshare --mount-proc` does";
        let status = Process::myself().and_then(|daemon| daemon.status()).context(REMOUNT)?;
        ensure!(status.nspid.is_none_or(|levels| levels.len() == 1), REMOUNT);
        // eBPF and perf stamp events with the host's clock, whatever the namespace.
        let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let monotonic = offsets.lines().find_map(|line| line.strip_prefix("monotonic"));
        ensure!(
            monotonic.is_none_or(|offset| offset.split_whitespace().all(|part| part == "0")),
            "this time namespace shifts the monotonic clock; run it in the host's time namespace"
        );
        let pid_namespace = fs::metadata("/proc/self/ns/pid")?.ino().try_into()?;
        Ok(Self { pid_namespace, cgroups: Cgroups::new() })
    }

    pub(super) fn pid_namespace(&self) -> u32 {
        self.pid_namespace
    }
}

/// The kernel memory of the daemon's eBPF maps and programs.
pub(super) fn locked_bytes() -> u64 {
    let locked = |entry: fs::DirEntry| {
        let info = fs::read_to_string(entry.path()).ok()?;
        let line = |name: &str| info.lines().find(|line| line.starts_with(name));
        let bytes = line("memlock:")?.split_whitespace().last()?.parse::<u64>().ok()?;
        Some((line("map_id:").or(line("prog_id:"))?.to_owned(), bytes))
    };
    // Several descriptors may lead to one.
    let by_id: BTreeMap<_, _> = fs::read_dir("/proc/self/fdinfo")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(locked)
        .collect();
    by_id.values().sum()
}

/// Most that are asked about have gone, and `/proc` takes many times as long to say so.
fn existing(pid: Pid) -> Option<rustix::process::Pid> {
    let pid = rustix::process::Pid::from_raw(pid.try_into().ok()?)?;
    (rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH)).then_some(pid)
}

fn process(pid: Pid) -> Option<Process> {
    Process::new(existing(pid)?.as_raw_pid()).ok()
}

/// A thread through which the process's memory shows. Once the main thread ends, it is another.
fn live_thread(pid: Pid) -> Option<Pid> {
    let has_memory = |tid: &Pid| fs::read_link(format!("/proc/{tid}/exe")).is_ok();
    Some(pid).filter(has_memory).or_else(|| {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
        threads.filter_map(|thread| thread.file_name().to_str()?.parse().ok()).find(has_memory)
    })
}

fn root_of_thread(tid: Pid) -> Option<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    rustix::fs::open(format!("/proc/{tid}/root"), flags, Mode::empty()).ok()
}

impl System for Linux {
    fn pids(&self) -> Vec<Pid> {
        let processes = procfs::process::all_processes().into_iter().flatten().flatten();
        processes.filter_map(|process| process.pid.try_into().ok()).collect()
    }

    fn snapshot(&self, pid: Pid) -> Option<Snapshot> {
        let thread = live_thread(pid)?;
        let mut snapshot = maps::snapshot(thread)?;
        if thread != pid {
            snapshot.name = process(pid)?.stat().ok()?.comm;
        }
        Some(snapshot)
    }

    fn life(&self, pid: Pid) -> Life {
        match process(pid).and_then(|process| process.stat().ok()) {
            Some(stat) if stat.flags & StatFlags::PF_EXITING.bits() == 0 => Life::Running,
            Some(stat) if stat.state != 'Z' || stat.num_threads > 1 => Life::WithoutMainThread,
            _ => Life::Ended,
        }
    }

    fn parent(&self, pid: Pid) -> Option<Pid> {
        process(pid)?.stat().ok()?.ppid.try_into().ok()
    }

    fn cgroup(&mut self, pid: Pid, id: u64) -> Option<Arc<str>> {
        self.cgroups.path(pid, id)
    }

    fn pin(&self, pids: &[Pid], file: &FileMapping) -> Result<PinnedFile, PinError> {
        pin::pin(pids, file)
    }

    fn pin_again(&self, held: &PinnedFile, file: &FileMapping) -> Result<PinnedFile, PinError> {
        pin::pin_again(held, file)
    }

    fn remote_mount(&self, pids: &[Pid], file: &PinnedFile) -> Option<RemoteMount> {
        let threads = pids.iter().filter_map(|&pid| live_thread(pid));
        mounts::remote(&file.descriptor, threads.chain([std::process::id(), 1]))
    }

    fn root(&self, pid: Pid) -> Option<OwnedFd> {
        root_of_thread(live_thread(pid)?)
    }

    fn process_tmp(&self, pid: Pid) -> Option<ProcessTmp> {
        process_tmp::process_tmp(pid)
    }

    fn mapping_finder(&self) -> MappingFinder {
        |pid, names| {
            let maps = BufReader::new(std::fs::File::open(format!("/proc/{pid}/maps")).ok()?);
            maps.split(b'\n').map_while(Result::ok).find_map(|line| {
                let mut fields = str::from_utf8(&line).ok()?.split_ascii_whitespace();
                let (start, _) = fields.next()?.split_once('-')?;
                fields.nth(4).filter(|name| names.iter().any(|it| name.starts_with(it)))?;
                u64::from_str_radix(start, 16).ok()
            })
        }
    }

    fn memory_opener(&self) -> MemoryOpener {
        |pid| fs::File::open(format!("/proc/{}/mem", live_thread(pid).unwrap_or(pid)))
    }

    fn file_opener(&self) -> FileOpener {
        process_tmp::open_file
    }

    fn mapped_file_opener(&self) -> crate::sampler::MappedFileOpener {
        maps::open_file_at
    }

    fn cached_version(&self, file: &fs::File) -> Option<FileVersion> {
        cached_version(file).ok()
    }

    #[allow(unsafe_code, reason = "glibc keeps freed memory until it is asked")]
    fn trim_memory(&self) {
        #[cfg(target_env = "gnu")]
        // SAFETY: it has no preconditions, and takes the allocator's own locks.
        unsafe {
            libc::malloc_trim(0);
        }
    }

    fn usage(&self) -> Usage {
        let daemon = Process::myself().ok();
        let stat = daemon.as_ref().and_then(|daemon| daemon.stat().ok());
        let status = daemon.and_then(|daemon| daemon.status().ok());
        let worker_ticks = stat.map_or(0, |stat| stat.cutime + stat.cstime).cast_unsigned();
        Usage {
            cpu: clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default(),
            worker_cpu: Duration::from_millis(worker_ticks * 1000 / procfs::ticks_per_second()),
            resident_bytes: status.as_ref().and_then(|status| status.vmrss).unwrap_or(0) << 10,
            peak_resident_bytes: status.and_then(|status| status.vmhwm).unwrap_or(0) << 10,
        }
    }
}
