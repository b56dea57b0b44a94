//! Samples that wait for a binary's unwind table, the kernel's symbols, or a read of their process.

use std::time::Duration;

use foldhash::HashMap;
use profd_profile::SpanId;
use profd_unwind::RuntimeAddress;

use super::walk::Walk;
use crate::{
    clock::Timestamp,
    labels::Task,
    pipeline::sample::RecordingId,
    sampler::{Cause, Pid},
    tally::Frame,
};

const MAX_BYTES: usize = 64 << 20;
/// After this long a sample counts with the frames that it has.
const TIMEOUT: Duration = Duration::from_secs(10);

/// A sample whose process is known, and whose frames are being worked out.
pub(in crate::pipeline) struct PendingSample {
    pub time: Timestamp,
    pub task: Task,
    pub trees: Vec<RecordingId>,
    pub cause: Cause,
    pub(super) ids: SpanId,
    pub(super) kernel: KernelPart,
    pub(super) user: UserPart,
}

pub(super) enum KernelPart {
    Addresses(Vec<RuntimeAddress>),
    Frames(Vec<Frame>),
}

pub(super) enum UserPart {
    Absent,
    /// There is one, but the mappings that it was taken under are not known.
    Unmapped,
    Walk(Box<Walk>),
}

impl PendingSample {
    /// The start of the time that it stands for.
    pub(super) fn earliest(&self) -> Timestamp {
        if let Cause::Wait(id) = self.cause { id.began } else { self.time }
    }

    /// Whether it waits only for names, which the sampler has no use for.
    pub(in crate::pipeline) fn is_unwound(&self) -> bool {
        matches!(&self.user, UserPart::Walk(walk) if walk.has_ended())
    }

    pub(super) fn bytes(&self) -> usize {
        const WITH_KERNEL_FRAMES: usize = 512;
        WITH_KERNEL_FRAMES + if let UserPart::Walk(walk) = &self.user { walk.bytes() } else { 0 }
    }
}

#[derive(Default)]
pub(super) struct PendingSamples {
    samples: Vec<PendingSample>,
    bytes: usize,
}

impl PendingSamples {
    pub(super) fn push(&mut self, sample: PendingSample) {
        self.bytes += sample.bytes();
        self.samples.push(sample);
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &PendingSample> + Clone {
        self.samples.iter()
    }

    pub(super) fn oldest(&self) -> Timestamp {
        self.samples.iter().map(PendingSample::earliest).min().unwrap_or(Timestamp::NEVER)
    }

    pub(super) fn take_all(&mut self) -> Vec<PendingSample> {
        std::mem::take(self).samples
    }

    /// Those that have waited too long and, if there are too many, those of the greediest process.
    pub(super) fn take_overdue(&mut self, now: Timestamp) -> Vec<PendingSample> {
        let mut overdue: Vec<_> =
            self.samples.extract_if(.., |sample| now > sample.time + TIMEOUT).collect();
        self.bytes -= overdue.iter().map(PendingSample::bytes).sum::<usize>();
        if self.bytes > MAX_BYTES {
            let mut held = HashMap::<Pid, usize>::default();
            let mut ranked: Vec<_> = (self.take_all().into_iter())
                .map(|sample| {
                    let held = held.entry(sample.task.image.pid).or_default();
                    *held += sample.bytes();
                    (*held, sample)
                })
                .collect();
            // Each process keeps its first bytes before any keeps more.
            ranked.sort_by_key(|(held, _)| *held);
            for (_, sample) in ranked {
                if self.bytes < MAX_BYTES / 8 * 7 {
                    self.push(sample);
                } else {
                    overdue.push(sample);
                }
            }
        }
        overdue
    }
}
