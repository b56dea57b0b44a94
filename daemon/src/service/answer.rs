//! Builds answers within bounds on memory.

use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use profd_profile::{PprofWriter, Profile};
use profd_proto::v1::{ProfileChunk, ProfileSummary};
use profd_rpc::server::{Outlet, STALL};
use tokio::{
    runtime::{self, Runtime},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep},
};
use tonic::{Result, Status};

use crate::history::{Budget, Draft, History, Parts, ReadError};

const POLL: Duration = Duration::from_millis(20);
/// Answers that are built at one time.
const BUILDERS: usize = 2;
const SEPARATE_PART_BYTES: usize = 16 << 20;

/// The allocator keeps what a thread has freed for that thread. So answers are built on the same
/// few, or each thread of a shared pool would come to hold the memory of a large one.
static THREADS: LazyLock<Runtime> = LazyLock::new(|| {
    runtime::Builder::new_current_thread()
        .max_blocking_threads(BUILDERS)
        .thread_keep_alive(Duration::MAX)
        .thread_name("answers")
        .build()
        .expect("a runtime without drivers asks the system for nothing")
});

impl From<ReadError> for Status {
    fn from(error: ReadError) -> Self {
        let message = error.to_string();
        match error {
            ReadError::TooLarge(_) => Self::resource_exhausted(message),
            ReadError::NotCollected => Self::failed_precondition(message),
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
}

/// The right to build one answer.
pub(super) struct Turn<'a>(&'a Builders, OwnedSemaphorePermit);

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
        let built = THREADS.spawn_blocking(move || {
            let _until_built = permit;
            history.catch_up();
            work(&history, budget)
        });
        let failed = |error| Status::internal(format!("building the answer failed: {error}"));
        Ok(built.await.map_err(failed)??)
    }
}

/// How a profile that is built in parts is encoded.
pub(super) enum Encoder {
    /// As one pprof file.
    Joined(PprofWriter),
    /// As a small pprof file for each part.
    Separate(Vec<Vec<u8>>),
}

impl Encoder {
    pub(super) fn joined() -> Self {
        Self::Joined(PprofWriter::default())
    }

    fn finish(self, last: &Profile) -> Vec<Vec<u8>> {
        match self {
            Self::Joined(writer) => vec![writer.finish(last)],
            Self::Separate(mut files) => {
                files.push(last.to_pprof());
                files
            }
        }
    }
}

impl Parts for Encoder {
    fn most_bytes(&self) -> usize {
        if matches!(self, Self::Joined(_)) { usize::MAX } else { SEPARATE_PART_BYTES }
    }

    fn add(&mut self, part: &Profile) {
        match self {
            Self::Joined(writer) => writer.add(part),
            Self::Separate(files) => files.push(part.to_pprof()),
        }
    }
}

/// A profile as pprof files, or else what its names wait for.
pub(super) enum Attempt {
    Done(Vec<Vec<u8>>, Box<ProfileSummary>),
    Waiting(Box<dyn Fn(&History) -> bool + Send + Sync>),
}

impl Attempt {
    /// `encoder` has the parts that came before the draft's.
    pub(super) fn new(encoder: Encoder, draft: Draft, may_wait: bool) -> Self {
        let Draft { profile, summary, awaited, indexing } = draft;
        if awaited.is_empty() || !may_wait {
            let files = encoder.finish(&profile);
            // Freeing a large one takes a tenth of the query's time, which the client is spared.
            THREADS.spawn_blocking(move || drop(profile));
            return Self::Done(files, summary.into());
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
        Self { history, bytes, turns, unsent }
    }

    pub(super) async fn turn(&self) -> Turn<'_> {
        Turn(self, self.turns.clone().acquire_owned().await.expect("it is never closed"))
    }

    /// The answer, or `None` once it is worth another attempt: the names are in, or the time is up.
    pub(super) async fn finish(
        &self,
        attempt: Attempt,
        deadline: Instant,
        when_full: WhenFull,
    ) -> Result<Option<Answer>> {
        match attempt {
            Attempt::Waiting(is_waiting) => {
                while is_waiting(&self.history) && Instant::now() < deadline {
                    sleep(POLL).await;
                }
                Ok(None)
            }
            Attempt::Done(files, summary) => {
                let room = self.room(files.iter().map(Vec::len).sum(), when_full).await?;
                Ok(Some(Answer { files, summary: *summary, _room: room }))
            }
        }
    }

    /// It polls, since a place in the semaphore's queue would keep smaller answers out.
    async fn room(&self, bytes: usize, when_full: WhenFull) -> Result<OwnedSemaphorePermit> {
        // A window in parts can be larger than all the room, and must leave some for others.
        let bytes = bytes.min(self.bytes / 4 * 3).try_into().unwrap_or(u32::MAX);
        let deadline = Instant::now() + 2 * STALL;
        loop {
            match self.unsent.clone().try_acquire_many_owned(bytes) {
                Ok(room) => return Ok(room),
                Err(_) if when_full == WhenFull::Wait && Instant::now() < deadline => {
                    sleep(POLL).await;
                }
                Err(_) => {
                    return Err(Status::resource_exhausted(
                        "the daemon holds too many profiles for clients that read slowly; try again in a minute",
                    ));
                }
            }
        }
    }
}

/// What becomes of an answer while unsent ones take all the room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WhenFull {
    Refuse,
    /// For a recording, which cannot be asked for again.
    Wait,
}

pub(super) struct Answer {
    /// One, unless the encoder was [`Encoder::Separate`].
    pub files: Vec<Vec<u8>>,
    pub summary: ProfileSummary,
    _room: OwnedSemaphorePermit,
}

impl Answer {
    /// It holds its room until the last chunk has gone.
    pub(super) async fn send<T: Send + 'static>(
        self,
        outlet: &Outlet<T>,
        wrap: impl Fn(ProfileChunk) -> T,
    ) -> Result<()> {
        outlet.send_profile(&self.files[0], &self.summary, wrap).await
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::HashSet, thread};

    use profd_rpc::server::{CHUNK_BYTES, STALL, Streams};
    use tokio::{task::spawn_blocking, time::timeout};
    use tokio_stream::StreamExt;
    use tonic::Code;

    use super::*;
    use crate::history::{HostLabels, Limits};

    fn builders(bytes: usize) -> Builders {
        let history =
            History::start(None, Limits::default(), HostLabels::new(), <_>::default()).unwrap();
        Builders::new(history, bytes)
    }

    async fn answer(builders: &Builders, pprof: Vec<u8>) -> Result<Answer> {
        let attempt = Attempt::Done(vec![pprof], Box::default());
        builders.finish(attempt, Instant::now(), WhenFull::Refuse).await.map(Option::unwrap)
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_reads_nothing_holds_its_room_for_a_minute() {
        let builders = builders(6 * CHUNK_BYTES);
        let large = || answer(&builders, vec![0; 4 * CHUNK_BYTES]);
        let held = large().await.unwrap();
        let stream = Outlet::stream(Streams::default().admit().unwrap(), async move |outlet| {
            held.send(&outlet, |chunk| chunk).await
        });
        sleep(STALL / 2).await;
        assert_eq!(large().await.err().unwrap().code(), Code::ResourceExhausted);
        sleep(STALL).await;
        assert!(large().await.is_ok());
        let codes: Vec<_> = stream.map(|it| it.map(drop).map_err(|it| it.code())).collect().await;
        assert_eq!(codes, [Ok(()), Err(Code::ResourceExhausted)]);
    }

    #[tokio::test]
    async fn answers_keep_to_the_same_few_threads() {
        let (builders, mut threads) = (builders(1 << 20), HashSet::new());
        for _ in 0..8 {
            // Other work makes the shared pool grow.
            spawn_blocking(|| thread::sleep(10 * POLL));
            let build = builders.turn().await.run(|_, _| Ok(thread::current().id()));
            threads.insert(build.await.unwrap());
        }
        assert!(threads.len() <= BUILDERS, "{threads:?}");
    }

    #[tokio::test]
    async fn work_that_nobody_waits_for_stops_and_frees_its_turn() {
        let builders = builders(1 << 20);
        for _ in 0..=BUILDERS {
            let endless = builders.turn().await.run(|_, budget| -> Result<(), _> {
                loop {
                    budget.check(0)?;
                    thread::sleep(POLL);
                }
            });
            assert!(timeout(POLL, endless).await.is_err());
        }
    }
}
