//! What the operating system knows of running processes and their files.

use std::{
    fs::File,
    io,
    os::fd::OwnedFd,
    sync::Arc,
    time::{Duration, SystemTime},
};

use super::{FileMapping, Pid, Snapshot};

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

    /// The mount of a file that one of `pids` has mapped, if that depends on a server.
    fn remote_mount(&self, _pids: &[Pid], _: &PinnedFile) -> Option<RemoteMount> {
        None
    }

    /// The directory that a process sees as `/`.
    fn root(&self, pid: Pid) -> Option<OwnedFd>;

    /// A process's `/tmp`, where JIT compilers write their perf maps.
    fn process_tmp(&self, _: Pid) -> Option<ProcessTmp> {
        None
    }

    fn memory_opener(&self) -> MemoryOpener {
        |_| Err(io::ErrorKind::Unsupported.into())
    }

    fn file_opener(&self) -> FileOpener {
        |_, _| None
    }

    fn mapped_file_opener(&self) -> MappedFileOpener {
        |_, _| None
    }

    fn mapping_finder(&self) -> MappingFinder {
        |_, _| None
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

/// Opens a process's memory for reading. That may block, so it is left to another thread.
pub(crate) type MemoryOpener = fn(Pid) -> io::Result<File>;

/// The start of a process's first mapping whose name begins with one of these. That may block too.
pub(crate) type MappingFinder = fn(Pid, &[&str]) -> Option<u64>;

/// Opens a regular file under a process's root, if the process's user owns it or all may read it.
/// That may block too.
pub(crate) type FileOpener = fn(Pid, &std::path::Path) -> Option<File>;
/// Opens the regular file that a process has mapped at an address, with or without code. It may block.
pub(crate) type MappedFileOpener = fn(Pid, u64) -> Option<profd_symbols::Source>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Life {
    Running,
    /// Its exit has been reported, but other threads go on.
    WithoutMainThread,
    Ended,
}

/// A file that stays in existence. Opening it for reading may block, so that is left for later.
pub(crate) struct PinnedFile {
    pub version: FileVersion,
    pub descriptor: OwnedFd,
    /// Set if only opening it can tell whether it is the mapped file. That fails if it is not.
    pub unconfirmed: Option<MappedInode>,
    pub reopen: fn(&Self) -> io::Result<File>,
}

/// A network or FUSE file system, which may stop answering at any time.
#[derive(Clone, Debug)]
pub(crate) struct RemoteMount {
    /// The same for all mounts of one file system.
    pub device: String,
    /// For people to read.
    pub name: String,
    pub is_fuse: bool,
}

/// The numbers by which the kernel reports a mapping's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MappedInode {
    pub device: u64,
    pub inode: u64,
}

#[cfg(target_os = "linux")]
impl MappedInode {
    pub(crate) fn of(name: &super::FileName) -> Self {
        Self { device: name.device, inode: name.inode }
    }
}

impl PinnedFile {
    pub(crate) fn open(&self) -> io::Result<File> {
        (self.reopen)(self)
    }

    /// Whether `opened` has been written since it was pinned. Deleting it does not count.
    /// It goes by what the kernel last heard, and asks no server.
    #[cfg(target_os = "linux")]
    pub(crate) fn was_rewritten(&self, opened: &File) -> io::Result<bool> {
        let now = super::linux::cached_version(opened)?;
        Ok((now.size, now.modified) != (self.version.size, self.version.modified))
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn was_rewritten(&self, opened: &File) -> io::Result<bool> {
        use std::os::unix::fs::MetadataExt;
        let (now, (seconds, nanoseconds)) = (opened.metadata()?, self.version.modified);
        Ok((now.size(), now.mtime(), now.mtime_nsec())
            != (self.version.size, seconds, nanoseconds.into()))
    }
}

/// A process's `/tmp`, which stays open after it has ended, and what its files there are checked against.
pub(crate) struct ProcessTmp {
    /// In its own PID namespace.
    pub pid: Pid,
    pub users: [u32; 3],
    pub started: SystemTime,
    /// Tells it from another process with its pid.
    pub start_ticks: u64,
    pub(super) directory: OwnedFd,
    pub(super) pin: fn(&OwnedFd, &str) -> io::Result<PinnedFile>,
}

impl ProcessTmp {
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

impl PinError {
    /// Whether the daemon is short of descriptors or memory, which says nothing about the file.
    pub(crate) fn is_shortage(&self) -> bool {
        let codes = [libc::EMFILE, libc::ENFILE, libc::ENOMEM].map(Some);
        matches!(self, Self::Other(error) if codes.contains(&error.raw_os_error()))
    }
}

#[derive(Default)]
pub(crate) struct Usage {
    pub cpu: Duration,
    pub worker_cpu: Duration,
    pub resident_bytes: u64,
    pub peak_resident_bytes: u64,
}

#[cfg(all(test, target_os = "linux"))]
pub(crate) fn own_process_tmp(tmp: OwnedFd) -> ProcessTmp {
    ProcessTmp {
        directory: tmp,
        ..super::linux::Linux::open().unwrap().process_tmp(std::process::id()).unwrap()
    }
}
