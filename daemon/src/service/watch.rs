//! The `Watch` call.

use std::time::{Duration, SystemTime};

use profd_proto::v1::{
    TimeRange, WatchRequest, WatchResponse, WatchStarted, watch_request::Start,
    watch_response::Event,
};
use profd_rpc::server::{Outlet, Responses, request};
use tokio::time::Instant;
use tonic::{Result, Status};

use super::{Service, answer::Attempt};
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

pub(super) fn watch(service: &Service, request: WatchRequest) -> Result<Responses<WatchResponse>> {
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
    let service = service.clone();
    Ok(Outlet::stream(service.streams.admit()?, async move |outlet| {
        relay(&service, cursor, &view, &outlet).await
    }))
}

async fn relay(
    service: &Service,
    mut cursor: Cursor,
    view: &View,
    outlet: &Outlet<WatchResponse>,
) -> Result<()> {
    let response = |event, cursor: Option<Cursor>| WatchResponse {
        event: Some(event),
        cursor: cursor.map(|cursor| cursor.to_string()).unwrap_or_default(),
    };
    outlet.send(response(Event::Started(WatchStarted {}), Some(cursor))).await?;
    let mut may_wait = true;
    loop {
        let (settled, view) = (service.history.settled(), view.clone());
        let look = service.builders.turn().await.run(move |history, budget| {
            let (next, after) = history.read(Vec::new(), budget)?.next(cursor, settled, &view)?;
            let step = match next {
                Next::Nothing => Step::Nothing,
                Next::Expired(range) => Step::Expired(range),
                Next::Window(draft) => {
                    let patience = patience(draft.summary.range);
                    Step::Window(Attempt::new(*draft, may_wait && !patience.is_zero()), patience)
                }
            };
            Ok((step, after))
        });
        match look.await? {
            (Step::Nothing, _) if service.history.settles_after(settled).await => {}
            (Step::Nothing, _) => return Err(Stopped.into()),
            (Step::Expired(range), after) => {
                outlet.send(response(Event::Expired(range), Some(after))).await?;
                let [start, end] = [range.start, range.end].map(Option::unwrap_or_default);
                return Err(Status::out_of_range(format!(
                    "the windows from {start} to {end} are no longer there as they were; resume from the last cursor to skip them"
                )));
            }
            (Step::Window(attempt, patience), after) => {
                let answer = service.builders.finish(attempt, Instant::now() + patience).await?;
                may_wait = answer.is_some();
                if let Some(answer) = answer {
                    let wrap = |chunk: profd_proto::v1::ProfileChunk| {
                        let cursor = chunk.summary.is_some().then_some(after);
                        response(Event::Chunk(chunk), cursor)
                    };
                    answer.send(outlet, wrap).await?;
                    cursor = after;
                }
            }
        }
    }
}

fn patience(window: Option<TimeRange>) -> Duration {
    let end = window.and_then(|range| SystemTime::try_from(range.end?).ok());
    PATIENCE.saturating_sub(end.and_then(|end| end.elapsed().ok()).unwrap_or_default())
}
