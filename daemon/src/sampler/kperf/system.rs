//! `System` on macOS: processes and their files.

use std::{
    fs,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    sync::Arc,
};

use profd_symbols::Part;
use rustix::fs::{Mode, OFlags};

use super::{libproc, tracker::Tracker};
use crate::sampler::{
    FileMapping, FileVersion, Life, Pid, PinError, PinnedFile, Snapshot, System, Usage,
};

impl System for Tracker {
    fn pids(&self) -> Vec<Pid> {
        self.processes.keys().copied().collect()
    }

    /// With the images that samples have hit. Others are reported before their first.
    fn snapshot(&self, pid: Pid) -> Option<Snapshot> {
        let process = self.processes.get(&pid)?;
        Some(process.snapshot(process.images.reported().cloned().collect()))
    }

    fn life(&self, pid: Pid) -> Life {
        libproc::short_info(&*self.xnu, pid).map_or(Life::Ended, |_| Life::Running)
    }

    fn parent(&self, pid: Pid) -> Option<Pid> {
        libproc::short_info(&*self.xnu, pid).map(|info| info.parent).filter(|&parent| parent != pid)
    }

    fn cgroup(&mut self, _: Pid, _: u64) -> Option<Arc<str>> {
        None
    }

    /// Only a path leads to a mapped file, so one that has been deleted or replaced is gone.
    fn pin(&self, _: &[Pid], file: &FileMapping) -> Result<PinnedFile, PinError> {
        let path =
            if let Part::Image { cache, .. } = &file.name.part { cache } else { &file.name.path };
        let is_mapped = |found: &fs::Metadata| found.is_file() && found.ino() == file.name.inode;
        // Opening a device can have effects, so look first.
        fs::metadata(path).ok().filter(is_mapped).ok_or(PinError::Gone)?;
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let opened = rustix::fs::open(path, flags, Mode::empty()).map_err(std::io::Error::from)?;
        let opened = fs::File::from(opened);
        let found = Some(opened.metadata()?).filter(is_mapped).ok_or(PinError::Gone)?;
        if (file.seen.wall()..std::time::SystemTime::now()).contains(&found.modified()?) {
            return Err(PinError::Rewritten);
        }
        let nanoseconds = |count: i64| count.try_into().unwrap_or(0);
        let version = FileVersion {
            device: found.dev(),
            inode: found.ino(),
            size: found.size(),
            modified: (found.mtime(), nanoseconds(found.mtime_nsec())),
            changed: (found.ctime(), nanoseconds(found.ctime_nsec())),
        };
        Ok(PinnedFile {
            version,
            descriptor: opened.into(),
            unconfirmed: None,
            reopen: |it| Ok(it.descriptor.try_clone()?.into()),
        })
    }

    /// Nothing is held, since no mapping is reported before it has a sample.
    fn pin_again(&self, _: &PinnedFile, file: &FileMapping) -> Result<PinnedFile, PinError> {
        self.pin(&[], file)
    }

    fn root(&self, _: Pid) -> Option<OwnedFd> {
        None
    }

    /// The system's allocator does that by itself.
    fn trim_memory(&self) {}

    fn usage(&self) -> Usage {
        libproc::own_usage(&*self.xnu)
    }
}
