//! A profile as it arrives.

use std::{mem, time::Duration};

use anyhow::{Context, Result, ensure};
use profd_profile::{Pprof, Profile};
use profd_proto::v1::{ProfileChunk, ProfileSummary};

use crate::summary::{covered, ends};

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

/// A [`Packed`] that is ready to be added to a [`Sum`](super::Sum).
pub struct Parsed {
    pub(super) pprof: Pprof,
    pub(super) summary: ProfileSummary,
}

impl Packed {
    /// Takes about a millisecond for each thousand stacks.
    pub fn parse(self) -> Result<Parsed> {
        let pprof = Pprof::parse(&self.pprof).context("cannot read the daemon's profile")?;
        Ok(Parsed { pprof, summary: self.summary })
    }

    pub fn unpack(self) -> Result<Answer> {
        let parsed = self.parse()?;
        let mut profile = Profile::from(&parsed.pprof);
        profile.set_duration(parsed.covered());
        Ok(Answer { profile, summary: parsed.summary })
    }
}

impl Parsed {
    /// Without the gaps, or the time when the daemon was down would count as idle.
    pub(super) fn covered(&self) -> Duration {
        let range = self.summary.range.as_ref().and_then(ends);
        let most = range.map_or(Duration::MAX, |range| covered(range, &self.summary.gaps));
        self.pprof.duration().min(most)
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
