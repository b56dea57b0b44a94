//! What the sampling thread waits for between two rounds.

use super::{Entry, IN_FLIGHT, Pipeline, handle::Inbox, pace::Rest};
use crate::{clock::Timestamp, sampler::EventKind};

impl Entry {
    /// Whether it may stay queued until the next routine round.
    fn can_wait(&self) -> bool {
        match self {
            Self::Event(EventKind::Sample(sample)) => !sample.missed(),
            Self::Event(EventKind::Wait(_)) => true,
            _ => false,
        }
    }

    /// Whether it may stay queued through a doze.
    fn can_doze(&self) -> bool {
        self.can_wait()
            || matches!(self, Self::Event(kind) if !matches!(kind, EventKind::Sample(_)))
    }
}

impl Pipeline {
    pub(super) fn rest(&mut self, inbox: &Inbox) {
        // Switches can fill the ring far sooner than ticks.
        if self.off_cpu.is_attached() {
            self.pace.hurry(self.now);
        }
        if self.sampler.alarm().is_none() {
            self.pace.watch(self.now);
        }
        let Rest { until, doze_until } = self.pace.next(self.now, self.frequency);
        self.sampler.set_routine(doze_until.map(|_| self.pace.routine).unwrap_or_default());
        let (next_round, left) = (self.next_round(), |end: Timestamp| end.since(Timestamp::now()));
        let all_queued = |test: fn(&Entry) -> bool| self.queue.iter().all(|(_, entry)| test(entry));
        // In these orders a round takes one wakeup, and not two.
        if let Some((end, alarm)) = doze_until.zip(self.sampler.alarm()) {
            if all_queued(Entry::can_doze) {
                inbox.wait(alarm, left(end.min(next_round)));
            }
        } else if all_queued(Entry::can_wait) {
            if self.now < self.routine_round {
                std::thread::sleep(left(until));
            }
            if let Some(doorbell) = self.sampler.doorbell() {
                inbox.wait(doorbell, left(next_round));
            }
        }
        self.routine_round = next_round;
        std::thread::sleep(left(until));
    }

    fn next_round(&mut self) -> Timestamp {
        // Nothing rings when a container's names have come.
        let names = self.containers.oldest_awaited(self.now).map(|_| self.now);
        let flushes = self.flushes.iter().map(|(asked, _)| *asked);
        let deadlines =
            flushes.chain(names).chain([self.windows.next_close(), self.recordings.next_close()]);
        let deadlines = deadlines.chain(self.off_cpu.census_end());
        // One that has passed waits for a binary, and the compiler will ring.
        let coming =
            deadlines.map(|deadline| deadline + IN_FLIGHT).filter(|&deadline| deadline > self.now);
        let sweep = self.pace.postpone(self.next_sweep, self.has_chores());
        coming.fold(sweep.min(self.sampler.drain_by()), Timestamp::min)
    }

    /// Whether anything waits for time to pass.
    fn has_chores(&self) -> bool {
        self.recordings.len() > 0
            || self.processes.has_ending()
            || self.files.has_chores()
            || self.waiting.iter().next().is_some()
            || self.runtimes.all.iter().any(|runtime| runtime.has_chores())
    }
}
