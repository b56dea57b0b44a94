//! How soon one round may follow another. A wakeup costs more than the events that it brings.

use std::time::Duration;

use crate::clock::Timestamp;

/// However busy the machine is, a round handles at least this much time's events.
pub(super) const SHORTEST_ROUND: Duration = Duration::from_millis(1);
const LONGEST_REST: Duration = Duration::from_millis(50);
/// How many rounds may come early before they are held to two for five ticks.
const BURST: u32 = 64;

#[derive(Default)]
pub(super) struct Pace {
    /// Each round takes its rest's time. This is when those so far will be paid off.
    paid_at: Timestamp,
}

impl Pace {
    /// A new file has to be opened before it is gone, and others tend to follow it.
    pub(super) fn hurry(&mut self) {
        self.paid_at = Timestamp::default();
    }

    /// When the round after the one that began at `now` may begin.
    pub(super) fn next(&mut self, now: Timestamp, hertz: u32) -> Timestamp {
        let rest = (Duration::from_millis(2500) / hertz.max(1)).clamp(SHORTEST_ROUND, LONGEST_REST);
        let burst = BURST * rest;
        self.paid_at = (self.paid_at.max(now) + rest).min(now + burst + rest);
        now + self.paid_at.since(now + burst).max(SHORTEST_ROUND)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rounds that fit into some seconds in which there is always news.
    fn rounds(pace: &mut Pace, seconds: std::ops::Range<u64>, hertz: u32) -> usize {
        let [start, end] = [seconds.start, seconds.end].map(|it| Timestamp(it * 1_000_000_000));
        let starts = std::iter::successors(Some(start), |&now| Some(pace.next(now, hertz)));
        starts.take_while(|&now| now < end).count()
    }

    #[test]
    fn after_a_burst_rounds_follow_the_ticks_until_there_is_a_reason_to_hurry() {
        let mut pace = Pace::default();
        assert!((80..90).contains(&rounds(&mut pace, 1..2, 50)));
        assert!((19..23).contains(&rounds(&mut pace, 2..3, 50)));
        pace.hurry();
        assert!((80..90).contains(&rounds(&mut pace, 3..4, 50)));
        assert_eq!(rounds(&mut pace, 4..5, 10_000), 1000);
    }
}
