//! The calls that read a range of time: `Query`, `ListLabels` and `Timeline`.

use std::time::{Duration, SystemTime};

use profd_proto::v1::{
    ListLabelsRequest, ListLabelsResponse, QueryRequest, QueryResponse, TimeRange, TimelineRequest,
    TimelineResponse,
};
use profd_rpc::server::{Outlet, Responses, request};
use tokio::time::Instant;
use tonic::Result;

use super::{
    Service,
    answer::{Attempt, Encoder, WhenFull},
};
use crate::{
    history::{Range, ReadError, Reading, TimelinePlan, since_epoch},
    tally::LONGEST_WINDOW as WINDOW,
};

/// How long a query waits for names.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn query(
    service: &Service,
    request: QueryRequest,
) -> Result<Responses<QueryResponse>> {
    let view = super::view(request.profile_type, request.matchers, request.labels)?;
    let admitted = service.streams.admit()?;
    let (range, deadline) = (on_arrival(request.range)?, Instant::now() + PATIENCE);
    let mut may_wait = true;
    loop {
        let view = view.clone();
        let attempt = read(service, range, move |reading, range| {
            Ok(Attempt::new(Encoder::joined(), reading.profile(range, &view)?, may_wait))
        });
        let answer = service.builders.finish(attempt.await?, deadline, WhenFull::Refuse);
        if let Some(answer) = answer.await? {
            return Ok(Outlet::stream(admitted, async move |outlet| {
                answer.send(&outlet, |chunk| QueryResponse { chunk: Some(chunk) }).await
            }));
        }
        may_wait = false;
    }
}

pub(super) async fn list_labels(
    service: &Service,
    request: ListLabelsRequest,
) -> Result<ListLabelsResponse> {
    let criteria = request::criteria(request.profile_type, request.matchers)?;
    let label = request::label(request.label);
    let limit = request::limit(request.limit, request::MAX_LABEL_ENTRIES);
    let list =
        move |reading: &Reading, range| reading.labels(range, &criteria, label.as_deref(), limit);
    read(service, on_arrival(request.range)?, list).await
}

pub(super) async fn timeline(
    service: &Service,
    request: TimelineRequest,
) -> Result<TimelineResponse> {
    let plan = TimelinePlan {
        criteria: request::criteria(request.profile_type, request.matchers)?,
        step: request::duration("step", request.step, Duration::ZERO)?.unwrap_or_default(),
        group_by: request::label(request.group_by),
        most_series: request::limit(request.limit, request::MAX_SERIES),
    };
    read(service, on_arrival(request.range)?, move |reading, range| reading.timeline(range, &plan))
        .await
}

/// A range that ends at the present still does so after the call has had to wait.
fn on_arrival(range: Option<TimeRange>) -> Result<Range> {
    let (start, end) = request::range(range)?;
    let now = since_epoch(SystemTime::now());
    Ok(Range { start: start.map(since_epoch), end: end.map(since_epoch), now })
}

async fn read<T: Send + 'static>(
    service: &Service,
    range: Range,
    work: impl FnOnce(&Reading, Range) -> Result<T, ReadError> + Send + 'static,
) -> Result<T> {
    // After the clock has stepped back, an open window can start before the last closed one ends.
    let closed_until = service.history.closed_until().unwrap_or(service.started);
    let closed_until = since_epoch(closed_until.min(SystemTime::now() - 2 * WINDOW));
    let is_past = range.end.is_some_and(|end| end <= closed_until);
    if !is_past {
        service.profiler.flush().await?;
    }
    // Nobody who has a turn waits for samples, and nobody who waits holds a copy of the open windows.
    let turn = service.builders.turn().await;
    let open = if is_past { Vec::new() } else { service.profiler.open_windows().await? };
    turn.run(move |history, budget| work(&history.read(open, budget)?, range)).await
}
