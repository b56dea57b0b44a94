//! A profile added up by function, binary, line or label.

use std::{cmp::Reverse, collections::HashMap, convert::Infallible, str::FromStr};

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use profd_profile::{Frame, Profile, Sample, is_standard_label};

/// What rows are told apart by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Key {
    Binary,
    Function,
    Line,
    Label(String),
}

impl FromStr for Key {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(match text.trim().to_lowercase().as_str() {
            "dso" | "binary" => Self::Binary,
            "symbol" | "sym" | "function" => Self::Function,
            "line" | "srcline" => Self::Line,
            standard if is_standard_label(standard) => Self::Label(standard.to_owned()),
            _ => Self::Label(text.trim().to_owned()),
        })
    }
}

impl Key {
    /// The labels, then the binary and the function.
    pub(crate) fn functions_by(labels: &[String]) -> Vec<Self> {
        labels.iter().cloned().map(Self::Label).chain([Self::Binary, Self::Function]).collect()
    }

    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Binary => "dso",
            Self::Function => "symbol",
            Self::Line => "line",
            Self::Label(label) => label,
        }
    }

    pub(crate) fn heading(&self) -> String {
        match self {
            Self::Binary => "BINARY".to_owned(),
            Self::Function => "FUNCTION".to_owned(),
            key => key.name().to_uppercase(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Amount {
    pub(crate) samples: u64,
    /// In the profile's measure. Shares go by this, since samples may differ in worth.
    pub(crate) value: u64,
}

impl Amount {
    pub(crate) fn of(profile: &Profile) -> Self {
        Self { samples: profile.total_count(), value: profile.total_value() }
    }

    pub(crate) fn of_sample(sample: &Sample<'_>) -> Self {
        Self { samples: sample.count, value: sample.value }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.value = self.value.saturating_add(other.value);
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    /// Samples taken right here, and waits that began here.
    pub(crate) own: Amount,
    /// Samples taken here or in anything called from here, each counted once.
    pub(crate) total: Amount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    Own,
    Total,
}

/// A row's value for each key; empty where it has none.
pub(crate) type Cells = Vec<String>;

pub(crate) struct Breakdown {
    pub(crate) whole: Amount,
    rows: Vec<(Cells, Tally)>,
}

/// The parts of a frame that the keys ask for.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Place<'a> {
    binary: &'a str,
    function: &'a str,
    line: (&'a str, u32),
}

impl<'a> Place<'a> {
    fn of(frame: &Frame<'a>, keys: &[Key]) -> Self {
        let mut place = Self::default();
        for key in keys {
            match key {
                Key::Binary => {
                    place.binary = frame.mapping.map_or("", |mapping| mapping.file_name());
                }
                Key::Function => place.function = frame.name,
                Key::Line if frame.file.is_empty() || frame.label_key().is_some() => {}
                Key::Line => place.line = (frame.file, frame.line),
                Key::Label(_) => {}
            }
        }
        place
    }

    fn cells(&self, keys: &[Key], labels: &[&str]) -> Cells {
        let cell = |(key, label): (&Key, &&str)| match (key, self.line) {
            (Key::Binary, _) => self.binary.to_owned(),
            (Key::Function, _) => self.function.to_owned(),
            (Key::Line, (file, 0)) => file.to_owned(),
            (Key::Line, (file, line)) => format!("{file}:{line}"),
            (Key::Label(_), _) => (*label).to_owned(),
        };
        keys.iter().zip(labels).map(cell).collect()
    }
}

impl Breakdown {
    pub(crate) fn new(profile: &Profile, keys: &[Key]) -> Self {
        let mut label_sets = IndexSet::<Vec<&str>, RandomState>::default();
        // The first is that of a sample without frames.
        let mut places = IndexSet::<_, RandomState>::from_iter([Place::default()]);
        let mut places_at = HashMap::<_, Vec<usize>, RandomState>::default();
        // Beside each tally, the last sample that it counted, so that recursion counts once.
        let mut tallies = IndexMap::<_, (Tally, Option<usize>), RandomState>::default();
        let needs_frames = keys.iter().any(|key| !matches!(key, Key::Label(_)));
        let mut stack = Vec::new();
        for (number, sample) in profile.samples().enumerate() {
            let label =
                |key: &Key| if let Key::Label(label) = key { sample.label(label) } else { None };
            let (labels, _) = label_sets
                .insert_full(keys.iter().map(|key| label(key).unwrap_or_default()).collect());
            stack.clear();
            for &location in if needs_frames { sample.locations() } else { &[] } {
                stack.extend_from_slice(places_at.entry(location).or_insert_with(|| {
                    let frames = profile.frames_at(location);
                    frames.map(|frame| places.insert_full(Place::of(&frame, keys)).0).collect()
                }));
            }
            let own = needs_frames.then(|| profile.own_location(&sample)).flatten();
            let (leaf, amount) =
                (own.map_or(0, |own| places_at[&own][0]), Amount::of_sample(&sample));
            tallies.entry((labels, leaf)).or_default().0.own.add(amount);
            for &place in stack.iter().chain([&leaf]) {
                let (tally, last) = tallies.entry((labels, place)).or_default();
                if last.replace(number) != Some(number) {
                    tally.total.add(amount);
                }
            }
        }
        let rows = tallies.iter().map(|(&(labels, place), &(tally, _))| {
            (places[place].cells(keys, &label_sets[labels]), tally)
        });
        Self { whole: Amount::of(profile), rows: rows.collect() }
    }

    /// Largest first.
    pub(crate) fn sorted(&self, order: Order) -> Vec<(&Cells, Tally)> {
        let mut rows: Vec<_> = self.rows.iter().map(|(cells, tally)| (cells, *tally)).collect();
        rows.sort_unstable_by_key(|&(cells, Tally { own, total })| match order {
            Order::Own => (Reverse(own.value), Reverse(total.value), cells),
            Order::Total => (Reverse(total.value), Reverse(own.value), cells),
        });
        rows
    }
}
