//! A profile as a table, in text or JSON.

use std::{fmt::Write, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use profd_profile::{Measure, Profile, printable};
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
    Samples,
    Cores,
}

impl Column {
    pub(crate) fn heading(self) -> &'static str {
        match self {
            Self::Own => "SELF",
            Self::Total => "TOTAL",
            Self::Samples => "SAMPLES",
            Self::Cores => "CORES",
        }
    }

    pub(crate) fn cell(self, tally: Tally, whole: Amount, duration: Duration) -> String {
        match self {
            Self::Own => share(tally.own, whole),
            Self::Total => share(tally.total, whole),
            Self::Samples => tally.own.samples.to_string(),
            Self::Cores => format!("{:.3}", cores(tally.own, duration)),
        }
    }
}

pub(crate) fn share(part: Amount, whole: Amount) -> String {
    format!("{:.2}%", percent(part.value, whole.value))
}

/// How many CPUs this much CPU time keeps busy.
pub(crate) fn cores(cpu: Amount, duration: Duration) -> f64 {
    if duration.is_zero() { 0.0 } else { cpu.value as f64 / duration.as_nanos() as f64 }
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
        let headings = self.columns.iter().map(|column| column.heading().to_owned());
        let header: Vec<_> = headings.chain(self.keys.iter().map(Key::heading)).collect();
        let line = |&(cells, tally): &(&Cells, Tally)| {
            let numbers = self
                .columns
                .iter()
                .map(|column| column.cell(tally, breakdown.whole, profile.duration()));
            numbers.chain(cells.iter().map(|cell| or_dash(cell).to_owned())).collect()
        };
        let table =
            table::render(&header, self.columns.len(), &rows.iter().map(line).collect::<Vec<_>>());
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
        "truncated_samples": truncated(profile),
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
        Measure::Samples => format!("{} samples", whole.samples),
        Measure::Other { name, unit } => {
            format!("{} {} of {}", whole.value, printable(unit), printable(name))
        }
    };
    if !duration.is_zero() {
        let _ = write!(line, " in {}", time::show_duration(duration));
        if *profile.measure() == Measure::Cpu {
            let _ = write!(line, " ({:.2} cores)", cores(whole, duration));
        }
    }
    if let Some(start) = start(profile) {
        let _ = write!(line, " from {}", time::show(start));
    }
    line
}

fn start(profile: &Profile) -> Option<Timestamp> {
    profile.start()?.try_into().ok()
}

fn truncated(profile: &Profile) -> u64 {
    profile
        .samples()
        .filter(profd_profile::Sample::is_truncated)
        .map(|sample| sample.count)
        .fold(0, u64::saturating_add)
}
