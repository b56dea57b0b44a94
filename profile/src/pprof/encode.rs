//! Writing pprof.

use std::{
    borrow::Cow,
    io::{self, Write},
    time::UNIX_EPOCH,
};

use flate2::{Compression, write::GzEncoder};
use prost::{
    Message,
    encoding::{WireType, encode_key, encode_varint},
};

use super::{KERNEL_COMMENT, wire};
use crate::{
    model::{AddressKind, Measure, Profile, Sample},
    tables::{LabelsId, LocationId, Map, MappingId, Set, StoredLine, StringId, Tables},
};

const BUFFER_BYTES: usize = 64 << 10;

impl Profile {
    /// A gzipped pprof file.
    #[expect(clippy::missing_panics_doc, reason = "writing to memory cannot fail")]
    pub fn to_pprof(&self) -> Vec<u8> {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        Encoder::new(&self.tables)
            .write(self, &mut gzip)
            .and_then(|()| gzip.finish())
            .expect("writing to memory cannot fail")
    }

    /// The binary at the root of the heaviest stack. pprof tools take the first mapping for it.
    fn main_mapping(&self) -> Option<MappingId> {
        let root = |sample: Sample<'_>| {
            let mut mappings = self
                .tables
                .stack(sample.stack)
                .iter()
                .filter_map(|&id| self.tables.location(id).mapping);
            Some((sample.value, mappings.rfind(|&id| !self.tables.mapping(id).is_kernel)?))
        };
        self.samples().filter_map(root).max_by_key(|&(value, _)| value).map(|(_, id)| id)
    }
}

fn clamp(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// Appends a field that holds a message, or packed numbers.
fn put_field(out: &mut Vec<u8>, tag: u32, parts: &[&[u8]]) {
    encode_key(tag, WireType::LengthDelimited, out);
    encode_varint(parts.iter().map(|part| part.len() as u64).sum(), out);
    for part in parts {
        out.extend_from_slice(part);
    }
}

/// Numbers entries as samples refer to them, so that nothing unused reaches the file.
struct Encoder<'a> {
    tables: &'a Tables,
    out: wire::Profile,
    strings: Set<Cow<'a, str>>,
    mappings: Set<MappingId>,
    functions: Set<StoredLine>,
    /// By `LocationId`; 0 until written.
    location_ids: Vec<u64>,
    /// By `StringId`.
    string_ids: Vec<Option<u64>>,
    /// Each as the fields of a sample.
    labels: Map<LabelsId, Vec<u8>>,
}

impl<'a> Encoder<'a> {
    fn new(tables: &'a Tables) -> Self {
        Self {
            tables,
            out: wire::Profile::default(),
            strings: Set::from_iter([Cow::Borrowed("")]),
            mappings: Set::default(),
            functions: Set::default(),
            location_ids: vec![0; tables.locations.len()],
            string_ids: vec![None; tables.strings.len()],
            labels: Map::default(),
        }
    }

    /// Samples are the bulk of a profile, so they are written as they are encoded. The tables follow.
    fn write(mut self, profile: &'a Profile, file: &mut impl Write) -> io::Result<()> {
        self.header(profile);
        if let Some(main) = profile.main_mapping() {
            self.mapping(main);
        }
        let columns = self.out.sample_types.len();
        let [mut buffer, mut fields, mut numbers] = [(); 3].map(|()| Vec::new());
        for sample in profile.samples() {
            fields.clear();
            numbers.clear();
            for &id in self.tables.stack(sample.stack) {
                encode_varint(self.location(id), &mut numbers);
            }
            put_field(&mut fields, wire::SAMPLE_LOCATION_IDS, &[&numbers]);
            numbers.clear();
            for &value in &[sample.count, sample.value][2 - columns..] {
                encode_varint(clamp(value).cast_unsigned(), &mut numbers);
            }
            put_field(&mut fields, wire::SAMPLE_VALUES, &[&numbers]);
            put_field(&mut buffer, wire::PROFILE_SAMPLES, &[&fields, self.labels(sample)]);
            if buffer.len() > BUFFER_BYTES {
                file.write_all(&buffer)?;
                buffer.clear();
            }
        }
        self.out.strings =
            self.strings.into_iter().map(|text| text.into_owned().into_bytes()).collect();
        self.out.encode(&mut buffer)?;
        file.write_all(&buffer)
    }

    fn header(&mut self, profile: &'a Profile) {
        let measure = self.value_type(profile.measure().name_and_unit());
        if *profile.measure() != Measure::Samples {
            let samples = self.value_type(("samples", "count"));
            self.out.sample_types.push(samples);
        }
        self.out.sample_types.push(measure);
        self.out.default_sample_type = measure.name;
        self.out.period_type = Some(measure);
        self.out.period = clamp(profile.period());
        let since_epoch = profile.start().and_then(|start| start.duration_since(UNIX_EPOCH).ok());
        self.out.start_nanoseconds = clamp(since_epoch.unwrap_or_default().as_nanos());
        self.out.duration_nanoseconds = clamp(profile.duration().as_nanos());
        self.out.comments = profile.comments().iter().map(|comment| self.string(comment)).collect();
    }

    fn string(&mut self, text: impl Into<Cow<'a, str>>) -> u64 {
        self.strings.insert_full(text.into()).0 as u64
    }

    fn stored_string(&mut self, id: StringId) -> u64 {
        let known = self.string_ids[id.0 as usize];
        let written = known.unwrap_or_else(|| self.string(self.tables.string(id)));
        *self.string_ids[id.0 as usize].insert(written)
    }

    fn value_type(&mut self, (name, unit): (&'a str, &'a str)) -> wire::ValueType {
        wire::ValueType { name: self.string(name), unit: self.string(unit) }
    }

    fn labels(&mut self, sample: Sample<'a>) -> &[u8] {
        if !self.labels.contains_key(&sample.labels) {
            let labels = sample.labels().map(|(key, value)| self.label(key, value)).collect();
            let fields = wire::Sample { labels, ..wire::Sample::default() };
            self.labels.insert(sample.labels, fields.encode_to_vec());
        }
        &self.labels[&sample.labels]
    }

    /// Ids are numbers, which is where `pprof -tagfocus pid=42` looks. 0 would read as no label.
    fn label(&mut self, key: &'a str, value: &'a str) -> wire::Label {
        let is_id = matches!(key, "pid" | "tid") && !value.starts_with(['0', '+', '-']);
        let key = self.string(key);
        match value.parse() {
            Ok(number) if is_id => wire::Label { key, text: 0, number },
            _ => wire::Label { key, text: self.string(value), number: 0 },
        }
    }

    fn location(&mut self, id: LocationId) -> u64 {
        if self.location_ids[id.0 as usize] == 0 {
            let stored = self.tables.location(id);
            let location = wire::Location {
                id: self.out.locations.len() as u64 + 1,
                mapping_id: stored.mapping.map_or(0, |mapping| self.mapping(mapping)),
                address: stored.address,
                lines: stored.lines.iter().map(|line| self.line(line)).collect(),
            };
            self.location_ids[id.0 as usize] = location.id;
            self.out.locations.push(location);
        }
        self.location_ids[id.0 as usize]
    }

    fn line(&mut self, line: &StoredLine) -> wire::Line {
        let (index, is_new) = self.functions.insert_full(StoredLine { line: 0, ..*line });
        let id = index as u64 + 1;
        if is_new {
            let function = wire::Function {
                id,
                name: self.stored_string(line.name),
                linkage_name: self.stored_string(line.linkage_name),
                file: self.stored_string(line.file),
                start_line: line.start_line.into(),
            };
            self.out.functions.push(function);
        }
        wire::Line { function_id: id, line: line.line.into() }
    }

    fn mapping(&mut self, id: MappingId) -> u64 {
        let (index, is_new) = self.mappings.insert_full(id);
        if is_new {
            let mapping = self.tables.mapping(id);
            if mapping.is_kernel {
                let comment = self.string(format!("{KERNEL_COMMENT}{}", mapping.path));
                self.out.comments.push(comment);
            }
            let encoded = wire::Mapping {
                id: index as u64 + 1,
                start: 0,
                limit: match mapping.addresses {
                    AddressKind::Linked => u64::MAX,
                    AddressKind::FileOffset => 1 << 47,
                },
                file_offset: 0,
                path: self.string(mapping.path),
                build_id: self.string(mapping.build_id),
                // Or pprof would name the frames again, from whatever is at that path now.
                has_functions: true,
                has_files: true,
                has_lines: true,
                has_inline_frames: true,
            };
            self.out.mappings.push(encoded);
        }
        index as u64 + 1
    }
}
