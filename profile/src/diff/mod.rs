//! What got hotter or colder between two profiles.

mod graph;
mod names;
mod noise;

use self::noise::{Amount, Noise};
use crate::{
    model::{Frame, Measure, Profile},
    profile_type::ProfileType,
    tables::{Map, Set},
};

/// What makes two profiles comparable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Normalization {
    /// Each is divided by the time that it covers, which turns CPU time into cores, and other
    /// time into threads.
    Time,
    /// Each is divided by its own sum.
    Share,
    /// Nothing does: both did the same work. Time is in seconds.
    None,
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
#[derive(Clone, Copy, Debug, PartialEq)]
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
    /// Without address, line or hash. For code without a name, its binary's.
    pub name: &'a str,
    /// Whether it is kernel code.
    pub is_kernel: bool,
    /// By itself.
    pub own: Change,
    /// With all that it calls.
    pub total: Change,
}

impl Diff {
    /// Without a `normalization`, it is by time if both profiles know theirs, else by share.
    pub fn new(
        before: &Profile,
        after: &Profile,
        normalization: Option<Normalization>,
    ) -> Result<Self, DiffError> {
        let mut profiles = [before, after].map(Profile::with_stable_names);
        if !Profile::unify(profiles.each_mut()) {
            return Err(DiffError::Measures(before.measure().clone(), after.measure().clone()));
        }
        let is_timed = profiles.iter().all(|profile| !profile.duration().is_zero());
        let normalization = match normalization {
            Some(Normalization::Time) if !is_timed => return Err(DiffError::NoDuration),
            Some(chosen) => chosen,
            None if is_timed => Normalization::Time,
            None => Normalization::Share,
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

    /// `None` unless the profiles are of time.
    pub fn profile_type(&self) -> Option<ProfileType> {
        self.sides[0].profile.measure().profile_type()
    }

    /// How the sum of everything changed.
    pub fn whole(&self) -> Change {
        let mut sums = [Amount::default(); 2];
        for (index, Side { profile, .. }) in self.sides.iter().enumerate() {
            profile.samples().for_each(|sample| add(&mut sums, self.noise.amounts(index, &sample)));
        }
        self.change(sums.map(Amount::without_sharing), 1)
    }

    /// Every function, told apart by these labels too, in no particular order.
    pub fn functions<'a>(&'a self, labels: &[String]) -> Vec<FunctionChange<'a>> {
        #[derive(Default)]
        struct Values {
            own: [Amount; 2],
            total: [Amount; 2],
            /// The side and sample that were counted last, so that recursion counts once.
            last: Option<(usize, usize)>,
        }
        let mut groups = Set::<Vec<&str>>::default();
        let mut names = Set::default();
        let mut functions = Map::<_, Values>::default();
        for (index, Side { profile, .. }) in self.sides.iter().enumerate() {
            let mut names_at = Map::<_, Vec<_>>::default();
            for (number, sample) in profile.samples().enumerate() {
                let values = labels.iter().map(|key| sample.label(key).unwrap_or_default());
                let (group, _) = groups.insert_full(values.collect());
                let amounts = self.noise.amounts(index, &sample);
                let mut own_location = profile.own_location(&sample);
                for &location in sample.locations() {
                    let frames = names_at.entry(location).or_insert_with(|| {
                        let mut id =
                            |it: &Frame<'a>| names.insert_full((it.name, it.is_kernel())).0;
                        profile.frames_at(location).map(|it| (id(&it), it.is_code())).collect()
                    });
                    for &(name, is_code) in &*frames {
                        let is_own = own_location.take_if(|own| *own == location).is_some();
                        if !is_code && !is_own {
                            continue;
                        }
                        let Values { own, total, last } =
                            functions.entry((group, name)).or_default();
                        if last.replace((index, number)) != Some((index, number)) {
                            add(total, amounts);
                        }
                        if is_own {
                            add(own, amounts);
                        }
                    }
                }
            }
        }
        let changes = functions.iter().map(|(&(group, name), values)| FunctionChange {
            labels: groups[group].clone(),
            name: names[name].0,
            is_kernel: names[name].1,
            own: self.change(values.own, functions.len()),
            total: self.change(values.total, functions.len()),
        });
        changes.collect()
    }

    fn change(&self, amounts: [Amount; 2], tests: usize) -> Change {
        let [before, after] = [0, 1].map(|it| amounts[it].value as f64 / self.sides[it].scale);
        Change { before, after, is_beyond_noise: self.noise.is_beyond(amounts, tests) }
    }
}

fn add(sums: &mut [Amount; 2], more: [Amount; 2]) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| sum.add(more));
}

impl Side {
    fn new(profile: Profile, normalization: Normalization) -> Self {
        let unit = if profile.measure().profile_type().is_some() {
            1e9
        } else {
            profile.folded_unit() as f64
        };
        let scale = match normalization {
            Normalization::Time => unit * profile.duration().as_secs_f64(),
            Normalization::Share => profile.total_value() as f64,
            Normalization::None => unit,
        };
        Self { profile, scale }
    }
}
