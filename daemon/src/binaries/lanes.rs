//! Queues of jobs and their threads. Small files never wait behind large ones.

use std::{io, thread};

use crossbeam_channel::Sender;

const LARGE_FILE_BYTES: u64 = 4 << 20;
/// Each job holds two descriptors while it waits.
const QUEUED_SMALL_FILES: usize = 128;
const QUEUED_LARGE_FILES: usize = 32;
const THREADS_FOR_EACH_LANE: usize = 2;

/// Its threads end when the last clone is dropped.
pub(super) struct Lanes<Job> {
    small: Sender<Job>,
    large: Sender<Job>,
}

impl<Job> Clone for Lanes<Job> {
    fn clone(&self) -> Self {
        Self { small: self.small.clone(), large: self.large.clone() }
    }
}

impl<Job: Send + 'static> Lanes<Job> {
    pub(super) fn start(
        name: &str,
        run: impl Fn(Job) + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let lane = |capacity| {
            let (sender, jobs) = crossbeam_channel::bounded(capacity);
            for _ in 0..THREADS_FOR_EACH_LANE {
                let (jobs, run) = (jobs.clone(), run.clone());
                thread::Builder::new()
                    .name(name.into())
                    .spawn(move || jobs.iter().for_each(run))?;
            }
            io::Result::Ok(sender)
        };
        Ok(Self { small: lane(QUEUED_SMALL_FILES)?, large: lane(QUEUED_LARGE_FILES)? })
    }

    /// Whether there was room for it.
    pub(super) fn push(&self, file_bytes: u64, job: Job) -> bool {
        let lane = if file_bytes < LARGE_FILE_BYTES { &self.small } else { &self.large };
        lane.try_send(job).is_ok()
    }

    pub(super) fn is_busy(&self) -> bool {
        self.small.len() > QUEUED_SMALL_FILES / 2 || self.large.len() > QUEUED_LARGE_FILES / 2
    }
}
