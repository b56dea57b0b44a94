//! Saved profiles as a source. Each is a window.

use std::sync::Arc;

use profd_profile::{Criteria, Measure, Profile, ProfileType, Sample, Selector};

use crate::{
    error::{ErrorKind, Result},
    labels::{LabelKey, Ranking},
    request::{LabelFilter, Query},
    scan::{Scan, Stacks, Window, Windows},
    source::{ProfileSource, Store},
    summary::saved_losses,
    time::{self, Interval, SECOND},
    timeline::StepTotals,
};

/// Profiles that have been read. One that does not say when it was taken lies in any range, and one
/// of another tool's sample type counts for any type.
#[derive(Clone, Default)]
pub struct Files(pub Arc<[Profile]>);

impl Files {
    /// The sum of the samples that `selector` matches. One file that is wanted whole is not copied.
    pub async fn sum(mut files: Vec<Profile>, selector: &Selector) -> Result<Profile> {
        if files.len() == 1 && selector.is_empty() {
            return Ok(files.remove(0));
        }
        let profile_type =
            files.iter().find_map(|it| it.measure().profile_type()).unwrap_or_default();
        let query = Query {
            criteria: Criteria { profile_type, selector: selector.clone() },
            ..<_>::default()
        };
        Ok(Self(files.into()).profile(&query, &LabelFilter::ALL).await?.content)
    }
}

impl Store for Files {
    async fn scan<T: Send + 'static>(
        &self,
        query: Query,
        read: Arc<impl Fn(&mut dyn Scan, &Query) -> Result<T> + Send + Sync + 'static>,
    ) -> Result<T> {
        let wanted = query.criteria.profile_type;
        let has_type = |file: &&Profile| {
            file.measure().profile_type().is_none_or(|has| has.parts().contains_all(wanted.parts()))
        };
        let is_in_range = |file: &&Profile| time_of(file).is_none_or(|it| query.range.takes(&it));
        let (files, others): (Vec<_>, Vec<_>) =
            self.0.iter().filter(has_type).partition(is_in_range);
        if files.is_empty() && self.0.iter().any(|file| is_in_range(&file)) {
            return Err(ErrorKind::Precondition.because(wanted.not_collected()));
        }
        let not_missing = others.into_iter().filter_map(time_of).collect();
        read(&mut FileScan { query: &query, files, not_missing }, &query)
    }
}

fn time_of(file: &Profile) -> Option<Interval> {
    let start = time::since_epoch(file.start()?);
    Some(start..start.saturating_add(time::nanos(file.duration())))
}

struct FileScan<'a> {
    query: &'a Query,
    files: Vec<&'a Profile>,
    not_missing: Vec<Interval>,
}

impl FileScan<'_> {
    fn takes(&self, file: &Profile, sample: &Sample<'_>) -> bool {
        let criteria = &self.query.criteria;
        match file.measure() {
            Measure::Of(_) => criteria.matches(sample.sample_type(), |key| sample.label(key)),
            _ => criteria.selector.matches(|key| sample.label(key)),
        }
    }

    fn samples<'a>(&self, file: &'a Profile) -> impl Iterator<Item = Sample<'a>> {
        file.samples().filter(move |sample| self.takes(file, sample))
    }

    fn select(&self, file: &Profile, labels: &LabelFilter) -> Result<Profile> {
        let wanted: ProfileType = self.query.criteria.profile_type;
        let part = match file.measure().profile_type() {
            Some(has) if has != wanted => &file.clone().into_type(wanted).map_err(invalid)?,
            _ => file,
        };
        Ok(part.filtered(|sample| self.takes(part, sample), |key| labels.keeps(wanted, key)))
    }
}

fn invalid(error: impl std::fmt::Display) -> crate::Error {
    ErrorKind::Invalid.because(error.to_string())
}

impl Scan for FileScan<'_> {
    fn windows(&mut self) -> Result<Windows> {
        let window = |file: &&Profile| {
            let lost = saved_losses(file).of(self.query.criteria.profile_type);
            Some(Window { time: time_of(file)?, period: file.period(), lost })
        };
        let selected: Vec<_> = self.files.iter().filter_map(window).collect();
        let longest = selected.iter().map(|it| it.time.end - it.time.start).max();
        let resolution = longest.unwrap_or(time::WINDOW).max(SECOND);
        Ok(Windows { selected, not_missing: self.not_missing.clone(), resolution })
    }

    fn stacks(&mut self, labels: &LabelFilter) -> Result<Stacks> {
        let mut parts = self.files.iter().map(|file| self.select(file, labels));
        let empty = || Ok(Profile::empty(self.query.criteria.profile_type));
        let mut sum = parts.next().unwrap_or_else(empty)?;
        parts.try_for_each(|part| sum.merge(&part?).map_err(invalid))?;
        Ok(sum.into())
    }

    fn by_label(&mut self, key: &LabelKey, ranking: &mut Ranking) -> Result<u64> {
        let mut total = 0_u64;
        for sample in self.files.iter().flat_map(|file| self.samples(file)) {
            total = total.saturating_add(sample.value);
            match key {
                LabelKey::Names => {
                    sample.labels().try_for_each(|it| ranking.add(it.0, sample.value))
                }
                LabelKey::ValueOf(key) => {
                    ranking.add(sample.label(key).unwrap_or(""), sample.value)
                }
            }?;
        }
        Ok(total)
    }

    fn by_step(&mut self, totals: &mut StepTotals) -> Result<()> {
        for file in &self.files {
            let step = time_of(file).map_or(0, |time| totals.steps.of(time.start));
            for sample in self.samples(&file.focused(&totals.stacks)) {
                totals.add(step, sample.value);
                let value = totals.group_by.as_ref().map(|key| sample.label(key).unwrap_or(""));
                if let Some(series) = value.and_then(|value| totals.series_of(value)) {
                    totals.add_to_series(series, step, sample.value);
                }
            }
        }
        Ok(())
    }

    fn memory_limit(&self) -> usize {
        usize::MAX
    }
}
