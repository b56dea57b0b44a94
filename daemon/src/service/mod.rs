//! The `profd.v1` service.

mod answer;
mod query;
mod record;
mod watch;

use std::time::{Duration, SystemTime};

use profd_proto::v1::{self, TimeRange, profiler_service_server::ProfilerService};
use profd_rpc::server::{Responses, Streams, request};
use tokio_stream::StreamExt;
use tonic::{Request, Response, Result, Status};

use self::answer::Builders;
pub(crate) use self::watch::{Follower, Item, WindowInParts};
use crate::{
    history::{History, View},
    pipeline::{Profiler, RecordingId, Stopped},
};

#[derive(Clone)]
pub(crate) struct Service {
    profiler: Profiler,
    history: History,
    started: SystemTime,
    builders: Builders,
    streams: Streams,
    source_id: String,
    pub export: Option<tokio::sync::watch::Receiver<v1::Export>>,
}

impl Service {
    pub(crate) fn new(profiler: Profiler, history: History, query_bytes: usize) -> Self {
        let builders = Builders::new(history.clone(), query_bytes);
        let (started, source_id) = (SystemTime::now(), history.source_id());
        let streams = Streams::default();
        Self { profiler, history, started, builders, streams, source_id, export: None }
    }

    /// The pprof file of a recording, which waits only this long for names.
    pub(crate) async fn record_one(
        &self,
        request: v1::RecordRequest,
        patience: Duration,
    ) -> Result<Vec<u8>> {
        let mut responses = record::record(self, request, patience).await?;
        let mut pprof = Vec::new();
        while let Some(response) = responses.try_next().await? {
            if let Some(v1::record_response::Event::Chunk(chunk)) = response.event {
                pprof.extend(chunk.pprof);
            }
        }
        Ok(pprof)
    }

    /// Returns once the last window has been saved.
    pub(crate) async fn ended(&self) {
        self.history.ended().await;
    }
}

fn view(
    profile_type: i32,
    matchers: Vec<v1::Matcher>,
    filter: Option<v1::LabelFilter>,
) -> Result<View> {
    Ok(View { criteria: request::criteria(profile_type, matchers)?, filter })
}

impl From<Stopped> for Status {
    fn from(stopped: Stopped) -> Self {
        Self::unavailable(stopped.to_string())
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
        query::query(self, request.into_inner()).await.map(Response::new)
    }

    async fn record(
        &self,
        request: Request<v1::RecordRequest>,
    ) -> Result<Response<Self::RecordStream>> {
        record::record(self, request.into_inner(), record::PATIENCE).await.map(Response::new)
    }

    async fn stop_recording(
        &self,
        request: Request<v1::StopRecordingRequest>,
    ) -> Result<Response<v1::StopRecordingResponse>> {
        let id = request.into_inner().recording_id;
        if !self.profiler.stop_recording(RecordingId(id)).await? {
            return Err(Status::not_found(format!(
                "there is no recording {id}; it may have ended already"
            )));
        }
        Ok(Response::new(v1::StopRecordingResponse {}))
    }

    async fn watch(
        &self,
        request: Request<v1::WatchRequest>,
    ) -> Result<Response<Self::WatchStream>> {
        watch::watch(self, request.into_inner()).map(Response::new)
    }

    async fn list_labels(
        &self,
        request: Request<v1::ListLabelsRequest>,
    ) -> Result<Response<v1::ListLabelsResponse>> {
        query::list_labels(self, request.into_inner()).await.map(Response::new)
    }

    async fn timeline(
        &self,
        request: Request<v1::TimelineRequest>,
    ) -> Result<Response<v1::TimelineResponse>> {
        query::timeline(self, request.into_inner()).await.map(Response::new)
    }

    async fn status(&self, _: Request<v1::StatusRequest>) -> Result<Response<v1::StatusResponse>> {
        let oldest = self.history.oldest().unwrap_or(self.started);
        Ok(Response::new(v1::StatusResponse {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            host: self.history.host(),
            start_time: Some(self.started.into()),
            history: Some(TimeRange {
                start: Some(oldest.into()),
                end: Some(SystemTime::now().into()),
            }),
            storage: self.history.storage(),
            source_id: self.source_id.clone(),
            export: self.export.as_ref().map(|progress| progress.borrow().clone()),
            ..self.profiler.status().await.unwrap_or_default()
        }))
    }
}
