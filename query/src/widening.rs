//! Widens a range to whole windows, where those lack their samples' times.
//!
//! A source takes such windows if they end in a range, so it leaves out the one in which the range ends.
//! How long that one is depends on its age and its host, so the source is asked first.

use profd_profile::Criteria;

use crate::{
    coverage::Coverage,
    error::Result,
    request::{Query, TimeRange},
    source::ProfileSource,
    time::{self, COMPACTED_WINDOW, Nanos},
};

fn ceil(time: Nanos, step: Nanos) -> Nanos {
    time.saturating_add((step - time % step) % step)
}

/// That of the window at `time`. Nobody is asked if windows of all lengths round it alike.
pub async fn coverage_at(
    source: &impl ProfileSource,
    time: Nanos,
    criteria: &Criteria,
) -> Result<Coverage> {
    let end = ceil(time, COMPACTED_WINDOW);
    if time == end || time >= time::now() {
        return Ok(Coverage::default());
    }
    // Only these choose among a collector's windows.
    let hosts = criteria.selector.matchers().iter().filter(|matcher| matcher.label() == "host");
    let criteria = Criteria { selector: hosts.cloned().collect(), ..Criteria::default() };
    source.coverage(&Query { criteria, ..Query::default() }.during(&(time..end))).await
}

/// With the whole window in which its range ends.
pub async fn widened(source: &impl ProfileSource, query: Query) -> Result<Query> {
    let Some(end) = query.range.past_end() else { return Ok(query) };
    let found = coverage_at(source, end, &query.criteria).await?;
    let cuts_one = !found.is_exact && found.range.is_some_and(|it| it.start < end);
    let length = found.resolution.filter(|_| cuts_one).map_or(1, time::nanos).max(1);
    Ok(Query { range: TimeRange { end: Some(ceil(end, length)), ..query.range }, ..query })
}
