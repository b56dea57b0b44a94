//! Finds the table, and the runtime's `moduledata` that says where the code starts.

use foldhash::HashMap;
use object::{Object, ObjectSection, ObjectSegment, RelocationTarget};

use super::{
    Program,
    table::{Header, Table},
};
use crate::elf::Elf;

const TABLE_SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];
/// Only Go's linker writes these. An external linker may fold the table into another section.
const MARKER_SECTIONS: [&str; 2] = [".go.buildinfo", ".note.go.buildid"];
/// Programs that handle Go binaries hold look-alikes of a header, and pointers to the real one.
const MOST_CANDIDATES: usize = 16;

/// Places in `moduledata`, in words. The first points at the table.
const NAMES_FIELD: usize = 1;
const END_OF_CODE_FIELD: usize = 21;
const TEXT_FIELD: usize = 22;
const FUNCTION_DATA_FIELDS: std::ops::Range<usize> = 38..48;

/// What the file's segments put in memory.
pub(super) struct Image<'a>(Vec<(u64, &'a [u8])>);

impl<'a> Image<'a> {
    fn of(binary: &Elf<'a>) -> Self {
        let segments = binary.object.segments().filter_map(|segment| {
            let bytes = segment.data().ok()?;
            segment.address().checked_add(bytes.len() as u64).map(|_| (segment.address(), bytes))
        });
        Self(segments.take(MOST_CANDIDATES).collect())
    }

    /// The bytes from `address` to the end of its segment.
    pub(super) fn from(&self, address: u64) -> Option<&'a [u8]> {
        self.0.iter().find_map(|(start, bytes)| {
            let skipped = usize::try_from(address.checked_sub(*start)?).ok()?;
            bytes.get(skipped..).filter(|rest| !rest.is_empty())
        })
    }

    /// Each address that is a multiple of `alignment`, with the bytes from there on.
    fn positions(&self, alignment: usize) -> impl Iterator<Item = (u64, &'a [u8])> {
        self.0.iter().flat_map(move |&(start, bytes)| {
            let first = usize::try_from(start.wrapping_neg() % alignment as u64).unwrap_or(0);
            (first..bytes.len()).step_by(alignment).map(move |at| (start + at as u64, &bytes[at..]))
        })
    }
}

pub(super) fn program<'a>(binary: &Elf<'a>) -> Result<Option<Program<'a>>, String> {
    let section = |name: &&str| binary.object.section_by_name(name);
    let table_section = TABLE_SECTIONS.iter().find_map(section);
    let is_marked = table_section.is_some() || MARKER_SECTIONS.iter().find_map(section).is_some();
    // A separate debug file keeps the sections' names, but not their contents.
    let is_debug_file = binary.code_sections().any(|section| section.file_range().is_none());
    if is_debug_file || (!is_marked && binary.object.sections().next().is_some()) {
        return Ok(None);
    }
    let image = Image::of(binary);
    let header_at = |(address, bytes)| Some((address, Header::parse(bytes)?));
    let headers: Vec<_> = match table_section.map(|section| section.address()) {
        Some(address) => {
            Vec::from_iter(image.from(address).and_then(|it| header_at((address, it))))
        }
        None => image.positions(4).filter_map(header_at).take(MOST_CANDIDATES).collect(),
    };
    let found = headers.iter().find_map(|(address, header)| {
        modules(binary, &image, *address, header.word).find_map(|fields| {
            let table = Table::new(header, fields[TEXT_FIELD])?;
            let agrees = fields[NAMES_FIELD] == address.wrapping_add(header.names_offset as u64)
                && Some(fields[END_OF_CODE_FIELD]) == table.end_of_code()
                && image.from(fields[TEXT_FIELD])?.len() as u64
                    >= fields[END_OF_CODE_FIELD] - fields[TEXT_FIELD];
            agrees.then(|| (table, fields[FUNCTION_DATA_FIELDS].to_vec()))
        })
    });
    match found {
        Some((table, data_candidates)) => Ok(Some(Program { image, table, data_candidates })),
        None if !is_marked => Ok(None),
        None if headers.is_empty() => Err("it is damaged, or from a Go older than 1.18".into()),
        None => Err("the runtime's module data does not agree with it".into()),
    }
}

/// The words that follow each pointer to `table`.
fn modules(
    binary: &Elf<'_>,
    image: &Image<'_>,
    table: u64,
    word: usize,
) -> impl Iterator<Item = [u64; FUNCTION_DATA_FIELDS.end]> {
    // Some linkers leave a position-independent binary's pointers to its relocations alone.
    let relocated = || {
        let relocations = binary.object.dynamic_relocations().into_iter().flatten();
        relocations
            .filter(|(_, it)| it.target() == RelocationTarget::Absolute && it.addend() != 0)
            .map(|(address, relocation)| (address, relocation.addend().cast_unsigned()))
    };
    let stored =
        image.positions(word).filter_map(move |(at, bytes)| Some((at, read(bytes, word)?)));
    let pointers = relocated().chain(stored).filter(move |&(_, value)| value == table);
    pointers.take(MOST_CANDIDATES).map(move |(start, _)| {
        let size = (FUNCTION_DATA_FIELDS.end * word) as u64;
        let nearby: HashMap<_, _> =
            relocated().filter(|(address, _)| address.wrapping_sub(start) < size).collect();
        std::array::from_fn(|field| {
            let address = start.wrapping_add((field * word) as u64);
            nearby.get(&address).copied().or_else(|| read(image.from(address)?, word)).unwrap_or(0)
        })
    })
}

/// A little-endian word of four or eight bytes.
pub(super) fn read(bytes: &[u8], word: usize) -> Option<u64> {
    if word == 8 {
        bytes.first_chunk().map(|bytes| u64::from_le_bytes(*bytes))
    } else {
        bytes.first_chunk().map(|bytes| u32::from_le_bytes(*bytes).into())
    }
}
