//! The interned storage behind a profile.

use std::time::SystemTime;

use crate::{
    index::{Map, Set, narrow},
    locations::{LocationId, Locations},
    sample_type::SampleType,
    stacks::{StackId, Stacks},
    strings::StringId,
    weight::Weight,
};

/// A sample type and a set of labels, in the builder that gave out the id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SeriesId(pub(crate) u32);

/// A series and a stack, in the builder that gave out the id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampleId(pub(crate) u32);

/// Keys and values, ordered by key.
pub(crate) type Labels = Box<[(StringId, StringId)]>;

/// One sample by itself. What differs for each is kept here, and so multiplies no series.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StoredOccurrence {
    pub sample: SampleId,
    pub time: SystemTime,
    pub value: u64,
    /// A position in [`Tables::contexts`].
    pub context: u32,
}

/// Entries that no sample refers to are harmless.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tables {
    pub locations: Locations,
    pub stacks: Stacks,
    pub series: Set<(SampleType, Labels)>,
    pub samples: Map<(SeriesId, StackId), Weight>,
    /// For a profile with [`Columns`](crate::Columns), all values of each of the samples in turn.
    pub columns: Vec<i64>,
    pub occurrences: Vec<StoredOccurrence>,
    pub contexts: Set<Labels>,
}

impl Tables {
    /// Each figure covers an entry, its place in a hash table, room to grow, and its encoding.
    pub(crate) fn bytes(&self) -> usize {
        2 * self.locations.strings.text_bytes()
            + 40 * self.locations.strings.len()
            + 80 * self.locations.len()
            + 48 * self.locations.frame_count()
            + 40 * self.stacks.len()
            + 300 * (self.series.len() + self.contexts.len())
            + 100 * self.samples.len()
            + 16 * self.columns.len()
            + 48 * self.occurrences.len()
    }

    pub(crate) fn string(&self, id: StringId) -> &str {
        self.locations.strings.get(id)
    }

    /// Order does not matter, and an empty value is the same as none.
    fn store_labels(&mut self, labels: &[(&str, &str)]) -> Labels {
        let mut labels: Vec<_> = labels.iter().filter(|(_, value)| !value.is_empty()).collect();
        labels.sort_unstable();
        labels.dedup();
        let strings = &mut self.locations.strings;
        labels.iter().map(|(key, value)| (strings.add(key), strings.add(value))).collect()
    }

    pub(crate) fn labels<'a>(
        &'a self,
        labels: &'a Labels,
    ) -> impl Iterator<Item = (&'a str, &'a str)> + Clone {
        labels.iter().map(|&(key, value)| (self.string(key), self.string(value)))
    }

    pub(crate) fn add_series(
        &mut self,
        sample_type: SampleType,
        labels: &[(&str, &str)],
    ) -> SeriesId {
        let labels = self.store_labels(labels);
        SeriesId(narrow(self.series.insert_full((sample_type, labels)).0))
    }

    pub(crate) fn call(&mut self, caller: StackId, location: LocationId) -> StackId {
        self.stacks.call(&self.locations, caller, location)
    }

    pub(crate) fn add_stack(&mut self, root_first: impl Iterator<Item = LocationId>) -> StackId {
        root_first.fold(StackId::EMPTY, |caller, location| self.call(caller, location))
    }

    /// `None` if it weighs nothing.
    pub(crate) fn add_sample(
        &mut self,
        series: SeriesId,
        stack: StackId,
        weight: Weight,
    ) -> Option<SampleId> {
        let entry = (weight != Weight::default()).then(|| self.samples.entry((series, stack)))?;
        let id = SampleId(narrow(entry.index()));
        *entry.or_default() += weight;
        Some(id)
    }

    /// With columns, a sample is kept even if it weighs nothing.
    pub(crate) fn add_with_columns(
        &mut self,
        (series, stack): (SeriesId, StackId),
        weight: Weight,
        columns: &[i64],
    ) -> Option<SampleId> {
        if columns.is_empty() {
            return self.add_sample(series, stack, weight);
        }
        let entry = self.samples.entry((series, stack));
        let position = entry.index();
        *entry.or_default() += weight;
        self.columns.resize(self.samples.len() * columns.len(), 0);
        for (sum, value) in self.columns[position * columns.len()..].iter_mut().zip(columns) {
            *sum = sum.saturating_add(*value);
        }
        Some(SampleId(narrow(position)))
    }

    pub(crate) fn columns_of(&self, position: usize) -> &[i64] {
        let width = self.columns.len() / self.samples.len();
        &self.columns[position * width..][..width]
    }

    pub(crate) fn add_occurrence(
        &mut self,
        sample: SampleId,
        (time, value): (SystemTime, u64),
        context: &[(&str, &str)],
    ) {
        let context = self.store_labels(context);
        let context = narrow(self.contexts.insert_full(context).0);
        self.occurrences.push(StoredOccurrence { sample, time, value, context });
    }
}
