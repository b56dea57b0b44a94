//! Time by label and over time. Neither needs the frames of a stack.

use profd_query::{LabelKey, Ranking, StepTotals};

use super::{scope::Scope, slices::Slices};
use crate::{
    store::{Error, Result, Store, Table, sql},
    time::{Nanos, SECOND, Seconds, signed},
};

/// The totals that match, to go after `FROM`.
fn totals_of(store: &Store, scope: &Scope) -> String {
    format!("{} WHERE {}", store.name(Table::Totals), scope.samples(store, None))
}

/// Rows of `step`, `text` and `spent` from `rows`, to go after `FROM`. `text` is an expression on `series`.
fn by_text(store: &Store, scope: &Scope, rows: &str, step: &str, text: &str) -> String {
    format!(
        "(SELECT {step} AS step, series AS id, sum(nanoseconds) AS spent FROM {rows}
        GROUP BY step, id) AS used
        ALL INNER JOIN (SELECT DISTINCT id, {text} AS text FROM {}) AS named USING id",
        scope.series(store)
    )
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
    slices: &Slices,
) -> Result<Vec<(Seconds, Nanos)>> {
    let times: Vec<_> = if scope.takes_every_series() {
        slices.sums.iter().map(|slice| (slice.slice, slice.nanoseconds)).collect()
    } else {
        sum_by_slice(store, &totals_of(store, scope)).await?
    };
    countable(times.iter().map(|&(_, time)| time)).map(|_| times)
}

async fn sum_by_slice(store: &Store, rows: &str) -> Result<Vec<(Seconds, Nanos)>> {
    store.server().all(&format!("SELECT slice, sum(nanoseconds) FROM {rows} GROUP BY slice")).await
}

pub(super) async fn by_label(
    store: &Store,
    scope: &Scope,
    slices: &Slices,
    key: &LabelKey,
    ranking: &mut Ranking,
) -> Result<u64> {
    let text = match key {
        LabelKey::Names => "arrayJoin(names)".to_owned(),
        LabelKey::ValueOf(label) => sql::label(label),
    };
    // ClickHouse 18 cannot group by a constant, and so gets a 0 that looks like none.
    let rows = by_text(store, scope, &totals_of(store, scope), "intDiv(slice, slice + 1)", &text);
    let add = |(text, time): (String, Nanos)| Ok(ranking.add(&text, time)?);
    store.server().each(&format!("SELECT text, sum(spent) FROM {rows} GROUP BY text"), add).await?;
    Ok(by_slice(store, scope, slices).await?.iter().map(|(_, time)| time).sum())
}

pub(super) async fn by_step(
    store: &Store,
    scope: &Scope,
    slices: &Slices,
    totals: &mut StepTotals,
) -> Result<()> {
    let times = by_slice(store, scope, slices).await?;
    add_steps(store, scope, &totals_of(store, scope), times, totals).await
}

/// Likewise for the samples that have one of these stacks.
pub(super) async fn by_step_of_stacks(
    store: &Store,
    scope: &Scope,
    stacks: &[u64],
    totals: &mut StepTotals,
) -> Result<()> {
    let (samples, is_among) =
        (store.name(Table::Samples), sql::has_number("stack", stacks.iter().copied()));
    let rows = format!("{samples} WHERE {} AND {is_among}", scope.samples(store, None));
    add_steps(store, scope, &rows, sum_by_slice(store, &rows).await?, totals).await
}

/// `times` are the sums of `rows`.
async fn add_steps(
    store: &Store,
    scope: &Scope,
    rows: &str,
    times: Vec<(Seconds, Nanos)>,
    totals: &mut StepTotals,
) -> Result<()> {
    let steps = totals.steps;
    for (slice, time) in times {
        totals.add(steps.of(signed(slice * SECOND)), time);
    }
    let Some(label) = &totals.group_by else { return Ok(()) };
    let step = format!("intDiv(slice, {0}) * {0}", steps.length.unsigned_abs() / SECOND);
    let rows = by_text(store, scope, rows, &step, &sql::label(label));
    let is_wanted = sql::has_text("text", &totals.wanted().map(str::to_owned).collect::<Vec<_>>());
    let sql =
        format!("SELECT text, step, sum(spent) FROM {rows} WHERE {is_wanted} GROUP BY text, step");
    for (value, start, time) in store.server().all::<(String, Seconds, Nanos)>(&sql).await? {
        if let Some(series) = totals.series_of(&value) {
            totals.add_to_series(series, steps.of(signed(start * SECOND)), time);
        }
    }
    Ok(())
}
