//! The `Query` call.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use profd_proto::v1::{QueryRequest, QueryResponse, TimeRange};
use tonic::Result;

use super::{Responses, Service, answer::Answer, request};
use crate::pipeline::WINDOW;

const PATIENCE: Duration = Duration::from_secs(5);

pub(super) async fn query(
    service: &Service,
    request: QueryRequest,
) -> Result<Responses<QueryResponse>> {
    let view = service.view(request.matchers, request.labels)?;
    let (start, end) = request::range(request.range)?;
    let now = SystemTime::now();
    // In this order, a window that closes meanwhile is seen twice, and not never.
    let open = service.profiler.open_windows().await?;
    let mut windows = service.history.windows();
    let last_closed = windows.last().map(|window| window.sequence);
    windows.extend(
        open.into_iter().filter(|window| Some(window.sequence) > last_closed).map(Arc::new),
    );

    let oldest = windows.first().map_or(now, |window| window.start);
    let is_present = end.is_none_or(|end| end >= now);
    windows.retain(|window| {
        let is_after_start =
            start.is_none_or(|start| window.start >= start || is_present && window.end() > start);
        is_after_start && end.is_none_or(|end| window.start < end)
    });
    let mut answer = Answer::build(service, windows, view, PATIENCE).await?;
    answer.summary.resolution = WINDOW.try_into().ok();
    if let Some(start) = start.filter(|&start| start < oldest) {
        answer.summary.gaps.push(TimeRange {
            start: Some(start.into()),
            end: Some(end.unwrap_or(now).min(oldest).into()),
        });
    }
    Ok(Box::pin(tokio_stream::iter(
        answer.chunks().map(|chunk| Ok(QueryResponse { chunk: Some(chunk) })),
    )))
}
