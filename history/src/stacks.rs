//! Copies the stacks of dictionaries into a profile, from one prefix tree to another.

use std::collections::BTreeSet;

use profd_profile::{
    Criteria, LocationId, MappingId, ProfileBuilder, SPAN_ID, SeriesId, SpanId, StackFilter,
    StackId, StackMatcher, StoredLine, StringId, TRACE_ID, Weight,
};
use profd_query::{
    LabelFilter, MissingFrames, Result,
    time::{Nanos, wall},
};

use crate::{
    counts::Sums,
    dictionary::{Dictionary, EMPTY_STACK, Line, SampleKey, StoredModule},
    missing,
    window::Quality,
};

/// The budget is checked after this many rows.
const ROWS_BETWEEN_CHECKS: usize = 64;

/// One sample, with its time or its ids.
pub(crate) struct Single {
    pub key: u32,
    pub time: Option<Nanos>,
    pub weight: Weight,
    pub ids: SpanId,
    /// Its ids are labels, and so it is no part of the sums.
    pub is_own_series: bool,
}

/// Collects the samples of any number of segments.
pub(crate) struct StackMerger<'a> {
    criteria: &'a Criteria,
    labels: &'a LabelFilter,
    pub builder: ProfileBuilder,
    pub missing_frames: Vec<MissingFrames>,
    /// The keys and paths of the modules that have a frame without symbols.
    pub unsymbolized: BTreeSet<(String, String)>,
}

/// What one segment's ids stand for in the profile, once that has been worked out.
struct Translation<'a> {
    dictionary: &'a Dictionary,
    /// The last stands for those that were in a damaged chunk.
    strings: Vec<Option<StringId>>,
    mappings: Vec<Option<MappingId>>,
    locations: Vec<Option<LocationId>>,
    stacks: Vec<Option<StackId>>,
    /// Room to work in.
    lines: Vec<StoredLine>,
    path: Vec<u32>,
}

impl<'a> Translation<'a> {
    fn new(dictionary: &'a Dictionary) -> Self {
        Self {
            dictionary,
            strings: vec![None; dictionary.texts.0.len() + 1],
            mappings: vec![None; dictionary.modules.len()],
            locations: vec![None; dictionary.frames.len()],
            stacks: vec![None; dictionary.nodes.len() + 1],
            lines: Vec::new(),
            path: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum TaskFate {
    Unseen,
    Skipped,
    Taken(SeriesId),
}

impl<'a> StackMerger<'a> {
    pub(crate) fn new(criteria: &'a Criteria, labels: &'a LabelFilter) -> Self {
        let builder = ProfileBuilder::of(criteria.profile_type);
        Self {
            criteria,
            labels,
            builder,
            missing_frames: Vec::new(),
            unsymbolized: BTreeSet::new(),
        }
    }

    /// `check` is told how much memory the profile takes so far.
    pub(crate) fn add(
        &mut self,
        dictionary: &Dictionary,
        sums: &Sums,
        singles: &[Single],
        check: impl Fn(usize) -> Result<()>,
    ) -> Result<()> {
        let mut translation = Translation::new(dictionary);
        // The tasks that were in a damaged chunk share the last entry.
        let mut tasks = vec![TaskFate::Unseen; dictionary.tasks.len() + 1];
        let mut samples =
            vec![None; singles.iter().map(|it| it.key as usize + 1).max().unwrap_or(0)];
        for (number, (key, weight)) in sums.rows().enumerate() {
            let SampleKey { task, stack } = dictionary.sample_key(key);
            let fate = &mut tasks[dictionary.tasks.len().min(task as usize)];
            if *fate == TaskFate::Unseen {
                *fate =
                    self.series(dictionary, task, &[]).map_or(TaskFate::Skipped, TaskFate::Taken);
            }
            if let TaskFate::Taken(series) = *fate {
                let stack = self.stack(&mut translation, stack);
                let sample = self.builder.add(series, stack, weight);
                if let Some(known) = samples.get_mut(key as usize) {
                    *known = sample;
                }
            }
            if number % ROWS_BETWEEN_CHECKS == 0 {
                check(self.builder.bytes())?;
            }
        }
        for (number, &Single { key, time, weight, ids, is_own_series }) in
            singles.iter().enumerate()
        {
            let ids = [TRACE_ID, SPAN_ID].map(|name| (name, ids.label(name)));
            let ids = ids.each_ref().map(|(name, id)| (*name, id.as_str()));
            let mut sample = samples[key as usize];
            if is_own_series {
                let SampleKey { task, stack } = dictionary.sample_key(key);
                let (series, stack) =
                    (self.series(dictionary, task, &ids), self.stack(&mut translation, stack));
                sample = series.and_then(|series| self.builder.add(series, stack, weight));
            }
            if let Some((sample, time)) = sample.zip(time) {
                self.builder.occurrence(sample, wall(time), weight.value, &ids);
            }
            if number % ROWS_BETWEEN_CHECKS == 0 {
                check(self.builder.bytes())?;
            }
        }
        let taken = (0..).zip(tasks).filter(|(_, fate)| matches!(fate, TaskFate::Taken(_)));
        missing::explain(dictionary, sums, taken.map(|(task, _)| task), &mut self.missing_frames);
        check(self.builder.bytes())
    }

    /// Tells whether the filter takes each of a dictionary's stacks.
    pub(crate) fn into_filter(
        mut self,
        dictionary: &'a Dictionary,
        filter: &'a StackFilter,
    ) -> impl FnMut(u32) -> bool {
        let (mut translation, mut matcher) =
            (Translation::new(dictionary), StackMatcher::new(filter));
        move |stack| {
            let stack = self.stack(&mut translation, stack);
            matcher.takes(&self.builder, stack)
        }
    }

    /// `None` if the profile does not take the task.
    fn series(
        &mut self,
        dictionary: &Dictionary,
        task: u32,
        more: &[(&str, &str)],
    ) -> Option<SeriesId> {
        dictionary.matches(task, self.criteria).then(|| {
            let mut labels: Vec<_> = dictionary.labels(task).chain(more.iter().copied()).collect();
            labels.retain(|(label, _)| self.labels.keeps(self.criteria.profile_type, label));
            self.builder.series(dictionary.sample_type(task), &labels)
        })
    }

    fn stack(&mut self, translation: &mut Translation, mut stack: u32) -> StackId {
        let dictionary = translation.dictionary;
        let mut caller = loop {
            match translation.stacks.get(stack as usize) {
                _ if stack == EMPTY_STACK => break StackId::EMPTY,
                Some(&Some(known)) => break known,
                Some(None) => translation.path.push(stack),
                None => break self.builder.lost_callers("[damaged]"),
            }
            stack = dictionary.nodes[stack as usize - 1].caller;
        };
        while let Some(stack) = translation.path.pop() {
            caller = match self.location(translation, dictionary.nodes[stack as usize - 1].frame) {
                Some(location) => self.builder.call(caller, location),
                None => self.builder.lost_callers("[damaged]"),
            };
            translation.stacks[stack as usize] = Some(caller);
        }
        caller
    }

    /// `None` if the frame was in a damaged chunk.
    fn location(&mut self, translation: &mut Translation, id: u32) -> Option<LocationId> {
        let Translation { dictionary, strings, mappings, locations, lines, .. } = translation;
        let known = locations.get_mut(id as usize)?;
        if known.is_none() {
            let frame = &dictionary.frames[id as usize];
            let module @ StoredModule { path, id: build_id, key, is_kernel, .. } =
                dictionary.modules.get(frame.module as usize)?;
            let mapping = &mut mappings[frame.module as usize];
            if mapping.is_none() && !path.is_empty() {
                *mapping = Some(self.builder.binary(path, build_id, *is_kernel));
            }
            if dictionary.quality(frame) == Quality::NOTHING && !key.is_empty() {
                self.unsymbolized.insert((key.clone(), path.clone()));
            }
            let mut string = |id: u32| {
                let known = &mut strings[dictionary.texts.0.len().min(id as usize)];
                *known.get_or_insert_with(|| self.builder.string(dictionary.texts.get(id)))
            };
            let store = |line: &Line| {
                let [name, linkage_name, file] =
                    [line.name, line.linkage_name, line.file].map(&mut string);
                StoredLine { name, linkage_name, file, line: line.number, start_line: line.start }
            };
            lines.clear();
            lines.extend(dictionary.lines(frame).iter().map(store));
            *known =
                Some(self.builder.stored_location(module.kind(), *mapping, frame.address, lines));
        }
        *known
    }
}
