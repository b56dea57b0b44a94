//! From messages, which are held to their limits here.

use std::time::{Duration, SystemTime};

use profd_profile::{
    CallTree, Criteria, Encoding, FlameGraph, FlameGraphOptions, Frames, Key, Matcher, Measure,
    Naming, Operator, Order, Overview, Pattern, ProfileType, Role, Row, StackFilter, Table,
    TableOptions, View, Weight,
};
use profd_proto::v1::{self, flame_graph_frame, matcher, table_key::Kind, watch_request::Start};
use profd_query::{
    Answer, Change, ChangeKind, Coverage, Error, ErrorKind, HostFailure, HostGaps, LabelFilter,
    LabelKey, Labels, LabelsOptions, Losses, MAX_LABEL_ENTRIES, MAX_SERIES, MissingFrames,
    ProcessTree, Query, RecordPlan, Result, Steps, Summary, TimeRange, Timeline, TimelineOptions,
    WatchPlan, WatchStart,
    time::{self, Interval, Nanos},
};
use tonic::Code;

use super::{CODES, type_number};

/// For matchers, for a table's keys, for patterns, and for labels to group by.
const MAX_TERMS: usize = 64;
const MAX_ROWS: usize = 1_000_000;
const LEAST_SHARE: f64 = 1e-5;
const SHORTEST_DURATION: Duration = Duration::from_millis(1);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

pub fn error_kind(code: Code) -> ErrorKind {
    CODES.iter().find(|(_, known)| *known == code).map_or(ErrorKind::Internal, |it| it.0)
}

fn invalid(message: impl std::fmt::Display) -> Error {
    ErrorKind::Invalid.because(message.to_string())
}

fn at_most<T>(terms: Vec<T>, name: &str) -> Result<Vec<T>> {
    let too_many = || invalid(format!("at most {MAX_TERMS} {name} are allowed"));
    Some(terms).filter(|terms| terms.len() <= MAX_TERMS).ok_or_else(too_many)
}

/// 0 means the most.
fn limit(given: u32, most: usize) -> usize {
    if given == 0 { most } else { most.min(given as usize) }
}

fn timestamp(given: prost_types::Timestamp) -> Result<Nanos> {
    SystemTime::try_from(given).map(time::since_epoch).map_err(invalid)
}

/// `None` if it is missing or negative.
pub fn duration(given: Option<prost_types::Duration>) -> Option<Duration> {
    given?.try_into().ok()
}

fn at_least(
    least: Duration,
    field: &str,
    given: Option<prost_types::Duration>,
) -> Result<Option<Duration>> {
    let too_short = || invalid(format!("the {field} must be at least {least:?}"));
    given.map(|_| duration(given).filter(|&it| it >= least).ok_or_else(too_short)).transpose()
}

/// `None` unless it has both ends.
pub fn interval(range: &v1::TimeRange) -> Option<Interval> {
    Some(timestamp(range.start?).ok()?..timestamp(range.end?).ok()?)
}

fn intervals(all: &[v1::TimeRange]) -> Vec<Interval> {
    all.iter().filter_map(interval).collect()
}

pub fn profile_type(given: i32) -> Result<ProfileType> {
    let known = ProfileType::all().find(|&it| type_number(it) == given);
    (known.or((given == 0).then_some(ProfileType::CPU)))
        .ok_or_else(|| invalid(format!("there is no profile type {given}")))
}

pub fn encoding(given: i32) -> Result<Encoding> {
    match v1::Encoding::try_from(given) {
        Ok(v1::Encoding::Unspecified | v1::Encoding::Pprof) => Ok(Encoding::Pprof),
        Ok(v1::Encoding::Packed) => Ok(Encoding::Packed),
        Err(_) => Err(invalid(format!("there is no encoding {given}"))),
    }
}

fn criteria(of_type: i32, matchers: Vec<v1::Matcher>) -> Result<Criteria> {
    let matcher = |v1::Matcher { label, operator, values }| {
        let operator = match matcher::Operator::try_from(operator) {
            Ok(matcher::Operator::Unspecified | matcher::Operator::Equal) => Operator::Equal,
            Ok(matcher::Operator::NotEqual) => Operator::NotEqual,
            Ok(matcher::Operator::Regex) => Operator::Regex,
            Ok(matcher::Operator::NotRegex) => Operator::NotRegex,
            Err(_) => return Err(invalid(format!("there is no operator {operator}"))),
        };
        Matcher::new(&label, operator, values).map_err(invalid)
    };
    let selector =
        at_most(matchers, "matchers")?.into_iter().map(matcher).collect::<Result<_>>()?;
    Ok(Criteria { profile_type: profile_type(of_type)?, selector })
}

pub fn label_filter(given: Option<v1::LabelFilter>) -> LabelFilter {
    match given {
        Some(v1::LabelFilter { names, exclude: false }) => LabelFilter::Only(names),
        given => LabelFilter::Except(given.unwrap_or_default().names),
    }
}

pub fn query(
    range: Option<v1::TimeRange>,
    of_type: i32,
    matchers: Vec<v1::Matcher>,
) -> Result<Query> {
    let v1::TimeRange { start, end } = range.unwrap_or_default();
    let wall = |time: Option<_>| time.map(SystemTime::try_from).transpose().map_err(invalid);
    let (start, end) = (wall(start)?, wall(end)?);
    if start.zip(end).is_some_and(|(start, end)| end <= start) {
        return Err(invalid("the range must end after it starts"));
    }
    let range = TimeRange::new(start.map(time::since_epoch), end.map(time::since_epoch));
    Ok(Query { range, criteria: criteria(of_type, matchers)?, with_times: false })
}

fn patterns(given: Vec<String>) -> Result<Vec<Pattern>> {
    at_most(given, "patterns")?.iter().map(|it| it.parse().map_err(invalid)).collect()
}

fn stack_filter(given: Option<v1::StackFilter>) -> Result<StackFilter> {
    let v1::StackFilter { focus, ignore } = given.unwrap_or_default();
    Ok(StackFilter { focus: patterns(focus)?, ignore: patterns(ignore)? })
}

fn view(given: Option<v1::View>) -> Result<View> {
    let v1::View { stacks, all_frames, exclude, hide_kernel, lines } = given.unwrap_or_default();
    Ok(View {
        stacks: stack_filter(stacks)?,
        frames: if all_frames { Frames::All } else { Frames::App },
        exclude: patterns(exclude)?,
        hide_kernel,
        naming: if lines { Naming::Lines } else { Naming::Functions },
    })
}

pub fn table_request(request: v1::TableRequest) -> Result<(Query, View, TableOptions)> {
    let key = |v1::TableKey { kind, label }| match Kind::try_from(kind) {
        Ok(Kind::Unspecified | Kind::Label) if label.is_empty() => {
            Err(invalid("a key of the kind LABEL needs a label"))
        }
        Ok(Kind::Unspecified | Kind::Label) => Ok(Key::Label(label)),
        Ok(_) if !label.is_empty() => Err(invalid("only a key of the kind LABEL takes a label")),
        Ok(Kind::Binary) => Ok(Key::Binary),
        Ok(Kind::Function) => Ok(Key::Function),
        Ok(Kind::Line) => Ok(Key::Line),
        Err(_) => Err(invalid(format!("there is no kind of key {kind}"))),
    };
    let keys: Vec<_> =
        at_most(request.keys, "keys")?.into_iter().map(key).collect::<Result<_>>()?;
    let options = TableOptions {
        keys: if keys.is_empty() { Key::functions_by(&[]) } else { keys },
        order: if request.order_by_total { Order::TotalFirst } else { Order::SelfFirst },
        limit: Some(limit(request.limit, MAX_ROWS)),
        self_only: request.self_only,
    };
    Ok((
        query(request.range, request.profile_type, request.matchers)?,
        view(request.view)?,
        options,
    ))
}

pub fn flame_graph_request(
    request: v1::FlameGraphRequest,
) -> Result<(Query, View, FlameGraphOptions)> {
    let usual = FlameGraphOptions::default();
    let min_share = match request.min_share {
        0.0 => usual.min_share,
        share @ 0.0..=1.0 => share.max(LEAST_SHARE),
        _ => return Err(invalid("min_share must be from 0 to 1")),
    };
    let group_by = at_most(request.group_by, "labels to group by")?;
    if group_by.iter().any(String::is_empty) {
        return Err(invalid("group_by has an empty label"));
    }
    let options = FlameGraphOptions {
        group_by,
        min_share,
        max_frames: limit(request.max_frames, usual.max_frames),
    };
    Ok((
        query(request.range, request.profile_type, request.matchers)?,
        view(request.view)?,
        options,
    ))
}

pub fn labels_request(request: v1::ListLabelsRequest) -> Result<(Query, LabelsOptions)> {
    let label = Some(request.label).filter(|label| !label.is_empty());
    let key = label.map_or(LabelKey::Names, LabelKey::ValueOf);
    let options = LabelsOptions { key, limit: limit(request.limit, MAX_LABEL_ENTRIES) };
    Ok((query(request.range, request.profile_type, request.matchers)?, options))
}

pub fn timeline_request(request: v1::TimelineRequest) -> Result<(Query, TimelineOptions)> {
    let options = TimelineOptions {
        step: at_least(Duration::ZERO, "step", request.step)?.unwrap_or_default(),
        group_by: Some(request.group_by).filter(|label| !label.is_empty()),
        limit: limit(request.limit, MAX_SERIES),
        stacks: stack_filter(request.stacks)?,
        max_steps: request.max_steps as usize,
    };
    Ok((query(request.range, request.profile_type, request.matchers)?, options))
}

pub fn record_request(request: v1::RecordRequest) -> Result<RecordPlan> {
    Ok(RecordPlan {
        criteria: criteria(request.profile_type, request.matchers)?,
        labels: label_filter(request.labels),
        with_times: request.sample_times,
        app_labels: request.app_labels,
        frequency: Some(request.frequency).filter(|&frequency| frequency > 0),
        interval: at_least(SHORTEST_INTERVAL, "interval", request.interval)?,
        duration: at_least(SHORTEST_DURATION, "duration", request.duration)?,
        tree: request.tree.map(|it| ProcessTree { pid: it.pid, pid_namespace: it.pid_namespace }),
    })
}

pub fn watch_request(request: v1::WatchRequest) -> Result<WatchPlan> {
    let mut criteria = criteria(request.profile_type, request.matchers)?;
    if request.all_types {
        if encoding(request.encoding)? != Encoding::Packed {
            return Err(invalid(
                "all_types needs ENCODING_PACKED; watch each type by itself".to_owned(),
            ));
        }
        criteria.profile_type = ProfileType::STORED;
    }
    let start = match request.start {
        None => WatchStart::Now,
        Some(Start::Since(time)) => WatchStart::Since(timestamp(time)?),
        Some(Start::Cursor(cursor)) => WatchStart::Cursor(cursor),
    };
    Ok(WatchPlan { start, criteria, labels: label_filter(request.labels), with_times: false })
}

pub fn summary(summary: v1::ProfileSummary) -> Summary {
    let failure = |v1::HostFailure { host, reason }| HostFailure { host, reason };
    let gaps = |v1::HostGaps { host, gaps }| HostGaps { host, gaps: intervals(&gaps) };
    let missing = |v1::MissingFrames { runtime, reason, programs, hosts }| MissingFrames {
        runtime,
        reason,
        programs,
        hosts,
    };
    let parts = summary.parts.iter().filter_map(|&it| profile_type(it).ok());
    let parts = (!summary.parts.is_empty())
        .then(|| ProfileType::Several(parts.map(ProfileType::first_part).collect()));
    Summary {
        profile_type: parts
            .unwrap_or_else(|| profile_type(summary.profile_type).unwrap_or_default()),
        samples: summary.samples,
        truncated_samples: summary.truncated_samples,
        coverage: Coverage {
            range: summary.range.as_ref().and_then(interval),
            covered: duration(summary.covered).unwrap_or_default(),
            gaps: intervals(&summary.gaps),
            resolution: duration(summary.resolution),
            is_exact: summary.exact,
            lost: Losses::new(summary.lost_samples, summary.lost_switches),
            hosts: summary.hosts,
            host_gaps: summary.host_gaps.into_iter().map(gaps).collect(),
            failed_hosts: summary.failed_hosts.into_iter().map(failure).collect(),
            ..Coverage::default()
        },
        pending_binaries: summary.pending_binaries,
        missing_frames: summary.missing_frames.into_iter().map(missing).collect(),
    }
}

pub fn changes(response: v1::ChangesResponse) -> Answer<Vec<Change>> {
    let change = |it: &v1::Change| {
        let kind =
            if it.kind() == v1::change::Kind::Step { ChangeKind::Step } else { ChangeKind::Spike };
        let time = interval(it.range.as_ref()?).filter(|time| !time.is_empty())?;
        Some(Change::new(kind, time, [it.before, it.after], &it.comm))
    };
    Answer {
        content: response.changes.iter().filter_map(change).collect(),
        summary: summary(response.summary.unwrap_or_default()),
    }
}

/// Also how many rows or frames were omitted.
fn overview(given: v1::Overview) -> (Answer<Overview>, usize) {
    let summary = summary(given.summary.unwrap_or_default());
    let v1::Overview { value, blocked, runnable, .. } = given;
    let content = Overview {
        measure: Measure::Of(summary.profile_type),
        total: Weight { count: summary.samples, value },
        truncated: summary.truncated_samples,
        start: summary.coverage.range.as_ref().map(|range| time::wall(range.start)),
        duration: summary.coverage.covered,
        by_state: [value.saturating_sub(blocked).saturating_sub(runnable), blocked, runnable],
        throttled: given.throttled,
        unnamed: given.unnamed.into_iter().map(|it| (it.path, it.value)).collect(),
        labels: given.labels.into_iter().collect(),
    };
    (Answer { content, summary }, given.omitted.try_into().unwrap_or(usize::MAX))
}

fn weight(given: Option<v1::Weight>) -> Weight {
    given.map_or_else(Weight::default, |v1::Weight { count, value }| Weight { count, value })
}

/// `None` unless each row has a cell for each of so many `keys`.
pub fn table(rows: Vec<v1::TableRow>, last: v1::Overview, keys: usize) -> Option<Answer<Table>> {
    let row = |it: v1::TableRow| {
        let row = Row {
            cells: it.cells,
            own: weight(it.self_),
            total: weight(it.total),
            longest_wait: it.longest_wait,
        };
        Some(row).filter(|row| row.cells.len() == keys)
    };
    let (rows, (answer, omitted)) =
        (rows.into_iter().map(row).collect::<Option<_>>()?, overview(last));
    Some(answer.map(|overview| Table { overview, rows, omitted }))
}

/// `None` unless each frame comes after its parent.
pub fn flame_graph(
    frames: Vec<v1::FlameGraphFrame>,
    last: v1::Overview,
) -> Option<Answer<FlameGraph>> {
    let (answer, omitted) = overview(last);
    let mut tree = CallTree::new(answer.content.total);
    for frame in frames {
        let role = match frame.role() {
            flame_graph_frame::Role::Kernel => Role::Kernel,
            flame_graph_frame::Role::Marker => Role::Marker,
            flame_graph_frame::Role::Library => Role::Library,
            flame_graph_frame::Role::Runtime => Role::Runtime,
            flame_graph_frame::Role::Application | flame_graph_frame::Role::Unspecified => {
                Role::Application
            }
        };
        let parent = Some(frame.parent).filter(|&it| (it as usize) < tree.nodes().len())?;
        tree.push(parent, &frame.name, role, weight(frame.total));
    }
    Some(answer.map(|overview| FlameGraph { overview, tree, omitted }))
}

pub fn coverage(given: v1::CoverageResponse) -> Coverage {
    let host = |it: v1::HostCoverage| (it.host, duration(it.covered).unwrap_or_default());
    Coverage {
        range: given.range.as_ref().and_then(interval),
        covered: duration(given.covered).unwrap_or_default(),
        gaps: intervals(&given.gaps),
        resolution: duration(given.resolution),
        is_exact: given.exact,
        lost: Losses::new(given.lost_samples, given.lost_switches),
        hosts: given.hosts,
        by_host: given.by_host.into_iter().map(host).collect(),
        ..Coverage::default()
    }
}

pub fn labels(given: v1::ListLabelsResponse) -> Labels {
    let entries = given.entries.into_iter().map(|it| (it.text, it.nanoseconds)).collect();
    Labels { entries, omitted: given.omitted, total: given.nanoseconds, failed_hosts: Vec::new() }
}

/// `None` unless each list has a number for each step.
pub fn timeline(given: v1::TimelineResponse) -> Option<Timeline> {
    let count = given.nanoseconds.len();
    let length = Some(time::nanos(duration(given.step)?)).filter(|&length| length > 0)?;
    let lost = given.lost_samples.iter().copied().fold(0, u64::saturating_add);
    let series = given.series.iter().map(|series| &series.nanoseconds);
    series
        .chain([&given.covered_nanoseconds, &given.lost_samples])
        .all(|it| it.len() == count)
        .then_some(())?;
    Some(Timeline {
        steps: Steps { start: timestamp(given.start?).ok()?, length, count },
        covered: given.covered_nanoseconds,
        values: given.nanoseconds,
        series: given.series.into_iter().map(|it| (it.value, it.nanoseconds)).collect(),
        lost_samples: given.lost_samples,
        lost: Losses::new(lost, given.lost_switches),
        gaps: intervals(&given.gaps),
        ..Timeline::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_required_where_it_is_used_and_refused_elsewhere() {
        let is_valid = |(kind, label): (Kind, &str)| {
            let keys = vec![v1::TableKey { kind: kind.into(), label: label.into() }];
            table_request(v1::TableRequest { keys, ..<_>::default() }).is_ok()
        };
        let keys = [(Kind::Label, "pid"), (Kind::Label, ""), (Kind::Line, ""), (Kind::Line, "pid")];
        assert_eq!(keys.map(is_valid), [true, false, true, false]);
        let request = v1::FlameGraphRequest { group_by: vec![String::new()], ..<_>::default() };
        assert!(flame_graph_request(request).is_err());
    }
}
