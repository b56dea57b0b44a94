//! Turns windows into a profile.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, SystemTime},
};

use foldhash::HashMap;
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
    dictionary::{Build, Dictionary, Line, Part, Quality, Series},
    missing,
    reading::{Reading, Result},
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

/// Takes a profile in parts, so that one of any size can be built in bounded memory.
pub(crate) trait Parts {
    /// The memory that one part may take, if the budget allows as much.
    fn most_bytes(&self) -> usize;

    /// The profile is the sum of the parts, and the [`Draft`] has the last of them.
    fn add(&mut self, part: &Profile);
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
        self.draft(&mut self.select(range, view.criteria.profile_type)?, view, None)
    }

    /// All that this reading has. That must be bounded, as a window is, since no size is refused.
    pub(crate) fn profile_in_parts(&self, view: &View, parts: &mut dyn Parts) -> Result<Draft> {
        self.draft(
            &mut self.select(Range::default(), view.criteria.profile_type)?,
            view,
            Some(parts),
        )
    }

    pub(super) fn draft(
        &self,
        selection: &mut Selection,
        view: &View,
        mut parts: Option<&mut dyn Parts>,
    ) -> Result<Draft> {
        // Taken before any frame is named, so that an index that arrives meanwhile is waited for.
        let binaries = self.fresh.iter().flat_map(|(_, window)| window.tally.binaries());
        let mut indexing: Vec<_> = binaries.filter(|it| it.is_pending()).cloned().collect();
        let (mut merger, header) = (Merger::new(&view.criteria), Header::of(selection));
        let mut make_room = |builder: &mut ProfileBuilder| {
            let Some(parts) = &mut parts else {
                return self.budget.check(builder.bytes()).map(|()| Builder::Same);
            };
            self.budget.check(0)?;
            if builder.bytes() <= parts.most_bytes().min(self.budget.limit) {
                return Ok(Builder::Same);
            }
            let next = ProfileBuilder::of(view.criteria.profile_type);
            parts.add(&header.finish(std::mem::replace(builder, next)));
            Ok(Builder::New)
        };
        self.volumes(selection, Part::Stacks, |dictionary, counts| {
            let mut sums = Sums::default();
            counts.each(|_| true, |_, counts| sums.add(counts))?;
            merger.add(dictionary, &sums, view, &mut make_room)
        })?;
        let Merger { builder, summary, mut unnamed, .. } = merger;
        let is_indexing = |key: &str| indexing.iter().any(|binary| binary.key() == Some(key));
        unnamed.retain(|(key, _)| self.memory.awaited.contains(key) || is_indexing(key));
        let (awaited, paths): (BTreeSet<_>, BTreeSet<_>) = unnamed.into_iter().unzip();
        indexing.retain(|binary| binary.key().is_some_and(|key| awaited.contains(key)));

        let lost: Losses = selection.read().map(|it| it.lost.of(view.criteria.profile_type)).sum();
        let summary = ProfileSummary {
            range: selection.extent().map(time_range),
            lost_samples: lost.total(),
            lost_switches: lost.known_switches(),
            pending_binaries: paths.into_iter().collect(),
            gaps: selection.gaps(),
            resolution: duration(selection.resolution()).try_into().ok(),
            profile_type: encode_type(view.criteria.profile_type),
            ..summary
        };
        let mut profile = Header::of(selection).finish(builder);
        for comment in comments(&summary, profile.duration(), &view.criteria.selector) {
            profile.add_comment(comment);
        }
        Ok(Draft { profile, summary, awaited, indexing })
    }
}

/// What a profile says of its time.
struct Header {
    start: SystemTime,
    covered: Duration,
    period: u64,
}

impl Header {
    fn of(selection: &Selection) -> Self {
        Self {
            start: selection.extent().map_or_else(SystemTime::now, |extent| wall(extent.start)),
            covered: duration(selection.read().map(|span| span.duration).sum()),
            period: finest(selection.read().map(|span| span.period)),
        }
    }

    fn finish(&self, builder: ProfileBuilder) -> Profile {
        builder.finish(self.start, self.covered, self.period)
    }
}

/// Whether a builder has been replaced, which voids the ids that it gave out.
#[derive(PartialEq)]
enum Builder {
    Same,
    New,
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
    /// By task.
    labels: HashMap<u32, LabelsId>,
}

impl<'a> Translation<'a> {
    fn new(dictionary: &'a Dictionary) -> Self {
        Self {
            dictionary,
            // The last stands for those that were in a damaged chunk.
            strings: vec![None; dictionary.texts.0.len() + 1],
            mappings: vec![None; dictionary.builds.len()],
            locations: vec![None; dictionary.frames.len()],
            labels: HashMap::default(),
        }
    }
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
        make_room: &mut dyn FnMut(&mut ProfileBuilder) -> Result<Builder>,
    ) -> Result<()> {
        let (mut is_taken, mut rows) = (HashMap::default(), Vec::new());
        for (series, weight) in sums.rows() {
            let Series { task, stack } = dictionary.series(series);
            let matches = || self.selector.matches(|name| dictionary.label(task, name));
            if *is_taken.entry(task).or_insert_with(matches) {
                rows.push((stack, task, weight));
            }
        }
        let taken = is_taken.iter().filter_map(|(&task, is_taken)| is_taken.then_some(task));
        missing::explain(dictionary, sums, taken, &mut self.summary.missing_frames);
        rows.sort_unstable_by_key(|&(stack, ..)| stack);
        let (mut translation, mut stack) = (Translation::new(dictionary), Vec::new());
        let mut truncated = self.builder.truncated();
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
            for &(_, task, weight) in rows {
                let new = || self.labels(dictionary, task, view);
                let labels = *translation.labels.entry(task).or_insert_with(new);
                self.builder.sample(labels, &stack, weight.count, weight.value);
                self.summary.samples += weight.count;
                if stack.last() == Some(&truncated) {
                    self.summary.truncated_samples += weight.count;
                }
            }
            if make_room(&mut self.builder)? == Builder::New {
                (translation, truncated) = (Translation::new(dictionary), self.builder.truncated());
            }
        }
        Ok(())
    }

    /// Those of a task's labels that the profile keeps.
    fn labels(&mut self, dictionary: &Dictionary, task: u32, view: &View) -> LabelsId {
        let mut labels: Vec<_> = dictionary.labels(task).collect();
        labels.retain(|(label, _)| keeps(view.criteria.profile_type, view.filter.as_ref(), label));
        self.builder.labels(&labels)
    }

    /// `None` if the frame was in a damaged chunk.
    fn location(&mut self, translation: &mut Translation, id: u32) -> Option<LocationId> {
        let Translation { dictionary, strings, mappings, locations, .. } = translation;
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
