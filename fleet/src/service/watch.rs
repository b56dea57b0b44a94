//! The `Watch` call. Hosts can be late, so windows go out in the order in which they arrived: a
//! profile holds those of one slice that arrived within the same 10 s.

use std::{fmt, time::Duration};

use profd_profile::Criteria;
use profd_proto::v1::{
    LabelFilter, ProfileChunk, WatchRequest, WatchResponse, WatchStarted, watch_request::Start,
    watch_response::Event,
};
use profd_rpc::server::{Outlet, Responses, request};
use tonic::{Result, Status};

use super::{Service, profile, scope::Scope};
use crate::{
    store::{Table, sql},
    time::{self, SECOND, SLICE, Seconds, floor, nanos, time_range, wall},
};

/// An insert is stamped when it begins, and has this long to show.
const IN_FLIGHT: Seconds = 10;
const POLL: Duration = Duration::from_secs(2);

/// Where the next profile is at the earliest.
#[derive(Clone, Copy)]
struct Cursor {
    arrived: Seconds,
    slice: Seconds,
    /// Earlier slices are never wanted.
    since: Seconds,
}

impl Cursor {
    fn parse(text: &str) -> Option<Self> {
        let numbers =
            text.strip_prefix("fleet-")?.split('-').map(|it| it.parse::<u32>().ok().map(u64::from));
        let [arrived, slice, since] = numbers.collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some(Self { arrived, slice, since })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "fleet-{}-{}-{}", self.arrived, self.slice, self.since)
    }
}

pub(super) async fn watch(
    service: Service,
    request: WatchRequest,
) -> Result<Responses<WatchResponse>> {
    let criteria = request::criteria(request.profile_type, request.matchers)?;
    let since = |since: Seconds| Cursor { arrived: 0, slice: 0, since: since.min(u32::MAX.into()) };
    let cursor = match request.start {
        None => since(floor(time::now(), SLICE)),
        Some(Start::Since(time)) => since(nanos(request::time(time)?).div_ceil(SECOND)),
        Some(Start::Cursor(text)) => Cursor::parse(&text).ok_or_else(|| {
            Status::invalid_argument(
                "the cursor is not from profd-fleet; start from a time instead",
            )
        })?,
    };
    service.store.id().await?;
    Ok(Outlet::stream(service.streams.admit()?, async move |outlet| {
        relay(&service, cursor, &criteria, request.labels.as_ref(), &outlet).await
    }))
}

async fn relay(
    service: &Service,
    mut cursor: Cursor,
    criteria: &Criteria,
    filter: Option<&LabelFilter>,
    outlet: &Outlet<WatchResponse>,
) -> Result<()> {
    let response = |event, cursor: Option<Cursor>| WatchResponse {
        event: Some(event),
        cursor: cursor.map(|cursor| cursor.to_string()).unwrap_or_default(),
    };
    outlet.send(response(Event::Started(WatchStarted {}), Some(cursor))).await?;
    let (store, kept) = (&service.store, service.store.oldest_kept());
    if (1..kept).contains(&cursor.arrived) {
        let gone = time_range(cursor.arrived * SECOND..kept * SECOND);
        outlet
            .send(response(
                Event::Expired(gone),
                Some(Cursor { arrived: kept, slice: 0, ..cursor }),
            ))
            .await?;
        return Err(Status::out_of_range(
            "those days are no longer kept; resume from the last cursor to skip them",
        ));
    }
    loop {
        let Cursor { arrived, slice, since } = cursor;
        let sql = format!(
            "SELECT intDiv(arrived, {SLICE}) * {SLICE} AS period_start, slice FROM {}
            WHERE slice >= {} AND {} AND period_start + {SLICE} + {IN_FLIGHT} <= toUInt64(now())
            AND (period_start > {arrived} OR period_start = {arrived} AND slice >= {slice})
            ORDER BY period_start, slice LIMIT 1",
            store.name(Table::Windows),
            since.max(store.oldest_kept()),
            sql::has_type(criteria.profile_type)
        );
        let Some((arrived, slice)) = store.server().all::<(Seconds, Seconds)>(&sql).await?.pop()
        else {
            tokio::time::sleep(POLL).await;
            continue;
        };
        let _turn = service.turn().await;
        let mut scope =
            Scope::new(store, (Some(wall(slice * SECOND)), None), criteria.clone()).await?;
        (scope.slices, scope.arrived) = (slice..slice + SLICE, Some(arrived..arrived + SLICE));
        let packed = profile::read_in_parts(store, &scope, filter, service.query_bytes).await?;
        cursor = Cursor { arrived, slice: slice + SLICE, since };
        let wrap = |chunk: ProfileChunk| {
            let cursor = chunk.summary.is_some().then_some(cursor);
            response(Event::Chunk(chunk), cursor)
        };
        outlet.send_profile(&packed.pprof, &packed.summary, wrap).await?;
    }
}
