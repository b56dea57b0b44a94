//! Reading ELF files. Only workers run this.

mod identity;
mod symbols;

use std::borrow::Cow;
use std::ops::Range;

use object::{Object, ObjectSection, ObjectSegment, SectionFlags, SegmentFlags, elf};

pub(crate) use self::symbols::SymbolTable;

/// Real debug sections shrink less than tenfold.
const HIGHEST_COMPRESSION: u64 = 200;

pub(crate) struct Elf<'a> {
    pub(crate) data: &'a [u8],
    pub(crate) object: object::File<'a>,
}

impl<'a> Elf<'a> {
    pub(crate) fn parse(data: &'a [u8]) -> Result<Self, String> {
        if !data.starts_with(&elf::ELFMAG) {
            return Err("it is not an ELF file".into());
        }
        let object = object::File::parse(data)
            .map_err(|error| format!("it is a truncated or damaged ELF file ({error})"))?;
        Ok(Self { data, object })
    }

    pub(crate) fn has_section(&self, name: &str) -> bool {
        self.object
            .section_by_name(name)
            .and_then(|section| section.file_range())
            .is_some_and(|(_, size)| size > 0)
    }

    /// A section's contents, decompressed. Empty if there is no such section.
    pub(crate) fn section(&self, name: &str) -> Result<Cow<'a, [u8]>, String> {
        let Some(section) = self.object.section_by_name(name) else { return Ok(Cow::default()) };
        let stored = section.compressed_data().map_err(|error| format!("{name}: {error}"))?;
        let (packed, unpacked) = (stored.data.len() as u64, stored.uncompressed_size);
        if unpacked > (packed * HIGHEST_COMPRESSION).max(16 << 20) {
            return Err(format!(
                "{name} would decompress from {packed} to {unpacked} bytes, which is past the limit"
            ));
        }
        stored.decompress().map_err(|error| format!("{name}: {error}"))
    }

    pub(crate) fn code_sections(&self) -> impl Iterator<Item = object::Section<'a, '_>> {
        const CODE: u64 = (elf::SHF_ALLOC | elf::SHF_EXECINSTR) as u64;
        let is_code =
            |flags| matches!(flags, SectionFlags::Elf { sh_flags } if sh_flags & CODE == CODE);
        self.object.sections().filter(move |section| is_code(section.flags()) && section.size() > 0)
    }

    /// File offset, address and size of each executable segment, as the program headers state them.
    fn stated_segments(&self) -> Vec<(u64, u64, u64)> {
        let is_code =
            |flags| matches!(flags, SegmentFlags::Elf { p_flags } if p_flags & elf::PF_X != 0);
        let segments = self.object.segments().filter(|segment| is_code(segment.flags()));
        segments
            .map(|segment| (segment.file_range().0, segment.address(), segment.file_range().1))
            .collect()
    }

    /// File offset, address and size of each code section that has contents.
    fn section_segments(&self) -> impl Iterator<Item = (u64, u64, u64)> {
        self.code_sections().filter_map(|section| {
            Some((section.file_range()?.0, section.address(), section.size()))
        })
    }

    /// Whether a segment gives some code section's bytes another address than the section does.
    pub(crate) fn segments_contradict_sections(&self) -> bool {
        let stated = self.stated_segments();
        let shifts = |(offset, address, _): (u64, u64, u64)| address.wrapping_sub(offset);
        !stated.is_empty()
            && self
                .section_segments()
                .any(|section| stated.iter().all(|&segment| shifts(segment) != shifts(section)))
    }

    /// The addresses that hold code.
    pub(crate) fn code(&self) -> Code {
        let span = |address: u64, size| address..address.saturating_add(size);
        let mut ranges: Vec<_> =
            self.code_sections().map(|section| span(section.address(), section.size())).collect();
        if ranges.is_empty() {
            ranges.extend(
                self.stated_segments().into_iter().map(|(_, address, size)| span(address, size)),
            );
        }
        ranges.sort_by_key(|range| (range.start, range.end));
        Code(ranges)
    }
}

/// The address ranges of a binary's code sections, sorted.
pub(crate) struct Code(Vec<Range<u64>>);

impl Code {
    /// The end of the section that holds `address`. Linkers point what they discarded outside all of them.
    pub(crate) fn section_end(&self, address: u64) -> Option<u64> {
        let before = &self.0[..self.0.partition_point(|range| range.start <= address)];
        before.last().map(|range| range.end).filter(|&end| address < end)
    }

    pub(crate) fn contains(&self, address: u64) -> bool {
        self.section_end(address).is_some()
    }
}
