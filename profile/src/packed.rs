//! The encoding in which profd's own programs exchange profiles: the model's tables as they are, as
//! protobuf in zstd. Unlike pprof, it keeps the prefix tree, frame kinds and occurrences.
//!
//! A file is one or more parts. The profile is their sum, and the last has its header.

use std::{
    io::{self, Read},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use prost::{
    Message,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};

use crate::{
    frame::{AddressKind, Mapping},
    frame_kind::FrameKind,
    index::narrow,
    limits::{Expansion, NUMBERS, Size, TREE, TooLarge, UNPACKED},
    locations::{Position, StoredFrame, StoredLine},
    measure::Measure,
    merge::MergeError,
    model::{Header, Profile},
    profile_type::ProfileType,
    sample_type::SampleType,
    stacks::StackId,
    tables::{Labels, Tables},
    weight::Weight,
};

const LEVEL: i32 = 1;
/// The fields of [`Part`] from this tag on are lists of numbers.
const FIRST_LIST: u32 = 8;

/// Why bytes are not a packed profile that can be read.
#[derive(Debug, thiserror::Error)]
pub enum PackedError {
    /// The compressed stream is damaged or cut short.
    #[error("its zstd stream is damaged or cut short ({0})")]
    Zstd(#[from] io::Error),
    /// The bytes are no such message.
    #[error("it is damaged or cut short ({0})")]
    Protobuf(#[from] prost::DecodeError),
    /// Its tables do not fit together.
    #[error("it is damaged: it refers to something that it lacks")]
    Inconsistent,
    /// It expands to more than a limit.
    #[error(transparent)]
    TooLarge(#[from] TooLarge),
}

/// A list with several numbers for each entry says what they are. Ids count from 0.
#[derive(Message)]
struct Part {
    #[prost(string, tag = 1)]
    measure: String,
    /// Empty for one of profd's own types.
    #[prost(string, tag = 2)]
    unit: String,
    #[prost(uint64, optional, tag = 3)]
    start: Option<u64>,
    #[prost(uint64, tag = 4)]
    duration: u64,
    #[prost(uint64, tag = 5)]
    period: u64,
    /// Each ends with a NUL.
    #[prost(string, tag = 6)]
    comments: String,
    /// All strings, one after the other.
    #[prost(string, tag = 7)]
    text: String,
    #[prost(uint32, repeated, tag = 8)]
    string_lengths: Vec<u32>,
    /// Path, build-id, 1 in the kernel, 1 for file offsets.
    #[prost(uint32, repeated, tag = 9)]
    mappings: Vec<u32>,
    /// Kind, mapping + 1 or else 0, 1 if it has symbols, number of frames.
    #[prost(uint32, repeated, tag = 10)]
    locations: Vec<u32>,
    #[prost(uint64, repeated, tag = 11)]
    addresses: Vec<u64>,
    /// Innermost first: text, function, linkage name, file, line, start line.
    #[prost(uint32, repeated, tag = 12)]
    frames: Vec<u32>,
    /// For each stack after the empty one: how far its caller lies before it, and its location.
    #[prost(uint32, repeated, tag = 13)]
    stacks: Vec<u32>,
    /// Sample type, number of labels.
    #[prost(uint32, repeated, tag = 14)]
    series: Vec<u32>,
    /// The number of labels in each.
    #[prost(uint32, repeated, tag = 15)]
    contexts: Vec<u32>,
    /// Key, value: first those of the series, then those of the contexts.
    #[prost(uint32, repeated, tag = 16)]
    labels: Vec<u32>,
    /// Series, stack.
    #[prost(uint32, repeated, tag = 17)]
    samples: Vec<u32>,
    /// Count, value.
    #[prost(uint64, repeated, tag = 18)]
    weights: Vec<u64>,
    /// Sample, time, value, context.
    #[prost(uint64, repeated, tag = 19)]
    occurrences: Vec<u64>,
}

fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

fn since_epoch(time: SystemTime) -> u64 {
    nanoseconds(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

impl Profile {
    /// One part. Appending those of other profiles gives their sum, with the header of the last.
    #[expect(clippy::missing_panics_doc, reason = "compressing in memory cannot fail")]
    pub fn pack(&self) -> Vec<u8> {
        let Tables { locations, stacks, series, samples, occurrences, contexts, .. } = &self.tables;
        let (measure, unit) = self.measure().name_and_unit();
        let mapping = |it: &crate::locations::StoredMapping| {
            let flags = [it.kind == FrameKind::Kernel, it.addresses == AddressKind::FileOffset];
            [it.path.0, it.build_id.0, flags[0].into(), flags[1].into()]
        };
        let location = |id| {
            let Position { kind, mapping, is_named, .. } = locations.position(id);
            let frames = narrow(locations.stored_frames(id).len());
            [kind as u32, mapping.map_or(0, |it| it.0 + 1), is_named.into(), frames]
        };
        let frame = |StoredFrame { text, source: it }: &StoredFrame| {
            [text.0, it.name.0, it.linkage_name.0, it.file.0, it.line, it.start_line]
        };
        let labels = series.iter().map(|(_, labels)| labels).chain(contexts).flatten();
        let part = Part {
            measure: measure.to_owned(),
            unit: if self.measure().profile_type().is_some() { "" } else { unit }.to_owned(),
            start: self.start().map(since_epoch),
            duration: nanoseconds(self.duration()),
            period: self.period(),
            comments: self.comments().iter().flat_map(|it| [it, "\0"]).collect(),
            text: locations.strings.iter().collect(),
            string_lengths: locations.strings.iter().map(|it| narrow(it.len())).collect(),
            mappings: locations.mappings.iter().flat_map(mapping).collect(),
            locations: locations.ids().flat_map(location).collect(),
            addresses: locations.ids().map(|id| locations.position(id).address).collect(),
            frames: locations
                .ids()
                .flat_map(|id| locations.stored_frames(id))
                .flat_map(frame)
                .collect(),
            stacks: (1..)
                .zip(&stacks.nodes)
                .flat_map(|(id, it)| [id - it.caller.0, it.location.0])
                .collect(),
            series: series.iter().flat_map(|(of, it)| [*of as u32, narrow(it.len())]).collect(),
            contexts: contexts.iter().map(|labels: &Labels| narrow(labels.len())).collect(),
            labels: labels.flat_map(|(key, value)| [key.0, value.0]).collect(),
            samples: samples.keys().flat_map(|(series, stack)| [series.0, stack.0]).collect(),
            weights: samples.values().flat_map(|it| [it.count, it.value]).collect(),
            occurrences: (occurrences.iter())
                .flat_map(|it| {
                    [it.sample.0.into(), since_epoch(it.time), it.value, it.context.into()]
                })
                .collect(),
        };
        zstd::bulk::compress(&part.encode_length_delimited_to_vec(), LEVEL)
            .expect("compressing in memory cannot fail")
    }

    /// Like [`merge`](Self::merge) with that profile, at a fraction of the cost.
    pub fn merge_packed(&mut self, packed: &Packed) -> Result<(), MergeError> {
        if *self.measure() != packed.header.measure {
            return self.merge(&packed.into());
        }
        packed.parts.iter().for_each(|part| part.enter(&mut self.tables));
        self.header.merge(&packed.header);
        Ok(())
    }
}

/// A packed profile that has been read and checked, so that adding it to another cannot fail midway.
/// Several threads can parse while one [merges](Profile::merge_packed).
pub struct Packed {
    header: Header,
    parts: Vec<Part>,
}

impl From<&Packed> for Profile {
    fn from(packed: &Packed) -> Self {
        let mut tables = Tables::default();
        packed.parts.iter().for_each(|part| part.enter(&mut tables));
        Self { tables, header: packed.header.clone() }
    }
}

impl Packed {
    /// Reads what [`Profile::pack`] wrote.
    pub fn parse(bytes: &[u8]) -> Result<Self, PackedError> {
        let mut plain = Vec::new();
        zstd::Decoder::with_buffer(bytes)?.take(UNPACKED.0 + 1).read_to_end(&mut plain)?;
        UNPACKED.check(plain.len() as u64)?;
        let (mut rest, mut parts) = (&plain[..], Vec::new());
        let (mut expansion, mut numbers) = (Expansion::default(), 0);
        while !rest.is_empty() {
            let length = usize::try_from(decode_varint(&mut rest)?).unwrap_or(usize::MAX);
            let message = rest.split_off(..length).ok_or(PackedError::Inconsistent)?;
            numbers += size_of::<Part>() as u64 + count_numbers(message)?;
            NUMBERS.check(numbers)?;
            let part = Part::decode(message)?;
            part.is_consistent().then_some(()).ok_or(PackedError::Inconsistent)?;
            part.check_size(&mut expansion)?;
            parts.push(part);
        }
        Ok(Self { header: parts.last().ok_or(PackedError::Inconsistent)?.header(), parts })
    }

    /// How many samples it lists.
    pub fn stacks(&self) -> usize {
        self.parts.iter().map(|part| part.samples.len() / 2).sum()
    }
}

/// The length of a part's lists, without taking the memory for them.
fn count_numbers(mut message: &[u8]) -> Result<u64, PackedError> {
    let mut numbers = 0;
    while !message.is_empty() {
        let (tag, kind): (u32, WireType) = decode_key(&mut message)?;
        let before = message;
        skip_field(kind, tag, &mut message, DecodeContext::default())?;
        if tag >= FIRST_LIST {
            let field = &before[..before.len() - message.len()];
            numbers += field.iter().filter(|&&byte| byte < 0x80).count() as u64;
        }
    }
    Ok(numbers)
}

/// The entries of a list with `N` numbers for each.
fn entries<const N: usize, T>(list: &[T]) -> &[[T; N]] {
    list.as_chunks().0
}

impl Part {
    fn header(&self) -> Header {
        let own = ProfileType::all().find(|it| self.unit.is_empty() && it.name() == self.measure);
        Header {
            measure: own.map_or_else(|| Measure::new(&self.measure, &self.unit), Measure::Of),
            start: self.start.map(|start| UNIX_EPOCH + Duration::from_nanos(start)),
            duration: Duration::from_nanos(self.duration),
            period: self.period,
            comments: self.comments.split_terminator('\0').map(str::to_owned).collect(),
            columns: None,
        }
    }

    /// `None` where one does not lie in the text.
    fn strings(&self) -> impl Iterator<Item = Option<&str>> {
        let mut rest = &*self.text;
        self.string_lengths.iter().map(move |&length| {
            let string;
            (string, rest) = rest.split_at_checked(length as usize)?;
            Some(string)
        })
    }

    fn is_consistent(&self) -> bool {
        let below = |length: usize| move |id: &u32| (*id as usize) < length;
        let sum = |counts: &mut dyn Iterator<Item = u32>| counts.map(u64::from).sum::<u64>();
        let is_string = below(self.string_lengths.len());
        let (locations, stacks) = (entries::<4, _>(&self.locations), entries::<2, _>(&self.stacks));
        let (series, samples) = (entries::<2, _>(&self.series), entries::<2, _>(&self.samples));
        let label_counts = &mut series.iter().map(|it| it[1]).chain(self.contexts.iter().copied());
        self.strings().all(|string| string.is_some())
            && entries::<4, _>(&self.mappings).iter().all(|it| it[..2].iter().all(is_string))
            && locations.iter().all(|it| it[1] as usize <= self.mappings.len() / 4 && it[3] > 0)
            && locations.len() == self.addresses.len()
            && sum(&mut locations.iter().map(|it| it[3])) * 6 == self.frames.len() as u64
            && entries::<6, _>(&self.frames).iter().all(|it| it[..4].iter().all(is_string))
            && (1..)
                .zip(stacks)
                .all(|(id, it)| (1..=id).contains(&it[0]) && below(locations.len())(&it[1]))
            && series.iter().all(|it| SampleType::from_number(it[0]).is_some())
            && sum(label_counts) * 2 == self.labels.len() as u64
            && self.labels.iter().all(is_string)
            && samples
                .iter()
                .all(|it| below(series.len())(&it[0]) && it[1] as usize <= stacks.len())
            && samples.len() * 2 == self.weights.len()
            && (entries::<4, _>(&self.occurrences).iter())
                .all(|it| it[0] < samples.len() as u64 && it[3] < self.contexts.len() as u64)
    }

    /// A few nodes can stand for many long stacks, which the other formats spell out.
    fn check_size(&self, expansion: &mut Expansion) -> Result<(), TooLarge> {
        let length = |id: &u32| u64::from(self.string_lengths[*id as usize]);
        let (locations, series) = (entries::<4, _>(&self.locations), entries::<2, _>(&self.series));
        let listed = locations.len() + series.len() + self.string_lengths.len();
        expansion.add_entries(listed + (self.frames.len() / 6) + self.samples.len() / 2)?;
        expansion.add_text(
            self.labels.iter().chain(self.mappings.iter().step_by(4)).map(length).sum(),
        )?;
        expansion.add_text(
            self.mappings.iter().skip(1).step_by(4).take(self.mappings.len() / 4).map(length).sum(),
        )?;
        let mut frames = entries::<6, _>(&self.frames).iter();
        let location = |it: &[u32; 4]| Size {
            frames: it[3].into(),
            name_bytes: frames.by_ref().take(it[3] as usize).map(|frame| length(&frame[0])).sum(),
        };
        let locations: Vec<_> = locations.iter().map(location).collect();
        let (nodes, mut stacks) = (entries::<2, _>(&self.stacks), vec![Size::default()]);
        for &[distance, location] in nodes {
            stacks.push(stacks[stacks.len() - distance as usize] + locations[location as usize]);
        }
        let mut samples = entries::<2, _>(&self.samples).to_vec();
        samples.iter().try_for_each(|it| expansion.add_stack(stacks[it[1] as usize]))?;
        if expansion.stacks.frames > TREE.0 {
            samples.sort_unstable();
            let (mut last_series, mut size) = (vec![u32::MAX; stacks.len()], 0);
            for [series, mut stack] in samples {
                while stack > 0
                    && std::mem::replace(&mut last_series[stack as usize], series) != series
                {
                    let [distance, location] = nodes[stack as usize - 1];
                    (size, stack) = (size + locations[location as usize].frames, stack - distance);
                }
                TREE.check(size)?;
            }
        }
        Ok(())
    }

    fn enter(&self, tables: &mut Tables) {
        let texts: Vec<_> = self.strings().flatten().collect();
        let to = &mut tables.locations;
        let strings: Vec<_> = texts.iter().map(|text| to.strings.add(text)).collect();
        let mapping = |&[path, build_id, is_kernel, has_offsets]: &[u32; 4]| {
            let [path, build_id] = [path, build_id].map(|id| texts[id as usize]);
            let addresses =
                if has_offsets == 0 { AddressKind::Linked } else { AddressKind::FileOffset };
            to.add_mapping(Mapping { path, build_id, is_kernel: is_kernel != 0, addresses })
        };
        let mappings: Vec<_> = entries(&self.mappings).iter().map(mapping).collect();
        let mut frames = entries(&self.frames).iter().map(|&[a, b, c, d, line, start_line]| {
            let [text, name, linkage_name, file] = [a, b, c, d].map(|id| strings[id as usize]);
            StoredFrame { text, source: StoredLine { name, linkage_name, file, line, start_line } }
        });
        let mut own = Vec::new();
        let location = |(&[kind, mapping, is_named, count], &address): (&[u32; 4], _)| {
            own.clear();
            own.extend(frames.by_ref().take(count as usize));
            let mapping = mapping.checked_sub(1).map(|id| mappings[id as usize]);
            let kind = FrameKind::from_number(kind);
            to.add_rendered(Position { kind, mapping, address, is_named: is_named != 0 }, &own)
        };
        let locations: Vec<_> =
            entries(&self.locations).iter().zip(&self.addresses).map(location).collect();
        let mut stacks = vec![StackId::EMPTY];
        for &[distance, location] in entries(&self.stacks) {
            let caller = stacks[stacks.len() - distance as usize];
            stacks.push(tables.call(caller, locations[location as usize]));
        }
        let mut pairs = entries(&self.labels).iter();
        let mut labels = |count: u32| -> Vec<_> {
            let pair = |&[key, value]: &[u32; 2]| (texts[key as usize], texts[value as usize]);
            pairs.by_ref().take(count as usize).map(pair).collect()
        };
        let series = |&[sample_type, count]: &[u32; 2]| {
            tables.add_series(
                SampleType::from_number(sample_type).unwrap_or_default(),
                &labels(count),
            )
        };
        let series: Vec<_> = entries(&self.series).iter().map(series).collect();
        let contexts: Vec<_> = self.contexts.iter().map(|&count| labels(count)).collect();
        let sample = |(&[of, stack], &[count, value]): (&[u32; 2], &[u64; 2])| {
            tables.add_sample(series[of as usize], stacks[stack as usize], Weight { count, value })
        };
        let samples: Vec<_> =
            entries(&self.samples).iter().zip(entries(&self.weights)).map(sample).collect();
        for &[sample, time, value, context] in entries(&self.occurrences) {
            let [sample, context] = [sample, context].map(|id| usize::try_from(id).unwrap_or(0));
            if let Some(sample) = samples[sample] {
                let time = UNIX_EPOCH + Duration::from_nanos(time);
                tables.add_occurrence(sample, (time, value), &contexts[context]);
            }
        }
    }
}
