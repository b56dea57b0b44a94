//! Time by label and over time. Neither needs a stack.

use std::time::Duration;

use foldhash::HashMap;
use profd_proto::v1::{LabelEntry, ListLabelsResponse, TimelineResponse, TimelineSeries};
use profd_rpc::server::request::{encode_type, list_of_labels};

use super::{coverage::Coverage, scope::Scope};
use crate::{
    store::{Error, Result, Store, Table, sql},
    time::{self, Nanos, SECOND, SLICE, Seconds, wall},
};

const MAX_STEPS: u64 = profd_rpc::server::request::MAX_STEPS as u64;

/// Rows of `step`, `text` and `spent`, to go after `FROM`. `text` is an expression on `series`.
fn by_text(store: &Store, scope: &Scope, step: &str, text: &str) -> String {
    let (totals, condition) = (store.name(Table::Totals), scope.samples(store, None));
    format!(
        "(SELECT {step} AS step, series AS id, sum(nanoseconds) AS spent FROM {totals}
        WHERE {condition} GROUP BY step, id) AS used
        ALL INNER JOIN (SELECT DISTINCT id, {text} AS text FROM {}) AS named USING id",
        scope.series(store)
    )
}

/// The first texts by time, and how many more there are that are not empty.
async fn rank(
    store: &Store,
    scope: &Scope,
    text: &str,
    most: usize,
) -> Result<(Vec<LabelEntry>, u64)> {
    let rows = by_text(store, scope, "intDiv(slice, slice + 1)", text);
    let sql = format!(
        "SELECT text, sum(spent) AS all_spent FROM {rows} GROUP BY text ORDER BY all_spent DESC, text"
    );
    let (mut entries, mut more) = (Vec::new(), 0);
    let take = |(text, nanoseconds): (String, Nanos)| {
        if entries.len() < most {
            entries.push(LabelEntry { text, nanoseconds, covered_nanoseconds: 0 });
        } else {
            more += u64::from(!text.is_empty());
        }
        Ok(())
    };
    store.server().each(&sql, take).await?;
    Ok((entries, more))
}

/// Their sum, if a profile can hold it. Sums in ClickHouse would wrap around unnoticed.
pub(super) fn countable(times: impl Iterator<Item = Nanos>) -> Result<Nanos> {
    let sum = times.fold(0, Nanos::saturating_add);
    i64::try_from(sum).map(|_| sum).map_err(|_| {
        Error::TooLarge("its threads' time adds up to over 292 years, so ask for a shorter range, or fewer processes")
    })
}

/// The time that matches. It fails unless that is [`countable`].
pub(super) async fn by_slice(
    store: &Store,
    scope: &Scope,
    coverage: &Coverage,
) -> Result<Vec<(Seconds, Nanos)>> {
    let times: Vec<_> = if scope.takes_every_series() {
        coverage.slices.iter().map(|slice| (slice.slice, slice.nanoseconds)).collect()
    } else {
        let (totals, condition) = (store.name(Table::Totals), scope.samples(store, None));
        let sql = format!(
            "SELECT slice, sum(nanoseconds) FROM {totals} WHERE {condition} GROUP BY slice"
        );
        store.server().all(&sql).await?
    };
    countable(times.iter().map(|&(_, time)| time)).map(|_| times)
}

pub(super) async fn labels(
    store: &Store,
    scope: &Scope,
    label: Option<&str>,
    limit: usize,
) -> Result<ListLabelsResponse> {
    let text = label.map_or_else(|| "arrayJoin(names)".to_owned(), sql::label);
    let (mut entries, more) = rank(store, scope, &text, limit + 1).await?;
    let coverage = Coverage::read(store, scope).await?;
    let times = by_slice(store, scope, &coverage).await?;
    if label == Some("host") {
        let hosts = coverage.by_host(store, scope).await?;
        for entry in &mut entries {
            entry.covered_nanoseconds = hosts.get(&entry.text).copied().unwrap_or(0);
        }
    }
    let list = list_of_labels(
        entries,
        limit,
        times.iter().map(|(_, spent)| spent).sum(),
        scope.profile_type,
    );
    Ok(ListLabelsResponse { omitted: list.omitted + more, ..list })
}

pub(super) async fn timeline(
    store: &Store,
    scope: &Scope,
    step: Duration,
    group_by: Option<&str>,
    most_series: usize,
) -> Result<TimelineResponse> {
    let coverage = Coverage::read(store, scope).await?;
    let steps = Steps::new(scope, &coverage, step);
    let zeros = vec![0; steps.count];
    let (mut covered_nanoseconds, mut nanoseconds) = (zeros.clone(), zeros.clone());
    for range in &coverage.covered {
        let touched =
            covered_nanoseconds.iter_mut().enumerate().take(steps.of(range.end / SECOND) + 1);
        for (step, covered) in touched.skip(steps.of(range.start / SECOND)) {
            let start = steps.start + step as u64 * steps.length;
            let [start, end] =
                [start, start + steps.length].map(|time| time.saturating_mul(SECOND));
            *covered += range.end.min(end).saturating_sub(range.start.max(start));
        }
    }
    for (slice, spent) in by_slice(store, scope, &coverage).await? {
        nanoseconds[steps.of(slice)] += spent;
    }
    let mut lost_samples = zeros.clone();
    for slice in &coverage.slices {
        let sum = &mut lost_samples[steps.of(slice.slice)];
        *sum = sum.saturating_add(slice.lost(scope.profile_type).total());
    }
    let mut series = Vec::new();
    if let Some(text) = group_by.map(sql::label) {
        let (ranked, _) = rank(store, scope, &text, most_series).await?;
        let values: Vec<_> = ranked.into_iter().map(|entry| entry.text).collect();
        let mut times: HashMap<_, _> =
            values.iter().map(|it| (it.clone(), zeros.clone())).collect();
        let rows = by_text(store, scope, &format!("intDiv(slice, {0}) * {0}", steps.length), &text);
        let is_ranked = sql::has_text("text", &values);
        let sql = format!(
            "SELECT text, step, sum(spent) FROM {rows} WHERE {is_ranked} GROUP BY text, step"
        );
        for (value, start, spent) in store.server().all::<(String, Seconds, Nanos)>(&sql).await? {
            times.entry(value).and_modify(|times| times[steps.of(start)] += spent);
        }
        series.extend(values.into_iter().map(|value| TimelineSeries {
            nanoseconds: times.remove(&value).unwrap_or_default(),
            value,
        }));
    }
    Ok(TimelineResponse {
        start: Some(wall(steps.start * SECOND).into()),
        step: Duration::from_secs(steps.length).try_into().ok(),
        covered_nanoseconds,
        nanoseconds,
        series,
        gaps: coverage.gaps(),
        profile_type: encode_type(scope.profile_type),
        lost_samples,
        lost_switches: coverage.lost(scope.profile_type).known_switches(),
    })
}

struct Steps {
    start: Seconds,
    length: Seconds,
    count: usize,
}

impl Steps {
    fn new(scope: &Scope, coverage: &Coverage, wanted: Duration) -> Self {
        let last = scope.end.saturating_sub(1) / SECOND;
        let first =
            scope.start.or(coverage.extent().map(|it| it.start)).map_or(last, |it| it / SECOND);
        let (unit, last) = (coverage.resolution(), last.max(first));
        let wanted = wanted.as_secs().saturating_add((wanted.subsec_nanos() > 0).into());
        let shortest = wanted.clamp(SLICE, u32::MAX.into()).max((last - first) / MAX_STEPS);
        let mut length = shortest.next_multiple_of(unit);
        while last / length - first / length >= MAX_STEPS {
            length += unit;
        }
        let count = usize::try_from(last / length - first / length + 1).unwrap_or(1);
        Self { start: time::floor(first, length), length, count }
    }

    fn of(&self, time: Seconds) -> usize {
        let step = time.saturating_sub(self.start) / self.length;
        usize::try_from(step).unwrap_or(usize::MAX).min(self.count - 1)
    }
}
