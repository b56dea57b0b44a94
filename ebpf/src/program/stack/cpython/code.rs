//! Tells code objects apart, and describes each to the daemon while it still exists.

use core::{
    hint::black_box,
    mem::{offset_of, size_of},
};

use aya_ebpf::{macros::map, maps::Array};
use profd_ebpf::{
    cpython::{Description, Offsets, TextShape, UNREADABLE},
    interpreter::{InterpreterStackHeader, METADATA, METADATA_AGE_BITS, MetadataHeader},
};

use super::memory::{Fields, copy, word};
use crate::{
    hash::mix,
    maps::settings,
    ring::{self, ring_fill},
};

#[map]
static PYTHON_CODE: Array<u64> = Array::with_max_entries(DESCRIBED_SLOTS, 0);

const DESCRIBED_SLOTS: u32 = 32_768;
/// The most that is sent of a name, and of a line table. Each is a power of two, for masking.
const TEXT_BYTES: usize = 1024;
const TABLE_BYTES: usize = 16 << 10;
/// A string that has not been hashed is told by this much of its end.
const TAIL_WORDS: usize = 8;
/// A line table is told by its length and this much of its start.
const TABLE_WORDS: usize = 4;

#[repr(C)]
pub(super) struct State {
    /// The code object that was read last, which a recursion meets again.
    address: u64,
    fields: Fields,
    name: Text,
    file: Text,
    /// Its length, its hash and its start.
    table: [u64; 2 + TABLE_WORDS],
    metadata: CodeMetadata,
}

/// A string object.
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
}

#[repr(C)]
struct CodeMetadata {
    header: MetadataHeader,
    description: Description,
    bytes: [u8; 4 * TEXT_BYTES + TABLE_BYTES],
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
        self.metadata.description.id
    }

    #[inline(never)]
    pub(super) fn identify(
        &mut self,
        code: u64,
        offsets: &Offsets,
        interpreted: &InterpreterStackHeader,
    ) -> Option<()> {
        if self.address == code {
            return Some(());
        }
        // In every version the table comes after the other fields.
        self.fields.read(code, offsets.code_line_table)?;
        self.address = code;
        self.name.read(self.fields.at(offsets.code_name), offsets);
        self.file.read(self.fields.at(offsets.code_file), offsets);
        let description = &mut self.metadata.description;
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
            self.read_table(table, offsets),
        ];
        self.metadata.description.id =
            parts.into_iter().fold(mix(mix(interpreted.fork_group, code), table), mix) | 1 << 63;
        self.describe_if_new(table, offsets, interpreted);
        Some(())
    }

    /// Gives its fingerprint.
    #[inline(never)]
    fn read_table(&mut self, table: u64, offsets: &Offsets) -> u64 {
        let head = table.wrapping_add(offsets.bytes_length.into());
        // SAFETY: it is given its own size. A read that fails leaves zeros.
        unsafe { copy(head, self.table.as_mut_ptr().cast(), size_of_val(&self.table)) };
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
        table: u64,
        offsets: &Offsets,
        interpreted: &InterpreterStackHeader,
    ) -> Option<()> {
        let slot = PYTHON_CODE.get_ptr_mut((self.id() >> 32) as u32 % DESCRIBED_SLOTS)?;
        let mark = self.id() ^ interpreted.time >> METADATA_AGE_BITS;
        // SAFETY: the slot is a map value, and aligned.
        if unsafe { slot.read_volatile() } == mark
            || ring_fill() > (settings().ring_bytes / 2).into()
        {
            return None;
        }
        let CodeMetadata { header, description, bytes } = &mut self.metadata;
        *header = MetadataHeader {
            kind: METADATA,
            unwinder: interpreted.unwinder,
            fork_group: interpreted.fork_group,
        };
        (description.name, description.file) = (self.name.shape, self.file.shape);
        description.minor = offsets.minor.into();
        let [name, file] = [self.name.shape, self.file.shape]
            .map(|shape| usize::from(black_box(shape.bytes)) % (2 * TEXT_BYTES));
        let length = word(table, offsets.bytes_length).min(TABLE_BYTES as u64 - 1);
        let length = usize::try_from(black_box(length)).ok()? % TABLE_BYTES;
        let (table, bytes) = (table.wrapping_add(offsets.bytes_data.into()), bytes.as_mut_ptr());
        // SAFETY: `bytes` has room for the longest of all three. A table that cannot be read leaves
        // zeros, which say of no instruction where it is.
        unsafe {
            copy(self.name.data, bytes, name)?;
            copy(self.file.data, bytes.add(name), file)?;
            let length = copy(table, bytes.add(name + file), length).map_or(0, |()| length);
            let length = offset_of!(CodeMetadata, bytes) + name + file + length;
            ring::submit(
                core::slice::from_raw_parts((&raw const self.metadata).cast(), length),
                false,
            )?;
            slot.write_volatile(mark);
        }
        Some(())
    }
}

impl Text {
    #[inline(never)]
    fn read(&mut self, address: u64, offsets: &Offsets) {
        if self.address == address {
            return;
        }
        (self.address, self.fingerprint, self.shape) =
            (address, 0, TextShape { bytes: 0, width: 0 });
        let head = address.wrapping_add(offsets.string_length.into());
        // SAFETY: it is given its own size. A read that fails leaves zeros.
        unsafe { copy(head, self.head.as_mut_ptr().cast(), size_of::<[u64; 3]>()) };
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
            // SAFETY: the tail has room.
            unsafe { copy(end.wrapping_sub(bytes as u64), self.tail.as_mut_ptr().cast(), bytes) };
            self.fingerprint = self.tail.iter().copied().fold(length, mix);
        }
    }
}
