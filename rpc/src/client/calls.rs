//! The calls of `profd.v1` to one server, each with a deadline and an error that names the cause.

use std::{error::Error as _, time::Duration};

use profd_profile::{Encoding, FlameGraph, FlameGraphOptions, Profile, Table, TableOptions, View};
use profd_proto::v1::{self, profiler_service_client::ProfilerServiceClient};
use profd_query::{
    Answer, Change, Coverage, Error, ErrorKind, LabelFilter, Labels, LabelsOptions, ProfileSource,
    Query, Result, Summary, Timeline, TimelineOptions,
};
use prost::Message;
use tonic::{Code, Response, Streaming, transport::Channel};

use super::chunks::{Assembler, Compressed, MAX_ANSWER_BYTES, too_large, too_old, unpack};
use crate::wire::{decode, encode};

/// A connection. Clones share it.
#[derive(Clone)]
pub struct Client {
    stub: ProfilerServiceClient<Channel>,
    /// What messages call the server.
    pub name: String,
    pub(super) timeout: Duration,
    pub(super) is_plain_tcp: bool,
}

/// Runs `work` on a thread that may block.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|panic| Err(ErrorKind::Internal.because(panic.to_string())))
}

/// The transport's own layers say nothing more than "transport error".
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> std::io::Error {
    let root = std::iter::successors(Some(error), |&it| it.source()).last().unwrap_or(error);
    let kind = root.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    std::io::Error::new(kind.unwrap_or(std::io::ErrorKind::Other), root.to_string())
}

impl Client {
    /// `timeout` is how long the server may take to respond.
    pub fn new(channel: Channel, name: String, timeout: Duration) -> Self {
        Self { stub: ProfilerServiceClient::new(channel), name, timeout, is_plain_tcp: false }
    }

    pub(super) fn stub(&self) -> ProfilerServiceClient<Channel> {
        self.stub.clone()
    }

    pub async fn status(&self) -> Result<v1::StatusResponse> {
        self.call(self.stub().status(v1::StatusRequest {})).await
    }

    pub(super) async fn compressed(
        &self,
        query: &Query,
        labels: &LabelFilter,
    ) -> Result<Compressed> {
        let request = encode::query_request(query, labels, Encoding::Packed);
        let (mut stream, mut chunks) =
            (self.call(self.stub().query(request)).await?, Assembler::default());
        loop {
            let chunk = self.next(&mut stream).await?.chunk.unwrap_or_default();
            if let Some(answer) = chunks.add(&self.name, chunk)? {
                return Ok(answer);
            }
        }
    }

    /// Joins the items of a stream, up to the response that has an overview.
    async fn list<T: Message, Item>(
        &self,
        mut stream: Streaming<T>,
        split: fn(T) -> (Vec<Item>, Option<v1::Overview>),
    ) -> Result<(Vec<Item>, v1::Overview)> {
        let (mut all, mut bytes) = (Vec::new(), 0);
        while bytes <= MAX_ANSWER_BYTES {
            let response = self.next(&mut stream).await?;
            bytes += response.encoded_len();
            let (items, overview) = split(response);
            bytes += size_of_val(&items[..]);
            all.extend(items);
            if let Some(overview) = overview {
                return Ok((all, overview));
            }
        }
        Err(too_large())
    }

    pub(super) async fn call<T>(
        &self,
        call: impl Future<Output = tonic::Result<Response<T>>>,
    ) -> Result<T> {
        self.with_timeout(call).await.map(Response::into_inner)
    }

    /// It is an error if the stream ends.
    pub(super) async fn next<T>(&self, stream: &mut Streaming<T>) -> Result<T> {
        self.with_timeout(stream.message()).await?.ok_or_else(|| self.ended_early())
    }

    async fn with_timeout<T>(&self, call: impl Future<Output = tonic::Result<T>>) -> Result<T> {
        let result =
            tokio::time::timeout(self.timeout, call).await.map_err(|_| self.timed_out())?;
        result.map_err(|status| self.explain(&status))
    }

    pub(super) fn timed_out(&self) -> Error {
        let Self { name, timeout, .. } = self;
        ErrorKind::Unavailable.because(format!(
            "{name} did not answer within {timeout:?}; check its status and its log, or raise --timeout"
        ))
    }

    pub(super) fn explain(&self, status: &tonic::Status) -> Error {
        let (name, kind) = (&self.name, decode::error_kind(status.code()));
        match status.code() {
            // Only a status made by the transport has a source.
            _ if status.source().is_some() => {
                let cause = root_cause(status);
                let tls = if self.is_plain_tcp { ", and whether it demands TLS" } else { "" };
                ErrorKind::Unavailable.because(format!(
                    "lost the connection to {name} ({cause}); check that it is running{tls}"
                ))
            }
            // What tonic says of a body that is no gRPC message.
            _ if status.message().contains("invalid compression flag") => kind.because(format!(
                "{name} answers with plain HTTP; give --target the port of --listen, not of --http-listen"
            )),
            Code::Unimplemented => too_old(name),
            code if status.message().is_empty() => kind.because(format!("{name} failed: {code}")),
            _ => kind.because(status.message()),
        }
    }

    pub(super) fn ended_early(&self) -> Error {
        ErrorKind::Unavailable.because(format!(
            "{} ended the call before the profile was complete; check its log",
            self.name
        ))
    }

    fn malformed(&self, what: &str) -> Error {
        ErrorKind::Internal.because(format!("{} sent a malformed {what}", self.name))
    }
}

impl ProfileSource for Client {
    async fn analyze<T: Send + 'static>(
        &self,
        query: &Query,
        labels: &LabelFilter,
        analysis: impl Fn(&mut Profile, &Summary) -> T + Send + Sync + 'static,
    ) -> Result<Answer<T>> {
        let compressed = self.compressed(query, labels).await?;
        blocking(move || Ok(unpack(compressed)?.analyzed(analysis))).await
    }

    async fn table(
        &self,
        query: &Query,
        view: &View,
        options: &TableOptions,
    ) -> Result<Answer<Table>> {
        let stream =
            self.call(self.stub().table(encode::table_request(query, view, options))).await?;
        let (rows, overview) = self.list(stream, |it| (it.rows, it.overview)).await?;
        decode::table(rows, overview, options.keys.len()).ok_or_else(|| self.malformed("table"))
    }

    async fn flame_graph(
        &self,
        query: &Query,
        view: &View,
        options: &FlameGraphOptions,
    ) -> Result<Answer<FlameGraph>> {
        let request = encode::flame_graph_request(query, view, options);
        let stream = self.call(self.stub().flame_graph(request)).await?;
        let (frames, overview) = self.list(stream, |it| (it.frames, it.overview)).await?;
        decode::flame_graph(frames, overview).ok_or_else(|| self.malformed("flame graph"))
    }

    async fn labels(&self, query: &Query, options: &LabelsOptions) -> Result<Labels> {
        let request = encode::labels_request(query, options);
        self.call(self.stub().list_labels(request)).await.map(decode::labels)
    }

    async fn timeline(&self, query: &Query, options: &TimelineOptions) -> Result<Timeline> {
        let response =
            self.call(self.stub().timeline(encode::timeline_request(query, options))).await?;
        // The first release counts no losses by step.
        if response.lost_samples.is_empty() && !response.nanoseconds.is_empty() {
            return Err(too_old(&self.name));
        }
        decode::timeline(response).ok_or_else(|| self.malformed("timeline"))
    }

    async fn coverage(&self, query: &Query) -> Result<Coverage> {
        self.call(self.stub().coverage(encode::coverage_request(query))).await.map(decode::coverage)
    }

    async fn changes(&self, query: &Query) -> Result<Answer<Vec<Change>>> {
        let v1::CoverageRequest { range, matchers, profile_type } = encode::coverage_request(query);
        self.call(self.stub().changes(v1::ChangesRequest { range, matchers, profile_type }))
            .await
            .map(decode::changes)
    }
}
