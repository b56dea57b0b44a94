//! Enters a parsed file in a profile's tables. Each text and each location is looked up once.

use super::{
    decode::{Location, Pprof, Source, Text},
    error::PprofError,
};
use crate::{
    MergeError,
    model::{Mapping, Profile, SourceLine},
    tables::{LocationId, MappingId, StoredLine, StringId, Tables},
};

impl Profile {
    /// Reads a pprof file, gzipped or not. Its default sample type becomes the
    /// [`Measure`](crate::Measure).
    pub fn from_pprof(bytes: &[u8]) -> Result<Self, PprofError> {
        Pprof::parse(bytes).map(|file| Self::from(&file))
    }

    /// Like [`merge`](Self::merge) with that file's profile, at a fraction of the cost.
    pub fn merge_pprof(&mut self, file: &Pprof) -> Result<(), MergeError> {
        if *self.measure() != file.header.measure {
            return self.merge(&file.into());
        }
        file.enter(&mut self.tables);
        self.header.merge(&file.header);
        Ok(())
    }
}

impl From<&Pprof> for Profile {
    fn from(file: &Pprof) -> Self {
        let mut tables = Tables::default();
        file.enter(&mut tables);
        Self { tables, header: file.header.clone() }
    }
}

impl Pprof {
    fn enter(&self, tables: &mut Tables) {
        let mapping = |it: &super::decode::Mapping| {
            let (path, build_id) = (self.text(it.path), self.text(it.build_id));
            tables.add_mapping(Mapping {
                path,
                build_id,
                is_kernel: it.is_kernel,
                addresses: it.addresses,
            })
        };
        let mappings: Vec<_> = self.mappings.iter().map(mapping).collect();
        let mut strings = vec![None; self.strings.len()];
        let location = |location: &Location| {
            self.enter_location(
                tables,
                location,
                location.mapping.map(|it| mappings[it]),
                &mut strings,
            )
        };
        let locations: Vec<_> = self.locations.iter().map(location).collect();
        let labels = |set: &Vec<(Text, String)>| {
            tables.add_labels(
                &set.iter().map(|(key, value)| (self.text(*key), &**value)).collect::<Vec<_>>(),
            )
        };
        let labels: Vec<_> = self.label_sets.iter().map(labels).collect();
        let mut stack = Vec::new();
        for sample in &self.samples {
            stack.clear();
            stack.extend(
                self.frames[sample.frames.clone()].iter().map(|&it| locations[it as usize]),
            );
            tables.add_sample(labels[sample.labels], &stack, sample.weight);
        }
    }

    fn enter_location(
        &self,
        tables: &mut Tables,
        location: &Location,
        mapping: Option<MappingId>,
        strings: &mut [Option<StringId>],
    ) -> LocationId {
        let lines = &self.lines[location.lines.clone()];
        let mut string =
            |text: Text| *strings[text.0].get_or_insert_with(|| tables.add_string(self.text(text)));
        let store = |&Source { name, linkage_name, file, line, start_line }: &Source| StoredLine {
            name: string(name),
            linkage_name: string(linkage_name),
            file: string(file),
            line,
            start_line,
        };
        let stored = lines.iter().map(store).collect();
        tables.add_stored_location(mapping, location.address, stored).unwrap_or_else(|| {
            let lines: Vec<SourceLine> = lines.iter().map(|line| self.source_line(line)).collect();
            tables.add_location(mapping, location.address, &lines)
        })
    }
}
