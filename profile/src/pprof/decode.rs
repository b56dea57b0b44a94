//! Reading pprof, ours or another tool's.

use std::{
    io::Read,
    ops::Range,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use flate2::read::MultiGzDecoder;
use prost::{
    Message,
    bytes::Bytes,
    encoding::{DecodeContext, decode_key, skip_field},
};

use super::{KERNEL_COMMENT, encode::own_types, error::PprofError, wire};
use crate::{
    columns::{Columns, ValueType, sample_index},
    frame::{self, AddressKind, SourceLine, address_name},
    index::{Map, Set, narrow},
    limits::{COMMENTS, Expansion, ONE_ENTRY, Size, TREE, UNPACKED},
    measure::Measure,
    model::Header,
    weight::Weight,
};

/// Labels take this much less memory than other entries.
const LABELS_FOR_AN_ENTRY: usize = 2;
const VALUES_FOR_AN_ENTRY: usize = 8;

/// A pprof file that has been read and checked.
#[derive(Default)]
pub(super) struct Pprof {
    pub(super) header: Header,
    pub(super) strings: Vec<String>,
    pub(super) mappings: Vec<Mapping>,
    pub(super) locations: Vec<Location>,
    pub(super) lines: Vec<Source>,
    pub(super) label_sets: Vec<Vec<(Text, String)>>,
    pub(super) samples: Vec<Sample>,
    /// Places in `locations`.
    pub(super) frames: Vec<u32>,
    /// If the header has columns, the values of each sample in turn.
    pub(super) values: Vec<i64>,
    /// Each with its place in `samples`, and its value.
    pub(super) times: Vec<(usize, SystemTime, u64)>,
    pub(super) drop_frames: String,
    pub(super) keep_frames: String,
}

/// A place in `strings`.
#[derive(Clone, Copy)]
pub(super) struct Text(pub(super) usize);

pub(super) struct Mapping {
    pub(super) path: Text,
    pub(super) build_id: Text,
    pub(super) is_kernel: bool,
    pub(super) addresses: AddressKind,
    /// What to add to its runtime addresses.
    bias: u64,
}

pub(super) struct Location {
    pub(super) mapping: Option<usize>,
    pub(super) address: u64,
    pub(super) lines: Range<usize>,
    size: Size,
}

pub(super) struct Source {
    pub(super) name: Text,
    pub(super) linkage_name: Text,
    pub(super) file: Text,
    pub(super) line: u32,
    pub(super) start_line: u32,
}

pub(super) struct Sample {
    pub(super) labels: usize,
    pub(super) frames: Range<usize>,
    pub(super) weight: Weight,
}

impl Pprof {
    /// It may be gzipped.
    pub(super) fn parse(bytes: &[u8], sample_index: Option<&str>) -> Result<Self, PprofError> {
        let message = unpack(bytes)?;
        let expansion = count_entries(&message)?;
        let file = wire::Profile::decode(Bytes::from(message)).map_err(PprofError::Protobuf)?;
        let strings = file.strings.iter().map(|text| String::from_utf8_lossy(text).into_owned());
        let out = Self { strings: strings.collect(), ..Self::default() };
        Decoder { file: &file, out, expansion }.decode(sample_index)
    }

    /// How many frames a tree of callers for each set of labels would have.
    fn tree_size(&self) -> u64 {
        let from_root = |sample: &Sample| self.frames[sample.frames.clone()].iter().rev();
        let mut sorted: Vec<_> = self.samples.iter().collect();
        sorted.sort_unstable_by(|one, other| {
            one.labels.cmp(&other.labels).then_with(|| from_root(one).cmp(from_root(other)))
        });
        let mut size = 0;
        for (place, sample) in sorted.iter().enumerate() {
            let before = sorted[..place].last().filter(|before| before.labels == sample.labels);
            let pairs = before.into_iter().flat_map(|it| from_root(it).zip(from_root(sample)));
            let own = from_root(sample).skip(pairs.take_while(|(one, other)| one == other).count());
            size += own.map(|&it| self.locations[it as usize].size.frames).sum::<u64>();
        }
        size
    }

    pub(super) fn text(&self, text: Text) -> &str {
        &self.strings[text.0]
    }

    pub(super) fn source_line(&self, line: &Source) -> SourceLine<'_> {
        let [name, linkage_name, file] =
            [line.name, line.linkage_name, line.file].map(|it| self.text(it));
        SourceLine { name, linkage_name, file, line: line.line, start_line: line.start_line }
    }
}

/// Counts the entries of a message's lists, without decoding them.
fn count_entries(mut message: &[u8]) -> Result<Expansion, PprofError> {
    let (mut expansion, mut comment_bytes) = (Expansion::default(), 0);
    while !message.is_empty() {
        let (tag, kind) = decode_key(&mut message).map_err(PprofError::Protobuf)?;
        let before = message.len();
        skip_field(kind, tag, &mut message, DecodeContext::default())
            .map_err(PprofError::Protobuf)?;
        let bytes = (before - message.len()) as u64;
        if tag == wire::PROFILE_COMMENTS {
            comment_bytes += bytes;
            COMMENTS.check(comment_bytes)?;
        }
        ONE_ENTRY.check(bytes)?;
        expansion.add_entries(1)?;
    }
    Ok(expansion)
}

fn unpack(bytes: &[u8]) -> Result<Vec<u8>, PprofError> {
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return Ok(bytes.to_vec());
    }
    let mut unpacked = Vec::new();
    MultiGzDecoder::new(bytes)
        .take(UNPACKED.0 + 1)
        .read_to_end(&mut unpacked)
        .map_err(PprofError::Gzip)?;
    UNPACKED.check(unpacked.len() as u64)?;
    Ok(unpacked)
}

/// Which of a sample's values are read.
struct Chosen {
    count: Option<usize>,
    value: usize,
}

impl Chosen {
    fn weight(&self, sample: &wire::Sample) -> Result<Weight, PprofError> {
        let read = |column: usize| {
            let number = sample.values.get(column).ok_or(PprofError::Missing("sample's value"))?;
            u64::try_from(*number).map_err(|_| PprofError::Negative)
        };
        let value = read(self.value)?;
        Ok(Weight { count: self.count.map_or(Ok(value.min(1)), read)?, value })
    }
}

/// Finds entries by id. Nearly every writer counts them from 1, which needs no hashing.
struct Ids {
    in_order: usize,
    others: Map<u64, usize>,
}

impl Ids {
    fn new(ids: impl IntoIterator<Item = u64>) -> Self {
        let mut ids = ids.into_iter().zip(0..).peekable();
        let in_order =
            std::iter::from_fn(|| ids.next_if(|&(id, place)| id == place as u64 + 1)).count();
        Self { in_order, others: ids.collect() }
    }

    fn place(&self, id: u64) -> Option<usize> {
        let counted = usize::try_from(id.wrapping_sub(1)).ok().filter(|&it| it < self.in_order);
        counted.or_else(|| self.others.get(&id).copied())
    }
}

/// Fills `message` again, in the memory that it has.
fn refill(message: &mut impl Message, bytes: &[u8]) -> Result<(), PprofError> {
    message.clear();
    message.merge(bytes).map_err(PprofError::Protobuf)
}

struct Decoder<'a> {
    file: &'a wire::Profile,
    out: Pprof,
    expansion: Expansion,
}

impl Decoder<'_> {
    fn decode(mut self, sample_index: Option<&str>) -> Result<Pprof, PprofError> {
        let paths = self.file.mappings.iter().flat_map(|it| [it.path, it.build_id]);
        let types = self.file.sample_types.iter().flat_map(|it| [it.name, it.unit]);
        let texts = self.file.comments.iter().copied().chain(paths).chain(types);
        self.expansion.add_text(self.bytes_of(texts))?;
        let columns = self.chosen(sample_index)?;
        self.out.drop_frames = self.string(self.file.drop_frames)?.into();
        self.out.keep_frames = self.string(self.file.keep_frames)?.into();
        self.out.header = self.header(&columns)?;
        self.out.mappings = self.mappings()?;
        let locations = self.locations()?;
        self.samples(&locations, &columns)?;
        // They are in the unit of the default sample type.
        if self.out.header.columns.is_none() {
            self.times()?;
        }
        if self.expansion.stacks.frames > TREE.0 {
            TREE.check(self.out.tree_size())?;
        }
        Ok(self.out)
    }

    fn samples(&mut self, locations: &Ids, columns: &Chosen) -> Result<(), PprofError> {
        let (mut sample, mut label_sets) = (wire::Sample::default(), Map::default());
        for bytes in &self.file.samples {
            refill(&mut sample, bytes)?;
            let (first, mut size) = (self.out.frames.len(), Size::default());
            for &id in &sample.location_ids {
                let Some(place) = locations.place(id) else {
                    return Err(PprofError::Missing("location"));
                };
                size.frames += self.out.locations[place].size.frames;
                size.name_bytes += self.out.locations[place].size.name_bytes;
                self.out.frames.push(narrow(place));
            }
            let labels = if let Some(known) = label_sets.get_index_of(&sample.labels) {
                known
            } else {
                let bytes = self.bytes_of(sample.labels.iter().flat_map(|it| [it.key, it.text]));
                self.expansion.add_entries(1 + sample.labels.len() / LABELS_FOR_AN_ENTRY)?;
                self.expansion.add_text(bytes)?;
                label_sets.insert_full(sample.labels.clone(), bytes).0
            };
            size.name_bytes += label_sets[labels];
            self.expansion.add_stack(size)?;
            let (frames, weight) = (first..self.out.frames.len(), columns.weight(&sample)?);
            if let Some(Columns { types, .. }) = &self.out.header.columns {
                let values = sample
                    .values
                    .get(..types.len())
                    .ok_or(PprofError::Missing("sample's value"))?;
                self.expansion.add_entries(values.len() / VALUES_FOR_AN_ENTRY)?;
                self.out.values.extend(values);
            }
            self.out.samples.push(Sample { labels, frames, weight });
        }
        let labels = |set: &Vec<wire::Label>| set.iter().map(|label| self.label(label)).collect();
        self.out.label_sets = label_sets.keys().map(labels).collect::<Result<_, _>>()?;
        Ok(())
    }

    fn times(&mut self) -> Result<(), PprofError> {
        let mut times = wire::Times::default();
        for bytes in &self.file.times {
            refill(&mut times, bytes)?;
            self.expansion.add_entries(times.samples.len())?;
            let mut time = 0_i64;
            for ((&sample, &step), &value) in
                times.samples.iter().zip(&times.milliseconds).zip(&times.values)
            {
                time = time.saturating_add(step);
                let place = Some(sample as usize).filter(|&it| it < self.out.samples.len());
                let since_epoch =
                    Duration::from_nanos(time.saturating_mul(1_000_000).try_into().unwrap_or(0));
                self.out.times.push((
                    place.ok_or(PprofError::Missing("time's sample"))?,
                    UNIX_EPOCH + since_epoch,
                    value,
                ));
            }
        }
        Ok(())
    }

    /// The summed lengths of these strings.
    fn bytes_of(&self, indexes: impl Iterator<Item = u64>) -> u64 {
        indexes.map(|index| self.string(index).map_or(0, str::len) as u64).sum()
    }

    fn text(&self, index: u64) -> Result<Text, PprofError> {
        let place = usize::try_from(index).ok().filter(|&place| place < self.out.strings.len());
        place.map(Text).ok_or(PprofError::Missing("string"))
    }

    fn string(&self, index: u64) -> Result<&str, PprofError> {
        self.text(index).map(|text| self.out.text(text))
    }

    fn measure(&self, value_type: wire::ValueType) -> Result<Measure, PprofError> {
        Ok(Measure::new(self.string(value_type.name)?, self.string(value_type.unit)?))
    }

    fn value_type(
        &self,
        wire::ValueType { name, unit }: wire::ValueType,
    ) -> Result<ValueType, PprofError> {
        Ok((self.string(name)?.into(), self.string(unit)?.into()))
    }

    /// `None` if writing a profile of this measure would give the same ones.
    fn columns(&self, measure: &Measure) -> Result<Option<Columns>, PprofError> {
        let types = self.file.sample_types.iter().map(|&it| self.value_type(it));
        let types: Vec<_> = types.collect::<Result<_, _>>()?;
        if types.iter().map(|(name, unit)| (&**name, &**unit)).eq(own_types(measure)) {
            return Ok(None);
        }
        let period_type = self.file.period_type.map(|it| self.value_type(it)).transpose()?;
        Ok(Some(Columns { types, period: period_type.zip(self.file.period.try_into().ok()) }))
    }

    fn chosen(&self, wanted: Option<&str>) -> Result<Chosen, PprofError> {
        let types = &self.file.sample_types;
        let last = types.len().checked_sub(1).ok_or(PprofError::Missing("sample type"))?;
        let default = self.string(self.file.default_sample_type)?;
        let names: Vec<_> =
            types.iter().map(|it| self.string(it.name)).collect::<Result<_, _>>()?;
        let value = match wanted {
            Some(wanted) => sample_index(&names, wanted)?,
            None => names.iter().position(|&name| name == default).unwrap_or(last),
        };
        // Go pairs each amount with the count before it: `inuse_objects`, `inuse_space`.
        let is_count =
            |it: &wire::ValueType| self.string(it.unit).is_ok_and(|unit| unit == "count");
        let count =
            types[..=value].iter().rposition(is_count).or_else(|| types.iter().position(is_count));
        Ok(Chosen { count, value })
    }

    fn comments(&self) -> Result<Vec<&str>, PprofError> {
        self.file.comments.iter().map(|&index| self.string(index)).collect()
    }

    fn header(&self, columns: &Chosen) -> Result<Header, PprofError> {
        let nanoseconds = |number: i64| Duration::from_nanos(number.try_into().unwrap_or(0));
        let measure = self.measure(self.file.sample_types[columns.value])?;
        let period_fits =
            self.file.period_type.is_some_and(|it| self.measure(it).is_ok_and(|it| it == measure));
        let has_parts = (self.file.sample_types.iter())
            .any(|&it| self.measure(it).is_ok_and(|it| it == Measure::OFF_CPU));
        let is_wall = has_parts && measure.name_and_unit() == Measure::WALL.name_and_unit();
        let shown =
            self.comments()?.into_iter().filter(|comment| !comment.starts_with(KERNEL_COMMENT));
        let measure = if is_wall { Measure::WALL } else { measure };
        Ok(Header {
            columns: self.columns(&measure)?,
            measure,
            start: (self.file.start_nanoseconds > 0)
                .then(|| UNIX_EPOCH + nanoseconds(self.file.start_nanoseconds)),
            duration: nanoseconds(self.file.duration_nanoseconds),
            period: if period_fits { self.file.period.try_into().unwrap_or(0) } else { 0 },
            comments: shown.map(str::to_owned).collect(),
        })
    }

    fn mappings(&self) -> Result<Vec<Mapping>, PprofError> {
        let kernel: Set<_> =
            self.comments()?.iter().filter_map(|text| text.strip_prefix(KERNEL_COMMENT)).collect();
        let decode = |mapping: &wire::Mapping| {
            let path = self.string(mapping.path)?;
            let is_linked = mapping.start == 0
                && mapping.file_offset == 0
                && matches!(mapping.limit, 0 | u64::MAX);
            Ok(Mapping {
                path: self.text(mapping.path)?,
                build_id: self.text(mapping.build_id)?,
                is_kernel: kernel.contains(path) || path.starts_with("[kernel.kallsyms]"),
                addresses: if is_linked { AddressKind::Linked } else { AddressKind::FileOffset },
                bias: mapping.file_offset.wrapping_sub(mapping.start),
            })
        };
        self.file.mappings.iter().map(decode).collect()
    }

    fn locations(&mut self) -> Result<Ids, PprofError> {
        let mappings = Ids::new(self.file.mappings.iter().map(|mapping| mapping.id));
        let functions = Ids::new(self.file.functions.iter().map(|function| function.id));
        let (mut location, mut ids) = (wire::Location::default(), Vec::new());
        for bytes in &self.file.locations {
            refill(&mut location, bytes)?;
            let mapping = mappings.place(location.mapping_id);
            let bias = mapping
                .filter(|_| location.address != 0)
                .map_or(0, |it| self.out.mappings[it].bias);
            let (address, first) = (location.address.wrapping_add(bias), self.out.lines.len());
            // Without a name, a frame is called after its binary.
            let path = mapping.map_or("", |it| self.out.text(self.out.mappings[it].path));
            let stand_in = path.rsplit('/').next().map_or(0, str::len) as u64;
            self.expansion.add_text(stand_in)?;
            self.expansion.add_entries(location.lines.len())?;
            let frames = location.lines.len().max(1) as u64;
            let mut size = Size { frames, name_bytes: frames * stand_in };
            for line in &location.lines {
                let line = self.line(line, &functions)?;
                let SourceLine { name, linkage_name, file, .. } = self.out.source_line(&line);
                size.name_bytes += name.len() as u64;
                self.expansion
                    .add_names(stand_in + (name.len() + linkage_name.len() + file.len()) as u64)?;
                self.out.lines.push(line);
            }
            if matches!(&self.out.lines[first..], [only] if self.only_states(only, mapping, address))
            {
                self.out.lines.pop();
            }
            let lines = first..self.out.lines.len();
            self.out.locations.push(Location { mapping, address, lines, size });
            ids.push(location.id);
        }
        Ok(Ids::new(ids))
    }

    /// Whether a line is what we write for an address without a name.
    fn only_states(&self, line: &Source, mapping: Option<usize>, address: u64) -> bool {
        let line = self.out.source_line(line);
        let mapping = mapping.map(|place| {
            let Mapping { path, is_kernel, addresses, .. } = self.out.mappings[place];
            frame::Mapping { path: self.out.text(path), build_id: "", is_kernel, addresses }
        });
        // A runtime's frame has a mapping only in pprof.
        let states = |mapping| line == SourceLine::named(&address_name(mapping, address));
        line.file.is_empty() && (states(mapping) || (address == 0 && states(None)))
    }

    fn line(&self, line: &wire::Line, functions: &Ids) -> Result<Source, PprofError> {
        let place = functions.place(line.function_id).ok_or(PprofError::Missing("function"))?;
        let function = &self.file.functions[place];
        let is_named = !self.string(function.name)?.is_empty();
        Ok(Source {
            name: self.text(if is_named { function.name } else { function.linkage_name })?,
            linkage_name: self.text(function.linkage_name)?,
            file: self.text(function.file)?,
            line: line.line.try_into().unwrap_or(0),
            start_line: function.start_line.try_into().unwrap_or(0),
        })
    }

    fn label(&self, label: &wire::Label) -> Result<(Text, String), PprofError> {
        let value = match label.number {
            0 => self.string(label.text)?.to_owned(),
            number => number.to_string(),
        };
        Ok((self.text(label.key)?, value))
    }
}
