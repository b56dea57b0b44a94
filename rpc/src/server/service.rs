//! The `profd.v1` service, over any backend.

use profd_profile::{FlameGraph, Table};
use profd_proto::v1::{
    self, profiler_service_server::ProfilerService, record_response, watch_response,
};
use profd_query::{Answer, Query, WatchEvent};
use prost::Message;
use tonic::{Request, Response, Result, Status};

use super::{
    backend::{Backend, Encoder, Recording, Watch},
    backlog::{Backlog, WhenFull},
    responses::{CHUNK_BYTES, ResponseSender, Responses, StreamPermit, Streams},
};
use crate::wire::{
    decode,
    encode::{self, status},
};

#[derive(Clone)]
pub struct Service<B> {
    backend: B,
    streams: Streams,
    backlog: Backlog,
}

impl<B: Backend> Service<B> {
    /// The answers that wait for their clients may take `backlog_bytes`.
    pub fn new(backend: B, backlog_bytes: usize) -> Self {
        Self { backend, streams: Streams::default(), backlog: Backlog::new(backlog_bytes) }
    }

    /// Streams a list in messages that any client accepts. The last has the overview.
    async fn send_list<Item: Message + 'static, T: Send + 'static>(
        &self,
        permit: StreamPermit,
        (items, overview): (Vec<Item>, v1::Overview),
        wrap: fn(Vec<Item>, Option<v1::Overview>) -> T,
    ) -> Result<Response<Responses<T>>> {
        let bytes = items.iter().map(|item| item.encoded_len() + size_of::<Item>()).sum();
        let room = self.backlog.reserve(bytes, WhenFull::Refuse).await?;
        Ok(Response::new(ResponseSender::stream(permit, async move |sender| {
            let (_until_sent, mut chunk, mut bytes) = (room, Vec::new(), 0);
            for item in items {
                bytes += item.encoded_len();
                chunk.push(item);
                if bytes >= CHUNK_BYTES {
                    sender.send(wrap(std::mem::take(&mut chunk), None)).await?;
                    bytes = 0;
                }
            }
            sender.send(wrap(chunk, Some(overview))).await
        })))
    }
}

async fn relay_recording(
    mut recording: impl Recording,
    encoder: Encoder,
    backlog: Backlog,
    sender: &ResponseSender<v1::RecordResponse>,
) -> Result<()> {
    loop {
        let (Answer { content, summary }, is_last) =
            recording.next(encoder.clone()).await.map_err(status)?;
        let _until_sent = backlog.reserve(content.len(), WhenFull::Wait).await?;
        let wrap = |chunk| v1::RecordResponse { event: Some(record_response::Event::Chunk(chunk)) };
        sender.send_profile(&content, encoder.encoding, &summary, wrap).await?;
        if is_last {
            return Ok(());
        }
    }
}

async fn relay_watch(
    mut watch: impl Watch,
    encoder: Encoder,
    backlog: Backlog,
    sender: &ResponseSender<v1::WatchResponse>,
) -> Result<()> {
    use watch_response::Event;
    let response = |event, cursor| v1::WatchResponse { event: Some(event), cursor };
    sender.send(response(Event::Started(v1::WatchStarted {}), watch.cursor())).await?;
    loop {
        let (event, cursor) = (watch.next(encoder.clone()).await.map_err(status)?, watch.cursor());
        match event {
            WatchEvent::Window(Answer { content, summary }) => {
                let _until_sent = backlog.reserve(content.len(), WhenFull::Refuse).await?;
                let wrap = |chunk: v1::ProfileChunk| {
                    let cursor = if chunk.summary.is_some() { &*cursor } else { "" };
                    response(Event::Chunk(chunk), cursor.to_owned())
                };
                sender.send_profile(&content, encoder.encoding, &summary, wrap).await?;
            }
            WatchEvent::Expired(gone) => {
                sender.send(response(Event::Expired(encode::interval(&gone)), cursor)).await?;
                let [start, end] = [gone.start, gone.end].map(encode::timestamp);
                return Err(Status::out_of_range(format!(
                    "the windows from {start} to {end} are no longer there as they were; resume from the last cursor to skip them"
                )));
            }
        }
    }
}

#[tonic::async_trait]
impl<B: Backend> ProfilerService for Service<B> {
    type QueryStream = Responses<v1::QueryResponse>;
    type TableStream = Responses<v1::TableResponse>;
    type FlameGraphStream = Responses<v1::FlameGraphResponse>;
    type RecordStream = Responses<v1::RecordResponse>;
    type WatchStream = Responses<v1::WatchResponse>;

    async fn query(
        &self,
        request: Request<v1::QueryRequest>,
    ) -> Result<Response<Self::QueryStream>> {
        let v1::QueryRequest { range, matchers, labels, profile_type, encoding, sample_times } =
            request.into_inner();
        let query = decode::query(range, profile_type, matchers).map_err(status)?;
        let query = Query { with_times: sample_times, ..query };
        let (encoding, labels) =
            (decode::encoding(encoding).map_err(status)?, decode::label_filter(labels));
        let encoder = Encoder { encoding, selector: query.criteria.selector.clone() };
        let permit = self.streams.admit()?;
        let answer = self.backend.analyze(&query, &labels, move |it, of| encoder.encode(it, of));
        let Answer { content, summary } = answer.await.map_err(status)?;
        let room = self.backlog.reserve(content.len(), WhenFull::Refuse).await?;
        Ok(Response::new(ResponseSender::stream(permit, async move |sender| {
            let (_until_sent, wrap) = (room, |chunk| v1::QueryResponse { chunk: Some(chunk) });
            sender.send_profile(&content, encoding, &summary, wrap).await
        })))
    }

    async fn table(
        &self,
        request: Request<v1::TableRequest>,
    ) -> Result<Response<Self::TableStream>> {
        let (query, view, options) = decode::table_request(request.into_inner()).map_err(status)?;
        let permit = self.streams.admit()?;
        let Answer { content: Table { overview, rows, omitted }, summary } =
            self.backend.table(&query, &view, &options).await.map_err(status)?;
        let rows = rows.into_iter().map(encode::row).collect();
        let list = (rows, encode::overview(&overview, &summary, omitted));
        self.send_list(permit, list, |rows, overview| v1::TableResponse { rows, overview }).await
    }

    async fn flame_graph(
        &self,
        request: Request<v1::FlameGraphRequest>,
    ) -> Result<Response<Self::FlameGraphStream>> {
        let (query, view, options) =
            decode::flame_graph_request(request.into_inner()).map_err(status)?;
        let permit = self.streams.admit()?;
        let Answer { content: FlameGraph { overview, tree, omitted }, summary } =
            self.backend.flame_graph(&query, &view, &options).await.map_err(status)?;
        let frames = tree.nodes().filter_map(encode::frame).collect();
        let list = (frames, encode::overview(&overview, &summary, omitted));
        self.send_list(permit, list, |frames, overview| v1::FlameGraphResponse { frames, overview })
            .await
    }

    async fn coverage(
        &self,
        request: Request<v1::CoverageRequest>,
    ) -> Result<Response<v1::CoverageResponse>> {
        let v1::CoverageRequest { range, matchers, profile_type } = request.into_inner();
        let query = decode::query(range, profile_type, matchers).map_err(status)?;
        Ok(Response::new(encode::coverage(self.backend.coverage(&query).await.map_err(status)?)))
    }

    async fn list_labels(
        &self,
        request: Request<v1::ListLabelsRequest>,
    ) -> Result<Response<v1::ListLabelsResponse>> {
        let (query, options) = decode::labels_request(request.into_inner()).map_err(status)?;
        let labels = self.backend.labels(&query, &options).await.map_err(status)?;
        Ok(Response::new(encode::labels(labels, query.criteria.profile_type)))
    }

    async fn timeline(
        &self,
        request: Request<v1::TimelineRequest>,
    ) -> Result<Response<v1::TimelineResponse>> {
        let (query, options) = decode::timeline_request(request.into_inner()).map_err(status)?;
        let timeline = self.backend.timeline(&query, &options).await.map_err(status)?;
        Ok(Response::new(encode::timeline(timeline, query.criteria.profile_type)))
    }

    async fn changes(
        &self,
        request: Request<v1::ChangesRequest>,
    ) -> Result<Response<v1::ChangesResponse>> {
        let v1::ChangesRequest { range, matchers, profile_type } = request.into_inner();
        let query = decode::query(range, profile_type, matchers).map_err(status)?;
        Ok(Response::new(encode::changes(self.backend.changes(&query).await.map_err(status)?)))
    }

    async fn record(
        &self,
        request: Request<v1::RecordRequest>,
    ) -> Result<Response<Self::RecordStream>> {
        let encoding = decode::encoding(request.get_ref().encoding).map_err(status)?;
        let plan = decode::record_request(request.into_inner()).map_err(status)?;
        let encoder = Encoder { encoding, selector: plan.criteria.selector.clone() };
        let (permit, backlog) = (self.streams.admit()?, self.backlog.clone());
        let profile_type = encode::profile_type(plan.criteria.profile_type);
        let recording = self.backend.record(plan).await.map_err(status)?;
        let started = record_response::Event::Started(v1::RecordingStarted {
            recording_id: recording.id(),
            frequency: recording.frequency(),
            profile_type,
            encoding: encode::encoding(encoding),
        });
        Ok(Response::new(ResponseSender::stream(permit, async move |sender| {
            sender.send(v1::RecordResponse { event: Some(started) }).await?;
            relay_recording(recording, encoder, backlog, &sender).await
        })))
    }

    async fn stop_recording(
        &self,
        request: Request<v1::StopRecordingRequest>,
    ) -> Result<Response<v1::StopRecordingResponse>> {
        let id = request.into_inner().recording_id;
        if !self.backend.stop_recording(id).await.map_err(status)? {
            let message = format!("there is no recording {id}; it may have ended already");
            return Err(Status::not_found(message));
        }
        Ok(Response::new(v1::StopRecordingResponse {}))
    }

    async fn watch(
        &self,
        request: Request<v1::WatchRequest>,
    ) -> Result<Response<Self::WatchStream>> {
        let encoding = decode::encoding(request.get_ref().encoding).map_err(status)?;
        let plan = decode::watch_request(request.into_inner()).map_err(status)?;
        let encoder = Encoder { encoding, selector: plan.criteria.selector.clone() };
        let (watch, backlog) =
            (self.backend.watch(plan).await.map_err(status)?, self.backlog.clone());
        Ok(Response::new(ResponseSender::stream(self.streams.admit()?, async move |sender| {
            relay_watch(watch, encoder, backlog, &sender).await
        })))
    }

    async fn status(&self, _: Request<v1::StatusRequest>) -> Result<Response<v1::StatusResponse>> {
        Ok(Response::new(self.backend.status().await))
    }
}
