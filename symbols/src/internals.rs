//! Where a binary keeps what is read or probed in its processes: its allocator, and its threads' context.

use profd_runtimes::{
    allocator::Signature,
    context::{ContextSource, ThreadLocal},
};
use serde::{Deserialize, Serialize};

/// Most binaries have none of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Internals {
    /// By file offset, with the number of each one's [`Signature`].
    pub(crate) allocator: Vec<(u64, u8)>,
    /// Set if it holds Go.
    pub go: Option<GoRuntime>,
    pub(crate) thread_variable: Option<ThreadVariable>,
}

/// All addresses are link addresses.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GoRuntime {
    /// Such as 24, for Go 1.24.
    pub minor: u32,
    /// The linker leaves out what sets labels unless the program can call it.
    pub has_labels: bool,
    /// The variables that the code for the profile's buckets uses. One heads the list of those for memory.
    pub bucket_lists: Vec<u64>,
    /// That of `runtime.MemProfileRate`.
    pub sampling_rate: Option<u64>,
}

/// As in [`ThreadLocal::new`], with a link address.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct ThreadVariable {
    pub model: u32,
    pub address: u64,
    pub offset: i32,
}

impl Internals {
    pub(crate) const MOST_PROBES: usize = 256;
    pub(crate) const MOST_VARIABLES: usize = 32;

    /// The file offsets at which to probe the functions that allocate and free.
    pub fn allocator(&self) -> impl Iterator<Item = (u64, Signature)> {
        self.allocator
            .iter()
            .filter_map(|&(offset, it)| Some((offset, Signature::from_number(it.into())?)))
    }

    /// In a process in which `bias` turns link addresses into runtime addresses, wrapping.
    pub fn context_source(&self, bias: u64) -> Option<ContextSource> {
        let of_go = self
            .go
            .as_ref()
            .filter(|go| go.has_labels)
            .and_then(|go| ContextSource::of_go(go.minor));
        of_go.or_else(|| {
            let ThreadVariable { model, address, offset } = self.thread_variable?;
            Some(ContextSource::of_variable(ThreadLocal::new(
                model,
                address.wrapping_add(bias),
                offset,
            )))
        })
    }

    pub(crate) fn is_valid(&self) -> bool {
        self.allocator.len() <= Self::MOST_PROBES
            && self.go.as_ref().is_none_or(|go| go.bucket_lists.len() <= Self::MOST_VARIABLES)
    }
}
