//! Enters a parsed file in a profile's tables. Each string and each location is looked up once.

use super::{
    LABEL_FILE,
    decode::{self, Location, Pprof, Source, Text},
    error::PprofError,
};
use crate::{
    frame::{Mapping, SourceLine},
    frame_kind::FrameKind,
    labels::STATE,
    locations::{LocationId, Locations, MappingId, StoredLine},
    model::Profile,
    strings::StringId,
    tables::Tables,
};

impl Profile {
    /// Reads a pprof file, gzipped or not. Its default sample type becomes the
    /// [`Measure`](crate::Measure).
    pub fn from_pprof(bytes: &[u8]) -> Result<Self, PprofError> {
        let file = Pprof::parse(bytes)?;
        Ok(Self { tables: file.tables(), header: file.header })
    }
}

impl Pprof {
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
        for sample in &self.samples {
            let leaf_first = &self.frames[sample.frames.clone()];
            // Those of one stack are often listed together.
            if std::mem::replace(&mut last, leaf_first) != leaf_first {
                stack = tables.add_stack(leaf_first.iter().rev().map(|&it| locations[it as usize]));
            }
            tables.add_sample(series[sample.labels], stack, sample.weight);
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
