//! The one door to the operating system. Nothing beyond it knows which one this is.

#[cfg(target_os = "linux")]
mod ebpf;
mod event;
#[cfg_attr(not(target_os = "macos"), allow(dead_code, reason = "only its tests use it"))]
mod kperf;
pub(crate) mod limit;
#[cfg(target_os = "linux")]
mod linux;
mod stack_copy;

use std::{
    fs::File,
    io,
    ops::Range,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use profd_ebpf::interpreter::Interpreter;
use profd_symbols::Layout;
use profd_unwind::{LinkAddress, RuntimeAddress};

#[cfg(target_os = "macos")]
pub(crate) use self::kperf::run_guardian_if_asked;
pub(crate) use self::{event::*, limit::Limit, stack_copy::StackCopy};
use crate::clock::Timestamp;

/// Where the defaults for this machine will not do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Options {
    pub sample_buffer_bytes: Option<u32>,
    /// For each CPU.
    pub process_buffer_bytes: Option<u32>,
    pub copies_stacks: bool,
    pub allows_unsafe_kernel: bool,
    /// Where kperf's raw records are written.
    pub record_dump: Option<PathBuf>,
}

/// This system's sampler. It reports process events at once, and samples once it has a frequency.
pub(crate) fn open(options: &Options) -> anyhow::Result<Box<dyn Sampler>> {
    // Each CPU takes three descriptors, which on a large machine is past the usual soft limit.
    profd_rpc::allow_many_descriptors();
    #[cfg(target_os = "linux")]
    let sampler = {
        anyhow::ensure!(options.record_dump.is_none(), "--dump-records is for macOS; leave it out");
        ebpf::EbpfSampler::open(options)?
    };
    #[cfg(target_os = "macos")]
    let sampler = kperf::open(options)?;
    Ok(Box::new(sampler))
}

/// Gives up for good what an open sampler does not need. No other thread may have started.
#[cfg_attr(target_os = "macos", expect(clippy::unnecessary_wraps, reason = "libproc needs root"))]
pub(crate) fn shed_privileges() -> anyhow::Result<()> {
    #[cfg(target_os = "linux")]
    ebpf::privileges::shed()?;
    Ok(())
}

/// A source of samples and process events.
pub(crate) trait Sampler: Send {
    /// Takes this many samples a second on each busy CPU from now on.
    fn set_frequency(&mut self, hertz: u32) -> anyhow::Result<()>;

    /// Skips the ticks of all other processes from now on.
    fn set_limit(&mut self, limit: Limit) -> anyhow::Result<()> {
        anyhow::ensure!(
            limit == Limit::default(),
            "only_units, only_cgroups and only_executables need Linux; leave them out"
        );
        Ok(())
    }

    /// What reports time off the CPUs, or why nothing can.
    fn scheduler(&mut self) -> anyhow::Result<&mut dyn Scheduler> {
        anyhow::bail!("that needs Linux; on macOS only CPU time can be profiled")
    }

    /// How many stacks and ends of waits have been dropped so far.
    fn lost_switches(&self) -> u64 {
        0
    }

    /// Keeps up with CPUs that go and come, and gives those that it has begun to sample.
    fn follow_cpus(&mut self) -> anyhow::Result<Vec<u32>>;

    /// How many are being sampled.
    fn cpus(&self) -> u32;

    /// What taking samples has cost the interrupted CPUs so far.
    fn time_in_kernel(&self) -> Duration;

    /// Becomes readable when there are events that should not wait for the next routine drain.
    fn doorbell(&self) -> BorrowedFd<'_>;

    /// When such events may have come although the doorbell has not rung.
    fn drain_by(&self) -> Timestamp {
        Timestamp::NEVER
    }

    /// Appends all events so far, in no particular order.
    fn drain(&mut self, events: &mut Vec<Event>);

    /// The time of the oldest sample that has been taken, but is left for a later drain.
    fn oldest_withheld(&self) -> Timestamp {
        Timestamp::NEVER
    }

    /// Answers questions about running processes.
    fn system(&mut self) -> &mut dyn System;

    /// Offers the rules around `address`, so that later stacks are finished without a copy.
    fn load_rules(&mut self, layout: &Layout, address: LinkAddress);

    /// Offers a process's mappings, most wanted first, in place of any earlier ones.
    fn load_mappings(&mut self, pid: Pid, incarnation: Incarnation, code: &[Code]);

    /// Withdraws a process's mappings.
    fn unload_mappings(&mut self, pid: Pid);

    /// Gives the samples of a process, and of all that it forks, a [`Capture`] from now on.
    fn read_interpreter(&mut self, _: Pid, _: &Interpreter) -> anyhow::Result<()> {
        anyhow::bail!("reading an interpreter needs Linux")
    }

    fn status(&self) -> SamplerStatus;
}

/// Work that may take too long for the sampling thread. Once it has succeeded it takes no time.
pub(crate) type Preparation = Arc<dyn Fn() -> anyhow::Result<()> + Send + Sync>;

/// While it is attached, the sampler's events include a sample and the end of each wait.
pub(crate) trait Scheduler {
    /// What has to be done before anything else.
    fn preparation(&self) -> Preparation;

    /// Threads that exist already are followed from the first census on.
    fn attach(&mut self, rate: u32) -> anyhow::Result<()>;

    /// Records this many switches a second of each thread, and samples the rest with weights.
    fn set_rate(&mut self, rate: u32) -> anyhow::Result<()>;

    /// Appends the progress of every wait that is going on, after its sample if it has had none.
    fn take_census(&mut self, events: &mut Vec<Event>) -> anyhow::Result<()>;

    fn detach(&mut self) -> anyhow::Result<()>;
}

/// What can be asked about running processes. Any of them may be gone by then.
pub(crate) trait System {
    fn pids(&self) -> Vec<Pid>;

    fn snapshot(&self, pid: Pid) -> Option<Snapshot>;

    fn life(&self, pid: Pid) -> Life;

    fn parent(&self, pid: Pid) -> Option<Pid>;

    /// The path of the cgroup that a sample of `pid` gave as `id`.
    fn cgroup(&mut self, pid: Pid, id: u64) -> Option<Arc<str>>;

    /// Keeps a mapped file from vanishing. It is looked for in each of `pids` in turn.
    fn pin(&self, pids: &[Pid], file: &FileMapping) -> Result<PinnedFile, PinError>;

    /// The file that `held` keeps in existence, if it still holds what `file` mapped.
    fn pin_again(&self, held: &PinnedFile, file: &FileMapping) -> Result<PinnedFile, PinError>;

    /// The directory that a process sees as `/`.
    fn root(&self, pid: Pid) -> Option<OwnedFd>;

    /// Where a process leaves files for profilers.
    fn home(&self, _: Pid) -> Option<Home> {
        None
    }

    /// A process's memory, for reading. That may block, so it is left to another thread.
    fn memory(&self, _: Pid) -> Option<File> {
        None
    }

    /// What the kernel remembers of an open file. It asks no disk and no server.
    fn cached_version(&self, _: &File) -> Option<FileVersion> {
        None
    }

    /// Hands the daemon's freed memory back to the system.
    fn trim_memory(&self);

    /// The daemon's own use of the machine.
    fn usage(&self) -> Usage;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Life {
    Running,
    /// Its exit has been reported, but other threads go on.
    WithoutMainThread,
    Ended,
}

/// Code that a process has mapped.
pub(crate) struct Code<'a> {
    pub range: Range<RuntimeAddress>,
    pub rules: Rules<'a>,
}

/// How the frames in some code are left.
#[derive(Clone, Copy)]
pub(crate) enum Rules<'a> {
    /// Those of a binary, in which the code starts at this address.
    Of(&'a Layout, LinkAddress),
    FramePointers,
    None,
}

/// A file that stays in existence. Opening it for reading may block, so that is left for later.
pub(crate) struct PinnedFile {
    pub version: FileVersion,
    pub descriptor: OwnedFd,
    pub reopen: fn(&OwnedFd) -> io::Result<File>,
}

impl PinnedFile {
    pub(crate) fn open(&self) -> io::Result<File> {
        (self.reopen)(&self.descriptor)
    }

    /// Whether `opened` has been written since it was pinned. Deleting it does not count.
    pub(crate) fn was_rewritten(&self, opened: &File) -> io::Result<bool> {
        let (now, (seconds, nanoseconds)) = (opened.metadata()?, self.version.modified);
        Ok((now.size(), now.mtime(), now.mtime_nsec())
            != (self.version.size, seconds, nanoseconds.into()))
    }
}

/// A process as it sees itself, and its `/tmp`, which stays within reach after it has ended.
pub(crate) struct Home {
    /// In its own PID namespace.
    pub pid: Pid,
    pub users: [u32; 3],
    pub started: SystemTime,
    /// Tells it from another process with its pid.
    pub start_ticks: u64,
    directory: OwnedFd,
    pin: fn(&OwnedFd, &str) -> io::Result<PinnedFile>,
}

impl Home {
    /// Passes only a regular file. This may block.
    pub(crate) fn pin_in_tmp(&self, name: &str) -> io::Result<PinnedFile> {
        (self.pin)(&self.directory, name)
    }
}

/// One file with one content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FileVersion {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    pub modified: (i64, u32),
    /// The inode's change time, which unlike that of its content cannot be set.
    pub changed: (i64, u32),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum PinError {
    #[error("it was gone before it could be opened")]
    Gone,
    #[error("it was rewritten before it could be opened")]
    Rewritten,
    #[error("it cannot be opened: {0}")]
    Other(#[from] io::Error),
}

#[derive(Default)]
pub(crate) struct SamplerStatus {
    pub name: &'static str,
    pub outside_namespace: u64,
    pub limit: Limit,
    pub skipped: u64,
    pub kernel_memory_bytes: u64,
    pub kernel_time: Duration,
    pub kernel_runs: u64,
}

#[derive(Default)]
pub(crate) struct Usage {
    pub cpu: Duration,
    pub worker_cpu: Duration,
    pub resident_bytes: u64,
    pub peak_resident_bytes: u64,
}

#[cfg(all(test, target_os = "linux"))]
pub(crate) fn own_home(tmp: OwnedFd) -> Home {
    Home { directory: tmp, ..linux::Linux::open().unwrap().home(std::process::id()).unwrap() }
}
