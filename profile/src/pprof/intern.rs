//! Enters a parsed file in a profile's tables. Each string and each location is looked up once.

use std::{borrow::Cow, mem::take, slice::from_ref};

use super::{
    LABEL_FILE,
    decode::{self, Location, Pprof, Source, Text},
    error::PprofError,
};
use crate::{
    frame::{Mapping, SourceLine},
    frame_kind::FrameKind,
    labels::STATE,
    limits::Expansion,
    locations::{LocationId, Locations, MappingId, StoredLine},
    model::Profile,
    selector::anchored,
    strings::StringId,
    tables::Tables,
};

/// How a file is read.
#[derive(Clone, Copy)]
pub struct PprofOptions<'a> {
    /// The name or the number of the sample type that becomes the [`Measure`](crate::Measure), if not
    /// the file's default.
    pub sample_index: Option<&'a str>,
    /// For the names that the file has left as the linker knows them.
    pub demangle: fn(&str) -> Cow<'_, str>,
}

impl Profile {
    /// Reads a pprof file, gzipped or not, with its names as they are.
    pub fn from_pprof(bytes: &[u8]) -> Result<Self, PprofError> {
        Self::from_pprof_with(
            bytes,
            PprofOptions { sample_index: None, demangle: |name| name.into() },
        )
    }

    /// Likewise. Both leave out the frames that the file says to drop.
    pub fn from_pprof_with(bytes: &[u8], options: PprofOptions<'_>) -> Result<Self, PprofError> {
        let mut file = Pprof::parse(bytes, options.sample_index)?;
        file.demangle(options.demangle)?;
        let profile = Self { tables: file.tables(), header: take(&mut file.header) };
        if file.drop_frames.is_empty() {
            return Ok(profile);
        }
        let [drop, keep] = [&file.drop_frames, &file.keep_frames]
            .map(|pattern| anchored(from_ref(pattern)).map_err(PprofError::Pattern));
        let (drop, keep) = (drop?, keep?);
        Ok(profile.pruned(|frame| {
            let name = without_parameters(frame.function);
            frame.is_named && drop.is_match(name) && !keep.is_match(name)
        }))
    }
}

/// What `drop_frames` is matched against.
fn without_parameters(name: &str) -> &str {
    let is_part_of_name = |at: usize| {
        name[at..].starts_with("(anonymous namespace)") || name[..at].ends_with("operator")
    };
    let end = name.match_indices('(').map(|it| it.0).find(|&at| !is_part_of_name(at));
    name[..end.unwrap_or(name.len())].trim_start_matches('.')
}

impl Pprof {
    fn demangle(&mut self, demangle: fn(&str) -> Cow<'_, str>) -> Result<(), PprofError> {
        let (mut known, mut expansion) = (vec![None; self.strings.len()], Expansion::default());
        for line in &mut self.lines {
            let mangled = line.name;
            if known[mangled.0].is_none() {
                known[mangled.0] = Some(mangled);
                if let Cow::Owned(name) = demangle(&self.strings[mangled.0]) {
                    expansion.add_text(name.len() as u64)?;
                    known[mangled.0] = Some(Text(self.strings.len()));
                    self.strings.push(name);
                }
            }
            line.name = known[mangled.0].unwrap_or(mangled);
            if line.name.0 != mangled.0 && self.strings[line.linkage_name.0].is_empty() {
                line.linkage_name = mangled;
            }
        }
        Ok(())
    }

    fn tables(&self) -> Tables {
        let mut tables = Tables::default();
        let mapping = |&decode::Mapping { path, build_id, is_kernel, addresses, .. }: &_| {
            let (path, build_id) = (self.text(path), self.text(build_id));
            tables.locations.add_mapping(Mapping { path, build_id, is_kernel, addresses })
        };
        let mappings: Vec<_> = self.mappings.iter().map(mapping).collect();
        let mut strings = vec![None; self.strings.len()];
        let location = |location: &Location| {
            let mapping = location.mapping.map(|it| mappings[it]);
            self.enter_location(&mut tables.locations, location, mapping, &mut strings)
        };
        let locations: Vec<_> = self.locations.iter().map(location).collect();
        let own_type = self.header.measure.profile_type().unwrap_or_default();
        let series = |set: &Vec<(Text, String)>| {
            let labels: Vec<_> =
                set.iter().map(|(key, value)| (self.text(*key), &**value)).collect();
            let has_state = labels.iter().any(|&(key, value)| key == STATE && !value.is_empty());
            let part = own_type.parts().iter().find(|it| it.definition().is_wait == has_state);
            tables.add_series(part.unwrap_or(own_type.first_part()), &labels)
        };
        let series: Vec<_> = self.label_sets.iter().map(series).collect();
        let (mut last, mut stack) = (&[][..], <_>::default());
        let width = self.header.columns.as_ref().map_or(0, |it| it.types.len());
        let mut ids = Vec::new();
        for (position, sample) in self.samples.iter().enumerate() {
            let leaf_first = &self.frames[sample.frames.clone()];
            // Those of one stack are often listed together.
            if std::mem::replace(&mut last, leaf_first) != leaf_first {
                stack = tables.add_stack(leaf_first.iter().rev().map(|&it| locations[it as usize]));
            }
            let columns = &self.values[position * width..][..width];
            let id =
                tables.add_with_columns((series[sample.labels], stack), sample.weight, columns);
            ids.extend((!self.times.is_empty()).then_some(id));
        }
        for &(place, time, value) in &self.times {
            if let Some(sample) = ids[place] {
                tables.add_occurrence(sample, (time, value), &[]);
            }
        }
        tables
    }

    fn enter_location(
        &self,
        to: &mut Locations,
        location: &Location,
        mapping: Option<MappingId>,
        strings: &mut [Option<StringId>],
    ) -> LocationId {
        let lines = &self.lines[location.lines.clone()];
        if let ([only], None) = (lines, mapping)
            && let line = self.source_line(only)
            && let Some(key) =
                line.file.strip_prefix(LABEL_FILE).and_then(|it| it.strip_suffix(']'))
        {
            return to.add_marker(FrameKind::Label, SourceLine { file: key, ..line });
        }
        let mut string =
            |text: Text| *strings[text.0].get_or_insert_with(|| to.strings.add(self.text(text)));
        let store = |&Source { name, linkage_name, file, line, start_line }: &Source| {
            let [name, linkage_name, file] = [name, linkage_name, file].map(&mut string);
            StoredLine { name, linkage_name, file, line, start_line }
        };
        let lines: Vec<_> = lines.iter().map(store).collect();
        to.add(FrameKind::Native, mapping, location.address, &lines)
    }
}
