//! Reading pprof, ours or another tool's.

use std::{
    borrow::Cow,
    io::{self, Read},
    time::{Duration, UNIX_EPOCH},
};

use flate2::read::MultiGzDecoder;
use indexmap::map::Entry;
use prost::Message;

use super::{KERNEL_COMMENT, wire};
use crate::{
    model::{AddressKind, Header, Mapping, Measure, Profile, SourceLine},
    tables::{LabelsId, LocationId, Map, MappingId, Set, Tables, Weight, address_name},
};

const MAX_BYTES: u64 = 512 << 20;

/// Why bytes are not a pprof file that can be read.
#[derive(Debug, thiserror::Error)]
pub enum PprofError {
    /// The compressed stream is damaged or cut short.
    #[error("its gzip stream is damaged or cut short ({0})")]
    Gzip(io::Error),
    /// It unpacks to more than the limit.
    #[error("it unpacks to more than {} MiB; record a shorter time, or fewer processes", MAX_BYTES >> 20)]
    TooLarge,
    /// The bytes are no pprof message.
    #[error("it is not a pprof message, or is cut short ({0})")]
    Protobuf(prost::DecodeError),
    /// A part that it refers to is not there.
    #[error("it is damaged: a {0} is missing")]
    Missing(&'static str),
    /// It is the difference of two profiles.
    #[error(
        "it has negative values, as the difference of two profiles does; read those two instead"
    )]
    Negative,
}

impl Profile {
    /// Reads a pprof file, gzipped or not. Its default sample type becomes the [`Measure`].
    pub fn from_pprof(bytes: &[u8]) -> Result<Self, PprofError> {
        let file = wire::Profile::decode(&*unpack(bytes)?).map_err(PprofError::Protobuf)?;
        let strings: Vec<_> =
            file.strings.iter().map(|text| String::from_utf8_lossy(text)).collect();
        Decoder { file: &file, strings: &strings, tables: Tables::default() }.decode()
    }
}

fn unpack(bytes: &[u8]) -> Result<Cow<'_, [u8]>, PprofError> {
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return Ok(Cow::Borrowed(bytes));
    }
    let mut unpacked = Vec::new();
    MultiGzDecoder::new(bytes)
        .take(MAX_BYTES + 1)
        .read_to_end(&mut unpacked)
        .map_err(PprofError::Gzip)?;
    if unpacked.len() as u64 > MAX_BYTES {
        Err(PprofError::TooLarge)
    } else {
        Ok(Cow::Owned(unpacked))
    }
}

/// Which of a sample's values are read.
struct Columns {
    count: Option<usize>,
    value: usize,
}

impl Columns {
    fn weight(&self, sample: &wire::Sample) -> Result<Weight, PprofError> {
        let read = |column: usize| {
            let number = sample.values.get(column).ok_or(PprofError::Missing("sample's value"))?;
            u64::try_from(*number).map_err(|_| PprofError::Negative)
        };
        let value = read(self.value)?;
        Ok(Weight { count: self.count.map_or(Ok(value.min(1)), read)?, value })
    }
}

struct Decoder<'a> {
    file: &'a wire::Profile,
    strings: &'a [Cow<'a, str>],
    tables: Tables,
}

impl<'a> Decoder<'a> {
    fn decode(mut self) -> Result<Profile, PprofError> {
        let columns = self.columns()?;
        let header = self.header(&columns)?;
        let locations = self.locations()?;
        let (mut known_labels, mut stack) = (Map::default(), Vec::new());
        for sample in &self.file.samples {
            stack.clear();
            for id in &sample.location_ids {
                stack.push(*locations.get(id).ok_or(PprofError::Missing("location"))?);
            }
            let labels = match known_labels.entry(&sample.labels) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => *new.insert(self.labels(sample)?),
            };
            self.tables.add_sample(labels, &stack, columns.weight(sample)?);
        }
        Ok(Profile { tables: self.tables, header })
    }

    fn string(&self, index: u64) -> Result<&'a str, PprofError> {
        let text = usize::try_from(index).ok().and_then(|index| self.strings.get(index));
        text.map(AsRef::as_ref).ok_or(PprofError::Missing("string"))
    }

    fn measure(&self, value_type: wire::ValueType) -> Result<Measure, PprofError> {
        Ok(Measure::new(self.string(value_type.name)?, self.string(value_type.unit)?))
    }

    fn columns(&self) -> Result<Columns, PprofError> {
        let types = &self.file.sample_types;
        let last = types.len().checked_sub(1).ok_or(PprofError::Missing("sample type"))?;
        let default = self.string(self.file.default_sample_type)?;
        let value = types
            .iter()
            .position(|it| self.string(it.name).is_ok_and(|name| name == default))
            .unwrap_or(last);
        // Go pairs each amount with the count before it: `inuse_objects`, `inuse_space`.
        let is_count =
            |it: &wire::ValueType| self.string(it.unit).is_ok_and(|unit| unit == "count");
        let count =
            types[..=value].iter().rposition(is_count).or_else(|| types.iter().position(is_count));
        Ok(Columns { count, value })
    }

    fn comments(&self) -> Result<Vec<&'a str>, PprofError> {
        self.file.comments.iter().map(|&index| self.string(index)).collect()
    }

    fn header(&self, columns: &Columns) -> Result<Header, PprofError> {
        let nanoseconds = |number: i64| Duration::from_nanos(number.try_into().unwrap_or(0));
        let measure = self.measure(self.file.sample_types[columns.value])?;
        let period_fits =
            self.file.period_type.is_some_and(|it| self.measure(it).is_ok_and(|it| it == measure));
        let shown =
            self.comments()?.into_iter().filter(|comment| !comment.starts_with(KERNEL_COMMENT));
        Ok(Header {
            measure,
            start: (self.file.start_nanoseconds > 0)
                .then(|| UNIX_EPOCH + nanoseconds(self.file.start_nanoseconds)),
            duration: nanoseconds(self.file.duration_nanoseconds),
            period: if period_fits { self.file.period.try_into().unwrap_or(0) } else { 0 },
            comments: shown.map(str::to_owned).collect(),
        })
    }

    /// Each mapping, with what to add to its runtime addresses.
    fn mappings(&mut self) -> Result<Map<u64, (MappingId, u64)>, PprofError> {
        let kernel: Set<_> =
            self.comments()?.iter().filter_map(|text| text.strip_prefix(KERNEL_COMMENT)).collect();
        let mut mappings = Map::default();
        for mapping in &self.file.mappings {
            let path = self.string(mapping.path)?;
            let is_linked = mapping.start == 0
                && mapping.file_offset == 0
                && matches!(mapping.limit, 0 | u64::MAX);
            let id = self.tables.add_mapping(Mapping {
                path,
                build_id: self.string(mapping.build_id)?,
                is_kernel: kernel.contains(path) || path.starts_with("[kernel.kallsyms]"),
                addresses: if is_linked { AddressKind::Linked } else { AddressKind::FileOffset },
            });
            mappings.insert(mapping.id, (id, mapping.file_offset.wrapping_sub(mapping.start)));
        }
        Ok(mappings)
    }

    fn locations(&mut self) -> Result<Map<u64, LocationId>, PprofError> {
        let mappings = self.mappings()?;
        let functions: Map<_, _> =
            self.file.functions.iter().map(|function| (function.id, function)).collect();
        let mut locations = Map::default();
        for location in &self.file.locations {
            let (mapping, address) = match mappings.get(&location.mapping_id) {
                Some(&(id, _)) if location.address == 0 => (Some(id), 0),
                Some(&(id, bias)) => (Some(id), location.address.wrapping_add(bias)),
                None => (None, location.address),
            };
            let mut lines = location
                .lines
                .iter()
                .map(|line| self.line(line, &functions))
                .collect::<Result<Vec<_>, _>>()?;
            if let [only] = lines[..]
                && only.file.is_empty()
                && only
                    == SourceLine::named(&address_name(
                        mapping.map(|id| self.tables.mapping(id)),
                        address,
                    ))
            {
                lines.clear();
            }
            locations.insert(location.id, self.tables.add_location(mapping, address, &lines));
        }
        Ok(locations)
    }

    fn line(
        &self,
        line: &wire::Line,
        functions: &Map<u64, &wire::Function>,
    ) -> Result<SourceLine<'a>, PprofError> {
        let function = functions.get(&line.function_id).ok_or(PprofError::Missing("function"))?;
        let (name, linkage_name) =
            (self.string(function.name)?, self.string(function.linkage_name)?);
        Ok(SourceLine {
            name: if name.is_empty() { linkage_name } else { name },
            linkage_name,
            file: self.string(function.file)?,
            line: line.line.try_into().unwrap_or(0),
            start_line: function.start_line.try_into().unwrap_or(0),
        })
    }

    fn labels(&mut self, sample: &wire::Sample) -> Result<LabelsId, PprofError> {
        let mut labels = Vec::with_capacity(sample.labels.len());
        for label in &sample.labels {
            let value = match label.number {
                0 => Cow::Borrowed(self.string(label.text)?),
                number => Cow::Owned(number.to_string()),
            };
            labels.push((self.string(label.key)?, value));
        }
        Ok(self
            .tables
            .add_labels(&labels.iter().map(|(key, value)| (*key, &**value)).collect::<Vec<_>>()))
    }
}
