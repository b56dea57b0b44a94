//! When the sampling thread wakes. A wakeup costs more than the events that it brings.
//!
//! There are two states, as in Linux's NAPI. While events are few, each wakes the thread. While they
//! are many, they are muted and it polls on a timer. A buffer that is filling wakes it in both.

use std::time::Duration;

use crate::{clock::Timestamp, sampler::wait::SHORTEST_INTERVAL};

/// The polling interval is this many sampling periods, within its limits.
const PERIODS_PER_POLL: u32 = 4;
const LONGEST_INTERVAL: Duration = Duration::from_millis(100);
/// The size of the token bucket for wakeups by events. It gains one token in each interval.
const BURST: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    EventDriven,
    Polling { last_event: Timestamp },
}

pub(super) struct Wakeups {
    state: State,
    interval: Duration,
    /// When the token bucket will be full again.
    full_at: Timestamp,
    pub last_drain: Timestamp,
}

impl Wakeups {
    pub(super) fn new() -> Self {
        let (full_at, last_drain) = Default::default();
        Self { state: State::EventDriven, interval: LONGEST_INTERVAL, full_at, last_drain }
    }

    pub(super) fn set_frequency(&mut self, hertz: u32) {
        let interval = Duration::from_secs(PERIODS_PER_POLL.into()) / hertz.max(1);
        self.interval = interval.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        self.full_at = Timestamp::default();
    }

    /// `had_events` says whether the drain found a miss or a process record.
    pub(super) fn record_drain(&mut self, now: Timestamp, had_events: bool) {
        self.last_drain = now;
        match self.state {
            State::EventDriven if had_events => {
                self.full_at = self.full_at.max(now) + self.interval;
                if self.full_at > now + BURST * self.interval {
                    self.state = State::Polling { last_event: now };
                }
            }
            State::Polling { .. } if had_events => self.state = State::Polling { last_event: now },
            State::Polling { last_event } if now >= last_event + self.interval => {
                self.state = State::EventDriven;
            }
            State::EventDriven | State::Polling { .. } => {}
        }
    }

    /// `None` while events are to wake the thread.
    pub(super) fn next_poll(&self) -> Option<Timestamp> {
        matches!(self.state, State::Polling { .. }).then(|| self.last_drain + self.interval)
    }
}

#[cfg(test)]
mod tests {
    use std::{path::Path, process::Command};

    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    use super::*;
    use crate::{
        sampler::{Drained, Event, EventKind, Options, ProcessFilter, Sampler, ebpf::EbpfSampler},
        testing::skip,
    };

    fn at(milliseconds: u64) -> Timestamp {
        Timestamp(milliseconds * 1_000_000)
    }

    fn at_rate(hertz: u32) -> Wakeups {
        let mut wakeups = Wakeups::new();
        wakeups.set_frequency(hertz);
        wakeups
    }

    /// The drains in a second in which there are always events.
    fn drains_in_a_storm(wakeups: &mut Wakeups, second: u64) -> usize {
        let times = std::iter::successors(Some(at(1000 * second)), |&now| {
            wakeups.record_drain(now, true);
            Some(wakeups.next_poll().unwrap_or(now + SHORTEST_INTERVAL))
        });
        times.take_while(|&now| now < at(1000 * (second + 1))).count()
    }

    #[test]
    fn after_a_burst_a_storm_is_polled_every_four_periods() {
        for (hertz, first_second, later) in [(1, 74, 10), (50, 76, 13), (10_000, 1000, 1000)] {
            let mut wakeups = at_rate(hertz);
            let drains = [1, 2].map(|second| drains_in_a_storm(&mut wakeups, second));
            assert_eq!(drains, [first_second, later], "at {hertz} Hz");
        }
    }

    #[test]
    fn few_events_always_wake_the_thread() {
        let mut wakeups = at_rate(50);
        for tenth in 0..1000 {
            wakeups.record_drain(at(100 * tenth), true);
            assert_eq!(wakeups.next_poll(), None);
        }
    }

    #[test]
    fn polling_ends_after_a_whole_interval_without_events() {
        let mut wakeups = at_rate(50);
        drains_in_a_storm(&mut wakeups, 1);
        wakeups.record_drain(at(2000), true);
        wakeups.record_drain(at(2079), false);
        assert_eq!(wakeups.next_poll(), Some(at(2159)));
        wakeups.record_drain(at(2080), false);
        assert_eq!(wakeups.next_poll(), None);
    }

    /// Runs a shell until it has had misses, and says whether the ring has woken anyone.
    fn is_woken_by_misses(sampler: &mut EbpfSampler, shell: &Path) -> bool {
        use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
        while sampler.drain(&mut Vec::new()) != Drained::All {}
        let set = epoll::create(CreateFlags::CLOEXEC).unwrap();
        let flags = EventFlags::IN | EventFlags::ET;
        epoll::add(&set, sampler.ring.descriptor(), EventData::new_u64(0), flags).unwrap();
        let is_miss =
            |it: &Event| matches!(&it.kind, EventKind::Sample(sample) if sample.is_urgent());
        let (mut events, mut is_woken) = (Vec::new(), false);
        for _ in 0..5000 {
            let busy = ["-c", "i=0; while [ $i -lt 5000 ]; do i=$((i+1)); done"];
            assert!(Command::new(shell).args(busy).status().unwrap().success());
            let mut ring = [PollFd::new(&set, PollFlags::IN)];
            is_woken |= poll(&mut ring, Some(&Timespec::default())).unwrap() > 0;
            while sampler.drain(&mut events) != Drained::All {}
            if events.iter().filter(|it| is_miss(it)).count() >= 5 {
                return is_woken;
            }
        }
        panic!("{} has had no misses", shell.display());
    }

    #[test]
    fn a_miss_wakes_the_thread_unless_it_is_polling() {
        let mut sampler = match EbpfSampler::open(&Options::default()) {
            Ok(sampler) if sampler.rules.is_some() => sampler,
            Ok(_) => return skip("misses wake only from Linux 5.17 on").unwrap_or(()),
            Err(error) => return skip(&format!("{error:#}")).unwrap_or(()),
        };
        let directory = tempfile::tempdir().unwrap();
        let shell = directory.path().join("shell");
        // A file that this process had open for writing might be refused as busy.
        assert!(Command::new("cp").arg("/bin/sh").arg(&shell).status().unwrap().success());
        let only = vec![shell.display().to_string().try_into().unwrap()];
        sampler.set_filter(ProcessFilter::new(Vec::new(), Vec::new(), only).unwrap()).unwrap();
        sampler.set_frequency(199).unwrap();
        let woken = [true, false, true].map(|is_polling| {
            sampler.ring.set_polling(is_polling);
            is_woken_by_misses(&mut sampler, &shell)
        });
        assert_eq!(woken, [false, true, false]);
    }
}
