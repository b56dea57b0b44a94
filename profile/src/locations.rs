//! Interned locations: addresses with their inlined frames.

use std::{borrow::Cow, hash::Hash, ops::Range};

use crate::{
    frame::{AddressKind, Frame, Mapping, SourceLine, address_name, runtime_name, unnamed_start},
    frame_kind::FrameKind,
    index::{Index, Map, Set, narrow},
    strings::{StringId, Strings},
};

/// A binary, in the builder that gave out the id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MappingId(pub(crate) u32);

/// An address and its symbols, in the builder that gave out the id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LocationId(pub(crate) u32);

/// A [`SourceLine`] whose strings are in a builder already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the fields are those of `SourceLine`")]
pub struct StoredLine {
    pub name: StringId,
    pub linkage_name: StringId,
    pub file: StringId,
    pub line: u32,
    pub start_line: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StoredFrame {
    /// [`Frame::name`].
    pub text: StringId,
    pub source: StoredLine,
}

impl StoredFrame {
    /// Equal for frames of one function. It has all that [`Frame::function_name`] depends on.
    pub(crate) fn function(&self, position: Position) -> impl Hash + Eq + use<> {
        let file = if position.kind.is_runtime() { self.source.file } else { StringId::EMPTY };
        (self.source.name, file, position.kind, position.is_named)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StoredMapping {
    pub path: StringId,
    pub build_id: StringId,
    pub addresses: AddressKind,
    /// That of its frames.
    pub kind: FrameKind,
}

/// A location without its frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Position {
    pub kind: FrameKind,
    pub mapping: Option<MappingId>,
    pub address: u64,
    pub is_named: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Locations {
    pub strings: Strings,
    pub mappings: Set<StoredMapping>,
    entries: Vec<(Position, Range<u32>)>,
    frames: Vec<StoredFrame>,
    index: Index,
}

impl Locations {
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = LocationId> + use<> {
        (0..narrow(self.len())).map(LocationId)
    }

    pub(crate) fn frame_count(&self) -> usize {
        self.frames.len()
    }

    pub(crate) fn add_mapping(&mut self, mapping: Mapping<'_>) -> MappingId {
        let Mapping { path, build_id, is_kernel, addresses } = mapping;
        let kind = if is_kernel { FrameKind::Kernel } else { FrameKind::implied_by(path) };
        let [path, build_id] = [path, build_id].map(|text| self.strings.add(text));
        let stored = StoredMapping { path, build_id, addresses, kind };
        MappingId(narrow(self.mappings.insert_full(stored).0))
    }

    pub(crate) fn mapping(&self, id: MappingId) -> Mapping<'_> {
        let StoredMapping { path, build_id, addresses, kind } = self.mappings[id.0 as usize];
        let [path, build_id] = [path, build_id].map(|id| self.strings.get(id));
        Mapping { path, build_id, is_kernel: kind == FrameKind::Kernel, addresses }
    }

    pub(crate) fn store(&mut self, source: &SourceLine<'_>) -> StoredLine {
        let [name, linkage_name, file] =
            [source.name, source.linkage_name, source.file].map(|text| self.strings.add(text));
        StoredLine { name, linkage_name, file, line: source.line, start_line: source.start_line }
    }

    /// A frame without an address: a label, or a remark such as `[hidden]`.
    pub(crate) fn add_marker(&mut self, kind: FrameKind, source: SourceLine<'_>) -> LocationId {
        let line = self.store(&source);
        self.add(kind, None, 0, &[line])
    }

    /// `lines` are innermost first. A native frame gets the kind that its binary or name implies.
    pub(crate) fn add(
        &mut self,
        kind: FrameKind,
        mapping: Option<MappingId>,
        address: u64,
        lines: &[StoredLine],
    ) -> LocationId {
        let kind = match (kind, mapping, lines) {
            (FrameKind::Native, Some(id), _) => self.mappings[id.0 as usize].kind,
            (FrameKind::Native, None, [only]) => FrameKind::implied_by(self.strings.get(only.name)),
            _ => kind,
        };
        // A runtime's addresses mean something only in one process, and would keep equal stacks apart.
        let (mapping, address) = if kind.is_runtime() { (None, 0) } else { (mapping, address) };
        let start = match (mapping, lines) {
            (Some(id), [only]) if only.file == StringId::EMPTY => {
                unnamed_start(self.strings.get(only.name), self.mapping(id))
            }
            _ => None,
        };
        let is_named = start.is_none() && lines.iter().any(|line| line.name != StringId::EMPTY);
        let (position, first) = (Position { kind, mapping, address, is_named }, self.frames.len());
        for &line in if is_named { lines } else { &[StoredLine::NONE] } {
            let frame =
                self.render(Position { address: start.unwrap_or(address), ..position }, line);
            self.frames.push(frame);
        }
        self.intern_last(position, first)
    }

    fn render(&mut self, position: Position, mut source: StoredLine) -> StoredFrame {
        if source.name == StringId::EMPTY {
            let name = address_name(position.mapping.map(|id| self.mapping(id)), position.address);
            source.name = self.strings.add(&name);
        }
        if !position.kind.is_runtime() || source.file == StringId::EMPTY {
            return StoredFrame { text: source.name, source };
        }
        // The first release put the file and the line into the name, but not into the linkage name.
        if position.kind == FrameKind::Python && source.linkage_name != StringId::EMPTY {
            source.name = source.linkage_name;
        }
        let [function, file] = [source.name, source.file].map(|id| self.strings.get(id));
        let text = runtime_name(function, file, source.line);
        StoredFrame { text: self.strings.add(&text), source }
    }

    /// Takes the frames as they are. There has to be at least one.
    pub(crate) fn add_rendered(
        &mut self,
        position: Position,
        frames: &[StoredFrame],
    ) -> LocationId {
        let first = self.frames.len();
        self.frames.extend_from_slice(frames);
        self.intern_last(position, first)
    }

    /// The location that these frames, innermost first, make up.
    pub(crate) fn add_frames(&mut self, frames: &[Frame<'_>]) -> LocationId {
        let Frame { kind, mapping, address, is_named, .. } = frames[0];
        let (mapping, first) = (mapping.map(|it| self.add_mapping(it)), self.frames.len());
        for &Frame { name, function, linkage_name, file, line, start_line, .. } in frames {
            let source = SourceLine { name: function, linkage_name, file, line, start_line };
            let frame = StoredFrame { text: self.strings.add(name), source: self.store(&source) };
            self.frames.push(frame);
        }
        self.intern_last(Position { kind, mapping, address, is_named }, first)
    }

    /// Changes how frames read, and nothing else. `name` is asked once for the frames that `identity` does not
    /// tell apart.
    pub(crate) fn rename<Identity: Hash + Eq>(
        &mut self,
        identity: impl Fn(Position, &StoredFrame) -> Identity,
        name: impl for<'a> Fn(&Frame<'a>) -> Cow<'a, str>,
    ) {
        let mut known = Map::default();
        for id in self.ids() {
            let (position, range) = self.entries[id.0 as usize].clone();
            for (depth, at) in (range.start as usize..range.end as usize).enumerate() {
                let frame = self.frames[at];
                self.frames[at].text =
                    *known.entry(identity(position, &frame)).or_insert_with(|| {
                        let text = name(&self.frame(id, depth)).into_owned();
                        self.strings.add(&text)
                    });
            }
        }
    }

    /// The location whose frames have just been appended from `first` on.
    fn intern_last(&mut self, position: Position, first: usize) -> LocationId {
        let (frames, next) = (&self.frames[first..], self.entries.len());
        let is_at = |at: usize| {
            let (other, range) = &self.entries[at];
            *other == position && self.frames[range.start as usize..range.end as usize] == *frames
        };
        if let Some(known) = self.index.find_or_add((position, frames), next, is_at) {
            self.frames.truncate(first);
            return LocationId(known);
        }
        self.entries.push((position, narrow(first)..narrow(self.frames.len())));
        LocationId(narrow(next))
    }

    pub(crate) fn position(&self, id: LocationId) -> Position {
        self.entries[id.0 as usize].0
    }

    /// Innermost first, and at least one.
    pub(crate) fn stored_frames(&self, id: LocationId) -> &[StoredFrame] {
        let range = &self.entries[id.0 as usize].1;
        &self.frames[range.start as usize..range.end as usize]
    }

    /// Innermost first, and at least one.
    pub(crate) fn frames(&self, id: LocationId) -> impl DoubleEndedIterator<Item = Frame<'_>> {
        (0..self.stored_frames(id).len()).map(move |depth| self.frame(id, depth))
    }

    /// Depth 0 is the innermost.
    pub(crate) fn frame(&self, id: LocationId, depth: usize) -> Frame<'_> {
        let (Position { kind, mapping, address, is_named }, frames) =
            (self.position(id), self.stored_frames(id));
        let StoredFrame { text, source } = frames[depth];
        Frame {
            name: self.strings.get(text),
            function: self.strings.get(source.name),
            linkage_name: self.strings.get(source.linkage_name),
            file: self.strings.get(source.file),
            line: source.line,
            start_line: source.start_line,
            kind,
            mapping: mapping.map(|id| self.mapping(id)),
            address,
            is_named,
            is_inlined: depth + 1 < frames.len(),
        }
    }
}

impl StoredLine {
    const NONE: Self = Self {
        name: StringId::EMPTY,
        linkage_name: StringId::EMPTY,
        file: StringId::EMPTY,
        line: 0,
        start_line: 0,
    };
}
