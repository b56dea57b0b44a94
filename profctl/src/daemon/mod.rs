//! The calls of `profd.v1`, in the client's own types.

mod answer;
mod connect;
mod target;
mod timeline;

use std::{error::Error, time::Duration};

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;
use profd_profile::{Operator, Selector};
use profd_proto::v1::{
    self, profiler_service_client::ProfilerServiceClient, record_response::Event,
};
use tonic::{Code, Streaming, transport::Channel};

use self::answer::Assembler;
pub(crate) use self::{
    answer::{Answer, Coverage, flaws, gaps_to_json, show_gaps, timestamp},
    connect::Connection,
    timeline::{Step, Timeline},
};
use crate::{
    console::{self, UsageError},
    time::{self, Range},
};

#[derive(Clone)]
pub(crate) struct Daemon {
    client: ProfilerServiceClient<Channel>,
    /// What messages call it.
    pub(crate) name: String,
    timeout: Duration,
    /// Whether it runs in this process, where nobody can ask it afterwards.
    is_embedded: bool,
}

/// What to record.
#[derive(Clone, Default)]
pub(crate) struct Plan {
    pub(crate) selector: Selector,
    pub(crate) frequency: Option<u32>,
    pub(crate) duration: Option<Duration>,
    pub(crate) interval: Option<Duration>,
    pub(crate) tree: Option<v1::ProcessTree>,
    pub(crate) labels: Option<v1::LabelFilter>,
}

impl Daemon {
    fn new(channel: Channel, name: String, timeout: Duration) -> Self {
        Self { client: ProfilerServiceClient::new(channel), name, timeout, is_embedded: false }
    }

    /// Says what `profctl status` would, if a flawed answer came from the embedded sampler.
    pub(crate) async fn explain_flaws(&self, answer: &Answer) {
        if self.is_embedded
            && !flaws(&answer.summary).is_empty()
            && let Ok(status) = self.status().await
        {
            for v1::NamedCount { name, count } in status.truncation_reasons {
                console::note(format_args!(
                    "{count} stacks on this machine were truncated: {name}"
                ));
            }
            status.problems.iter().for_each(console::warn);
        }
    }

    pub(crate) async fn status(&self) -> Result<v1::StatusResponse> {
        Ok(self.promptly(self.client.clone().status(v1::StatusRequest {})).await?.into_inner())
    }

    pub(crate) async fn labels(
        &self,
        range: Range,
        selector: &Selector,
        label: &str,
    ) -> Result<v1::ListLabelsResponse> {
        let request = v1::ListLabelsRequest {
            range: Some(time_range(range)),
            matchers: matchers(selector),
            label: label.to_owned(),
            limit: 0,
        };
        Ok(self.promptly(self.client.clone().list_labels(request)).await?.into_inner())
    }

    pub(crate) async fn timeline(
        &self,
        range: Range,
        selector: &Selector,
        step: Option<Duration>,
        group_by: Option<&str>,
    ) -> Result<Timeline> {
        let request = v1::TimelineRequest {
            range: Some(time_range(range)),
            matchers: matchers(selector),
            step: step.map(TryInto::try_into).transpose()?,
            group_by: group_by.unwrap_or_default().to_owned(),
            limit: 0,
        };
        let response = self.promptly(self.client.clone().timeline(request)).await?.into_inner();
        Timeline::new(response).ok_or_else(|| anyhow!("{} sent a malformed timeline", self.name))
    }

    pub(crate) async fn query(
        &self,
        range: Range,
        selector: &Selector,
        labels: v1::LabelFilter,
    ) -> Result<Answer> {
        let request = v1::QueryRequest {
            range: Some(time_range(range)),
            matchers: matchers(selector),
            labels: Some(labels),
        };
        let mut stream = self.promptly(self.client.clone().query(request)).await?.into_inner();
        let mut assembler = Assembler::default();
        while let Some(response) = self.promptly(stream.message()).await? {
            if let Some(answer) = assembler.add(response.chunk.unwrap_or_default())? {
                return Ok(answer);
            }
        }
        Err(self.ended_early())
    }

    /// Returns once sampling is under way.
    pub(crate) async fn record(&self, plan: &Plan) -> Result<Recording> {
        let request = v1::RecordRequest {
            duration: plan.duration.map(TryInto::try_into).transpose()?,
            frequency: plan.frequency.unwrap_or(0),
            matchers: matchers(&plan.selector),
            tree: plan.tree,
            interval: plan.interval.map(TryInto::try_into).transpose()?,
            labels: plan.labels.clone(),
        };
        let mut stream = self.promptly(self.client.clone().record(request)).await?.into_inner();
        let first = self.promptly(stream.message()).await?;
        let Some(Event::Started(started)) = first.and_then(|response| response.event) else {
            return Err(self.ended_early());
        };
        Ok(Recording {
            daemon: self.clone(),
            id: started.recording_id,
            frequency: started.frequency,
            stream,
            assembler: Assembler::default(),
            due_after: plan.interval.or(plan.duration),
        })
    }

    async fn promptly<T>(&self, call: impl Future<Output = tonic::Result<T>>) -> Result<T> {
        self.within(self.timeout, call).await
    }

    async fn within<T>(
        &self,
        patience: Duration,
        call: impl Future<Output = tonic::Result<T>>,
    ) -> Result<T> {
        let Ok(result) = tokio::time::timeout(patience, call).await else {
            let timeout = time::show_duration(self.timeout);
            bail!(
                "{} did not answer within {timeout}; check that it is well, or raise --timeout",
                self.name
            );
        };
        result.map_err(|status| self.explain(&status))
    }

    fn explain(&self, status: &tonic::Status) -> anyhow::Error {
        let name = &self.name;
        match status.code() {
            // Only a status made by the transport has a source.
            _ if status.source().is_some() => {
                anyhow!(
                    "lost the connection to {name} ({}); check that it is running",
                    connect::root_cause(status)
                )
            }
            Code::InvalidArgument => UsageError(status.message().to_owned()).into(),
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
pub(crate) struct Recording {
    daemon: Daemon,
    id: u64,
    pub(crate) frequency: u32,
    stream: Streaming<v1::RecordResponse>,
    assembler: Assembler,
    /// How long it takes until a profile is due. `None` until an open-ended recording is stopped.
    due_after: Option<Duration>,
}

impl Recording {
    /// The next profile. Cancelling the wait loses nothing.
    pub(crate) async fn next(&mut self) -> Result<Answer> {
        let patience = self.due_after.map_or(Duration::MAX, |due| due + self.daemon.timeout);
        while let Some(response) = self.daemon.within(patience, self.stream.message()).await? {
            if let Some(Event::Chunk(chunk)) = response.event
                && let Some(answer) = self.assembler.add(chunk)?
            {
                return Ok(answer);
            }
        }
        Err(self.daemon.ended_early())
    }

    /// Ends the recording, and gives what it has.
    pub(crate) async fn stop(&mut self) -> Result<Answer> {
        let request = v1::StopRecordingRequest { recording_id: self.id };
        let stopped =
            self.daemon.promptly(self.daemon.client.clone().stop_recording(request)).await;
        self.due_after = Some(Duration::ZERO);
        // A recording that has just ended by itself cannot be stopped, but has its profile.
        self.next().await.map_err(|error| stopped.err().unwrap_or(error))
    }
}

/// Keeps these labels alone.
pub(crate) fn only_labels(names: impl IntoIterator<Item: ToString>) -> v1::LabelFilter {
    let names = names.into_iter().map(|name| name.to_string()).collect();
    v1::LabelFilter { names, exclude: false }
}

fn time_range(range: Range) -> v1::TimeRange {
    let encode = |time: Timestamp| {
        prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() }
            .normalized()
    };
    v1::TimeRange { start: Some(encode(range.start)), end: range.end.map(encode) }
}

fn matchers(selector: &Selector) -> Vec<v1::Matcher> {
    let encode = |matcher: &profd_profile::Matcher| {
        let operator = match matcher.operator() {
            Operator::Equal => v1::matcher::Operator::Equal,
            Operator::NotEqual => v1::matcher::Operator::NotEqual,
            Operator::Regex => v1::matcher::Operator::Regex,
            Operator::NotRegex => v1::matcher::Operator::NotRegex,
        };
        v1::Matcher {
            label: matcher.label().to_owned(),
            operator: operator.into(),
            values: matcher.values().to_vec(),
        }
    };
    selector.matchers().iter().map(encode).collect()
}
