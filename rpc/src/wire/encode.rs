//! To messages.

use std::time::Duration;

use profd_profile::{
    Encoding, FlameGraphOptions, Frames, Key, Matcher, Naming, Node, Operator, Order, Overview,
    Pattern, ProfileType, Role, Row, StackFilter, TableOptions, View, Weight,
};
use profd_proto::v1::{self, flame_graph_frame, matcher, table_key::Kind, watch_request::Start};
use profd_query::{
    Answer, Change, ChangeKind, Coverage, Error, HostFailure, HostGaps, LabelFilter, LabelKey,
    Labels, LabelsOptions, MissingFrames, Query, RecordPlan, Summary, Timeline, TimelineOptions,
    WatchPlan, WatchStart,
    time::{self, Interval, Nanos},
};
use tonic::{Code, Status};

use super::{CODES, type_number};

/// These leave room under the 4 MiB that clients accept.
const MAX_HOST_BYTES: usize = 3 << 20;
const MAX_FAILED_HOSTS: usize = 1000;

pub fn status(Error { kind, message }: Error) -> Status {
    let code = CODES.iter().find(|(known, _)| *known == kind).map_or(Code::Internal, |it| it.1);
    Status::new(code, message)
}

pub fn timestamp(time: Nanos) -> prost_types::Timestamp {
    time::wall(time).into()
}

pub fn duration(duration: Duration) -> Option<prost_types::Duration> {
    duration.try_into().ok()
}

pub fn interval(interval: &Interval) -> v1::TimeRange {
    v1::TimeRange { start: Some(timestamp(interval.start)), end: Some(timestamp(interval.end)) }
}

fn intervals(all: &[Interval]) -> Vec<v1::TimeRange> {
    all.iter().map(interval).collect()
}

pub fn profile_type(profile_type: ProfileType) -> i32 {
    type_number(profile_type)
}

pub fn encoding(encoding: Encoding) -> i32 {
    i32::from(match encoding {
        Encoding::Pprof => v1::Encoding::Pprof,
        Encoding::Packed => v1::Encoding::Packed,
    })
}

fn count(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

fn matcher(matcher: &Matcher) -> v1::Matcher {
    let operator = match matcher.operator() {
        Operator::Equal => matcher::Operator::Equal,
        Operator::NotEqual => matcher::Operator::NotEqual,
        Operator::Regex => matcher::Operator::Regex,
        Operator::NotRegex => matcher::Operator::NotRegex,
    };
    let (label, values) = (matcher.label().to_owned(), matcher.values().to_vec());
    v1::Matcher { label, operator: operator.into(), values }
}

fn label_filter(filter: &LabelFilter) -> v1::LabelFilter {
    let (LabelFilter::Only(names) | LabelFilter::Except(names)) = filter;
    v1::LabelFilter { names: names.clone(), exclude: matches!(filter, LabelFilter::Except(_)) }
}

/// It has the fields that every request for a range has.
pub fn coverage_request(Query { range, criteria, .. }: &Query) -> v1::CoverageRequest {
    v1::CoverageRequest {
        range: Some(v1::TimeRange {
            start: range.start.map(timestamp),
            end: range.end.map(timestamp),
        }),
        matchers: criteria.selector.matchers().iter().map(matcher).collect(),
        profile_type: type_number(criteria.profile_type),
    }
}

pub fn query_request(query: &Query, labels: &LabelFilter, wanted: Encoding) -> v1::QueryRequest {
    let v1::CoverageRequest { range, matchers, profile_type } = coverage_request(query);
    let (labels, encoding) = (Some(label_filter(labels)), encoding(wanted));
    v1::QueryRequest {
        range,
        matchers,
        labels,
        profile_type,
        encoding,
        sample_times: query.with_times,
    }
}

fn patterns(patterns: &[Pattern]) -> Vec<String> {
    patterns.iter().map(Pattern::to_string).collect()
}

fn stack_filter(StackFilter { focus, ignore }: &StackFilter) -> v1::StackFilter {
    v1::StackFilter { focus: patterns(focus), ignore: patterns(ignore) }
}

fn view(view: &View) -> v1::View {
    v1::View {
        stacks: Some(stack_filter(&view.stacks)),
        all_frames: view.frames == Frames::All,
        exclude: patterns(&view.exclude),
        hide_kernel: view.hide_kernel,
        lines: view.naming == Naming::Lines,
    }
}

pub fn table_request(query: &Query, shown: &View, options: &TableOptions) -> v1::TableRequest {
    let v1::CoverageRequest { range, matchers, profile_type } = coverage_request(query);
    let key = |key: &Key| {
        let (kind, label) = match key {
            Key::Binary => (Kind::Binary, ""),
            Key::Function => (Kind::Function, ""),
            Key::Line => (Kind::Line, ""),
            Key::Label(label) => (Kind::Label, &**label),
        };
        v1::TableKey { kind: kind.into(), label: label.to_owned() }
    };
    v1::TableRequest {
        range,
        matchers,
        profile_type,
        keys: options.keys.iter().map(key).collect(),
        order_by_total: options.order == Order::TotalFirst,
        self_only: options.self_only,
        limit: options.limit.map_or(0, count),
        view: Some(view(shown)),
    }
}

pub fn flame_graph_request(
    query: &Query,
    shown: &View,
    options: &FlameGraphOptions,
) -> v1::FlameGraphRequest {
    let v1::CoverageRequest { range, matchers, profile_type } = coverage_request(query);
    let FlameGraphOptions { group_by, min_share, max_frames } = options.clone();
    let (max_frames, view) = (count(max_frames), Some(view(shown)));
    v1::FlameGraphRequest { range, matchers, profile_type, group_by, min_share, max_frames, view }
}

pub fn labels_request(query: &Query, options: &LabelsOptions) -> v1::ListLabelsRequest {
    let v1::CoverageRequest { range, matchers, profile_type } = coverage_request(query);
    let label =
        if let LabelKey::ValueOf(label) = &options.key { label.clone() } else { <_>::default() };
    v1::ListLabelsRequest { range, matchers, label, limit: count(options.limit), profile_type }
}

pub fn timeline_request(query: &Query, options: &TimelineOptions) -> v1::TimelineRequest {
    let v1::CoverageRequest { range, matchers, profile_type } = coverage_request(query);
    let (step, group_by) = (duration(options.step), options.group_by.clone().unwrap_or_default());
    v1::TimelineRequest {
        range,
        matchers,
        step,
        group_by,
        limit: count(options.limit),
        profile_type,
        stacks: Some(stack_filter(&options.stacks)),
        max_steps: count(options.max_steps),
    }
}

pub fn record_request(plan: &RecordPlan, wanted: Encoding) -> v1::RecordRequest {
    v1::RecordRequest {
        duration: plan.duration.and_then(duration),
        frequency: plan.frequency.unwrap_or(0),
        matchers: plan.criteria.selector.matchers().iter().map(matcher).collect(),
        tree: plan.tree.map(|it| v1::ProcessTree { pid: it.pid, pid_namespace: it.pid_namespace }),
        interval: plan.interval.and_then(duration),
        labels: Some(label_filter(&plan.labels)),
        profile_type: type_number(plan.criteria.profile_type),
        encoding: encoding(wanted),
        sample_times: plan.with_times,
        app_labels: plan.app_labels.clone(),
    }
}

pub fn changes(Answer { content, summary: its }: Answer<Vec<Change>>) -> v1::ChangesResponse {
    let change = |Change { kind, time, before, after, process, .. }| {
        let kind = match kind {
            ChangeKind::Spike => v1::change::Kind::Spike,
            ChangeKind::Step => v1::change::Kind::Step,
        };
        v1::Change { kind: kind.into(), range: Some(interval(&time)), before, after, comm: process }
    };
    v1::ChangesResponse {
        changes: content.into_iter().map(change).collect(),
        summary: Some(summary(&its)),
    }
}

pub fn watch_request(plan: &WatchPlan, wanted: Encoding) -> v1::WatchRequest {
    v1::WatchRequest {
        start: match &plan.start {
            WatchStart::Now => None,
            WatchStart::Since(time) => Some(Start::Since(timestamp(*time))),
            WatchStart::Cursor(cursor) => Some(Start::Cursor(cursor.clone())),
        },
        matchers: plan.criteria.selector.matchers().iter().map(matcher).collect(),
        labels: Some(label_filter(&plan.labels)),
        profile_type: type_number(plan.criteria.profile_type),
        encoding: encoding(wanted),
        all_types: plan.criteria.profile_type == ProfileType::STORED,
    }
}

pub fn summary(summary: &Summary) -> v1::ProfileSummary {
    let coverage = &summary.coverage;
    let failure =
        |it: &HostFailure| v1::HostFailure { host: it.host.clone(), reason: it.reason.clone() };
    let gaps = |it: &HostGaps| v1::HostGaps { host: it.host.clone(), gaps: intervals(&it.gaps) };
    let missing = |MissingFrames { runtime, reason, programs, hosts }| v1::MissingFrames {
        runtime,
        reason,
        programs,
        hosts,
    };
    v1::ProfileSummary {
        range: coverage.range.as_ref().map(interval),
        covered: duration(coverage.covered),
        exact: coverage.is_exact,
        samples: summary.samples,
        truncated_samples: summary.truncated_samples,
        lost_samples: coverage.lost.total(),
        lost_switches: coverage.lost.known_switches(),
        pending_binaries: summary.pending_binaries.clone(),
        gaps: intervals(&coverage.gaps),
        resolution: coverage.resolution.and_then(duration),
        hosts: coverage.hosts,
        failed_hosts: coverage.failed_hosts.iter().take(MAX_FAILED_HOSTS).map(failure).collect(),
        host_gaps: coverage.host_gaps.iter().map(gaps).collect(),
        profile_type: type_number(summary.profile_type),
        parts: match summary.profile_type {
            ProfileType::Several(parts) => {
                parts.iter().map(ProfileType::Only).map(type_number).collect()
            }
            _ => Vec::new(),
        },
        missing_frames: summary.missing_frames.iter().cloned().map(missing).collect(),
    }
}

pub fn overview(overview: &Overview, of: &Summary, omitted: usize) -> v1::Overview {
    let [_, blocked, runnable] = overview.by_state;
    v1::Overview {
        summary: Some(summary(of)),
        value: overview.total.value,
        blocked,
        runnable,
        labels: overview.labels.iter().cloned().collect(),
        omitted: omitted as u64,
        throttled: overview.throttled,
        unnamed: overview
            .unnamed
            .iter()
            .cloned()
            .map(|(path, value)| v1::UnnamedBinary { path, value })
            .collect(),
    }
}

fn weight(Weight { count, value }: Weight) -> v1::Weight {
    v1::Weight { count, value }
}

pub fn row(Row { cells, own, total, longest_wait }: Row) -> v1::TableRow {
    v1::TableRow { cells, self_: Some(weight(own)), total: Some(weight(total)), longest_wait }
}

/// `None` for the root.
pub fn frame(node: Node<'_>) -> Option<v1::FlameGraphFrame> {
    let role = match node.role() {
        Role::Application => flame_graph_frame::Role::Application,
        Role::Library => flame_graph_frame::Role::Library,
        Role::Runtime => flame_graph_frame::Role::Runtime,
        Role::Kernel => flame_graph_frame::Role::Kernel,
        Role::Marker => flame_graph_frame::Role::Marker,
    };
    Some(v1::FlameGraphFrame {
        parent: node.parent()?.position,
        name: node.name().to_owned(),
        role: role.into(),
        total: Some(weight(node.weight())),
    })
}

pub fn coverage(coverage: Coverage) -> v1::CoverageResponse {
    let mut room = MAX_HOST_BYTES;
    let host = |(host, covered): (String, Duration)| {
        room = room.checked_sub(host.len() + 24)?;
        Some(v1::HostCoverage { host, covered: duration(covered) })
    };
    v1::CoverageResponse {
        range: coverage.range.as_ref().map(interval),
        covered: duration(coverage.covered),
        gaps: intervals(&coverage.gaps),
        resolution: coverage.resolution.and_then(duration),
        lost_samples: coverage.lost.total(),
        lost_switches: coverage.lost.known_switches(),
        hosts: coverage.hosts,
        exact: coverage.is_exact,
        by_host: coverage.by_host.into_iter().map_while(host).collect(),
    }
}

pub fn labels(labels: Labels, of: ProfileType) -> v1::ListLabelsResponse {
    let entry = |(text, nanoseconds)| v1::LabelEntry { text, nanoseconds };
    v1::ListLabelsResponse {
        entries: labels.entries.into_iter().map(entry).collect(),
        omitted: labels.omitted,
        nanoseconds: labels.total,
        profile_type: type_number(of),
    }
}

pub fn timeline(timeline: Timeline, of: ProfileType) -> v1::TimelineResponse {
    let series = |(value, nanoseconds)| v1::TimelineSeries { value, nanoseconds };
    v1::TimelineResponse {
        start: Some(timestamp(timeline.steps.start)),
        step: duration(time::duration(timeline.steps.length)),
        covered_nanoseconds: timeline.covered,
        nanoseconds: timeline.values,
        series: timeline.series.into_iter().map(series).collect(),
        gaps: intervals(&timeline.gaps),
        profile_type: type_number(of),
        lost_samples: timeline.lost_samples,
        lost_switches: timeline.lost.known_switches(),
    }
}
