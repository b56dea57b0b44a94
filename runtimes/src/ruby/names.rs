//! Reads the strings that name a function, from among Ruby's objects.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::layout::{CLASS, IS_SINGLETON, METHOD, PATH, Settings};
use crate::{
    hash::mix,
    interpreter::{
        Sample,
        description::Description,
        memory::{element, fingerprint, word},
    },
};

/// In an object's flags.
const TYPE: u64 = 0x1f;
const CLASS_TYPE: u64 = 2;
const MODULE_TYPE: u64 = 3;
const STRING_TYPE: u64 = 5;
const ARRAY_TYPE: u64 = 7;
const STRING_IS_OUTSIDE: u64 = 1 << 13;
const ARRAY_IS_EMBEDDED: u64 = 1 << 13;

const IDS_IN_A_BLOCK: u64 = 512;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Names {
    pub settings: Settings,
    pub description: Description,
    /// The flags, class, length and text of the last string.
    string: [u64; 4],
}

impl Names {
    #[inline(never)]
    pub(super) fn fingerprint(&mut self, sample: &mut impl Sample, label: u64, path: u64) -> u64 {
        let (mut all, path) = (sample.process(), real_path(sample, path));
        for string in [label, path] {
            if self.read_string(sample, string).is_some() {
                all = mix(all, fingerprint(sample, self.string[3], self.string[2]));
            }
        }
        all
    }

    #[inline(never)]
    pub(super) fn add_string(
        &mut self,
        sample: &mut impl Sample,
        part: usize,
        string: u64,
    ) -> Option<()> {
        self.read_string(sample, string)?;
        self.description.add_text(sample, part, self.string[3], self.string[2])
    }

    #[inline]
    pub(super) fn add_path(&mut self, sample: &mut impl Sample, path: u64) -> Option<()> {
        let path = real_path(sample, path);
        self.add_string(sample, PATH, path)
    }

    /// A singleton class stands for the class or module that it is attached to.
    #[inline]
    pub(super) fn add_class(&mut self, sample: &mut impl Sample, mut class: u64) -> Option<()> {
        let offsets = self.settings.offsets;
        if word(sample, class, 0) & u64::from(offsets.singleton) != 0 {
            self.description.numbers[1] |= IS_SINGLETON;
            class = self.field_of_class(sample, class, offsets.class_attached);
        }
        matches!(word(sample, class, 0) & TYPE, CLASS_TYPE | MODULE_TYPE).then_some(())?;
        let path = self.field_of_class(sample, class, offsets.class_path);
        self.add_string(sample, CLASS, path)
    }

    /// Before 3.3, both fields are the first instance variable, unless another was set before the name.
    #[inline(never)]
    fn field_of_class(&self, sample: &mut impl Sample, class: u64, offset: u16) -> u64 {
        let path: &[u16] = match self.settings.offsets.version {
            // Through its extension, the table of variables, and that table's entries.
            31 => &[24, 8, 48, 16],
            32 => &[32, 0],
            _ => return word(sample, class, offset),
        };
        path.iter().fold(class, |structure, &offset| word(sample, structure, offset))
    }

    #[inline]
    pub(super) fn add_method(&mut self, sample: &mut impl Sample, id: u64) -> Option<()> {
        let serial = if id > self.settings.offsets.last_operator.into() { id >> 4 } else { id };
        let blocks = word(sample, self.settings.ids, 0);
        let block = array_element(sample, blocks, serial / IDS_IN_A_BLOCK);
        // Each id has a string and a symbol.
        let name = array_element(sample, block, serial % IDS_IN_A_BLOCK * 2);
        self.add_string(sample, METHOD, name)
    }

    #[inline(never)]
    fn read_string(&mut self, sample: &mut impl Sample, address: u64) -> Option<()> {
        sample.read(address, self.string.as_mut_bytes());
        let ([flags, _, length, text], offsets) = (&mut self.string, &self.settings.offsets);
        if *flags & STRING_IS_OUTSIDE == 0 {
            *text = address.wrapping_add(offsets.string_text.into());
            if offsets.version == 31 {
                *length = *flags >> 14 & 0x1f;
            }
        }
        (*flags & TYPE == STRING_TYPE).then_some(())
    }
}

/// A path is a string, or else an array of the path as given and the real one, which may be nil.
#[inline(never)]
fn real_path(sample: &mut impl Sample, path: u64) -> u64 {
    match array_element(sample, path, 1) {
        0 => path,
        1..=8 => array_element(sample, path, 0),
        real => real,
    }
}

/// 0 if it is no array.
#[inline(never)]
fn array_element(sample: &mut impl Sample, array: u64, index: u64) -> u64 {
    let flags = word(sample, array, 0);
    let is_embedded = flags & ARRAY_IS_EMBEDDED != 0;
    let elements = if is_embedded { array.wrapping_add(16) } else { word(sample, array, 32) };
    if flags & TYPE == ARRAY_TYPE { element(sample, elements, index) } else { 0 }
}
