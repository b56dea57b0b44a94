//! The table of processes, as it stood at the time of the event being handled.

pub(super) mod address_space;
mod containers;
mod process;

use std::{collections::VecDeque, io, sync::Arc, time::Duration};

use foldhash::HashMap;

pub(super) use self::process::Process;
use self::{
    address_space::{MAX_REGIONS, SamplerCopy},
    containers::Containers,
};
use super::{
    queue::{Entry, EventQueue},
    sample::Attributed,
};
use crate::{
    clock::{SharedClock, Timestamp},
    labels::{Image, State, Task},
    problems::Problems,
    sampler::{Cause, CodeMapping, Life, Pid, Sample, Sampler, Snapshot, System},
};

const MAX_PROCESSES: usize = 1 << 18;
/// A process still has samples after its exit is reported, while the kernel tears it down.
const LINGER: Duration = Duration::from_secs(2);
/// Following a process that has more is exempt from the CPU budget.
pub(super) const MANY_MAPPINGS: usize = 1024;
/// How far up a process's ancestors are traced.
const MAX_GENERATIONS: usize = 32;
const SNAPSHOT_RETRY: Duration = Duration::from_millis(10);
/// A process with many mappings is not read again for this many times as long as that took.
const SNAPSHOT_BACKOFF: u32 = 200;

pub(super) struct ProcessTable {
    clock: SharedClock,
    problems: Problems,
    table: HashMap<Pid, Process>,
    containers: Containers,
    lost_records: u64,
    /// The time spent on snapshots of processes with many mappings.
    exempt_time: Duration,
    /// Those that may have ended, by the time at which to look.
    ending: VecDeque<(Timestamp, Pid)>,
    /// Events up to this time may be missing.
    lost_until: Timestamp,
    /// When every process was last checked for an exit that went unreported.
    checked_at: Timestamp,
}

impl ProcessTable {
    pub(super) fn start(clock: SharedClock, problems: Problems) -> io::Result<Self> {
        Ok(Self {
            containers: Containers::start(problems.clone())?,
            clock,
            problems,
            table: HashMap::default(),
            lost_records: 0,
            exempt_time: Duration::ZERO,
            ending: VecDeque::new(),
            lost_until: Timestamp::default(),
            checked_at: Timestamp::default(),
        })
    }

    pub(super) fn lost_records(&self) -> u64 {
        self.lost_records
    }

    pub(super) fn take_exempt_time(&mut self) -> Duration {
        std::mem::take(&mut self.exempt_time)
    }

    /// The time of the oldest sample whose container's names are about to be found.
    pub(super) fn oldest_unlabelled(&mut self, now: Timestamp) -> Option<Timestamp> {
        self.containers.oldest_awaited(now)
    }

    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    pub(super) fn get(&self, pid: Pid) -> Option<&Process> {
        self.table.get(&pid)
    }

    /// Adds a process that was not known, with nothing known of it.
    pub(super) fn entry(&mut self, pid: Pid, time: Timestamp) -> &mut Process {
        if !self.table.contains_key(&pid) {
            self.make_room();
            // Its exit may have been reported already.
            self.exit(pid, time);
        }
        self.table.entry(pid).or_insert_with(|| Process::new(pid))
    }

    /// Whether its mappings are known, with no event missing.
    fn is_complete(&self, pid: Pid) -> bool {
        self.get(pid)
            .and_then(|process| process.complete_at)
            .is_some_and(|at| at >= self.lost_until)
    }

    pub(super) fn fork(&mut self, parent: Pid, child: Pid, time: Timestamp) {
        let mut process = Process::new(child);
        (process.parent, process.since) = (parent, time);
        process.pid_path = Some(self.pid_path(parent, child));
        if let Some(parent) = self.table.get(&parent) {
            process.inherit(parent);
        }
        self.make_room();
        self.table.insert(child, process);
    }

    /// The nearest of a process's ancestors, and then itself.
    fn pid_path(&self, mut parent: Pid, child: Pid) -> Arc<[Pid]> {
        let mut path = vec![child];
        while parent != 0 && path.len() < MAX_GENERATIONS {
            let process = self.get(parent);
            if let Some(known) = process.and_then(|it| it.pid_path.as_ref()) {
                path.extend(known.iter().rev());
                break;
            }
            path.push(std::mem::replace(&mut parent, process.map_or(0, |it| it.parent)));
        }
        path.into_iter().take(MAX_GENERATIONS).rev().collect()
    }

    pub(super) fn exec(&mut self, pid: Pid, time: Timestamp) {
        let process = self.entry(pid, time);
        process.begin_image(time);
        process.complete_at = Some(time);
    }

    pub(super) fn exit(&mut self, pid: Pid, time: Timestamp) {
        if self.ending.len() < MAX_PROCESSES {
            self.ending.push_back((time + LINGER, pid));
        } else {
            self.lose_events(time);
        }
    }

    fn lose_events(&mut self, until: Timestamp) {
        self.lost_until = self.lost_until.max(until);
    }

    /// Each process is then read again at its next sample.
    pub(super) fn lose_records(&mut self, records: u64) {
        self.lost_records += records;
        self.lose_events(self.clock.now());
    }

    pub(super) fn get_mut(&mut self, pid: Pid) -> Option<&mut Process> {
        self.table.get_mut(&pid)
    }

    pub(super) fn mark_incomplete(&mut self, pid: Pid, now: Timestamp) {
        if let Some(process) = self.table.get_mut(&pid) {
            process.mark_incomplete(now);
        }
    }

    pub(super) fn map(
        &mut self,
        sampler: &mut dyn Sampler,
        pid: Pid,
        mapping: CodeMapping,
        time: Timestamp,
    ) -> &Process {
        let now = self.clock.now();
        let process = self.entry(pid, time);
        let before = process.space.regions().len();
        if process.map(mapping, now) == SamplerCopy::Outdated {
            sampler.unload_mappings(pid);
        }
        if before == MAX_REGIONS && process.space.regions().len() < before {
            self.report_too_many(pid);
        }
        &self.table[&pid]
    }

    /// Also gives the snapshot's mappings, as far as there was room for them.
    pub(super) fn apply(
        &mut self,
        sampler: &mut dyn Sampler,
        pid: Pid,
        mut snapshot: Snapshot,
        time: Timestamp,
    ) -> (&Process, Vec<CodeMapping>) {
        let (now, has_too_many) = (self.clock.now(), snapshot.mappings.len() > MAX_REGIONS);
        if has_too_many {
            address_space::trim(&mut snapshot);
        }
        let mappings = snapshot.mappings.clone();
        if self.entry(pid, time).apply(snapshot, time, now) == SamplerCopy::Outdated {
            sampler.unload_mappings(pid);
        }
        if has_too_many {
            self.report_too_many(pid);
        }
        (&self.table[&pid], mappings)
    }

    fn report_too_many(&self, pid: Pid) {
        let path = self.get(pid).and_then(|process| process.image.path.get());
        self.problems.report(format!(
            "{} has mapped code in over {MAX_REGIONS} places; its stacks can end in the smallest",
            path.map_or("a process", String::as_str)
        ));
    }

    /// Notices an exec or a reused pid whose record was lost. Says whether the process is new.
    pub(super) fn observe(&mut self, sample: &Sample, time: Timestamp) -> bool {
        let is_new = self.get(sample.pid).is_none();
        let process = self.entry(sample.pid, time);
        match process.incarnation.zip(sample.user.as_ref()) {
            Some((known, user)) if known != user.incarnation && time >= process.since => {
                process.begin_image(time);
                known.start_time != user.incarnation.start_time
            }
            _ => is_new,
        }
    }

    /// Puts a process whose fork went unreported in the recordings of its ancestors.
    pub(super) fn inherit_recordings(&mut self, system: &dyn System, pid: Pid, now: Timestamp) {
        let ancestors = std::iter::successors(system.parent(pid), |&pid| system.parent(pid));
        let recordings = (ancestors.take(MAX_GENERATIONS))
            .filter_map(|ancestor| self.get(ancestor))
            .map(|ancestor| &ancestor.recordings)
            .find(|recordings| !recordings.is_empty())
            .cloned();
        self.entry(pid, now).recordings = recordings.unwrap_or_default();
    }

    /// `None` if the process had to be read first. The sample then goes back in the `queue`, behind
    /// the snapshot, so that an exec in between is noticed.
    pub(super) fn admit(
        &mut self,
        system: &mut dyn System,
        queue: &mut EventQueue,
        sample: Box<Sample>,
        time: Timestamp,
        now: Timestamp,
    ) -> Option<Attributed> {
        if sample.user.is_some() && !self.is_complete(sample.pid) {
            self.take_snapshot(system, queue, &sample, now);
            let process = self.entry(sample.pid, time);
            if process.reread_at >= now {
                queue.push(process.reread_at, Entry::Deferred(sample, time));
                return None;
            }
            if process.incarnation.is_none() {
                return Some(self.label(system, *sample, time, false));
            }
        }
        Some(self.attribute(system, *sample, time))
    }

    fn take_snapshot(
        &mut self,
        system: &dyn System,
        queue: &mut EventQueue,
        sample: &Sample,
        now: Timestamp,
    ) {
        let is_due = |it: &&mut Process| it.reread_at < now && it.unreadable_until < now;
        let Some(process) = self.table.get_mut(&sample.pid).filter(is_due) else { return };
        let taken = self.clock.now();
        // Another name is the one sign of an unreported exec since the sample.
        let snapshot = system.snapshot(sample.pid);
        let Some(snapshot) = snapshot.filter(|it| it.name == sample.process_name.text()) else {
            process.unreadable_until = taken + SNAPSHOT_RETRY;
            return;
        };
        process.reread_at = self.clock.now();
        if snapshot.mappings.len() > MANY_MAPPINGS {
            let cost = process.reread_at.since(taken);
            self.exempt_time += cost;
            process.unreadable_until = taken + SNAPSHOT_BACKOFF * cost;
        }
        queue.push(taken, Entry::Snapshot(sample.pid, snapshot.into()));
    }

    /// For a sample whose process needs no snapshot, or has just had one.
    pub(super) fn attribute(
        &mut self,
        system: &mut dyn System,
        sample: Sample,
        time: Timestamp,
    ) -> Attributed {
        let process = self.entry(sample.pid, time);
        let has_mappings = time >= process.since
            && sample.user.as_ref().is_none_or(|user| {
                *process.incarnation.get_or_insert(user.incarnation) == user.incarnation
            });
        self.label(system, sample, time, has_mappings)
    }

    fn label(
        &mut self,
        system: &mut dyn System,
        sample: Sample,
        time: Timestamp,
        has_mappings: bool,
    ) -> Attributed {
        let Sample { pid, tid, process_name, thread_name, cgroup_id, cause, kernel_frames, user } =
            sample;
        let unknown = self.get(pid).filter(|it| it.pid_path.is_none() && it.parent != 0);
        let found = unknown.map(|process| self.pid_path(process.parent, pid));
        let process = self.table.entry(pid).or_insert_with(|| Process::new(pid));
        (process.has_samples, process.pid_path) = (
            process.has_samples || !matches!(cause, Cause::Resident { .. }),
            process.pid_path.take().or(found),
        );
        let task = Task {
            sample_type: cause.sample_type(),
            image: if has_mappings { process.image.clone() } else { Image::new(pid) },
            tid,
            process_name,
            thread_name,
            cgroup: process.cgroup(system, &mut self.containers, cgroup_id, time),
            state: State::OnCpu,
            ns_per_sample: None,
            waker: None,
            longest_wait: None,
            app_labels: <_>::default(),
        };
        if let Some(path) = &process.pid_path {
            task.image.pid_path.get_or_init(|| path.clone());
        }
        let trees = process.recordings.clone();
        Attributed {
            time,
            cause,
            task,
            trees,
            ids: <_>::default(),
            kernel_frames,
            user,
            has_mappings,
        }
    }

    /// Forgets the processes that have ended.
    pub(super) fn sweep(&mut self, system: &dyn System, now: Timestamp) {
        self.containers.sweep();
        if self.checked_at < self.lost_until && now > self.checked_at + 5 * LINGER {
            self.checked_at = now;
            self.ending = self.table.keys().map(|&pid| (now + LINGER, pid)).collect();
        }
        while let Some((_, pid)) = self.ending.pop_front_if(|(due, _)| *due <= now) {
            match system.life(pid) {
                // One that took over the pid has an exit of its own to come.
                Life::Running => {}
                Life::WithoutMainThread => self.ending.push_back((now + LINGER, pid)),
                Life::Ended
                    if self.get(pid).is_some_and(|process| now < process.since + LINGER) =>
                {
                    self.ending.push_back((now + LINGER, pid));
                }
                Life::Ended => drop(self.table.remove(&pid)),
            }
        }
    }

    /// A process that is dropped is read again at its next sample.
    fn make_room(&mut self) {
        if self.table.len() >= MAX_PROCESSES {
            let mut position = 0;
            self.table.retain(|_, _| {
                position += 1;
                position % 8 != 0
            });
        }
    }
}
