//! The answers that are made of a whole profile, or of two.

use std::mem::take;

use profd_profile::{
    Diff, Direction, FlameGraphOptions, Function, NS_PER_SAMPLE, NoFunction, Normalization,
    Profile, ProfileType, Reach, View,
};
use profd_query::{ErrorKind, LabelFilter, ProfileSource, Query, Result, Summary, widened};
use serde_json::Value;

use crate::{encode, parameters::Parameters};

/// Which stacks a flame graph has, and which way round.
#[derive(Clone)]
pub(crate) struct Shape {
    pub view: View,
    pub group_by: Vec<String>,
    pub calls: Option<(String, Direction)>,
    pub is_inverted: bool,
}

pub(crate) fn function(profile: &Profile, wanted: &str) -> Result<Function> {
    profile.function(wanted).map_err(|error| match error {
        NoFunction::Unknown => ErrorKind::NotFound.because(format!(
            "no function here is named {wanted}; choose another, or another range"
        )),
        NoFunction::Ambiguous(names) => {
            let some: Vec<_> = names.into_iter().take(5).collect();
            ErrorKind::Invalid.because(format!(
                "{wanted} is part of several names, such as {}; give one in full",
                some.join(", ")
            ))
        }
    })
}

impl Shape {
    pub(crate) fn of(parameters: &Parameters) -> Result<Self> {
        let (view, calls) = (parameters.view()?, parameters.calls()?);
        Ok(Self {
            view,
            calls,
            group_by: parameters.all("group_by")?,
            is_inverted: parameters.flag("inverted")?,
        })
    }

    pub(crate) fn is_plain(&self) -> bool {
        self.calls.is_none() && !self.is_inverted
    }

    pub(crate) fn options(&self) -> FlameGraphOptions {
        FlameGraphOptions { group_by: self.group_by.clone(), ..FlameGraphOptions::default() }
    }

    pub(crate) fn labels(&self, query: &Query) -> LabelFilter {
        // Any other graph begins with a function, and not with its process.
        let labels = ["comm"].into_iter().filter(|_| self.is_plain()).chain([NS_PER_SAMPLE]);
        LabelFilter::shown(
            query.criteria.profile_type,
            labels.chain(self.group_by.iter().map(String::as_str)),
        )
    }

    pub(crate) fn apply(&self, profile: Profile) -> Result<Profile> {
        let mut profile = profile.viewed(&self.view);
        if let Some((wanted, direction)) = &self.calls {
            profile = profile.around(&function(&profile, wanted)?, *direction, Reach::Whole);
        }
        let is_inverted =
            self.calls.as_ref().map_or(self.is_inverted, |it| it.1 == Direction::Callers);
        Ok(if is_inverted { profile.inverted() } else { profile })
    }
}

/// What `answer` makes of the shaped profile, with the summary of that.
pub(crate) async fn of_one(
    source: &impl ProfileSource,
    query: &Query,
    shape: Shape,
    answer: impl Fn(&Profile, &Shape) -> Result<Value> + Send + Sync + 'static,
) -> Result<Value> {
    let labels = shape.labels(query);
    let analysis = move |profile: &mut Profile, _: &Summary| {
        let shown = shape.apply(take(profile))?;
        Result::Ok((answer(&shown, &shape)?, shown.overview()))
    };
    let found = source.analyze(query, &labels, analysis).await?;
    let (mut value, overview) = found.content?;
    value["summary"] = encode::summary(&found.summary, &overview);
    Ok(value)
}

/// Likewise for a comparison, whose baseline is yet to be widened. Also gives the summary of each side.
pub(crate) async fn of_two<T: Send + 'static>(
    source: &impl ProfileSource,
    queries: [&Query; 2],
    shape: Shape,
    answer: impl FnOnce(&Diff) -> T + Send + 'static,
) -> Result<(T, [Value; 2])> {
    let labels = shape.labels(queries[1]);
    let baseline = widened(source, queries[0].clone()).await?;
    let sides =
        [source.profile(&baseline, &labels).await?, source.profile(queries[1], &labels).await?];
    let compare = move || {
        let [before, after] = sides.map(|side| (shape.apply(side.content), side.summary));
        // A function may be on one side only.
        let profiles = match (before.0, after.0) {
            (Ok(before), Ok(after)) => [before, after],
            (Ok(only), Err(_)) => [only.clone(), only.with_samples(|_| false)],
            (Err(_), Ok(only)) => [only.with_samples(|_| false), only],
            (Err(error), Err(_)) => return Err(error),
        };
        let summaries = [(&before.1, &profiles[0]), (&after.1, &profiles[1])]
            .map(|(summary, it)| encode::summary(summary, &it.overview()));
        let [before, after] = profiles.map(|it| it.grouped_by(&shape.group_by));
        let failed = |error| {
            ErrorKind::Precondition.because(format!("{error}; select ranges that have samples"))
        };
        // Two selections differ in length.
        let is_rate = after.measure().profile_type().is_some_and(ProfileType::has_load)
            && !before.duration().is_zero()
            && !after.duration().is_zero();
        Ok((
            answer(
                &Diff::new(before, after, is_rate.then_some(Normalization::Time))
                    .map_err(failed)?,
            ),
            summaries,
        ))
    };
    tokio::task::spawn_blocking(compare)
        .await
        .map_err(|panic| ErrorKind::Internal.because(panic.to_string()))?
}
