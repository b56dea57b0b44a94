//! The history as the query engine reads it.

use std::collections::BTreeSet;

use profd_profile::{Criteria, FrameKind, Matcher, SPAN_ID, SpanId, TRACE_ID};
use profd_query::{
    Bursts, ErrorKind, LabelFilter, LabelKey, Query, Ranking, Result, Scan, Stacks, StepTotals,
    Windows, time::Interval,
};

use crate::{
    counts::Sums,
    dictionary::{Dictionary, Section, StoredModule},
    rows::Reading,
    selection::Selection,
    snapshot::{Awaited, Snapshot},
    stacks::{Single, StackMerger},
};

/// What one takes on its way into a profile, and there.
const OCCURRENCE_BYTES: usize = 112;

/// The samples that one query selects.
pub struct HistoryScan<'a> {
    snapshot: &'a Snapshot<'a>,
    criteria: Criteria,
    with_times: bool,
    selection: Selection,
    /// One window is bounded, and there is nothing smaller to ask for, so no size is refused.
    is_one_window: bool,
}

impl<'a> Snapshot<'a> {
    /// Fails if the range has history, but none of the type.
    pub fn scan(&'a self, query: &Query) -> Result<HistoryScan<'a>> {
        let scan = HistoryScan::of_one_window(self, query, self.select(query)?);
        let mut scan = HistoryScan { is_one_window: self.is_recorded, ..scan };
        if !scan.selection.span_ids.is_empty() {
            scan.require_span_ids()?;
        }
        Ok(scan)
    }
}

impl<'a> HistoryScan<'a> {
    pub(crate) fn of_one_window(
        snapshot: &'a Snapshot<'a>,
        query: &Query,
        selection: Selection,
    ) -> Self {
        let matchers = query.criteria.selector.matchers().iter().cloned();
        let (span_ids, of_series): (Vec<Matcher>, Vec<_>) =
            matchers.partition(|it| SpanId::is_label(it.label()));
        let selection = Selection { span_ids, ..selection };
        Self {
            snapshot,
            criteria: Criteria { selector: of_series.into_iter().collect(), ..query.criteria },
            with_times: query.with_times,
            selection,
            is_one_window: true,
        }
    }

    /// Leaves out the windows that no longer have them, which so become gaps.
    fn require_span_ids(&mut self) -> Result<()> {
        let timed = self.selection.only_timed();
        if timed.windows.is_empty() && !self.selection.windows.is_empty() {
            return Err(ErrorKind::Precondition.because(
                "trace and span ids are kept with the samples' times, which this range lacks; raise sample_time_hours, or ask for a later or less busy one",
            ));
        }
        self.selection = timed;
        Ok(())
    }

    fn by_span_id(&mut self, name: &str, ranking: &mut Ranking) -> Result<u64> {
        self.require_span_ids()?;
        let (mut total, reading) = (0_u64, Reading { section: Section::Tasks, with_times: true });
        self.snapshot.segments(&mut self.selection, reading, |dictionary, rows| {
            let mut is_taken = vec![None; dictionary.tasks.len() + 1];
            rows.each(
                |_| false,
                |task, span, ids| {
                    let known = &mut is_taken[dictionary.tasks.len().min(task as usize)];
                    if *known.get_or_insert_with(|| dictionary.matches(task, &self.criteria)) {
                        total = total.saturating_add(span.weight.value);
                        ranking.add(&ids.label(name), span.weight.value)?;
                    }
                    Ok(())
                },
            )
        })?;
        Ok(total)
    }

    pub(crate) fn is_damaged(&self) -> bool {
        !self.selection.skipped.is_empty()
    }
}

/// Where a task's samples count in a timeline.
#[derive(Clone, Copy)]
enum Slot {
    Nowhere,
    Total { series: Option<usize> },
}

impl Scan for HistoryScan<'_> {
    fn windows(&mut self) -> Result<Windows> {
        Ok(self.selection.describe(self.criteria.profile_type, self.snapshot.window_length()))
    }

    fn stacks(&mut self, labels: &LabelFilter) -> Result<Stacks> {
        let (snapshot, is_bounded) = (self.snapshot, self.is_one_window);
        let check = |bytes| snapshot.budget.check(if is_bounded { 0 } else { bytes });
        if labels.names(SpanId::is_label) && !snapshot.is_recorded {
            self.require_span_ids()?;
        }
        // A recording is small enough to have a series for each span, and is saved for later questions.
        let has_id_labels = labels.names(SpanId::is_label)
            || snapshot.is_recorded
                && [TRACE_ID, SPAN_ID]
                    .iter()
                    .any(|it| labels.keeps(self.criteria.profile_type, it));
        let mut merger = StackMerger::new(&self.criteria, labels);
        let reading =
            Reading { section: Section::Stacks, with_times: self.with_times || has_id_labels };
        snapshot.segments(&mut self.selection, reading, |dictionary, rows| {
            let (mut sums, mut times, taken) =
                (Sums::default(), Vec::new(), merger.builder.bytes());
            let mut is_taken = vec![None; dictionary.tasks.len() + 1];
            rows.each(
                |_| true,
                |id, span, ids| {
                    let is_own_series = has_id_labels && ids != SpanId::NONE;
                    if !is_own_series {
                        sums.add_row(id, span.weight);
                    }
                    if is_own_series || self.with_times && span.is_exact {
                        let task = dictionary.sample_key(id).task;
                        let known = &mut is_taken[dictionary.tasks.len().min(task as usize)];
                        if *known.get_or_insert_with(|| dictionary.matches(task, &self.criteria)) {
                            let time = self.with_times.then_some(span.time.start);
                            times.push(Single {
                                key: id,
                                time,
                                weight: span.weight,
                                ids,
                                is_own_series,
                            });
                            check(taken + times.len() * OCCURRENCE_BYTES)?;
                        }
                    }
                    Ok(())
                },
            )?;
            merger.add(dictionary, &sums, &times, check)
        })?;
        let StackMerger { builder, missing_frames, mut unsymbolized, .. } = merger;
        let (windows, mut indexing) = (self.windows()?, snapshot.indexing.take());
        let is_indexing = |key: &str| indexing.iter().any(|module| module.key() == Some(key));
        unsymbolized.retain(|(key, _)| snapshot.memory.awaited.contains(key) || is_indexing(key));
        let (keys, paths): (BTreeSet<_>, BTreeSet<_>) = unsymbolized.into_iter().unzip();
        let end = windows.range().map_or(0, |range| range.end);
        if !keys.is_empty() && end > snapshot.budget.awaits_symbols_after {
            indexing.retain(|module| module.key().is_some_and(|key| keys.contains(key)));
            snapshot.awaited.replace(Some(Awaited { end, keys, indexing }));
            return Err(ErrorKind::Unavailable.because("symbols are on their way"));
        }
        let pending_binaries = paths.into_iter().collect();
        Ok(Stacks { pending_binaries, missing_frames, ..windows.finish(builder).into() })
    }

    fn by_label(&mut self, key: &LabelKey, ranking: &mut Ranking) -> Result<u64> {
        if let LabelKey::ValueOf(name) = key
            && SpanId::is_label(name)
        {
            return self.by_span_id(name, ranking);
        }
        let mut total = 0_u64;
        self.snapshot.segments(
            &mut self.selection,
            Reading::sums(Section::Tasks),
            |dictionary, rows| {
                let mut sums = Sums::default();
                rows.each(
                    |_| true,
                    |id, span, _| {
                        sums.add_row(id, span.weight);
                        Ok(())
                    },
                )?;
                for (task, weight) in
                    sums.rows().filter(|it| dictionary.matches(it.0, &self.criteria))
                {
                    total = total.saturating_add(weight.value);
                    let mut add = |text| ranking.add(text, weight.value);
                    match key {
                        LabelKey::Names => {
                            dictionary.labels(task).try_for_each(|(name, _)| add(name))
                        }
                        LabelKey::ValueOf(name) => add(dictionary.label(task, name).unwrap_or("")),
                    }?;
                }
                Ok(())
            },
        )?;
        Ok(total)
    }

    fn by_step(&mut self, totals: &mut StepTotals) -> Result<()> {
        let (steps, filter, labels) = (totals.steps, totals.stacks.clone(), LabelFilter::ALL);
        let section = if filter.is_empty() { Section::Tasks } else { Section::Stacks };
        let by_id = totals.group_by.clone().filter(|it| SpanId::is_label(it));
        let reading = Reading { section, with_times: totals.is_exact || by_id.is_some() };
        self.snapshot.segments(&mut self.selection, reading, |dictionary, rows| {
            let merger = (!filter.is_empty()).then(|| StackMerger::new(&self.criteria, &labels));
            let mut takes = merger.map(|it| it.into_filter(dictionary, &filter));
            let mut task_of = |id| match &mut takes {
                Some(takes) => {
                    Some(dictionary.sample_key(id)).filter(|it| takes(it.stack)).map(|it| it.task)
                }
                None => Some(id),
            };
            let slot = |totals: &StepTotals, task| {
                if !dictionary.matches(task, &self.criteria) {
                    return Slot::Nowhere;
                }
                let value = totals.group_by.as_ref().map(|key| dictionary.label(task, key));
                Slot::Total { series: value.and_then(|it| totals.series_of(it.unwrap_or(""))) }
            };
            let mut slots = vec![None; dictionary.tasks.len() + 1];
            let count = |id, span, ids: SpanId| {
                let Some(task) = task_of(id) else { return Ok(()) };
                // The tasks that were in a damaged chunk share the last slot.
                let known = &mut slots[dictionary.tasks.len().min(task as usize)];
                if let Slot::Total { series } = *known.get_or_insert_with(|| slot(totals, task)) {
                    let series =
                        by_id.as_ref().map_or(series, |name| totals.series_of(&ids.label(name)));
                    totals.add_span(&span, series);
                }
                Ok(())
            };
            rows.each(|rollup| steps.of(rollup.start) == steps.of(rollup.end() - 1), count)
        })
    }

    fn ticks(&mut self, bursts: &mut Bursts) -> Result<Vec<Interval>> {
        let (mut timed, reading) =
            (self.selection.only_timed(), Reading { section: Section::Stacks, with_times: true });
        self.snapshot.segments(&mut timed, reading, |dictionary, rows| {
            let mut known = vec![None; dictionary.sample_keys.len()];
            rows.each(
                |_| false,
                |id, span, _| {
                    let Some(known) = known
                        .get_mut(id as usize)
                        .filter(|_| span.is_exact && span.time.is_empty())
                    else {
                        return Ok(());
                    };
                    if known.is_none() {
                        let key = dictionary.sample_key(id);
                        let process = dictionary.label(key.task, "comm").unwrap_or("");
                        let tracks = || bursts.tracks(process, own_function(dictionary, key.stack));
                        *known = Some(
                            dictionary
                                .matches(key.task, &self.criteria)
                                .then(tracks)
                                .transpose()?,
                        );
                    }
                    known
                        .flatten()
                        .inspect(|&tracks| bursts.add(tracks, span.time.start, span.weight.value));
                    Ok(())
                },
            )
        })?;
        Ok(timed
            .describe(self.criteria.profile_type, 0)
            .selected
            .into_iter()
            .map(|it| it.time)
            .collect())
    }

    fn memory_limit(&self) -> usize {
        self.snapshot.budget.bytes
    }
}

/// The innermost function of a language runtime, or else in user space.
fn own_function(dictionary: &Dictionary, stack: u32) -> &str {
    let frames = || dictionary.stack(stack).filter_map(|id| dictionary.frames.get(id as usize));
    let kind = |module: u32| dictionary.modules.get(module as usize).map(StoredModule::kind);
    let own = (frames().find(|it| kind(it.module).is_some_and(FrameKind::is_runtime)))
        .or_else(|| frames().find(|it| kind(it.module) != Some(FrameKind::Kernel)));
    own.and_then(|frame| dictionary.lines(frame).last())
        .map_or("", |line| dictionary.texts.get(line.name))
}
