//! Turns records into reports. One report may take many records, with other threads' in between.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::PathBuf};

use foldhash::HashMap;
use zerocopy::IntoBytes;

use super::{
    record::{self, END, Record, START},
    stack::{MAX_KERNEL_ENTRIES, MAX_USER_ENTRIES, RawStack},
    xnu::{Uuid, field, until_nul},
};
use crate::sampler::{Pid, TaskName};

/// The kernel logs a group with interrupts off, so only forged ones outnumber the CPUs.
pub(super) const MAX_UNFINISHED: usize = 4096;
const MAX_PID: Pid = 99_999;
const MAX_PATH_BYTES: usize = 1024;
const LONGEST_PERIOD_NANOSECONDS: u64 = 2_000_000_000;
/// In a group's first record: the user stack comes later, as it does for every tick.
const USER_STACK_DEFERRED: u64 = 0x1;
/// In its last.
const IDLE_THREAD: u64 = 0x1;
const USER_STACK_NEWLY_REQUESTED: u64 = 0x2;

/// What happened on the thread of the last record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Report {
    Tick {
        /// What the group claims.
        pid: Option<Pid>,
        period_nanoseconds: u64,
        kernel: RawStack,
        /// The thread has been in user mode since its last tick.
        is_new_visit: bool,
    },
    /// It is about to return to user mode, for the first time since one or more ticks.
    UserStack(RawStack),
    NewThread {
        thread: u64,
        pid: Pid,
        is_for_exec: bool,
    },
    /// The thread is the first of a new program, whose file has this inode.
    Exec {
        pid: Pid,
        inode: u64,
    },
    ProcessName(TaskName),
    ThreadName(TaskName),
    ThreadExiting,
    /// Another thread has been disposed of.
    ThreadGone(u64),
    ProcessExit,
    Loaded {
        uuid: Uuid,
        address: u64,
        path: Option<PathBuf>,
    },
    Unloaded {
        address: u64,
    },
    SharedCache {
        uuid: Uuid,
        address: u64,
    },
    Lost,
}

/// The records from a sample's start to its end.
#[derive(Default)]
struct Group {
    /// `None` for a user stack.
    period_nanoseconds: Option<u64>,
    pid: Option<Pid>,
    stack: Option<RawStack>,
}

#[derive(Default)]
struct Text {
    bytes: Vec<u8>,
    is_whole: bool,
}

#[derive(Default)]
pub(super) struct Decoder {
    groups: HashMap<u64, Group>,
    /// Each thread's latest. dyld logs an image's path just before the image.
    texts: HashMap<u64, Text>,
}

impl Decoder {
    pub(super) fn decode(&mut self, record: &Record) -> Option<Report> {
        let [first, second, third, _] = record.arguments;
        let (uuid, name) =
            (field(record.arguments.as_bytes(), 0), TaskName::new(record.arguments.as_bytes()));
        Some(match record.id & !(START | END) {
            record::TEXT => {
                self.add_text(record);
                return None;
            }
            record::NEW_THREAD => {
                Report::NewThread { thread: first, pid: pid(second)?, is_for_exec: third != 0 }
            }
            record::EXEC => Report::Exec { pid: pid(first)?, inode: third },
            record::EXEC_NAME => Report::ProcessName(name),
            record::THREAD_NAME if record.id & START != 0 => Report::ThreadName(name),
            record::THREAD_EXITING => Report::ThreadExiting,
            record::THREAD_GONE => Report::ThreadGone(first),
            record::PROCESS_EXIT => Report::ProcessExit,
            record::IMAGE_LOADED => {
                let text = self.texts.remove(&record.thread).filter(|text| text.is_whole);
                let path = text.map(|text| OsStr::from_bytes(until_nul(&text.bytes)).into());
                Report::Loaded { uuid, address: third, path }
            }
            record::IMAGE_UNLOADED => Report::Unloaded { address: third },
            record::SHARED_CACHE => Report::SharedCache { uuid, address: third },
            record::LOST => {
                *self = Self::default();
                Report::Lost
            }
            _ => return self.add_to_group(record),
        })
    }

    fn add_to_group(&mut self, record: &Record) -> Option<Report> {
        let [first, second, third, fourth] = record.arguments;
        if record.id == record::SAMPLE | START {
            let period = third.min(LONGEST_PERIOD_NANOSECONDS);
            let period_nanoseconds = (fourth & USER_STACK_DEFERRED != 0).then_some(period);
            begin(
                &mut self.groups,
                record.thread,
                Group { period_nanoseconds, ..Group::default() },
            );
            return None;
        }
        if record.id == record::SAMPLE | END {
            return self.groups.remove(&record.thread)?.finish(second);
        }
        let group = self.groups.get_mut(&record.thread)?;
        match (record.id, group.period_nanoseconds.is_some()) {
            (record::THREAD_INFO, _) if second == record.thread => group.pid = pid(first),
            (record::KERNEL_HEADER, true) => {
                group.stack = RawStack::begin(record.arguments, MAX_KERNEL_ENTRIES);
            }
            (record::USER_HEADER, false) => {
                group.stack = RawStack::begin(record.arguments, MAX_USER_ENTRIES);
            }
            (record::KERNEL_FRAMES, true) | (record::USER_FRAMES, false) => {
                group.stack.as_mut()?.extend(record.arguments);
            }
            _ => {}
        }
        None
    }

    fn add_text(&mut self, record: &Record) -> Option<()> {
        let mut bytes = record.arguments.as_bytes();
        if record.id & START != 0 {
            // It begins with two ids. With nothing after them, it retires an earlier text.
            bytes = &bytes[16..];
            if bytes[0] == 0 {
                return self.texts.remove(&record.thread).map(drop);
            }
            begin(&mut self.texts, record.thread, Text::default());
        }
        let text = self.texts.get_mut(&record.thread).filter(|text| !text.is_whole)?;
        if text.bytes.len() > MAX_PATH_BYTES {
            return self.texts.remove(&record.thread).map(drop);
        }
        text.bytes.extend(bytes);
        text.is_whole = record.id & END != 0;
        Some(())
    }

    #[cfg(test)]
    pub(super) fn unfinished(&self) -> usize {
        self.groups.len().max(self.texts.len())
    }
}

impl Group {
    fn finish(self, outcome: u64) -> Option<Report> {
        let stack = self.stack.filter(RawStack::is_complete);
        let Some(period_nanoseconds) = self.period_nanoseconds else {
            return Some(Report::UserStack(stack.unwrap_or_default()));
        };
        // Kernels before macOS 14.4 do not say when they newly ask for the user stack.
        let hit_user_code = stack.as_ref().is_some_and(RawStack::is_empty);
        let is_new_visit = hit_user_code || outcome & USER_STACK_NEWLY_REQUESTED != 0;
        let kernel = stack.unwrap_or_default();
        (outcome & IDLE_THREAD == 0).then_some(Report::Tick {
            pid: self.pid,
            period_nanoseconds,
            kernel,
            is_new_visit,
        })
    }
}

fn begin<T>(unfinished: &mut HashMap<u64, T>, thread: u64, new: T) {
    if unfinished.len() >= MAX_UNFINISHED {
        unfinished.clear();
    }
    unfinished.insert(thread, new);
}

pub(super) fn pid(number: u64) -> Option<Pid> {
    number.try_into().ok().filter(|&pid| pid <= MAX_PID)
}
