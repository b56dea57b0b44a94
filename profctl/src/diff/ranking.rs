//! The functions of a comparison, ordered by how much they changed.

use std::fmt::Write;

use profd_profile::{Aggregation, Change, Diff, FunctionChange, Measure, Normalization};
use serde_json::{Map, Value, json};

use crate::{summary, table};

pub(super) const WHOLE: &str = "the whole";

pub(super) struct Ranking<'a> {
    diff: &'a Diff,
    labels: &'a [String],
    /// With the change that each is ranked by. The one that grew most is first, and those within noise
    /// come last.
    rows: Vec<(FunctionChange<'a>, Change)>,
}

impl<'a> Ranking<'a> {
    pub(super) fn new(diff: &'a Diff, labels: &'a [String], with_children: bool) -> Self {
        let ranked = |function: FunctionChange<'a>| {
            let change = if with_children { function.total } else { function.own };
            (change.before + change.after > 0.0).then_some((function, change))
        };
        let mut rows: Vec<_> = diff.functions(labels).into_iter().filter_map(ranked).collect();
        rows.sort_by(|(a, of_a), (b, of_b)| {
            (of_b.is_beyond_noise.cmp(&of_a.is_beyond_noise))
                .then(of_b.delta().abs().total_cmp(&of_a.delta().abs()))
                .then(of_b.delta().total_cmp(&of_a.delta()))
                .then_with(|| (a.name, &a.labels).cmp(&(b.name, &b.labels)))
        });
        // On a busy CPU the rest shrinks by as much as a regression grows, and must not hide it.
        if let Some(grown) = rows.iter().position(|(_, it)| it.is_beyond_noise && it.delta() > 0.0)
        {
            rows[..=grown].rotate_right(1);
        }
        Self { diff, labels, rows }
    }

    /// What grew beyond noise, and by more than `limit` percent of all that there was before.
    pub(super) fn regressions(&self, limit: f64) -> Vec<String> {
        let whole = self.diff.whole();
        let functions = self.rows.iter().map(|(function, change)| (function.name, *change));
        (functions.chain([(WHOLE, whole)]))
            .filter(|(_, change)| change.is_beyond_noise && change.percent_of(whole.before) > limit)
            .map(|(name, change)| format!("{name} ({:+.1}%)", change.percent_of(whole.before)))
            .collect()
    }

    pub(super) fn to_text(&self, limit: usize) -> String {
        let whole = self.diff.whole();
        let profile_type = self.diff.profile_type().unwrap_or_default();
        let verdict = |change: &Change| verdict(change, self.diff.measure());
        let number = |amount| {
            let shown = self.diff.show(amount);
            // Sizes have several units.
            let unit = if profile_type.is_time() { profile_type.load_unit() } else { "" };
            shown.trim_end_matches(unit).trim_end().to_owned()
        };
        let line = |(function, change): &(FunctionChange<'_>, Change)| {
            let sign = if change.delta() < 0.0 { '-' } else { '+' };
            let mut cells = vec![
                format!("{sign}{}", number(change.delta().abs())),
                relative(change),
                number(change.before),
                number(change.after),
                verdict(change).to_owned(),
            ];
            cells.extend(function.labels.iter().map(|value| summary::or_dash(value).to_owned()));
            cells.push(format!(
                "{}{}",
                function.name,
                if function.is_kernel { " [kernel]" } else { "" }
            ));
            cells
        };
        let header = ["CHANGE", "RELATIVE", "BEFORE", "AFTER", "VERDICT"].into_iter();
        let header = header.chain(self.labels.iter().map(String::as_str)).chain(["FUNCTION"]);
        let header: Vec<_> = header.map(str::to_uppercase).collect();
        let mut text = if self.diff.normalization() == Normalization::Share {
            "Compared by share of the whole\n\n".to_owned()
        } else {
            let [before, after] = [whole.before, whole.after].map(|it| self.diff.show(it));
            format!("In all:  {before} to {after} ({}, {})\n\n", relative(&whole), verdict(&whole))
        };
        text += &table::render(&header, 4, self.rows.iter().take(limit).map(line));
        if let Some(rest) = self.rows.get(limit..).filter(|rest| !rest.is_empty()) {
            let real = rest.iter().filter(|(_, change)| change.is_beyond_noise).count();
            let _ = writeln!(text, "... and {} more, {real} of them beyond noise", rest.len());
        }
        text
    }

    pub(super) fn to_json(&self, limit: usize) -> Value {
        let whole = self.diff.whole();
        let numbers = |change: &Change| {
            json!({
                "before": change.before,
                "after": change.after,
                "change": change.delta(),
                "percent_of_whole": change.percent_of(whole.before),
                "within_noise": !change.is_beyond_noise,
            })
        };
        let rows = self.rows.iter().take(limit).map(|(function, change)| {
            let values = function.labels.iter().map(|it| json!((!it.is_empty()).then_some(it)));
            let mut row = numbers(change);
            row["symbol"] = function.name.into();
            row["kernel"] = function.is_kernel.into();
            row["labels"] = self.labels.iter().cloned().zip(values).collect::<Map<_, _>>().into();
            row
        });
        let normalize = match self.diff.normalization() {
            Normalization::Time => "time",
            Normalization::Share => "share",
            Normalization::None => "none",
        };
        json!({ "normalize": normalize, "whole": numbers(&whole), "rows": rows.collect::<Vec<_>>() })
    }
}

fn relative(change: &Change) -> String {
    match (change.before > 0.0, change.after > 0.0) {
        (false, true) => "new".to_owned(),
        (true, false) => "gone".to_owned(),
        _ => format!("{:+.1}%", change.percent_of(change.before)),
    }
}

fn verdict(change: &Change, measure: &Measure) -> &'static str {
    let is_size =
        measure.name_and_unit().1 == "bytes" || measure.aggregation() == Aggregation::Gauge;
    match change.delta() {
        _ if !change.is_beyond_noise => "noise",
        0.0.. if is_size => "larger",
        _ if is_size => "smaller",
        0.0.. if measure.has_waits() => "longer",
        0.0.. => "hotter",
        _ if measure.has_waits() => "shorter",
        _ => "colder",
    }
}
