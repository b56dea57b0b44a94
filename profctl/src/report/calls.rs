//! The callers or callees of one function.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use anyhow::{Result, bail};
use profd_profile::{Frame, Profile, printable};
use serde_json::json;

use crate::{
    breakdown::Amount,
    console::{self, percent, some_of},
    summary, table,
};

#[derive(Clone, Copy)]
pub(super) enum Direction {
    Callers,
    Callees,
}

/// A function's name, and its binary's.
type Function<'a> = (&'a str, &'a str);

pub(super) fn print(
    profile: &Profile,
    wanted: &str,
    direction: Direction,
    json: bool,
) -> Result<()> {
    let function = find(profile, wanted)?;
    let (total, neighbours) = neighbours(profile, function, direction);
    let whole = Amount::of(profile);
    let (list, heading) = match direction {
        Direction::Callers => ("callers", "CALLER"),
        Direction::Callees => ("callees", "CALLEE"),
    };
    if json {
        let rows = neighbours.iter().map(|&((name, binary), amount)| {
            json!({
                "symbol": name,
                "dso": (!binary.is_empty()).then_some(binary),
                "samples": amount.samples,
                "value": amount.value,
                "percent": percent(amount.value, whole.value),
                "percent_of_function": percent(amount.value, total.value),
            })
        });
        let mut document = summary::json_document(profile, list, rows.collect());
        document["function"] =
            json!({ "symbol": function, "samples": total.samples, "value": total.value });
        return console::print_json(&document);
    }
    let rows = neighbours.iter().map(|&((name, binary), amount)| {
        let numbers = [
            summary::share(amount, total),
            summary::share(amount, whole),
            amount.samples.to_string(),
        ];
        numbers.into_iter().chain([summary::or_dash(binary), name].map(String::from)).collect()
    });
    let header = ["SHARE", "TOTAL", "SAMPLES", "BINARY", heading].map(String::from);
    let table = table::render(&header, 3, &rows.collect::<Vec<_>>());
    let (name, share) = (printable(function), summary::share(total, whole));
    console::print(format!("{name}: {share} of the profile, {} samples\n\n{table}", total.samples))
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

/// The function's total, and how much of it goes through each neighbour, largest first.
fn neighbours<'a>(
    profile: &'a Profile,
    function: &str,
    direction: Direction,
) -> (Amount, Vec<(Function<'a>, Amount)>) {
    let identify =
        |frame: Frame<'a>| (frame.name, frame.mapping.map_or("", |mapping| mapping.file_name()));
    let mut total = Amount::default();
    let mut amounts = BTreeMap::<_, Amount>::new();
    for sample in profile.samples() {
        let frames = sample.frames().map(identify);
        let path: Vec<_> = match direction {
            Direction::Callers => frames.rev().chain([("[root]", "")]).collect(),
            Direction::Callees => frames.chain([("[self]", "")]).collect(),
        };
        // A set, so that recursion counts a sample once for each neighbour.
        let found: BTreeSet<_> =
            path.windows(2).filter(|pair| pair[0].0 == function).map(|pair| pair[1]).collect();
        if !found.is_empty() {
            total.add(Amount::of_sample(&sample));
        }
        for neighbour in found {
            amounts.entry(neighbour).or_default().add(Amount::of_sample(&sample));
        }
    }
    let mut amounts = Vec::from_iter(amounts);
    amounts.sort_by_key(|(_, amount)| Reverse(amount.value));
    (total, amounts)
}
