//! Copies samples from one profile to another, translating each id once.

use crate::{
    frame::SourceLine,
    frame_kind::FrameKind,
    locations::{LocationId, Locations, Position, StoredFrame, StoredLine},
    model::{Profile, Sample},
    stacks::StackId,
    strings::StringId,
    tables::{SeriesId, Tables},
};

/// What a location of the source becomes. `None` leaves it out.
pub(crate) type Rewrite<'a> = dyn FnMut(&mut Locations, LocationId) -> Option<LocationId> + 'a;

pub(crate) struct Copier<'a> {
    from: &'a Profile,
    pub to: &'a mut Tables,
    rewrite: Option<&'a mut Rewrite<'a>>,
    strings: Vec<Option<StringId>>,
    #[expect(clippy::option_option, reason = "not yet seen, and left out")]
    locations: Vec<Option<Option<LocationId>>>,
    /// The stack under which each was copied last, and its copy.
    stacks: Vec<Option<(StackId, StackId)>>,
    series: Vec<Option<SeriesId>>,
}

impl<'a> Copier<'a> {
    pub(crate) fn new(
        from: &'a Profile,
        to: &'a mut Tables,
        rewrite: Option<&'a mut Rewrite<'a>>,
    ) -> Self {
        let Tables { locations, stacks, series, .. } = &from.tables;
        Self {
            from,
            to,
            rewrite,
            strings: vec![None; locations.strings.len()],
            locations: vec![None; locations.len()],
            stacks: vec![None; stacks.len()],
            series: vec![None; series.len()],
        }
    }

    /// Copies the samples to which `place` gives a series and a stack, with their occurrences.
    pub(crate) fn copy(
        mut self,
        mut place: impl FnMut(&mut Self, Sample<'a>) -> Option<(SeriesId, StackId)>,
    ) {
        let from = self.from;
        let copy = |(position, sample): (usize, Sample<'a>)| {
            let key = place(&mut self, sample)?;
            self.to.add_with_columns(key, sample.weight(), from.tables.columns_of(position))
        };
        let copies: Vec<_> = from.samples().enumerate().map(copy).collect();
        for (stored, occurrence) in from.tables.occurrences.iter().zip(from.occurrences()) {
            if let Some(sample) = copies[stored.sample.0 as usize] {
                let context: Vec<_> = occurrence.context().collect();
                self.to.add_occurrence(sample, (stored.time, stored.value), &context);
            }
        }
    }

    /// The sample's series and stack as they are.
    pub(crate) fn unchanged(&mut self, sample: Sample<'_>) -> (SeriesId, StackId) {
        (self.series(sample, |_| true), self.stack(StackId::EMPTY, sample.stack))
    }

    /// `keeps` has to give the same answers in each call.
    pub(crate) fn series(&mut self, sample: Sample<'_>, keeps: impl Fn(&str) -> bool) -> SeriesId {
        *self.series[sample.series.0 as usize].get_or_insert_with(|| {
            let labels: Vec<_> = sample.labels().filter(|(key, _)| keeps(key)).collect();
            self.to.add_series(sample.sample_type(), &labels)
        })
    }

    /// The stack of the source, with `root` as its callers.
    pub(crate) fn stack(&mut self, root: StackId, mut stack: StackId) -> StackId {
        let mut new = Vec::new();
        let mut copy = loop {
            match (self.stacks[stack.0 as usize], self.from.tables.stacks.leaf(stack)) {
                (Some((under, copy)), _) if under == root => break copy,
                (_, None) => break root,
                (_, Some(leaf)) => new.push((std::mem::replace(&mut stack, leaf.caller), leaf)),
            }
        };
        for (stack, leaf) in new.into_iter().rev() {
            copy = self.location(leaf.location).map_or(copy, |it| self.to.call(copy, it));
            self.stacks[stack.0 as usize] = Some((root, copy));
        }
        copy
    }

    /// A copy that has lost all of the sample's frames becomes `[hidden]`.
    pub(crate) fn or_hidden(&mut self, copy: StackId, sample: Sample<'_>) -> StackId {
        if copy != StackId::EMPTY || sample.stack == StackId::EMPTY {
            return copy;
        }
        let hidden = self.to.locations.add_marker(FrameKind::Native, SourceLine::named("[hidden]"));
        self.to.call(copy, hidden)
    }

    pub(crate) fn location(&mut self, id: LocationId) -> Option<LocationId> {
        let (from, to) = (&self.from.tables.locations, &mut self.to.locations);
        *self.locations[id.0 as usize].get_or_insert_with(|| {
            if let Some(rewrite) = &mut self.rewrite {
                return rewrite(to, id);
            }
            let mut string = |id: StringId| {
                *self.strings[id.0 as usize]
                    .get_or_insert_with(|| to.strings.add(from.strings.get(id)))
            };
            let frame = |&StoredFrame { text, source }: &StoredFrame| {
                let [text, name, linkage_name, file] =
                    [text, source.name, source.linkage_name, source.file].map(&mut string);
                StoredFrame { text, source: StoredLine { name, linkage_name, file, ..source } }
            };
            let frames: Vec<_> = from.stored_frames(id).iter().map(frame).collect();
            let position = from.position(id);
            let mapping = position.mapping.map(|id| to.add_mapping(from.mapping(id)));
            Some(to.add_rendered(Position { mapping, ..position }, &frames))
        })
    }
}
