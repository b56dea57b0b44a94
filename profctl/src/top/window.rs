//! The stretch of time that the live table adds up.

use std::{collections::VecDeque, time::Duration};

use profd_proto::v1::ProfileSummary;

use crate::{
    breakdown::{Breakdown, Key},
    daemon::Answer,
};

const MOST_ROWS: usize = 100_000;
/// Reached only if a daemon's profiles claim to span less time than they do.
const MOST_SLICES: usize = 2_000;

pub(super) struct Window {
    pub(super) keys: Vec<Key>,
    /// How long a slice stays in. `None` is for ever.
    span: Option<Duration>,
    slices: VecDeque<Slice>,
    pub(super) breakdown: Breakdown,
    pub(super) duration: Duration,
    pub(super) summary: ProfileSummary,
}

struct Slice {
    breakdown: Breakdown,
    duration: Duration,
    truncated: u64,
    lost: u64,
}

impl Window {
    pub(super) fn new(keys: Vec<Key>, span: Option<Duration>) -> Self {
        Self {
            keys,
            span,
            slices: VecDeque::new(),
            breakdown: Breakdown::default(),
            duration: Duration::ZERO,
            summary: ProfileSummary::default(),
        }
    }

    pub(super) fn push(&mut self, Answer { profile, summary }: Answer) {
        let slice = Slice {
            breakdown: Breakdown::new(&profile, &self.keys),
            duration: profile.duration(),
            truncated: summary.truncated_samples,
            lost: summary.lost_samples,
        };
        self.breakdown.add(&slice.breakdown);
        self.breakdown.keep_largest(MOST_ROWS);
        self.duration = self.duration.saturating_add(slice.duration);
        self.summary.truncated_samples =
            self.summary.truncated_samples.saturating_add(slice.truncated);
        self.summary.lost_samples = self.summary.lost_samples.saturating_add(slice.lost);
        self.summary.pending_binaries = summary.pending_binaries;
        if self.summary.gaps.is_empty() {
            self.summary.gaps = summary.gaps;
        }
        if let Some(span) = self.span {
            self.slices.push_back(slice);
            self.shrink_to(span);
        }
        self.summary.samples = self.breakdown.whole.samples;
    }

    fn shrink_to(&mut self, span: Duration) {
        loop {
            let is_crowded = self.slices.len() > MOST_SLICES;
            // Half a slice of slack keeps the length steady although slices vary a little.
            let is_old = |slice: &mut Slice| {
                is_crowded || self.duration.saturating_sub(slice.duration / 2) > span
            };
            if self.slices.len() == 1 {
                return;
            }
            let Some(old) = self.slices.pop_front_if(is_old) else { return };
            self.breakdown.subtract(&old.breakdown);
            self.duration = self.duration.saturating_sub(old.duration);
            self.summary.truncated_samples =
                self.summary.truncated_samples.saturating_sub(old.truncated);
            self.summary.lost_samples = self.summary.lost_samples.saturating_sub(old.lost);
        }
    }
}
