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
        match (self.measure(), other.measure()) {
            (ours, theirs) if ours == theirs => {}
            (Measure::Cpu, Measure::Samples) => self.reduce_to_samples(),
            (Measure::Samples, Measure::Cpu) => other.to_mut().reduce_to_samples(),
            (ours, theirs) => return Err(MergeError(theirs.clone(), ours.clone())),
        }
        let mut copier = Copier::new(&other.tables, &mut self.tables);
        other.samples().for_each(|sample| copier.copy(sample));
        self.header.merge(&other.header);
        Ok(())
    }

    pub(crate) fn reduce_to_samples(&mut self) {
        for weight in self.tables.samples.values_mut() {
            weight.value = weight.count;
        }
        self.header.measure = Measure::Samples;
        self.header.period = 1;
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
