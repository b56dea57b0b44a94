//! The tables of one request: each begins with an empty entry, and has no repeat and no orphan.

use foldhash::{HashMap, HashSet};
use opentelemetry_proto::tonic::{
    common::v1::AnyValue,
    profiles::v1development::{
        Function, KeyValueAndUnit, Line, Link, Location, Mapping, ProfilesDictionary, Stack,
        ValueType,
    },
};
use profd_profile::{Frame, FrameKind, LocationId, Profile, Sample, SpanId};
use prost::Message;

use super::attributes::{BUILD_ID, text};

struct Table<Entry> {
    entries: Vec<Entry>,
    /// By encoding, since not every entry can be hashed.
    indices: HashMap<Vec<u8>, i32>,
}

impl<Entry: Message + Default> Default for Table<Entry> {
    fn default() -> Self {
        let mut table = Self { entries: Vec::new(), indices: HashMap::default() };
        table.add(Entry::default());
        table
    }
}

impl<Entry: Message> Table<Entry> {
    fn add(&mut self, entry: Entry) -> i32 {
        *self.indices.entry(entry.encode_to_vec()).or_insert_with(|| {
            self.entries.push(entry);
            (self.entries.len() - 1)
                .try_into()
                .expect("a window has about a million entries at most")
        })
    }
}

#[derive(Default)]
pub(super) struct Dictionary {
    mappings: Table<Mapping>,
    locations: Table<Location>,
    functions: Table<Function>,
    strings: Table<String>,
    attributes: Table<KeyValueAndUnit>,
    stacks: Table<Stack>,
    links: Table<Link>,
    known_locations: HashMap<LocationId, i32>,
}

impl Dictionary {
    fn string(&mut self, text: &str) -> i32 {
        self.strings.add(text.to_owned())
    }

    pub(super) fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType { type_strindex: self.string(name), unit_strindex: self.string(unit) }
    }

    pub(super) fn attribute(&mut self, key: &str, value: AnyValue) -> i32 {
        let key_strindex = self.string(key);
        self.attributes.add(KeyValueAndUnit { key_strindex, value: Some(value), unit_strindex: 0 })
    }

    /// A link has both ids.
    pub(super) fn link(&mut self, ids: SpanId) -> i32 {
        if ids.trace == SpanId::NONE.trace || ids.span == SpanId::NONE.span {
            return 0;
        }
        self.links.add(Link { trace_id: ids.trace.into(), span_id: ids.span.into() })
    }

    /// Its index, and the number of binaries in it.
    pub(super) fn stack(&mut self, profile: &Profile, sample: &Sample<'_>) -> (i32, usize) {
        let location = |id| {
            if let Some(&known) = self.known_locations.get(&id) {
                return known;
            }
            let index = self.location(&profile.frames_at(id).collect::<Vec<_>>());
            self.known_locations.insert(id, index);
            index
        };
        let location_indices: Vec<_> = sample.locations().map(location).collect();
        let mapping =
            |&index: &i32| self.locations.entries[index.unsigned_abs() as usize].mapping_index;
        let mappings = location_indices.iter().map(mapping).collect::<HashSet<_>>().len();
        (self.stacks.add(Stack { location_indices }), mappings)
    }

    /// Innermost first, and at least one.
    fn location(&mut self, frames: &[Frame<'_>]) -> i32 {
        let location = Location {
            mapping_index: frames[0].mapping.map_or(0, |mapping| self.mapping(mapping)),
            address: frames[0].address,
            lines: frames.iter().map(|frame| self.line(frame)).collect(),
            attribute_indices: vec![
                self.attribute("profile.frame.type", text(frame_type(frames[0].kind))),
            ],
        };
        self.locations.add(location)
    }

    fn line(&mut self, frame: &Frame<'_>) -> Line {
        let function = Function {
            name_strindex: self.string(frame.function),
            system_name_strindex: self.string(frame.linkage_name),
            filename_strindex: self.string(frame.file),
            start_line: frame.start_line.into(),
        };
        Line { function_index: self.functions.add(function), line: frame.line.into(), column: 0 }
    }

    /// It has no bounds, since the addresses are the binary's own.
    fn mapping(&mut self, mapping: profd_profile::Mapping<'_>) -> i32 {
        let build_id = Some(mapping.build_id).filter(|id| !id.is_empty());
        let mapping = Mapping {
            filename_strindex: self.string(mapping.path),
            attribute_indices: Vec::from_iter(
                build_id.map(|id| self.attribute(BUILD_ID, text(id))),
            ),
            ..Mapping::default()
        };
        self.mappings.add(mapping)
    }

    pub(super) fn finish(self) -> ProfilesDictionary {
        ProfilesDictionary {
            mapping_table: self.mappings.entries,
            location_table: self.locations.entries,
            function_table: self.functions.entries,
            link_table: self.links.entries,
            string_table: self.strings.entries,
            attribute_table: self.attributes.entries,
            stack_table: self.stacks.entries,
        }
    }
}

/// As OpenTelemetry's `profile.frame.type` spells it.
fn frame_type(kind: FrameKind) -> &'static str {
    match kind {
        FrameKind::Kernel => "kernel",
        FrameKind::Python => "cpython",
        FrameKind::Jvm => "jvm",
        FrameKind::V8 => "v8js",
        FrameKind::Ruby => "ruby",
        FrameKind::Php => "php",
        FrameKind::Dotnet => "dotnet",
        FrameKind::Perl => "perl",
        FrameKind::Beam => "beam",
        FrameKind::Lua => "luajit",
        FrameKind::Native | FrameKind::Jit | FrameKind::Truncation | FrameKind::Label => "native",
    }
}
