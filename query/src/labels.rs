//! Totals by label.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::{
    coverage::HostFailure,
    error::{ErrorKind, Result},
};

/// The most entries in a [`Labels`].
pub const MAX_LABEL_ENTRIES: usize = 10_000;
/// Leaves room under the 4 MiB that gRPC clients accept.
const MAX_LIST_BYTES: usize = 3 << 20;
/// What an entry takes beside its text.
const ENTRY_BYTES: usize = 80;

/// What samples are added up by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LabelKey {
    /// The name of each label that they have.
    Names,
    /// The value of this one, which is empty where it is missing.
    ValueOf(String),
}

/// Which list is wanted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LabelsOptions {
    /// What its entries are.
    pub key: LabelKey,
    /// At most [`MAX_LABEL_ENTRIES`].
    pub limit: usize,
}

/// The names of the labels, or the values of one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels {
    /// Each with the value of the samples that carry it: largest first, then by text.
    pub entries: Vec<(String, u64)>,
    /// Entries that were left out by the limit, or for their size.
    pub omitted: u64,
    /// Of all the samples that were looked at.
    pub total: u64,
    /// Ordered by name.
    pub failed_hosts: Vec<HostFailure>,
}

/// Adds up values by text, within a limit on memory.
pub struct Ranking {
    values: HashMap<String, u64>,
    bytes_left: usize,
}

impl Ranking {
    /// It may take this much memory.
    pub fn new(bytes: usize) -> Self {
        Self { values: HashMap::default(), bytes_left: bytes }
    }

    /// Fails if the text is new and there is no room for it.
    pub fn add(&mut self, text: &str, value: u64) -> Result<()> {
        if let Some(sum) = self.values.get_mut(text) {
            *sum = sum.saturating_add(value);
            return Ok(());
        }
        self.bytes_left = self.bytes_left.checked_sub(text.len() + ENTRY_BYTES).ok_or_else(|| {
            ErrorKind::Exhausted.because(
                "the label has too many values; ask for a shorter range or fewer processes, or raise query_mib",
            )
        })?;
        self.values.insert(text.to_owned(), value);
        Ok(())
    }

    /// Largest first, then by text.
    pub fn finish(self) -> Vec<(String, u64)> {
        let mut ranked = Vec::from_iter(self.values);
        ranked.sort_unstable_by(|one, other| {
            (Reverse(one.1), &one.0).cmp(&(Reverse(other.1), &other.0))
        });
        ranked
    }

    /// The first entries that `limit` and the size of a message allow, without the empty text.
    pub fn into_labels(self, limit: usize, total: u64) -> Labels {
        let (mut labels, mut bytes) = (Labels { total, ..Labels::default() }, 0);
        for entry in self.finish().into_iter().filter(|(text, _)| !text.is_empty()) {
            bytes += entry.0.len() + ENTRY_BYTES;
            if labels.entries.len() < limit && bytes <= MAX_LIST_BYTES {
                labels.entries.push(entry);
            } else {
                labels.omitted += 1;
            }
        }
        labels
    }
}
