//! Adding profiles up.

use std::borrow::Cow;

use crate::{
    model::{Header, Measure, Profile},
    transform::Copier,
};

/// Two profiles measure different things.
#[derive(Debug, thiserror::Error)]
#[error("a profile of {0} cannot be added to one of {1}")]
pub struct MergeError(Measure, Measure);

impl Profile {
    /// Adds the samples of `other`. The duration becomes the time that either covers, counting
    /// overlap once. CPU time added to bare samples gives bare samples.
    pub fn merge(&mut self, other: &Self) -> Result<(), MergeError> {
        let mut other = Cow::Borrowed(other);
        if self.measure() != other.measure() && !Self::unify([self, other.to_mut()]) {
            return Err(MergeError(other.measure().clone(), self.measure().clone()));
        }
        let mut copier = Copier::new(&other.tables, &mut self.tables);
        other.samples().for_each(|sample| copier.copy(sample));
        self.header.merge(&other.header);
        Ok(())
    }

    /// Gives both the same measure, if one is of bare samples and the other can be.
    pub(crate) fn unify(both: [&mut Self; 2]) -> bool {
        let rank = |profile: &Self| {
            let ranked = [Measure::Cpu, Measure::Samples, Measure::Fractions];
            ranked.iter().position(|measure| measure == profile.measure())
        };
        let [one, other] = both;
        let (lower, higher) = match rank(one).zip(rank(other)) {
            Some((first, second)) if first < second => (one, other),
            Some((first, second)) if first > second => (other, one),
            _ => return one.measure() == other.measure(),
        };
        let unit = higher.folded_unit();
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
