//! How soon one round may follow another. A wakeup costs more than the events that it brings.

use std::time::Duration;

use crate::{
    clock::Timestamp,
    sampler::{RoutineNames, TaskName},
};

/// However busy the machine is, a round handles at least this much time's events.
pub(super) const SHORTEST_ROUND: Duration = Duration::from_millis(1);
const LONGEST_REST: Duration = Duration::from_millis(50);
/// How many rounds may come early before they are held to two for five ticks.
const BURST: u32 = 64;
/// A doze lasts this many rests.
const DOZE: u32 = 4;
/// There is none for this long after news.
const WATCH: Duration = Duration::from_secs(2);
/// With neither news nor chores, a sweep waits this much longer.
const LULL: Duration = Duration::from_secs(4);
/// A program whose processes end within this time is routine.
const BRIEF_LIFE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Pace {
    /// Each round takes its rest's time. This is when those so far will be paid off.
    paid_at: Timestamp,
    watchful_until: Timestamp,
    /// Whether a process has started in this round.
    has_seen_a_start: bool,
    pub routine: RoutineNames,
}

/// When the next round may begin.
pub(super) struct Rest {
    pub until: Timestamp,
    /// In a storm that brings nothing new, it need not begin before this.
    pub doze_until: Option<Timestamp>,
}

impl Pace {
    /// A new file has to be opened before it is gone, and others tend to follow it.
    pub(super) fn hurry(&mut self, now: Timestamp) {
        self.paid_at = Timestamp::default();
        self.watch(now);
    }

    /// Something has happened that should not have to wait for a doze to end.
    pub(super) fn watch(&mut self, now: Timestamp) {
        (self.watchful_until, self.routine) = (now + WATCH, RoutineNames::default());
    }

    pub(super) fn note_start(&mut self) {
        self.has_seen_a_start = true;
    }

    /// A process that had samples has ended, after running its program for `life`.
    pub(super) fn note_end(&mut self, name: TaskName, life: Duration, now: Timestamp) {
        if life < BRIEF_LIFE && now > self.watchful_until {
            self.routine.insert(&name.0);
        }
    }

    /// When a sweep that is `due` needs a round of its own.
    pub(super) fn postpone(&self, due: Timestamp, has_chores: bool) -> Timestamp {
        if has_chores || due <= self.watchful_until { due } else { due + LULL }
    }

    /// What follows the round that began at `now`.
    pub(super) fn next(&mut self, now: Timestamp, hertz: u32) -> Rest {
        let rest = (Duration::from_millis(2500) / hertz.max(1)).clamp(SHORTEST_ROUND, LONGEST_REST);
        let held = now + BURST * rest;
        let is_storm = std::mem::take(&mut self.has_seen_a_start) && self.paid_at + rest > held;
        let dozes = is_storm && now > self.watchful_until;
        let price = if dozes { DOZE * rest } else { rest };
        self.paid_at = (self.paid_at.max(now) + price).min(held + price);
        let pause = self.paid_at.since(held).max(SHORTEST_ROUND);
        Rest { until: now + pause.min(rest), doze_until: dozes.then(|| now + pause) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Timestamp {
        Timestamp(seconds * 1_000_000_000)
    }

    /// The rounds that fit into a second in which there are always events.
    fn rounds(pace: &mut Pace, second: u64, hertz: u32, has_forks: bool) -> usize {
        let starts = std::iter::successors(Some(at(second)), |&now| {
            pace.has_seen_a_start = has_forks;
            let rest = pace.next(now, hertz);
            Some(rest.doze_until.unwrap_or(rest.until))
        });
        starts.take_while(|&now| now < at(second + 1)).count()
    }

    #[test]
    fn after_a_burst_rounds_follow_the_ticks_until_there_is_a_reason_to_hurry() {
        let mut pace = Pace::default();
        assert!((80..90).contains(&rounds(&mut pace, 1, 50, false)));
        assert!((19..23).contains(&rounds(&mut pace, 2, 50, false)));
        pace.hurry(at(3));
        assert!((80..90).contains(&rounds(&mut pace, 3, 50, false)));
        assert_eq!(rounds(&mut pace, 4, 10_000, false), 1000);
    }

    #[test]
    fn a_sweep_is_put_off_only_without_news_and_chores() {
        let mut pace = Pace::default();
        pace.watch(at(1));
        assert_eq!(pace.postpone(at(2), false), at(2));
        assert_eq!(pace.postpone(at(4), true), at(4));
        assert_eq!(pace.postpone(at(4), false), at(8));
    }

    #[test]
    fn a_storm_is_dozed_through_until_it_brings_news() {
        let (mut pace, name) = (Pace::default(), TaskName::new("cc1"));
        rounds(&mut pace, 1, 50, true);
        assert!((5..8).contains(&rounds(&mut pace, 2, 50, true)));
        pace.note_end(name, BRIEF_LIFE, at(3));
        assert!(!pace.routine.contains(&name.0));
        pace.note_end(name, BRIEF_LIFE / 2, at(3));
        assert!(pace.routine.contains(&name.0));

        pace.watch(at(3));
        pace.note_end(name, BRIEF_LIFE / 2, at(4));
        assert!(!pace.routine.contains(&name.0));
        for second in [3, 4] {
            assert!((19..23).contains(&rounds(&mut pace, second, 50, true)));
        }
        assert!((5..9).contains(&rounds(&mut pace, 5, 50, true)));
        assert!(pace.next(at(6), 50).doze_until.is_none(), "the storm is over");
    }
}
