//! Reading 64-bit Mach-O files, alone, in universal files and in the dyld shared cache.

mod shared_cache;
mod slices;

use object::macho::{self as format, SegmentCommand64};
use object::read::macho::{LoadCommandData, MachHeader, MachOFile64, Section, Segment};
use object::{Endianness, Object, ObjectSegment};

pub(crate) use self::shared_cache::{is_shared_cache, subcaches};
pub(crate) use self::slices::is_macho;
use crate::code::Code;
use crate::digest::Digest;
use crate::module_info::Identity;

/// Apple's 64-bit machines are all little-endian.
pub(crate) const ENDIAN: Endianness = Endianness::Little;

pub(crate) struct MachO<'a> {
    /// Always `MachO64`.
    pub(crate) object: object::File<'a>,
    /// What the offsets of tables count from: the slice, or a file of the shared cache.
    pub(crate) tables: &'a [u8],
    place: ImageLocation,
}

#[derive(Clone, Copy)]
enum ImageLocation {
    AtOffset(u64),
    InSharedCache,
}

impl<'a> MachO<'a> {
    fn new(
        object: object::File<'a>,
        tables: &'a [u8],
        place: ImageLocation,
    ) -> Result<Self, String> {
        if !matches!(object, object::File::MachO64(_)) || !object.is_little_endian() {
            return Err("only 64-bit, little-endian Mach-O files can be read".into());
        }
        Ok(Self { object, tables, place })
    }

    pub(crate) fn file(&self) -> &MachOFile64<'a> {
        let object::File::MachO64(file) = &self.object else { unreachable!("checked in `new`") };
        file
    }

    /// Up to the first that is damaged.
    pub(crate) fn commands(&self) -> impl Iterator<Item = LoadCommandData<'a, Endianness>> {
        let mut commands = self.file().macho_load_commands().unwrap_or_default();
        std::iter::from_fn(move || commands.next().ok()?)
    }

    pub(crate) fn segments(&self) -> impl Iterator<Item = &'a SegmentCommand64<Endianness>> {
        self.file().segments().map(|segment| segment.macho_segment())
    }

    pub(crate) fn text_address(&self) -> u64 {
        let text = self.segments().find(|segment| segment.name() == b"__TEXT");
        text.map_or(0, |segment| segment.vmaddr(ENDIAN))
    }

    /// In hex.
    pub(crate) fn uuid(&self) -> Option<String> {
        self.object.mach_uuid().ok()?.map(hex::encode)
    }

    pub(crate) fn identity(&self) -> Identity {
        let mut hasher = blake3::Hasher::new();
        match self.place {
            ImageLocation::AtOffset(_) => _ = hasher.update(self.tables),
            // `__TEXT` starts with the load commands. The symbols lie among gigabytes of others.
            ImageLocation::InSharedCache => {
                for segment in self.file().segments().filter(|it| is_code(it.macho_segment())) {
                    hasher.update(segment.data().unwrap_or_default());
                }
            }
        }
        let key = Digest::from(&hasher);
        Identity {
            is_assembly: false,
            internals: <_>::default(),
            marker_symbols: Vec::new(),
            key,
            key_covers_dwarf: matches!(self.place, ImageLocation::AtOffset(_)),
            build_id: self.uuid().unwrap_or_else(|| key.to_string()),
            segments: self.code_segments(),
        }
    }

    /// File offset, address and size. A dSYM states segments, but holds none of their code.
    fn code_segments(&self) -> Vec<(u64, u64, u64)> {
        let is_dsym = self.file().macho_header().filetype(ENDIAN) == format::MH_DSYM;
        let start = if let ImageLocation::AtOffset(offset) = self.place { offset } else { 0 };
        let describe = |segment: &SegmentCommand64<Endianness>| {
            let offset = segment.fileoff(ENDIAN).checked_add(start)?;
            Some((offset, segment.vmaddr(ENDIAN), segment.filesize(ENDIAN)))
        };
        let segments = self.segments().filter(|segment| is_code(segment) && !is_dsym);
        Identity::usable_segments(segments.filter_map(describe))
    }

    pub(crate) fn code(&self) -> Code {
        let sections = self.file().sections().map(|section| section.macho_section());
        let range = |section: &format::Section64<Endianness>| {
            section.addr(ENDIAN)..section.addr(ENDIAN).saturating_add(section.size(ENDIAN))
        };
        Code::new(sections.filter(|it| holds_code(it)).map(range).collect())
    }
}

fn is_code(segment: &SegmentCommand64<Endianness>) -> bool {
    segment.initprot(ENDIAN) & format::VM_PROT_EXECUTE != 0
}

pub(crate) fn holds_code(section: &format::Section64<Endianness>) -> bool {
    const CODE: u32 = format::S_ATTR_PURE_INSTRUCTIONS | format::S_ATTR_SOME_INSTRUCTIONS;
    section.flags(ENDIAN) & CODE != 0 && section.size(ENDIAN) > 0
}

pub(crate) fn damaged(error: object::Error) -> String {
    format!("it is a truncated or damaged Mach-O file ({error})")
}
