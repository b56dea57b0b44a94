//! Starts the sampling thread, and carries requests to it.

use std::{
    io::{self, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::net::UnixStream,
    },
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use anyhow::Context;
use profd_proto::v1::StatusResponse;
use profd_symbols::Cache;
use rustix::event::{PollFd, PollFlags, poll};
use tokio::sync::{mpsc, oneshot, watch};

use super::{Delivery, Pipeline, Plan, Rate, RecordingId};
use crate::{
    binaries::Indexer,
    history::History,
    inference::Inferrer,
    problems::Problems,
    sampler::{Pid, Preparation, ProcessFilter, Sampler},
    tally::Window,
};

const QUEUED_REQUESTS: usize = 64;
/// On a saturated machine, files have to be opened and buffers drained before it is too late.
const NICENESS: i32 = -10;

pub(super) type Reply<T> = oneshot::Sender<T>;

pub(super) enum Request {
    Status(Reply<StatusResponse>),
    IsSampling(Reply<bool>),
    SetRate(Rate, Reply<()>),
    SetFilter(ProcessFilter, Reply<anyhow::Result<()>>),
    KeepOffCpu(bool, Reply<anyhow::Result<()>>),
    Flush(Reply<()>),
    OpenWindows(Reply<Vec<Window>>),
    Record(Plan, Reply<Result<Started, Refusal>>),
    StopRecording(RecordingId, Reply<bool>),
}

pub(crate) struct Started {
    pub id: RecordingId,
    /// The rate in force.
    pub frequency: u32,
    /// Dropping it ends the recording.
    pub deliveries: mpsc::Receiver<Delivery>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0} recordings are running already, which is the limit; wait for one to end")]
    TooMany(usize),
    #[error("there is no process {0} on the daemon's host; check the pid, or select by --comm")]
    NoSuchProcess(Pid),
    #[error("cannot sample at that rate: {0:#}")]
    Sampler(anyhow::Error),
    #[error("cannot record off-CPU time: {0:#}")]
    OffCpu(anyhow::Error),
}

#[derive(Debug, thiserror::Error)]
#[error("the daemon has stopped sampling, and is shutting down")]
pub(crate) struct Stopped;

struct Bell {
    socket: UnixStream,
    has_compiled: AtomicBool,
    should_stop: AtomicBool,
}

impl Bell {
    fn ring(&self) {
        // A socket that is full wakes the thread all the same.
        (&self.socket).write_all(&[0]).ok();
    }
}

/// The sampling thread's end of a [`Profiler`].
pub(super) struct Inbox {
    socket: UnixStream,
    bell: Arc<Bell>,
    requests: std::cell::RefCell<mpsc::Receiver<Request>>,
}

pub(super) struct Mail {
    pub requests: Vec<Request>,
    pub has_compiled: bool,
    pub should_stop: bool,
}

impl Inbox {
    pub(super) fn take(&self) -> Mail {
        let mut requests = self.requests.borrow_mut();
        Mail {
            should_stop: self.bell.should_stop.load(SeqCst) || requests.is_closed(),
            has_compiled: self.bell.has_compiled.swap(false, SeqCst),
            requests: std::iter::from_fn(|| requests.try_recv().ok())
                .take(QUEUED_REQUESTS)
                .collect(),
        }
    }

    /// Sleeps until there is mail, or `doorbell` is readable, or the time is up.
    pub(super) fn wait(&self, doorbell: BorrowedFd, timeout: Duration) {
        let mut sources =
            [self.socket.as_fd(), doorbell].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        // An interrupted wait only starts the next round early.
        poll(&mut sources, timeout.try_into().ok().as_ref()).ok();
        if !sources[0].revents().is_empty() {
            io::copy(&mut &self.socket, &mut io::sink()).ok();
        }
    }
}

/// The running sampling thread. It stops when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Profiler {
    requests: mpsc::Sender<Request>,
    bell: Arc<Bell>,
    /// Closes when the thread ends.
    alive: watch::Receiver<()>,
    /// `None` if the sampler cannot follow the scheduler.
    preparation: Option<Preparation>,
}

impl Profiler {
    /// Returns once it is sampling.
    pub(crate) fn start(
        mut sampler: Box<dyn Sampler>,
        rate: Rate,
        cache: Cache,
        history: History,
        problems: Problems,
    ) -> anyhow::Result<Self> {
        let preparation = sampler.scheduler().ok().map(|scheduler| scheduler.preparation());
        let (socket, ringer) = nonblocking_pair()?;
        let bell = Arc::new(Bell {
            socket: ringer,
            has_compiled: false.into(),
            should_stop: false.into(),
        });
        let compiler_bell = bell.clone();
        let on_rules = move || {
            compiler_bell.has_compiled.store(true, SeqCst);
            compiler_bell.ring();
        };
        let inferrer = Inferrer::new(sampler.system().memory_opener(), on_rules.clone());
        let indexer = Indexer::start(cache, problems.clone(), on_rules)?;
        let (requests, receiver) = mpsc::channel(QUEUED_REQUESTS);
        let inbox = Inbox { socket, bell: bell.clone(), requests: receiver.into() };
        let (still_alive, alive) = watch::channel(());
        let (report, started) = std::sync::mpsc::sync_channel(1);
        thread::Builder::new().name("sampling".into()).spawn(move || {
            let _until_the_end = still_alive;
            // Without the privilege, it keeps the priority that it has.
            rustix::process::nice(NICENESS).ok();
            match Pipeline::start(sampler, rate, indexer, inferrer, history, problems) {
                Ok(pipeline) => {
                    report.send(Ok(())).ok();
                    pipeline.run(&inbox);
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        started.recv().context("the sampling thread crashed")??;
        Ok(Self { requests, bell, alive, preparation })
    }

    /// All but what only the service knows.
    pub(crate) async fn status(&self) -> Result<StatusResponse, Stopped> {
        self.ask(Request::Status).await
    }

    pub(crate) async fn is_sampling(&self) -> Result<bool, Stopped> {
        self.ask(Request::IsSampling).await
    }

    pub(crate) async fn set_rate(&self, rate: Rate) -> Result<(), Stopped> {
        self.ask(|reply| Request::SetRate(rate, reply)).await
    }

    pub(crate) async fn set_filter(
        &self,
        limit: ProcessFilter,
    ) -> Result<anyhow::Result<()>, Stopped> {
        self.ask(|reply| Request::SetFilter(limit, reply)).await
    }

    /// Switches off-CPU time in the history on or off.
    pub(crate) async fn keep_off_cpu(
        &self,
        is_wanted: bool,
    ) -> Result<anyhow::Result<()>, Stopped> {
        if is_wanted && let Err(error) = self.prepare_scheduler().await {
            return Ok(Err(error));
        }
        self.ask(|reply| Request::KeepOffCpu(is_wanted, reply)).await
    }

    /// Returns once every sample taken before this call is in a window. That can take 10 s.
    pub(crate) async fn flush(&self) -> Result<(), Stopped> {
        self.ask(Request::Flush).await
    }

    /// Copies of the windows that are not in the history yet.
    pub(crate) async fn open_windows(&self) -> Result<Vec<Window>, Stopped> {
        self.ask(Request::OpenWindows).await
    }

    pub(crate) async fn record(&self, plan: Plan) -> Result<Result<Started, Refusal>, Stopped> {
        if plan.off_cpu
            && let Err(error) = self.prepare_scheduler().await
        {
            return Ok(Err(Refusal::OffCpu(error)));
        }
        self.ask(|reply| Request::Record(plan, reply)).await
    }

    /// Whether there was such a recording.
    pub(crate) async fn stop_recording(&self, id: RecordingId) -> Result<bool, Stopped> {
        self.ask(|reply| Request::StopRecording(id, reply)).await
    }

    /// Closes the open windows and recordings, and ends the thread.
    pub(crate) async fn stop(&self) {
        self.bell.should_stop.store(true, SeqCst);
        self.bell.ring();
        self.ended().await;
    }

    pub(crate) async fn ended(&self) {
        self.alive.clone().changed().await.ok();
    }

    /// A sampler without a scheduler says why when it is asked to attach.
    async fn prepare_scheduler(&self) -> anyhow::Result<()> {
        let Some(prepare) = self.preparation.clone() else { return Ok(()) };
        tokio::task::spawn_blocking(move || prepare()).await?
    }

    async fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T, Stopped> {
        let (reply, answer) = oneshot::channel();
        self.requests.send(request(reply)).await.map_err(|_| Stopped)?;
        self.bell.ring();
        answer.await.map_err(|_| Stopped)
    }
}

fn nonblocking_pair() -> io::Result<(UnixStream, UnixStream)> {
    let (one, other) = UnixStream::pair()?;
    one.set_nonblocking(true)?;
    other.set_nonblocking(true)?;
    Ok((one, other))
}
