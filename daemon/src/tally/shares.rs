//! Shares the exact total of a thread's sampled waits among the stacks of those that were drawn.

use foldhash::HashMap;
use profd_ebpf::rate_limit::{Sum, VARIANCE_UNIT};

use profd_profile::Weight;

use super::StackId;
use crate::labels::NsPerSample;

/// So many standard errors above the exact total, an estimate is taken to be biased.
const SIGNIFICANT: f64 = 2.5;

/// One state of a wait that was drawn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DrawnWait {
    /// As it was timed.
    pub once: Weight,
    /// The nanoseconds of that in which its stack was being taken.
    pub overhead: u64,
    /// It had a chance of one in this many.
    pub weight: u64,
}

/// One task's sampled waits in one window.
#[derive(Clone, Debug, Default)]
pub(super) struct SampledWaits {
    total: Weight,
    variance: f64,
    /// As they were timed, and without the overhead.
    drawn: HashMap<StackId, [Estimate; 2]>,
}

/// What the drawn waits of one stack say of all its waits (Horvitz and Thompson's estimator).
#[derive(Clone, Copy, Debug, Default)]
struct Estimate {
    switches: f64,
    nanoseconds: f64,
    variance: f64,
}

impl SampledWaits {
    pub(super) fn add_total(&mut self, sum: Sum) {
        self.total += Weight { count: sum.switches, value: sum.nanoseconds };
        self.variance += sum.variance as f64 * VARIANCE_UNIT as f64;
    }

    pub(super) fn add_drawn(
        &mut self,
        stack: StackId,
        DrawnWait { once, overhead, weight }: DrawnWait,
    ) {
        let lengths = [once.value, once.value.saturating_sub(overhead)];
        for (estimate, length) in self.drawn.entry(stack).or_default().iter_mut().zip(lengths) {
            let (length, weight) = (length as f64, weight as f64);
            estimate.switches += weight * once.count as f64;
            estimate.nanoseconds += weight * length;
            estimate.variance += weight * (weight - 1.0) * length * length;
        }
    }

    /// Taking a stack holds up the CPU. That lengthens a wait for another thread on the same CPU, but
    /// not one for a timer or a device. The exact total shows which kind these were.
    fn were_lengthened(&self) -> bool {
        let [timed, net] =
            [0, 1].map(|it| self.drawn.values().map(|both| both[it].nanoseconds).sum::<f64>());
        let total = self.total.value as f64;
        net > 0.0 && timed - total > (SIGNIFICANT * self.variance.sqrt()).max(total - net)
    }

    pub(super) fn has(&self, stack: StackId) -> bool {
        self.drawn.contains_key(&stack)
    }

    /// They add up to the total exactly. If no wait was drawn, the empty stack has it all.
    pub(super) fn shares(&self) -> Vec<(StackId, Weight, NsPerSample)> {
        let fitting = usize::from(self.were_lengthened());
        let mut drawn: Vec<_> =
            self.drawn.iter().map(|(&stack, both)| (stack, both[fitting])).collect();
        drawn.sort_unstable_by_key(|&(stack, _)| stack);
        if drawn.is_empty() {
            drawn.push((None, Estimate { nanoseconds: 1.0, ..Estimate::default() }));
        }
        // Plain proportions would favour short waits where few were drawn. Beale's ratio estimator
        // takes that bias out.
        let estimated: f64 = drawn.iter().map(|(_, it)| it.nanoseconds).sum();
        let by_time = || drawn.iter().map(|(_, it)| it.nanoseconds + it.variance / estimated);
        let times = apportion(self.total.value, by_time());
        let switches = if drawn.iter().any(|(_, it)| it.switches > 0.0) {
            apportion(self.total.count, drawn.iter().map(|(_, it)| it.switches))
        } else {
            apportion(self.total.count, by_time())
        };
        // The thread's own figure also knows of the rare long waits that no draw has met.
        let typical = self.variance / self.total.value.max(1) as f64;
        let share = |((&(stack, estimate), nanoseconds), samples): ((&(_, Estimate), _), _)| {
            let own =
                estimate.variance / estimate.nanoseconds * self.total.value as f64 / estimated;
            let value = NsPerSample::near(typical.max(own));
            (stack, Weight { count: samples, value: nanoseconds }, value)
        };
        let shares = drawn.iter().zip(times).zip(switches).map(share);
        shares.filter(|(_, weight, _)| *weight != Weight::default()).collect()
    }
}

/// Whole numbers in these proportions, whose sum is `total`.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "from 0 to the total")]
fn apportion(total: u64, proportions: impl Iterator<Item = f64> + Clone) -> Vec<u64> {
    let whole: f64 = proportions.clone().sum();
    let (mut reached, mut given) = (0.0, 0);
    let part = |proportion| {
        reached += proportion;
        let due =
            if reached < whole { (total as f64 * reached / whole).round() as u64 } else { total };
        let due = due.clamp(given, total);
        due - std::mem::replace(&mut given, due)
    };
    proportions.map(part).collect()
}
