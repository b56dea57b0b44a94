//! Sends each window of history to an OTLP receiver. The history is the only queue.

mod attributes;
mod client;
mod dictionary;
mod position;
mod requests;
mod retry;

use std::{
    convert::Infallible,
    future::ready,
    mem,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use profd_profile::{
    Criteria, LONGEST_WAIT, NS_PER_SAMPLE, PID_PATH, Profile, ProfileType, SampleType, SampleTypes,
    THROTTLED, WAKER,
};
use profd_proto::v1::Export;
use profd_query::{
    Answer, ErrorKind, LabelFilter, Summary, WatchEvent, WatchPlan, WatchStart,
    time::{self, Interval},
};
use profd_rpc::wire::{decode, encode};
use tokio::{
    sync::{Mutex, watch},
    task::spawn_blocking,
    time::{Instant, sleep, sleep_until},
};

pub(crate) use self::client::{Header, Receiver, Url};
use self::{client::Connection, position::Position, requests::Request, retry::Backoff};
use crate::{
    backend::{Host, Watch},
    labels::AppKeys,
    problems::Problems,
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
    app_keys: AppKeys,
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
    pub(crate) fn new(
        receiver: &Receiver,
        state_dir: &Path,
        app_keys: AppKeys,
        problems: Problems,
    ) -> Result<Self> {
        let progress = Export { endpoint: receiver.url.to_string(), ..Export::default() };
        Ok(Self {
            connection: Connection::new(receiver)?,
            app_keys,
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
    pub(crate) async fn run(mut self, host: Host) -> Result<()> {
        let mut pause = FIRST_PAUSE;
        loop {
            let before = self.position.cursor.clone();
            let Err(error) = self.follow(&host).await;
            match error.kind {
                ErrorKind::Invalid => {
                    self.problems
                        .report("the OTLP export starts from now, in a history that is new to it");
                    self.position.cursor = None;
                }
                ErrorKind::Exhausted | ErrorKind::Internal => {
                    self.progress.send_modify(|it| it.error = error.message);
                }
                _ => {}
            }
            let is_stuck = before.is_some() && before == self.position.cursor;
            pause = if is_stuck { LONGEST_PAUSE.min(2 * pause) } else { FIRST_PAUSE };
            tokio::select! {
                () = host.ended() => return Ok(()),
                () = sleep(pause) => {}
            }
        }
    }

    async fn follow(&mut self, host: &Host) -> profd_query::Result<Infallible> {
        let plan = WatchPlan {
            start: self.position.cursor.clone().map_or(WatchStart::Now, WatchStart::Cursor),
            criteria: Criteria {
                profile_type: ProfileType::Several(SampleTypes::of(&[
                    SampleType::Cpu,
                    SampleType::OffCpu,
                    SampleType::Memory,
                ])),
                ..Criteria::default()
            },
            // A receiver would make a series of each value.
            labels: LabelFilter::Except(
                [NS_PER_SAMPLE, LONGEST_WAIT, PID_PATH, WAKER, THROTTLED].map(str::to_owned).into(),
            ),
            with_times: true,
        };
        let mut windows = Watch::new(host.clone(), plan)?;
        loop {
            if let Err(error) = self.position.advance(windows.cursor.to_string()).await {
                self.problems.report(format!("the OTLP export cannot save its cursor: {error}"));
            }
            match windows.next_as(|profile, _| Arc::new(mem::take(profile))).await? {
                WatchEvent::Window(window) => {
                    tokio::select! {
                        () = host.ended() => {}
                        () = sleep(self.time_until_due(&window.summary)) => {}
                    }
                    self.export(window).await;
                }
                WatchEvent::Expired(gone) => self.count_expired(&gone),
            }
        }
    }

    fn time_until_due(&self, window: &Summary) -> Duration {
        let age =
            window.coverage.range.as_ref().map(|range| time::duration(time::now() - range.end));
        self.delay.saturating_sub(age.unwrap_or_default())
    }

    async fn export(&self, Answer { content: window, summary }: Answer<Arc<Profile>>) {
        self.has_reported_a_drop.store(false, Relaxed);
        let (lost, whole) = (summary.coverage.lost, window.clone());
        let app_keys = self.app_keys.clone();
        let batches = self.convert(move || requests::batches(&whole, &app_keys)).await;
        // Requests are made as they are needed, since all together can be many times the window's size.
        let convert = |batch: Vec<requests::Entry>| {
            let window = window.clone();
            let app_keys = self.app_keys.clone();
            self.convert(move || requests::of((&window, &app_keys), lost, &batch))
        };
        let requests = stream::iter(batches).then(convert).flat_map(stream::iter).boxed();
        let mut unsent = requests.filter(|it| ready(!self.position.was_sent(&it.id))).boxed();
        // The first goes alone, so that a receiver that is down or full gets one try and not many.
        if let Some(first) = unsent.next().await {
            self.deliver(first).await;
        }
        unsent.for_each_concurrent(REQUESTS_AT_ONCE, |request| self.deliver(request)).await;
        let end = summary.coverage.range.map(|range| encode::timestamp(range.end));
        self.progress.send_modify(|it| it.done_until = end);
    }

    async fn convert<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Vec<T> + Send + 'static,
    ) -> Vec<T> {
        spawn_blocking(work).await.unwrap_or_else(|error| {
            self.count_dropped(&format!("a window cannot be converted: {error}"));
            Vec::new()
        })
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

    fn count_expired(&self, gone: &Interval) {
        self.progress.send_modify(|it| {
            let before = decode::duration(it.expired).unwrap_or_default();
            it.expired = encode::duration(before + time::length(gone));
        });
    }
}
