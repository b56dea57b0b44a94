//! A thread for work that waits for the kernel. It starts with its first job, and ends with its owner.

use std::{
    sync::{Arc, mpsc},
    thread,
};

use crate::readers::Slot;

const MAX_JOBS: usize = 4096;

type Job = Box<dyn FnOnce() + Send>;

pub(super) struct Background {
    jobs: Option<mpsc::SyncSender<Job>>,
    on_done: Arc<dyn Fn() + Send + Sync>,
}

impl Background {
    pub(super) fn new(on_done: impl Fn() + Send + Sync + 'static) -> Self {
        Self { jobs: None, on_done: Arc::new(on_done) }
    }

    /// If the thread cannot take it, it is done at once.
    pub(super) fn run<T: Send + Sync + 'static>(
        &mut self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Slot<T> {
        let (slot, on_done) = (Slot::default(), self.on_done.clone());
        let result = slot.clone();
        let job = Box::new(move || {
            result.get_or_init(work);
            on_done();
        });
        let jobs = self.jobs.get_or_insert_with(|| {
            let (sender, jobs) = mpsc::sync_channel::<Job>(MAX_JOBS);
            thread::Builder::new()
                .name("probes".into())
                .spawn(|| jobs.into_iter().for_each(|job| job()))
                .ok();
            sender
        });
        if let Err(mpsc::TrySendError::Full(job) | mpsc::TrySendError::Disconnected(job)) =
            jobs.try_send(job)
        {
            job();
        }
        slot
    }
}
