//! The table of processes, as it stood at the time of the event being handled.

use std::{collections::VecDeque, rc::Rc, sync::Arc, time::Duration};

use foldhash::HashMap;

use super::{
    containers::Containers,
    recordings::RecordingId,
    space::{AddressSpace, Mapping, SamplerCopy},
};
use crate::{
    clock::Timestamp,
    labels::{Cgroup, Image},
    sampler::{CodeMapping, Incarnation, Life, Pid, Snapshot, System, TaskName},
};

const MAX_PROCESSES: usize = 1 << 18;
/// A process still has samples after its exit is reported, while the kernel tears it down.
const LINGER: Duration = Duration::from_secs(2);
/// No id changes when a cgroup is renamed, or with a move in a v1 hierarchy that was mounted late.
const CGROUP_REUSE: Duration = Duration::from_secs(10);
/// How often a process is read again for executing code that it is not known to have.
const REREAD_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Process {
    pub parent: Pid,
    pub image: Arc<Image>,
    /// When `image` began.
    pub since: Timestamp,
    /// Learnt from the image's first sample.
    pub incarnation: Option<Incarnation>,
    pub space: AddressSpace,
    pub executable: Option<Rc<Mapping>>,
    /// When `space` was last known to be complete.
    complete_at: Option<Timestamp>,
    /// A snapshot of it was taken by this time, and may still be on its way through the queue.
    pub reread_at: Timestamp,
    /// A snapshot failed or took long, and none is tried before this time.
    pub unreadable_until: Timestamp,
    /// Its name at its last sample.
    pub sampled_as: Option<TaskName>,
    /// The recordings of a process tree that it belongs to.
    pub recordings: Vec<RecordingId>,
    membership: Option<Membership>,
}

#[derive(Clone)]
struct Membership {
    id: u64,
    cgroup: Option<Arc<Cgroup>>,
    read_at: Option<Timestamp>,
}

impl Process {
    /// Forgets the program that it ran so far.
    pub(super) fn begin_image(&mut self, time: Timestamp) {
        let membership = self.membership.take().map(|it| Membership { read_at: None, ..it });
        let (parent, recordings) = (self.parent, std::mem::take(&mut self.recordings));
        let image = Image::new(self.image.pid);
        *self = Self { parent, image, since: time, recordings, membership, ..Self::default() };
    }

    /// Through these its files are reached, the second once it has gone itself.
    pub(super) fn pids(&self) -> [Pid; 2] {
        [self.image.pid, self.parent]
    }

    pub(super) fn map(&mut self, new: CodeMapping, now: Timestamp) -> SamplerCopy {
        let is_executable =
            |mapping| self.executable.as_ref().is_some_and(|own| Rc::ptr_eq(own, mapping));
        // Programs move their own code onto huge pages. It is still that file's code.
        if new.file.is_none()
            && self.space.overlapping(&new.range).iter().any(|old| is_executable(&old.mapping))
        {
            return SamplerCopy::Valid;
        }
        // Exec maps the executable before anything else.
        let is_first = self.complete_at == Some(self.since) && self.space.regions().is_empty();
        let copy = self.space.insert(new, now);
        if is_first {
            self.set_executable(self.space.regions().first().map(|first| first.mapping.clone()));
        }
        copy
    }

    pub(super) fn apply(
        &mut self,
        snapshot: Snapshot,
        time: Timestamp,
        now: Timestamp,
    ) -> SamplerCopy {
        let Snapshot { parent, mappings, executable, .. } = snapshot;
        let executable = executable.map(|position| mappings[position].range.start);
        (self.parent, self.complete_at) = (parent, Some(time));
        let copy = self.space.merge(mappings, now);
        self.set_executable(
            executable.and_then(|start| Some(self.space.find(start)?.mapping.clone())),
        );
        copy
    }

    fn set_executable(&mut self, mapping: Option<Rc<Mapping>>) {
        let inode = |mapping: &Rc<Mapping>| mapping.file.as_ref().map(|file| file.name.inode);
        let Some(file) = mapping.as_ref().and_then(|mapping| mapping.file.as_ref()) else { return };
        if self.executable.as_ref().is_some_and(|before| inode(before) != Some(file.name.inode)) {
            self.image = Image::new(self.image.pid);
        }
        self.image.path.get_or_init(|| file.name.path.to_string_lossy().into_owned());
        self.executable = mapping;
    }

    /// It ran code that it is not known to have, as after `mremap`.
    pub(super) fn doubt(&mut self, now: Timestamp) {
        if now > self.reread_at + REREAD_INTERVAL {
            self.complete_at = None;
        }
    }

    /// The cgroup that its sample at `time` gave as `id`.
    pub(super) fn cgroup(
        &mut self,
        system: &mut dyn System,
        containers: &mut Containers,
        id: u64,
        time: Timestamp,
    ) -> Option<Arc<Cgroup>> {
        let known = self.membership.take().filter(|known| known.id == id);
        let is_fresh = |it: &Membership| it.read_at.is_some_and(|at| time < at + CGROUP_REUSE);
        let membership = self.membership.insert(match known {
            Some(known) if is_fresh(&known) => known,
            known => {
                let path = system.cgroup(self.image.pid, id);
                let cgroup = path.map(|path| containers.cgroup(path, time));
                let cgroup = cgroup.or(known.and_then(|known| known.cgroup));
                Membership { id, cgroup, read_at: Some(time) }
            }
        });
        membership.cgroup.clone()
    }
}

#[derive(Default)]
pub(super) struct Processes {
    table: HashMap<Pid, Process>,
    /// Those that may have ended, by the time at which to look.
    ending: VecDeque<(Timestamp, Pid)>,
    /// Events up to this time may be missing.
    lost_until: Timestamp,
    /// When every process was last checked for an exit that went unreported.
    checked_at: Timestamp,
}

impl Processes {
    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    pub(super) fn get(&self, pid: Pid) -> Option<&Process> {
        self.table.get(&pid)
    }

    pub(super) fn get_mut(&mut self, pid: Pid) -> Option<&mut Process> {
        self.table.get_mut(&pid)
    }

    /// Adds a process that was not known, with nothing known of it.
    pub(super) fn entry(&mut self, pid: Pid, time: Timestamp) -> &mut Process {
        if !self.table.contains_key(&pid) {
            self.make_room();
            // Its exit may have been reported already.
            self.exit(pid, time);
        }
        self.table
            .entry(pid)
            .or_insert_with(|| Process { image: Image::new(pid), ..Process::default() })
    }

    /// Whether its mappings are known, with no event missing.
    pub(super) fn is_complete(&self, pid: Pid) -> bool {
        self.get(pid)
            .and_then(|process| process.complete_at)
            .is_some_and(|at| at >= self.lost_until)
    }

    pub(super) fn fork(&mut self, parent: Pid, child: Pid, time: Timestamp) {
        let mut process =
            Process { parent, image: Image::new(child), since: time, ..Process::default() };
        if let Some(parent) = self.table.get(&parent) {
            process.space = parent.space.clone();
            process.complete_at = parent.complete_at;
            process.recordings.clone_from(&parent.recordings);
            process.membership =
                parent.membership.clone().map(|it| Membership { read_at: None, ..it });
            process.set_executable(parent.executable.clone());
        }
        self.make_room();
        self.table.insert(child, process);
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

    pub(super) fn lose_events(&mut self, until: Timestamp) {
        self.lost_until = self.lost_until.max(until);
    }

    pub(super) fn has_ending(&self) -> bool {
        !self.ending.is_empty()
    }

    /// Forgets the processes that have ended.
    pub(super) fn sweep(&mut self, system: &dyn System, now: Timestamp) {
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
