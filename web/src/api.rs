//! The calls under `/api/`.

use std::{mem::take, time::Duration};

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use profd_profile::{
    Diff, Frames, Key, Naming, Order, Profile, ProfileType, SampleTypes, StackFilter, TableOptions,
    View,
};
use profd_query::{
    Answer, Error, ErrorKind, LabelFilter, LabelKey, LabelsOptions, ProfileSource, Query, Result,
    Summary, TimelineOptions, events, explain, time, widened,
};
use serde_json::{Value, json};

use crate::{
    About,
    answers::{self, Shape},
    encode,
    parameters::{Parameters, invalid},
    saved::page_with,
};

const MAX_ROWS: usize = 5000;
const MAX_SERIES: usize = 40;
const MAX_LABELS: usize = 500;
const MAX_CHANGES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Call {
    About,
    Coverage,
    Labels,
    Timeline,
    FlameGraph,
    Matched,
    Table,
    Lines,
    Changes,
    Download,
}

const CALLS: [(&str, Call); 10] = [
    ("about", Call::About),
    ("coverage", Call::Coverage),
    ("labels", Call::Labels),
    ("timeline", Call::Timeline),
    ("flamegraph", Call::FlameGraph),
    ("matched", Call::Matched),
    ("table", Call::Table),
    ("lines", Call::Lines),
    ("changes", Call::Changes),
    ("download", Call::Download),
];

impl Call {
    pub(crate) fn named(name: &str) -> Result<Self> {
        let unknown = || {
            ErrorKind::NotFound
                .because(format!("the calls are {}", CALLS.map(|it| it.0).join(", ")))
        };
        CALLS.iter().find(|it| it.0 == name).map(|it| it.1).ok_or_else(unknown)
    }

    pub(crate) fn is_slow(self, parameters: &Parameters) -> bool {
        matches!(self, Self::Changes | Self::Download)
            || matches!(parameters.baseline(), Ok(Some(_)))
    }

    pub(crate) async fn answer(
        self,
        source: &impl ProfileSource,
        about: &About,
        parameters: Parameters,
    ) -> Result<Response> {
        let (query, parameters) = (&widened(source, parameters.query()?).await?, &parameters);
        Ok(encode::response(&match self {
            Self::About => describe(about),
            Self::Coverage => encode::coverage(&source.coverage(query).await?),
            Self::Labels => {
                let key = parameters.one("group_by")?.map_or(LabelKey::Names, LabelKey::ValueOf);
                let labels =
                    source.labels(query, &LabelsOptions { key, limit: MAX_LABELS }).await?;
                json!({ "entries": labels.entries, "omitted": labels.omitted })
            }
            Self::Timeline => {
                let options = TimelineOptions {
                    step: Duration::from_millis(parameters.one("step")?.unwrap_or(0)),
                    max_steps: parameters.one("max_steps")?.unwrap_or(0),
                    group_by: parameters.one("group_by")?,
                    limit: MAX_SERIES,
                    stacks: parameters.stacks()?,
                };
                encode::timeline(
                    &source.timeline(query, &options).await?,
                    query.criteria.profile_type,
                )
            }
            Self::FlameGraph => flame_graph(source, query, parameters).await?,
            Self::Matched => {
                let filter =
                    StackFilter { focus: vec![parameters.required("search")?], ignore: Vec::new() };
                let matched = move |it: &Profile, _: &Shape| {
                    Ok(json!({ "value": it.focused(&filter).total_value() }))
                };
                answers::of_one(source, query, Shape::of(parameters)?, matched).await?
            }
            Self::Table => table(source, query, parameters).await?,
            Self::Lines => lines(source, query, parameters).await?,
            Self::Changes => changes(source, query).await?,
            Self::Download => return download(source, query, about, parameters).await,
        }))
    }
}

fn describe(About { name, arguments, files }: &About) -> Value {
    let is_held = |it: &ProfileType| match files.as_ref().map(|files| files.profile_type) {
        None => it.has_load() && SampleTypes::STORED.contains_all(it.parts()),
        Some(held) => held.unwrap_or_default().parts().contains_all(it.parts()),
    };
    let usual = files.as_ref().and_then(|it| it.profile_type).unwrap_or_default();
    json!({
        "name": name,
        "arguments": arguments,
        "is_history": files.is_none(),
        "range": files.as_ref().and_then(|it| it.time.as_ref()).map(encode::interval),
        "type": usual.name(),
        "types": ProfileType::all().filter(is_held).map(ProfileType::name).collect::<Value>(),
        "now": time::now() / time::MILLISECOND,
    })
}

async fn compared(
    source: &impl ProfileSource,
    queries: [&Query; 2],
    shape: Shape,
    answer: impl FnOnce(&Diff) -> Value + Send + 'static,
) -> Result<Value> {
    let (mut value, [before, after]) = answers::of_two(source, queries, shape, answer).await?;
    (value["base_summary"], value["summary"]) = (before, after);
    Ok(value)
}

async fn flame_graph(
    source: &impl ProfileSource,
    query: &Query,
    parameters: &Parameters,
) -> Result<Value> {
    let shape = Shape::of(parameters)?;
    let columns = |it: &profd_profile::FlameGraph| {
        encode::tree(&it.tree, it.omitted, |weight| weight.value.into())
    };
    if let Some(baseline) = parameters.baseline()? {
        return compared(source, [&baseline, query], shape, encode::diff_tree).await;
    }
    if !shape.is_plain() {
        let graph = move |profile: &Profile, shape: &Shape| {
            Ok(columns(&profile.flame_graph(&shape.options())))
        };
        return answers::of_one(source, query, shape, graph).await;
    }
    let Answer { content, summary } =
        source.flame_graph(query, &shape.view, &shape.options()).await?;
    let mut value = columns(&content);
    value["summary"] = encode::summary(&summary, &content.overview);
    Ok(value)
}

async fn table(
    source: &impl ProfileSource,
    query: &Query,
    parameters: &Parameters,
) -> Result<Value> {
    let order =
        [Order::SelfFirst, Order::TotalFirst][parameters.choice("sort", &["self", "total"])?];
    let shape = Shape { calls: None, is_inverted: false, ..Shape::of(parameters)? };
    if let Some(baseline) = parameters.baseline()? {
        let rows =
            move |diff: &Diff| encode::diff_table(diff, order == Order::TotalFirst, MAX_ROWS);
        return compared(source, [&baseline, query], Shape { group_by: Vec::new(), ..shape }, rows)
            .await;
    }
    let keys = match &shape.group_by[..] {
        [] => vec![Key::Function, Key::Binary],
        labels => labels.iter().cloned().map(Key::Label).collect(),
    };
    let options = TableOptions { keys, order, limit: Some(MAX_ROWS), self_only: false };
    let Answer { content, summary } = source.table(query, &shape.view, &options).await?;
    let mut value = encode::table(&content);
    value["summary"] = encode::summary(&summary, &content.overview);
    Ok(value)
}

async fn lines(
    source: &impl ProfileSource,
    query: &Query,
    parameters: &Parameters,
) -> Result<Value> {
    let wanted: String = parameters.required("function")?;
    let lines = move |profile: &Profile, _: &Shape| {
        let function = answers::function(profile, &wanted)?;
        let places = profile.places(|it| function.holds(it), |it| (it.file, it.line));
        let rows = places.iter().take(MAX_ROWS).map(|((file, line), it)| json!({ "file": file, "line": line, "self": it.own.value, "total": it.total.value }));
        Ok(json!({ "function": function.name, "lines": rows.collect::<Value>() }))
    };
    answers::of_one(
        source,
        query,
        Shape { calls: None, is_inverted: false, ..Shape::of(parameters)? },
        lines,
    )
    .await
}

async fn changes(source: &impl ProfileSource, query: &Query) -> Result<Value> {
    let (mut changes, coverage) = if query.criteria.profile_type.is_time() {
        let Answer { content, summary } = source.changes(query).await?;
        (content, summary.coverage)
    } else {
        (Vec::new(), source.coverage(query).await?)
    };
    let events = events(source, query).await?.list;
    changes.truncate(MAX_CHANGES);
    for change in &mut changes {
        explain(source, query, &events, change).await?;
    }
    Ok(json!({
        "changes": changes.iter().map(encode::load_change).collect::<Value>(),
        "events": events.iter().map(encode::event).collect::<Value>(),
        "coverage": encode::coverage(&coverage),
    }))
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Pprof,
    Folded,
    FlameGraph,
    Firefox,
    Html,
}

/// With its name in `profctl --format`, and its extension.
const FORMATS: [(Format, &str, &str); 5] = [
    (Format::Pprof, "pprof", "pb.gz"),
    (Format::Folded, "folded", "folded"),
    (Format::FlameGraph, "flamegraph", "svg"),
    (Format::Firefox, "firefox", "json"),
    (Format::Html, "html", "html"),
];

fn too_large(error: impl std::fmt::Display) -> Error {
    ErrorKind::Exhausted.because(format!("{error}"))
}

async fn download(
    source: &impl ProfileSource,
    query: &Query,
    about: &About,
    parameters: &Parameters,
) -> Result<Response> {
    let (format, _, extension) = FORMATS[parameters.choice("format", &FORMATS.map(|it| it.1))?];
    let (mut shape, selector) = (Shape::of(parameters)?, query.criteria.selector.clone());
    let conditions = if selector.is_empty() { String::new() } else { format!(" {selector}") };
    let title = format!("{} of {}{conditions}", query.criteria.profile_type.title(), about.name);
    let bytes = if let Some(baseline) = parameters.baseline()? {
        let write = move |diff: &Diff| match format {
            Format::FlameGraph => Ok(diff.to_flamegraph(&title)),
            Format::Folded => diff.to_folded().map_err(too_large),
            _ => Err(invalid("format", "a comparison is saved as flamegraph or folded")),
        };
        answers::of_two(source, [&baseline, query], shape, write).await?.0?.into_bytes()
    } else {
        let labels =
            if format == Format::FlameGraph { shape.labels(query) } else { LabelFilter::ALL };
        if format != Format::FlameGraph {
            // As from `profctl`, these files have every frame, and stacks from their roots.
            let naming =
                if shape.view.naming == Naming::Lines { Naming::Lines } else { Naming::Recorded };
            shape = Shape {
                view: View { frames: Frames::All, naming, ..shape.view },
                calls: None,
                is_inverted: false,
                ..shape
            };
        }
        let write = move |profile: &mut Profile, summary: &Summary| {
            let mut shown = shape.apply(take(profile))?;
            summary.annotate(&mut shown, &selector);
            Ok(match format {
                Format::Pprof => shown.to_pprof(),
                Format::Folded => shown.to_folded().map_err(too_large)?.into_bytes(),
                Format::FlameGraph => {
                    shown.flame_graph(&shape.options()).to_svg(&title).into_bytes()
                }
                Format::Firefox => shown.to_firefox(&title),
                Format::Html => page_with(&shown, &title).into_bytes(),
            })
        };
        let query =
            Query { with_times: matches!(format, Format::Firefox | Format::Html), ..query.clone() };
        source.analyze(&query, &labels, write).await?.content?
    };
    let name = format!("attachment; filename=\"profile.{extension}\"");
    Ok((
        [
            (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
            (header::CONTENT_DISPOSITION, name),
        ],
        bytes,
    )
        .into_response())
}
