//! Watches. Hosts can be late, so windows go out in the order in which they arrived: a
//! profile holds those of one slice that arrived within the same 10 s.

use std::{fmt, time::Duration};

use profd_query::{
    Answer, ErrorKind, Query, Result, TimeRange, WatchEvent, WatchPlan, WatchStart, engine,
};
use profd_rpc::server::{self, Encoder};

use crate::{
    source::{ClickHouse, ClickHouseScan, Scope},
    store::{Table, sql},
    time::{self, SECOND, SLICE, Seconds, floor, signed, unsigned},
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

pub(crate) struct Watch {
    source: ClickHouse,
    plan: WatchPlan,
    cursor: Cursor,
}

impl Watch {
    pub(super) async fn new(source: ClickHouse, plan: WatchPlan) -> Result<Self> {
        let since =
            |since: Seconds| Cursor { arrived: 0, slice: 0, since: since.min(u32::MAX.into()) };
        let cursor = match &plan.start {
            WatchStart::Now => since(floor(time::now(), SLICE)),
            WatchStart::Since(time) => since(unsigned(*time).div_ceil(SECOND)),
            WatchStart::Cursor(text) => Cursor::parse(text).ok_or_else(|| {
                ErrorKind::Invalid
                    .because("the cursor is not from profd-fleet; start from a time instead")
            })?,
        };
        source.store.id().await?;
        Ok(Self { source, plan, cursor })
    }

    /// Waits for the next windows, and gives when they arrived and their slice.
    async fn next_arrival(&self) -> Result<(Seconds, Seconds)> {
        let (store, Cursor { arrived, slice, since }) = (&self.source.store, self.cursor);
        loop {
            let sql = format!(
                "SELECT intDiv(arrived, {SLICE}) * {SLICE} AS period_start, slice FROM {}
                WHERE slice >= {} AND {} AND period_start + {SLICE} + {IN_FLIGHT} <= toUInt64(now())
                AND (period_start > {arrived} OR period_start = {arrived} AND slice >= {slice})
                ORDER BY period_start, slice LIMIT 1",
                store.name(Table::Windows),
                since.max(store.oldest_kept()),
                sql::has_type(self.plan.criteria.profile_type)
            );
            match store.server().all(&sql).await?.pop() {
                Some(next) => return Ok(next),
                None => tokio::time::sleep(POLL).await,
            }
        }
    }
}

impl server::Watch for Watch {
    fn cursor(&self) -> String {
        self.cursor.to_string()
    }

    async fn next(&mut self, encoder: Encoder) -> Result<WatchEvent<Vec<u8>>> {
        let kept = self.source.store.oldest_kept();
        if (1..kept).contains(&self.cursor.arrived) {
            let gone = signed(self.cursor.arrived * SECOND)..signed(kept * SECOND);
            self.cursor = Cursor { arrived: kept, slice: 0, ..self.cursor };
            return Ok(WatchEvent::Expired(gone));
        }
        let (arrived, slice) = self.next_arrival().await?;
        let range = TimeRange::new(Some(signed(slice * SECOND)), None);
        let (query, labels) = (
            Query { with_times: false, range, criteria: self.plan.criteria.clone() },
            self.plan.labels.clone(),
        );
        let narrow = |scope: &mut Scope| {
            (scope.slices, scope.arrived) = (slice..slice + SLICE, Some(arrived..arrived + SLICE));
        };
        // There is no narrower range to ask for, so it is read in parts if need be.
        let read = move |mut scan: ClickHouseScan, query: &Query| {
            scan.parts = Some(encoder.encoding.writer());
            let Answer { mut content, summary } = engine::profile(&mut scan, query, &labels)?;
            encoder.annotate(&mut content, &summary);
            let writer = scan.parts.unwrap_or_else(|| encoder.encoding.writer());
            Ok(Answer { content: writer.finish(&content), summary })
        };
        let answer = self.source.scan_with(query, narrow, read).await?;
        self.cursor = Cursor { arrived, slice: slice + SLICE, ..self.cursor };
        Ok(WatchEvent::Window(answer))
    }
}
