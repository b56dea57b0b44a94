//! A profile as it arrives, and what its reader should know about it.

use std::mem;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use profd_profile::{Profile, Selector};
use profd_proto::v1::{ProfileChunk, ProfileSummary, TimeRange};

use crate::{
    console::{self, percent, some_of},
    selection, time,
};

const MAX_BYTES: usize = 512 << 20;
const TOLERATED_PERCENT: f64 = 1.0;

pub(crate) struct Answer {
    pub(crate) profile: Profile,
    pub(crate) summary: ProfileSummary,
}

impl Answer {
    /// Says on stderr what is missing from the profile.
    pub(crate) fn warn(&self, selector: &Selector) {
        flaws(&self.summary).iter().for_each(console::warn);
        if self.profile.samples().len() == 0 {
            console::warn(selection::explain_emptiness(selector));
        }
    }
}

/// What a profile with this summary lacks, worst first.
pub(crate) fn flaws(summary: &ProfileSummary) -> Vec<String> {
    let ProfileSummary { samples, lost_samples: lost, truncated_samples: truncated, .. } = *summary;
    let mut flaws = Vec::new();
    let share = percent(lost, samples.saturating_add(lost));
    if share > TOLERATED_PERCENT {
        flaws.push(format!(
            "{lost} samples were lost to a full ring buffer, and this profile has {samples}; try a lower --frequency"
        ));
    }
    let share = percent(truncated, samples);
    if share > TOLERATED_PERCENT {
        flaws.push(format!(
            "{share:.1}% of the stacks are truncated ({truncated} of {samples}); `profctl status` shows a daemon's reasons"
        ));
    }
    if !summary.pending_binaries.is_empty() {
        let binaries = some_of(&summary.pending_binaries);
        flaws.push(format!(
            "names are missing while these are still being indexed: {binaries}; try again shortly"
        ));
    }
    if !summary.gaps.is_empty() {
        flaws.push(format!("there is no history {}", some_of(summary.gaps.iter().map(show_gap))));
    }
    flaws
}

fn show_gap(gap: &TimeRange) -> String {
    let show = |end| timestamp(end).map_or_else(|| "?".to_owned(), time::show);
    format!("from {} to {}", show(gap.start), show(gap.end))
}

pub(crate) fn timestamp(time: Option<prost_types::Timestamp>) -> Option<Timestamp> {
    time.and_then(|time| Timestamp::new(time.seconds, time.nanos).ok())
}

/// Joins chunks into profiles.
#[derive(Default)]
pub(super) struct Assembler {
    pprof: Vec<u8>,
}

impl Assembler {
    pub(super) fn add(&mut self, chunk: ProfileChunk) -> Result<Option<Answer>> {
        self.pprof.extend(chunk.pprof);
        let limit = MAX_BYTES >> 20;
        ensure!(
            self.pprof.len() <= MAX_BYTES,
            "the profile is over {limit} MiB; ask for less time, or fewer processes"
        );
        let Some(summary) = chunk.summary else { return Ok(None) };
        let profile = Profile::from_pprof(&mem::take(&mut self.pprof))
            .context("cannot read the daemon's profile")?;
        Ok(Some(Answer { profile, summary }))
    }
}
