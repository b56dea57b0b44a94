//! Saved profiles as a source. Each is a window.

use std::{borrow::Cow, sync::Arc};

use profd_profile::{Criteria, Measure, Profile, ProfileType, Sample, Selector, View};

use crate::{
    bursts::Bursts,
    error::{ErrorKind, Result},
    labels::{LabelKey, Ranking},
    losses::Losses,
    request::{LabelFilter, Query, TimeRange},
    scan::{Scan, Stacks, Window, Windows},
    source::{ProfileSource, Store},
    summary::{saved_losses, saved_range},
    time::{self, Interval, SECOND},
    timeline::StepTotals,
};

/// Profiles that have been read. One that does not say when it was taken lies in any range, and one
/// of another tool's sample type counts for any type.
#[derive(Clone, Default)]
pub struct Files(pub Arc<[Profile]>);

impl Files {
    /// The sum of the samples in `range` that `selector` matches. One file that is wanted whole is
    /// not copied.
    pub async fn sum(
        mut files: Vec<Profile>,
        selector: &Selector,
        range: TimeRange,
    ) -> Result<Profile> {
        if files.len() == 1 && selector.is_empty() && range == TimeRange::default() {
            return Ok(files.remove(0));
        }
        let profile_type =
            files.iter().find_map(|it| it.measure().profile_type()).unwrap_or_default();
        let query = Query {
            criteria: Criteria { profile_type, selector: selector.clone() },
            with_times: true,
            range,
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
        self.read(&query, &*read)
    }
}

impl Files {
    /// As [`Store::scan`], on the calling thread.
    pub fn read<T>(
        &self,
        query: &Query,
        read: impl Fn(&mut dyn Scan, &Query) -> Result<T>,
    ) -> Result<T> {
        let wanted = query.criteria.profile_type;
        let has_type = |file: &&Profile| {
            file.measure().profile_type().is_none_or(|has| has.parts().contains_all(wanted.parts()))
        };
        let is_in_range = |file: &&Profile| match time_of(file) {
            Some(time) if file.has_times() => {
                !time::overlap(&time, &query.range.exact()).is_empty()
            }
            time => time.is_none_or(|it| query.range.takes(&it)),
        };
        let (files, others): (Vec<_>, Vec<_>) =
            self.0.iter().filter(has_type).partition(is_in_range);
        if files.is_empty() && self.0.iter().any(|file| is_in_range(&file)) {
            return Err(ErrorKind::Precondition.because(wanted.not_collected()));
        }
        let not_missing = others.into_iter().filter_map(time_of).collect();
        let files = files.into_iter().map(|file| Part::of(file, &query.range.exact())).collect();
        read(&mut FileScan { query, files, not_missing }, query)
    }
}

/// The time that a saved profile spans, if it says.
pub fn time_of(file: &Profile) -> Option<Interval> {
    let nanos = |time: jiff::Timestamp| time.as_nanosecond().try_into().unwrap_or(0);
    // Its duration leaves out any gaps.
    let saved = saved_range(file).filter(|_| file.has_times());
    let saved = saved.map(|(start, end)| nanos(start)..nanos(end));
    let start = time::since_epoch(file.start()?);
    saved.or(Some(start..start.saturating_add(time::nanos(file.duration()))))
}

/// As much of a file as lies in the range.
struct Part<'a> {
    profile: Cow<'a, Profile>,
    time: Option<Interval>,
    lost: Losses,
}

impl<'a> Part<'a> {
    fn of(file: &'a Profile, range: &Interval) -> Self {
        let (time, lost) = (time_of(file), saved_losses(file));
        match time.filter(|it| file.has_times() && time::overlap(it, range) != *it) {
            Some(whole) => Self {
                profile: Cow::Owned(file.during(&whole, range)),
                time: Some(time::overlap(&whole, range)),
                lost,
            },
            None => Self { profile: Cow::Borrowed(file), time: time_of(file), lost },
        }
    }

    /// A part that was cut may have no sample left.
    fn has_times(&self) -> bool {
        self.profile.has_times() || matches!(self.profile, Cow::Owned(_))
    }
}

struct FileScan<'a> {
    query: &'a Query,
    files: Vec<Part<'a>>,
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
        let mut taken =
            part.filtered(|sample| self.takes(part, sample), |key| labels.keeps(wanted, key));
        if !self.query.with_times {
            taken.drop_times();
        }
        Ok(taken)
    }
}

fn invalid(error: impl std::fmt::Display) -> crate::Error {
    ErrorKind::Invalid.because(error.to_string())
}

impl Scan for FileScan<'_> {
    fn windows(&mut self) -> Result<Windows> {
        let window = |file: &Part<'_>| {
            let lost = file.lost.of(self.query.criteria.profile_type);
            Some(Window { time: file.time.clone()?, period: file.profile.period(), lost })
        };
        let selected: Vec<_> = self.files.iter().filter_map(window).collect();
        let longest = selected.iter().map(|it| it.time.end - it.time.start).max();
        let resolution = longest.unwrap_or(time::WINDOW).max(SECOND);
        let is_exact = !selected.is_empty() && self.files.iter().all(Part::has_times);
        Ok(Windows { selected, not_missing: self.not_missing.clone(), resolution, is_exact })
    }

    fn stacks(&mut self, labels: &LabelFilter) -> Result<Stacks> {
        let mut parts = self.files.iter().map(|file| self.select(&file.profile, labels));
        let empty = || Ok(Profile::empty(self.query.criteria.profile_type));
        let mut sum = parts.next().unwrap_or_else(empty)?;
        parts.try_for_each(|part| sum.merge(&part?).map_err(invalid))?;
        Ok(sum.into())
    }

    fn by_label(&mut self, key: &LabelKey, ranking: &mut Ranking) -> Result<u64> {
        let mut total = 0_u64;
        for sample in self.files.iter().flat_map(|file| self.samples(&file.profile)) {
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
            let Interval { start, end } = file.time.clone().unwrap_or_default();
            let whole = start..if file.has_times() { end } else { start };
            let focused = file.profile.focused(&totals.stacks);
            for (position, span) in focused.spans(&whole) {
                let sample = focused.sample(position);
                if self.takes(&focused, &sample) {
                    let value = totals.group_by.as_ref().map(|key| sample.label(key).unwrap_or(""));
                    totals.add_span(&span, value.and_then(|value| totals.series_of(value)));
                }
            }
        }
        Ok(())
    }

    fn ticks(&mut self, bursts: &mut Bursts) -> Result<Vec<Interval>> {
        let (mut ticks, mut covered) = (Vec::new(), Vec::new());
        for file in self.files.iter().filter(|file| file.has_times()) {
            let view = View { hide_kernel: true, ..View::default() };
            let shown = view.apply(Cow::Borrowed(&file.profile));
            for (position, span) in shown.spans(&Interval::default()) {
                let sample = shown.sample(position);
                if span.is_exact && !sample.is_wait() && self.takes(&shown, &sample) {
                    let own = sample.self_location().and_then(|it| shown.frames_at(it).next_back());
                    let tracks = bursts
                        .tracks(sample.label("comm").unwrap_or(""), own.map_or("", |it| it.name))?;
                    ticks.push((span.time.start, span.weight.value, tracks));
                }
            }
            covered.extend(file.time.clone());
        }
        ticks.sort_by_key(|it| it.0);
        for (time, value, tracks) in ticks {
            bursts.add(tracks, time, value);
        }
        Ok(covered)
    }

    fn memory_limit(&self) -> usize {
        usize::MAX
    }
}
