//! Worker pools with bounded queues. Small files never wait behind large ones.

use std::{io, thread};

use crossbeam_channel::{Sender, TrySendError};

const LARGE_FILE_BYTES: u64 = 4 << 20;
/// Each job holds two descriptors while it waits.
const QUEUED_SMALL_FILES: usize = 128;
const QUEUED_LARGE_FILES: usize = 32;

/// Starts a thread with the daemon's priority, and not with the sampling thread's raised one.
pub(super) fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let run = || {
        #[cfg(target_os = "linux")]
        if let Ok(usual) = rustix::process::getpriority_process(Some(rustix::process::getpid())) {
            rustix::process::setpriority_process(None, usual).ok();
        }
        run();
    };
    thread::Builder::new().name(name.into()).spawn(run).map(drop)
}

/// Its threads end when it is dropped.
pub(super) struct WorkerPool<Job>(Sender<Job>);

impl<Job: Send + 'static> WorkerPool<Job> {
    pub(super) fn start(
        name: &str,
        threads: usize,
        capacity: usize,
        run: impl Fn(Job) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, jobs) = crossbeam_channel::bounded(capacity);
        for _ in 0..threads {
            let (jobs, run) = (jobs.clone(), run.clone());
            spawn(name, move || jobs.iter().for_each(run))?;
        }
        Ok(Self(sender))
    }

    /// Gives the job back if there is no room for it.
    pub(super) fn push(&self, job: Job) -> Option<Job> {
        self.0.try_send(job).err().map(TrySendError::into_inner)
    }
}

/// A pool for small files, and one for large ones.
pub(super) struct PoolsBySize<Job> {
    small: WorkerPool<Job>,
    large: WorkerPool<Job>,
}

impl<Job: Send + 'static> PoolsBySize<Job> {
    /// Each has this many threads.
    pub(super) fn start(
        name: &str,
        threads: usize,
        run: impl Fn(Job) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let small = WorkerPool::start(name, threads, QUEUED_SMALL_FILES, run.clone())?;
        Ok(Self { small, large: WorkerPool::start(name, threads, QUEUED_LARGE_FILES, run)? })
    }

    /// Gives the job back if there is no room for it.
    pub(super) fn push(&self, file_bytes: u64, job: Job) -> Option<Job> {
        if file_bytes < LARGE_FILE_BYTES { self.small.push(job) } else { self.large.push(job) }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.small.0.len() > QUEUED_SMALL_FILES / 2 || self.large.0.len() > QUEUED_LARGE_FILES / 2
    }
}
