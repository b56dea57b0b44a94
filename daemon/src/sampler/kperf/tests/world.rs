//! The model's processes: what they log as they live, and what libproc says of them.

use std::{
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::io::Errno;
use zerocopy::IntoBytes;

use super::{TICK, kernel::State};
use crate::sampler::{
    Pid,
    kperf::xnu::{Uuid, field},
};

/// Valid, of 64 bits, and word-sized.
pub(super) const WHOLE: u64 = 0x45;
/// Two frames and the entry that is none.
pub(super) const IN_KERNEL: &[u64] = &[0xffff_fe00_0700_1000, 0xffff_fe00_0700_2004, 0];

#[derive(Clone, Default)]
pub(super) struct Task {
    pub name: String,
    pub parent: Pid,
    pub is_reslid: bool,
    pub is_translated: bool,
    pub regions: Vec<Region>,
}

#[derive(Clone)]
pub(super) struct Region {
    pub address: u64,
    pub offset: u64,
    pub protection: u32,
    pub inode: u64,
    pub path: PathBuf,
}

#[derive(Default)]
pub(super) struct Thread {
    pub pid: Pid,
    pub name: String,
    owes_user_stack: bool,
}

const REGION_BYTES: u64 = 0x4000;

fn words(bytes: &[u8]) -> impl Iterator<Item = [u64; 4]> {
    bytes.chunks(32).map(|chunk| field(&[chunk, &[0; 32]].concat(), 0))
}

fn put(info: &mut [u8], offset: usize, bytes: &[u8]) {
    info[offset..offset + bytes.len()].copy_from_slice(bytes);
}

impl State {
    /// A process whose start nobody saw. Gives its thread.
    pub(super) fn start(&mut self, pid: Pid, name: &str) -> u64 {
        self.tasks.insert(pid, Task { name: name.into(), parent: 1, ..Task::default() });
        self.add_thread(pid)
    }

    pub(super) fn add_thread(&mut self, pid: Pid) -> u64 {
        self.last_thread += 1;
        self.threads.insert(self.last_thread, Thread { pid, ..Thread::default() });
        self.last_thread
    }

    pub(super) fn create_thread(&mut self, creator: u64, pid: Pid, is_for_exec: bool) -> u64 {
        let thread = self.add_thread(pid);
        self.log(creator, 0x0700_0004, [thread, pid.into(), is_for_exec.into(), 77]);
        self.log_name(creator, 0x0701_0004, pid);
        thread
    }

    pub(super) fn fork(&mut self, thread: u64, child: Pid) -> u64 {
        let parent = self.threads[&thread].pid;
        self.tasks.insert(child, Task { parent, ..self.tasks[&parent].clone() });
        self.create_thread(thread, child, false)
    }

    /// Gives the thread that takes the place of `old`.
    pub(super) fn exec(&mut self, old: u64, program: &Path) -> u64 {
        let pid = self.threads[&old].pid;
        let new = self.create_thread(old, pid, true);
        let task = self.tasks.get_mut(&pid).unwrap();
        (task.name, task.regions) =
            (program.file_name().unwrap().display().to_string(), Vec::new());
        self.log(new, 0x0700_0008, [pid.into(), 1, fs::metadata(program).unwrap().ino(), 0]);
        self.log_name(new, 0x0701_0008, pid);
        self.end_thread(old, true);
        new
    }

    pub(super) fn exit(&mut self, thread: u64) {
        let pid = self.threads[&thread].pid;
        self.end_thread(thread, true);
        self.tasks.remove(&pid);
    }

    pub(super) fn end_thread(&mut self, thread: u64, is_last_of_its_task: bool) {
        let pid = self.threads.remove(&thread).unwrap().pid;
        self.log(thread, 0x0700_0010, [pid.into(), 77, 0, 0]);
        if is_last_of_its_task {
            self.log_name(thread, 0x0701_000c, pid);
        }
        self.log(1, 0x0700_000c, [thread, 0, 0, 0]);
    }

    pub(super) fn name_thread(&mut self, thread: u64, name: &str) {
        self.threads.get_mut(&thread).unwrap().name = name.into();
        self.log_text(thread, 0x0701_0010, name.as_bytes());
    }

    /// Maps a file's code, and its data after that.
    pub(super) fn map(&mut self, pid: Pid, address: u64, path: &Path, offset: u64) {
        let (regions, inode) =
            (&mut self.tasks.get_mut(&pid).unwrap().regions, fs::metadata(path).unwrap().ino());
        regions.retain(|old| old.address != address && old.address != address + REGION_BYTES);
        for (skipped, protection) in [(0, 5), (REGION_BYTES, 3)] {
            let (address, offset) = (address + skipped, offset + skipped);
            regions.push(Region { address, offset, protection, inode, path: path.into() });
        }
        regions.sort_by_key(|region| region.address);
    }

    /// What dyld logs: 0 for an image that comes, 5 for one that goes, and 10 for the shared cache.
    pub(super) fn announce(
        &mut self,
        thread: u64,
        code: u32,
        path: &Path,
        uuid: Uuid,
        address: u64,
    ) {
        let (id, [low, high]) = (0x1f05_0000 | code << 2, field::<[u64; 2]>(&uuid, 0));
        let ids = [id.into(), 0x70ac_0000_0000_0001_u64];
        self.log_text(thread, 0x0701_0000, &[ids.as_bytes(), path.as_os_str().as_bytes()].concat());
        self.log(thread, id, [low, high, address, 1]);
        self.log(thread, id + 4, [9, ids[1], 0x0100_000c << 32, 0]);
        self.log_text(thread, 0x0701_0000, ids.as_bytes());
    }

    /// The timer fires while `thread` runs, in user code if there are no `kernel` entries.
    pub(super) fn tick(&mut self, thread: u64, kernel: &[u64]) {
        let timer = self.timers.first().filter(|timer| self.is_sampling && timer.period_ticks > 0);
        let Some(&action) = timer.and_then(|it| self.actions.get(it.action.checked_sub(1)?)) else {
            return;
        };
        let running = self.threads.get_mut(&thread).unwrap();
        let (pid, wants) = (running.pid, |bit| action.samplers & bit != 0);
        let is_new =
            wants(0x8) && pid != 0 && !std::mem::replace(&mut running.owes_user_stack, true);
        if wants(0x1 | 0x4) {
            self.log(thread, 0x2500_0001, [action.samplers, 1, action.user_data.into(), 0x21]);
            if wants(0x1) {
                self.log(thread, 0x2501_0004, [pid.into(), thread, 0, 0xfffc_0003]);
            }
            if wants(0x4) {
                self.log_stack(thread, 0x2502_0014, [0x4c, kernel.len() as u64, 0, 0], kernel);
            }
            self.log(thread, 0x2500_0002, [action.samplers, u64::from(is_new) * 2, 0, 0]);
        }
    }

    /// `header` is the flags, the count of synchronous entries, and a Swift task's index and count.
    pub(super) fn leave_kernel_with(&mut self, thread: u64, header: [u64; 4], entries: &[u64]) {
        let running = self.threads.get_mut(&thread).unwrap();
        if std::mem::take(&mut running.owes_user_stack) {
            let pid = running.pid;
            self.log(thread, 0x2500_0001, [0x9, 0x20, 0, 0]);
            self.log_stack(thread, 0x2502_0018, header, entries);
            self.log(thread, 0x2501_0004, [pid.into(), thread, 0, 0xfffc_0003]);
            self.log(thread, 0x2500_0002, [0x9, 0, 0, 0]);
        }
    }

    /// `chain` is what the frame pointers give, and `link` what the link register holds.
    pub(super) fn leave_kernel(&mut self, thread: u64, chain: &[u64], link: u64) {
        let entries = [chain, &[0, link]].concat();
        self.leave_kernel_with(thread, [WHOLE, entries.len() as u64, 0, 0], &entries);
    }

    /// Spends CPU time in user code, with one tick for each [`TICK`].
    pub(super) fn run(&mut self, thread: u64, time: Duration, chain: &[u64], link: u64) {
        for _ in 0..time.as_nanos() / TICK.as_nanos() {
            self.tick(thread, &[]);
            self.leave_kernel(thread, chain, link);
        }
    }

    fn log_stack(&mut self, thread: u64, id: u32, header: [u64; 4], entries: &[u64]) {
        self.log(thread, id, header);
        words(entries.as_bytes()).for_each(|four| self.log(thread, id - 8, four));
    }

    fn log_name(&mut self, thread: u64, id: u32, pid: Pid) {
        let name = words(self.tasks[&pid].name.as_bytes()).next().unwrap();
        self.log(thread, id, name);
    }

    fn log_text(&mut self, thread: u64, id: u32, text: &[u8]) {
        for (number, four) in words(text).enumerate() {
            let is_last = (number + 1) * 32 >= text.len();
            self.log(thread, id | u32::from(number == 0) | (u32::from(is_last) * 2), four);
        }
    }

    pub(super) fn thread_map(&self, room: &mut [u8]) -> Result<usize, Errno> {
        if room.len() / 32 < self.threads.len() * 5 / 4 {
            return Err(Errno::INVAL);
        }
        for (entry, (id, thread)) in room.chunks_exact_mut(32).zip(&self.threads) {
            put(entry, 0, id.as_bytes());
            put(entry, 8, thread.pid.max(1).as_bytes());
            put(entry, 12, self.tasks[&thread.pid].name.as_bytes());
        }
        Ok(self.threads.len() * 32)
    }

    pub(super) fn process_info(
        &mut self,
        pid: Pid,
        flavor: i32,
        argument: u64,
        info: &mut [u8],
    ) -> Result<usize, Errno> {
        if (flavor, argument) == (22, 0) {
            self.surveys += 1;
            self.before_next_survey.take().into_iter().for_each(|hook| hook(self));
        }
        let task = self.tasks.get(&pid).ok_or(Errno::SRCH)?;
        match (flavor, info.len()) {
            (13, 64) => {
                put(info, 4, task.parent.as_bytes());
                put(info, 16, task.name.as_bytes());
                put(info, 32, (u32::from(task.is_translated) << 25).as_bytes());
            }
            (15, 112) => {
                let thread = self.threads.get(&argument).filter(|thread| thread.pid == pid);
                put(info, 48, thread.ok_or(Errno::SRCH)?.name.as_bytes());
            }
            (22, 1272) => {
                let mut regions = task.regions.iter();
                let region =
                    regions.find(|it| argument < it.address + REGION_BYTES).ok_or(Errno::INVAL)?;
                put(info, 0, region.protection.as_bytes());
                put(info, 16, region.offset.as_bytes());
                put(info, 80, [region.address, REGION_BYTES].as_bytes());
                put(info, 104, region.inode.as_bytes());
                put(info, 248, region.path.as_os_str().as_bytes());
            }
            _ => return Err(Errno::NOMEM),
        }
        Ok(info.len())
    }
}
