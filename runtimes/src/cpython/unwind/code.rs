//! Tells code objects apart, and describes each to the daemon while it still exists.

use core::hint::black_box;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{
    cpython::layout::{Description, Offsets, TextShape},
    hash::mix,
    interpreter::{
        Sample, UNREADABLE,
        memory::{Fields, word},
    },
};

/// The most that is sent of a name, and of a line table. Each is a power of two, for masking.
const TEXT_BYTES: usize = 1024;
const TABLE_BYTES: usize = 16 << 10;
/// A string that has not been hashed is told by this much of its end.
const TAIL_WORDS: usize = 8;
/// A line table is told by its length and this much of its start.
const TABLE_WORDS: usize = 4;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct State {
    /// The code object that was read last, which a recursion meets again.
    address: u64,
    fields: Fields,
    name: Text,
    file: Text,
    /// Its length, its hash and its start.
    table: [u64; 2 + TABLE_WORDS],
    description: Description,
}

/// A string object.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Text {
    address: u64,
    /// Its length, hash and state.
    head: [u64; 3],
    tail: [u64; TAIL_WORDS],
    data: u64,
    fingerprint: u64,
    /// Its width is 0 if it cannot be read.
    shape: TextShape,
    padding: u32,
}

impl State {
    /// What an earlier sample read may have been freed since.
    #[inline]
    pub(super) fn begin(&mut self) {
        (self.address, self.name.address, self.file.address) = (u64::MAX, u64::MAX, u64::MAX);
    }

    /// Of the object that [`Self::identify`] was last given.
    #[inline]
    pub(super) fn id(&self) -> u64 {
        self.description.id
    }

    #[inline(never)]
    pub(super) fn identify(
        &mut self,
        sample: &mut impl Sample,
        code: u64,
        offsets: &Offsets,
    ) -> Option<()> {
        if self.address == code {
            return Some(());
        }
        // In every version the table comes after the other fields.
        self.fields.read(sample, code, offsets.code_line_table)?;
        self.address = code;
        self.name.read(sample, self.fields.at(offsets.code_name), offsets);
        self.file.read(sample, self.fields.at(offsets.code_file), offsets);
        let description = &mut self.description;
        if self.name.shape.width == 0 {
            description.id = UNREADABLE;
            return Some(());
        }
        description.first_line = (self.fields.at(offsets.code_first_line) & 0xffff_ffff) as u32;
        let table = self.fields.at(offsets.code_line_table);
        // The allocator gives a new object's strings the old one's addresses too.
        let first_line = description.first_line.into();
        let parts = [
            self.name.fingerprint,
            self.file.fingerprint,
            first_line,
            self.read_table(sample, table, offsets),
        ];
        self.description.id =
            parts.into_iter().fold(mix(mix(sample.fork_group(), code), table), mix) | 1 << 63;
        self.describe_if_new(sample, table, offsets);
        Some(())
    }

    /// Gives its fingerprint.
    #[inline(never)]
    fn read_table(&mut self, sample: &mut impl Sample, table: u64, offsets: &Offsets) -> u64 {
        let head = table.wrapping_add(offsets.bytes_length.into());
        sample.read(head, self.table.as_mut_bytes());
        let [length, _, start @ ..] = &self.table;
        let (mut fingerprint, mut bytes) = (*length, *length);
        for word in start {
            // What follows a short table is another object's.
            let mask = if bytes < 8 { (1 << (8 * bytes)) - 1 } else { u64::MAX };
            (fingerprint, bytes) = (mix(fingerprint, word & mask), bytes.saturating_sub(8));
        }
        fingerprint
    }

    #[inline]
    fn describe_if_new(
        &mut self,
        sample: &mut impl Sample,
        table: u64,
        offsets: &Offsets,
    ) -> Option<()> {
        const HEAD: usize = size_of::<Description>();
        sample.needs_description(self.id()).then_some(())?;
        let description = &mut self.description;
        (description.name, description.file) = (self.name.shape, self.file.shape);
        description.minor = offsets.minor.into();
        sample.description()[..HEAD].copy_from_slice(description.as_bytes());
        let [name, file] = [self.name.shape, self.file.shape]
            .map(|shape| usize::from(black_box(shape.bytes)) % (2 * TEXT_BYTES));
        let length = word(sample, table, offsets.bytes_length).min(TABLE_BYTES as u64 - 1);
        let length = usize::try_from(black_box(length)).ok()? % TABLE_BYTES;
        let (table, texts_end) =
            (table.wrapping_add(offsets.bytes_data.into()), HEAD + name + file);
        sample.read_description(self.name.data, HEAD, name)?;
        sample.read_description(self.file.data, HEAD + name, file)?;
        let length = sample.read_description(table, texts_end, length).map_or(0, |()| length);
        sample.send_description(self.id(), texts_end + length);
        Some(())
    }
}

impl Text {
    #[inline(never)]
    fn read(&mut self, sample: &mut impl Sample, address: u64, offsets: &Offsets) {
        if self.address == address {
            return;
        }
        (self.address, self.fingerprint, self.shape) =
            (address, 0, TextShape { bytes: 0, width: 0 });
        let head = address.wrapping_add(offsets.string_length.into());
        sample.read(head, self.head.as_mut_bytes());
        let [length, hash, state] = self.head;
        let flags = state >> (offsets.string_kind % 32);
        let (width, is_compact, is_ascii) = (flags & 7, flags & 8 != 0, flags & 16 != 0);
        if !is_compact {
            return;
        }
        let text = if is_ascii { offsets.string_ascii_text } else { offsets.string_other_text };
        // A long path keeps its end, which is the file's name.
        let all = length.wrapping_mul(width);
        let bytes = all.min(TEXT_BYTES as u64);
        let end = address.wrapping_add(text.into()).wrapping_add(all);
        self.data = end.wrapping_sub(bytes);
        self.shape = TextShape { bytes: (bytes & 0xffff) as u16, width: (width & 7) as u16 };
        self.fingerprint = mix(length, hash);
        if hash == u64::MAX {
            self.tail = [0; TAIL_WORDS];
            #[allow(clippy::cast_possible_truncation, reason = "it is one byte")]
            let bytes =
                black_box(bytes.min(8 * TAIL_WORDS as u64 - 1) & 0xff) as usize % (8 * TAIL_WORDS);
            sample.read(end.wrapping_sub(bytes as u64), &mut self.tail.as_mut_bytes()[..bytes]);
            self.fingerprint = self.tail.iter().copied().fold(length, mix);
        }
    }
}
