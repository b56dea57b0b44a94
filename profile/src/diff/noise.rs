//! Telling a change from the luck of sampling.
//!
//! Ticks are counted. Waits are timed, but where a thread switches often only its total is: how that
//! is shared among stacks comes from a sample. Such rows have the label [`NS_PER_SAMPLE`].

use std::ops::AddAssign;

use crate::{
    columns::Columns,
    index::Map,
    labels::NS_PER_SAMPLE,
    model::{Profile, Sample},
    sample_type::SampleTypes,
    tables::SeriesId,
};

/// How often a comparison of two like profiles may show any change at all beyond noise.
const FALSE_ALARMS: f64 = 0.05;
/// No two runs wait alike, and waits differ too much in length for their number to say how sure a
/// sum is. So even those that are timed are judged as if a sample had been taken this often.
const WAIT_PERIOD: f64 = 1e6;
/// A sample of allocations that is larger than this is a whole block, or a sum of Go's. Neither is luck.
const ALLOCATION_PERIOD: f64 = 524_288.0;

/// Some samples of one profile, added up.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Amount {
    pub value: u64,
    waited: u64,
    sampled: Sampled,
    /// The most that a drawn wait typically stands for in any process that has these stacks, on
    /// either side. More of them may be among the waits that were not drawn.
    process_period: f64,
}

/// Time that is a share of sampled waits.
#[derive(Clone, Copy, Debug, Default)]
struct Sampled {
    nanoseconds: u64,
    variance: f64,
}

/// How sure the values of two profiles are.
#[derive(Debug)]
pub(super) struct Noise {
    sides: [Side; 2],
}

#[derive(Debug)]
struct Side {
    /// What values are divided by.
    scale: f64,
    /// The mean value of a sample that is no wait.
    tick: f64,
    sampled: Sampled,
    /// Only for series of waits.
    periods: Map<SeriesId, Periods>,
}

/// What a drawn wait stands for, or 0 if there is none.
#[derive(Clone, Copy, Debug)]
struct Periods {
    own: f64,
    /// On each side.
    of_process: [f64; 2],
}

/// An amount on each side.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Amounts(pub [Amount; 2]);

impl AddAssign for Amounts {
    fn add_assign(&mut self, more: Self) {
        self.0.iter_mut().zip(more.0).for_each(|(sum, more)| sum.add(more));
    }
}

impl Amount {
    fn add(&mut self, other: Self) {
        self.value = self.value.saturating_add(other.value);
        self.waited = self.waited.saturating_add(other.waited);
        self.sampled.add(other.sampled);
        self.process_period = self.process_period.max(other.process_period);
    }

    /// For the sum of whole threads, which is exact however it was shared among their stacks.
    pub(super) fn without_sharing(self) -> Self {
        Self { value: self.value, waited: self.waited, ..Self::default() }
    }
}

impl Sampled {
    fn new(nanoseconds: u64, period: f64) -> Self {
        let nanoseconds = if period > 0.0 { nanoseconds } else { 0 };
        Self { nanoseconds, variance: nanoseconds as f64 * period }
    }

    fn add(&mut self, other: Self) {
        self.nanoseconds = self.nanoseconds.saturating_add(other.nanoseconds);
        self.variance += other.variance;
    }

    fn without(self, part: Self) -> Self {
        let nanoseconds = self.nanoseconds.saturating_sub(part.nanoseconds);
        Self { nanoseconds, variance: (self.variance - part.variance).max(0.0) }
    }

    fn period(self) -> f64 {
        if self.nanoseconds == 0 { 0.0 } else { self.variance / self.nanoseconds as f64 }
    }

    /// The least that it may really be: a Poisson count's lower limit.
    fn least(self, threshold: f64) -> f64 {
        let margin = (threshold * self.period() / 2.0).sqrt();
        ((self.nanoseconds as f64).sqrt() - margin).max(0.0).powi(2)
    }

    /// The most, if waits that stand for `unseen_period` may have been missed.
    fn most(self, threshold: f64, unseen_period: f64) -> f64 {
        let (time, margin) =
            (self.nanoseconds as f64, threshold * self.period().max(unseen_period));
        time + (2.0 * time * margin).sqrt() + margin
    }
}

impl Noise {
    pub(super) fn new(profiles: [&Profile; 2], scales: [f64; 2]) -> Self {
        let own = |sample: &Sample<'_>| {
            sample.label(NS_PER_SAMPLE).and_then(|it| it.parse::<u64>().ok()).unwrap_or(0) as f64
        };
        let waits = |side: usize| profiles[side].samples().filter(Sample::is_wait);
        let (mut processes, mut totals) =
            (Map::<_, [Sampled; 2]>::default(), [Sampled::default(); 2]);
        for (side, total) in totals.iter_mut().enumerate() {
            for sample in waits(side) {
                let sampled = Sampled::new(sample.value, own(&sample));
                processes.entry(sample.label("comm")).or_default()[side].add(sampled);
                total.add(sampled);
            }
        }
        let side = |side: usize| {
            let mut periods = Map::default();
            for sample in waits(side) {
                periods.entry(sample.series).or_insert_with(|| Periods {
                    own: own(&sample),
                    of_process: processes[&sample.label("comm")].map(Sampled::period),
                });
            }
            Side { scale: scales[side], tick: tick(profiles[side]), sampled: totals[side], periods }
        };
        Self { sides: [0, 1].map(side) }
    }

    /// What a sample of the profile on `side` adds to both sides.
    pub(super) fn amounts(&self, side: usize, sample: &Sample<'_>) -> Amounts {
        let mut amounts = [Amount::default(); 2];
        if let Some(periods) = self.sides[side].periods.get(&sample.series) {
            amounts = periods
                .of_process
                .map(|process_period| Amount { process_period, ..Amount::default() });
            amounts[side].waited = sample.value;
            amounts[side].sampled = Sampled::new(sample.value, periods.own);
        }
        amounts[side].value = sample.value;
        Amounts(amounts)
    }

    /// Whether two amounts are too far apart to be chance, given that this is one of `tests` such
    /// questions.
    ///
    /// By Chernoff's bound, chance brings the logarithm of the likelihood ratio above `t` less often
    /// than `2 exp(-t)`. Unlike a z-score, that also holds for a handful of samples.
    pub(super) fn is_beyond(&self, amounts: [Amount; 2], tests: usize) -> bool {
        let threshold = (2.0 * tests.max(1) as f64 / FALSE_ALARMS).ln();
        let scaled = |part: fn(Amount) -> u64| {
            [0, 1].map(|side| part(amounts[side]) as f64 / self.sides[side].scale)
        };
        let (values, waited) = (scaled(|it| it.value), scaled(|it| it.waited));
        let waiting = (waited[0] + waited[1]) / (values[0] + values[1]);
        let periods =
            self.sides.each_ref().map(|side| (1.0 - waiting) * side.tick + waiting * WAIT_PERIOD);
        let counts = [0, 1].map(|side| amounts[side].value as f64 / periods[side]);
        let exposures = [0, 1].map(|side| self.sides[side].scale / periods[side]);
        // The two errors are independent, so their squares add up.
        let higher = usize::from(values[1] > values[0]);
        let by_sharing = self.sharing_error(amounts, higher, threshold) / (values[1] - values[0]);
        log_likelihood_ratio(counts, exposures) * (1.0 - by_sharing.powi(2)).max(0.0) > threshold
    }

    /// How far the sharing of sampled waits alone may have put the side `higher` above the other.
    fn sharing_error(&self, amounts: [Amount; 2], higher: usize, threshold: f64) -> f64 {
        let (high, low) = (amounts[higher], amounts[1 - higher]);
        let (high_side, low_side) = (&self.sides[higher], &self.sides[1 - higher]);
        // Waits that are long for their process on one side are so on the other too.
        let relative_length = (high.sampled.period() / high.process_period).max(1.0);
        let rest = high_side.sampled.without(high.sampled);
        let too_high = missed_share(rest, high.sampled, high.process_period, threshold);
        let rest = low_side.sampled.without(low.sampled);
        let too_low =
            missed_share(low.sampled, rest, low.process_period * relative_length, threshold);
        (too_high / high_side.scale).hypot(too_low / low_side.scale)
    }
}

/// What one sample of allocations stands for. Their counts are scaled up, and so do not tell.
fn sampled_allocation(profile: &Profile) -> Option<f64> {
    let Columns { types, period } = profile.columns()?;
    let period =
        period.as_ref().filter(|((_, unit), period)| unit == "bytes" && *period > 0)?.1 as f64;
    let (name, unit) = profile.measure().name_and_unit();
    if unit == "bytes" {
        return Some(period);
    }
    // Each number of objects is followed by their size.
    let size = types.iter().position(|it| it.0 == name)? + 1;
    types.get(size).filter(|it| it.1 == "bytes")?;
    let bytes: f64 = profile.tables.columns.chunks(types.len()).map(|it| it[size] as f64).sum();
    Some((period * profile.total_value() as f64 / bytes).max(1.0))
}

/// The mean value of a sample that is no wait.
pub(super) fn tick(profile: &Profile) -> f64 {
    if let Some(each) = sampled_allocation(profile) {
        return each;
    }
    let ticks = profile.samples().filter(|sample| !sample.is_wait());
    let (count, value) = ticks
        .fold((0.0, 0.0), |(count, value), it| (count + it.count as f64, value + it.value as f64));
    let mean =
        if count > 0.0 && value > 0.0 { value / count } else { profile.period().max(1) as f64 };
    match profile.measure().profile_type() {
        Some(it) if it.has_waits() => mean.max(WAIT_PERIOD),
        Some(it) if it.parts().intersects(SampleTypes::PROBED) => mean.min(ALLOCATION_PERIOD),
        _ => mean,
    }
}

/// How much of `rest` may really belong to `part`. Their sum is exact, so that takes too few draws of
/// the one, or too many of the other.
fn missed_share(part: Sampled, rest: Sampled, unseen_period: f64, threshold: f64) -> f64 {
    let (own, other) = (part.nanoseconds as f64, rest.nanoseconds as f64);
    let gain = |more: f64, less: f64| {
        if more > 0.0 { (own + other) * more / (more + less) - own } else { 0.0 }
    };
    gain(part.most(threshold, unseen_period), other).hypot(gain(own, rest.least(threshold)))
}

/// That of two Poisson counts having rates of their own, against one rate for both `exposures`.
fn log_likelihood_ratio(counts: [f64; 2], exposures: [f64; 2]) -> f64 {
    let rate = (counts[0] + counts[1]) / (exposures[0] + exposures[1]);
    let term = |side: usize| match counts[side] {
        0.0 => 0.0,
        count => count * (count / (rate * exposures[side])).ln(),
    };
    term(0) + term(1)
}
