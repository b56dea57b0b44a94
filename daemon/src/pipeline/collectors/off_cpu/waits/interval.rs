//! A piece of off-CPU time, and how it counts in the windows that it spans.

use std::ops::Range;

use profd_ebpf::rate_limit::Sum;

use profd_profile::Weight;

use crate::{
    clock::{Timestamp, nanoseconds},
    labels::{State, Task},
    pipeline::sample::RecordingId,
    sampler::{WaitId, Waker},
    tally::{DrawnWait, Frame, Tally},
};

/// Who waits, and where.
pub(in crate::pipeline) struct Waiter {
    pub task: Task,
    pub trees: Vec<RecordingId>,
    pub frames: Vec<Frame>,
}

/// One thread's time in one state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::pipeline) struct Interval {
    pub state: State,
    pub time: Range<Timestamp>,
    pub(super) amount: Amount,
}

/// `is_switch` says whether the interval starts with the thread leaving a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Amount {
    /// All of the interval, which is a part of one wait. The thread has been in its state `since`.
    Whole { is_switch: bool, since: Timestamp, waker: Option<Waker> },
    /// All of the interval, which is blocked time of a wait that is still going on.
    Open { is_switch: bool, id: WaitId },
    /// None: the wait has ended, and its open parts get their waker.
    Woken { id: WaitId, waker: Waker },
    /// None: it is a part of a drawn wait, which only gives its stack a share of the sampled time.
    Drawn { weight: u64, is_switch: bool, stack_taken_at: Timestamp },
    /// The sampled waits that lie in the interval.
    Sampled(Sum),
}

impl Waiter {
    pub(super) fn without_stack(task: &Task, trees: &[RecordingId]) -> Self {
        Self { task: task.clone(), trees: trees.into(), frames: Vec::new() }
    }

    /// Adds the `part` of an interval that lies in one window.
    pub(in crate::pipeline) fn count(
        &self,
        interval: &Interval,
        part: &Range<Timestamp>,
        tally: &mut Tally,
    ) {
        let once = |is_switch: bool| Weight {
            count: u64::from(is_switch && part.start == interval.time.start),
            value: nanoseconds(part.end.since(part.start)),
        };
        match interval.amount {
            Amount::Whole { is_switch, since, waker } => {
                let (part, length) =
                    ((part.start, once(is_switch)), nanoseconds(part.end.since(since)));
                tally.add_wait((&self.task, waker), &self.frames, part, length);
            }
            Amount::Open { is_switch, id } => {
                let (part, length) =
                    ((part.start, once(is_switch)), nanoseconds(part.end.since(id.began)));
                tally.add_open_wait((id, &self.task), &self.frames, part, length);
            }
            Amount::Woken { id, waker } => tally.set_waker(id, waker),
            Amount::Drawn { weight, is_switch, stack_taken_at } => {
                let overhead = nanoseconds(stack_taken_at.since(part.start));
                let wait = DrawnWait { once: once(is_switch), overhead, weight };
                tally.add_drawn_wait(&self.task, &self.frames, wait);
            }
            Amount::Sampled(sum) => {
                tally.add_sampled_waits(&self.task, part_of(sum, &interval.time, part));
            }
        }
    }
}

/// What falls in `part` if `sum` is spread evenly over `whole`. The parts add up exactly.
pub(super) fn part_of(sum: Sum, whole: &Range<Timestamp>, part: &Range<Timestamp>) -> Sum {
    let length = whole.end.since(whole.start).as_nanos().max(1);
    let portion = |amount: u64| {
        let before =
            |time: Timestamp| u128::from(amount) * time.since(whole.start).as_nanos() / length;
        u64::try_from(before(part.end) - before(part.start)).unwrap_or(amount)
    };
    Sum {
        nanoseconds: portion(sum.nanoseconds),
        switches: portion(sum.switches),
        variance: portion(sum.variance),
    }
}
