//! Time by label and over time. Neither needs a stack.

use std::{cmp::Reverse, time::Duration};

use foldhash::HashMap;
use profd_profile::{Criteria, Selector};
use profd_proto::v1::{LabelEntry, ListLabelsResponse, TimelineResponse, TimelineSeries};
use profd_rpc::{
    losses::Losses,
    server::request::{ENTRY_BYTES, encode_type, list_of_labels},
};

use super::{
    counts::{Counts, Sums},
    dictionary::{Dictionary, Part},
    reading::{Reading, Result},
    selection::{Range, Selection},
    span::{Nanos, Span, duration, nanos, wall},
};

const MAX_STEPS: i64 = profd_rpc::server::request::MAX_STEPS as i64;

pub(crate) struct TimelinePlan {
    pub criteria: Criteria,
    pub step: Duration,
    pub group_by: Option<String>,
    pub most_series: usize,
}

#[derive(Clone, Copy)]
enum Key<'a> {
    Symbols,
    /// Empty where it is missing.
    ValueOf(&'a str),
}

/// Where a task's samples count in a timeline.
#[derive(Clone, Copy)]
enum Slot {
    Nowhere,
    Total,
    Series(usize),
}

impl Reading<'_> {
    /// The values of `label`, or without one the names of all.
    pub(crate) fn labels(
        &self,
        range: Range,
        criteria: &Criteria,
        label: Option<&str>,
        limit: usize,
    ) -> Result<ListLabelsResponse> {
        let key = label.map_or(Key::Symbols, Key::ValueOf);
        let mut selection = self.select(range, criteria.profile_type)?;
        let (entries, nanoseconds) = self.rank(&mut selection, &criteria.to_selector(), key)?;
        Ok(list_of_labels(entries, limit, nanoseconds, criteria.profile_type))
    }

    /// Most time first, and the time of all samples that match.
    fn rank(
        &self,
        selection: &mut Selection,
        selector: &Selector,
        key: Key,
    ) -> Result<(Vec<LabelEntry>, u64)> {
        let (mut times, mut total, mut bytes) = (HashMap::<String, u64>::default(), 0_u64, 0);
        self.volumes(selection, Part::Tasks, |dictionary, counts| {
            let mut sums = Sums::default();
            counts.each(|_| true, |_, counts| sums.add(counts))?;
            for (task, weight) in sums.rows() {
                if !selector.matches(|name| dictionary.label(task, name)) {
                    continue;
                }
                total = total.saturating_add(weight.value);
                let mut add = |text: &str| {
                    let time = times.entry(text.to_owned()).or_insert_with(|| {
                        bytes += text.len() + ENTRY_BYTES;
                        0
                    });
                    *time = time.saturating_add(weight.value);
                };
                match key {
                    Key::Symbols => dictionary.labels(task).for_each(|(name, _)| add(name)),
                    Key::ValueOf(name) => add(dictionary.label(task, name).unwrap_or_default()),
                }
            }
            self.budget.check(bytes)
        })?;
        let mut times = Vec::from_iter(times);
        times.sort_unstable_by(|one, other| {
            (Reverse(one.1), &one.0).cmp(&(Reverse(other.1), &other.0))
        });
        let entry = |(text, nanoseconds)| LabelEntry { text, nanoseconds, covered_nanoseconds: 0 };
        Ok((times.into_iter().map(entry).collect(), total))
    }

    pub(crate) fn timeline(&self, range: Range, plan: &TimelinePlan) -> Result<TimelineResponse> {
        let (profile_type, selector) = (plan.criteria.profile_type, plan.criteria.to_selector());
        let mut selection = self.select(range, profile_type)?;
        let steps = Steps::new(&selection, nanos(plan.step));
        let zeros = vec![0_u64; steps.count];
        let mut series = Vec::new();
        if let Some(label) = &plan.group_by {
            let (ranked, _) = self.rank(&mut selection, &selector, Key::ValueOf(label))?;
            let new =
                |it: LabelEntry| TimelineSeries { value: it.text, nanoseconds: zeros.clone() };
            series.extend(ranked.into_iter().take(plan.most_series).map(new));
        }
        let places: HashMap<_, _> = series.iter().map(|it| it.value.clone()).zip(0..).collect();
        let slot = |dictionary: &Dictionary, task| {
            if !selector.matches(|name| dictionary.label(task, name)) {
                return Slot::Nowhere;
            }
            let value =
                plan.group_by.as_ref().map(|it| dictionary.label(task, it).unwrap_or_default());
            value
                .and_then(|value| places.get(value))
                .map_or(Slot::Total, |&place| Slot::Series(place))
        };
        let (mut covered, mut lost_samples, mut totals) = (zeros.clone(), zeros.clone(), zeros);
        self.volumes(&mut selection, Part::Tasks, |dictionary, counts| {
            let mut slots = vec![None; dictionary.tasks.len() + 1];
            let count = |span: &Span, counts: &Counts| {
                let step = steps.of(span.start);
                covered[step] += span.duration.cast_unsigned();
                lost_samples[step] += span.lost.of(profile_type).total();
                for (task, weight) in counts.rows() {
                    // The tasks that were in a damaged chunk share the last place.
                    let known = &mut slots[dictionary.tasks.len().min(task as usize)];
                    match *known.get_or_insert_with(|| slot(dictionary, task)) {
                        Slot::Nowhere => continue,
                        Slot::Total => {}
                        Slot::Series(place) => {
                            let sum = &mut series[place].nanoseconds[step];
                            *sum = sum.saturating_add(weight.value);
                        }
                    }
                    totals[step] = totals[step].saturating_add(weight.value);
                }
            };
            counts.each(|sum| steps.of(sum.start) == steps.of(sum.end() - 1), count)
        })?;
        let lost: Losses = selection.read().map(|span| span.lost.of(profile_type)).sum();
        Ok(TimelineResponse {
            start: Some(wall(steps.start).into()),
            step: duration(steps.length).try_into().ok(),
            covered_nanoseconds: covered,
            nanoseconds: totals,
            series,
            gaps: selection.gaps(),
            profile_type: encode_type(profile_type),
            lost_samples,
            lost_switches: lost.known_switches(),
        })
    }
}

struct Steps {
    start: Nanos,
    length: Nanos,
    count: usize,
}

impl Steps {
    fn new(selection: &Selection, wanted: Nanos) -> Self {
        let Range { start, end, now } = selection.range;
        let starts = || selection.windows.iter().map(|span| span.start);
        let last = starts().max().unwrap_or(0).max(end.unwrap_or(Nanos::MAX).min(now) - 1);
        let first = start.or(starts().min()).unwrap_or(last);
        let (unit, last) = (selection.resolution(), last.max(first));
        let shortest = wanted.max((last - first) / MAX_STEPS).max(1);
        let mut length = ((shortest - 1) / unit + 1).saturating_mul(unit);
        while last / length - first / length >= MAX_STEPS {
            length += unit.max(length / MAX_STEPS / unit * unit);
        }
        let count = usize::try_from(last / length - first / length + 1).unwrap_or(1);
        Self { start: first - first % length, length, count }
    }

    fn of(&self, time: Nanos) -> usize {
        usize::try_from((time - self.start) / self.length).unwrap_or(0).min(self.count - 1)
    }
}
