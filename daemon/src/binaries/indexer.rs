//! Builds binaries' unwind tables and symbol indexes, off the sampling thread.

use std::{
    io,
    sync::{Arc, OnceLock, atomic::Ordering::Relaxed},
};

use profd_symbols::{Cache, Index, KernelImage, ModuleInfo, Source};

use super::{
    Binary,
    file::OpenFile,
    jobs::{IndexCounts, ModuleSlot, Priority, Queues, Runner, Stage},
    pools::WorkerPool,
    remote::Remotes,
};
use crate::{clock::Timestamp, problems::Problems};

const THREADS_PER_POOL: usize = 2;
const QUEUED_CLEANUPS: usize = 64;

type KernelSlot = Arc<OnceLock<Vec<KernelImage>>>;

/// A binary's symbols and its module info.
type Unused = (Arc<Binary>, ModuleSlot);

struct KernelJob {
    slot: KernelSlot,
    may_be_stale: bool,
}

/// Its threads end when it is dropped.
pub(crate) struct Indexer {
    runner: Arc<Runner>,
    local: Arc<Queues>,
    remotes: Remotes,
    kernel: WorkerPool<KernelJob>,
    cleanup: WorkerPool<Vec<Unused>>,
}

/// For threads that may wait for a worker.
#[derive(Clone)]
pub(crate) struct BlockingIndexer(Arc<Runner>);

impl BlockingIndexer {
    /// A failure is reported.
    pub(crate) fn index(&self, source: &Source) -> Option<Index> {
        let (path, problems) = (source.path.display(), &self.0.problems);
        let index = self.0.cache.index_file(source);
        let index = index
            .inspect_err(|error| problems.report(format!("{path} has no names: {error}")))
            .ok()?;
        index.warnings().iter().for_each(|warning| problems.report(format!("{path}: {warning}")));
        Some(index)
    }
}

impl Indexer {
    /// `on_progress` is called whenever a slot has been filled, or a file system has stalled.
    pub(crate) fn start(
        cache: Cache,
        problems: Problems,
        on_progress: impl Fn() + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let runner = Runner::new(cache, problems, Box::new(on_progress));
        let (local, ours) = (Queues::start(&runner, THREADS_PER_POOL)?, runner.clone());
        let kernel = WorkerPool::start("kallsyms", 1, 1, move |job| read_kernel(&ours, &job))?;
        let cleanup = WorkerPool::start("cleanup", 1, QUEUED_CLEANUPS, drop)?;
        Ok(Self { runner, local, remotes: Remotes::default(), kernel, cleanup })
    }

    /// Reads the module info into `slot`, then the symbols. Says whether there was room in the queue.
    pub(crate) fn index(&mut self, file: OpenFile, slot: ModuleSlot, priority: Priority) -> bool {
        self.runner.counts.pending.fetch_add(1, Relaxed);
        let is_queued = self.add(file, Stage::ModuleInfo(slot, priority));
        self.runner.counts.pending.fetch_sub((!is_queued).into(), Relaxed);
        is_queued
    }

    pub(crate) fn blocking(&self) -> BlockingIndexer {
        BlockingIndexer(self.runner.clone())
    }

    /// Has the samples that wait for a file tried again.
    pub(crate) fn notify_progress(&self) {
        (self.runner.on_progress)();
    }

    /// Looks for better symbols than the binary has, unless there is too much else to do.
    pub(crate) fn refresh(&mut self, file: OpenFile, module: ModuleInfo) {
        self.add(file, Stage::Refresh(module));
    }

    fn add(&mut self, file: OpenFile, stage: Stage) -> bool {
        match file.mount.clone() {
            Some(mount) => self.remotes.add(&self.runner, &mount, file.into(), stage),
            None => self.local.add(file.into(), stage),
        }
    }

    /// Drops them on another thread. That deletes their copies of cache entries, and so may block.
    pub(crate) fn release(&self, unused: Vec<Unused>) {
        if !unused.is_empty() {
            self.cleanup.push(unused);
        }
    }

    pub(crate) fn sweep(&mut self, now: Timestamp) {
        self.runner.retry_due(now);
        self.remotes.sweep(&self.runner, now);
    }

    pub(crate) fn cached_kernel(&self) -> Option<KernelImage> {
        self.runner.cache.cached_kernel()
    }

    /// Reads the kernel's symbols. `None` if a request for that is queued already.
    pub(crate) fn read_kernel(&self, may_be_stale: bool) -> Option<KernelSlot> {
        let slot = KernelSlot::default();
        self.kernel.push(KernelJob { slot: slot.clone(), may_be_stale }).is_none().then_some(slot)
    }

    pub(crate) fn counts(&self) -> IndexCounts {
        self.runner.counts.read()
    }
}

fn read_kernel(runner: &Runner, job: &KernelJob) {
    if job.may_be_stale {
        runner.cache.doubt_kernel_images();
    }
    let images = runner.cache.kernel_images();
    let report =
        |error: &_| runner.problems.report(format!("kernel frames have no names: {error}"));
    job.slot.get_or_init(|| images.inspect_err(report).unwrap_or_default());
    (runner.on_progress)();
}
