//! What there is to say about a profile as a whole.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use crate::{
    frame_kind::FrameKind,
    labels::{STATE, THROTTLED},
    measure::Measure,
    model::Profile,
    weight::Weight,
};

/// The values of [`STATE`]; time on a CPU has none.
pub const STATES: [&str; 3] = ["", "blocked", "runnable"];

const MAX_UNNAMED: usize = 3;

/// A profile without its stacks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Overview {
    /// What its values stand for.
    pub measure: Measure,
    /// The sum of its samples.
    pub total: Weight,
    /// The count of those that are truncated.
    pub truncated: u64,
    /// When it began, if that is known.
    pub start: Option<SystemTime>,
    /// The time that it spans, or zero if that is not known.
    pub duration: Duration,
    /// The value that has each of [`STATES`].
    pub by_state: [u64; 3],
    /// The part of the runnable time that is [`THROTTLED`].
    pub throttled: u64,
    /// The paths of the binaries that have most self time without symbols, each with that value.
    pub unnamed: Vec<(String, u64)>,
    /// The keys of the labels that any sample has.
    pub labels: BTreeSet<String>,
}

impl Overview {
    /// Whether the profile has no samples.
    pub fn is_empty(&self) -> bool {
        self.total == Weight::default()
    }
}

impl Profile {
    /// What there is to say about it as a whole.
    pub fn overview(&self) -> Overview {
        let mut by_series = vec![None; self.tables.series.len()];
        for sample in self.samples() {
            by_series[sample.series.0 as usize].get_or_insert((sample, Weight::default())).1 +=
                sample.weight();
        }
        let (mut by_state, mut throttled, mut labels) = ([0_u64; 3], 0_u64, BTreeSet::new());
        for (sample, weight) in by_series.into_iter().flatten() {
            labels.extend(sample.labels().map(|(key, _)| key));
            throttled =
                throttled.saturating_add(sample.label(THROTTLED).map_or(0, |_| weight.value));
            let state = sample.label(STATE).unwrap_or_default();
            if let Some(position) = STATES.iter().position(|&it| it == state) {
                by_state[position] = by_state[position].saturating_add(weight.value);
            }
        }
        Overview {
            measure: self.measure().clone(),
            total: self.total(),
            truncated: self.truncated_count(),
            start: self.start(),
            duration: self.duration(),
            by_state,
            throttled,
            unnamed: self.unnamed(),
            labels: labels.into_iter().map(str::to_owned).collect(),
        }
    }

    fn unnamed(&self) -> Vec<(String, u64)> {
        let (locations, mut by_path) = (&self.tables.locations, BTreeMap::<_, Weight>::new());
        for sample in self.samples() {
            let own = sample.self_location().map(|id| locations.position(id));
            if let Some(mapping) = own
                .filter(|it| !it.is_named && it.kind == FrameKind::Native)
                .and_then(|it| it.mapping)
            {
                *by_path.entry(locations.mapping(mapping).path).or_default() += sample.weight();
            }
        }
        let mut all: Vec<_> =
            by_path.into_iter().filter(|(path, _)| path.starts_with('/')).collect();
        all.sort_by_key(|(_, weight)| Reverse(weight.value));
        all.into_iter()
            .take(MAX_UNNAMED)
            .map(|(path, weight)| (path.to_owned(), weight.value))
            .collect()
    }
}
