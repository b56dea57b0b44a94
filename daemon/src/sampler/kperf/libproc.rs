//! What the kernel says of running processes. Offsets are those of xnu's `proc_info.h`.

use std::{ffi::OsStr, io, os::unix::ffi::OsStrExt, time::Duration};

use profd_symbols::Part;
use profd_unwind::{FileOffset, RuntimeAddress};

use super::{
    decode,
    xnu::{Kdebug, Operand, USAGE_BYTES, Xnu, field, until_nul},
};
use crate::{
    clock::Timestamp,
    sampler::{FileMapping, FileName, Origin, Pid, TaskName, Usage},
};

/// Flavors of `proc_pidinfo`.
const SHORT_INFO: i32 = 13;
const THREAD_INFO: i32 = 15;
const NEXT_FILE_REGION: i32 = 22;

pub(super) const MAX_THREADS: usize = 1 << 17;
const MAX_REGIONS: usize = 16_384;
const THREAD_ENTRY_BYTES: usize = 32;
const EXECUTABLE: u32 = 0x4;
const RUNS_UNDER_ROSETTA: u32 = 0x200_0000;
const RUNS_RESLID: u64 = 0x1;

pub(super) struct ShortInfo {
    pub parent: Pid,
    pub name: TaskName,
    flags: u32,
}

pub(super) struct LiveThread {
    pub id: u64,
    pub pid: Pid,
    pub process_name: TaskName,
}

fn ask<const N: usize>(xnu: &dyn Xnu, pid: Pid, flavor: i32, argument: u64) -> Option<[u8; N]> {
    let mut info = [0; N];
    (xnu.process_info(pid, flavor, argument, &mut info).ok()? == N).then_some(info)
}

/// `None` once the process has ended.
pub(super) fn short_info(xnu: &dyn Xnu, pid: Pid) -> Option<ShortInfo> {
    let info = ask::<64>(xnu, pid, SHORT_INFO, 0)?;
    Some(ShortInfo {
        parent: field(&info, 4),
        name: TaskName::new(&info[16..32]),
        flags: field(&info, 32),
    })
}

pub(super) fn thread_name(xnu: &dyn Xnu, pid: Pid, thread: u64) -> Option<TaskName> {
    ask::<112>(xnu, pid, THREAD_INFO, thread).map(|info| TaskName::new(&info[48..]))
}

/// Whether the process has the daemon's shared cache, at the same address.
pub(super) fn shares_our_cache(xnu: &dyn Xnu, pid: Pid) -> Option<bool> {
    let is_like = |pid| {
        let is_translated = short_info(xnu, pid)?.flags & RUNS_UNDER_ROSETTA != 0;
        Some((is_translated, field::<u64>(&usage(xnu, pid)?, 296) & RUNS_RESLID != 0))
    };
    let (theirs, ours) = (is_like(pid)?, is_like(std::process::id())?);
    // Processes that had theirs slid anew need not have been given the same slide.
    Some(theirs == ours && !theirs.1)
}

/// The executable regions that files back, in order of address. The shared cache is not among them.
pub(super) fn code_regions(xnu: &dyn Xnu, pid: Pid) -> Vec<FileMapping> {
    let (seen, mut next) = (Timestamp::now(), 0);
    let regions = std::iter::from_fn(|| {
        let region = ask::<1272>(xnu, pid, NEXT_FILE_REGION, next)?;
        let start = field::<u64>(&region, 80);
        next = start.checked_add(field(&region, 88))?;
        Some((RuntimeAddress(start)..RuntimeAddress(next), region))
    });
    let code = regions.take(MAX_REGIONS).filter(|(_, it)| field::<u32>(it, 0) & EXECUTABLE != 0);
    code.map(|(range, region)| {
        let offset = field(&region, 16);
        let name = FileName {
            path: OsStr::from_bytes(until_nul(&region[248..])).into(),
            device: field::<u32>(&region, 96).into(),
            inode: field(&region, 104),
            generation: 0,
            part: Part::AtOffset(offset),
        };
        FileMapping { name, range, origin: Origin::Offset(FileOffset(offset)), seen }
    })
    .collect()
}

/// Every thread there is, oldest first.
pub(super) fn threads(xnu: &dyn Xnu) -> io::Result<Vec<LiveThread>> {
    let mut entries = vec![0; 4096 * THREAD_ENTRY_BYTES];
    let length = loop {
        match xnu.kdebug(Kdebug::ReadThreads, Operand::Buffer(&mut entries)) {
            // It does not say how much room it needs.
            Err(_) if entries.len() < MAX_THREADS * THREAD_ENTRY_BYTES => {
                entries.resize(2 * entries.len(), 0);
            }
            result => break result?,
        }
    };
    let thread = |entry: &[u8]| {
        let (id, process_name) = (field(entry, 0), TaskName::new(&entry[12..]));
        let pid = match decode::pid(field::<u32>(entry, 8).into())? {
            // It shares that number with launchd.
            1 if process_name.text() == "kernel_task" => 0,
            pid => pid,
        };
        (id != 0).then_some(LiveThread { id, pid, process_name })
    };
    entries.truncate(length);
    let mut threads: Vec<_> = entries.chunks_exact(THREAD_ENTRY_BYTES).filter_map(thread).collect();
    threads.sort_by_key(|thread| thread.id);
    Ok(threads)
}

fn usage(xnu: &dyn Xnu, pid: Pid) -> Option<[u8; USAGE_BYTES]> {
    let mut usage = [0; USAGE_BYTES];
    xnu.process_usage(pid, &mut usage).ok().map(|()| usage)
}

pub(super) fn own_usage(xnu: &dyn Xnu) -> Usage {
    let Some(usage) = usage(xnu, std::process::id()) else { return Usage::default() };
    let user_and_system = |offset| {
        let [user, system] = field::<[u64; 2]>(&usage, offset);
        Duration::from_nanos(xnu.timebase().nanoseconds(user.saturating_add(system)))
    };
    Usage {
        cpu: user_and_system(16),
        worker_cpu: user_and_system(96),
        // The footprint, which is what Activity Monitor shows.
        resident_bytes: field(&usage, 72),
        peak_resident_bytes: field(&usage, 240),
    }
}
