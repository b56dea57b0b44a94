//! Made-up hosts behind the real gRPC server, for fleets that are larger than one machine can run.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use profd_profile::{Encoding, Profile, ProfileType};
use profd_proto::v1::{
    self, profiler_service_server::ProfilerService, watch_request::Start, watch_response::Event,
};
use profd_query::{Coverage, Losses, Summary, time::since_epoch};
use profd_rpc::{
    server::{self, Address, Listener, Protection, Protocol, ResponseSender, Responses, Streams},
    tls::TlsFiles,
};
use tokio::sync::watch;
use tonic::{Request, Response, Result, Status};

const WINDOW: Duration = Duration::from_secs(10);

/// A profile as it is sent. It is encoded once, so that a host costs next to nothing.
#[derive(Clone)]
pub struct Canned {
    packed: Arc<[u8]>,
    profile_type: ProfileType,
    /// How many it has.
    pub samples: u64,
    /// What its summary says was dropped.
    pub lost: Losses,
}

impl Canned {
    /// Encodes it.
    pub fn new(profile: &Profile) -> Self {
        let profile_type = profile.measure().profile_type().unwrap();
        Self {
            packed: profile.pack().into(),
            profile_type,
            samples: profile.total_count(),
            lost: Losses::default(),
        }
    }

    fn summary(&self, start: SystemTime) -> Summary {
        let range = Some(since_epoch(start)..since_epoch(start + WINDOW));
        let coverage = Coverage { range, covered: WINDOW, lost: self.lost, ..<_>::default() };
        Summary {
            samples: self.samples,
            profile_type: self.profile_type,
            coverage,
            ..<_>::default()
        }
    }
}

/// It answers `Status`, `Watch` with its windows, and any `Query` with its last one, or with
/// `unlabelled` if that asks for only some labels.
#[derive(Clone)]
pub struct SimulatedHost {
    name: String,
    /// Where it listens.
    pub address: String,
    windows: watch::Sender<Vec<(SystemTime, Canned)>>,
    /// The last window with `comm` alone.
    pub unlabelled: Arc<OnceLock<Canned>>,
    streams: Streams,
}

impl SimulatedHost {
    /// It serves for as long as the runtime lives.
    pub async fn start(name: &str) -> Self {
        let address: Address = "127.0.0.1:0".parse().unwrap();
        let listener = Listener::bind(&address, Protocol::Grpc).await.unwrap();
        let host = Self {
            name: name.to_owned(),
            address: listener.address().unwrap().to_string(),
            windows: watch::Sender::default(),
            unlabelled: Arc::default(),
            streams: Streams::default(),
        };
        let routes = server::routes(host.clone()).unwrap();
        // A remote host does not look up the caller's user, which reads the table of all local sockets.
        let open = Protection::new(&TlsFiles::default(), true, [&address]).unwrap();
        tokio::spawn(listener.serve(routes, open, <_>::default(), std::future::pending()));
        host
    }

    /// Closes a window of 10 s.
    pub fn add_window(&self, start: SystemTime, profile: Canned) {
        self.windows.send_modify(|windows| windows.push((start, profile)));
    }

    async fn relay(
        &self,
        mut sent: usize,
        sender: &ResponseSender<v1::WatchResponse>,
    ) -> Result<()> {
        let mut windows = self.windows.subscribe();
        loop {
            let (start, canned) =
                windows.wait_for(|it| it.len() > sent).await.unwrap()[sent].clone();
            sent += 1;
            let wrap = |chunk| v1::WatchResponse {
                event: Some(Event::Chunk(chunk)),
                cursor: sent.to_string(),
            };
            sender
                .send_profile(&canned.packed, Encoding::Packed, &canned.summary(start), wrap)
                .await?;
        }
    }
}

fn not_simulated<T>() -> Result<T> {
    Err(Status::unimplemented("it is not simulated"))
}

#[tonic::async_trait]
impl ProfilerService for SimulatedHost {
    type QueryStream = Responses<v1::QueryResponse>;
    type TableStream = Responses<v1::TableResponse>;
    type FlameGraphStream = Responses<v1::FlameGraphResponse>;
    type RecordStream = Responses<v1::RecordResponse>;
    type WatchStream = Responses<v1::WatchResponse>;

    async fn query(
        &self,
        request: Request<v1::QueryRequest>,
    ) -> Result<Response<Self::QueryStream>> {
        let (start, whole) = self.windows.borrow().last().unwrap().clone();
        let is_whole = request.into_inner().labels.is_none_or(|filter| filter.exclude);
        let canned = if is_whole { whole } else { self.unlabelled.get().unwrap().clone() };
        Ok(Response::new(ResponseSender::stream(self.streams.admit()?, async move |sender| {
            let wrap = |chunk| v1::QueryResponse { chunk: Some(chunk) };
            sender
                .send_profile(&canned.packed, Encoding::Packed, &canned.summary(start), wrap)
                .await
        })))
    }

    async fn watch(
        &self,
        request: Request<v1::WatchRequest>,
    ) -> Result<Response<Self::WatchStream>> {
        let sent = match request.into_inner().start {
            Some(Start::Cursor(cursor)) => cursor.parse().unwrap(),
            _ => 0,
        };
        let host = self.clone();
        let relay = async move |sender| host.relay(sent, &sender).await;
        Ok(Response::new(ResponseSender::stream(self.streams.admit()?, relay)))
    }

    async fn status(&self, _: Request<v1::StatusRequest>) -> Result<Response<v1::StatusResponse>> {
        let (host, source_id) = (self.name.clone(), self.name.clone());
        Ok(Response::new(v1::StatusResponse { host, source_id, sampling: true, ..<_>::default() }))
    }

    async fn record(&self, _: Request<v1::RecordRequest>) -> Result<Response<Self::RecordStream>> {
        not_simulated()
    }

    async fn table(&self, _: Request<v1::TableRequest>) -> Result<Response<Self::TableStream>> {
        not_simulated()
    }

    async fn flame_graph(
        &self,
        _: Request<v1::FlameGraphRequest>,
    ) -> Result<Response<Self::FlameGraphStream>> {
        not_simulated()
    }

    async fn changes(
        &self,
        _: Request<v1::ChangesRequest>,
    ) -> Result<Response<v1::ChangesResponse>> {
        not_simulated()
    }

    async fn coverage(
        &self,
        _: Request<v1::CoverageRequest>,
    ) -> Result<Response<v1::CoverageResponse>> {
        not_simulated()
    }

    async fn stop_recording(
        &self,
        _: Request<v1::StopRecordingRequest>,
    ) -> Result<Response<v1::StopRecordingResponse>> {
        not_simulated()
    }

    async fn list_labels(
        &self,
        _: Request<v1::ListLabelsRequest>,
    ) -> Result<Response<v1::ListLabelsResponse>> {
        not_simulated()
    }

    async fn timeline(
        &self,
        _: Request<v1::TimelineRequest>,
    ) -> Result<Response<v1::TimelineResponse>> {
        not_simulated()
    }
}
