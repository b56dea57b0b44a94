//! Follows threads and processes through the reports, and joins each tick to its user stack.

use std::{sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use profd_unwind::RuntimeAddress;

use super::{
    decode::Report,
    images::{Allowance, Announcement, Images, Survey},
    libproc::{self, MAX_THREADS},
    process::Process,
    shared_cache::SharedCache,
    stack::RawStack,
    waiting::{MAX_WAITING, Tick, USER_STACK_TIMEOUT, Waiting},
    xnu::Xnu,
};
use crate::{
    clock::Timestamp,
    sampler::{Event, EventKind, LeafCaller, Pid, TaskName},
};

const KERNEL: Pid = 0;
const CPU_TYPE_ARM64: u32 = 0x0100_000c;
/// A process has ticks after its exit is logged, while the kernel tears it down.
const LINGER: Duration = Duration::from_secs(2);

struct Thread {
    pid: Pid,
    /// `None` until libproc has been asked. Only a name that a thread gives itself is logged.
    name: Option<TaskName>,
}

pub(super) struct Tracker {
    pub xnu: Arc<dyn Xnu>,
    cache: Option<SharedCache>,
    last_entry: fn(RuntimeAddress) -> LeafCaller,
    threads: HashMap<u64, Thread>,
    /// Bounded by the highest pid.
    pub processes: HashMap<Pid, Process>,
    pub waiting: Waiting,
    allowance: Allowance,
    pub events: Vec<Event>,
}

impl Tracker {
    pub(super) fn new(xnu: Arc<dyn Xnu>, cache: Option<SharedCache>) -> Self {
        let is_arm = xnu.number::<u32>(c"hw.cputype").is_ok_and(|cpu| cpu == CPU_TYPE_ARM64);
        Self {
            xnu,
            cache,
            last_entry: if is_arm { LeafCaller::InLinkRegister } else { LeafCaller::OnTopOfStack },
            threads: HashMap::default(),
            processes: HashMap::default(),
            waiting: Waiting::default(),
            allowance: Allowance::default(),
            events: Vec::new(),
        }
    }

    pub(super) fn handle(&mut self, time: Timestamp, thread: u64, report: Report) {
        match report {
            Report::Tick { pid, period_nanoseconds, kernel, is_new_visit } => {
                if is_new_visit {
                    self.finish_thread(thread, Some(&RawStack::default()));
                }
                let Some((pid, thread_name)) = self.identify(thread, pid, time) else {
                    return self.emit(time, EventKind::LostSamples(1));
                };
                let kernel_frames = kernel.kernel_frames();
                self.add(Tick {
                    time,
                    pid,
                    thread,
                    thread_name,
                    period_nanoseconds,
                    kernel_frames,
                });
            }
            Report::UserStack(stack) => self.finish_thread(thread, Some(&stack)),
            Report::NewThread { thread: new, pid, is_for_exec } => {
                let is_running = self.processes.get(&pid).is_some_and(|it| it.ended.is_none());
                if !is_running && !is_for_exec {
                    let parent = self.threads.get(&thread).map_or(KERNEL, |creator| creator.pid);
                    self.fork(parent, pid, time).first_thread = new;
                }
                self.add_thread(new, Thread { pid, name: None }, time);
            }
            Report::Exec { pid, inode } => {
                self.add_thread(thread, Thread { pid, name: None }, time);
                for tick in self.waiting.take_if(|tick| tick.pid == pid) {
                    self.finish(tick, None);
                }
                self.begin_program(pid, Images::after_exec(inode), time).first_thread = thread;
            }
            Report::ThreadName(name) => {
                self.threads.entry(thread).and_modify(|thread| thread.name = Some(name));
            }
            Report::ThreadExiting => self.finish_thread(thread, None),
            Report::ThreadGone(gone) => {
                self.finish_thread(gone, None);
                self.threads.remove(&gone);
            }
            Report::Lost => self.start_over(time),
            report => _ = self.update_process(time, thread, report),
        }
    }

    fn update_process(&mut self, time: Timestamp, thread: u64, report: Report) -> Option<()> {
        let (pid, cache) = (self.threads.get(&thread)?.pid, self.cache.as_ref());
        // The last thread of the program before an exec logs an exit too.
        let process = self.processes.get_mut(&pid).filter(|it| thread >= it.first_thread)?;
        match report {
            Report::ProcessName(name) => process.name = name,
            Report::ProcessExit => {
                process.ended = Some(time);
                self.emit(time, EventKind::Exit(pid));
            }
            Report::SharedCache { uuid, address } => {
                process.images.announce_cache(uuid, address, cache);
            }
            Report::Loaded { uuid, address, path } => {
                let (path, allowance) =
                    (path.filter(|it| it.is_absolute())?, self.allowance.clone());
                process.images.announce(
                    address,
                    Announcement { path, uuid, time, allowance },
                    cache,
                );
            }
            Report::Unloaded { address } if process.images.knows(address) => {
                process.report_samples(cache, &mut self.events);
                process.images.unload(address, &self.allowance);
            }
            _ => {}
        }
        Some(())
    }

    /// The pid in a tick can be forged, so it counts only for a thread that is not known.
    fn identify(
        &mut self,
        id: u64,
        claimed: Option<Pid>,
        time: Timestamp,
    ) -> Option<(Pid, TaskName)> {
        if !self.threads.contains_key(&id) {
            self.add_thread(id, Thread { pid: claimed?, name: None }, time);
        }
        let Thread { pid, name } = self.threads.get_mut(&id)?;
        let ask = || libproc::thread_name(&*self.xnu, *pid, id).unwrap_or_default();
        Some((*pid, *name.get_or_insert_with(ask)))
    }

    fn add(&mut self, tick: Tick) {
        let process = self.process(tick.pid, tick.time);
        if tick.pid == KERNEL || tick.thread < process.first_thread {
            return self.finish(tick, None);
        }
        if self.waiting.len() >= MAX_WAITING {
            self.give_up_before(Timestamp::NEVER);
        }
        self.waiting.push(tick);
    }

    /// Without a `stack`, the ticks have no user part. With an empty one, theirs is missing.
    fn finish_thread(&mut self, thread: u64, stack: Option<&RawStack>) {
        self.waiting.take_thread(thread).into_iter().for_each(|tick| self.finish(tick, stack));
    }

    fn give_up_before(&mut self, time: Timestamp) {
        for tick in self.waiting.take_if(|tick| tick.time < time) {
            self.finish(tick, Some(&RawStack::default()));
        }
    }

    fn finish(&mut self, tick: Tick, stack: Option<&RawStack>) {
        let last_entry = self.last_entry;
        let process = self.process(tick.pid, tick.time);
        let user = stack.map(|stack| stack.user_stack(process.incarnation, last_entry));
        process.samples.push((tick, user));
    }

    fn add_thread(&mut self, id: u64, thread: Thread, time: Timestamp) {
        if self.threads.len() >= MAX_THREADS {
            self.threads.clear();
        }
        self.process(thread.pid, time);
        self.threads.insert(id, thread);
    }

    fn process(&mut self, pid: Pid, time: Timestamp) -> &mut Process {
        self.processes.entry(pid).or_insert_with(|| {
            let info = libproc::short_info(&*self.xnu, pid);
            let (parent, name) = info.map(|info| (info.parent, info.name)).unwrap_or_default();
            Process::new(parent, name, time)
        })
    }

    fn fork(&mut self, parent: Pid, child: Pid, time: Timestamp) -> &mut Process {
        if let Some(mut before) = self.processes.remove(&child) {
            before.report_samples(self.cache.as_ref(), &mut self.events);
        }
        self.emit(time, EventKind::Fork { parent, child });
        let inherited = self.processes.get(&parent).map(|it| (it.name, it.images.for_child()));
        let (name, images) = inherited.unwrap_or_default();
        let process = self.processes.entry(child).or_insert(Process::new(parent, name, time));
        process.images = images;
        process
    }

    fn begin_program(&mut self, pid: Pid, images: Images, time: Timestamp) -> &mut Process {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.report_samples(self.cache.as_ref(), &mut self.events);
        }
        self.emit(time, EventKind::Exec(pid));
        let process = self.process(pid, time);
        process.begin_program(images);
        process
    }

    /// Any process may have forked, changed its program or ended in what was lost.
    fn start_over(&mut self, time: Timestamp) {
        self.give_up_before(Timestamp::NEVER);
        let before: HashSet<Pid> = self
            .processes
            .iter()
            .filter(|(_, it)| it.ended.is_none())
            .map(|(&pid, _)| pid)
            .collect();
        self.threads.clear();
        let mut running = HashSet::default();
        let Ok(threads) = libproc::threads(&*self.xnu) else {
            tracing::warn!("the kernel did not list its threads, so processes may be out of date");
            return before
                .into_iter()
                .for_each(|pid| _ = self.begin_program(pid, Images::default(), time));
        };
        for thread in threads {
            let pid = thread.pid;
            if running.insert(pid) {
                if !before.contains(&pid) {
                    let parent =
                        libproc::short_info(&*self.xnu, pid).map_or(KERNEL, |it| it.parent);
                    self.fork(parent, pid, time);
                }
                self.begin_program(pid, Images::default(), time).name = thread.process_name;
            }
            self.threads.insert(thread.id, Thread { pid, name: None });
        }
        for &pid in before.difference(&running) {
            self.begin_program(pid, Images::default(), time).ended = Some(time);
            self.emit(time, EventKind::Exit(pid));
        }
    }

    /// Reads the processes whose samples have addresses that nothing explains yet.
    pub(super) fn survey(&mut self, now: Timestamp) -> Vec<(Pid, Option<Survey>)> {
        self.give_up_before(now - USER_STACK_TIMEOUT);
        let wanting = self.processes.iter().filter(|&(&pid, process)| {
            pid != KERNEL
                && !process.samples.is_empty()
                && process.ended.is_none()
                && process.images.wants_survey(process.addresses(), self.cache.as_ref(), now)
        });
        wanting.map(|(&pid, _)| (pid, Survey::take(&*self.xnu, pid))).collect()
    }

    /// Reports every sample that has its user stack, or will get none.
    pub(super) fn report(&mut self, surveys: Vec<(Pid, Option<Survey>)>, now: Timestamp) {
        let cache = self.cache.as_ref();
        for (pid, survey) in surveys {
            self.processes.entry(pid).and_modify(|it| it.images.adopt(survey, cache, now));
        }
        self.processes.retain(|_, process| {
            process.report_samples(cache, &mut self.events);
            process.ended.is_none_or(|ended| now < ended + LINGER)
        });
    }

    fn emit(&mut self, time: Timestamp, kind: EventKind) {
        self.events.push(Event { time, kind });
    }

    #[cfg(test)]
    pub(super) fn threads_and_announcements(&self) -> (usize, usize) {
        (self.threads.len(), self.allowance.used())
    }
}
