//! The `profd.v1` service, answered from ClickHouse.

mod coverage;
mod profile;
mod record;
mod scope;
mod totals;
mod watch;

use std::{sync::Arc, time::SystemTime};

use profd_proto::v1::{self, TimeRange, profiler_service_server::ProfilerService};
use profd_rpc::{
    client::Hosts,
    problems::Problems,
    server::{Outlet, Responses, Streams, request},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::{Request, Response, Result};

use self::{record::Recorder, scope::Scope};
use crate::{
    collect::{Board, Collector},
    store::{Store, Table},
    time::{Nanos, time_range},
};

/// Answers that are built, or held for their clients, at one time.
const BUILDERS: usize = 4;

#[derive(Clone)]
pub(crate) struct Service {
    store: Store,
    board: Board,
    hosts: tokio::sync::watch::Receiver<Hosts>,
    problems: Problems,
    query_bytes: usize,
    started: SystemTime,
    streams: Streams,
    turns: Arc<Semaphore>,
    recorder: Recorder,
}

impl Service {
    pub(crate) fn new(
        store: Store,
        collector: &Collector,
        problems: Problems,
        query_bytes: usize,
    ) -> Self {
        Self {
            store,
            board: collector.board.clone(),
            hosts: collector.hosts.subscribe(),
            problems,
            query_bytes,
            started: SystemTime::now(),
            streams: Streams::default(),
            turns: Semaphore::new(BUILDERS).into(),
            recorder: Recorder::default(),
        }
    }

    async fn turn(&self) -> OwnedSemaphorePermit {
        self.turns.clone().acquire_owned().await.expect("it is never closed")
    }

    async fn scope(
        &self,
        range: Option<TimeRange>,
        profile_type: i32,
        matchers: Vec<v1::Matcher>,
    ) -> Result<Scope> {
        let (range, criteria) =
            (request::range(range)?, request::criteria(profile_type, matchers)?);
        Ok(Scope::new(&self.store, range, criteria).await?)
    }

    async fn history(&self) -> crate::store::Result<Option<TimeRange>> {
        let (windows, kept) = (self.store.name(Table::Windows), self.store.oldest_kept());
        let sql = format!("SELECT min(start_ns), max(end_ns) FROM {windows} WHERE slice >= {kept}");
        let ends = self.store.server().all::<(Nanos, Nanos)>(&sql).await?.pop();
        Ok(ends.filter(|&(_, end)| end > 0).map(|(start, end)| time_range(start..end)))
    }
}

#[tonic::async_trait]
impl ProfilerService for Service {
    type QueryStream = Responses<v1::QueryResponse>;
    type RecordStream = Responses<v1::RecordResponse>;
    type WatchStream = Responses<v1::WatchResponse>;

    async fn query(
        &self,
        request: Request<v1::QueryRequest>,
    ) -> Result<Response<Self::QueryStream>> {
        let v1::QueryRequest { range, matchers, labels, profile_type } = request.into_inner();
        let (admitted, turn) = (self.streams.admit()?, self.turn().await);
        let scope = self.scope(range, profile_type, matchers).await?;
        let packed = profile::read(&self.store, &scope, labels.as_ref(), self.query_bytes).await?;
        Ok(Response::new(Outlet::stream(admitted, async move |outlet| {
            let _until_sent = turn;
            let wrap = |chunk| v1::QueryResponse { chunk: Some(chunk) };
            outlet.send_profile(&packed.pprof, &packed.summary, wrap).await
        })))
    }

    async fn record(
        &self,
        request: Request<v1::RecordRequest>,
    ) -> Result<Response<Self::RecordStream>> {
        let (hosts, admitted) = (self.hosts.borrow().clone(), self.streams.admit()?);
        self.recorder.record(&hosts, request.into_inner(), admitted).await.map(Response::new)
    }

    async fn stop_recording(
        &self,
        request: Request<v1::StopRecordingRequest>,
    ) -> Result<Response<v1::StopRecordingResponse>> {
        self.recorder.stop(request.into_inner().recording_id)?;
        Ok(Response::new(v1::StopRecordingResponse {}))
    }

    async fn watch(
        &self,
        request: Request<v1::WatchRequest>,
    ) -> Result<Response<Self::WatchStream>> {
        watch::watch(self.clone(), request.into_inner()).await.map(Response::new)
    }

    async fn list_labels(
        &self,
        request: Request<v1::ListLabelsRequest>,
    ) -> Result<Response<v1::ListLabelsResponse>> {
        let v1::ListLabelsRequest { range, matchers, label, limit, profile_type } =
            request.into_inner();
        let (_turn, limit) = (self.turn().await, request::limit(limit, request::MAX_LABEL_ENTRIES));
        let (scope, label) =
            (self.scope(range, profile_type, matchers).await?, request::label(label));
        Ok(Response::new(totals::labels(&self.store, &scope, label.as_deref(), limit).await?))
    }

    async fn timeline(
        &self,
        request: Request<v1::TimelineRequest>,
    ) -> Result<Response<v1::TimelineResponse>> {
        let v1::TimelineRequest { range, matchers, step, group_by, limit, profile_type } =
            request.into_inner();
        let step = request::duration("step", step, std::time::Duration::ZERO)?.unwrap_or_default();
        let most = request::limit(limit, request::MAX_SERIES);
        let (_turn, group_by) = (self.turn().await, request::label(group_by));
        let scope = self.scope(range, profile_type, matchers).await?;
        Ok(Response::new(
            totals::timeline(&self.store, &scope, step, group_by.as_deref(), most).await?,
        ))
    }

    async fn status(&self, _: Request<v1::StatusRequest>) -> Result<Response<v1::StatusResponse>> {
        let (history, id) = tokio::join!(self.history(), self.store.id());
        let (collector, failures) = self.board.read();
        let outage = history.as_ref().err().map(ToString::to_string);
        Ok(Response::new(v1::StatusResponse {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            start_time: Some(self.started.into()),
            sampling: outage.is_none() && (collector.following > 0 || collector.targets == 0),
            sampler: "fleet".to_owned(),
            history: history.unwrap_or_default(),
            problems: outage.into_iter().chain(self.problems.recent()).chain(failures).collect(),
            collector: Some(collector),
            source_id: id.map(|id| format!("{id:x}")).unwrap_or_default(),
            ..v1::StatusResponse::default()
        }))
    }
}
