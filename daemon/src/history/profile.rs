//! Turns windows into a profile.

use std::{collections::BTreeSet, sync::Arc, time::SystemTime};

use profd_profile::{
    Criteria, LabelsId, LocationId, MappingId, Profile, ProfileBuilder, Selector, SourceLine,
    StoredLine, StringId,
};
use profd_proto::v1::{LabelFilter, ProfileSummary};
use profd_rpc::{
    losses::Losses,
    server::request::{encode_type, keeps},
    summary::comments,
};

use super::{
    counts::Sums,
    dictionary::{Build, Dictionary, Line, Part, Quality},
    missing,
    reading::{Budget, Reading, Result},
    selection::{Range, Selection},
    span::{duration, finest, time_range, wall},
};
use crate::binaries::Binary;

/// Which samples a profile takes, and how it labels them.
#[derive(Clone, Default)]
pub(crate) struct View {
    pub criteria: Criteria,
    /// `None` keeps every label.
    pub filter: Option<LabelFilter>,
}

/// A profile, some of whose names may be still to come.
pub(crate) struct Draft {
    pub profile: Profile,
    pub summary: ProfileSummary,
    /// The keys of the binaries that it lacks names from.
    pub awaited: BTreeSet<String>,
    /// Those among them in windows that are not stored.
    pub indexing: Vec<Arc<Binary>>,
}

impl Reading<'_> {
    pub(crate) fn profile(&self, range: Range, view: &View) -> Result<Draft> {
        self.draft(&mut self.select(range, view.criteria.profile_type)?, view)
    }

    pub(super) fn draft(&self, selection: &mut Selection, view: &View) -> Result<Draft> {
        // Taken before any frame is named, so that an index that arrives meanwhile is waited for.
        let binaries = self.fresh.iter().flat_map(|(_, window)| window.tally.binaries());
        let mut indexing: Vec<_> = binaries.filter(|it| it.is_pending()).cloned().collect();
        let mut merger = Merger::new(&view.criteria);
        self.volumes(selection, Part::Stacks, |dictionary, counts| {
            let mut sums = Sums::default();
            counts.each(|_| true, |_, counts| sums.add(counts))?;
            merger.add(dictionary, &sums, view, &self.budget)
        })?;
        let Merger { builder, summary, mut unnamed, .. } = merger;
        let is_indexing = |key: &str| indexing.iter().any(|binary| binary.key() == Some(key));
        unnamed.retain(|(key, _)| self.memory.awaited.contains(key) || is_indexing(key));
        let (awaited, paths): (BTreeSet<_>, BTreeSet<_>) = unnamed.into_iter().unzip();
        indexing.retain(|binary| binary.key().is_some_and(|key| awaited.contains(key)));

        let extent = selection.extent();
        let lost: Losses = selection.read().map(|it| it.lost.of(view.criteria.profile_type)).sum();
        let summary = ProfileSummary {
            range: extent.clone().map(time_range),
            lost_samples: lost.total(),
            lost_switches: lost.known_switches(),
            pending_binaries: paths.into_iter().collect(),
            gaps: selection.gaps(),
            resolution: duration(selection.resolution()).try_into().ok(),
            profile_type: encode_type(view.criteria.profile_type),
            ..summary
        };
        let covered = selection.read().map(|span| span.duration).sum();
        let start = extent.map_or_else(SystemTime::now, |extent| wall(extent.start));
        let period = finest(selection.read().map(|span| span.period));
        let mut profile = builder.finish(start, duration(covered), period);
        for comment in comments(&summary, duration(covered), &view.criteria.selector) {
            profile.add_comment(comment);
        }
        Ok(Draft { profile, summary, awaited, indexing })
    }
}

/// Collects the samples of any number of volumes.
struct Merger {
    selector: Selector,
    builder: ProfileBuilder,
    summary: ProfileSummary,
    /// The keys and paths of the builds that have a frame without a name.
    unnamed: BTreeSet<(String, String)>,
}

/// What one volume's ids stand for in the profile, once that has been worked out.
struct Translation<'a> {
    dictionary: &'a Dictionary,
    strings: Vec<Option<StringId>>,
    mappings: Vec<Option<MappingId>>,
    locations: Vec<Option<LocationId>>,
}

impl Merger {
    fn new(criteria: &Criteria) -> Self {
        Self {
            selector: criteria.to_selector(),
            builder: ProfileBuilder::of(criteria.profile_type),
            summary: ProfileSummary::default(),
            unnamed: BTreeSet::new(),
        }
    }

    fn add(
        &mut self,
        dictionary: &Dictionary,
        sums: &Sums,
        view: &View,
        budget: &Budget,
    ) -> Result<()> {
        let mut translation = Translation {
            dictionary,
            // The last stands for those that were in a damaged chunk.
            strings: vec![None; dictionary.texts.0.len() + 1],
            mappings: vec![None; dictionary.builds.len()],
            locations: vec![None; dictionary.frames.len()],
        };
        let mut labels = foldhash::HashMap::default();
        let mut rows = Vec::new();
        for (series, weight) in sums.rows() {
            let series = dictionary.series(series);
            let new = || self.labels(dictionary, series.task, view);
            if let Some(labels) = *labels.entry(series.task).or_insert_with(new) {
                rows.push((series.stack, labels, weight));
            }
        }
        let taken = labels.iter().filter_map(|(&task, labels)| labels.and(Some(task)));
        missing::explain(dictionary, sums, taken, &mut self.summary.missing_frames);
        rows.sort_unstable_by_key(|&(stack, ..)| stack);
        let truncated = self.builder.truncated();
        let mut stack = Vec::new();
        for rows in rows.chunk_by(|one, next| one.0 == next.0) {
            stack.clear();
            for frame in dictionary.stack(rows[0].0) {
                let Some(location) = self.location(&mut translation, frame) else {
                    let damaged = self.builder.location(None, 0, &[SourceLine::named("[damaged]")]);
                    stack.extend([damaged, truncated]);
                    break;
                };
                stack.push(location);
            }
            for &(_, labels, weight) in rows {
                self.builder.sample(labels, &stack, weight.samples, weight.nanoseconds);
                self.summary.samples += weight.samples;
                if stack.last() == Some(&truncated) {
                    self.summary.truncated_samples += weight.samples;
                }
            }
            budget.check(self.builder.bytes())?;
        }
        Ok(())
    }

    /// The labels that the profile keeps, if it takes this task's samples.
    fn labels(&mut self, dictionary: &Dictionary, task: u32, view: &View) -> Option<LabelsId> {
        self.selector.matches(|name| dictionary.label(task, name)).then(|| {
            let mut labels: Vec<_> = dictionary.labels(task).collect();
            labels.retain(|(label, _)| {
                keeps(view.criteria.profile_type, view.filter.as_ref(), label)
            });
            self.builder.labels(&labels)
        })
    }

    /// `None` if the frame was in a damaged chunk.
    fn location(&mut self, translation: &mut Translation, id: u32) -> Option<LocationId> {
        let Translation { dictionary, strings, mappings, locations } = translation;
        let known = locations.get_mut(id as usize)?;
        if known.is_none() {
            let frame = &dictionary.frames[id as usize];
            let Build { path, id: build_id, key, is_kernel } =
                dictionary.builds.get(frame.build as usize)?;
            let mapping = &mut mappings[frame.build as usize];
            if mapping.is_none() && !path.is_empty() {
                *mapping = Some(if *is_kernel {
                    self.builder.kernel_mapping(path, build_id)
                } else {
                    self.builder.mapping(path, build_id)
                });
            }
            if dictionary.quality(frame) == Quality::NOTHING && !key.is_empty() {
                self.unnamed.insert((key.clone(), path.clone()));
            }
            let mut string = |id: u32| {
                let known = &mut strings[dictionary.texts.0.len().min(id as usize)];
                *known.get_or_insert_with(|| self.builder.string(dictionary.texts.get(id)))
            };
            let store = |line: &Line| StoredLine {
                name: string(line.name),
                linkage_name: string(line.linkage_name),
                file: string(line.file),
                line: line.number,
                start_line: line.start,
            };
            let lines = dictionary.lines(frame);
            let stored = lines.iter().map(store).collect();
            *known = self.builder.named_location(*mapping, frame.address, stored).or_else(|| {
                let lines: Vec<_> = lines.iter().map(|line| dictionary.source_line(line)).collect();
                Some(self.builder.location(*mapping, frame.address, &lines))
            });
        }
        *known
    }
}
