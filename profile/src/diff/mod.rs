//! What got hotter or colder between two profiles.

mod graph;
mod noise;
mod unnamed;

use self::noise::{Amount, Amounts, Noise};
use crate::{
    forest::{Forest, TreeBuilder},
    frame::Frame,
    index::{Map, Set, narrow},
    measure::Measure,
    model::Profile,
    profile_type::ProfileType,
    sample_type::{Aggregation, Unit},
};

/// What makes two profiles comparable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Normalization {
    /// Each is divided by the time that it covers, which turns CPU time into cores, and other
    /// time into threads.
    Time,
    /// Each is divided by its own sum.
    Share,
    /// Nothing does: both did the same work, or are snapshots. Time is in seconds.
    None,
}

impl Normalization {
    fn usual(measure: &Measure, is_timed: bool) -> Self {
        match measure {
            _ if measure.aggregation() == Aggregation::Gauge => Self::None,
            // Two runs of one job are compared by what they took, however long that was.
            Measure::Of(own) if own.unit() == Unit::Bytes => Self::None,
            _ if is_timed => Self::Time,
            // Bytes and objects are worth the same in both, which is not known of samples.
            Measure::Other { .. } => Self::None,
            _ => Self::Share,
        }
    }
}

/// Why two profiles cannot be compared.
#[derive(Debug, thiserror::Error)]
pub enum DiffError {
    /// They measure different things.
    #[error("a profile of {0} cannot be compared with one of {1}")]
    Measures(Measure, Measure),
    /// [`Normalization::Time`] needs durations.
    #[error("a profile does not say how long it took")]
    NoDuration,
    /// [`Normalization::Share`] needs something to take shares of.
    #[error("a profile without samples has no shares")]
    NoSamples,
}

/// Two profiles, with names that match across builds.
#[derive(Debug)]
pub struct Diff {
    sides: [Side; 2],
    normalization: Normalization,
    noise: Noise,
}

#[derive(Debug)]
struct Side {
    profile: Profile,
    /// What values are divided by.
    scale: f64,
}

/// A normalized amount in both profiles.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Change {
    /// In the first.
    pub before: f64,
    /// In the second.
    pub after: f64,
    /// False if sampling alone could well have made the difference.
    pub is_beyond_noise: bool,
}

impl Change {
    /// Above 0 if it got hotter.
    pub fn delta(&self) -> f64 {
        self.after - self.before
    }

    /// The difference as a percentage of `base`. Any growth from nothing is infinite.
    pub fn percent_of(&self, base: f64) -> f64 {
        if self.delta() == 0.0 { 0.0 } else { 100.0 * self.delta() / base }
    }
}

/// How one function changed.
#[derive(Clone, Debug)]
pub struct FunctionChange<'a> {
    /// The values of the labels that [`Diff::functions`] was given; empty where there is none.
    pub labels: Vec<&'a str>,
    /// As its frames read.
    pub name: &'a str,
    /// Whether it is kernel code.
    pub is_kernel: bool,
    /// By itself.
    pub own: Change,
    /// With all that it calls.
    pub total: Change,
}

impl Diff {
    /// Frames are matched as they read, so both have to be [viewed](Profile::viewed) alike.
    pub fn new(
        before: Profile,
        after: Profile,
        normalization: Option<Normalization>,
    ) -> Result<Self, DiffError> {
        let mut profiles = [before, after];
        if !Profile::unify(profiles.each_mut()) {
            let [before, after] = profiles.map(|it| it.header.measure);
            return Err(DiffError::Measures(before, after));
        }
        unnamed::match_up(profiles.each_mut());
        let is_timed = profiles.iter().all(|profile| !profile.duration().is_zero());
        let normalization = match normalization {
            Some(Normalization::Time) if !is_timed => return Err(DiffError::NoDuration),
            Some(chosen) => chosen,
            None => Normalization::usual(profiles[0].measure(), is_timed),
        };
        if normalization == Normalization::Share && profiles.iter().any(|it| it.total_value() == 0)
        {
            return Err(DiffError::NoSamples);
        }
        let sides = profiles.map(|profile| Side::new(profile, normalization));
        let noise =
            Noise::new(sides.each_ref().map(|it| &it.profile), sides.each_ref().map(|it| it.scale));
        Ok(Self { sides, normalization, noise })
    }

    /// The one in force.
    pub fn normalization(&self) -> Normalization {
        self.normalization
    }

    /// That of both.
    pub fn measure(&self) -> &Measure {
        self.sides[0].profile.measure()
    }

    /// `None` unless the profiles are of time.
    pub fn profile_type(&self) -> Option<ProfileType> {
        self.measure().profile_type()
    }

    /// How the sum of everything changed.
    pub fn whole(&self) -> Change {
        let mut sums = Amounts::default();
        for (index, Side { profile, .. }) in self.sides.iter().enumerate() {
            profile.samples().for_each(|sample| sums += self.noise.amounts(index, &sample));
        }
        self.change(Amounts(sums.0.map(Amount::without_sharing)), 1)
    }

    /// Every function, told apart by these labels too, in no particular order.
    pub fn functions<'a>(&'a self, labels: &[String]) -> Vec<FunctionChange<'a>> {
        let labels: Vec<_> = labels.iter().map(String::as_str).collect();
        let (mut groups, mut names) = (Set::default(), Set::default());
        let mut name =
            |frame: &Frame<'a>| narrow(names.insert_full((frame.name, frame.is_kernel())).0);
        let (mut functions, mut depths) = (Map::<_, Values>::default(), Vec::new());
        for (index, Side { profile, .. }) in self.sides.iter().enumerate() {
            let (mut forest, mut builder) = (Forest::default(), TreeBuilder::new(profile));
            for (values, positions) in profile.groups(&labels) {
                let (group, _) = groups.insert_full(values);
                let samples = positions.iter().map(|&position| profile.sample(position));
                let samples = samples.map(|sample| (sample, self.noise.amounts(index, &sample)));
                for (sample, amounts) in samples.clone() {
                    let own = sample.self_location().and_then(|it| profile.frames_at(it).next());
                    let Some(own) = own else { continue };
                    let values = functions.entry((group, name(&own))).or_default();
                    values.own += amounts;
                    // A marker has a row only where it is all that a stack has.
                    if !own.is_code() {
                        values.total += amounts;
                    }
                }
                let stacks = samples.map(|(sample, amounts)| (sample.stack, amounts));
                let root = builder.add_tree(&mut forest, stacks, None, |location, keys| {
                    let code = profile.frames_at(location).rev().filter(Frame::is_code);
                    keys.extend(code.map(|frame| name(&frame)));
                });
                forest.take_totals(root, &mut depths, |name, amounts| {
                    functions.entry((group, name)).or_default().total += amounts;
                });
            }
        }
        let changes = functions.iter().map(|(&(group, name), values)| FunctionChange {
            labels: groups[group].clone(),
            name: names[name as usize].0,
            is_kernel: names[name as usize].1,
            own: self.change(values.own, functions.len()),
            total: self.change(values.total, functions.len()),
        });
        changes.collect()
    }

    fn change(&self, Amounts(amounts): Amounts, tests: usize) -> Change {
        let [before, after] = [0, 1].map(|it| amounts[it].value as f64 / self.sides[it].scale);
        Change { before, after, is_beyond_noise: self.noise.is_beyond(amounts, tests) }
    }
}

#[derive(Default)]
struct Values {
    own: Amounts,
    total: Amounts,
}

impl Side {
    fn new(profile: Profile, normalization: Normalization) -> Self {
        let unit = if profile.measure().is_time() { 1e9 } else { profile.folded_unit() as f64 };
        let scale = match normalization {
            Normalization::Time => unit * profile.duration().as_secs_f64(),
            Normalization::Share => profile.total_value() as f64,
            Normalization::None => unit,
        };
        Self { profile, scale }
    }
}
