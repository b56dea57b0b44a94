//! Telling a change from the luck of sampling.

/// How often a comparison of two like profiles may show any change at all beyond noise.
const FALSE_ALARMS: f64 = 0.05;

/// Whether two counts of samples are too far from the ratio of their `exposures` to be chance,
/// given that this is one of `tests` such questions.
///
/// By Chernoff's bound, chance brings the logarithm of the likelihood ratio above `t` less often
/// than `2 exp(-t)`. Unlike a z-score, that also holds for a handful of samples.
pub(super) fn is_beyond(counts: [f64; 2], exposures: [f64; 2], tests: usize) -> bool {
    let rate = (counts[0] + counts[1]) / (exposures[0] + exposures[1]);
    let term = |side: usize| match counts[side] {
        0.0 => 0.0,
        count => count * (count / (rate * exposures[side])).ln(),
    };
    term(0) + term(1) > (2.0 * tests.max(1) as f64 / FALSE_ALARMS).ln()
}
