//! Clients that keep asking for everything.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, SystemTime},
};

use profd_proto::v1::{
    QueryRequest, RecordRequest, StatusRequest, TimeRange, TimelineRequest, WatchRequest,
    profiler_service_client::ProfilerServiceClient,
};
use profd_tests::Daemon;
use tokio::{
    runtime::Builder,
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::{Code, Result, Streaming};

/// After this long a client hangs up, as one that watches has to.
const PATIENCE: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct Calls {
    /// Of `Status`, `Query`, `Timeline` and `Record`. A `Watch` is always abandoned.
    pub answered: [u64; 4],
    pub refused: u64,
    pub abandoned: u64,
}

pub(super) struct Clients {
    is_over: Arc<AtomicBool>,
    thread: JoinHandle<Calls>,
}

impl Clients {
    pub(super) fn start(daemon: &Daemon, count: usize) -> Self {
        let (target, is_over) = (daemon.target(), Arc::<AtomicBool>::default());
        let flag = is_over.clone();
        let all = async move {
            let clients = (0..count).map(|number| client(target.clone(), number, flag.clone()));
            let mut calls = Calls::default();
            for (kind, outcome) in
                clients.collect::<JoinSet<_>>().join_all().await.into_iter().flatten()
            {
                match outcome {
                    Some(Ok(())) => calls.answered[kind] += 1,
                    Some(Err(status)) if status.code() == Code::ResourceExhausted => {
                        calls.refused += 1;
                    }
                    Some(Err(status)) => panic!("{status}"),
                    None => calls.abandoned += 1,
                }
            }
            calls
        };
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        Self { is_over, thread: thread::spawn(move || runtime.block_on(all)) }
    }

    pub(super) fn finish(self) -> Calls {
        self.is_over.store(true, Relaxed);
        self.thread.join().unwrap()
    }
}

async fn client(
    target: String,
    first: usize,
    is_over: Arc<AtomicBool>,
) -> Vec<(usize, Option<Result<()>>)> {
    let mut outcomes = Vec::new();
    while !is_over.load(Relaxed) {
        let kind = (first + outcomes.len()) % 5;
        outcomes.push((kind, timeout(PATIENCE, call(target.clone(), kind)).await.ok()));
        sleep(PAUSE).await;
    }
    outcomes
}

async fn call(target: String, kind: usize) -> Result<()> {
    let mut client = ProfilerServiceClient::connect(target).await.unwrap();
    let last = |seconds| {
        let start = SystemTime::now() - Duration::from_secs(seconds);
        Some(TimeRange { start: Some(start.into()), end: None })
    };
    match kind {
        0 => client.status(StatusRequest::default()).await.map(drop),
        1 => {
            let request = QueryRequest { range: last(60), ..<_>::default() };
            read(client.query(request).await?.into_inner()).await
        }
        2 => {
            let request = TimelineRequest { range: last(3600), ..<_>::default() };
            client.timeline(request).await.map(drop)
        }
        3 => {
            let duration = Duration::from_secs(1).try_into().ok();
            let request = RecordRequest { duration, ..<_>::default() };
            read(client.record(request).await?.into_inner()).await
        }
        _ => read(client.watch(WatchRequest::default()).await?.into_inner()).await,
    }
}

async fn read<T>(mut stream: Streaming<T>) -> Result<()> {
    while stream.message().await?.is_some() {}
    Ok(())
}
