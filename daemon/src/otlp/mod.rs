//! Sends each window of history to an OTLP receiver. The history is the only queue.

mod attributes;
mod dictionary;
mod position;
mod receiver;
mod requests;
mod retry;

use std::{
    convert::Infallible,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use profd_profile::{NS_PER_SAMPLE, Profile};
use profd_proto::v1::{
    Export, LabelFilter, ProfileType, TimeRange, WatchRequest, watch_request::Start,
};
use profd_rpc::summary::{ends, length};
use tokio::{
    sync::{Mutex, watch},
    task::spawn_blocking,
    time::{Instant, sleep, sleep_until},
};
use tonic::{Code, Status};

pub(crate) use self::receiver::{Header, Receiver, Url};
use self::{position::Position, receiver::Connection, requests::Request, retry::Backoff};
use crate::{
    problems::Problems,
    service::{Follower, Item, Service, WindowInParts},
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
/// All hosts close their windows at the same instant, so each waits for a time of its own, up to this.
const LONGEST_DELAY: Duration = Duration::from_secs(8);
/// Below Pyroscope's default rate limit, which is 4 MiB.
const BYTES_PER_SECOND: f64 = (3 << 20) as f64;
/// Pyroscope takes half a second to answer each, and a window can have hundreds.
const REQUESTS_AT_ONCE: usize = 64;
const DROPPED: &str = "the OTLP export dropped profiles";

pub(crate) struct Exporter {
    connection: Connection,
    position: Position,
    /// How long after its end a window is sent.
    delay: Duration,
    /// When the rate limit allows the next request.
    next_send: Mutex<Instant>,
    /// In the current window.
    has_reported_a_drop: AtomicBool,
    progress: watch::Sender<Export>,
    problems: Problems,
}

impl Exporter {
    pub(crate) fn new(receiver: &Receiver, state_dir: &Path, problems: Problems) -> Result<Self> {
        let progress = Export { endpoint: receiver.url.to_string(), ..Export::default() };
        Ok(Self {
            connection: Connection::new(receiver)?,
            position: Position::load(state_dir)?,
            delay: LONGEST_DELAY.mul_f64(fastrand::f64()),
            next_send: Instant::now().into(),
            has_reported_a_drop: false.into(),
            progress: watch::Sender::new(progress),
            problems,
        })
    }

    pub(crate) fn progress(&self) -> watch::Receiver<Export> {
        self.progress.subscribe()
    }

    /// Ends once the last window has been sent.
    pub(crate) async fn run(mut self, service: Service) -> Result<()> {
        let mut pause = FIRST_PAUSE;
        loop {
            let before = self.position.cursor.clone();
            let Err(status) = self.follow(&service).await;
            match status.code() {
                Code::InvalidArgument => {
                    self.problems
                        .report("the OTLP export starts from now, in a history that is new to it");
                    self.position.cursor = None;
                }
                Code::ResourceExhausted | Code::Internal => {
                    self.progress.send_modify(|it| status.message().clone_into(&mut it.error));
                }
                _ => {}
            }
            let is_stuck = before.is_some() && before == self.position.cursor;
            pause = if is_stuck { LONGEST_PAUSE.min(2 * pause) } else { FIRST_PAUSE };
            tokio::select! {
                () = service.ended() => return Ok(()),
                () = sleep(pause) => {}
            }
        }
    }

    async fn follow(&mut self, service: &Service) -> Result<Infallible, Status> {
        let request = WatchRequest {
            start: self.position.cursor.clone().map(Start::Cursor),
            profile_type: ProfileType::Wall.into(),
            // A receiver would make a series of each value.
            labels: Some(LabelFilter { names: vec![NS_PER_SAMPLE.to_owned()], exclude: true }),
            ..<_>::default()
        };
        let mut windows = Follower::new(service, request)?;
        loop {
            if let Err(error) = self.position.advance(windows.cursor.to_string()).await {
                self.problems.report(format!("the OTLP export cannot save its place: {error}"));
            }
            match windows.next_in_parts().await? {
                Item::Window(window) => {
                    tokio::select! {
                        () = service.ended() => {}
                        () = sleep(self.time_until_due(&window)) => {}
                    }
                    self.export(window).await;
                }
                Item::Expired(range) => self.count_expired(&range),
            }
        }
    }

    fn time_until_due(&self, window: &WindowInParts) -> Duration {
        let end = window.summary.range.as_ref().and_then(ends).map(|(_, end)| end);
        let age = end.and_then(|end| SystemTime::now().duration_since(end).ok());
        self.delay.saturating_sub(age.unwrap_or_default())
    }

    async fn export(&self, WindowInParts { files, summary }: WindowInParts) {
        self.has_reported_a_drop.store(false, Relaxed);
        for file in files {
            let lost = (&summary).into();
            let convert = move || Profile::from_pprof(&file).map(|part| requests::of(&part, lost));
            match spawn_blocking(convert).await.map_err(anyhow::Error::from).and_then(|it| Ok(it?))
            {
                Ok(requests) => self.deliver_all(requests).await,
                Err(error) => {
                    self.count_dropped(&format!("a window cannot be read: {error}"));
                }
            }
        }
        self.progress.send_modify(|it| it.done_until = summary.range.and_then(|range| range.end));
    }

    /// The first goes alone, so that a receiver that is down or full gets one try and not many.
    async fn deliver_all(&self, mut requests: Vec<Request>) {
        requests.retain(|request| !self.position.was_sent(&request.id));
        let mut requests = requests.into_iter();
        if let Some(first) = requests.next() {
            self.deliver(first).await;
        }
        stream::iter(requests).for_each_concurrent(REQUESTS_AT_ONCE, |it| self.deliver(it)).await;
    }

    /// Returns once it is accepted, or refused for good.
    async fn deliver(&self, request: Request) {
        let mut backoff = Backoff::default();
        let outcome = loop {
            self.keep_to_the_rate(request.expanded_bytes).await;
            let status = match self.connection.send(request.message.clone()).await {
                Ok(response) => break Ok(response),
                Err(status) => status,
            };
            let Some(pause) = backoff.after(&status) else { break Err(retry::reason(&status)) };
            self.progress.send_modify(|it| it.error = retry::reason(&status));
            sleep(pause).await;
        };
        self.position.note_sent(request.id);
        let partial = match outcome {
            Ok(response) => response.partial_success.unwrap_or_default(),
            Err(reason) => {
                return self
                    .count_dropped(&format!("the receiver refused them for good: {reason}"));
            }
        };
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

    async fn keep_to_the_rate(&self, bytes: usize) {
        let mut next = self.next_send.lock().await;
        if *next > Instant::now() {
            sleep_until(*next).await;
        }
        *next = Instant::now() + Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND);
    }

    fn count_dropped(&self, reason: &str) {
        // One outage can cause thousands, each with a text of its own, which would crowd out the rest.
        if !self.has_reported_a_drop.swap(true, Relaxed) {
            self.problems.withdraw(DROPPED);
            self.problems.report(format!("{DROPPED}: {reason}"));
        }
        self.progress.send_modify(|it| it.dropped_requests += 1);
    }

    fn count_expired(&self, range: &TimeRange) {
        self.progress.send_modify(|it| {
            let before = it.expired.and_then(|it| Duration::try_from(it).ok()).unwrap_or_default();
            it.expired = (before + length(range)).try_into().ok();
        });
    }
}
