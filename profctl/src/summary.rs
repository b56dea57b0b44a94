//! A profile as a table, in text or JSON.

use std::{fmt::Write, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use profd_profile::{Measure, Profile, ProfileType, STATE, printable};
use serde_json::{Map, Value, json};

use crate::{
    breakdown::{Amount, Breakdown, Cells, Key, Order, Tally},
    console::{self, percent},
    daemon::Answer,
    table, time,
};

/// How many rows a summary has in text.
pub(crate) const SUMMARY_ROWS: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Column {
    Own,
    Total,
    Time,
    Samples,
    /// Cores, or threads.
    Load,
}

impl Column {
    pub(crate) fn heading(self, measure: &Measure) -> &'static str {
        match self {
            Self::Own => "SELF",
            Self::Total => "TOTAL",
            Self::Time => "TIME",
            Self::Samples if *measure == Measure::OffCpu => "WAITS",
            Self::Samples if *measure == Measure::Wall => "COUNT",
            Self::Samples => "SAMPLES",
            Self::Load if measure.has_off_cpu() => "THREADS",
            Self::Load => "CORES",
        }
    }

    pub(crate) fn cell(self, tally: Tally, whole: Amount, duration: Duration) -> String {
        match self {
            Self::Own => share(tally.own, whole),
            Self::Total => share(tally.total, whole),
            Self::Samples => tally.own.samples.to_string(),
            Self::Time => show_time(tally.own.value),
            Self::Load => match load(tally.own, duration) {
                // A fleet has more threads than a column has room for.
                many @ 1000.0.. => format!("{many:.0}"),
                few => format!("{few:.3}"),
            },
        }
    }
}

pub(crate) fn share(part: Amount, whole: Amount) -> String {
    format!("{:.2}%", percent(part.value, whole.value))
}

/// How many CPUs this much CPU time keeps busy, or how many threads spend this much other time.
pub(crate) fn load(spent: Amount, duration: Duration) -> f64 {
    if duration.is_zero() { 0.0 } else { spent.value as f64 / duration.as_nanos() as f64 }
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

/// So many samples or, where their number says little, so much time.
pub(crate) fn show_amount(amount: Amount, measure: &Measure) -> String {
    if measure.has_off_cpu() {
        format!("{} of {measure}", show_time(amount.value))
    } else {
        format!("{} samples", amount.samples)
    }
}

/// What JSON calls time of this type, such as `cpu_seconds`.
pub(crate) fn seconds_key(profile_type: ProfileType) -> String {
    format!("{}_seconds", profile_type.measure().name_and_unit().0)
}

/// What stands in a table for a cell.
pub(crate) fn or_dash(cell: &str) -> &str {
    if cell.is_empty() { "-" } else { cell }
}

/// What a table shows.
pub(crate) struct View {
    pub(crate) keys: Vec<Key>,
    pub(crate) columns: Vec<Column>,
    pub(crate) order: Order,
    pub(crate) limit: Option<usize>,
    pub(crate) json: bool,
}

impl View {
    /// The hottest functions; in JSON, all of them.
    pub(crate) fn summary(group_by: &[String], json: bool) -> Self {
        Self {
            keys: Key::functions_by(group_by),
            columns: vec![Column::Own, Column::Total, Column::Samples],
            order: Order::Own,
            limit: (!json).then_some(SUMMARY_ROWS),
            json,
        }
    }

    pub(crate) fn print(&self, profile: &Profile) -> Result<()> {
        self.print_with(profile, Map::new())
    }

    /// In JSON, with what the daemon said about the profile.
    pub(crate) fn print_answer(&self, answer: &Answer) -> Result<()> {
        self.print_with(&answer.profile, answer.to_json())
    }

    fn print_with(&self, profile: &Profile, mut more: Map<String, Value>) -> Result<()> {
        let breakdown = Breakdown::new(profile, &self.keys);
        let mut rows = breakdown.sorted(self.order);
        if !self.columns.contains(&Column::Total) {
            rows.retain(|(_, tally)| tally.own != Amount::default());
        }
        let left_out = rows.split_off(self.limit.unwrap_or(usize::MAX).min(rows.len())).len();
        if self.json {
            let rows =
                rows.iter().map(|&(cells, tally)| self.json_row(cells, tally, breakdown.whole));
            let mut document = json_document(profile, "rows", rows.collect());
            document.as_object_mut().into_iter().for_each(|object| object.append(&mut more));
            return console::print_json(&document);
        }
        let mut columns = self.columns.clone();
        if profile.measure().has_off_cpu() {
            let shares = columns.iter().take_while(|it| matches!(it, Column::Own | Column::Total));
            columns.insert(shares.count(), Column::Time);
        }
        let headings = columns.iter().map(|column| column.heading(profile.measure()).to_owned());
        let header: Vec<_> = headings.chain(self.keys.iter().map(Key::heading)).collect();
        let line = |&(cells, tally): &(&Cells, Tally)| {
            let numbers = columns
                .iter()
                .map(|column| column.cell(tally, breakdown.whole, profile.duration()));
            numbers.chain(cells.iter().map(|cell| or_dash(cell).to_owned())).collect()
        };
        let table = table::render(&header, columns.len(), rows.iter().map(line));
        let footer =
            if left_out > 0 { format!("... and {left_out} more\n") } else { String::new() };
        console::print(format!("{}\n\n{table}{footer}", headline(profile)))
    }

    fn json_row(&self, cells: &Cells, Tally { own, total }: Tally, whole: Amount) -> Value {
        let mut row = json!({
            "self_samples": own.samples,
            "self_value": own.value,
            "self_percent": percent(own.value, whole.value),
            "total_samples": total.samples,
            "total_value": total.value,
            "total_percent": percent(total.value, whole.value),
        });
        for (key, cell) in self.keys.iter().zip(cells) {
            let parent = if matches!(key, Key::Label(_)) { &mut row["labels"] } else { &mut row };
            parent[key.name()] = json!((!cell.is_empty()).then_some(cell));
        }
        row
    }
}

/// What there is to say about the whole profile, and `list` under `name`.
pub(crate) fn json_document(profile: &Profile, name: &str, list: Vec<Value>) -> Value {
    let (measure, unit) = profile.measure().name_and_unit();
    let mut document = json!({
        "type": measure,
        "unit": unit,
        "samples": profile.total_count(),
        "value": profile.total_value(),
        "truncated_samples": profile.truncated_count(),
        "start_time": start(profile).map(|start| start.to_string()),
        "duration_seconds": profile.duration().as_secs_f64(),
    });
    document[name] = list.into();
    document
}

/// One line that says how much a profile holds, and of when.
pub(crate) fn headline(profile: &Profile) -> String {
    let (whole, duration) = (Amount::of(profile), profile.duration());
    let mut line = match profile.measure() {
        Measure::Cpu => {
            format!(
                "{} samples, {} of CPU",
                whole.samples,
                time::show_duration(Duration::from_nanos(whole.value))
            )
        }
        measure @ (Measure::OffCpu | Measure::Wall) => show_amount(whole, measure),
        Measure::Samples => format!("{} samples", whole.samples),
        Measure::Fractions => format!("{} samples", whole.value as f64 / 1e6),
        Measure::Other { name, unit } => {
            format!("{} {} of {}", whole.value, printable(unit), printable(name))
        }
    };
    if !duration.is_zero() {
        let _ = write!(line, " in {}", time::show_duration(duration));
        if let Some(profile_type) = profile.measure().profile_type() {
            let _ = write!(line, " ({:.2} {})", load(whole, duration), profile_type.load_unit());
        }
    }
    if let Some(start) = start(profile) {
        let _ = write!(line, " from {}", time::show(start));
    }
    if profile.measure().has_off_cpu() {
        line.extend(states(profile).map(|states| format!(": {states}")));
    }
    line
}

/// How the time divides, as far as the samples tell.
fn states(profile: &Profile) -> Option<String> {
    let part = |state: Option<&str>| {
        let samples = profile.samples().filter(|sample| sample.label(STATE) == state);
        let time = samples.map(|sample| sample.value).fold(0, u64::saturating_add);
        (time > 0).then(|| format!("{} {}", show_time(time), state.unwrap_or("on CPU")))
    };
    let on_cpu = (*profile.measure() == Measure::Wall).then_some(None);
    let states = on_cpu.into_iter().chain([Some("blocked"), Some("runnable")]);
    let parts: Vec<_> = states.filter_map(part).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn start(profile: &Profile) -> Option<Timestamp> {
    profile.start()?.try_into().ok()
}
