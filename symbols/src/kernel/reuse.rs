//! For how long a reading of `/proc/kallsyms` holds.
//!
//! Trampolines come and go without a trace in the lists of modules and programs. So a reading
//! holds only for a time, which doubles whenever the next one finds the same.

use std::time::{Duration, Instant};

use crate::digest::Digest;

const SHORTEST: Duration = Duration::from_mins(1);
const LONGEST: Duration = Duration::from_mins(30);

#[derive(Default)]
pub(super) struct Reuse {
    /// A digest of what was loaded at the last reading, and when that was.
    reading: Option<(Digest, Instant)>,
    period: Duration,
}

impl Reuse {
    pub(super) fn holds(&self, loaded: Digest, now: Instant) -> bool {
        self.reading.is_some_and(|(before, time)| before == loaded && now - time < self.period)
    }

    pub(super) fn renew(&mut self, loaded: Digest, now: Instant, found_the_same: bool) {
        self.reading = Some((loaded, now));
        self.period =
            if found_the_same { (2 * self.period).clamp(SHORTEST, LONGEST) } else { SHORTEST };
    }

    pub(super) fn doubt(&mut self) {
        self.period = self.period.min(SHORTEST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readings_grow_rarer_until_something_changes() {
        let (mut reuse, loaded, now) = (Reuse::default(), Digest::of(&1), Instant::now());
        let minutes = |reuse: &Reuse| {
            (0..60).take_while(|&it| reuse.holds(loaded, now + Duration::from_mins(it))).count()
        };
        reuse.doubt();
        assert_eq!(minutes(&reuse), 0);
        for expected in [1, 2, 4, 8, 16, 30, 30] {
            reuse.renew(loaded, now, true);
            assert_eq!(minutes(&reuse), expected);
        }
        assert!(!reuse.holds(Digest::of(&2), now));

        reuse.doubt();
        assert_eq!(minutes(&reuse), 1);
        for (found_the_same, expected) in [(true, 2), (true, 4), (false, 1)] {
            reuse.renew(loaded, now, found_the_same);
            assert_eq!(minutes(&reuse), expected);
        }
    }
}
