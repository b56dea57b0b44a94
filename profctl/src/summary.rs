//! A profile as a table, in text or JSON.

use std::{fmt::Write, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use profd_profile::{
    Key, Measure, Order, Overview, ProfileType, Row, STATES, Share, Table, TableOptions, Weight,
    printable,
};
use serde_json::{Map, Value, json};

use crate::{
    console::{self, percent},
    debug_info, table, time,
    view::ViewOptions,
};

/// How many rows a summary has in text.
pub(crate) const SUMMARY_ROWS: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Column {
    SelfShare,
    Total,
    /// Time, or what another tool's profile measures.
    Value,
    Samples,
    LongestWait,
    /// Cores, or threads.
    Load,
}

impl Column {
    /// The one that best says how much there is.
    pub(crate) fn amount(measure: &Measure) -> Self {
        if measure.has_own_values() { Self::Value } else { Self::Samples }
    }

    /// [`Self::Load`], if the profile has one.
    pub(crate) fn load(Overview { measure, duration, .. }: &Overview) -> Self {
        if measure.profile_type().is_some_and(ProfileType::has_load) && !duration.is_zero() {
            Self::Load
        } else {
            Self::amount(measure)
        }
    }

    pub(crate) fn heading(self, measure: &Measure) -> &'static str {
        match self {
            Self::SelfShare => "SELF",
            Self::Total => "TOTAL",
            Self::Value if measure.is_time() => "TIME",
            Self::Value if measure.profile_type().is_some() => "SIZE",
            Self::Value => "VALUE",
            Self::LongestWait => "LONGEST",
            Self::Samples if *measure == Measure::OFF_CPU => "WAITS",
            Self::Samples if *measure == Measure::WALL => "COUNT",
            Self::Samples => "SAMPLES",
            Self::Load if measure.has_waits() => "THREADS",
            Self::Load if let Some(own) = measure.profile_type().filter(|it| !it.is_time()) => {
                own.load_unit()
            }
            Self::Load => "CORES",
        }
    }

    pub(crate) fn cell(
        self,
        &Row { own, total, longest_wait, .. }: &Row,
        overview: &Overview,
    ) -> String {
        let Overview { total: whole, duration, ref measure, .. } = *overview;
        match self {
            Self::SelfShare => share(own, whole),
            Self::Total => share(total, whole),
            Self::Samples => own.count.to_string(),
            Self::Value if measure.is_time() => show_time(own.value),
            Self::Value => measure.show_over(own.value, duration),
            Self::LongestWait if longest_wait == 0 => "-".to_owned(),
            Self::LongestWait => show_time(longest_wait),
            Self::Load => match load(measure.profile_type().unwrap_or_default(), own, duration) {
                // A fleet has more threads than a column has room for.
                many @ 1000.0.. => format!("{many:.0}"),
                few => format!("{few:.3}"),
            },
        }
    }
}

/// For the cells of one amount.
pub(crate) fn bare_row(own: Weight) -> Row {
    Row { own, total: own, ..Row::default() }
}

pub(crate) fn footer(omitted: usize) -> String {
    if omitted > 0 { format!("... and {omitted} more\n") } else { String::new() }
}

pub(crate) fn share(part: Weight, whole: Weight) -> String {
    format!("{:.2}%", percent(part.value, whole.value))
}

/// In the type's unit of load, such as busy CPUs.
fn load(profile_type: ProfileType, spent: Weight, duration: Duration) -> f64 {
    profile_type.load(spent.value as f64, duration.as_nanos() as f64)
}

/// With its unit, if the measure has one.
pub(crate) fn show_load(spent: Weight, measure: &Measure, duration: Duration) -> Option<String> {
    let own = measure.profile_type().filter(|it| it.has_load() && !duration.is_zero())?;
    Some(format!("{:.2} {}", load(own, spent, duration), own.load_unit()))
}

/// Most waits are far shorter than a millisecond.
fn show_time(nanoseconds: u64) -> String {
    match Duration::from_nanos(nanoseconds) {
        short if short.as_millis() == 0 && !short.is_zero() => {
            format!("{}us", nanoseconds.div_ceil(1000))
        }
        long => time::show_duration(long),
    }
}

/// So many samples or, where their number says little, so much time or memory.
pub(crate) fn show_amount(amount: Weight, measure: &Measure, duration: Duration) -> String {
    match measure {
        Measure::Other { name, .. } => {
            format!("{} of {}", measure.show(amount.value as f64), printable(name))
        }
        _ if measure.has_waits() => format!("{} of {measure}", show_time(amount.value)),
        _ if measure.has_own_values() => {
            format!("{} of {measure}", measure.show_over(amount.value, duration))
        }
        _ => format!("{} samples", amount.count),
    }
}

/// A value as a field of JSON, such as `cpu_seconds` or `memory_bytes`.
pub(crate) fn json_amount(profile_type: ProfileType, value: u64) -> (String, Value) {
    let (unit, value) = if profile_type.is_time() {
        ("seconds", json!(value as f64 / 1e9))
    } else {
        (profile_type.unit().name(), json!(value))
    };
    (format!("{}_{unit}", profile_type.name()), value)
}

pub(crate) fn heading(key: &Key) -> String {
    match key {
        Key::Binary => "BINARY".to_owned(),
        Key::Function => "FUNCTION".to_owned(),
        key => key.name().to_uppercase(),
    }
}

/// What stands in a table for a cell.
pub(crate) fn or_dash(cell: &str) -> &str {
    if cell.is_empty() { "-" } else { cell }
}

/// What a table shows.
pub(crate) struct Layout {
    pub(crate) keys: Vec<Key>,
    pub(crate) columns: Vec<Column>,
    pub(crate) order: Order,
    pub(crate) limit: Option<usize>,
    pub(crate) json: bool,
}

impl Layout {
    /// Unless the options say otherwise, the hottest functions; in JSON, all of them.
    pub(crate) fn summary(view: &ViewOptions, group_by: &[String], json: bool) -> Self {
        let sort = if view.sort.is_empty() { &Key::functions_by(&[]) } else { &view.sort };
        let groups = group_by.iter().cloned().map(Key::Label).filter(|key| !sort.contains(key));
        Self {
            keys: groups.chain(sort.iter().cloned()).collect(),
            columns: vec![Column::SelfShare, Column::Total, Column::Samples],
            order: if view.children { Order::TotalFirst } else { Order::SelfFirst },
            limit: view.limit.or((!json).then_some(SUMMARY_ROWS)),
            json,
        }
    }

    /// Samples without stacks are shown by process, unless the options say otherwise.
    pub(crate) fn suited_to(mut self, profile_type: ProfileType) -> Self {
        let functions = Key::functions_by(&[]);
        if !profile_type.has_stacks() && self.keys.ends_with(&functions) {
            self.keys.truncate(self.keys.len() - functions.len());
            if self.keys.is_empty() {
                self.keys = ["pid", "comm"].map(|it| Key::Label(it.to_owned())).into();
            }
        }
        self
    }

    pub(crate) fn options(&self) -> TableOptions {
        let self_only = !self.columns.contains(&Column::Total);
        TableOptions { keys: self.keys.clone(), order: self.order, limit: self.limit, self_only }
    }

    /// `table` has to be of [`Self::options`]. JSON also gets the fields in `more`.
    pub(crate) fn print(&self, table: &Table, more: Map<String, Value>) -> Result<()> {
        let Table { overview, rows, omitted } = table;
        debug_info::advise(overview);
        if self.json {
            if *omitted > 0 && self.limit.is_none() {
                console::warn(format_args!(
                    "the {omitted} smallest rows are left out; select less"
                ));
            }
            let rows = rows.iter().map(|row| self.json_row(row, overview));
            return console::print_json(&json_document(overview, "rows", rows.collect(), more));
        }
        let mut columns = self.columns.clone();
        let shares =
            columns.iter().take_while(|it| matches!(it, Column::SelfShare | Column::Total)).count();
        let amounts = [
            (Column::Value, Column::amount(&overview.measure) == Column::Value),
            (Column::LongestWait, rows.iter().any(|row| row.longest_wait > 0)),
        ];
        columns.splice(
            shares..shares,
            amounts.into_iter().filter_map(|(it, is_shown)| is_shown.then_some(it)),
        );
        columns.retain(|&it| {
            it != Column::Load || overview.is_empty() || Column::load(overview) == it
        });
        let headings = columns.iter().map(|column| column.heading(&overview.measure).to_owned());
        let header: Vec<_> = headings.chain(self.keys.iter().map(heading)).collect();
        let line = |row: &Row| {
            let numbers = columns.iter().map(|it| it.cell(row, overview));
            numbers.chain(row.cells.iter().map(|cell| or_dash(cell).to_owned())).collect()
        };
        let table = table::render(&header, columns.len(), rows.iter().map(line));
        console::print(format!("{}\n\n{table}{}", headline(overview), footer(*omitted)))
    }

    fn json_row(
        &self,
        &Row { ref cells, own, total, longest_wait }: &Row,
        overview: &Overview,
    ) -> Value {
        let mut row = json_share(Share { own, total }, overview.total);
        if overview.measure.has_waits() {
            row["longest_wait_ns"] = json!((longest_wait > 0).then_some(longest_wait));
        }
        for (key, cell) in self.keys.iter().zip(cells) {
            let parent = if matches!(key, Key::Label(_)) { &mut row["labels"] } else { &mut row };
            parent[key.name()] = json!((!cell.is_empty()).then_some(cell));
        }
        row
    }
}

pub(crate) fn json_share(Share { own, total }: Share, whole: Weight) -> Value {
    json!({
        "self_samples": own.count,
        "self_value": own.value,
        "self_percent": percent(own.value, whole.value),
        "total_samples": total.count,
        "total_value": total.value,
        "total_percent": percent(total.value, whole.value),
    })
}

/// What there is to say about the whole profile, `list` under `name`, and the fields in `more`.
pub(crate) fn json_document(
    overview: &Overview,
    name: &str,
    list: Vec<Value>,
    more: Map<String, Value>,
) -> Value {
    let (measure, unit) = overview.measure.name_and_unit();
    let mut document = json!({
        "type": measure,
        "unit": unit,
        "samples": overview.total.count,
        "value": overview.total.value,
        "truncated_samples": overview.truncated,
        "start_time": start(overview).map(|start| start.to_string()),
        "duration_seconds": overview.duration.as_secs_f64(),
    });
    document[name] = list.into();
    for (key, value) in more {
        document[key] = value;
    }
    document
}

/// One line that says how much a profile holds, and of when.
pub(crate) fn headline(overview: &Overview) -> String {
    let Overview { total, duration, ref measure, .. } = *overview;
    let mut line = match measure {
        &Measure::CPU => {
            let time = time::show_duration(Duration::from_nanos(total.value));
            format!("{} samples, {time} of CPU", total.count)
        }
        Measure::Of(_) | Measure::Samples | Measure::Other { .. } => {
            show_amount(total, measure, duration)
        }
        Measure::Fractions => format!("{} samples", total.value as f64 / 1e6),
    };
    if !duration.is_zero() {
        let _ = write!(line, " in {}", time::show_duration(duration));
        line.extend(show_load(total, measure, duration).map(|load| format!(" ({load})")));
    }
    if let Some(start) = start(overview) {
        let _ = write!(line, " from {}", time::show(start));
    }
    if measure.has_waits() {
        line.extend(states(overview).map(|states| format!(": {states}")));
    }
    line
}

/// How the time divides, as far as the samples tell.
fn states(overview: &Overview) -> Option<String> {
    let part = |(state, time): (&str, u64)| {
        let name = if state.is_empty() {
            (overview.measure == Measure::WALL).then_some("on CPU")?
        } else {
            state
        };
        (time > 0).then(|| format!("{} {name}", show_time(time)))
    };
    let parts: Vec<_> = STATES.into_iter().zip(overview.by_state).filter_map(part).collect();
    let throttled = (overview.throttled > 0)
        .then(|| format!(" ({} of it throttled)", show_time(overview.throttled)));
    (!parts.is_empty()).then(|| parts.join(", ") + &throttled.unwrap_or_default())
}

fn start(overview: &Overview) -> Option<Timestamp> {
    overview.start?.try_into().ok()
}
