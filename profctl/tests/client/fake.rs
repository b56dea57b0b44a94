//! A daemon that samples nothing, and answers as a test tells it to.

use std::{
    fs,
    os::unix::net::UnixListener,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use parking_lot::Mutex;
use profd_profile::{Encoding, Profile, ProfileType};
use profd_proto::v1::{
    self,
    profiler_service_server::{ProfilerService, ProfilerServiceServer},
    record_response::Event,
};
use profd_query::{Answer, Coverage, LabelFilter, Query, Summary, time};
use profd_rpc::{
    server::Responses,
    wire::{decode, encode},
};
use tokio::{
    runtime::Runtime,
    sync::{Notify, mpsc},
};
use tokio_stream::wrappers::{ReceiverStream, UnixListenerStream};
use tonic::{Request, Response, Result, Status, transport::Server};

use crate::{run::Place, workload};

/// Small, so that every profile takes several.
const CHUNK_BYTES: usize = 200;
/// 2023-11-14 22:13:20 UTC. `parse` is twice as hot in queries that start here.
pub(crate) const SPIKE: u64 = 1_700_000_000;

#[derive(Clone, Default)]
pub(crate) struct Script {
    /// Every call fails with it.
    pub(crate) error: Option<Status>,
    pub(crate) never_answers: bool,
    /// Profiles end before their last chunk.
    pub(crate) cuts_short: bool,
    /// It lacks the calls and the encoding that came later.
    pub(crate) is_first_release: bool,
    /// What summaries say is missing.
    pub(crate) flaws: v1::ProfileSummary,
    pub(crate) status: v1::StatusResponse,
}

#[derive(Default)]
pub(crate) struct Requests {
    pub(crate) queries: Vec<v1::QueryRequest>,
    pub(crate) recordings: Vec<v1::RecordRequest>,
}

/// Dropping it is like killing the daemon: its socket stays.
pub(crate) struct Fake {
    pub(crate) requests: Arc<Mutex<Requests>>,
    _runtime: Runtime,
}

impl Fake {
    pub(crate) fn start(place: &Place) -> Self {
        Self::with(place, Script::default())
    }

    pub(crate) fn with(place: &Place, script: Script) -> Self {
        let _ = fs::remove_file(place.path("socket"));
        let listener = UnixListener::bind(place.path("socket")).unwrap();
        listener.set_nonblocking(true).unwrap();
        let requests = Arc::default();
        let service = Service { script, requests: Arc::clone(&requests), stop: Arc::default() };
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        runtime.spawn(async {
            let incoming = UnixListenerStream::new(listener.try_into().unwrap());
            Server::builder()
                .serve_with_incoming(ProfilerServiceServer::new(service), incoming)
                .await
        });
        Self { requests, _runtime: runtime }
    }

    pub(crate) fn last_query(&self) -> v1::QueryRequest {
        self.requests.lock().queries.last().unwrap().clone()
    }

    pub(crate) fn last_recording(&self) -> Option<v1::RecordRequest> {
        self.requests.lock().recordings.last().cloned()
    }
}

pub(crate) fn range(start: u64, end: u64) -> v1::TimeRange {
    let time = |seconds| Some((UNIX_EPOCH + Duration::from_secs(seconds)).into());
    v1::TimeRange { start: time(start), end: time(end) }
}

struct Service {
    script: Script,
    requests: Arc<Mutex<Requests>>,
    stop: Arc<Notify>,
}

impl Script {
    async fn admit<T>(&self, request: Request<T>) -> Result<T> {
        if self.never_answers {
            std::future::pending::<()>().await;
        }
        self.error.clone().map_or(Ok(request.into_inner()), Err)
    }

    /// For a call that the first release lacks.
    async fn admit_new<T>(&self, request: Request<T>) -> Result<T> {
        if self.is_first_release {
            Err(Status::unimplemented(""))
        } else {
            self.admit(request).await
        }
    }

    /// `cpu`, or the same time of another type.
    fn answer(&self, cpu: Profile, Query { criteria, .. }: &Query, labels: &LabelFilter) -> Answer {
        let (start, duration) = (cpu.start().unwrap(), cpu.duration());
        let whole = match criteria.profile_type {
            ProfileType::CPU => cpu,
            other => workload::waiting(1, start, duration).into_type(other).unwrap_or_default(),
        };
        let selected = whole.selected(&criteria.selector);
        let mut content =
            selected.filtered(|_| true, |key| labels.keeps(criteria.profile_type, key));
        let (flaws, range) = (
            decode::summary(self.flaws.clone()),
            time::since_epoch(start)..time::since_epoch(start + duration),
        );
        content.set_duration(time::covered(&range, &flaws.coverage.gaps));
        let coverage = Coverage {
            range: Some(range),
            covered: content.duration(),
            resolution: Some(Duration::from_secs(10)),
            ..flaws.coverage
        };
        let (samples, profile_type) = (content.total_count(), criteria.profile_type);
        Answer { content, summary: Summary { profile_type, samples, coverage, ..flaws } }
    }

    fn chunks(&self, Answer { content, summary }: &Answer) -> Vec<v1::ProfileChunk> {
        let chunk = |bytes: &[u8]| match bytes.to_vec() {
            pprof if self.is_first_release => v1::ProfileChunk { pprof, ..<_>::default() },
            packed => v1::ProfileChunk { packed, ..<_>::default() },
        };
        let bytes = if self.is_first_release { content.to_pprof() } else { content.pack() };
        let mut chunks: Vec<_> = bytes.chunks(CHUNK_BYTES).map(chunk).collect();
        chunks.last_mut().unwrap().summary = (!self.cuts_short).then(|| encode::summary(summary));
        chunks
    }
}

impl Service {
    /// Notes the query as if it had asked for a profile with these labels.
    fn read(&self, query: &Query, labels: &LabelFilter) -> Answer {
        let request = encode::query_request(query, labels, Encoding::Packed);
        let profile = history(request.range);
        self.requests.lock().queries.push(request);
        self.script.answer(profile, query, labels)
    }
}

fn respond<T: Send + 'static>(all: impl IntoIterator<Item = T>) -> Response<Responses<T>> {
    Response::new(Box::pin(tokio_stream::iter(all.into_iter().map(Ok).collect::<Vec<_>>())))
}

/// History has `parse` where a recording has `render`.
fn history(range: Option<v1::TimeRange>) -> Profile {
    let start = SystemTime::try_from(range.unwrap().start.unwrap()).unwrap();
    let end = range.unwrap().end.map_or(SystemTime::now(), |end| end.try_into().unwrap());
    let count = if start == UNIX_EPOCH + Duration::from_secs(SPIKE) { 1200 } else { 600 };
    workload::machine(("parse", count), start, end.duration_since(start).unwrap())
}

#[tonic::async_trait]
impl ProfilerService for Service {
    type QueryStream = Responses<v1::QueryResponse>;
    type TableStream = Responses<v1::TableResponse>;
    type FlameGraphStream = Responses<v1::FlameGraphResponse>;
    type RecordStream = Responses<v1::RecordResponse>;
    type WatchStream = Responses<v1::WatchResponse>;

    async fn query(
        &self,
        request: Request<v1::QueryRequest>,
    ) -> Result<Response<Self::QueryStream>> {
        let request = self.script.admit(request).await?;
        let query = decode::query(request.range, request.profile_type, request.matchers).unwrap();
        let chunks = self.script.chunks(&self.read(&query, &decode::label_filter(request.labels)));
        Ok(respond(chunks.into_iter().map(|chunk| v1::QueryResponse { chunk: Some(chunk) })))
    }

    async fn table(
        &self,
        request: Request<v1::TableRequest>,
    ) -> Result<Response<Self::TableStream>> {
        let (query, view, options) =
            decode::table_request(self.script.admit_new(request).await?).unwrap();
        let answer =
            self.read(&query, &LabelFilter::shown(query.criteria.profile_type, options.labels()));
        let table = answer.content.viewed(&view).table(&options);
        let overview = encode::overview(&table.overview, &answer.summary, table.omitted);
        let rows = table.rows.into_iter().map(encode::row).collect();
        Ok(respond([v1::TableResponse {
            rows,
            overview: (!self.script.cuts_short).then_some(overview),
        }]))
    }

    async fn flame_graph(
        &self,
        request: Request<v1::FlameGraphRequest>,
    ) -> Result<Response<Self::FlameGraphStream>> {
        let (query, view, options) =
            decode::flame_graph_request(self.script.admit_new(request).await?).unwrap();
        let roots = ["comm".to_owned()].into_iter().chain(options.group_by.clone());
        let answer = self.read(&query, &LabelFilter::shown(query.criteria.profile_type, roots));
        let graph = answer.content.viewed(&view).flame_graph(&options);
        let overview = encode::overview(&graph.overview, &answer.summary, graph.omitted);
        let frames = graph.tree.nodes().filter_map(encode::frame).collect();
        let overview = (!self.script.cuts_short).then_some(overview);
        Ok(respond([v1::FlameGraphResponse { frames, overview }]))
    }

    async fn changes(
        &self,
        _: Request<v1::ChangesRequest>,
    ) -> Result<Response<v1::ChangesResponse>> {
        Err(tonic::Status::unimplemented(""))
    }

    async fn coverage(
        &self,
        request: Request<v1::CoverageRequest>,
    ) -> Result<Response<v1::CoverageResponse>> {
        self.script.admit_new(request).await?;
        let resolution = Some(Duration::from_secs(10));
        Ok(Response::new(encode::coverage(Coverage { resolution, ..Coverage::default() })))
    }

    async fn record(
        &self,
        request: Request<v1::RecordRequest>,
    ) -> Result<Response<Self::RecordStream>> {
        let request = self.script.admit(request).await?;
        self.requests.lock().recordings.push(request.clone());
        let (script, stop) = (self.script.clone(), Arc::clone(&self.stop));
        let (sender, receiver) = mpsc::channel(4);
        tokio::spawn(async move {
            let send = |event| sender.send(Ok(v1::RecordResponse { event: Some(event) }));
            let frequency = request.frequency.max(49);
            let (profile_type, encoding) =
                (request.profile_type, if script.is_first_release { 0 } else { request.encoding });
            let started =
                v1::RecordingStarted { recording_id: 1, frequency, profile_type, encoding };
            send(Event::Started(started)).await.ok()?;
            let query = decode::query(None, profile_type, request.matchers).unwrap();
            let labels = decode::label_filter(request.labels);
            let length = request.interval.or(request.duration).map(|it| it.try_into().unwrap());
            loop {
                let start = SystemTime::now();
                let _ =
                    tokio::time::timeout(length.unwrap_or(Duration::MAX), stop.notified()).await;
                let profile = workload::machine(("render", 600), start, start.elapsed().unwrap());
                for chunk in script.chunks(&script.answer(profile, &query, &labels)) {
                    send(Event::Chunk(chunk)).await.ok()?;
                }
                if request.interval.is_none() {
                    return Some(());
                }
            }
        });
        Ok(Response::new(Box::pin(ReceiverStream::new(receiver))))
    }

    async fn stop_recording(
        &self,
        _: Request<v1::StopRecordingRequest>,
    ) -> Result<Response<v1::StopRecordingResponse>> {
        self.stop.notify_one();
        Ok(Response::new(v1::StopRecordingResponse {}))
    }

    async fn watch(&self, _: Request<v1::WatchRequest>) -> Result<Response<Self::WatchStream>> {
        Err(Status::unimplemented("profctl does not watch"))
    }

    async fn list_labels(
        &self,
        request: Request<v1::ListLabelsRequest>,
    ) -> Result<Response<v1::ListLabelsResponse>> {
        let request = self.script.admit(request).await?;
        let query = decode::query(request.range, request.profile_type, request.matchers).unwrap();
        let profile = self.script.answer(history(request.range), &query, &LabelFilter::ALL).content;
        let mut entries = Vec::<v1::LabelEntry>::new();
        for sample in profile.samples() {
            for (key, value) in
                sample.labels().filter(|(key, _)| ["", key].contains(&&*request.label))
            {
                let text = if request.label.is_empty() { key } else { value }.to_owned();
                match entries.iter_mut().find(|entry| entry.text == text) {
                    Some(entry) => entry.nanoseconds += sample.value,
                    None => entries.push(v1::LabelEntry { text, nanoseconds: sample.value }),
                }
            }
        }
        Ok(Response::new(v1::ListLabelsResponse {
            entries,
            omitted: 0,
            profile_type: request.profile_type,
            nanoseconds: profile.total_value(),
        }))
    }

    /// One busy CPU, but for a gap in the third step and four CPUs in the sixth.
    async fn timeline(
        &self,
        request: Request<v1::TimelineRequest>,
    ) -> Result<Response<v1::TimelineResponse>> {
        let request = self.script.admit(request).await?;
        let step = request.step.map_or(10, |step| step.seconds.unsigned_abs().max(10));
        let steps = history(request.range).duration().as_secs() / step;
        let series = |cores: fn(u64) -> u64| {
            (0..steps)
                .map(|index| if index == 2 { 0 } else { cores(index) * step * 1_000_000_000 })
                .collect()
        };
        let groups = vec![
            v1::TimelineSeries { value: "web".to_owned(), nanoseconds: series(|_| 1) },
            v1::TimelineSeries {
                value: workload::HOSTILE.to_owned(),
                nanoseconds: series(|index| if index == 5 { 3 } else { 0 }),
            },
        ];
        Ok(Response::new(v1::TimelineResponse {
            start: request.range.unwrap().start,
            step: Duration::from_secs(step).try_into().ok(),
            covered_nanoseconds: series(|_| 1),
            nanoseconds: series(|index| if index == 5 { 4 } else { 1 }),
            series: if request.group_by.is_empty() { Vec::new() } else { groups },
            gaps: self.script.flaws.gaps.clone(),
            lost_samples: (0..steps)
                .filter(|_| !self.script.is_first_release)
                .map(|index| u64::from(index == 1) * self.script.flaws.lost_samples)
                .collect(),
            lost_switches: self.script.flaws.lost_switches,
            profile_type: request.profile_type,
        }))
    }

    async fn status(
        &self,
        request: Request<v1::StatusRequest>,
    ) -> Result<Response<v1::StatusResponse>> {
        self.script.admit(request).await?;
        Ok(Response::new(self.script.status.clone()))
    }
}
