//! A profile as it arrives.

use std::mem;

use profd_profile::{Packed, Profile};
use profd_proto::v1::ProfileChunk;
use profd_query::{Answer, Error, ErrorKind, Result};

use crate::wire::decode;

pub(super) const MAX_ANSWER_BYTES: usize = 512 << 20;

/// A profile that is still compressed.
pub type Compressed = Answer<Vec<u8>>;

/// Takes about a millisecond for each thousand stacks.
pub(super) fn parse(Answer { content, summary }: Compressed) -> Result<Answer<Packed>> {
    let unreadable =
        |error| ErrorKind::Internal.because(format!("cannot read the daemon's profile: {error}"));
    Ok(Answer { content: Packed::parse(&content).map_err(unreadable)?, summary })
}

pub fn unpack(answer: Compressed) -> Result<Answer> {
    Ok(parse(answer)?.map(|packed| Profile::from(&packed)))
}

pub(super) fn too_large() -> Error {
    ErrorKind::Exhausted.because(format!(
        "the profile is over {} MiB; ask for less time, or fewer processes",
        MAX_ANSWER_BYTES >> 20
    ))
}

/// A server lacks a call or an encoding that this client needs.
pub(super) fn too_old(server: &str) -> Error {
    ErrorKind::Precondition
        .because(format!("{server} is too old for this request; upgrade the daemon or collector there, or check --target"))
}

/// Joins chunks into profiles.
#[derive(Default)]
pub(super) struct Assembler {
    bytes: Vec<u8>,
}

impl Assembler {
    /// The profile, if this chunk is its last.
    pub(super) fn add(&mut self, server: &str, chunk: ProfileChunk) -> Result<Option<Compressed>> {
        if !chunk.pprof.is_empty() {
            return Err(too_old(server));
        }
        self.bytes.extend(chunk.packed);
        if self.bytes.len() > MAX_ANSWER_BYTES {
            return Err(too_large());
        }
        let summary = chunk.summary.map(decode::summary);
        Ok(summary.map(|summary| Answer { content: mem::take(&mut self.bytes), summary }))
    }
}
