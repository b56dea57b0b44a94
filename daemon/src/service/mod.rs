//! The `profd.v1` service.

mod answer;
mod query;
mod record;
mod request;
mod watch;

use std::{pin::Pin, time::SystemTime};

use profd_proto::v1::{
    self, TimeRange,
    profiler_service_server::{ProfilerService, ProfilerServiceServer},
};
use tokio_stream::Stream;
use tonic::{Request, Response, Result, Status, service::Routes};

use self::answer::Builders;
use crate::{
    history::History,
    pipeline::{Profiler, RecordingId, Stopped},
};

/// Requests hold a few selectors at most.
const MAX_REQUEST_BYTES: usize = 256 << 10;
/// The memory that one answer may take, unless the operator says otherwise.
pub(crate) const QUERY_BYTES: usize = 256 << 20;

type Responses<T> = Pin<Box<dyn Stream<Item = Result<T>> + Send>>;

#[derive(Clone)]
pub(crate) struct Service {
    profiler: Profiler,
    history: History,
    started: SystemTime,
    builders: Builders,
}

impl Service {
    pub(crate) fn new(profiler: Profiler, history: History, query_bytes: usize) -> Self {
        let builders = Builders::new(history.clone(), query_bytes);
        Self { profiler, history, started: SystemTime::now(), builders }
    }

    /// The service with health and reflection beside it.
    pub(crate) async fn routes(self) -> anyhow::Result<Routes> {
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter.set_serving::<ProfilerServiceServer<Self>>().await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(profd_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        Ok(Routes::new(
            ProfilerServiceServer::new(self).max_decoding_message_size(MAX_REQUEST_BYTES),
        )
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?))
    }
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
        record::record(self, request.into_inner()).await.map(Response::new)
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
            ..self.profiler.status().await.unwrap_or_default()
        }))
    }
}
