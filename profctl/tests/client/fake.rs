//! A daemon that samples nothing, and answers as a test tells it to.

use std::{
    fs,
    os::unix::net::UnixListener,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use profd_profile::{Profile, ProfileType};
use profd_proto::v1::{
    self,
    profiler_service_server::{ProfilerService, ProfilerServiceServer},
    record_response::Event,
};
use profd_rpc::server::{
    Responses,
    request::{criteria, encode_type, profile_type},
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
    /// It is from before requests had a type.
    pub(crate) knows_only_cpu: bool,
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
        self.requests.lock().unwrap().queries.last().unwrap().clone()
    }

    pub(crate) fn last_recording(&self) -> Option<v1::RecordRequest> {
        self.requests.lock().unwrap().recordings.last().cloned()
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

    /// The type that it answers with, as a number.
    fn answers(&self, asked: i32) -> i32 {
        if self.knows_only_cpu { 0 } else { asked }
    }

    /// `cpu`, or the same time of another type.
    fn of_type(&self, asked: i32, cpu: Profile, matchers: &[v1::Matcher]) -> Profile {
        let whole = match profile_type(self.answers(asked)).unwrap() {
            ProfileType::Cpu => cpu,
            other => {
                workload::waiting(1, cpu.start().unwrap(), cpu.duration()).into_type(other).unwrap()
            }
        };
        whole.selected(&criteria(asked, matchers.to_vec()).unwrap().selector)
    }

    fn chunks(&self, profile: &Profile, labels: Option<&v1::LabelFilter>) -> Vec<v1::ProfileChunk> {
        let present =
            profile.samples().flat_map(|sample| sample.labels().map(|(key, _)| key.to_owned()));
        let is_dropped =
            |key: &String| labels.is_some_and(|it| it.names.contains(key) == it.exclude);
        let pprof =
            profile.without_labels(&present.filter(is_dropped).collect::<Vec<_>>()).to_pprof();
        let chunk = |bytes: &[u8]| v1::ProfileChunk { pprof: bytes.to_vec(), summary: None };
        let mut chunks: Vec<_> = pprof.chunks(CHUNK_BYTES).map(chunk).collect();
        let start = profile.start().unwrap();
        chunks.last_mut().unwrap().summary = (!self.cuts_short).then(|| v1::ProfileSummary {
            range: Some(v1::TimeRange {
                start: Some(start.into()),
                end: Some((start + profile.duration()).into()),
            }),
            samples: profile.total_count(),
            resolution: Duration::from_secs(10).try_into().ok(),
            profile_type: self.answers(encode_type(profile.measure().profile_type().unwrap())),
            ..self.flaws.clone()
        });
        chunks
    }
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
    type RecordStream = Responses<v1::RecordResponse>;
    type WatchStream = Responses<v1::WatchResponse>;

    async fn query(
        &self,
        request: Request<v1::QueryRequest>,
    ) -> Result<Response<Self::QueryStream>> {
        let request = self.script.admit(request).await?;
        self.requests.lock().unwrap().queries.push(request.clone());
        let profile =
            self.script.of_type(request.profile_type, history(request.range), &request.matchers);
        let chunks = self.script.chunks(&profile, request.labels.as_ref());
        let responses =
            chunks.into_iter().map(|chunk| Ok(v1::QueryResponse { chunk: Some(chunk) }));
        Ok(Response::new(Box::pin(tokio_stream::iter(responses))))
    }

    async fn record(
        &self,
        request: Request<v1::RecordRequest>,
    ) -> Result<Response<Self::RecordStream>> {
        let request = self.script.admit(request).await?;
        self.requests.lock().unwrap().recordings.push(request.clone());
        let (script, stop) = (self.script.clone(), Arc::clone(&self.stop));
        let (sender, receiver) = mpsc::channel(4);
        tokio::spawn(async move {
            let send = |event| sender.send(Ok(v1::RecordResponse { event: Some(event) }));
            let frequency = request.frequency.max(49);
            let profile_type = script.answers(request.profile_type);
            send(Event::Started(v1::RecordingStarted { recording_id: 1, frequency, profile_type }))
                .await
                .ok()?;
            let length = request.interval.or(request.duration).map(|it| it.try_into().unwrap());
            loop {
                let start = SystemTime::now();
                let _ =
                    tokio::time::timeout(length.unwrap_or(Duration::MAX), stop.notified()).await;
                let profile = workload::machine(("render", 600), start, start.elapsed().unwrap());
                for chunk in script.chunks(
                    &script.of_type(profile_type, profile, &request.matchers),
                    request.labels.as_ref(),
                ) {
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
        let profile =
            self.script.of_type(request.profile_type, history(request.range), &request.matchers);
        let mut entries = Vec::<v1::LabelEntry>::new();
        for sample in profile.samples() {
            for (key, value) in
                sample.labels().filter(|(key, _)| ["", key].contains(&&*request.label))
            {
                let text = if request.label.is_empty() { key } else { value }.to_owned();
                match entries.iter_mut().find(|entry| entry.text == text) {
                    Some(entry) => entry.nanoseconds += sample.value,
                    None => entries.push(v1::LabelEntry {
                        text,
                        nanoseconds: sample.value,
                        ..<_>::default()
                    }),
                }
            }
        }
        Ok(Response::new(v1::ListLabelsResponse {
            entries,
            omitted: 0,
            profile_type: self.script.answers(request.profile_type),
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
                .map(|index| u64::from(index == 1) * self.script.flaws.lost_samples)
                .collect(),
            lost_switches: self.script.flaws.lost_switches,
            profile_type: self.script.answers(request.profile_type),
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
