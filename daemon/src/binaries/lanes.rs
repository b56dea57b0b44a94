//! Queues of jobs and their threads. Small files never wait behind large ones.

use std::{io, thread};

use crossbeam_channel::{Sender, TrySendError};

const LARGE_FILE_BYTES: u64 = 4 << 20;
/// Each job holds two descriptors while it waits.
const QUEUED_SMALL_FILES: usize = 128;
const QUEUED_LARGE_FILES: usize = 32;
const THREADS_FOR_EACH_LANE: usize = 2;

/// Its threads end when it is dropped.
pub(super) struct Lane<Job>(Sender<Job>);

impl<Job: Send + 'static> Lane<Job> {
    pub(super) fn start(
        name: &str,
        capacity: usize,
        run: impl Fn(Job) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, jobs) = crossbeam_channel::bounded(capacity);
        for _ in 0..THREADS_FOR_EACH_LANE {
            let (jobs, run) = (jobs.clone(), run.clone());
            thread::Builder::new().name(name.into()).spawn(move || jobs.iter().for_each(run))?;
        }
        Ok(Self(sender))
    }

    /// Gives the job back if there is no room for it.
    pub(super) fn push(&self, job: Job) -> Option<Job> {
        self.0.try_send(job).err().map(TrySendError::into_inner)
    }
}

/// A lane for small files, and one for large ones.
pub(super) struct Lanes<Job> {
    small: Lane<Job>,
    large: Lane<Job>,
}

impl<Job: Send + 'static> Lanes<Job> {
    pub(super) fn start(
        name: &str,
        run: impl Fn(Job) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let small = Lane::start(name, QUEUED_SMALL_FILES, run.clone())?;
        Ok(Self { small, large: Lane::start(name, QUEUED_LARGE_FILES, run)? })
    }

    /// Whether there was room for it.
    pub(super) fn push(&self, file_bytes: u64, job: Job) -> bool {
        let lane = if file_bytes < LARGE_FILE_BYTES { &self.small } else { &self.large };
        lane.push(job).is_none()
    }

    pub(super) fn is_busy(&self) -> bool {
        self.small.0.len() > QUEUED_SMALL_FILES / 2 || self.large.0.len() > QUEUED_LARGE_FILES / 2
    }
}
