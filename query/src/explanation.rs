//! Which function made a change, and which deploy lies beside it.

use std::collections::BTreeMap;

use profd_profile::{Key, TableOptions, View};

use crate::{
    change::{Change, ChangeKind},
    error::Result,
    event::{Event, EventKind},
    request::Query,
    source::ProfileSource,
    time::{Nanos, SECOND},
};

/// A spike is compared with at least this much of the time before it.
const BASELINE: Nanos = 60 * SECOND;
/// A new build lies beside a change if it first ran at most this long before.
const BESIDE: Nanos = 300 * SECOND;
const MOST_FUNCTIONS: usize = 200;

/// Fills in a change's function and deploy.
pub async fn explain(
    source: &impl ProfileSource,
    query: &Query,
    events: &[Event],
    change: &mut Change,
) -> Result<()> {
    let (start, length) = (change.time.start, change.time.end - change.time.start);
    change.deploy = deploy_beside(change, events).cloned();

    let mut query = query.narrowed("comm", vec![change.process.clone()])?;
    if !change.host.is_empty() {
        query = query.narrowed("host", vec![change.host.clone()])?;
    }
    let before = if change.kind == ChangeKind::Spike { length.max(BASELINE) } else { length };
    let options = TableOptions {
        keys: vec![Key::Function],
        limit: Some(MOST_FUNCTIONS),
        self_only: true,
        ..TableOptions::default()
    };
    let (mut growth, direction) =
        (BTreeMap::<_, f64>::new(), (change.after - change.before).signum());
    for (time, sign) in [(change.time.clone(), direction), (start - before..start, -direction)] {
        let table = source.table(&query.during(&time), &View::default(), &options).await?;
        let seconds = table.summary.coverage.covered.as_secs_f64().max(1e-3);
        for row in table.content.rows {
            *growth.entry(row.cells.concat()).or_default() += sign * row.own.value as f64 / seconds;
        }
    }
    change.function = growth
        .into_iter()
        .max_by(|one, other| one.1.total_cmp(&other.1))
        .map(|it| it.0)
        .unwrap_or_default();
    Ok(())
}

fn deploy_beside<'a>(change: &Change, events: &'a [Event]) -> Option<&'a Event> {
    let (start, length) = (change.time.start, change.time.end - change.time.start);
    // A step's range is that of its new level, and its start is known to a third of that at worst.
    let later = if change.kind == ChangeKind::Spike { length } else { length / 3 };
    let is_beside = |it: &&Event| {
        matches!(it.kind, EventKind::NewBuild { .. })
            && (start - BESIDE..start + later.min(BESIDE)).contains(&it.time.start)
    };
    let distance = |it: &&Event| (it.process != change.process, it.time.start.abs_diff(start));
    events.iter().filter(is_beside).min_by_key(distance)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deploy_that_follows_a_step_is_not_beside_it() {
        let step = Change::new(ChangeKind::Step, 600 * SECOND..660 * SECOND, [0.1, 0.5], "web");
        for (second, is_beside) in [(200, false), (590, true), (601, true), (630, false)] {
            let [exe, build_id, previous_build_id] = <[String; 3]>::default();
            let kind = EventKind::NewBuild { exe, build_id, previous_build_id };
            let time = second * SECOND..second * SECOND;
            let events = [Event { time, process: "web".to_owned(), kind }];
            assert_eq!(deploy_beside(&step, &events).is_some(), is_beside, "{second}");
        }
    }
}
