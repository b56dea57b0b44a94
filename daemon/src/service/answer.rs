//! Builds answers within bounds on memory, and sends profiles in chunks.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use profd_proto::v1::{ProfileChunk, ProfileSummary};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::{Instant, sleep, timeout},
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Result, Status};

use super::Responses;
use crate::history::{Budget, Draft, History, ReadError};

/// Clients refuse messages over 4 MiB by default, and each open stream buffers a few chunks.
const CHUNK_BYTES: usize = 256 << 10;
const STREAMS: usize = 256;
const POLL: Duration = Duration::from_millis(20);
/// Answers that are built at one time.
const BUILDERS: usize = 2;
/// A client that reads nothing for this long loses the answer that is held for it.
const STALL: Duration = Duration::from_mins(1);

impl From<ReadError> for Status {
    fn from(error: ReadError) -> Self {
        let message = error.to_string();
        match error {
            ReadError::TooLarge(_) => Self::resource_exhausted(message),
            ReadError::Cancelled => Self::cancelled(message),
            ReadError::Corrupt => Self::unavailable(message),
            ReadError::Database(_) => Self::internal(message),
        }
    }
}

/// Clones share their bounds.
#[derive(Clone)]
pub(super) struct Builders {
    history: History,
    /// What each builder may take, and again what all unsent answers may.
    bytes: usize,
    turns: Arc<Semaphore>,
    unsent: Arc<Semaphore>,
    streams: Arc<Semaphore>,
}

/// The right to build one answer.
pub(super) struct Turn<'a>(&'a Builders, OwnedSemaphorePermit);

/// The right to keep one stream open.
pub(super) struct Admitted(OwnedSemaphorePermit);

struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl Turn<'_> {
    /// Runs `work` on a thread, which stops soon after this future is dropped.
    pub(super) async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce(&History, Budget) -> Result<T, ReadError> + Send + 'static,
    ) -> Result<T> {
        let Self(builders, permit) = self;
        let cancel = CancelOnDrop(Arc::default());
        let budget = Budget::new(builders.bytes, cancel.0.clone());
        let history = builders.history.clone();
        let built = tokio::task::spawn_blocking(move || {
            let _until_built = permit;
            work(&history, budget)
        });
        let failed = |error| Status::internal(format!("building the answer failed: {error}"));
        Ok(built.await.map_err(failed)??)
    }
}

/// A profile, or else what its names wait for.
pub(super) enum Attempt {
    Done(Vec<u8>, ProfileSummary),
    Waiting(Box<dyn Fn(&History) -> bool + Send + Sync>),
}

impl Attempt {
    pub(super) fn new(draft: Draft, may_wait: bool) -> Self {
        let Draft { profile, summary, awaited, indexing } = draft;
        if awaited.is_empty() || !may_wait {
            let pprof = profile.to_pprof();
            // Freeing a large one takes a tenth of the query's time, which the client is spared.
            tokio::task::spawn_blocking(move || drop(profile));
            return Self::Done(pprof, summary);
        }
        Self::Waiting(Box::new(move |history| {
            indexing.iter().any(|binary| binary.is_pending())
                || awaited.iter().any(|key| history.awaits(key))
        }))
    }
}

impl Builders {
    pub(super) fn new(history: History, bytes: usize) -> Self {
        let (turns, unsent) = (Semaphore::new(BUILDERS).into(), Semaphore::new(bytes).into());
        Self { history, bytes, turns, unsent, streams: Semaphore::new(STREAMS).into() }
    }

    pub(super) fn admit(&self) -> Result<Admitted> {
        self.streams.clone().try_acquire_owned().map(Admitted).map_err(|_| {
            Status::resource_exhausted(format!(
                "{STREAMS} streams are open already, which is the limit; close one, or try again later"
            ))
        })
    }

    pub(super) async fn turn(&self) -> Turn<'_> {
        Turn(self, self.turns.clone().acquire_owned().await.expect("it is never closed"))
    }

    /// The answer, or `None` once it is worth another attempt: the names are in, or the time is up.
    pub(super) async fn finish(
        &self,
        attempt: Attempt,
        deadline: Instant,
    ) -> Result<Option<Answer>> {
        match attempt {
            Attempt::Waiting(is_waiting) => {
                while is_waiting(&self.history) && Instant::now() < deadline {
                    sleep(POLL).await;
                }
                Ok(None)
            }
            Attempt::Done(pprof, summary) => {
                let bytes = pprof.len().try_into().unwrap_or(u32::MAX);
                let room = self.unsent.clone().try_acquire_many_owned(bytes).map_err(|_| {
                    Status::resource_exhausted(
                        "the daemon holds too many profiles for clients that read slowly; try again in a minute",
                    )
                })?;
                Ok(Some(Answer { pprof, summary, _room: room }))
            }
        }
    }
}

pub(super) struct Answer {
    pprof: Vec<u8>,
    pub summary: ProfileSummary,
    _room: OwnedSemaphorePermit,
}

impl Answer {
    fn chunks(&self) -> impl Iterator<Item = ProfileChunk> {
        let last = self.pprof.len().div_ceil(CHUNK_BYTES);
        self.pprof.chunks(CHUNK_BYTES).zip(1..).map(move |(bytes, number)| ProfileChunk {
            pprof: bytes.to_vec(),
            summary: (number == last).then(|| self.summary.clone()),
        })
    }
}

/// The sending end of a call's stream.
pub(super) struct Outlet<T>(mpsc::Sender<Result<T>>);

impl<T: Send + 'static> Outlet<T> {
    /// Streams what `produce` sends, and then its error. It is dropped when the client goes.
    pub(super) fn stream<F: Future<Output = Result<()>> + Send + 'static>(
        Admitted(permit): Admitted,
        produce: impl FnOnce(Self) -> F,
    ) -> Responses<T> {
        let (sender, receiver) = mpsc::channel(1);
        let producing = produce(Self(sender.clone()));
        tokio::spawn(async move {
            let outcome = tokio::select! {
                outcome = producing => outcome,
                () = sender.closed() => Ok(()),
            };
            if let Err(status) = outcome {
                sender.send(Err(status)).await.ok();
            }
        });
        Box::pin(ReceiverStream::new(receiver).map(move |response| {
            let _until_dropped = &permit;
            response
        }))
    }

    pub(super) async fn send(&self, response: T) -> Result<()> {
        let sent = timeout(STALL, self.0.send(Ok(response))).await.map_err(|_| {
            Status::resource_exhausted(
                "the client read nothing for a minute, so its answer was dropped; read faster, or ask for less",
            )
        })?;
        sent.map_err(|_| ReadError::Cancelled.into())
    }

    pub(super) async fn send_profile(
        &self,
        answer: Answer,
        wrap: impl Fn(ProfileChunk) -> T,
    ) -> Result<()> {
        for chunk in answer.chunks() {
            self.send(wrap(chunk)).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tonic::Code;

    use super::*;
    use crate::history::{HostLabels, Limits};

    fn builders(bytes: usize) -> Builders {
        let history =
            History::start(None, Limits::default(), HostLabels::new(), <_>::default()).unwrap();
        Builders::new(history, bytes)
    }

    async fn answer(builders: &Builders, pprof: Vec<u8>) -> Result<Answer> {
        let attempt = Attempt::Done(pprof, ProfileSummary::default());
        builders.finish(attempt, Instant::now()).await.map(Option::unwrap)
    }

    #[tokio::test]
    async fn chunks_join_up_and_only_the_last_has_the_summary() {
        for length in [1, CHUNK_BYTES, 5 * CHUNK_BYTES + 1] {
            let pprof: Vec<u8> = (0..=250).cycle().take(length).collect();
            let answer = answer(&builders(length), pprof.clone()).await.unwrap();
            let chunks: Vec<_> = answer.chunks().collect();
            assert_eq!(
                chunks.iter().position(|chunk| chunk.summary.is_some()),
                Some(chunks.len() - 1)
            );
            assert!(chunks.iter().all(|chunk| chunk.pprof.len() <= CHUNK_BYTES));
            assert!(chunks.into_iter().flat_map(|chunk| chunk.pprof).eq(pprof));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_reads_nothing_holds_its_room_for_a_minute() {
        let builders = builders(6 * CHUNK_BYTES);
        let large = || answer(&builders, vec![0; 4 * CHUNK_BYTES]);
        let held = large().await.unwrap();
        let stream = Outlet::stream(builders.admit().unwrap(), async |outlet| {
            outlet.send_profile(held, |chunk| chunk).await
        });
        sleep(STALL / 2).await;
        assert_eq!(large().await.err().unwrap().code(), Code::ResourceExhausted);
        sleep(STALL).await;
        assert!(large().await.is_ok());
        let codes: Vec<_> = stream.map(|it| it.map(drop).map_err(|it| it.code())).collect().await;
        assert_eq!(codes, [Ok(()), Err(Code::ResourceExhausted)]);
    }

    #[tokio::test]
    async fn a_stream_counts_against_the_limit_until_its_client_lets_go() {
        let builders = builders(1);
        let open = |_| Outlet::<()>::stream(builders.admit().unwrap(), async |_| Ok(()));
        let mut streams: Vec<_> = (0..STREAMS).map(open).collect();
        tokio::task::yield_now().await;
        assert_eq!(builders.admit().err().unwrap().code(), Code::ResourceExhausted);
        streams.pop();
        assert!(builders.admit().is_ok());
    }

    #[tokio::test]
    async fn work_that_nobody_waits_for_stops_and_frees_its_turn() {
        let builders = builders(1 << 20);
        for _ in 0..=BUILDERS {
            let endless = builders.turn().await.run(|_, budget| -> Result<(), _> {
                loop {
                    budget.check(0)?;
                    std::thread::sleep(POLL);
                }
            });
            assert!(timeout(POLL, endless).await.is_err());
        }
    }
}
