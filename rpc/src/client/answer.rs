//! A profile as it arrives.

use std::mem;

use anyhow::{Context, Result, ensure};
use profd_profile::Profile;
use profd_proto::v1::{ProfileChunk, ProfileSummary};

use crate::summary::{ends, missing};

const MAX_BYTES: usize = 512 << 20;

/// A profile, and what it covers.
#[derive(Clone, Default)]
pub struct Answer {
    pub profile: Profile,
    pub summary: ProfileSummary,
}

/// An [`Answer`] that is still pprof, and so a tenth of the size.
pub struct Packed {
    pub pprof: Vec<u8>,
    pub summary: ProfileSummary,
}

impl Packed {
    /// Takes a few milliseconds for each thousand stacks.
    pub fn unpack(self) -> Result<Answer> {
        let Self { pprof, summary } = self;
        let mut profile =
            Profile::from_pprof(&pprof).context("cannot read the daemon's profile")?;
        // Or the time when the daemon was down would count as idle.
        if let Some(range @ (start, end)) = summary.range.as_ref().and_then(ends) {
            let length = end.duration_since(start).unwrap_or_default();
            let covered = length.saturating_sub(missing(&summary.gaps, range));
            profile.set_duration(profile.duration().min(covered));
        }
        Ok(Answer { profile, summary })
    }
}

/// Joins chunks into profiles.
#[derive(Default)]
pub struct Assembler {
    pprof: Vec<u8>,
}

impl Assembler {
    /// The profile, if this chunk is its last.
    pub fn add(&mut self, chunk: ProfileChunk) -> Result<Option<Packed>> {
        self.pprof.extend(chunk.pprof);
        let limit = MAX_BYTES >> 20;
        ensure!(
            self.pprof.len() <= MAX_BYTES,
            "the profile is over {limit} MiB; ask for less time, or fewer processes"
        );
        Ok(chunk.summary.map(|summary| Packed { pprof: mem::take(&mut self.pprof), summary }))
    }
}
