//! Follows one Go process's heap profile.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use profd_ebpf::memory::Block;
use profd_profile::SpanId;

use super::go::{Change, Heap};
use crate::{
    binaries::LocalBinary,
    clock::{Timestamp, thread_cpu_time},
    pipeline::sample::{Attributed, Resolved},
    readers::{Readers, Slot},
    sampler::{Cause, MemoryOpener, Pid},
    tally::{Frame, Marker},
};

/// What a process allocates just before it ends is missed, so it is read often if that is cheap.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// It pauses for so many times as long as reading has taken.
const BACKOFF: u32 = 10;

struct Reading {
    began: Timestamp,
    cost: Duration,
    changes: Result<Vec<Change>, &'static str>,
}

pub(super) struct Polling {
    heap: Arc<Mutex<Heap>>,
    binary: LocalBinary,
    reading: Option<Slot<Reading>>,
    /// All that it has allocated before this time has been reported. `None` until the first reading, which
    /// only tells what it had allocated before.
    pub reported: Option<Timestamp>,
    next: Timestamp,
    pub problem: Option<&'static str>,
}

impl Polling {
    /// With the time at which the process `began`, all that it has allocated counts.
    pub(super) fn new(heap: Heap, binary: LocalBinary, began: Option<Timestamp>) -> Self {
        Self {
            heap: Arc::new(heap.into()),
            binary,
            reading: None,
            reported: began,
            next: Timestamp::default(),
            problem: None,
        }
    }

    /// `None` while a reading is under way, whose end wakes the thread.
    pub(super) fn deadline(&self) -> Option<Timestamp> {
        self.reading.is_none().then_some(self.next)
    }

    pub(super) fn is_reading(&self) -> bool {
        self.reading.is_some()
    }

    pub(super) fn start_if_due(
        &mut self,
        pid: Pid,
        readers: &Readers<Pid>,
        open: MemoryOpener,
        now: Timestamp,
    ) {
        if self.deadline().is_some_and(|it| it <= now) && !self.binary.is_pending() {
            let heap = self.heap.clone();
            self.reading = readers.submit(pid, size_of::<Heap>(), move |()| {
                let (began, spent) = (Timestamp::now(), thread_cpu_time());
                let changes =
                    open(pid).map_or(Ok(Vec::new()), |memory| heap.lock().changes(&memory));
                Reading { began, cost: thread_cpu_time().saturating_sub(spent), changes }
            });
        }
        self.next = if self.next <= now { now + SHORTEST_PAUSE } else { self.next };
    }

    /// Gives `report` each bucket that has changed, with the bytes that it has allocated and has live.
    pub(super) fn finish(
        &mut self,
        process: &Attributed,
        mut report: impl FnMut(Resolved, Block, [u64; 2]),
    ) {
        let Some(slot) = self.reading.take_if(|it| it.get().is_some()) else { return };
        let Some(Reading { began, cost, changes }) = slot.get() else { return };
        let since = self.reported.replace(*began);
        self.next = *began + SHORTEST_PAUSE.max(BACKOFF * *cost);
        // A process that has ended has no changes, which mends nothing.
        if !changes.as_ref().is_ok_and(Vec::is_empty) {
            self.problem = changes.as_ref().err().copied();
        }
        let time = since.map_or(*began, |since| since + began.since(since) / 2);
        for Change { bucket, stack, is_truncated, allocated, live } in changes.iter().flatten() {
            let frames = stack.iter().map(|&address| Frame::Code(self.binary.clone(), address));
            let frames =
                frames.chain(is_truncated.then_some(Frame::Marker(Marker::Truncated))).collect();
            let (task, trees, cause) = (
                process.task.clone(),
                process.trees.clone(),
                Cause::Allocation { bytes: *allocated, block: None },
            );
            let sample = Resolved {
                time,
                cause,
                task,
                trees,
                frames,
                ids: SpanId::NONE,
                has_unknown_code: false,
            };
            // No probed block's process has started so soon after boot.
            let bucket = Block { process: process.task.image.pid.into(), address: *bucket };
            report(sample, bucket, [since.map_or(0, |_| *allocated), *live]);
        }
    }
}
