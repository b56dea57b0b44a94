//! Reads the history, once the symbols that an answer needs are in or have timed out.

use std::{sync::Arc, time::Duration};

use profd_history::{Budget, Snapshot, Window};
use profd_query::{
    Query, Result, Scan, Store,
    time::{self, Nanos, WINDOW},
};
use tokio::time::{Instant, sleep};

use super::Host;
use crate::storage;

/// How long a query waits for symbols.
const SYMBOL_TIMEOUT: Duration = Duration::from_secs(5);
const SYMBOL_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// What a snapshot is taken of.
#[derive(Clone)]
pub(super) enum Subject {
    Closed,
    ClosedAndOpen,
    Recorded(Window),
}

/// How long an answer is held back for symbols that are on their way.
#[derive(Clone, Copy)]
pub(super) enum SymbolWait {
    Until(Instant),
    /// From the end of its last window.
    AfterEnd(Duration),
}

impl SymbolWait {
    /// A profile that ends before this is not held back.
    fn horizon(self) -> Nanos {
        match self {
            Self::Until(_) => Nanos::MIN,
            Self::AfterEnd(wait) => time::now() - time::nanos(wait),
        }
    }

    fn deadline(self, end: Nanos) -> Instant {
        match self {
            Self::Until(deadline) => deadline,
            Self::AfterEnd(wait) => Instant::now() + time::duration(end - self.horizon()).min(wait),
        }
    }
}

impl Host {
    /// Runs `read` on a snapshot, and once more if it has had to wait for symbols.
    pub(super) async fn read<T: Send + 'static>(
        &self,
        subject: Subject,
        wait: SymbolWait,
        read: impl Fn(&Snapshot<'_>) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let (read, mut awaits_symbols_after) = (Arc::new(read), wait.horizon());
        loop {
            // No worker waits for samples, and no query that waits holds a copy of the open windows.
            if matches!(subject, Subject::ClosedAndOpen) {
                self.profiler.flush().await?;
            }
            let permit = self.workers.acquire().await;
            let open = match subject {
                Subject::ClosedAndOpen => self.profiler.open_windows().await?,
                Subject::Closed | Subject::Recorded(_) => Vec::new(),
            };
            let (history, subject, read) = (self.history.clone(), subject.clone(), read.clone());
            let attempt = permit.run(move |budget| {
                history.catch_up();
                let budget = Budget { awaits_symbols_after, ..budget };
                let snapshot = match subject {
                    Subject::Recorded(window) => history.recorded(window, budget),
                    _ => {
                        history.snapshot(open.into_iter().map(storage::window).collect(), budget)?
                    }
                };
                Ok((read(&snapshot), snapshot.take_awaited()))
            });
            let awaited = match attempt.await? {
                (outcome, None) => return outcome,
                (_, Some(awaited)) => awaited,
            };
            let deadline = wait.deadline(awaited.end);
            while awaited.is_pending(&self.history) && Instant::now() < deadline {
                sleep(SYMBOL_POLL_INTERVAL).await;
            }
            awaits_symbols_after = Nanos::MAX;
        }
    }
}

impl Store for Host {
    fn scan<T: Send + 'static>(
        &self,
        query: Query,
        read: Arc<impl Fn(&mut dyn Scan, &Query) -> Result<T> + Send + Sync + 'static>,
    ) -> impl Future<Output = Result<T>> + Send {
        // After the clock has stepped back, an open window can start before the last closed one ends.
        let closed_until = time::since_epoch(self.history.closed_until().unwrap_or(self.started));
        let is_past =
            query.range.end.is_some_and(|end| end <= closed_until.min(time::now() - 2 * WINDOW));
        let subject = if is_past { Subject::Closed } else { Subject::ClosedAndOpen };
        let wait = SymbolWait::Until(Instant::now() + SYMBOL_TIMEOUT);
        self.read(subject, wait, move |snapshot| read(&mut snapshot.scan(&query)?, &query))
    }
}
