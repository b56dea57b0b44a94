//! The way of one sample: to its process, through its frames, into the windows.

use std::time::Duration;

use super::{
    Entry, Pipeline,
    frames::{Context, Halt},
    mappings::MANY_MAPPINGS,
    quality::Truncation,
    stack::Walk,
    waiting::{KernelPart, PendingSample, UserPart},
    waits::Waiter,
};
use crate::{
    binaries::Priority,
    clock::Timestamp,
    labels::{Image, State, Task},
    runtimes::FramePointers,
    sampler::{Cause, Pid, Sample},
    tally::{Frame, Marker},
};

/// How far up a process whose fork went unreported is traced, to find the recordings it is in.
const MAX_GENERATIONS: usize = 32;
const SNAPSHOT_RETRY: Duration = Duration::from_millis(10);
/// A process with many mappings is not read again for this many times as long as that took.
const SNAPSHOT_REST: u32 = 200;

impl Pipeline {
    /// Makes sure that the table knows the sample's process, which may take a snapshot first.
    pub(super) fn receive(&mut self, sample: Box<Sample>, time: Timestamp) {
        if let Cause::Wait(id) = sample.cause
            && !(self.off_cpu.is_attached() && self.off_cpu.waits.open(id, time))
        {
            return;
        }
        let pid = sample.pid;
        let mut is_stranger = self.processes.get(pid).is_none();
        let process = self.processes.entry(pid, time);
        if let Some((known, user)) = process.incarnation.zip(sample.user.as_ref())
            && known != user.incarnation
            && time >= process.since
        {
            is_stranger = known.start_time != user.incarnation.start_time;
            process.begin_image(time);
        }
        if is_stranger {
            self.inherit_recordings(pid);
        }
        if sample.user.is_some() && !self.processes.is_complete(pid) {
            let process = self.processes.entry(pid, time);
            if process.reread_at < self.now && process.unreadable_until < self.now {
                let taken = Timestamp::now();
                // Another name is the one sign of an exec since the sample that went unreported.
                let snapshot = self
                    .sampler
                    .system()
                    .snapshot(pid)
                    .filter(|it| it.name == sample.process_name.text());
                if let Some(snapshot) = snapshot {
                    process.reread_at = Timestamp::now();
                    if snapshot.mappings.len() > MANY_MAPPINGS {
                        let cost = process.reread_at.since(taken);
                        self.budget.exempt(cost);
                        process.unreadable_until = taken + SNAPSHOT_REST * cost;
                    }
                    self.queue.push((taken, Entry::Snapshot(pid, snapshot.into())));
                } else {
                    process.unreadable_until = taken + SNAPSHOT_RETRY;
                }
            }
            if process.reread_at >= self.now {
                self.queue.push((process.reread_at, Entry::Deferred(sample, time)));
                return;
            }
            if process.incarnation.is_none() {
                return self.begin(*sample, time, false);
            }
        }
        self.admit(*sample, time);
    }

    pub(super) fn admit(&mut self, sample: Sample, time: Timestamp) {
        let process = self.processes.entry(sample.pid, time);
        let is_placed = time >= process.since
            && sample.user.as_ref().is_none_or(|user| {
                *process.incarnation.get_or_insert(user.incarnation) == user.incarnation
            });
        self.begin(sample, time, is_placed);
    }

    /// Unless `is_placed`, the table's mappings and executable may be those of another program.
    fn begin(&mut self, sample: Sample, time: Timestamp, is_placed: bool) {
        let Sample { pid, tid, process_name, thread_name, cgroup_id, cause, kernel_frames, user } =
            sample;
        let process = self.processes.entry(pid, time);
        process.sampled_as = Some(process_name);
        let image = if is_placed { process.image.clone() } else { Image::new(pid) };
        let cgroup = process.cgroup(self.sampler.system(), &mut self.containers, cgroup_id, time);
        // A cgroup has to be read while a process is in it. The idle task, with pid 0, shows none.
        if std::mem::take(&mut self.containers.has_news) || cgroup.is_none() && pid != 0 {
            self.pace.watch(self.now);
        }
        let user = match user {
            None => UserPart::Absent,
            Some(_) if !is_placed => UserPart::Unplaced,
            Some(stack) => {
                let mut walk = Walk::new(stack, process.space.clone(), process.pids(), time);
                // Once the sampler knows where the generated code is, it sends that with its misses.
                if walk.missed()
                    && FramePointers::of(&self.runtimes.all, &image) == FramePointers::Unknown
                    && walk.infer_rules(&self.inferrer)
                {
                    self.missed.insert(pid);
                }
                UserPart::Walk(walk.into())
            }
        };
        let task = Task {
            image,
            tid,
            process_name,
            thread_name,
            cgroup,
            state: State::OnCpu,
            ns_per_sample: None,
        };
        let (trees, kernel) = (process.recordings.clone(), KernelPart::Addresses(kernel_frames));
        if let Cause::Wait(id) = cause {
            self.off_cpu.waits.identify(id, &task, &trees);
        }
        self.identify_executable(pid);
        self.finish(PendingSample { time, task, trees, cause, kernel, user }, true);
    }

    /// A process with samples needs its executable's build-id, even if no frame lies in it.
    pub(super) fn identify_executable(&mut self, pid: Pid) {
        if let Some(process) = self.processes.get(pid)
            && process.sampled_as.is_some()
            && let Some(mapping) = &process.executable
            && let Some(file) = &mapping.file
        {
            let mut context = Context {
                sampler: &mut *self.sampler,
                files: &mut self.files,
                now: self.now,
                may_wait: true,
            };
            process.image.binary.get_or_init(|| {
                context.code(&process.pids(), mapping, file, Priority::Normal).binary.shared()
            });
        }
    }

    /// Counts the sample, or has it wait for a binary if it `may_wait`.
    pub(super) fn finish(&mut self, mut sample: PendingSample, may_wait: bool) {
        if let KernelPart::Addresses(addresses) = &sample.kernel {
            let addresses = match sample.cause {
                Cause::Tick { .. } => addresses,
                Cause::Wait(_) => self.kernel.without_tracing(addresses),
            };
            let frames = self.kernel.frames(addresses, &self.files.indexer, may_wait, self.now);
            let Some(frames) = frames else { return self.waiting.push(sample) };
            sample.kernel = KernelPart::Frames(frames);
        }
        let mut context = Context {
            sampler: &mut *self.sampler,
            files: &mut self.files,
            now: self.now,
            may_wait,
        };
        let mut halt = match &mut sample.user {
            UserPart::Absent => Halt::Root,
            UserPart::Unplaced => Halt::Truncated(Truncation::UnknownProcess),
            UserPart::Walk(walk) => walk.resume(&mut context),
        };
        if halt == Halt::Waiting {
            return self.waiting.push(sample);
        }

        let PendingSample { time, task, trees, cause, kernel, user } = sample;
        let mut frames = if let KernelPart::Frames(frames) = kernel { frames } else { Vec::new() };
        let counts = &mut self.quality.counts;
        counts.total += 1;
        match user {
            UserPart::Absent => counts.without_user_stack += 1,
            UserPart::Unplaced => counts.finished_in_daemon += 1,
            UserPart::Walk(mut walk) => {
                if walk.missed() {
                    counts.finished_in_daemon += 1;
                    self.missed.insert(task.image.pid);
                } else {
                    counts.finished_in_kernel += 1;
                }
                halt =
                    walk.refine(&mut self.runtimes.all, self.sampler.system(), &task.image, halt);
                if !frames.is_empty() {
                    walk.frames.splice(..0, frames);
                }
                frames = walk.frames;
            }
        }
        if let Halt::Truncated(reason) = halt {
            self.quality.add_truncated(reason, frames.last());
            frames.push(Frame::Marker(Marker::Truncated));
            if let Some(process) =
                self.processes.get_mut(task.image.pid).filter(|_| reason == Truncation::UnknownCode)
            {
                process.doubt(self.now);
            }
        }
        let period_nanoseconds = match cause {
            Cause::Tick { period_nanoseconds } => period_nanoseconds,
            Cause::Wait(id) => return self.place_wait(id, Waiter { task, trees, frames }),
        };
        if let Some(tally) = self.windows.tally(time) {
            let before = tally.lost;
            tally.add(&task, &frames, period_nanoseconds);
            self.quality.counts.lost += tally.lost - before;
        }
        self.recordings.add(time, &task, &trees, &frames, period_nanoseconds);
    }

    fn inherit_recordings(&mut self, pid: Pid) {
        if !self.recordings.follows_a_tree() {
            return;
        }
        let system = self.sampler.system();
        let ancestors = std::iter::successors(system.parent(pid), |&pid| system.parent(pid));
        let recordings = (ancestors.take(MAX_GENERATIONS))
            .filter_map(|ancestor| self.processes.get(ancestor))
            .map(|ancestor| &ancestor.recordings)
            .find(|recordings| !recordings.is_empty())
            .cloned();
        self.processes.entry(pid, self.now).recordings = recordings.unwrap_or_default();
    }
}
