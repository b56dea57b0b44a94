//! The sources of samples of memory.

use std::{os::fd::OwnedFd, sync::Arc};

use anyhow::Result;
use profd_ebpf::memory::SampledBlock;
use profd_profile::SampleType;
use profd_runtimes::allocator::Signature;

use super::{Pid, PinnedFile, Preparation, Sample};
use crate::clock::Timestamp;

pub(crate) trait MemorySources {
    /// What has to be done before a type is used.
    fn preparation(&self, sample_type: SampleType) -> Preparation;

    /// Takes about so many samples of growth a second on each CPU at most, or with 0, none.
    fn follow_growth(&mut self, rate: u32) -> Result<()>;

    /// From now on, for good.
    fn follow_kills(&mut self) -> Result<()>;

    /// A sample of each process's resident size.
    fn residents(&mut self) -> Result<Vec<Sample>>;

    /// Forgets all blocks, and the calls that were under way when the last probes went.
    fn reset_allocations(&mut self) -> Result<()>;

    fn prober(&self) -> Prober;

    /// `None` while it is live. The time of a free that lies long back is 0.
    fn freed(&self, sampled: SampledBlock) -> Option<Timestamp>;

    /// The samples that have been dropped so far.
    fn lost(&self, sample_type: SampleType) -> u64;
}

/// Probes the functions at these offsets in a file, for one process. The probes last until the descriptors are
/// closed. Both may block.
pub(crate) type Prober =
    Arc<dyn Fn(Pid, &PinnedFile, &[(u64, Signature)]) -> Result<Vec<OwnedFd>> + Send + Sync>;
