//! Sends each window of history to an OTLP receiver. The history is the only queue.

mod attributes;
mod dictionary;
mod receiver;
mod requests;
mod retry;

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use profd_profile::NS_PER_SAMPLE;
use profd_proto::v1::{
    Export, LabelFilter, ProfileType, TimeRange, WatchRequest,
    profiler_service_server::ProfilerService, watch_request::Start, watch_response::Event,
};
use profd_rpc::{
    client::{Assembler, Packed},
    summary::length,
};
use tokio::{sync::watch, task::spawn_blocking, time::sleep};
use tokio_stream::StreamExt;
use tonic::{Code, Request, Status};

pub(crate) use self::receiver::{Header, Receiver, Url};
use self::{receiver::Connection, retry::Backoff};
use crate::{problems::Problems, service::Service};

/// In the state directory.
const CURSOR_FILE: &str = "otlp.cursor";
const PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Exporter {
    connection: Connection,
    cursor_file: PathBuf,
    cursor: Option<String>,
    progress: watch::Sender<Export>,
    problems: Problems,
}

impl Exporter {
    pub(crate) fn new(receiver: &Receiver, state_dir: &Path, problems: Problems) -> Result<Self> {
        let cursor_file = state_dir.join(CURSOR_FILE);
        let cursor = match fs::read(&cursor_file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => Some(read.with_context(|| format!("cannot read {}", cursor_file.display()))?),
        };
        let cursor = cursor.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let progress = Export { endpoint: receiver.url.to_string(), ..Export::default() };
        Ok(Self {
            connection: Connection::new(receiver)?,
            cursor,
            cursor_file,
            progress: watch::Sender::new(progress),
            problems,
        })
    }

    pub(crate) fn progress(&self) -> watch::Receiver<Export> {
        self.progress.subscribe()
    }

    /// Ends once the last window has been sent.
    pub(crate) async fn run(mut self, service: Service) -> Result<()> {
        loop {
            match self.follow(&service).await {
                Err(status) if status.code() == Code::InvalidArgument => {
                    self.problems
                        .report("the OTLP export starts from now, in a history that is new to it");
                    self.cursor = None;
                }
                Err(status) if status.code() == Code::OutOfRange => continue,
                Err(status)
                    if matches!(status.code(), Code::ResourceExhausted | Code::Internal) =>
                {
                    self.progress.send_modify(|it| status.message().clone_into(&mut it.error));
                }
                _ => {}
            }
            tokio::select! {
                () = service.ended() => return Ok(()),
                () = sleep(PAUSE) => {}
            }
        }
    }

    async fn follow(&mut self, service: &Service) -> Result<(), Status> {
        let request = WatchRequest {
            start: self.cursor.clone().map(Start::Cursor),
            profile_type: ProfileType::Wall.into(),
            // A receiver would make a series of each value.
            labels: Some(LabelFilter { names: vec![NS_PER_SAMPLE.to_owned()], exclude: true }),
            ..<_>::default()
        };
        let mut responses = service.watch(Request::new(request)).await?.into_inner();
        let mut assembler = Assembler::default();
        let internal = |error: anyhow::Error| Status::internal(format!("{error:#}"));
        while let Some(response) = responses.try_next().await? {
            match response.event {
                Some(Event::Chunk(chunk)) => match assembler.add(chunk).map_err(internal)? {
                    Some(window) => self.export(window).await.map_err(internal)?,
                    None => continue,
                },
                Some(Event::Expired(range)) => self.count_expired(&range),
                Some(Event::Started(_)) | None => {}
            }
            self.advance(response.cursor).await;
        }
        Ok(())
    }

    async fn export(&mut self, window: Packed) -> Result<()> {
        let end = window.summary.range.and_then(|range| range.end);
        let convert = || {
            window.unpack().map(|answer| requests::of(&answer.profile, (&answer.summary).into()))
        };
        for request in spawn_blocking(convert).await?? {
            self.deliver(request).await;
        }
        self.progress.send_modify(|it| it.done_until = end);
        Ok(())
    }

    /// Returns once it is accepted, or refused for good.
    async fn deliver(&mut self, request: ExportProfilesServiceRequest) {
        let mut backoff = Backoff::default();
        let response = loop {
            let status = match self.connection.send(request.clone()).await {
                Ok(response) => break response,
                Err(status) => status,
            };
            let (reason, pause) = (retry::reason(&status), backoff.after(&status));
            let Some(pause) = pause else {
                self.problems
                    .report(format!("the OTLP receiver refused profiles for good: {reason}"));
                return self.progress.send_modify(|it| it.dropped_requests += 1);
            };
            self.progress.send_modify(|it| it.error = reason);
            sleep(pause).await;
        };
        let partial = response.partial_success.unwrap_or_default();
        if !partial.error_message.is_empty() {
            self.problems.report(format!("the OTLP receiver says: {}", partial.error_message));
        }
        let rejected = partial.rejected_profiles.try_into().unwrap_or(0);
        self.progress.send_modify(|it| {
            it.accepted_requests += 1;
            it.rejected_profiles = it.rejected_profiles.saturating_add(rejected);
            it.error.clear();
        });
    }

    fn count_expired(&self, range: &TimeRange) {
        self.progress.send_modify(|it| {
            let before = it.expired.and_then(|it| Duration::try_from(it).ok()).unwrap_or_default();
            it.expired = (before + length(range)).try_into().ok();
        });
    }

    async fn advance(&mut self, cursor: String) {
        self.cursor = Some(cursor.clone());
        let (file, draft) = (self.cursor_file.clone(), self.cursor_file.with_extension("new"));
        let saved = spawn_blocking(move || {
            fs::write(&draft, cursor)?;
            fs::File::open(&draft)?.sync_data()?;
            fs::rename(draft, file)
        });
        if let Ok(Err(error)) = saved.await {
            self.problems.report(format!("the OTLP export cannot save its place: {error}"));
        }
    }
}
