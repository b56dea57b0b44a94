//! Infers rules for the generated code of runtimes that are not known to keep frame pointers.
//!
//! Reading a process's memory may block, so other threads do it. A sample's walk may wait seconds
//! for a binary before it reaches generated code, by when that code could be gone. So all that
//! the walk might need is worked out at once, for each word of the stack that points to such code.

mod cache;
mod code;
#[cfg(test)]
mod tests;

use std::{ops::Range, sync::Arc};

use foldhash::{HashMap, HashSet};
use profd_unwind::{CodeAddress, Inference, Machine, Run};

use self::cache::Cache;
use crate::{
    clock::Timestamp,
    readers::{Readers, Slot},
    sampler::{Incarnation, MemoryOpener, Pid},
};

pub(crate) struct Inferrer {
    readers: Readers<(Pid, Incarnation), Cache>,
    open_memory: MemoryOpener,
}

impl Inferrer {
    pub(crate) fn new(
        open_memory: MemoryOpener,
        on_response: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        Self { readers: Readers::new(on_response), open_memory }
    }

    /// `None` if the process has used up its share, or its memory cannot be waited for.
    pub(crate) fn submit(
        &self,
        pid: Pid,
        incarnation: Incarnation,
        request: InferenceRequest,
    ) -> Option<ResponseSlot> {
        let open_memory = self.open_memory;
        self.readers.submit((pid, incarnation), request.bytes(), move |cache| {
            cache.answer(&request, open_memory(pid).ok().as_ref())
        })
    }

    pub(crate) fn sweep(&self, now: Timestamp) {
        self.readers.sweep(now);
    }
}

/// What there is to know about the code of one sample.
pub(crate) struct InferenceRequest {
    pub time: Timestamp,
    pub machine: Machine,
    /// Where the process has generated code. Sorted and disjoint.
    pub generated: Vec<Range<u64>>,
    /// The code that came with the sample.
    pub sampled: Vec<Run>,
    /// The frame at which the walk stands, if that is in generated code.
    pub pc: Option<CodeAddress>,
    /// The words of its stack and registers that point into any code.
    pub pointers: Vec<u64>,
}

impl InferenceRequest {
    fn bytes(&self) -> usize {
        let sampled: usize = self.sampled.iter().map(|run| run.bytes.len()).sum();
        size_of::<Self>() + sampled + size_of_val(&*self.generated) + size_of_val(&*self.pointers)
    }
}

#[derive(Default)]
pub(crate) struct Response {
    rules: HashMap<CodeAddress, Arc<Inference>>,
    /// The pointers that follow a call, or whose code could not be read.
    return_addresses: HashSet<u64>,
}

pub(crate) type ResponseSlot = Slot<Response>;

impl Response {
    pub(crate) fn rule_at(&self, pc: CodeAddress) -> Option<&Inference> {
        // On the stack, the address that a signal interrupted may pass for a return address.
        let (CodeAddress::Interrupted(address) | CodeAddress::Return(address)) = pc;
        self.rules
            .get(&pc)
            .or_else(|| self.rules.get(&CodeAddress::Return(address)))
            .map(|it| &**it)
    }

    pub(crate) fn may_return_to(&self, pc: CodeAddress) -> bool {
        matches!(pc, CodeAddress::Return(address) if self.return_addresses.contains(&address.0))
    }
}
