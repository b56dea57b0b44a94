//! What to say about samples that were dropped.

use profd_profile::ProfileType;
use profd_query::Losses;

use crate::console::percent;

const TOLERATED_PERCENT: f64 = 1.0;
const CAUSE: &str = "were lost to a full ring buffer or a full window";

/// For a profile that has so many `samples`. A few lost ticks change little, but one lost wait can
/// be of any length, and a count of switches says nothing of the ticks among them.
pub(crate) fn of_profile(
    losses: Losses,
    profile_type: ProfileType,
    samples: u64,
) -> Option<String> {
    if profile_type.has_waits() {
        return describe(losses, "");
    }
    let share = percent(losses.total(), samples.saturating_add(losses.total()));
    describe(losses, &format!(", and this profile has {samples}"))
        .filter(|_| share > TOLERATED_PERCENT)
}

/// `detail` follows the cause. `None` if nothing was lost.
pub(crate) fn describe(losses: Losses, detail: &str) -> Option<String> {
    let (what, remedy) = match (losses.total() - losses.switches, losses.switches) {
        (0, 0) => return None,
        (samples, 0) => (format!("{samples} samples"), "a lower --frequency or "),
        (0, switches) => (format!("{switches} switches"), ""),
        (samples, switches) => (format!("{samples} samples and {switches} switches"), ""),
    };
    Some(format!("{what} {CAUSE}{detail}; try {remedy}a larger sample_buffer_kib"))
}
