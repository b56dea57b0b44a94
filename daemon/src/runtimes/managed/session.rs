//! What the reading threads do for a process that has been attached to. All of it may block.

use std::{fs::File, io, ops::Range};

use parking_lot::Mutex;
use profd_runtimes::{Attachment, FrameId, Library, Location, Memory, Refusal, Runtime, Walked};
use profd_unwind::WordSize;

use crate::{clock::Timestamp, sampler::Miss};

const UNREADABLE: &str =
    "its functions read [jit]: its memory cannot be read; give profd CAP_SYS_PTRACE";

pub(crate) struct Session {
    pub attachment: Attachment,
    /// It stays with this program, whatever later has the pid.
    memory: File,
    /// The count of collections as it was last read, and since when it is known to have been that.
    collections: Mutex<Option<(u32, Timestamp)>>,
}

/// The frames that were walked after their sample.
pub(crate) struct LateWalk {
    pub walked: Walked,
    /// If not, their code may have been freed since the sample, and other code put in its place.
    pub is_current: bool,
}

impl Session {
    pub(super) fn attach(
        runtime: &Runtime,
        memory: io::Result<File>,
        library: &Library,
    ) -> Result<Self, Refusal> {
        // Otherwise the process has ended, or the daemon is short of descriptors.
        let memory = memory.map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => {
                Refusal::Unsupported { reason: UNREADABLE.into(), keeps_frame_pointers: false }
            }
            _ => Refusal::NotReady,
        })?;
        let attachment = (runtime.attach)(&memory, library)?;
        let session = Self { attachment, memory, collections: Mutex::default() };
        session.observe_collections();
        Ok(session)
    }

    fn observe_collections(&self) -> Option<(u32, Timestamp)> {
        let memory: &dyn Memory = &self.memory;
        let count = memory.number(self.attachment.unwinder.collections, 4)?.try_into().ok()?;
        let mut last = self.collections.lock();
        let since = if count == 0 { Timestamp::default() } else { Timestamp::now() };
        *last = last.filter(|last| last.0 == count).or(Some((count, since)));
        *last
    }

    pub(super) fn walk(
        &self,
        miss: &Miss,
        code: &[Range<u64>],
        depth: usize,
        time: Timestamp,
    ) -> LateWalk {
        let unwinder = &self.attachment.unwinder;
        let stack = |address| miss.stack.read(address, WordSize::Eight);
        let walked = profd_runtimes::walk(unwinder, code, miss.cursor, depth, stack, &self.memory);
        // A sleeping thread's frames keep their code.
        let is_current = unwinder.collections == 0
            || miss.asleep.is_some()
            || (self.observe_collections())
                .is_some_and(|(count, since)| miss.collections == Some(count) || since <= time);
        LateWalk { walked, is_current }
    }

    pub(super) fn symbolize(&self, frames: &[FrameId]) -> Vec<Option<Location>> {
        frames.iter().map(|&it| self.attachment.symbolizer.symbolize(&self.memory, it)).collect()
    }
}
