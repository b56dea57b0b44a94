//! Reading ELF files. Only workers run this.

mod allocator;
mod extents;
mod identity;
mod internals;
mod marker_symbols;
mod plt;
mod probe_site;
mod repair;
mod sections;

use object::{Object, ObjectKind, ObjectSection, ObjectSegment, SectionFlags, SegmentFlags, elf};

pub(crate) use self::{extents::Extents, plt::Stub};
use crate::code::Code;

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

    pub(crate) fn code_sections(&self) -> impl Iterator<Item = object::Section<'a, '_>> {
        self.object.sections().filter(|section| self.holds_code(section))
    }

    /// Every section of an object file starts at 0, so there only `.text` counts, as in `addr2line`.
    fn holds_code(&self, section: &object::Section<'_, '_>) -> bool {
        const CODE: u64 = (elf::SHF_ALLOC | elf::SHF_EXECINSTR) as u64;
        matches!(section.flags(), SectionFlags::Elf { sh_flags } if sh_flags & CODE == CODE)
            && section.size() > 0
            && (self.object.kind() != ObjectKind::Relocatable || section.name() == Ok(".text"))
    }

    pub(crate) fn endian(&self) -> gimli::RunTimeEndian {
        if self.object.is_little_endian() {
            gimli::RunTimeEndian::Little
        } else {
            gimli::RunTimeEndian::Big
        }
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
        Code::new(ranges)
    }
}
