//! What is known of one process.

use std::{rc::Rc, sync::Arc, time::Duration};

use super::{
    address_space::{AddressSpace, Mapping, SamplerCopy},
    containers::Containers,
};
use crate::{
    clock::Timestamp,
    labels::{Cgroup, Image},
    pipeline::sample::RecordingId,
    sampler::{CodeMapping, Incarnation, Pid, Snapshot, System},
};

/// No id changes when a cgroup is renamed, or with a move in a v1 hierarchy that was mounted late.
const CGROUP_REUSE: Duration = Duration::from_secs(10);
/// How often a process is read again for executing code that it is not known to have.
const REREAD_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(in crate::pipeline) struct Process {
    pub parent: Pid,
    /// Its ancestors as they were when it began, and then itself.
    pub(super) pid_path: Option<Arc<[Pid]>>,
    pub image: Arc<Image>,
    /// When `image` began.
    pub since: Timestamp,
    /// Learnt from the image's first sample.
    pub incarnation: Option<Incarnation>,
    pub space: AddressSpace,
    pub executable: Option<Rc<Mapping>>,
    /// When `space` was last known to be complete.
    pub(super) complete_at: Option<Timestamp>,
    /// A snapshot of it was taken by this time, and may still be on its way through the queue.
    pub(super) reread_at: Timestamp,
    /// A snapshot failed or took long, and none is tried before this time.
    pub(super) unreadable_until: Timestamp,
    pub has_samples: bool,
    /// How many of them had a user stack.
    pub stacks: u64,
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
    pub(super) fn new(pid: Pid) -> Self {
        Self { image: Image::new(pid), ..Self::default() }
    }

    /// Takes over what a child shares with its parent.
    pub(super) fn inherit(&mut self, parent: &Self) {
        self.space = parent.space.clone();
        self.complete_at = parent.complete_at;
        self.recordings.clone_from(&parent.recordings);
        self.membership = parent.membership.clone().map(|it| Membership { read_at: None, ..it });
        self.set_executable(parent.executable.clone());
    }

    /// Forgets the program that it ran so far.
    pub(super) fn begin_image(&mut self, time: Timestamp) {
        let membership = self.membership.take().map(|it| Membership { read_at: None, ..it });
        let (parent, recordings) = (self.parent, std::mem::take(&mut self.recordings));
        let (image, pid_path) = (Image::new(self.image.pid), self.pid_path.take());
        *self = Self {
            parent,
            pid_path,
            image,
            since: time,
            recordings,
            membership,
            ..Self::default()
        };
    }

    /// Through these its files are reached, the second once it has gone itself.
    pub(in crate::pipeline) fn pids(&self) -> [Pid; 2] {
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
    pub(super) fn mark_incomplete(&mut self, now: Timestamp) {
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
