//! Deriving one profile from another.

use crate::{
    labels::STATE,
    model::{Frame, Measure, Profile, Sample, SourceLine, label_file},
    selector::Selector,
    tables::{LabelsId, LocationId, Map, Tables, Weight},
};

impl Profile {
    /// Only the samples that `selector` matches.
    #[must_use]
    pub fn selected(&self, selector: &Selector) -> Self {
        let mut verdicts = Map::default();
        self.derive(|copier, sample| {
            if *verdicts
                .entry(sample.labels)
                .or_insert_with(|| selector.matches(|key| sample.label(key)))
            {
                copier.copy(sample);
            }
        })
    }

    /// Without these labels. Samples that differed only in them become one. Wall time keeps
    /// [`STATE`], without which all of it would read as CPU time.
    #[must_use]
    pub fn without_labels(&self, keys: &[String]) -> Self {
        let keys: Vec<_> = keys.iter().filter(|key| !self.tells_parts_by(key)).collect();
        self.derive(|copier, sample| {
            let kept: Vec<_> = sample
                .labels()
                .filter(|(key, _)| !keys.iter().any(|dropped| dropped.as_str() == *key))
                .collect();
            let (labels, stack) = (copier.to.add_labels(&kept), copier.stack(sample));
            copier.to.add_sample(labels, &stack, sample.weight());
        })
    }

    /// With the values of these labels as the root frames of every stack, the first outermost.
    #[must_use]
    pub fn grouped_by(&self, keys: &[String]) -> Self {
        self.derive(|copier, sample| {
            let (labels, mut stack) = (copier.labels(sample), copier.stack(sample));
            for key in keys.iter().rev() {
                let name = sample.label(key).or(self.tells_parts_by(key).then_some("[on CPU]"));
                let name = name.map_or_else(|| format!("[no {key}]"), str::to_owned);
                let line = SourceLine { file: &label_file(key), ..SourceLine::named(&name) };
                stack.push(copier.to.add_location(None, 0, &[line]));
            }
            copier.to.add_sample(labels, &stack, sample.weight());
        })
    }

    /// Without the frames that `is_hidden` picks, whose time thus goes to their callers. A stack
    /// that would lose every frame becomes `[hidden]`.
    #[must_use]
    pub fn without_frames(&self, mut is_hidden: impl FnMut(&Frame<'_>) -> bool) -> Self {
        self.with_locations(|to, frames| {
            let Frame { mapping, address, is_named, .. } = frames[0];
            let kept: Vec<_> =
                frames.iter().filter(|frame| !is_hidden(frame)).map(Frame::source_line).collect();
            let mapping = mapping.map(|mapping| to.add_mapping(mapping));
            (!kept.is_empty())
                .then(|| to.add_location(mapping, address, if is_named { &kept } else { &[] }))
        })
    }

    /// With linkage names in place of demangled ones.
    #[must_use]
    pub fn with_linkage_names(&self) -> Self {
        self.with_locations(|to, frames| {
            let mut frames = frames.to_vec();
            for frame in frames.iter_mut().filter(|frame| !frame.linkage_name.is_empty()) {
                frame.name = frame.linkage_name;
            }
            Some(add_frames(to, &frames))
        })
    }

    /// With new names. `name` is given the innermost frame at each address, and a function to call
    /// with that address's lines, innermost first. If it makes no call, the old names stay.
    #[must_use]
    pub fn renamed(
        &self,
        mut name: impl FnMut(&Frame<'_>, &mut dyn FnMut(&[SourceLine<'_>])),
    ) -> Self {
        self.with_locations(|to, frames| {
            let mapping = frames[0].mapping.map(|mapping| to.add_mapping(mapping));
            let mut location = None;
            name(&frames[0], &mut |lines| {
                location = Some(to.add_location(mapping, frames[0].address, lines));
            });
            location.or_else(|| Some(add_frames(to, frames)))
        })
    }

    /// `replace` sees each location's frames once, innermost first; there is always at least one.
    pub(crate) fn with_locations(
        &self,
        mut replace: impl FnMut(&mut Tables, &[Frame<'_>]) -> Option<LocationId>,
    ) -> Self {
        let mut replacements = Map::default();
        self.derive(|copier, sample| {
            let old = self.tables.stack(sample.stack);
            let replacement = |&id: &LocationId| {
                *replacements.entry(id).or_insert_with(|| {
                    replace(copier.to, &self.tables.frames(id).collect::<Vec<_>>())
                })
            };
            let mut stack: Vec<_> = old.iter().filter_map(replacement).collect();
            if stack.is_empty() && !old.is_empty() {
                stack.push(copier.to.add_location(None, 0, &[SourceLine::named("[hidden]")]));
            }
            let labels = copier.labels(sample);
            copier.to.add_sample(labels, &stack, sample.weight());
        })
    }

    fn tells_parts_by(&self, label: &str) -> bool {
        label == STATE && *self.measure() == Measure::Wall
    }

    fn derive(&self, mut each: impl FnMut(&mut Copier<'_>, Sample<'_>)) -> Self {
        let mut tables = Tables::default();
        let mut copier = Copier::new(&self.tables, &mut tables);
        self.samples().for_each(|sample| each(&mut copier, sample));
        Self { tables, header: self.header.clone() }
    }
}

impl Sample<'_> {
    pub(crate) fn weight(&self) -> Weight {
        Weight { count: self.count, value: self.value }
    }
}

/// Adds the location that these frames, innermost first, came from.
fn add_frames(to: &mut Tables, frames: &[Frame<'_>]) -> LocationId {
    let mapping = frames[0].mapping.map(|mapping| to.add_mapping(mapping));
    let lines: Vec<_> =
        frames.iter().filter(|frame| frame.is_named).map(Frame::source_line).collect();
    to.add_location(mapping, frames[0].address, &lines)
}

/// Copies samples between profiles, translating each id once.
pub(crate) struct Copier<'a> {
    from: &'a Tables,
    to: &'a mut Tables,
    locations: Vec<Option<LocationId>>,
    labels: Map<LabelsId, LabelsId>,
}

impl<'a> Copier<'a> {
    pub(crate) fn new(from: &'a Tables, to: &'a mut Tables) -> Self {
        Self { from, to, locations: vec![None; from.locations.len()], labels: Map::default() }
    }

    pub(crate) fn copy(&mut self, sample: Sample<'_>) {
        let (labels, stack) = (self.labels(sample), self.stack(sample));
        self.to.add_sample(labels, &stack, sample.weight());
    }

    fn labels(&mut self, sample: Sample<'_>) -> LabelsId {
        *self
            .labels
            .entry(sample.labels)
            .or_insert_with(|| self.to.add_labels(&sample.labels().collect::<Vec<_>>()))
    }

    fn stack(&mut self, sample: Sample<'_>) -> Vec<LocationId> {
        let Self { from, to, locations, .. } = self;
        let translate = |&id: &LocationId| {
            *locations[id.0 as usize]
                .get_or_insert_with(|| add_frames(to, &from.frames(id).collect::<Vec<_>>()))
        };
        from.stack(sample.stack).iter().map(translate).collect()
    }
}
