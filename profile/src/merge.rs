//! Adding profiles up.

use std::borrow::Cow;

use crate::{
    copier::Copier,
    measure::Measure,
    model::{Header, Profile},
    sample_type::Aggregation,
};

/// Two profiles measure different things.
#[derive(Debug, thiserror::Error)]
#[error("a profile of {0} cannot be added to one of {1}")]
pub struct MergeError(Measure, Measure);

impl Measure {
    /// Fails unless a profile of `other` can be [merged](Profile::merge) into one of this.
    pub fn check_addable(&self, other: &Self) -> Result<(), MergeError> {
        let is_addable = self == other || self.coarseness().zip(other.coarseness()).is_some();
        is_addable.then_some(()).ok_or_else(|| MergeError(other.clone(), self.clone()))
    }

    /// Among the measures that count samples, each can be turned into those that rank higher.
    fn coarseness(&self) -> Option<usize> {
        [Self::CPU, Self::Samples, Self::Fractions].iter().position(|measure| measure == self)
    }
}

impl Profile {
    /// Adds the samples of `other`. The duration becomes the time that either covers, counting
    /// overlap once. CPU time added to bare samples gives bare samples.
    pub fn merge(&mut self, other: &Self) -> Result<(), MergeError> {
        let mut other = Cow::Borrowed(other);
        if self.measure() != other.measure() && !Self::unify([self, other.to_mut()]) {
            return Err(MergeError(other.measure().clone(), self.measure().clone()));
        }
        if self.columns() != other.columns() {
            self.drop_columns();
            other.to_mut().drop_columns();
        }
        Copier::new(&other, &mut self.tables, None).copy(|to, sample| Some(to.unchanged(sample)));
        self.header.merge(&other.header);
        Ok(())
    }

    /// Takes in a later profile of the same threads. A sum grows by it, and a gauge is replaced.
    pub fn append(&mut self, later: &Self) -> Result<(), MergeError> {
        if self.measure() == later.measure() && self.measure().aggregation() == Aggregation::Gauge {
            self.tables.clone_from(&later.tables);
            self.header.merge(&later.header);
            return Ok(());
        }
        self.merge(later)
    }

    /// Gives both the same measure, if one is of bare samples and the other can be.
    pub(crate) fn unify(both: [&mut Self; 2]) -> bool {
        let [one, other] = both;
        let (lower, higher) = match one.measure().coarseness().zip(other.measure().coarseness()) {
            Some((first, second)) if first < second => (one, other),
            Some((first, second)) if first > second => (other, one),
            _ => return one.measure() == other.measure(),
        };
        let unit = higher.folded_unit();
        lower.drop_columns();
        for weight in lower.tables.samples.values_mut() {
            weight.value = weight.count.saturating_mul(unit);
        }
        (lower.header.measure, lower.header.period) = (higher.measure().clone(), unit);
        true
    }
}

impl Header {
    pub(crate) fn merge(&mut self, other: &Self) {
        let sum = self.duration.saturating_add(other.duration);
        let start = self.start.into_iter().chain(other.start).min();
        let end = |header: &Self| header.start?.checked_add(header.duration);
        let span = || end(self)?.max(end(other)?).duration_since(start?).ok();
        self.duration = span().map_or(sum, |span| span.min(sum));
        self.start = start;
        self.period =
            [self.period, other.period].into_iter().filter(|&period| period > 0).min().unwrap_or(0);
        for comment in &other.comments {
            if !self.comments.contains(comment) {
                self.comments.push(comment.clone());
            }
        }
    }
}
