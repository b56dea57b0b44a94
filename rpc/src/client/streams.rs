//! The calls to one server that go on for a while: `Record` and `Watch`.

use std::time::Duration;

use profd_profile::Encoding;
use profd_proto::v1::{self, record_response, watch_response};
use profd_query::{RecordPlan, Result, WatchEvent, WatchPlan};
use tonic::Streaming;

use super::{
    calls::Client,
    chunks::{Assembler, Compressed, too_old},
};
use crate::wire::{decode, encode};

/// A recording under way. Dropping it cancels it.
pub struct Recording {
    client: Client,
    id: u64,
    /// The rate in force.
    pub frequency: u32,
    stream: Streaming<v1::RecordResponse>,
    chunks: Assembler,
    /// How long it takes until a profile is due. `None` until an open-ended recording is stopped.
    due_after: Option<Duration>,
}

/// A server's windows, in order.
pub struct Watch {
    client: Client,
    stream: Streaming<v1::WatchResponse>,
    chunks: Assembler,
}

impl Client {
    /// Returns once sampling is under way.
    pub async fn record(&self, plan: &RecordPlan) -> Result<Recording> {
        let request = encode::record_request(plan, Encoding::Packed);
        let mut stream = self.call(self.stub().record(request)).await?;
        let Some(record_response::Event::Started(started)) = self.next(&mut stream).await?.event
        else {
            return Err(self.ended_early());
        };
        if started.encoding() != v1::Encoding::Packed {
            return Err(too_old(&self.name));
        }
        Ok(Recording {
            client: self.clone(),
            id: started.recording_id,
            frequency: started.frequency,
            stream,
            chunks: Assembler::default(),
            due_after: plan.interval.or(plan.duration),
        })
    }

    pub async fn watch(&self, plan: &WatchPlan) -> Result<Watch> {
        let stream =
            self.call(self.stub().watch(encode::watch_request(plan, Encoding::Packed))).await?;
        Ok(Watch { client: self.clone(), stream, chunks: Assembler::default() })
    }
}

impl Recording {
    /// The next profile. Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> Result<Compressed> {
        let Self { client, stream, chunks, due_after, .. } = self;
        let timeout = due_after.map_or(Duration::MAX, |due| due.saturating_add(client.timeout));
        let assemble = async {
            while let Some(response) = stream.message().await.map_err(|it| client.explain(&it))? {
                if let Some(record_response::Event::Chunk(chunk)) = response.event
                    && let Some(answer) = chunks.add(&client.name, chunk)?
                {
                    return Ok(answer);
                }
            }
            Err(client.ended_early())
        };
        tokio::time::timeout(timeout, assemble).await.map_err(|_| client.timed_out())?
    }

    /// Ends the recording, and gives what it has.
    pub async fn stop(&mut self) -> Result<Compressed> {
        let (client, request) =
            (self.client.clone(), v1::StopRecordingRequest { recording_id: self.id });
        let mut stub = client.stub();
        self.due_after = Some(Duration::ZERO);
        let (stopped, last) = tokio::join!(client.call(stub.stop_recording(request)), self.next());
        // A recording that has just ended by itself cannot be stopped, but has its profile.
        last.map_err(|error| stopped.err().unwrap_or(error))
    }
}

impl Watch {
    /// The next event, and the cursor that resumes after it. An expiry is the last.
    pub async fn next(&mut self) -> Result<(WatchEvent<Vec<u8>>, String)> {
        let Self { client, stream, chunks } = self;
        while let Some(response) = stream.message().await.map_err(|it| client.explain(&it))? {
            let event = match response.event {
                Some(watch_response::Event::Chunk(chunk)) => {
                    chunks.add(&client.name, chunk)?.map(WatchEvent::Window)
                }
                Some(watch_response::Event::Expired(range)) => {
                    Some(WatchEvent::Expired(decode::interval(&range).unwrap_or_default()))
                }
                Some(watch_response::Event::Started(_)) | None => None,
            };
            if let Some(event) = event {
                return Ok((event, response.cursor));
            }
        }
        Err(client.ended_early())
    }
}
