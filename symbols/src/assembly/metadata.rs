//! The tables and heaps of an assembly or a portable PDB (ECMA-335, II.22 and II.24).

use super::number;

pub(super) const TYPES: usize = 0x02;
pub(super) const METHODS: usize = 0x06;
pub(super) const NESTED_TYPES: usize = 0x29;
pub(super) const DOCUMENTS: usize = 0x30;
pub(super) const METHOD_LINES: usize = 0x31;

/// A column's width depends on the size of what it refers to.
#[derive(Clone, Copy)]
enum Column {
    Bytes(usize),
    /// By the heap's bit in the flags that say which are large.
    Heap(u8),
    /// A row of one of these tables, with as many low bits as it takes to say which.
    Row(&'static [u8]),
}

const SHORT: Column = Column::Bytes(2);
const LONG: Column = Column::Bytes(4);
const TEXT: Column = Column::Heap(1);
const GUID: Column = Column::Heap(2);
const BLOB: Column = Column::Heap(4);
const FIELD: Column = Column::Row(&[0x04]);
const METHOD: Column = Column::Row(&[0x06]);
const TYPE: Column = Column::Row(&[0x02]);
const ANY_TYPE: Column = Column::Row(&[0x02, 0x01, 0x1b]);
const ANY_METHOD: Column = Column::Row(&[0x06, 0x0a]);
const IMPLEMENTATION: Column = Column::Row(&[0x26, 0x23, 0x27]);
const ATTRIBUTED: Column = Column::Row(&[
    0x06, 0x04, 0x01, 0x02, 0x08, 0x09, 0x0a, 0x00, 0x0e, 0x17, 0x14, 0x11, 0x1a, 0x1b, 0x20, 0x23,
    0x26, 0x27, 0x28, 0x2a, 0x2c, 0x2b,
]);
/// Stands for a tag that is not in use.
const NO_TABLE: u8 = 0x3f;

/// Tables lie one after another, so all that come before those that are read are here.
fn columns(table: usize) -> &'static [Column] {
    use Column::Row;
    match table {
        0x00 => &[SHORT, TEXT, GUID, GUID, GUID],
        0x01 => &[Row(&[0x00, 0x1a, 0x23, 0x01]), TEXT, TEXT],
        TYPES => &[LONG, TEXT, TEXT, ANY_TYPE, FIELD, METHOD],
        0x03 => &[FIELD],
        0x04 | 0x17 => &[SHORT, TEXT, BLOB],
        0x05 => &[METHOD],
        METHODS => &[LONG, SHORT, SHORT, TEXT, BLOB, Row(&[0x08])],
        0x07 => &[Row(&[0x08])],
        0x08 => &[SHORT, SHORT, TEXT],
        0x09 => &[TYPE, ANY_TYPE],
        0x0a => &[Row(&[0x02, 0x01, 0x1a, 0x06, 0x1b]), TEXT, BLOB],
        0x0b => &[SHORT, Row(&[0x04, 0x08, 0x17]), BLOB],
        0x0c => &[ATTRIBUTED, Row(&[NO_TABLE, NO_TABLE, 0x06, 0x0a, NO_TABLE]), BLOB],
        0x0d => &[Row(&[0x04, 0x08]), BLOB],
        0x0e => &[SHORT, Row(&[0x02, 0x06, 0x20]), BLOB],
        0x0f => &[SHORT, LONG, TYPE],
        0x10 | 0x1d => &[LONG, FIELD],
        0x11 | 0x1b => &[BLOB],
        0x12 => &[TYPE, Row(&[0x14])],
        0x13 => &[Row(&[0x14])],
        0x14 => &[SHORT, TEXT, ANY_TYPE],
        0x15 => &[TYPE, Row(&[0x17])],
        0x16 => &[Row(&[0x17])],
        0x18 => &[SHORT, METHOD, Row(&[0x14, 0x17])],
        0x19 => &[TYPE, ANY_METHOD, ANY_METHOD],
        0x1a => &[TEXT],
        0x1c => &[SHORT, Row(&[0x04, 0x06]), TEXT, Row(&[0x1a])],
        0x1e => &[LONG, LONG],
        0x1f | 0x21 => &[LONG],
        0x20 => &[LONG, LONG, LONG, LONG, BLOB, TEXT, TEXT],
        0x22 => &[LONG, LONG, LONG],
        0x23 => &[LONG, LONG, LONG, BLOB, TEXT, TEXT, BLOB],
        0x24 => &[LONG, Row(&[0x23])],
        0x25 => &[LONG, LONG, LONG, Row(&[0x23])],
        0x26 => &[LONG, TEXT, BLOB],
        0x27 => &[LONG, LONG, TEXT, TEXT, IMPLEMENTATION],
        0x28 => &[LONG, LONG, TEXT, IMPLEMENTATION],
        NESTED_TYPES => &[TYPE, TYPE],
        DOCUMENTS => &[BLOB, GUID, BLOB, GUID],
        METHOD_LINES => &[Row(&[0x30]), BLOB],
        _ => &[],
    }
}

pub(super) struct Metadata<'a> {
    bytes: &'a [u8],
    strings: &'a [u8],
    blobs: &'a [u8],
    /// Each table's rows, and the widths of its columns.
    tables: Vec<(&'a [u8], Vec<usize>)>,
}

fn stream<'a>(metadata: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let count_at = 18 + number(metadata, 12, 4)? as usize;
    let mut at = count_at + 2;
    for _ in 0..number(metadata, count_at, 2)? {
        let own = std::ffi::CStr::from_bytes_until_nul(metadata.get(at + 8..)?).ok()?.to_bytes();
        if own == name.as_bytes() {
            return metadata
                .get(number(metadata, at, 4)? as usize..)?
                .get(..number(metadata, at + 4, 4)? as usize);
        }
        at += 8 + (own.len() + 1).next_multiple_of(4);
    }
    None
}

impl<'a> Metadata<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = stream(bytes.starts_with(b"BSJB").then_some(bytes)?, "#~")?;
        let head = rest.split_off(..24)?;
        let (large_heaps, present) = (head[6], u64::from_le_bytes(*head[8..].first_chunk()?));
        let mut counts = [0; 64];
        for table in (0..64).filter(|table| present >> table & 1 == 1) {
            counts[table] = number(rest.split_off(..4)?, 0, 4)? as usize;
        }
        let width = |&column: &Column| {
            let is_wide = match column {
                Column::Bytes(bytes) => return bytes,
                Column::Heap(bit) => large_heaps & bit != 0,
                Column::Row(tables) => {
                    let limit = (1 << 16) / tables.len().next_power_of_two();
                    tables.iter().any(|&table| counts[usize::from(table)] >= limit)
                }
            };
            if is_wide { 4 } else { 2 }
        };
        let table = |table: usize| {
            let widths: Vec<_> = columns(table).iter().map(width).collect();
            Some((rest.split_off(..counts[table] * widths.iter().sum::<usize>())?, widths))
        };
        let [strings, blobs] =
            ["#Strings", "#Blob"].map(|name| stream(bytes, name).unwrap_or_default());
        Some(Self {
            bytes,
            strings,
            blobs,
            tables: (0..=METHOD_LINES).map(table).collect::<Option<_>>()?,
        })
    }

    pub(super) fn stream(&self, name: &str) -> Option<&'a [u8]> {
        stream(self.bytes, name)
    }

    /// They count from 1.
    pub(super) fn rows(&self, table: usize) -> std::ops::RangeInclusive<u32> {
        let (bytes, widths) = &self.tables[table];
        1..=u32::try_from(bytes.len() / widths.iter().sum::<usize>()).unwrap_or(0)
    }

    pub(super) fn cell(&self, table: usize, row: u32, column: usize) -> Option<u32> {
        let (bytes, widths) = &self.tables[table];
        let start = row.checked_sub(1)? as usize * widths.iter().sum::<usize>();
        number(bytes, start + widths[..column].iter().sum::<usize>(), widths[column])
    }

    /// The specification allows a name 1 KiB.
    pub(super) fn text(&self, table: usize, row: u32, column: usize) -> Option<&'a str> {
        let rest = self.strings.get(self.cell(table, row, column)? as usize..)?;
        str::from_utf8(rest[..rest.len().min(1024)].split(|&byte| byte == 0).next()?).ok()
    }

    pub(super) fn blob(&self, offset: u32) -> Option<Blob<'a>> {
        let mut rest = Blob(self.blobs.get(offset as usize..)?);
        let length = rest.unsigned()? as usize;
        rest.0.get(..length).map(Blob)
    }
}

/// Bytes that are read in turn. The high bits of a number's first byte say how many it has.
pub(super) struct Blob<'a>(pub &'a [u8]);

impl Blob<'_> {
    pub(super) fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn with_bits(&mut self) -> Option<(u32, u32)> {
        let (bytes, bits) = match self.0.first()?.leading_ones() {
            0 => (1, 7),
            1 => (2, 14),
            _ => (4, 29),
        };
        let value =
            self.0.split_off(..bytes)?.iter().fold(0, |sum, &byte| sum << 8 | u32::from(byte));
        Some((value & ((1 << bits) - 1), bits))
    }

    pub(super) fn unsigned(&mut self) -> Option<u32> {
        Some(self.with_bits()?.0)
    }

    /// The sign is rotated into the lowest bit.
    pub(super) fn signed(&mut self) -> Option<i32> {
        let (value, bits) = self.with_bits()?;
        Some((value >> 1).cast_signed() - ((value & 1) << (bits - 1)).cast_signed())
    }
}
