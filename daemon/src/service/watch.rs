//! Follows the history window by window, for the `Watch` call and for the export.

use std::time::{Duration, SystemTime};

use profd_proto::v1::{
    ProfileChunk, ProfileSummary, TimeRange, WatchRequest, WatchResponse, WatchStarted,
    watch_request::Start, watch_response::Event,
};
use profd_rpc::server::{Outlet, Responses, request};
use tokio::time::Instant;
use tonic::{Result, Status};

use super::{
    Service,
    answer::{Answer, Attempt, Encoder, WhenFull},
};
use crate::{
    history::{Cursor, Next, View},
    pipeline::Stopped,
};

/// How long after its end a window is held back for names.
const PATIENCE: Duration = Duration::from_secs(30);

enum Step {
    Nothing,
    Expired(TimeRange),
    /// With how long it may still be held back.
    Window(Attempt, Duration),
}

/// What comes next in the history.
pub(crate) enum Item<Window> {
    Window(Window),
    /// This time is no longer there as it was.
    Expired(TimeRange),
}

/// A window whose samples are spread over pprof files, each of which takes little memory to read.
pub(crate) struct WindowInParts {
    pub files: Vec<Vec<u8>>,
    pub summary: ProfileSummary,
}

pub(crate) struct Follower {
    service: Service,
    view: View,
    /// After the last item.
    pub cursor: Cursor,
}

impl Follower {
    pub(crate) fn new(service: &Service, request: WatchRequest) -> Result<Self> {
        let view = super::view(request.profile_type, request.matchers, request.labels)?;
        let cursor = match request.start {
            None => service.history.cursor_now(service.started),
            Some(Start::Since(time)) => service.history.cursor_since(request::time(time)?),
            Some(Start::Cursor(text)) => service.history.parse_cursor(&text).ok_or_else(|| {
                Status::invalid_argument(
                    "the cursor is not from this history; start from a time instead",
                )
            })?,
        };
        Ok(Self { service: service.clone(), view, cursor })
    }

    pub(crate) async fn next_in_parts(&mut self) -> Result<Item<WindowInParts>> {
        Ok(match self.next(|| Encoder::Separate(Vec::new())).await? {
            Item::Window(Answer { files, summary, .. }) => {
                Item::Window(WindowInParts { files, summary })
            }
            Item::Expired(range) => Item::Expired(range),
        })
    }

    async fn next(&mut self, encoder: fn() -> Encoder) -> Result<Item<Answer>> {
        let Service { history, builders, .. } = &self.service;
        let mut may_wait = true;
        loop {
            let (cursor, settled, view) = (self.cursor, history.settled(), self.view.clone());
            let look = builders.turn().await.run(move |history, budget| {
                let (reading, mut encoder) = (history.read(Vec::new(), budget)?, encoder());
                let (next, after) = reading.next(cursor, settled, &view, &mut encoder)?;
                let step = match next {
                    Next::Nothing => Step::Nothing,
                    Next::Expired(range) => Step::Expired(range),
                    Next::Window(draft) => {
                        let patience = patience(draft.summary.range);
                        let may_wait = may_wait && !patience.is_zero();
                        Step::Window(Attempt::new(encoder, *draft, may_wait), patience)
                    }
                };
                Ok((step, after))
            });
            let (step, after) = look.await?;
            let item = match step {
                Step::Nothing if history.settles_after(settled).await => None,
                Step::Nothing => return Err(Stopped.into()),
                Step::Expired(range) => Some(Item::Expired(range)),
                Step::Window(attempt, patience) => {
                    may_wait = false;
                    let deadline = Instant::now() + patience;
                    builders.finish(attempt, deadline, WhenFull::Refuse).await?.map(Item::Window)
                }
            };
            if let Some(item) = item {
                self.cursor = after;
                return Ok(item);
            }
        }
    }
}

pub(super) fn watch(service: &Service, request: WatchRequest) -> Result<Responses<WatchResponse>> {
    let follower = Follower::new(service, request)?;
    Ok(Outlet::stream(service.streams.admit()?, async move |outlet| relay(follower, &outlet).await))
}

async fn relay(mut follower: Follower, outlet: &Outlet<WatchResponse>) -> Result<()> {
    let response = |event, cursor: Option<Cursor>| WatchResponse {
        event: Some(event),
        cursor: cursor.map(|cursor| cursor.to_string()).unwrap_or_default(),
    };
    outlet.send(response(Event::Started(WatchStarted {}), Some(follower.cursor))).await?;
    loop {
        match follower.next(Encoder::joined).await? {
            Item::Window(answer) => {
                let wrap = |chunk: ProfileChunk| {
                    let cursor = chunk.summary.is_some().then_some(follower.cursor);
                    response(Event::Chunk(chunk), cursor)
                };
                answer.send(outlet, wrap).await?;
            }
            Item::Expired(range) => {
                outlet.send(response(Event::Expired(range), Some(follower.cursor))).await?;
                let [start, end] = [range.start, range.end].map(Option::unwrap_or_default);
                return Err(Status::out_of_range(format!(
                    "the windows from {start} to {end} are no longer there as they were; resume from the last cursor to skip them"
                )));
            }
        }
    }
}

fn patience(window: Option<TimeRange>) -> Duration {
    let end = window.and_then(|range| SystemTime::try_from(range.end?).ok());
    PATIENCE.saturating_sub(end.and_then(|end| end.elapsed().ok()).unwrap_or_default())
}
