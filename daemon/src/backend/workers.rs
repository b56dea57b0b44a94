//! The threads that build answers.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use profd_history::Budget;
use profd_query::{ErrorKind, Result};
use tokio::{
    runtime::{self, Runtime},
    sync::{OwnedSemaphorePermit, Semaphore},
};

/// Answers that are built at one time.
const WORKERS: usize = 2;

/// The allocator keeps what a thread has freed for that thread. So answers are built on the same
/// few, or each thread of a shared pool would come to hold the memory of a large one.
static THREADS: LazyLock<Runtime> = LazyLock::new(|| {
    runtime::Builder::new_current_thread()
        .max_blocking_threads(WORKERS)
        .thread_keep_alive(Duration::MAX)
        .thread_name("answers")
        .build()
        .expect("a runtime without drivers asks the system for nothing")
});

/// Clones share them.
#[derive(Clone)]
pub(super) struct Workers {
    /// What each may take.
    bytes: usize,
    permits: Arc<Semaphore>,
}

/// The right to build one answer.
pub(super) struct Permit(Budget, OwnedSemaphorePermit);

struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl Workers {
    pub(super) fn new(bytes: usize) -> Self {
        Self { bytes, permits: Semaphore::new(WORKERS).into() }
    }

    pub(super) async fn acquire(&self) -> Permit {
        let permit = self.permits.clone().acquire_owned().await.expect("it is never closed");
        Permit(Budget::new(self.bytes), permit)
    }
}

impl Permit {
    /// Runs `work` on a thread, which stops soon after this future is dropped.
    pub(super) async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(Budget) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Self(budget, permit) = self;
        let _cancel = CancelOnDrop(budget.is_cancelled.clone());
        let built = THREADS.spawn_blocking(move || {
            let _until_built = permit;
            work(budget)
        });
        let failed =
            |error| ErrorKind::Internal.because(format!("building the answer failed: {error}"));
        built.await.map_err(failed)?
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::HashSet, thread};

    use tokio::{task::spawn_blocking, time::timeout};

    use super::*;

    const MOMENT: Duration = Duration::from_millis(20);

    #[tokio::test]
    async fn answers_keep_to_the_same_few_threads() {
        let (workers, mut threads) = (Workers::new(1 << 20), HashSet::new());
        for _ in 0..8 {
            // Other work makes the shared pool grow.
            spawn_blocking(|| thread::sleep(10 * MOMENT));
            let build = workers.acquire().await.run(|_| Ok(thread::current().id()));
            threads.insert(build.await.unwrap());
        }
        assert!(threads.len() <= WORKERS, "{threads:?}");
    }

    #[tokio::test]
    async fn work_that_nobody_waits_for_stops_and_frees_its_permit() {
        let workers = Workers::new(1 << 20);
        for _ in 0..=WORKERS {
            let endless = workers.acquire().await.run(|budget| -> Result<()> {
                loop {
                    budget.check(0)?;
                    thread::sleep(MOMENT);
                }
            });
            assert!(timeout(MOMENT, endless).await.is_err());
        }
    }
}
