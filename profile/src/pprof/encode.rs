//! Writing pprof.

use std::{
    borrow::Cow,
    io::Write,
    mem::{replace, take},
    time::UNIX_EPOCH,
};

use flate2::{Compression, write::GzEncoder};
use prost::{
    Message,
    encoding::{WireType, encode_key, encode_varint, message},
};

use super::{KERNEL_COMMENT, LABEL_FILE, wire};
use crate::{
    frame::{AddressKind, Mapping},
    frame_kind::FrameKind,
    index::{Map, Set, narrow},
    labels::WAKER_TID,
    locations::{LocationId, MappingId, Position, StoredLine},
    measure::Measure,
    model::{Profile, Sample},
    sample_type::SampleType,
    stacks::StackId,
    strings::StringId,
    tables::{SeriesId, Tables},
};

const BUFFER_BYTES: usize = 64 << 10;
const IN_MEMORY: &str = "writing to memory cannot fail";

/// Compresses as it goes, so that the plain file is never held whole.
struct GzipWriter {
    buffer: Vec<u8>,
    gzip: GzEncoder<Vec<u8>>,
}

impl GzipWriter {
    fn after(earlier: Vec<u8>) -> Self {
        Self { buffer: Vec::new(), gzip: GzEncoder::new(earlier, Compression::fast()) }
    }

    /// Where to append the next few bytes.
    fn buffer(&mut self) -> &mut Vec<u8> {
        if self.buffer.len() >= BUFFER_BYTES {
            self.gzip.write_all(&self.buffer).expect(IN_MEMORY);
            self.buffer.clear();
        }
        &mut self.buffer
    }

    fn finish(mut self) -> Vec<u8> {
        self.gzip.write_all(&self.buffer).and_then(|()| self.gzip.finish()).expect(IN_MEMORY)
    }
}

/// Writes one pprof file from the parts of a profile, so that only one of those is held at a time.
///
/// Each part is a member of the gzip file. Protobuf joins their lists, so ids run on from part to
/// part, and only the last has the header.
#[derive(Default)]
pub struct PprofWriter {
    file: Vec<u8>,
    written: Written,
}

/// Few enough for a reader's limit on one field.
const TIMES_IN_A_FIELD: usize = 1 << 16;

/// How many entries the earlier parts have in each list.
#[derive(Clone, Copy, Default)]
struct Written {
    strings: u32,
    samples: u32,
    mappings: u64,
    locations: u32,
    functions: u64,
}

impl PprofWriter {
    /// Adds the samples of a part, whose measure has to be that of the last.
    pub fn add(&mut self, part: &Profile) {
        self.write(part, Encoder::new(&part.tables, self.written));
    }

    /// Adds the last part, whose times and comments are those of the file.
    pub fn finish(mut self, last: &Profile) -> Vec<u8> {
        let mut encoder = Encoder::new(&last.tables, self.written);
        encoder.header(last);
        self.write(last, encoder);
        self.file
    }

    fn write<'a>(&mut self, part: &'a Profile, mut encoder: Encoder<'a>) {
        if let Some(main) = part.main_mapping() {
            encoder.mapping(Module::Binary(main));
        }
        let (numbering, mut file) = (encoder.number(part), GzipWriter::after(take(&mut self.file)));
        let order = part.write_samples(&numbering, &mut file);
        part.write_times(&order, self.written.samples, &mut file);
        self.written.samples += narrow(order.len());
        self.written.functions += encoder.write_locations(&numbering, &mut file);
        encoder.write_the_rest(&mut file);
        self.written.strings += narrow(encoder.strings.len());
        self.written.mappings += encoder.mappings.len() as u64;
        self.written.locations += narrow(numbering.locations().count());
        self.file = file.finish();
    }
}

impl Profile {
    /// A gzipped pprof file.
    pub fn to_pprof(&self) -> Vec<u8> {
        PprofWriter::default().finish(self)
    }

    /// Those of one stack are written together, which makes a fleet's file far smaller. Gives their order.
    fn write_samples(&self, numbering: &Numbering, file: &mut GzipWriter) -> Vec<(StackId, u32)> {
        let samples = &self.tables.samples;
        let mut order: Vec<_> = samples.keys().map(|&(_, stack)| stack).zip(0_u32..).collect();
        order.sort_unstable();
        let (mut stack, mut values, mut numbers) = (Vec::new(), Vec::new(), Vec::new());
        for same in order.chunk_by(|one, next| one.0 == next.0) {
            stack.clear();
            numbers.clear();
            for location in self.tables.stacks.locations(same[0].0) {
                encode_varint(numbering.locations[location.0 as usize].into(), &mut numbers);
            }
            put_field(&mut stack, wire::SAMPLE_LOCATION_IDS, &[&numbers]);
            for position in same.iter().map(|it| it.1 as usize) {
                let Sample { series, count, value, .. } = self.sample(position);
                values.clear();
                numbers.clear();
                let (labels, sample_type) = &numbering.labels[&series];
                let count = (*self.measure() != Measure::Samples).then_some(count);
                let parts =
                    parts(self.measure()).map(|part| if part == *sample_type { value } else { 0 });
                let put = |value: i64| encode_varint(value.cast_unsigned(), &mut numbers);
                match self.tables.columns_of(position) {
                    [] => count.into_iter().chain(parts).chain([value]).map(clamp).for_each(put),
                    columns => columns.iter().copied().for_each(put),
                }
                put_field(&mut values, wire::SAMPLE_VALUES, &[&numbers]);
                let fields = [&stack[..], &values, labels];
                put_field(file.buffer(), wire::PROFILE_SAMPLES, &fields);
            }
        }
        order
    }

    /// The first of the samples has the position `first` in the file.
    fn write_times(&self, order: &[(StackId, u32)], first: u32, file: &mut GzipWriter) {
        let mut places = vec![0; if self.has_times() { order.len() } else { 0 }];
        for (&(_, position), place) in order.iter().take(places.len()).zip(first..) {
            places[position as usize] = place;
        }
        for chunk in self.tables.occurrences.chunks(TIMES_IN_A_FIELD) {
            let (mut times, mut last) = (wire::Times::default(), 0);
            for occurrence in chunk {
                let time = occurrence.nanoseconds() / 1_000_000;
                times.samples.push(places[occurrence.sample.0 as usize]);
                times.milliseconds.push(time - replace(&mut last, time));
                times.values.push(occurrence.value);
            }
            message::encode(wire::PROFILE_TIMES, &times, file.buffer());
        }
    }

    /// The binary at the root of the heaviest stack. pprof tools take the first mapping for it.
    fn main_mapping(&self) -> Option<MappingId> {
        let root = |sample: &Sample<'_>| {
            let positions = sample.locations().map(|id| self.tables.locations.position(id));
            positions.filter(|it| it.kind == FrameKind::Native).filter_map(|it| it.mapping).last()
        };
        let mut heaviest = (0, None);
        for sample in self.samples() {
            if sample.value >= heaviest.0
                && let Some(mapping) = root(&sample)
            {
                heaviest = (sample.value.saturating_add(1), Some(mapping));
            }
        }
        heaviest.1
    }
}

/// The sample types that have a column beside their sum.
fn parts(measure: &Measure) -> impl Iterator<Item = SampleType> {
    let own_type = measure.profile_type();
    let parts = own_type.map(crate::ProfileType::parts).filter(|parts| parts.iter().count() > 1);
    parts.unwrap_or_default().iter()
}

/// The names and units that a profile of this measure is written with, unless it has columns of its own.
pub(super) fn own_types(measure: &Measure) -> impl Iterator<Item = (&str, &str)> {
    let count = (*measure != Measure::Samples).then_some(("samples", "count"));
    let parts = parts(measure).map(SampleType::definition).map(|it| (it.name, it.unit.name()));
    count.into_iter().chain(parts).chain([measure.name_and_unit()])
}

/// What a mapping in the file stands for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Module {
    Binary(MappingId),
    Runtime(&'static str),
}

impl Module {
    fn of(position: Position) -> Option<Self> {
        position.mapping.map(Self::Binary).or(position.kind.module().map(Self::Runtime))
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

/// What samples refer to.
struct Numbering {
    /// By `LocationId`; 0 for those that no sample has.
    locations: Vec<u32>,
    /// Each as the fields of a sample, and its type.
    labels: Map<SeriesId, (Vec<u8>, SampleType)>,
}

impl Numbering {
    fn locations(&self) -> impl Iterator<Item = (u64, LocationId)> {
        let ids = self.locations.iter().copied().map(u64::from);
        ids.zip((0..).map(LocationId)).filter(|&(id, _)| id != 0)
    }
}

/// Numbers entries as they are referred to, so that nothing unused reaches the file.
struct Encoder<'a> {
    tables: &'a Tables,
    earlier: Written,
    out: wire::Profile,
    strings: Set<Cow<'a, str>>,
    mappings: Set<Module>,
    /// By `StringId`; 0 until it is in `strings`.
    string_ids: Vec<u64>,
    /// The file that stands for each label's key.
    label_files: Map<StringId, u64>,
}

impl<'a> Encoder<'a> {
    fn new(tables: &'a Tables, earlier: Written) -> Self {
        Self {
            tables,
            earlier,
            out: wire::Profile::default(),
            strings: Set::from_iter((earlier.strings == 0).then_some(Cow::Borrowed(""))),
            mappings: Set::default(),
            string_ids: vec![0; tables.locations.strings.len()],
            label_files: Map::default(),
        }
    }

    fn number(&mut self, profile: &'a Profile) -> Numbering {
        let mut locations = vec![0; self.tables.locations.len()];
        let mut is_seen = vec![false; self.tables.stacks.len()];
        for mut stack in profile.samples().map(|sample| sample.stack) {
            while !replace(&mut is_seen[stack.0 as usize], true)
                && let Some(leaf) = self.tables.stacks.leaf(stack)
            {
                (locations[leaf.location.0 as usize], stack) = (1, leaf.caller);
            }
        }
        let mut labels = Map::default();
        for sample in profile.samples() {
            labels
                .entry(sample.series)
                .or_insert_with(|| (self.labels(sample), sample.sample_type()));
        }
        for (id, number) in
            locations.iter_mut().filter(|id| **id != 0).zip(self.earlier.locations + 1..)
        {
            *id = number;
        }
        let numbering = Numbering { locations, labels };
        for (_, location) in numbering.locations() {
            let position = self.tables.locations.position(location);
            if let Some(module) = Module::of(position) {
                self.mapping(module);
            }
            for frame in self.tables.locations.stored_frames(location) {
                let StoredLine { name, linkage_name, file, .. } = frame.source;
                self.stored_string(name);
                self.stored_string(linkage_name);
                if position.kind != FrameKind::Label {
                    self.stored_string(file);
                } else if !self.label_files.contains_key(&file) {
                    let id = self.string(format!("{LABEL_FILE}{}]", self.tables.string(file)));
                    self.label_files.insert(file, id);
                }
            }
        }
        numbering
    }

    fn header(&mut self, profile: &'a Profile) {
        let (measure, columns) = (profile.measure().name_and_unit(), profile.columns());
        let types: Vec<_> = match columns {
            Some(columns) => columns.types.iter().map(|(name, unit)| (&**name, &**unit)).collect(),
            None => own_types(profile.measure()).collect(),
        };
        self.out.sample_types = types.into_iter().map(|it| self.value_type(it)).collect();
        self.out.default_sample_type = self.string(measure.0);
        let (period_type, period) = match columns.and_then(|it| it.period.as_ref()) {
            Some(((name, unit), period)) => ((&**name, &**unit), *period),
            None => (measure, profile.period()),
        };
        (self.out.period_type, self.out.period) =
            (Some(self.value_type(period_type)), clamp(period));
        let since_epoch = profile.start().and_then(|start| start.duration_since(UNIX_EPOCH).ok());
        self.out.start_nanoseconds = clamp(since_epoch.unwrap_or_default().as_nanos());
        self.out.duration_nanoseconds = clamp(profile.duration().as_nanos());
        self.out.comments = profile.header.comments.iter().map(|it| self.string(it)).collect();
    }

    fn string(&mut self, text: impl Into<Cow<'a, str>>) -> u64 {
        let text = text.into();
        if text.is_empty() {
            return 0;
        }
        u64::from(self.earlier.strings) + self.strings.insert_full(text).0 as u64
    }

    fn stored_string(&mut self, id: StringId) {
        if self.string_ids[id.0 as usize] == 0 {
            self.string_ids[id.0 as usize] = self.string(self.tables.string(id));
        }
    }

    fn value_type(&mut self, (name, unit): (&'a str, &'a str)) -> wire::ValueType {
        wire::ValueType { name: self.string(name), unit: self.string(unit) }
    }

    fn labels(&mut self, sample: Sample<'a>) -> Vec<u8> {
        let labels = sample.labels().map(|(key, value)| self.label(key, value)).collect();
        wire::Sample { labels, ..wire::Sample::default() }.encode_to_vec()
    }

    /// Ids and sizes are numbers, which is where `pprof -tagfocus pid=42` looks. 0 would read as no label.
    fn label(&mut self, key: &'a str, value: &'a str) -> wire::Label {
        let is_id = matches!(key, "pid" | "tid" | "bytes" | WAKER_TID)
            && !value.starts_with(['0', '+', '-']);
        let key = self.string(key);
        match value.parse() {
            Ok(number) if is_id => wire::Label { key, text: 0, number },
            _ => wire::Label { key, text: self.string(value), number: 0 },
        }
    }

    /// Everything that they refer to has been numbered. Gives the number of functions.
    fn write_locations(&self, numbering: &Numbering, file: &mut GzipWriter) -> u64 {
        let (first_mapping, first_function) =
            (self.earlier.mappings + 1, self.earlier.functions + 1);
        let (mut fields, mut functions) = (Vec::new(), Set::default());
        let string = |id: StringId| self.string_ids[id.0 as usize];
        for (id, location) in numbering.locations() {
            fields.clear();
            let position = self.tables.locations.position(location);
            let mapping = Module::of(position).and_then(|it| self.mappings.get_index_of(&it));
            let mapping_id = mapping.map_or(0, |index| first_mapping + index as u64);
            wire::Location { id, mapping_id, address: position.address, lines: Vec::new() }
                .encode_raw(&mut fields);
            for line in self.tables.locations.stored_frames(location).iter().map(|it| it.source) {
                let file = match position.kind {
                    FrameKind::Label => self.label_files[&line.file],
                    _ => string(line.file),
                };
                let index = functions.insert_full((StoredLine { line: 0, ..line }, file)).0;
                let function_id = first_function + index as u64;
                let line = wire::Line { function_id, line: line.line.into() };
                message::encode(wire::LOCATION_LINES, &line, &mut fields);
            }
            put_field(file.buffer(), wire::PROFILE_LOCATIONS, &[&fields]);
        }
        for (id, &(line, source_file)) in (first_function..).zip(&functions) {
            let function = wire::Function {
                id,
                name: string(line.name),
                linkage_name: string(line.linkage_name),
                file: source_file,
                start_line: line.start_line.into(),
            };
            message::encode(wire::PROFILE_FUNCTIONS, &function, file.buffer());
        }
        functions.len() as u64
    }

    fn write_the_rest(&self, file: &mut GzipWriter) {
        for text in &self.strings {
            put_field(file.buffer(), wire::PROFILE_STRINGS, &[text.as_bytes()]);
        }
        self.out.encode_raw(file.buffer());
    }

    fn mapping(&mut self, module: Module) {
        let (index, is_new) = self.mappings.insert_full(module);
        if is_new {
            let mapping = match module {
                Module::Binary(id) => self.tables.locations.mapping(id),
                Module::Runtime(path) => {
                    Mapping { path, build_id: "", is_kernel: false, addresses: AddressKind::Linked }
                }
            };
            if mapping.is_kernel {
                let comment = self.string(format!("{KERNEL_COMMENT}{}", mapping.path));
                self.out.comments.push(comment);
            }
            let encoded = wire::Mapping {
                id: self.earlier.mappings + 1 + index as u64,
                start: 0,
                limit: match mapping.addresses {
                    AddressKind::Linked => u64::MAX,
                    AddressKind::FileOffset => 1 << 47,
                },
                file_offset: 0,
                path: self.string(mapping.path),
                build_id: self.string(mapping.build_id),
                // Or pprof would symbolize the frames again, from whatever is at that path now.
                has_functions: true,
                has_files: true,
                has_lines: true,
                has_inline_frames: true,
            };
            self.out.mappings.push(encoded);
        }
    }
}
