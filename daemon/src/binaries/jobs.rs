//! The two stages of indexing a file, and their retries. Unwind rules never queue behind DWARF.

use std::{
    io,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use profd_symbols::{Cache, Error, Index, ModuleInfo};

use super::{
    Binary, Symbols,
    file::OpenFile,
    pools::{PoolsBySize, WorkerPool},
};
use crate::{clock::Timestamp, problems::Problems};

/// Further ones get the normal priority.
const QUEUED_HIGH_PRIORITY: usize = 16;
/// The backoff after a job's transient failures. It keeps its file meanwhile, since the process may end.
const RETRY_SECONDS: [u64; 8] = [1, 1, 2, 2, 4, 16, 64, 256];
const MAX_RETRIES: usize = 128;

/// Filled once the file has been indexed, or that has failed.
pub(crate) type ModuleSlot = Arc<OnceLock<Result<ModuleInfo, Failure>>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// It says nothing about the file.
    Transient,
    Permanent,
}

/// How urgently a file's unwind table is needed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Priority {
    /// It queues with the files of its size. Its samples wait for it, and lose nothing.
    Normal,
    /// It has a queue of its own: until it is indexed, samples lack an interpreter's frames for good.
    High,
}

#[derive(Clone)]
pub(super) enum Stage {
    /// Samples wait for it.
    ModuleInfo(ModuleSlot, Priority),
    Index(ModuleInfo),
    /// Looks for better symbols than the binary has.
    Refresh(ModuleInfo),
}

struct Job {
    file: Arc<OpenFile>,
    stage: Stage,
    failures: usize,
    queues: Weak<Queues>,
}

/// Those of one remote file system, or of all local ones. Their threads end when they are dropped.
pub(super) struct Queues {
    high_priority: WorkerPool<Job>,
    modules: PoolsBySize<Job>,
    indexes: PoolsBySize<Job>,
}

impl Queues {
    /// Each pool has this many threads.
    pub(super) fn start(runner: &Arc<Runner>, threads: usize) -> io::Result<Arc<Self>> {
        let runner = runner.clone();
        let run = move |job| runner.run(job);
        Ok(Arc::new(Self {
            high_priority: WorkerPool::start(
                "unwind-tables",
                threads,
                QUEUED_HIGH_PRIORITY,
                run.clone(),
            )?,
            modules: PoolsBySize::start("unwind-tables", threads, run.clone())?,
            indexes: PoolsBySize::start("indexes", threads, run)?,
        }))
    }

    /// Whether there was room for it.
    pub(super) fn add(self: &Arc<Self>, file: Arc<OpenFile>, stage: Stage) -> bool {
        self.push(Job { file, stage, failures: 0, queues: Arc::downgrade(self) }).is_none()
    }

    /// Gives the job back if there is no room for it.
    fn push(&self, job: Job) -> Option<Job> {
        let bytes = job.file.pinned.version.size;
        match job.stage {
            Stage::ModuleInfo(_, Priority::High) => {
                self.modules.push(bytes, self.high_priority.push(job)?)
            }
            Stage::ModuleInfo(_, Priority::Normal) => self.modules.push(bytes, job),
            Stage::Refresh(_) if self.indexes.is_busy() => Some(job),
            Stage::Index(_) | Stage::Refresh(_) => self.indexes.push(bytes, job),
        }
    }
}

/// What the threads of all queues share.
pub(super) struct Runner {
    pub cache: Cache,
    pub problems: Problems,
    /// Called whenever samples may have less to wait for.
    pub on_progress: Box<dyn Fn() + Send + Sync>,
    pub counts: Counts,
    retries: Mutex<Vec<(Timestamp, Job)>>,
}

#[derive(Default)]
pub(super) struct Counts {
    pub pending: AtomicU64,
    indexed: AtomicU64,
    reused: AtomicU64,
    failed: AtomicU64,
}

/// How many binaries are at each stage, for `status`.
pub(crate) struct IndexCounts {
    pub pending: u64,
    pub indexed: u64,
    /// Those of the indexed ones that were in the cache.
    pub reused: u64,
    pub failed: u64,
}

impl Counts {
    pub(super) fn read(&self) -> IndexCounts {
        let Self { pending, indexed, reused, failed } = self;
        let [pending, indexed, reused, failed] =
            [pending, indexed, reused, failed].map(|count| count.load(Relaxed));
        IndexCounts { pending, indexed, reused, failed }
    }
}

impl Runner {
    pub(super) fn new(
        cache: Cache,
        problems: Problems,
        on_progress: Box<dyn Fn() + Send + Sync>,
    ) -> Arc<Self> {
        let (counts, retries) = Default::default();
        Arc::new(Self { cache, problems, on_progress, counts, retries })
    }

    /// Queues the jobs whose pause is over.
    pub(super) fn retry_due(&self, now: Timestamp) {
        let due: Vec<_> = self.retries.lock().extract_if(.., |(due, _)| *due <= now).collect();
        for (_, job) in due {
            self.queue(job);
        }
    }

    fn queue(&self, job: Job) {
        if let Some(job) = job.queues.upgrade().and_then(|queues| queues.push(job)) {
            self.fail(job, Failure::Transient, "too many binaries are waiting to be indexed");
        }
    }

    fn run(&self, job: Job) {
        let (file, cache) = (job.file.clone(), &self.cache);
        let fail = |job, error: Error| {
            let kind = if error.is_transient() { Failure::Transient } else { Failure::Permanent };
            self.fail(job, kind, &error.to_string());
        };
        match job.stage.clone() {
            Stage::ModuleInfo(slot, _) => match file.module_info(cache) {
                Ok(module) => {
                    file.binary.describe(&module);
                    slot.get_or_init(|| Ok(module.clone()));
                    self.queue(Job { stage: Stage::Index(module), failures: 0, ..job });
                    (self.on_progress)();
                }
                Err(error) => fail(job, error),
            },
            Stage::Index(module) => match file.index(cache, &module) {
                Ok(index) => {
                    if index.is_provisional() {
                        self.postpone(job);
                    }
                    self.adopt(&file.binary, index);
                }
                Err(error) => fail(job, error),
            },
            Stage::Refresh(module) => {
                let better = match file.binary.symbols() {
                    Symbols::Indexed(current) => file.improve(cache, &module, &current),
                    _ => file.index(cache, &module).map(Some),
                };
                if let Ok(Some(index)) = better {
                    self.adopt(&file.binary, index);
                }
            }
        }
    }

    /// Whether the job is going to be tried again.
    fn postpone(&self, job: Job) -> bool {
        let mut retries = self.retries.lock();
        let pause = RETRY_SECONDS.get(job.failures).filter(|_| retries.len() < MAX_RETRIES);
        let due = pause.map(|&seconds| Timestamp::now() + Duration::from_secs(seconds));
        due.map(|due| retries.push((due, Job { failures: job.failures + 1, ..job }))).is_some()
    }

    fn fail(&self, job: Job, failure: Failure, reason: &str) {
        let (binary, stage) = (job.file.binary.clone(), job.stage.clone());
        if failure == Failure::Transient && self.postpone(job) {
            return self.problems.report(format!("{} is tried again: {reason}", binary.path));
        }
        if matches!(binary.symbols(), Symbols::Pending) {
            self.counts.failed.fetch_add(1, Relaxed);
            self.problems.report(format!("{} has no names: {reason}", binary.path));
            binary.set_symbols(Symbols::Unavailable);
            self.counts.pending.fetch_sub(1, Relaxed);
        }
        if let Stage::ModuleInfo(slot, _) = stage {
            slot.get_or_init(|| Err(failure));
            (self.on_progress)();
        }
    }

    /// A binary never gives up symbols that it has.
    fn adopt(&self, binary: &Binary, index: Index) {
        let before = binary.symbols();
        if matches!(&before, Symbols::Indexed(current) if current.detail() > index.detail()) {
            return;
        }
        self.problems.withdraw(&format!("{} is tried again", binary.path));
        self.problems.withdraw(&format!("{} has no names", binary.path));
        for warning in index.warnings() {
            self.problems.report(format!("{}: {warning}", binary.path));
        }
        let is_first = matches!(before, Symbols::Pending);
        self.counts.indexed.fetch_add(is_first.into(), Relaxed);
        self.counts.reused.fetch_add((is_first && index.was_reused()).into(), Relaxed);
        binary.set_symbols(Symbols::Indexed(index));
        self.counts.pending.fetch_sub(is_first.into(), Relaxed);
    }
}
