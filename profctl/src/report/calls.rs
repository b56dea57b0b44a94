//! The callers or callees of one function.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use profd_profile::{Direction, Profile, printable};
use serde_json::json;

use crate::{
    console::{self, percent, some_of},
    summary::{self, Column},
    table,
};

pub(super) fn print(
    profile: &Profile,
    wanted: &str,
    direction: Direction,
    json: bool,
) -> Result<()> {
    let function = find(profile, wanted)?;
    let (total, neighbours) = profile.neighbours(|frame| frame.name == function, direction);
    let whole = profile.total();
    let (list, heading) = match direction {
        Direction::Callers => ("callers", "CALLER"),
        Direction::Callees => ("callees", "CALLEE"),
    };
    if json {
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
        let mut document = summary::json_document(&profile.overview(), list, rows.collect());
        document["function"] =
            json!({ "symbol": function, "samples": total.count, "value": total.value });
        return console::print_json(&document);
    }
    let measure = profile.measure();
    let size = if measure.has_waits() { Column::Time } else { Column::Samples };
    let rows = neighbours.iter().map(|&((name, binary), amount)| {
        let numbers = [
            summary::share(amount, total),
            summary::share(amount, whole),
            size.cell([amount, total], whole, profile.duration()),
        ];
        numbers.into_iter().chain([summary::or_dash(binary), name].map(String::from)).collect()
    });
    let header = ["SHARE", "TOTAL", size.heading(measure), "BINARY", heading];
    let table = table::render(&header, 3, rows);
    let (name, share) = (printable(function), summary::share(total, whole));
    let total = summary::show_amount(total, measure);
    console::print(format!("{name}: {share} of the profile, {total}\n\n{table}"))
}

/// The name that `wanted` is, or else the only one that it is a part of.
fn find<'a>(profile: &'a Profile, wanted: &str) -> Result<&'a str> {
    let names = profile.samples().flat_map(|sample| sample.frames()).map(|frame| frame.name);
    let candidates: BTreeSet<_> = names.filter(|name| name.contains(wanted)).collect();
    match (candidates.get(wanted), candidates.first()) {
        (Some(name), _) => Ok(name),
        (None, Some(name)) if candidates.len() == 1 => Ok(name),
        (None, Some(_)) => {
            bail!("{wanted} is part of several names: {}; give one in full", some_of(&candidates))
        }
        (None, None) => {
            bail!("no function in the profile is named {wanted}; --children lists them all")
        }
    }
}
