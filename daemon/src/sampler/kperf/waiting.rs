//! Ticks that wait for their user stack, which comes when the thread next leaves the kernel.

use std::time::Duration;

use foldhash::HashMap;
use profd_unwind::RuntimeAddress;

use crate::{
    clock::Timestamp,
    sampler::{Pid, TaskName},
};

pub(super) const MAX_WAITING: usize = 16_384;
/// A thread may block for days, and no window closes while one of its ticks waits.
pub(super) const USER_STACK_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Tick {
    pub time: Timestamp,
    pub pid: Pid,
    pub thread: u64,
    pub thread_name: TaskName,
    pub period_nanoseconds: u64,
    pub kernel_frames: Vec<RuntimeAddress>,
}

#[derive(Default)]
pub(super) struct Waiting {
    /// Each in order of time, and none empty.
    by_thread: HashMap<u64, Vec<Tick>>,
    count: usize,
}

impl Waiting {
    pub(super) fn len(&self) -> usize {
        self.count
    }

    pub(super) fn push(&mut self, tick: Tick) {
        self.by_thread.entry(tick.thread).or_default().push(tick);
        self.count += 1;
    }

    pub(super) fn take_thread(&mut self, thread: u64) -> Vec<Tick> {
        let ticks = self.by_thread.remove(&thread).unwrap_or_default();
        self.count -= ticks.len();
        ticks
    }

    pub(super) fn take_if(&mut self, is_taken: impl Fn(&Tick) -> bool) -> Vec<Tick> {
        let mut taken = Vec::new();
        self.by_thread.retain(|_, ticks| {
            taken.extend(ticks.extract_if(.., |tick| is_taken(tick)));
            !ticks.is_empty()
        });
        self.count -= taken.len();
        taken
    }

    pub(super) fn oldest(&self) -> Timestamp {
        self.by_thread.values().map(|ticks| ticks[0].time).min().unwrap_or(Timestamp::NEVER)
    }
}
