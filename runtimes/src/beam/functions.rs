//! Finds the function and the line of an address, in the emulator's own tables.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::layout::{FILE, FUNCTION, MODULE, Settings};
use crate::{
    hash::mix,
    interpreter::{
        Sample,
        description::{Description, id_of},
        memory::{element, search, word},
    },
};

const HEADER_LINES: u16 = 72;
/// From what the table of functions points at, to its module, name and arity.
const FUNCTION_NAMES: u64 = 16;
const ATOM_SEGMENTS: u16 = 120;
const MOST_PATH_CHARACTERS: usize = 255;
const CACHED: usize = 512;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Functions {
    pub settings: Settings,
    /// The start of the list of modules, and its length.
    modules: [u64; 2],
    /// A module, a name and an arity.
    names: [u64; 3],
    /// A line table's files, the size of a location, and its locations.
    lines: [u64; 3],
    /// A cell of a list.
    cell: [u64; 2],
    description: Description,
    /// By address, since a lookup takes three binary searches.
    cache: [Entry; CACHED],
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    key: u64,
    /// The address of the function's names, which show whether other code has taken its place.
    names: u64,
    id: u64,
    /// The number of a file, and below it 24 bits of line.
    location: u64,
}

impl Functions {
    #[inline]
    pub(super) fn begin(&mut self, settings: &Settings, sample: &mut impl Sample) {
        self.settings = *settings;
        let index = word(sample, settings.active_index, 0) & 3;
        sample.read(settings.module_lists.wrapping_add(32 * index), self.modules.as_mut_bytes());
    }

    /// Code that all modules share is no function's.
    #[inline(never)]
    pub(super) fn push(&mut self, sample: &mut impl Sample, address: u64) -> Option<()> {
        let key =
            [self.modules[0], self.modules[1], address].into_iter().fold(sample.process(), mix);
        let slot = (key >> 48) as usize % CACHED;
        let is_cached = self.cache[slot].key == key && {
            let Entry { names, id, location, .. } = self.cache[slot];
            self.id(sample, names, location) == id && !sample.needs_description(id)
        };
        if !is_cached {
            self.look_up(sample, address, slot)?;
            self.cache[slot].key = key;
        }
        sample.push(self.cache[slot].id, self.cache[slot].location & 0xff_ffff);
        Some(())
    }

    #[inline(never)]
    fn id(&mut self, sample: &mut impl Sample, names: u64, location: u64) -> u64 {
        sample.read(names, self.names.as_mut_bytes());
        let [module, name, arity] = self.names;
        id_of([sample.process(), module, name, arity, location >> 24])
    }

    #[inline(never)]
    fn look_up(&mut self, sample: &mut impl Sample, address: u64, slot: usize) -> Option<()> {
        let [modules, count] = self.modules;
        let module = search::<16, { u64::MAX }>(sample, modules, count, address);
        sample.read(modules.wrapping_add(module << 4), self.cell.as_mut_bytes());
        let [header, end] = self.cell;
        (header..end).contains(&address).then_some(())?;
        let (table, count) =
            (header.wrapping_add(self.settings.header_functions), word(sample, header, 0));
        let index = search::<8, { u64::MAX }>(sample, table, count, address);
        let function = element(sample, table, index);
        (function..element(sample, table, index.wrapping_add(1)))
            .contains(&address)
            .then_some(())?;
        let lines = word(sample, header, HEADER_LINES);
        let location = self.location(sample, lines, index, address);
        let names = function.wrapping_add(FUNCTION_NAMES);
        let id = self.id(sample, names, location);
        self.cache[slot % CACHED] = Entry { key: 0, names, id, location };
        if sample.needs_description(id) {
            self.describe(sample, id, location >> 24);
        }
        Some(())
    }

    /// After its head, the table points to each function's part of one sorted list of addresses.
    #[inline(never)]
    fn location(
        &mut self,
        sample: &mut impl Sample,
        table: u64,
        function: u64,
        address: u64,
    ) -> u64 {
        sample.read(table, self.lines.as_mut_bytes());
        let parts = table.wrapping_add(24);
        sample.read(parts.wrapping_add(function << 3), self.cell.as_mut_bytes());
        let ([start, end], [_, size, locations]) = (self.cell, self.lines);
        if start >= end {
            return 0;
        }
        let found = search::<8, { u64::MAX }>(sample, start, (end - start) >> 3, address);
        let index = (start.wrapping_sub(word(sample, parts, 0)) >> 3).wrapping_add(found);
        let (shift, mask) = if size & 0xff == 2 { (1, 0xffff) } else { (2, 0xffff_ffff) };
        word(sample, locations.wrapping_add(index << shift), 0) & mask
    }

    #[inline(never)]
    fn describe(&mut self, sample: &mut impl Sample, id: u64, file: u64) -> Option<()> {
        self.description.begin(id, [self.names[2] & 0xff, 0]);
        self.add_atom(sample, MODULE, self.names[0])?;
        self.add_atom(sample, FUNCTION, self.names[1])?;
        // A path is a list of small integers.
        self.cell[1] = element(sample, self.lines[0], file);
        for _ in 0..core::hint::black_box(MOST_PATH_CHARACTERS) {
            let list = self.cell[1];
            if list & 3 != 1 || !sample.read(list & !7, self.cell.as_mut_bytes()) {
                break;
            }
            self.description.add_byte(sample, FILE, (self.cell[0] >> 4 & 0xff) as u8);
            self.description.add_byte(sample, FILE, (self.cell[0] >> 12 & 0xff) as u8);
        }
        self.description.send(sample);
        Some(())
    }

    #[inline(never)]
    fn add_atom(&mut self, sample: &mut impl Sample, part: usize, atom: u64) -> Option<()> {
        (atom & 0x3f == 0xb).then_some(())?;
        let segments = word(sample, self.settings.atoms, ATOM_SEGMENTS);
        let segment = element(sample, segments, atom >> 16);
        let entry = element(sample, segment, atom >> 6 & 0x3ff);
        let (length, name) = (word(sample, entry, 24) & 0xffff, word(sample, entry, 32));
        // From 28 on, the name is a binary.
        let text = if self.settings.release < 28 { name } else { (name & !7).wrapping_add(16) };
        self.description.add_text(sample, part, text, length)
    }
}
