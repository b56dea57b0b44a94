//! Deriving one profile from another.

use crate::{
    copier::Copier,
    frame::{Frame, SourceLine},
    frame_kind::FrameKind,
    index::Map,
    labels::is_dropped,
    locations::{LocationId, Locations},
    measure::{MICROSECOND, Measure},
    model::{Profile, Sample},
    profile_type::ProfileType,
    selector::Selector,
    stacks::StackId,
    tables::{SeriesId, Tables},
    weight::Weight,
};

/// A profile does not hold the type that was asked for.
#[derive(Debug, thiserror::Error)]
#[error("it holds {has}, not {}", wanted.title())]
pub struct WrongType {
    has: Measure,
    wanted: ProfileType,
}

impl Profile {
    /// Only the samples that `selector` matches.
    #[must_use]
    pub fn selected(&self, selector: &Selector) -> Self {
        self.filtered(|sample| selector.matches(|key| sample.label(key)), |_| true)
    }

    /// Without these labels. Samples that differed only in them become one.
    #[must_use]
    pub fn without_labels(&self, keys: &[String]) -> Self {
        self.filtered(|_| true, |key| !is_dropped(key, keys))
    }

    /// Only the series of which `takes` picks a sample, with only the labels that `keeps` picks and
    /// those that its type [always keeps](ProfileType::always_keeps).
    #[must_use]
    pub fn filtered(
        &self,
        takes: impl Fn(&Sample<'_>) -> bool,
        keeps: impl Fn(&str) -> bool,
    ) -> Self {
        let mut verdicts = Map::default();
        self.derive(|copier, sample| {
            verdicts.entry(sample.series).or_insert_with(|| takes(&sample)).then(|| {
                let series = copier.series(sample, |key| keeps(key) || self.always_keeps(key));
                (series, copier.stack(StackId::EMPTY, sample.stack))
            })
        })
    }

    /// Only the samples that `takes` picks.
    #[must_use]
    pub fn with_samples(&self, mut takes: impl FnMut(&Sample<'_>) -> bool) -> Self {
        self.derive(|copier, sample| takes(&sample).then(|| copier.unchanged(sample)))
    }

    /// With the values of these labels as the root frames of every stack, the first outermost.
    #[must_use]
    pub fn grouped_by(&self, keys: &[String]) -> Self {
        let mut roots = Map::default();
        self.derive(|copier, sample| {
            let root = *roots.entry(sample.series).or_insert_with(|| {
                keys.iter().fold(StackId::EMPTY, |caller, key| {
                    let name = sample.label(key).or(self.always_keeps(key).then_some("[on CPU]"));
                    let name = name.map_or_else(|| format!("[no {key}]"), str::to_owned);
                    let line = SourceLine { file: key, ..SourceLine::named(&name) };
                    let label = copier.to.locations.add_marker(FrameKind::Label, line);
                    copier.to.call(caller, label)
                })
            });
            Some((copier.series(sample, |_| true), copier.stack(root, sample.stack)))
        })
    }

    /// Without the frames that `is_hidden` picks, whose time thus goes to their callers. A stack
    /// that would lose every frame becomes `[hidden]`.
    #[must_use]
    pub fn without_frames(&self, mut is_hidden: impl FnMut(&Frame<'_>) -> bool) -> Self {
        self.with_locations(|to, mut frames| {
            frames.retain(|frame| !is_hidden(frame));
            (!frames.is_empty()).then(|| to.add_frames(&frames))
        })
    }

    /// With each stack from its leaf to its root.
    #[must_use]
    pub fn inverted(&self) -> Self {
        let mut parts = Map::<_, Vec<_>>::default();
        self.derive(|copier, sample| {
            let mut stack = StackId::EMPTY;
            for id in sample.locations() {
                let apart =
                    || self.frames_at(id).map(|it| copier.to.locations.add_frames(&[it])).collect();
                let frames = parts.entry(id).or_insert_with(apart);
                stack = frames.iter().fold(stack, |callee, &it| copier.to.call(callee, it));
            }
            Some((copier.series(sample, |_| true), stack))
        })
    }

    /// With linkage names in place of demangled ones.
    pub(crate) fn with_linkage_names(&self) -> Self {
        self.with_locations(|to, mut frames| {
            for frame in frames.iter_mut().filter(|frame| !frame.linkage_name.is_empty()) {
                (frame.name, frame.function) = (frame.linkage_name, frame.linkage_name);
            }
            Some(to.add_frames(&frames))
        })
    }

    /// With new symbols. `symbolize` is given the innermost frame at each address, and a function to
    /// call with that address's lines, innermost first. If it makes no call, the old ones stay.
    #[must_use]
    pub fn symbolized(
        &self,
        mut symbolize: impl FnMut(&Frame<'_>, &mut dyn FnMut(&[SourceLine<'_>])),
    ) -> Self {
        self.with_locations(|to, frames| {
            let Frame { kind, mapping, address, .. } = frames[0];
            let (mapping, mut location) = (mapping.map(|it| to.add_mapping(it)), None);
            symbolize(&frames[0], &mut |lines| {
                let lines: Vec<_> = lines.iter().map(|line| to.store(line)).collect();
                location = Some(to.add(kind, mapping, address, &lines));
            });
            location.or_else(|| Some(to.add_frames(&frames)))
        })
    }

    /// Itself if it has that type, or that part of wall time. Folded text does not say what it
    /// counts, and is taken to be of the type.
    pub fn into_type(mut self, wanted: ProfileType) -> Result<Self, WrongType> {
        let name_and_unit = (wanted.name(), wanted.unit().name());
        match self.measure() {
            has if has.name_and_unit() == name_and_unit => return Ok(self),
            Measure::Samples | Measure::Fractions if wanted == ProfileType::CPU => return Ok(self),
            Measure::Samples | Measure::Fractions => {
                let (unit, each) =
                    (self.folded_unit(), if wanted.is_time() { MICROSECOND } else { 1 });
                self.drop_columns();
                for weight in self.tables.samples.values_mut() {
                    let value = weight.value.saturating_mul(each) / unit;
                    *weight = Weight { count: 0, value };
                }
                let series = std::mem::take(&mut self.tables.series).into_iter();
                self.tables.series = series.map(|(_, it)| (wanted.first_part(), it)).collect();
                self.header.period = 0;
            }
            Measure::Of(has) if has.parts().contains_all(wanted.parts()) => {
                self = self.filtered(|it| wanted.parts().contains(it.sample_type()), |_| true);
                // They count the samples of the whole.
                self.clear_comments();
                self.header.period = wanted.period(self.header.period);
            }
            has => return Err(WrongType { has: has.clone(), wanted }),
        }
        self.header.measure = Measure::new(name_and_unit.0, name_and_unit.1);
        Ok(self)
    }

    /// `replace` sees each location's frames once, innermost first; there is always at least one.
    pub(crate) fn with_locations<'a>(
        &'a self,
        mut replace: impl FnMut(&mut Locations, Vec<Frame<'a>>) -> Option<LocationId>,
    ) -> Self {
        let mut rewrite = |to: &mut Locations, id| replace(to, self.frames_at(id).collect());
        let mut tables = Tables::default();
        Copier::new(self, &mut tables, Some(&mut rewrite)).copy(|copier, sample| {
            let (series, stack) = copier.unchanged(sample);
            Some((series, copier.or_hidden(stack, sample)))
        });
        Self { tables, header: self.header.clone() }
    }

    fn always_keeps(&self, label: &str) -> bool {
        self.measure().profile_type().is_some_and(|it| it.always_keeps(label))
    }

    pub(crate) fn derive(
        &self,
        place: impl FnMut(&mut Copier<'_>, Sample<'_>) -> Option<(SeriesId, StackId)>,
    ) -> Self {
        let mut tables = Tables::default();
        Copier::new(self, &mut tables, None).copy(place);
        Self { tables, header: self.header.clone() }
    }
}
