//! Blocking gRPC calls, for what `profctl` does not ask.

use profd_profile::Profile;
use profd_proto::v1::{
    ProfileSummary, WatchRequest, WatchResponse, profiler_service_client::ProfilerServiceClient,
    watch_request::Start, watch_response::Event,
};
use profd_tests::Daemon;
use tokio::runtime::{Builder, Runtime};
use tonic::{Result, Streaming, transport::Channel};

pub(super) type Client = ProfilerServiceClient<Channel>;

/// Between calls it reads nothing from its socket.
pub(super) struct Rpc {
    client: Client,
    runtime: Runtime,
}

impl Rpc {
    pub(super) fn connect(daemon: &Daemon) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        Self { client: runtime.block_on(Client::connect(daemon.target())).unwrap(), runtime }
    }

    pub(super) fn call<T>(&self, call: impl AsyncFnOnce(Client) -> T) -> T {
        self.runtime.block_on(call(self.client.clone()))
    }
}

pub(super) struct Watch {
    stream: Streaming<WatchResponse>,
    rpc: Rpc,
    /// After the last response.
    pub cursor: String,
}

impl Watch {
    pub(super) fn start(daemon: &Daemon, start: Option<Start>) -> Result<Self> {
        let (rpc, request) = (Rpc::connect(daemon), WatchRequest { start, ..<_>::default() });
        let stream = rpc.call(async |mut client| client.watch(request).await)?.into_inner();
        let mut watch = Self { stream, rpc, cursor: String::new() };
        assert!(matches!(watch.event()?, Event::Started(_)));
        Ok(watch)
    }

    pub(super) fn event(&mut self) -> Result<Event> {
        let response = self.rpc.runtime.block_on(self.stream.message())?.unwrap();
        self.cursor = response.cursor;
        Ok(response.event.unwrap())
    }

    pub(super) fn window(&mut self) -> Result<(Profile, ProfileSummary)> {
        let mut pprof = Vec::new();
        loop {
            let Event::Chunk(chunk) = self.event()? else { panic!("expected a window") };
            pprof.extend(chunk.pprof);
            assert_eq!(self.cursor.is_empty(), chunk.summary.is_none());
            if let Some(summary) = chunk.summary {
                return Ok((Profile::from_pprof(&pprof).unwrap(), summary));
            }
        }
    }
}
