//! Time by label and over time. Neither needs a stack.

use profd_query::{LabelKey, Ranking, StepTotals};

use super::{scope::Scope, slices::Slices};
use crate::{
    store::{Error, Result, Store, Table, sql},
    time::{Nanos, SECOND, Seconds, signed},
};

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
        let (totals, condition) = (store.name(Table::Totals), scope.samples(store, None));
        let sql = format!(
            "SELECT slice, sum(nanoseconds) FROM {totals} WHERE {condition} GROUP BY slice"
        );
        store.server().all(&sql).await?
    };
    countable(times.iter().map(|&(_, time)| time)).map(|_| times)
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
    let rows = by_text(store, scope, "intDiv(slice, slice + 1)", &text);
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
    let steps = totals.steps;
    for (slice, time) in by_slice(store, scope, slices).await? {
        totals.add(steps.of(signed(slice * SECOND)), time);
    }
    let Some(label) = &totals.group_by else { return Ok(()) };
    let step = format!("intDiv(slice, {0}) * {0}", steps.length.unsigned_abs() / SECOND);
    let rows = by_text(store, scope, &step, &sql::label(label));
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
