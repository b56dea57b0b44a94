//! The calls of `profd.v1` to one server, each with a deadline and an error that names the cause.

use std::{error::Error, time::Duration};

use anyhow::{Result, anyhow, ensure};
use profd_proto::v1::{
    self, profiler_service_client::ProfilerServiceClient, record_response::Event,
};
use tonic::{Code, Streaming, transport::Channel};

use super::{Assembler, Packed, root_cause};
use crate::server::request::profile_type;

/// The server found fault with the request itself.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidRequest(String);

/// A connection. Clones share it.
#[derive(Clone)]
pub struct Client {
    stub: ProfilerServiceClient<Channel>,
    /// What messages call the server.
    pub name: String,
    timeout: Duration,
    pub(super) is_plain_tcp: bool,
}

impl Client {
    /// `timeout` is how long to wait for an answer that is due.
    pub fn new(channel: Channel, name: String, timeout: Duration) -> Self {
        Self { stub: ProfilerServiceClient::new(channel), name, timeout, is_plain_tcp: false }
    }

    pub async fn status(&self) -> Result<v1::StatusResponse> {
        Ok(self.promptly(self.stub.clone().status(v1::StatusRequest {})).await?.into_inner())
    }

    pub async fn labels(&self, request: v1::ListLabelsRequest) -> Result<v1::ListLabelsResponse> {
        let asked = request.profile_type;
        let list = self.promptly(self.stub.clone().list_labels(request)).await?.into_inner();
        self.check_type(asked, list.profile_type).map(|()| list)
    }

    pub async fn timeline(&self, request: v1::TimelineRequest) -> Result<v1::TimelineResponse> {
        let asked = request.profile_type;
        let timeline = self.promptly(self.stub.clone().timeline(request)).await?.into_inner();
        self.check_type(asked, timeline.profile_type).map(|()| timeline)
    }

    pub async fn query(&self, request: v1::QueryRequest) -> Result<Packed> {
        let asked = request.profile_type;
        let mut stream = self.promptly(self.stub.clone().query(request)).await?.into_inner();
        let mut assembler = Assembler::default();
        while let Some(response) = self.promptly(stream.message()).await? {
            if let Some(packed) = assembler.add(response.chunk.unwrap_or_default())? {
                return self.check_type(asked, packed.summary.profile_type).map(|()| packed);
            }
        }
        Err(self.ended_early())
    }

    pub async fn watch(&self, request: v1::WatchRequest) -> Result<Streaming<v1::WatchResponse>> {
        Ok(self.promptly(self.stub.clone().watch(request)).await?.into_inner())
    }

    /// Returns once sampling is under way.
    pub async fn record(&self, request: v1::RecordRequest) -> Result<Recording> {
        let asked = request.profile_type;
        let due_after = request.interval.or(request.duration).and_then(|it| it.try_into().ok());
        let mut stream = self.promptly(self.stub.clone().record(request)).await?.into_inner();
        let first = self.promptly(stream.message()).await?;
        let Some(Event::Started(started)) = first.and_then(|response| response.event) else {
            return Err(self.ended_early());
        };
        self.check_type(asked, started.profile_type)?;
        Ok(Recording {
            client: self.clone(),
            id: started.recording_id,
            frequency: started.frequency,
            stream,
            assembler: Assembler::default(),
            due_after,
        })
    }

    /// A server passes over a field that it does not know, and then answers with CPU time.
    fn check_type(&self, asked: i32, answered: i32) -> Result<()> {
        let asked = profile_type(asked)?;
        ensure!(
            profile_type(answered).is_ok_and(|answered| answered == asked),
            "{} does not know profiles of {}; upgrade the daemon",
            self.name,
            asked.measure()
        );
        Ok(())
    }

    async fn promptly<T>(&self, call: impl Future<Output = tonic::Result<T>>) -> Result<T> {
        let result = tokio::time::timeout(self.timeout, call).await.map_err(|_| self.too_slow())?;
        result.map_err(|status| self.explain(&status))
    }

    pub(super) fn too_slow(&self) -> anyhow::Error {
        let Self { name, timeout, .. } = self;
        anyhow!(
            "{name} did not answer within {timeout:?}; check that it is well, or raise --timeout"
        )
    }

    fn explain(&self, status: &tonic::Status) -> anyhow::Error {
        let name = &self.name;
        match status.code() {
            // Only a status made by the transport has a source.
            _ if status.source().is_some() => {
                let cause = root_cause(status);
                let tls = if self.is_plain_tcp { ", and whether it demands TLS" } else { "" };
                anyhow!("lost the connection to {name} ({cause}); check that it is running{tls}")
            }
            Code::InvalidArgument => InvalidRequest(status.message().to_owned()).into(),
            Code::Unimplemented => {
                anyhow!("{name} does not know this call; check --target, or upgrade the daemon")
            }
            code if status.message().is_empty() => anyhow!("{name} failed: {code}"),
            _ => anyhow!("{}", status.message()),
        }
    }

    fn ended_early(&self) -> anyhow::Error {
        anyhow!("{} ended the call before the profile was complete; check its log", self.name)
    }
}

/// A recording under way. Dropping it cancels it.
pub struct Recording {
    client: Client,
    id: u64,
    /// The rate in force.
    pub frequency: u32,
    stream: Streaming<v1::RecordResponse>,
    assembler: Assembler,
    /// How long it takes until a profile is due. `None` until an open-ended recording is stopped.
    due_after: Option<Duration>,
}

impl Recording {
    /// The next profile. Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> Result<Packed> {
        let patience =
            self.due_after.map_or(Duration::MAX, |due| due.saturating_add(self.client.timeout));
        let Self { client, stream, assembler, .. } = self;
        let assemble = async {
            while let Some(response) = stream.message().await.map_err(|it| client.explain(&it))? {
                if let Some(Event::Chunk(chunk)) = response.event
                    && let Some(packed) = assembler.add(chunk)?
                {
                    return Ok(packed);
                }
            }
            Err(client.ended_early())
        };
        tokio::time::timeout(patience, assemble).await.map_err(|_| client.too_slow())?
    }

    /// Ends the recording, and gives what it has.
    pub async fn stop(&mut self) -> Result<Packed> {
        let (client, request) =
            (self.client.clone(), v1::StopRecordingRequest { recording_id: self.id });
        let mut stub = client.stub.clone();
        self.due_after = Some(Duration::ZERO);
        let (stopped, last) =
            tokio::join!(client.promptly(stub.stop_recording(request)), self.next());
        // A recording that has just ended by itself cannot be stopped, but has its profile.
        last.map_err(|error| stopped.err().unwrap_or(error))
    }
}
