//! The waits that are going on, and how far each has been counted.
//!
//! Only time that the sampler reports is counted, and none of it twice.

mod interval;
mod sampled;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::time::Duration;

use foldhash::HashMap;

use self::interval::Amount;
pub(super) use self::interval::{Interval, Waiter};
use self::sampled::SampledThreads;
use crate::{
    clock::Timestamp,
    labels::{State, Task},
    pipeline::sample::RecordingId,
    sampler::{Pid, Progress, WaitId, Weighting},
    tally::{Frame, Marker},
};

const MAX_WAITS: usize = 1 << 18;
/// 64 MiB. Past it, a wait keeps its time and loses its stack.
const MAX_FRAMES: usize = 1 << 22;

struct Wait {
    /// `None` until its process is known.
    waiter: Option<Waiter>,
    /// False while its sample is being finished.
    has_stack: bool,
    /// What was reported in the meantime.
    owed: Vec<Interval>,
    counted_until: Timestamp,
    heard_at: Timestamp,
    is_over: bool,
}

impl Wait {
    fn count(&mut self, interval: Interval, count: impl FnOnce(&mut Waiter, &Interval)) {
        match &mut self.waiter {
            _ if interval.time.is_empty() => {}
            Some(waiter) if self.has_stack => count(waiter, &interval),
            _ => self.owed.push(interval),
        }
    }
}

#[derive(Default)]
pub(super) struct Waits {
    table: HashMap<WaitId, Wait>,
    /// By thread, the last wait that has ended since the census began, which may yet report it.
    ended: HashMap<u64, Timestamp>,
    frames: usize,
    sampled: SampledThreads,
    /// Those that found a table full.
    pub dropped: u64,
}

impl Waits {
    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    /// Makes room for a wait whose sample has come, and says whether that sample is wanted.
    pub(super) fn open(&mut self, id: WaitId, time: Timestamp) -> bool {
        let has_ended = self.ended.get(&id.thread).is_some_and(|&last| id.began <= last);
        if has_ended || self.table.contains_key(&id) {
            return false;
        }
        if self.table.len() >= MAX_WAITS {
            self.dropped += 1;
            return false;
        }
        let wait = Wait {
            waiter: None,
            has_stack: false,
            owed: Vec::new(),
            counted_until: id.began,
            heard_at: time,
            is_over: false,
        };
        self.table.insert(id, wait);
        true
    }

    /// Takes whose wait it is. That is all that its thread's totals need, so they await no stack.
    pub(super) fn identify(&mut self, id: WaitId, task: &Task, trees: &[RecordingId]) {
        if let Some(wait) = self.table.get_mut(&id) {
            wait.waiter = Some(Waiter::without_stack(task, trees));
        }
    }

    /// Whether it is still going on, and has been heard of since that time.
    pub(super) fn goes_on(&self, id: WaitId, since: Timestamp) -> bool {
        self.table.get(&id).is_some_and(|wait| !wait.is_over && wait.heard_at >= since)
    }

    /// Holds a wait's time back until it gets a stack again. Says whether it is going on, and had one.
    pub(super) fn reopen(&mut self, id: WaitId) -> bool {
        let Some(wait) = self.table.get_mut(&id).filter(|it| !it.is_over && it.has_stack) else {
            return false;
        };
        self.frames -=
            wait.waiter.as_mut().map_or(0, |waiter| std::mem::take(&mut waiter.frames).len());
        wait.has_stack = false;
        true
    }

    /// Takes a wait's finished sample, and counts what had to wait for that.
    pub(super) fn set_stack(
        &mut self,
        id: WaitId,
        mut waiter: Waiter,
        mut count: impl FnMut(&mut Waiter, &Interval),
    ) {
        let Some(wait) = self.table.get_mut(&id) else { return };
        for interval in std::mem::take(&mut wait.owed) {
            count(&mut waiter, &interval);
        }
        if wait.is_over {
            self.table.remove(&id);
            return;
        }
        if self.frames + waiter.frames.len() > MAX_FRAMES {
            waiter.frames = vec![Frame::Marker(Marker::Truncated)];
        }
        self.frames += waiter.frames.len();
        (wait.waiter, wait.has_stack) = (Some(waiter), true);
    }

    /// Counts a wait, and the sampled ones before it, up to `until`, leaving out what lies before `floor`.
    pub(super) fn advance(
        &mut self,
        progress: &Progress,
        (floor, until): (Timestamp, Timestamp),
        mut count: impl FnMut(&mut Waiter, &Interval),
    ) {
        let Progress { id, woken, weighting, began_with_a_switch, is_over, .. } = *progress;
        let wait = self.table.get_mut(&id).filter(|wait| !wait.is_over);
        let waiter = wait.as_ref().and_then(|wait| wait.waiter.as_ref());
        let had_room = self.sampled.advance(progress, waiter, (floor, until), &mut count);
        self.dropped += u64::from(!had_room);
        let Some(wait) = wait else { return };
        let from = wait.counted_until.max(floor);
        let woken = woken.unwrap_or(until).min(until);
        // Only how much of the runnable time was throttled is known, and not which part.
        let released = woken + progress.throttled.min(until.since(woken));
        for (state, whole, waker) in [
            (State::Blocked, id.began..woken, progress.waker),
            (State::Throttled, woken..released, None),
            (State::Runnable, released..until, None),
        ] {
            let time = whole.start.max(from)..whole.end;
            let is_switch = began_with_a_switch && time.start == id.began;
            let amount = match weighting {
                Weighting::Once if state == State::Blocked && !is_over => {
                    Amount::Open { is_switch, id }
                }
                Weighting::Once => Amount::Whole { is_switch, since: whole.start, waker },
                Weighting::Drawn { weight, overhead } => Amount::Drawn {
                    weight,
                    is_switch,
                    stack_taken_at: id.began + Duration::from_nanos(overhead),
                },
                Weighting::NoWait => return,
            };
            // The totals of sampled waits do not tell throttled time apart.
            let is_drawn = matches!(amount, Amount::Drawn { .. });
            let state = if is_drawn && state == State::Throttled { State::Runnable } else { state };
            wait.count(Interval { state, time, amount }, &mut count);
        }
        if let Some(waker) = progress.waker {
            let (time, amount) = (id.began..wait.counted_until, Amount::Woken { id, waker });
            wait.count(Interval { state: State::Blocked, time, amount }, &mut count);
        }
        (wait.counted_until, wait.heard_at, wait.is_over) = (until.max(from), until, is_over);
        if is_over {
            if self.ended.len() >= MAX_WAITS {
                self.ended.clear();
            }
            self.ended.insert(id.thread, id.began);
            if let Some(waiter) = wait.waiter.as_ref().filter(|_| wait.has_stack) {
                self.frames -= waiter.frames.len();
                self.table.remove(&id);
            }
        }
    }

    pub(super) fn begin_census(&mut self) {
        self.ended.clear();
    }

    /// Forgets the waits of which nothing has been heard since `time`. Their ends were lost.
    pub(super) fn forget_silent(&mut self, time: Timestamp) {
        self.table.retain(|_, wait| {
            wait.is_over |= wait.heard_at < time;
            let gone = wait.waiter.as_ref().filter(|_| wait.is_over && wait.has_stack);
            self.frames -= gone.map_or(0, |waiter| waiter.frames.len());
            gone.is_none()
        });
        self.sampled.forget_silent(time);
        self.table.shrink_to(2 * self.table.len());
        self.ended.shrink_to(2 * self.ended.len());
    }

    /// The threads of `pid` that are waiting already belong to a recording of its tree too.
    pub(super) fn join_tree(&mut self, pid: Pid, trees: &[RecordingId]) {
        let waiters = self.table.values_mut().filter_map(|wait| wait.waiter.as_mut());
        let waiters = waiters.chain(self.sampled.waiters());
        waiters
            .filter(|waiter| waiter.task.image.pid == pid)
            .for_each(|waiter| waiter.trees = trees.into());
    }
}
