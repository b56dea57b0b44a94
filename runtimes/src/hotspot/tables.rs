//! The tables of fields and types that HotSpot exports for debuggers.

use std::collections::HashMap;

use super::layout::{Field, MAX_HEADER_BYTES};
use crate::memory::Memory;

/// No table has this many entries.
const MAX_ENTRIES: u64 = 1 << 13;

/// The name of what the tables lack, or what could not be read.
#[derive(Debug)]
pub(super) struct Missing(pub String);

pub(super) type Result<T> = std::result::Result<T, Missing>;

#[derive(Clone, Copy)]
struct Member {
    /// Its offset or, if it is static, its address.
    place: u64,
    bytes: u64,
}

pub(super) struct Tables<'a> {
    pub memory: &'a dyn Memory,
    /// By names such as `CodeBlob::_size`.
    members: HashMap<String, Member>,
    sizes: HashMap<String, u64>,
}

/// The entries of an array that begin with a pointer to a name, up to a null pointer.
fn entries(memory: &dyn Memory, first: u64, stride: u64) -> impl Iterator<Item = (String, u64)> {
    (0..MAX_ENTRIES).map_while(move |number| {
        let entry = first.wrapping_add(number.wrapping_mul(stride));
        let name = memory.word(entry, 0).filter(|&name| name != 0)?;
        Some((memory.c_string(name).unwrap_or_default(), entry))
    })
}

impl<'a> Tables<'a> {
    /// `fields` and `types` are the addresses of the pointers to the two tables.
    pub(super) fn read(memory: &'a dyn Memory, fields: u64, types: u64) -> Option<Self> {
        // A type is its name, its base's, three booleans and its size.
        let sizes: HashMap<_, _> = entries(memory, memory.word(types, 0)?, 40)
            .filter_map(|(name, entry)| Some((name, memory.word(entry, 32)?)))
            .collect();
        // A field is its owner's name, its own, its type's, whether it is static, an offset and an address.
        let member = |(owner, entry): (String, u64)| {
            let text = |offset| memory.c_string(memory.word(entry, offset)?);
            let is_static = memory.number(entry.wrapping_add(24), 4)? != 0;
            let place = memory.word(entry, if is_static { 40 } else { 32 })?;
            let declared = text(16).unwrap_or_default();
            let bytes = sizes.get(declared.trim_start_matches("volatile ")).copied().unwrap_or(8);
            Some((format!("{owner}::{}", text(8)?), Member { place, bytes }))
        };
        let members = entries(memory, memory.word(fields, 0)?, 48).filter_map(member).collect();
        Some(Self { memory, members, sizes })
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.members.contains_key(name)
    }

    /// Of several names that are separated by `|`, the first that this version has is taken.
    fn member(&self, names: &str) -> Result<Member> {
        let found = names.split('|').find_map(|name| self.members.get(name));
        found.copied().ok_or_else(|| Missing(names.into()))
    }

    pub(super) fn offset(&self, names: &str) -> Result<u16> {
        self.member(names)?.place.try_into().map_err(|_| Missing(names.into()))
    }

    /// Of a type whose start is copied into a header.
    pub(super) fn size(&self, name: &str) -> Result<u16> {
        let size = self.sizes.get(name).and_then(|&size| u16::try_from(size).ok());
        size.filter(|&it| usize::from(it) < MAX_HEADER_BYTES).ok_or_else(|| Missing(name.into()))
    }

    /// Of a structure that lies `base` bytes into a header.
    pub(super) fn field(&self, base: u16, names: &str) -> Result<Field> {
        let spare_bits = match self.member(names)?.bytes {
            1 => 56,
            2 => 48,
            4 => 32,
            _ => 0,
        };
        Ok(Field { offset: self.offset(names)?.saturating_add(base), spare_bits })
    }

    /// The value of a field of the object at `object`. For a static field, that is 0.
    pub(super) fn value(&self, object: u64, names: &str) -> Result<u64> {
        let Member { place, bytes } = self.member(names)?;
        let bytes = bytes.try_into().unwrap_or(usize::MAX);
        self.memory.number(object.wrapping_add(place), bytes).ok_or_else(|| Missing(names.into()))
    }

    /// Whether a boolean option is on.
    pub(super) fn flag(&self, name: &str) -> Option<bool> {
        let owner = if self.has("JVMFlag::flags") { "JVMFlag" } else { "Flag" };
        let offset = |field| self.offset(&format!("{owner}::{field}")).ok().map(u64::from);
        let (first, name_offset) =
            (self.value(0, &format!("{owner}::flags")).ok()?, offset("_name")?);
        let (_, entry) =
            entries(self.memory, first.wrapping_add(name_offset), *self.sizes.get(owner)?)
                .find(|entry| entry.0 == name)?;
        let value = self.memory.word(entry.wrapping_sub(name_offset), offset("_addr")?)?;
        Some(self.memory.number(value, 1)? != 0)
    }
}
