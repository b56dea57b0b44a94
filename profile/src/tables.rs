//! The interned storage behind a profile.

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use crate::model::{AddressKind, Frame, Mapping, SourceLine};

pub(crate) type Set<T> = IndexSet<T, RandomState>;
pub(crate) type Map<K, V> = IndexMap<K, V, RandomState>;

/// A binary, in the builder that gave out the id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MappingId(pub(crate) u32);

/// An address and its names, in the builder that gave out the id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LocationId(pub(crate) u32);

/// A set of labels, in the builder that gave out the id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LabelsId(pub(crate) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StackId(u32);

/// A text, in the builder that gave out the id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StringId(pub(crate) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct StoredMapping {
    path: StringId,
    build_id: StringId,
    is_kernel: bool,
    addresses: AddressKind,
}

/// A [`SourceLine`] whose texts are in a builder already.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the fields are those of `SourceLine`")]
pub struct StoredLine {
    pub name: StringId,
    pub linkage_name: StringId,
    pub file: StringId,
    pub line: u32,
    pub start_line: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StoredLocation {
    pub(crate) mapping: Option<MappingId>,
    pub(crate) address: u64,
    is_named: bool,
    /// Innermost first. Without a name, the one line holds `binary+0xADDRESS`.
    pub(crate) lines: Box<[StoredLine]>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Weight {
    pub(crate) count: u64,
    pub(crate) value: u64,
}

/// Entries that no sample refers to are harmless: no file format writes them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tables {
    pub(crate) strings: Set<Box<str>>,
    /// The id of the empty string, which spares looking at a string to tell.
    empty: Option<StringId>,
    mappings: Set<StoredMapping>,
    pub(crate) locations: Set<StoredLocation>,
    label_sets: Set<Box<[(StringId, StringId)]>>,
    pub(crate) stacks: Set<Box<[LocationId]>>,
    /// The lengths of `stacks`, added up.
    stack_frames: usize,
    pub(crate) samples: Map<(LabelsId, StackId), Weight>,
}

pub(crate) fn narrow(index: usize) -> u32 {
    u32::try_from(index).expect("memory runs out before a table has 2^32 entries")
}

/// What stands for a frame without a name.
pub(crate) fn address_name(mapping: Option<Mapping<'_>>, address: u64) -> String {
    match mapping {
        Some(mapping) if !mapping.path.is_empty() => {
            format!("{}+{address:#x}", mapping.file_name())
        }
        _ if address == 0 => "[unknown]".to_owned(),
        _ => format!("[unknown]+{address:#x}"),
    }
}

impl Weight {
    /// The value as a number of `unit`s, to which anything at all adds one. Without a unit, the count.
    pub(crate) fn counted_in(self, unit: u64) -> u64 {
        let rounded = self.value.saturating_add(unit / 2).checked_div(unit);
        rounded.map_or(self.count, |units| units.max(self.value.min(1)))
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.value = self.value.saturating_add(other.value);
    }
}

impl Tables {
    /// Each figure covers an entry of the usual size, its place in a hash table, and its encoding.
    pub(crate) fn bytes(&self) -> usize {
        250 * self.strings.len()
            + 300 * self.locations.len()
            + 300 * self.label_sets.len()
            + 64 * self.stacks.len()
            + 4 * self.stack_frames
            + 100 * self.samples.len()
    }

    pub(crate) fn add_string(&mut self, text: &str) -> StringId {
        let known = self.strings.get_index_of(text);
        let id = StringId(narrow(known.unwrap_or_else(|| self.strings.insert_full(text.into()).0)));
        if text.is_empty() {
            self.empty = Some(id);
        }
        id
    }

    pub(crate) fn string(&self, id: StringId) -> &str {
        &self.strings[id.0 as usize]
    }

    pub(crate) fn add_mapping(&mut self, mapping: Mapping<'_>) -> MappingId {
        let stored = StoredMapping {
            path: self.add_string(mapping.path),
            build_id: self.add_string(mapping.build_id),
            is_kernel: mapping.is_kernel,
            addresses: mapping.addresses,
        };
        MappingId(narrow(self.mappings.insert_full(stored).0))
    }

    pub(crate) fn mapping(&self, id: MappingId) -> Mapping<'_> {
        let StoredMapping { path, build_id, is_kernel, addresses } = self.mappings[id.0 as usize];
        Mapping { path: self.string(path), build_id: self.string(build_id), is_kernel, addresses }
    }

    fn add_line(&mut self, line: SourceLine<'_>) -> StoredLine {
        StoredLine {
            name: self.add_string(line.name),
            linkage_name: self.add_string(line.linkage_name),
            file: self.add_string(line.file),
            line: line.line,
            start_line: line.start_line,
        }
    }

    pub(crate) fn add_location(
        &mut self,
        mapping: Option<MappingId>,
        address: u64,
        lines: &[SourceLine<'_>],
    ) -> LocationId {
        let is_named = lines.iter().any(|line| !line.name.is_empty());
        let needs_stand_in = !is_named || lines.iter().any(|line| line.name.is_empty());
        let stand_in = if needs_stand_in {
            address_name(mapping.map(|id| self.mapping(id)), address)
        } else {
            String::new()
        };
        let nameless = [SourceLine::default()];
        let lines = if is_named { lines } else { &nameless };
        let with_name = |line: &SourceLine<'_>| {
            self.add_line(SourceLine {
                name: if line.name.is_empty() { &stand_in } else { line.name },
                ..*line
            })
        };
        let stored = StoredLocation {
            mapping,
            address,
            is_named,
            lines: lines.iter().map(with_name).collect(),
        };
        LocationId(narrow(self.locations.insert_full(stored).0))
    }

    pub(crate) fn add_stored_location(
        &mut self,
        mapping: Option<MappingId>,
        address: u64,
        lines: Box<[StoredLine]>,
    ) -> Option<LocationId> {
        let is_named = !lines.is_empty() && lines.iter().all(|it| Some(it.name) != self.empty);
        let stored = StoredLocation { mapping, address, is_named, lines };
        is_named.then(|| LocationId(narrow(self.locations.insert_full(stored).0)))
    }

    pub(crate) fn location(&self, id: LocationId) -> &StoredLocation {
        &self.locations[id.0 as usize]
    }

    /// Innermost first.
    pub(crate) fn frames(&self, id: LocationId) -> impl DoubleEndedIterator<Item = Frame<'_>> {
        let location = self.location(id);
        let mapping = location.mapping.map(|id| self.mapping(id));
        location.lines.iter().enumerate().map(move |(depth, line)| Frame {
            name: self.string(line.name),
            linkage_name: self.string(line.linkage_name),
            file: self.string(line.file),
            line: line.line,
            start_line: line.start_line,
            mapping,
            address: location.address,
            is_named: location.is_named,
            is_inlined: depth + 1 < location.lines.len(),
        })
    }

    /// Order does not matter, and an empty value is the same as none.
    pub(crate) fn add_labels(&mut self, labels: &[(&str, &str)]) -> LabelsId {
        let mut labels: Vec<_> = labels.iter().filter(|(_, value)| !value.is_empty()).collect();
        labels.sort_unstable();
        labels.dedup();
        let stored = labels
            .iter()
            .map(|(key, value)| (self.add_string(key), self.add_string(value)))
            .collect();
        LabelsId(narrow(self.label_sets.insert_full(stored).0))
    }

    pub(crate) fn labels(&self, id: LabelsId) -> impl Iterator<Item = (&str, &str)> {
        self.label_sets[id.0 as usize]
            .iter()
            .map(|&(key, value)| (self.string(key), self.string(value)))
    }

    /// Leaf first.
    pub(crate) fn stack(&self, id: StackId) -> &[LocationId] {
        &self.stacks[id.0 as usize]
    }

    pub(crate) fn add_sample(
        &mut self,
        labels: LabelsId,
        leaf_first: &[LocationId],
        weight: Weight,
    ) {
        if weight.count == 0 && weight.value == 0 {
            return;
        }
        let stack = self.stacks.get_index_of(leaf_first).unwrap_or_else(|| {
            self.stack_frames += leaf_first.len();
            self.stacks.insert_full(leaf_first.into()).0
        });
        self.samples.entry((labels, StackId(narrow(stack)))).or_default().add(weight);
    }
}
