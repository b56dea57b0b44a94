//! Starts the sampling thread, and carries requests to it.

use std::{sync::Arc, thread};

use anyhow::Context;
use profd_profile::SampleTypes;
use profd_symbols::Cache;
use tokio::sync::{mpsc, oneshot, watch};

use super::{
    Pipeline, Plan, Preparations, Rate, RecordingId, Refusal, Settings, Started,
    inbox::{Inbox, Waker},
    requests::{Reply, Request},
    status::Status,
};
use crate::{
    binaries::LateSymbols,
    clock::SystemClock,
    problems::Problems,
    sampler::{ProcessFilter, Sampler, Woken},
    tally::Window,
};

/// On a saturated machine, files have to be opened and buffers drained before it is too late.
const NICENESS: i32 = -10;

#[derive(Debug, thiserror::Error)]
#[error("the daemon has stopped sampling, and is shutting down")]
pub(crate) struct Stopped;

/// The running sampling thread. It stops when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Profiler {
    requests: mpsc::Sender<Request>,
    waker: Arc<Waker>,
    /// Closes when the thread ends.
    alive: watch::Receiver<()>,
    preparations: Preparations,
    problems: Problems,
    late_symbols: Arc<dyn LateSymbols>,
}

fn run(mut pipeline: Pipeline, mut inbox: Inbox) {
    while pipeline.round(inbox.take()).is_continue() {
        let deadline = pipeline.deadline();
        if pipeline.sampler.wait(deadline, inbox.descriptor()) == Woken::ByWaker {
            inbox.acknowledge();
        }
    }
}

impl Profiler {
    /// Returns once it is sampling. `on_window` gets each always-on window, and must not block.
    pub(crate) fn start(
        mut sampler: Box<dyn Sampler>,
        settings: Settings,
        cache: Cache,
        on_window: impl FnMut(Window) + Send + 'static,
        problems: Problems,
    ) -> anyhow::Result<Self> {
        let preparations = Preparations::of(&mut *sampler);
        let (inbox, requests) = Inbox::new()?;
        let (waker, for_workers) = (inbox.waker.clone(), inbox.waker.clone());
        let on_progress = move || for_workers.report_progress();
        let own_problems = problems.clone();
        let (still_alive, alive) = watch::channel(());
        let (report, started) = std::sync::mpsc::sync_channel(1);
        thread::Builder::new().name("sampling".into()).spawn(move || {
            let _until_the_end = still_alive;
            // Without the privilege, it keeps the priority that it has.
            rustix::process::nice(NICENESS).ok();
            let (clock, sink) = (Arc::new(SystemClock), Box::new(on_window));
            match Pipeline::start(sampler, clock, settings, cache, sink, on_progress, problems) {
                Ok(pipeline) => {
                    report.send(Ok(pipeline.resolver.late_symbols())).ok();
                    run(pipeline, inbox);
                }
                Err(error) => drop(report.send(Err(error))),
            }
        })?;
        let late_symbols = started.recv().context("the sampling thread crashed")??;
        Ok(Self { requests, waker, alive, preparations, problems: own_problems, late_symbols })
    }

    /// Whoever symbolizes windows should have this catch up first.
    pub(crate) fn late_symbols(&self) -> Arc<dyn LateSymbols> {
        self.late_symbols.clone()
    }

    /// All but what only the service knows.
    pub(crate) async fn status(&self) -> Result<Status, Stopped> {
        self.request(Request::Status).await
    }

    pub(crate) async fn is_sampling(&self) -> Result<bool, Stopped> {
        self.request(Request::IsSampling).await
    }

    pub(crate) async fn set_rate(&self, rate: Rate) -> Result<(), Stopped> {
        self.request(|reply| Request::SetRate(rate, reply)).await
    }

    pub(crate) async fn set_filter(
        &self,
        filter: ProcessFilter,
    ) -> Result<anyhow::Result<()>, Stopped> {
        self.request(|reply| Request::SetFilter(filter, reply)).await
    }

    /// Chooses the sample types of the always-on windows. CPU time is always among them. Sizes
    /// and kills have no setting, so a kernel that lacks one is only a problem to report.
    pub(crate) async fn set_always_on(
        &self,
        types: SampleTypes,
    ) -> Result<anyhow::Result<()>, Stopped> {
        let mut possible = SampleTypes::default();
        for sample_type in types.iter() {
            match self.prepare(sample_type.into()).await {
                Ok(()) => possible.insert(sample_type),
                Err(error) if SampleTypes::OF_PROCESSES.contains(sample_type) => {
                    self.problems.report(format!("{error:#}"));
                }
                Err(error) => return Ok(Err(error)),
            }
        }
        let types = possible;
        self.request(|reply| Request::SetAlwaysOn(types, reply)).await
    }

    /// Returns once every sample taken before this call is in a window. A sample may wait 10 s
    /// for an unwind table.
    pub(crate) async fn flush(&self) -> Result<(), Stopped> {
        self.request(Request::Flush).await
    }

    /// Copies of the windows that have not closed yet.
    pub(crate) async fn open_windows(&self) -> Result<Vec<Window>, Stopped> {
        self.request(Request::OpenWindows).await
    }

    pub(crate) async fn record(&self, plan: Plan) -> Result<Result<Started, Refusal>, Stopped> {
        if let Err(error) = self.prepare(plan.sample_types).await {
            return Ok(Err(Refusal::Unavailable(error)));
        }
        self.request(|reply| Request::Record(plan, reply)).await
    }

    /// Whether there was such a recording.
    pub(crate) async fn stop_recording(&self, id: RecordingId) -> Result<bool, Stopped> {
        self.request(|reply| Request::StopRecording(id, reply)).await
    }

    /// Closes the open windows and recordings, and ends the thread.
    pub(crate) async fn stop(&self) {
        self.waker.stop();
        self.ended().await;
    }

    pub(crate) async fn ended(&self) {
        self.alive.clone().changed().await.ok();
    }

    async fn prepare(&self, types: SampleTypes) -> anyhow::Result<()> {
        if !self.preparations.are_needed_for(types) {
            return Ok(());
        }
        let preparations = self.preparations.clone();
        tokio::task::spawn_blocking(move || preparations.run(types)).await?
    }

    async fn request<T>(&self, make: impl FnOnce(Reply<T>) -> Request) -> Result<T, Stopped> {
        let (reply, answer) = oneshot::channel();
        self.requests.send(make(reply)).await.map_err(|_| Stopped)?;
        self.waker.wake();
        answer.await.map_err(|_| Stopped)
    }
}
