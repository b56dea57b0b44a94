//! Turns a sample's addresses into frames, and finishes the stacks that the sampler could not.

mod binaries;
mod frames;
mod inference_request;
mod interpreter_jit;
mod kernel;
mod managed;
mod pending;
mod quality;
mod runtimes;
mod upload;
mod walk;

use std::{io, ops::Range, sync::Arc};

use foldhash::HashSet;
use profd_symbols::Cache;
use profd_unwind::RuntimeAddress;

pub(super) use self::{binaries::MappedBinary, pending::PendingSample};
use self::{
    frames::{Context, Halt},
    kernel::Kernel,
    pending::{KernelPart, PendingSamples, UserPart},
    quality::{Quality, Truncation},
    runtimes::Runtimes,
    walk::Walk,
};
use super::{
    files::{Files, UnwindInfo},
    processes::{Process, ProcessTable},
    sample::{Attributed, Resolved, Unresolved},
};
use crate::{
    binaries::{IndexCounts, Indexer, LateSymbols, Priority},
    clock::Timestamp,
    inference::Inferrer,
    problems::Problems,
    runtimes::{FramePointers, RuntimeStatus},
    sampler::{Cause, CodeMapping, CodeMetadata, Pid, Sampler, System, WalkEnd},
    tally::{Frame, Marker},
};

pub(super) struct StackResolver {
    files: Files,
    kernel: Kernel,
    runtimes: Runtimes,
    inferrer: Inferrer,
    pending: PendingSamples,
    /// Processes that had a miss in this round, and have not ended since.
    missed: HashSet<Pid>,
    quality: Quality,
}

impl StackResolver {
    pub(super) fn start(
        system: &dyn System,
        cache: Cache,
        on_progress: impl Fn() + Clone + Send + Sync + 'static,
        problems: &Problems,
        now: Timestamp,
    ) -> io::Result<Self> {
        let indexer = Indexer::start(cache, problems.clone(), on_progress.clone())?;
        Ok(Self {
            kernel: Kernel::start(&indexer, now),
            runtimes: Runtimes::new(system, indexer.blocking(), problems, on_progress.clone()),
            files: Files::new(indexer, problems.clone()),
            inferrer: Inferrer::new(system.memory_opener(), on_progress),
            pending: PendingSamples::default(),
            missed: HashSet::default(),
            quality: Quality::default(),
        })
    }

    /// A process has just made this mapping.
    pub(super) fn mapped(
        &mut self,
        sampler: &mut dyn Sampler,
        process: &Process,
        mapping: &CodeMapping,
        time: Timestamp,
        now: Timestamp,
    ) {
        if let Some(file) = &mapping.file {
            self.files.hold(sampler.system(), &process.pids(), file);
        }
        let mut context = Context { sampler, files: &mut self.files, now, may_wait: true };
        // In this order, since the first to ask for a file decides on its priority.
        self.runtimes.mapped(&mut context, process, mapping, time);
        identify_executable(&mut context, process);
    }

    /// A snapshot of a process has these mappings.
    pub(super) fn found(
        &mut self,
        sampler: &mut dyn Sampler,
        process: &Process,
        mappings: &[CodeMapping],
        time: Timestamp,
        now: Timestamp,
    ) {
        let mut context = Context { sampler, files: &mut self.files, now, may_wait: true };
        for mapping in mappings {
            self.runtimes.mapped(&mut context, process, mapping, time);
        }
    }

    pub(super) fn exited(&mut self, pid: Pid) {
        self.missed.remove(&pid);
        self.runtimes.all.iter_mut().for_each(|runtime| runtime.exited(pid));
    }

    pub(super) fn add_metadata(&mut self, metadata: &CodeMetadata, now: Timestamp) {
        self.runtimes.all.iter_mut().for_each(|runtime| runtime.add_metadata(metadata, now));
    }

    /// The kernel generated code, or freed it if there is no name.
    pub(super) fn set_kernel_code(&mut self, range: Range<RuntimeAddress>, name: Option<String>) {
        self.kernel.set_generated(range, name);
    }

    pub(super) fn lose_events(&mut self) {
        self.kernel.lose_events();
    }

    /// Ties a sample to the address space that its process has at its time.
    pub(super) fn begin(
        &mut self,
        sampler: &mut dyn Sampler,
        process: &mut Process,
        sample: Attributed,
        now: Timestamp,
    ) -> PendingSample {
        let Attributed { time, cause, task, trees, ids, kernel_frames, user, has_mappings } =
            sample;
        let user = match user {
            None => UserPart::Absent,
            Some(_) if !has_mappings => UserPart::Unmapped,
            Some(stack) => {
                let managed = self.runtimes.managed(&task.image);
                if managed.is_some() && matches!(stack.end, WalkEnd::Missed(_)) {
                    self.runtimes.adopt_copies(sampler, process, now);
                }
                let mut walk = Walk::new(
                    stack,
                    process.space.clone(),
                    process.pids(),
                    task.tid,
                    time,
                    managed,
                );
                // Once the sampler knows where the generated code is, it sends that with its misses.
                if walk.missed()
                    && FramePointers::of(&self.runtimes.all, &task.image) == FramePointers::Unknown
                    && walk.infer_rules(&self.inferrer)
                {
                    self.missed.insert(task.image.pid);
                }
                UserPart::Walk(walk.into())
            }
        };
        let mut context = Context { sampler, files: &mut self.files, now, may_wait: true };
        identify_executable(&mut context, process);
        let kernel = KernelPart::Addresses(kernel_frames);
        PendingSample { time, task, trees, cause, ids, kernel, user }
    }

    /// `None` if it `may_wait` and has to. It then comes back from [`Self::take_pending`].
    pub(super) fn resolve(
        &mut self,
        sampler: &mut dyn Sampler,
        mut sample: PendingSample,
        may_wait: bool,
        now: Timestamp,
    ) -> Option<Resolved> {
        let halt = self.unwind(sampler, &mut sample, may_wait, now);
        if halt == Halt::Waiting {
            self.pending.push(sample);
            return None;
        }
        Some(self.finish(sampler.system(), sample, halt))
    }

    fn unwind(
        &mut self,
        sampler: &mut dyn Sampler,
        sample: &mut PendingSample,
        may_wait: bool,
        now: Timestamp,
    ) -> Halt {
        if let KernelPart::Addresses(addresses) = &sample.kernel {
            let addresses = match sample.cause {
                Cause::Wait(_) => self.kernel.without_tracing(addresses),
                _ => addresses,
            };
            let frames = self.kernel.frames(addresses, &self.files.indexer, may_wait, now);
            let Some(frames) = frames else { return Halt::Waiting };
            sample.kernel = KernelPart::Frames(frames);
        }
        match &mut sample.user {
            UserPart::Absent => Halt::Root,
            UserPart::Unmapped => Halt::Truncated(Truncation::UnknownProcess),
            UserPart::Walk(walk) => {
                walk.resume(&mut Context { sampler, files: &mut self.files, now, may_wait })
            }
        }
    }

    fn finish(&mut self, system: &dyn System, sample: PendingSample, mut halt: Halt) -> Resolved {
        let PendingSample { time, task, trees, cause, ids, kernel, user } = sample;
        let mut frames = if let KernelPart::Frames(frames) = kernel { frames } else { Vec::new() };
        self.quality.total += 1;
        match user {
            UserPart::Absent => self.quality.without_user_stack += 1,
            UserPart::Unmapped => self.quality.finished_in_daemon += 1,
            UserPart::Walk(mut walk) => {
                if walk.missed() {
                    self.quality.finished_in_daemon += 1;
                    self.missed.insert(task.image.pid);
                } else {
                    self.quality.finished_in_kernel += 1;
                }
                halt = walk.refine(&mut self.runtimes.all, system, &task.image, halt);
                if !frames.is_empty() {
                    walk.frames.splice(..0, frames);
                }
                frames = walk.frames;
            }
        }
        if let Halt::Truncated(reason) = halt {
            self.quality.add_truncated(reason, frames.last());
            frames.push(Frame::Marker(Marker::Truncated));
        }
        let has_unknown_code = halt == Halt::Truncated(Truncation::UnknownCode);
        Resolved { time, cause, task, trees, ids, frames, has_unknown_code }
    }

    /// Attaches the runtimes to a process that may have had no sample yet. Says whether its binaries
    /// have been indexed, so that it is known which it has.
    pub(super) fn find_runtimes(
        &mut self,
        sampler: &mut dyn Sampler,
        process: &Process,
        now: Timestamp,
    ) -> bool {
        identify_executable(
            &mut Context { sampler, files: &mut self.files, now, may_wait: true },
            process,
        );
        let executable =
            process.executable.as_ref().and_then(|mapping| mapping.code.borrow().clone());
        let is_pending = executable.is_some_and(|it| {
            matches!(it.unwind_info(), UnwindInfo::Pending) && it.is_worth_waiting_for(now)
        });
        let is_known = !is_pending && !self.runtimes.expects(process.image.pid);
        if is_known {
            self.runtimes.attach(sampler, process);
        }
        is_known
    }

    /// Has all of a process's binaries indexed. Gives those that are, and whether none is still to come.
    pub(super) fn binaries(
        &mut self,
        sampler: &mut dyn Sampler,
        process: &Process,
        now: Timestamp,
    ) -> (Vec<MappedBinary>, bool) {
        let mut context = Context { sampler, files: &mut self.files, now, may_wait: true };
        let is_complete = binaries::index_all(&mut context, process);
        (binaries::indexed(process, |_| true).collect(), is_complete)
    }

    /// The memory that a process's pending samples hold.
    pub(super) fn pending_bytes(&self, pid: Pid) -> usize {
        self.pending.iter().filter(|it| it.task.image.pid == pid).map(PendingSample::bytes).sum()
    }

    /// All pending samples, to be tried again.
    pub(super) fn take_pending(&mut self, now: Timestamp) -> Vec<PendingSample> {
        self.kernel.poll(now);
        self.pending.take_all()
    }

    /// Those that may wait no longer.
    pub(super) fn take_overdue(&mut self, now: Timestamp) -> Vec<PendingSample> {
        self.pending.take_overdue(now)
    }

    pub(super) fn unresolved(&self) -> impl Iterator<Item = Unresolved<'_>> + Clone {
        (self.pending.iter()).map(|it| Unresolved {
            since: it.earliest(),
            task: &it.task,
            trees: &it.trees,
        })
    }

    /// Gives the sampler what it needs to walk a process's stacks by itself.
    pub(super) fn upload(
        &mut self,
        sampler: &mut dyn Sampler,
        process: &mut Process,
        now: Timestamp,
    ) {
        // First, since a runtime that is found here changes how generated code is left.
        self.runtimes.attach(sampler, process);
        self.runtimes.adopt_copies(sampler, process, now);
        let frame_pointers = FramePointers::of(&self.runtimes.all, &process.image);
        let managed = self.runtimes.managed(&process.image);
        // The sampler would pass over the runtime's frames, and no miss would bring it their unwinder.
        if managed.as_ref().is_some_and(|managed| managed.is_pending()) {
            return;
        }
        let session = managed.and_then(|managed| managed.session());
        upload::upload_mappings(
            sampler,
            process,
            frame_pointers,
            session.as_ref().map(|it| &it.attachment),
            now,
        );
    }

    pub(super) fn upload_after_misses(
        &mut self,
        sampler: &mut dyn Sampler,
        processes: &mut ProcessTable,
        now: Timestamp,
    ) {
        for pid in std::mem::take(&mut self.missed) {
            if let Some(process) = processes.get_mut(pid) {
                self.upload(sampler, process, now);
            }
        }
    }

    /// Attaches the runtimes to the processes whose binaries have just been indexed.
    pub(super) fn attach_runtimes(&mut self, sampler: &mut dyn Sampler, processes: &ProcessTable) {
        for process in self.runtimes.take_indexed().iter().filter_map(|&it| processes.get(it)) {
            self.runtimes.attach(sampler, process);
            self.runtimes.note_indexed(process);
        }
    }

    pub(super) fn sweep(
        &mut self,
        sampler: &mut dyn Sampler,
        processes: &ProcessTable,
        now: Timestamp,
    ) {
        let forgotten = self.runtimes.sweep(sampler.system(), now);
        for process in forgotten.iter().filter_map(|&pid| processes.get(pid)) {
            self.runtimes.attach(sampler, process);
        }
        self.inferrer.sweep(now);
        self.files.sweep(sampler.system(), now, self.pending.oldest());
    }

    pub(super) fn late_symbols(&self) -> Arc<dyn LateSymbols> {
        self.runtimes.late_symbols.clone()
    }

    pub(super) fn quality(&self) -> &Quality {
        &self.quality
    }

    pub(super) fn index_counts(&self) -> IndexCounts {
        self.files.indexer.counts()
    }

    pub(super) fn runtime_status(&self) -> impl Iterator<Item = RuntimeStatus> {
        self.runtimes.all.iter().flat_map(|runtime| runtime.status())
    }
}

/// A process with samples needs its executable's build-id, even if no frame lies in it.
fn identify_executable(context: &mut Context, process: &Process) {
    if process.has_samples
        && let Some(mapping) = &process.executable
        && let Some(file) = &mapping.file
    {
        process.image.binary.get_or_init(|| {
            context.code(&process.pids(), mapping, file, Priority::Normal).binary.shared()
        });
    }
}
