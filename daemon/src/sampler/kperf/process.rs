//! One process, and its samples until their images are known.

use profd_unwind::RuntimeAddress;

use super::{images::Images, shared_cache::SharedCache, waiting::Tick};
use crate::{
    clock::Timestamp,
    sampler::{
        Cause, CodeMapping, Event, EventKind, FileMapping, Incarnation, LeafCaller, Pid, Sample,
        Snapshot, TaskName, UserStack,
    },
};

pub(super) struct Process {
    pub parent: Pid,
    pub name: TaskName,
    pub incarnation: Incarnation,
    /// Thread ids only grow, so those below this belong to a program that it has replaced.
    pub first_thread: u64,
    pub ended: Option<Timestamp>,
    pub images: Images,
    pub samples: Vec<(Tick, Option<UserStack>)>,
    is_introduced: bool,
}

impl Process {
    pub(super) fn new(parent: Pid, name: TaskName, time: Timestamp) -> Self {
        Self {
            parent,
            name,
            incarnation: Incarnation { start_time: time.0, exec_count: 0 },
            first_thread: 0,
            ended: None,
            images: Images::default(),
            samples: Vec::new(),
            is_introduced: false,
        }
    }

    /// Its samples so far must have been reported.
    pub(super) fn begin_program(&mut self, images: Images) {
        self.incarnation.exec_count += 1;
        (self.images, self.ended) = (images, None);
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = RuntimeAddress> {
        self.samples
            .iter()
            .filter_map(|(_, user)| user.as_ref())
            .flat_map(|it| it.frames.iter().copied())
    }

    /// Reports its samples, each after the images that it is the first to hit.
    pub(super) fn report_samples(&mut self, cache: Option<&SharedCache>, events: &mut Vec<Event>) {
        self.samples.sort_by_key(|(tick, _)| tick.time);
        for (tick, user) in std::mem::take(&mut self.samples) {
            let Tick { time, pid, thread, thread_name, period_nanoseconds, kernel_frames } = tick;
            let mut new = Vec::from_iter(self.images.report_executable());
            if let Some(user) = &user {
                let addresses =
                    user.frames.iter().copied().chain(user.leaf_caller.map(LeafCaller::call));
                new.extend(
                    addresses.filter_map(|address| self.images.report(address, time, cache)),
                );
            }
            if !std::mem::replace(&mut self.is_introduced, true) || !new.is_empty() {
                events.push(Event { time, kind: EventKind::Found(pid, self.snapshot(new).into()) });
            }
            let sample = Sample {
                pid,
                #[expect(clippy::cast_possible_truncation, reason = "a label, which may wrap")]
                tid: thread as u32,
                process_name: self.name,
                thread_name: if thread_name == TaskName::default() {
                    self.name
                } else {
                    thread_name
                },
                cgroup_id: 0,
                cause: Cause::Tick { period_nanoseconds },
                kernel_frames,
                user,
            };
            events.push(Event { time, kind: EventKind::Sample(sample.into()) });
        }
    }

    pub(super) fn snapshot(&self, mut images: Vec<FileMapping>) -> Snapshot {
        images.sort_by_key(|image| image.range.start);
        let mapping = |file: FileMapping| CodeMapping {
            range: file.range.clone(),
            file: Some(file),
            is_shared: false,
        };
        Snapshot {
            parent: self.parent,
            name: self.name.text().into(),
            executable: images.iter().position(|it| Some(it.range.start) == self.images.executable),
            mappings: images.into_iter().map(mapping).collect(),
        }
    }
}
