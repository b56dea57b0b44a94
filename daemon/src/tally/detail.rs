//! How much of a wait's length and waker is kept in its labels.

use std::num::NonZero;

use crate::sampler::Waker;

/// How finely waits are told apart. Each value of a label is another series.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Detail {
    /// For the history, which adds up many windows.
    #[default]
    Stored,
    /// For a recording.
    Recorded,
}

impl Detail {
    pub(super) fn waker(self, waker: Waker) -> Waker {
        match (self, waker) {
            // Any thread of a pool may wake any other.
            (Self::Stored, Waker::Thread(name, _)) => Waker::Thread(name, 0),
            _ => waker,
        }
    }

    pub(super) fn longest_wait(self, nanoseconds: u64) -> Option<NonZero<u64>> {
        let (shortest, digits) = match self {
            Self::Stored => (1_000_000, 1),
            Self::Recorded => (1, 2),
        };
        let unit = 10_u64.pow((nanoseconds.checked_ilog10()? + 1).saturating_sub(digits));
        NonZero::new(nanoseconds.saturating_add(unit / 2) / unit * unit)
            .filter(|_| nanoseconds >= shortest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_history_keeps_fewer_digits_and_no_short_waits() {
        let rounded = |detail: Detail| {
            [0, 7, 999_999, 1_490_000, 316_000_000]
                .map(|it| detail.longest_wait(it).map_or(0, NonZero::get))
        };
        assert_eq!(rounded(Detail::Stored), [0, 0, 0, 1_000_000, 300_000_000]);
        assert_eq!(rounded(Detail::Recorded), [0, 7, 1_000_000, 1_500_000, 320_000_000]);
    }
}
