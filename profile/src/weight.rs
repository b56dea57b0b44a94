//! How much a stack counts for.

use std::{iter::Sum, ops::AddAssign};

/// Samples, and what they are worth. Sums saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    /// How many samples were taken, or how many waits began.
    pub count: u64,
    /// In the profile's unit. Shares go by this, since samples may differ in worth.
    pub value: u64,
}

impl Weight {
    /// The value as a number of `unit`s, to which anything at all adds one. Without a unit, the count.
    pub(crate) fn counted_in(self, unit: u64) -> u64 {
        let rounded = self.value.saturating_add(unit / 2).checked_div(unit);
        rounded.map_or(self.count, |units| units.max(self.value.min(1)))
    }
}

impl AddAssign for Weight {
    fn add_assign(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.value = self.value.saturating_add(other.value);
    }
}

impl Sum for Weight {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|weight| sum += weight);
        sum
    }
}

impl Weight {
    /// Subtracts as much of `wanted` as there is, and gives that.
    #[must_use]
    pub fn take(&mut self, wanted: Self) -> Self {
        let taken =
            Self { count: wanted.count.min(self.count), value: wanted.value.min(self.value) };
        *self = Self { count: self.count - taken.count, value: self.value - taken.value };
        taken
    }
}
