//! Answers as JSON. Times are milliseconds since the Unix epoch.

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use profd_profile::{CallTree, Change, Diff, Node, Overview, ProfileType, Role, Table};
use profd_query::{
    Coverage, Event, EventKind, HostFailure, HostGaps, PAGE_FAULT, Summary, Timeline,
    time::{Interval, MILLISECOND},
};
use serde_json::{Value, json};

pub(crate) fn response(value: &Value) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], value.to_string()).into_response()
}

/// Rounded outwards.
pub(crate) fn interval(time: &Interval) -> Value {
    json!([time.start / MILLISECOND, time.end.saturating_add(MILLISECOND - 1) / MILLISECOND])
}

fn absences(gaps: &[Interval], of_hosts: &[HostGaps], failed: &[HostFailure], lost: u64) -> Value {
    json!({
        "gaps": gaps.iter().map(interval).collect::<Value>(),
        "hosts_with_gaps": of_hosts.iter().map(|it| &*it.host).collect::<Value>(),
        "failed_hosts": failed.iter().map(|it| json!({ "host": it.host, "reason": it.reason })).collect::<Value>(),
        "lost_samples": lost,
    })
}

pub(crate) fn coverage(it: &Coverage) -> Value {
    let mut all = absences(&it.gaps, &it.host_gaps, &it.failed_hosts, it.lost.total());
    all["range"] = json!(it.range.as_ref().map(interval));
    all["exact"] = it.is_exact.into();
    all
}

pub(crate) fn summary(summary: &Summary, overview: &Overview) -> Value {
    let (mut all, (measure, unit)) =
        (coverage(&summary.coverage), overview.measure.name_and_unit());
    let missing = summary
        .missing_frames
        .iter()
        .map(|it| json!({ "runtime": it.runtime, "reason": it.reason, "programs": it.programs }));
    let unnamed =
        overview.unnamed.iter().map(|(path, value)| json!({ "binary": path, "value": value }));
    for (key, value) in [
        ("measure", json!(measure)),
        ("unit", json!(unit)),
        ("samples", json!(overview.total.count)),
        ("value", json!(overview.total.value)),
        ("seconds", json!(overview.duration.as_secs_f64())),
        ("truncated_samples", json!(overview.truncated)),
        ("pending_binaries", json!(summary.pending_binaries)),
        ("missing_frames", missing.collect()),
        ("unnamed", unnamed.collect()),
    ] {
        all[key] = value;
    }
    all
}

pub(crate) fn timeline(it: &Timeline, profile_type: ProfileType) -> Value {
    let mut all = absences(&it.gaps, &it.host_gaps, &it.failed_hosts, it.lost.total());
    all["start"] = (it.steps.start as f64 / 1e6).into();
    all["step"] = (it.steps.length as f64 / 1e6).into();
    all["scale"] = profile_type.load(1.0, 1.0).into();
    all["covered"] = json!(it.covered);
    all["values"] = json!(it.values);
    all["lost"] = json!(it.lost_samples);
    all["series"] =
        it.series.iter().map(|(name, values)| json!({ "name": name, "values": values })).collect();
    all
}

pub(crate) fn role(role: Role) -> u8 {
    match role {
        Role::Application => 0,
        Role::Library => 1,
        Role::Runtime => 2,
        Role::Kernel => 3,
        Role::Marker => 4,
    }
}

/// In columns, with `value` as the width of each frame.
pub(crate) fn tree<W: Copy>(
    tree: &CallTree<W>,
    omitted: usize,
    value: impl Fn(W) -> Value,
) -> Value {
    let mut names = IndexSet::<_, RandomState>::default();
    let name: Value = tree.nodes().map(|it| names.insert_full(it.name()).0).collect();
    json!({
        "names": names.into_iter().collect::<Value>(),
        "name": name,
        "parent": tree.nodes().map(|it| it.parent().map_or(0, |parent| parent.position)).collect::<Value>(),
        "role": tree.nodes().map(|it| role(it.role())).collect::<Value>(),
        "value": tree.nodes().map(Node::weight).map(value).collect::<Value>(),
        "omitted": omitted,
    })
}

/// As loads. Time is that already.
fn change(diff: &Diff, it: Change) -> Value {
    let scale = diff.profile_type().filter(|it| !it.is_time()).map_or(1.0, |it| it.load(1.0, 1e9));
    json!([scale * it.before, scale * it.after, it.is_beyond_noise])
}

pub(crate) fn diff_tree(diff: &Diff) -> Value {
    let (changes, omitted) = diff.call_tree();
    let mut all = tree(&changes, omitted, |it| (it.before + it.after).into());
    all["change"] = changes.nodes().map(|it| change(diff, it.weight())).collect();
    all
}

pub(crate) fn table(table: &Table) -> Value {
    let row = |it: &profd_profile::Row| json!({ "cells": it.cells, "self": it.own.value, "total": it.total.value, "longest_wait": it.longest_wait });
    json!({ "rows": table.rows.iter().map(row).collect::<Value>(), "omitted": table.omitted })
}

pub(crate) fn diff_table(diff: &Diff, by_total: bool, limit: usize) -> Value {
    let mut rows: Vec<_> = diff
        .functions(&[])
        .into_iter()
        .map(|it| (it.name, if by_total { it.total } else { it.own }))
        .collect();
    rows.retain(|(_, it)| it.before + it.after > 0.0);
    rows.sort_by(|(_, one), (_, other)| {
        other
            .is_beyond_noise
            .cmp(&one.is_beyond_noise)
            .then(other.delta().abs().total_cmp(&one.delta().abs()))
    });
    let omitted = rows.len().saturating_sub(limit);
    let row = |(name, it)| json!({ "cells": [name], "change": change(diff, it) });
    json!({ "rows": rows.into_iter().take(limit).map(row).collect::<Value>(), "omitted": omitted })
}

pub(crate) fn event(it: &Event) -> Value {
    let mut event =
        json!({ "range": interval(&it.time), "kind": it.kind.name(), "text": it.kind.to_string() });
    if let EventKind::OomKill { host, pid, has_growth, .. } = &it.kind {
        event["victim"] = json!({ "host": host, "pid": pid, "growth": interval(&it.before()), "focus": (!has_growth).then_some(PAGE_FAULT) });
    }
    event
}

pub(crate) fn load_change(it: &profd_query::Change) -> Value {
    json!({
        "kind": it.kind.name(),
        "range": interval(&it.time),
        "before": it.before,
        "after": it.after,
        "host": it.host,
        "comm": it.process,
        "function": it.function,
        "deploy": it.deploy.as_ref().map(event),
    })
}
