//! Confirms that a file of overlayfs is the one that a process mapped.
//!
//! Before Linux 6.18, perf reports a mapping by the inode that holds the data, and before 6.8 so
//! does `/proc`. `stat` gives another inode once the file has been copied up, or if only its metadata
//! has. Nothing leads from one to the other, so the daemon maps the file itself, and compares what
//! the kernel says of the two mappings.

use std::{ffi::c_void, fs::File, io, ptr};

use perf_event::{Builder, data::Record, events::Software};
use rustix::mm::{MapFlags, ProtFlags};

use super::maps;
use crate::sampler::MappedInode;

/// This may block.
pub(super) fn confirm(file: &File, wanted: MappedInode) -> io::Result<()> {
    if as_proc_shows(file)? == Some(wanted) || as_perf_reports(file)? == Some(wanted) {
        return Ok(());
    }
    Err(io::Error::other("it was gone before it could be opened"))
}

fn as_proc_shows(file: &File) -> io::Result<Option<MappedInode>> {
    let mapping = Mapping::of(file)?;
    Ok(maps::own_file_at(mapping.0 as u64)?.as_ref().map(MappedInode::of))
}

fn as_perf_reports(file: &File) -> io::Result<Option<MappedInode>> {
    // The event sees only this thread, and its buffer has the least size.
    let event = Builder::new(Software::DUMMY).mmap_data(true).mmap2(true).build()?;
    let mut records = event.sampled(1)?;
    records.enable()?;
    let mapping = Mapping::of(file)?;
    while let Some(record) = records.next_record() {
        if let Ok(Record::Mmap2(it)) = record.parse_record()
            && it.addr == mapping.0 as u64
            && let (Some(major), Some(minor), Some(inode)) = (it.maj(), it.min(), it.ino())
        {
            return Ok(Some(MappedInode { device: rustix::fs::makedev(major, minor), inode }));
        }
    }
    Ok(None)
}

/// A file's first page, which cannot be accessed.
struct Mapping(*mut c_void);

#[allow(unsafe_code, reason = "it maps a file")]
impl Mapping {
    fn of(file: &File) -> io::Result<Self> {
        let (anywhere, no_access) = (ptr::null_mut(), ProtFlags::empty());
        // SAFETY: the kernel chooses an address that is not in use, and nothing accesses it.
        Ok(Self(unsafe { rustix::mm::mmap(anywhere, 1, no_access, MapFlags::PRIVATE, file, 0) }?))
    }
}

#[allow(unsafe_code, reason = "it unmaps a file")]
impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and nothing refers to it.
        let _ = unsafe { rustix::mm::munmap(self.0, 1) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_confirmed_as_itself_and_as_no_other() {
        let [file, other] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let shown = as_proc_shows(&file).unwrap().unwrap();
        assert!(confirm(&file, shown).is_ok() && confirm(&other, shown).is_err());
        // Without privileges, some kernels allow no perf event at all.
        if rustix::process::geteuid().is_root() {
            let reported = as_perf_reports(&file).unwrap().unwrap();
            assert!(confirm(&file, reported).is_ok() && confirm(&other, reported).is_err());
        }
    }
}
