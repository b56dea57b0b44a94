//! The callers or callees of one function.

use anyhow::Result;
use profd_profile::{Direction, Profile, printable};
use serde_json::{Map, Value, json};

use crate::{
    console::{self, percent},
    summary::{self, Column, Layout},
    table,
    view::find_function,
};

pub(crate) fn print(
    profile: &Profile,
    wanted: &str,
    direction: Direction,
    layout: &Layout,
    more: Map<String, Value>,
) -> Result<()> {
    let function = find_function(profile, wanted)?;
    let (total, mut neighbours) = profile.neighbours(|frame| function.holds(frame), direction);
    let omitted =
        neighbours.drain(layout.limit.unwrap_or(usize::MAX).min(neighbours.len())..).count();
    let overview = profile.overview();
    let whole = overview.total;
    let (list, heading) = match direction {
        Direction::Callers => ("callers", "CALLER"),
        Direction::Callees => ("callees", "CALLEE"),
    };
    if layout.json {
        let rows = neighbours.iter().map(|&((name, binary), amount)| {
            json!({
                "symbol": name,
                "dso": (!binary.is_empty()).then_some(binary),
                "samples": amount.count,
                "value": amount.value,
                "percent": percent(amount.value, whole.value),
                "percent_of_function": percent(amount.value, total.value),
            })
        });
        let mut document = summary::json_document(&overview, list, rows.collect(), more);
        document["function"] =
            json!({ "symbol": function.name, "samples": total.count, "value": total.value });
        return console::print_json(&document);
    }
    let measure = profile.measure();
    let size = Column::amount(measure);
    let rows = neighbours.iter().map(|&((name, binary), amount)| {
        let numbers = [
            summary::share(amount, total),
            summary::share(amount, whole),
            size.cell(&summary::bare_row(amount), &overview),
        ];
        numbers.into_iter().chain([summary::or_dash(binary), name].map(String::from)).collect()
    });
    let header = ["SHARE", "TOTAL", size.heading(measure), "BINARY", heading];
    let table = table::render(&header, 3, rows);
    let (name, share) = (printable(&function.name), summary::share(total, whole));
    let total = summary::show_amount(total, measure, overview.duration);
    console::print(format!(
        "{name}: {share} of the profile, {total}\n\n{table}{}",
        summary::footer(omitted)
    ))
}
