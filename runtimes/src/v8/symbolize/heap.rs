//! Reads objects from V8's heap, in which any word may be stale.

use super::Build;
use crate::{
    memory::Memory,
    v8::layout::{field, is_pointer},
};

const MAP_TYPE: u64 = 12;
const ARRAY_LENGTH: u64 = 8;
const ARRAY_START: u64 = 16;
const MAX_ARRAY_BYTES: u64 = 4 << 20;
const MAX_NAME_LENGTH: usize = 1024;

/// Smaller types are strings, and their bits say how the characters are stored.
const FIRST_OTHER_TYPE: u64 = 128;
const REPRESENTATION_BITS: u64 = 7;
const SEQUENTIAL: u64 = 0;
const CONCATENATED: u64 = 1;
const EXTERNAL: u64 = 2;
const SLICED: u64 = 3;
const FORWARDED: u64 = 5;
const ONE_BYTE: u64 = 8;
/// An external string that only its embedder can read.
const UNCACHED: u64 = 16;
const STRING_LENGTH: u64 = 12;
const STRING_FIRST: u64 = 16;
const STRING_SECOND: u64 = 24;
const MAX_STRING_PARTS: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Heap<'a> {
    pub memory: &'a dyn Memory,
    pub build: &'a Build,
}

impl Heap<'_> {
    pub(super) fn number(self, object: u64, offset: u64, bytes: usize) -> Option<u64> {
        self.memory.number(field(object, offset), bytes)
    }

    pub(super) fn word(self, object: u64, offset: u64) -> Option<u64> {
        self.number(object, offset, 8)
    }

    /// Strong or weak.
    pub(super) fn pointer(self, object: u64, offset: u64) -> Option<u64> {
        Some(self.word(object, offset)? & !2).filter(|&word| is_pointer(word))
    }

    /// `None` for a pointer, and for a negative number.
    pub(super) fn integer(self, object: u64, offset: u64) -> Option<u64> {
        let word = self.word(object, offset)?;
        (word & 0x8000_0000_ffff_ffff == 0).then_some(word >> 32)
    }

    pub(super) fn type_of(self, object: u64) -> Option<u64> {
        is_pointer(object).then_some(())?;
        self.number(self.pointer(object, 0)?, MAP_TYPE, 2)
    }

    pub(super) fn is(self, object: u64, expected: u64) -> bool {
        self.type_of(object) == Some(expected)
    }

    /// `None` for an object that is being moved, whose old copy has no type.
    pub(super) fn is_string(self, word: u64) -> Option<bool> {
        Some(is_pointer(word) && self.type_of(word)? < FIRST_OTHER_TYPE)
    }

    /// The offset of an element in an array of words.
    pub(super) fn element(self, array: u64, index: u64) -> Option<u64> {
        (index < self.integer(array, ARRAY_LENGTH)?).then(|| ARRAY_START + 8 * index)
    }

    pub(super) fn byte_array(self, array: u64) -> Option<Vec<u8>> {
        self.bytes_from(array, ARRAY_START)
    }

    /// Of an array of bytes whose header ends at `start`.
    pub(super) fn bytes_from(self, array: u64, start: u64) -> Option<Vec<u8>> {
        let length = self.integer(array, ARRAY_LENGTH).filter(|&it| it <= MAX_ARRAY_BYTES)?;
        self.memory.bytes(field(array, start), length.try_into().ok()?)
    }

    pub(super) fn string_length(self, string: u64) -> Option<usize> {
        self.is_string(string)?.then_some(())?;
        self.number(string, STRING_LENGTH, 4)?.try_into().ok()
    }

    /// Empty if the field holds no string. A long one is cut.
    pub(super) fn name(self, object: u64, offset: u64) -> Option<String> {
        let word = self.word(object, offset)?;
        let text =
            if self.is_string(word)? { self.text(word, MAX_NAME_LENGTH)? } else { Vec::new() };
        Some(String::from_utf16_lossy(&text))
    }

    /// Up to `limit` code units of UTF-16.
    pub(super) fn text(self, string: u64, limit: usize) -> Option<Vec<u16>> {
        let (mut text, mut parts) =
            (Vec::new(), vec![(string, 0..self.string_length(string)?.min(limit))]);
        for _ in 0..MAX_STRING_PARTS {
            let Some((part, range)) = parts.pop() else { return Some(text) };
            if range.is_empty() {
                continue;
            }
            (range.end <= self.string_length(part)?).then_some(())?;
            let kind = self.type_of(part)?;
            let first = || self.pointer(part, STRING_FIRST);
            let characters = match kind & REPRESENTATION_BITS {
                SEQUENTIAL => field(part, STRING_FIRST),
                EXTERNAL if kind & UNCACHED == 0 => self.word(part, STRING_SECOND)?,
                CONCATENATED => {
                    let middle = self.string_length(first()?)?;
                    let rest = range.start.saturating_sub(middle)..range.end.saturating_sub(middle);
                    parts.push((self.pointer(part, STRING_SECOND)?, rest));
                    parts.push((first()?, range.start.min(middle)..range.end.min(middle)));
                    continue;
                }
                SLICED => {
                    let offset = usize::try_from(self.integer(part, STRING_SECOND)?).ok()?;
                    parts.push((first()?, offset + range.start..offset + range.end));
                    continue;
                }
                FORWARDED => {
                    parts.push((first()?, range));
                    continue;
                }
                _ => return None,
            };
            let width = if kind & ONE_BYTE == 0 { 2 } else { 1 };
            let start = characters.checked_add((width * range.start) as u64)?;
            let bytes = self.memory.bytes(start, width * range.len())?;
            if width == 1 {
                text.extend(bytes.into_iter().map(u16::from));
            } else {
                text.extend(bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes));
            }
        }
        None
    }
}
