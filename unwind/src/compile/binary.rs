//! The parts of a binary that rules are made from.

use std::{borrow::Cow, ops::Range};

use gimli::{BaseAddresses, EhFrameHdr, LittleEndian};
use object::{
    Architecture, File, Object, ObjectSection, ObjectSegment, ObjectSymbol, SectionKind,
    SegmentFlags, SymbolKind, elf,
    read::elf::{ElfFile, FileHeader, ProgramHeader},
};

use super::spans::Spans;
use crate::{Machine, WordSize};

/// `v8::V8::GetVersion()`.
const V8_EXPORT: &[u8] = b"_ZN2v82V810GetVersionEv";

/// Bytes of the file, and the link address of the first.
#[derive(Clone, Copy)]
pub(super) struct Region<'data> {
    pub address: u64,
    pub bytes: &'data [u8],
}

impl<'data> Region<'data> {
    fn new(address: u64, bytes: &'data [u8]) -> Option<Self> {
        address.checked_add(bytes.len() as u64).map(|_| Self { address, bytes })
    }

    pub(super) fn range(&self) -> Range<u64> {
        self.address..self.address + self.bytes.len() as u64
    }

    /// The part that lies in `range`, if `range` starts in this region.
    pub(super) fn slice(&self, range: Range<u64>) -> Option<Self> {
        let skipped = usize::try_from(range.start.checked_sub(self.address)?).ok()?;
        let rest = self.bytes.get(skipped..).filter(|rest| !rest.is_empty())?;
        let length = usize::try_from(range.end.checked_sub(range.start)?).unwrap_or(usize::MAX);
        Some(Self { address: range.start, bytes: &rest[..length.min(rest.len())] })
    }
}

pub(super) struct Binary<'data> {
    pub machine: Machine,
    pub entry: u64,
    /// Sorted by address.
    pub code: Vec<Region<'data>>,
    pub linkage_tables: Vec<Region<'data>>,
    pub eh_frame: Option<Region<'data>>,
    pub debug_frame: Option<Cow<'data, [u8]>>,
    /// Addresses at which symbols say that a function starts.
    pub functions: Vec<u64>,
    pub has_v8: bool,
}

impl<'data> Binary<'data> {
    pub(super) fn read(file: &File<'data>) -> Option<Self> {
        let machine = match file.architecture() {
            Architecture::X86_64 => Machine::X86_64,
            Architecture::I386 => Machine::X86,
            Architecture::Aarch64 if file.is_little_endian() => Machine::Arm64,
            _ => return None,
        };
        let section = |name| {
            let section = file.section_by_name(name)?;
            Region::new(section.address(), section.data().ok()?)
        };
        Some(Self {
            machine,
            entry: file.entry(),
            code: code(file),
            linkage_tables: [".plt", ".plt.got", ".plt.sec", ".iplt"]
                .into_iter()
                .filter_map(section)
                .collect(),
            eh_frame: section(".eh_frame")
                .or_else(|| eh_frame_by_header(file, machine.word_size())),
            debug_frame: file
                .section_by_name(".debug_frame")
                .and_then(|section| section.uncompressed_data().ok()),
            functions: functions(file),
            has_v8: file
                .dynamic_symbols()
                .any(|symbol| symbol.is_definition() && symbol.name_bytes() == Ok(V8_EXPORT)),
        })
    }

    pub(super) fn word(&self) -> WordSize {
        self.machine.word_size()
    }

    /// The code from `address` to the end of its section.
    pub(super) fn code_from(&self, address: u64) -> Option<Region<'data>> {
        let next = self.code.partition_point(|region| region.address <= address);
        self.code.get(next.checked_sub(1)?)?.slice(address..u64::MAX)
    }

    /// The runs of code that `known` leaves out.
    pub(super) fn undescribed(&self, known: &Spans) -> impl Iterator<Item = Region<'data>> {
        let gaps =
            |&code: &Region<'data>| known.gaps(code.range()).filter_map(move |gap| code.slice(gap));
        self.code.iter().flat_map(gaps)
    }
}

/// Executable sections, or executable segments in a file that has no section headers.
fn code<'data>(file: &File<'data>) -> Vec<Region<'data>> {
    let mut code: Vec<_> = file
        .sections()
        .filter(|section| section.kind() == SectionKind::Text)
        .filter_map(|section| Region::new(section.address(), section.data().ok()?))
        .collect();
    if code.is_empty() {
        let is_executable =
            |flags| matches!(flags, SegmentFlags::Elf { p_flags } if p_flags & elf::PF_X != 0);
        code.extend(
            file.segments()
                .filter(|segment| is_executable(segment.flags()))
                .filter_map(|segment| Region::new(segment.address(), segment.data().ok()?)),
        );
    }
    code.retain(|region| !region.bytes.is_empty());
    code.sort_by_key(|region| region.address);
    code
}

fn functions(file: &File) -> Vec<u64> {
    // A cold part is entered by a jump, with its function's frame already built.
    let is_cold = |name: &str| name.contains(".cold");
    let stubs = [".init", ".fini"].into_iter().filter_map(|name| file.section_by_name(name));
    (file.symbols().chain(file.dynamic_symbols()))
        .filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined())
        .filter(|symbol| !symbol.name().is_ok_and(is_cold))
        .map(|symbol| symbol.address())
        .chain(stubs.map(|section| section.address()))
        .collect()
}

/// Finds `.eh_frame` as the C++ runtime does, for files without section headers.
fn eh_frame_by_header<'data>(file: &File<'data>, word: WordSize) -> Option<Region<'data>> {
    fn header<'data, Elf: FileHeader>(file: &ElfFile<'data, Elf>) -> Option<Region<'data>> {
        let endian = file.endian();
        let mut segments = file.elf_program_headers().iter();
        let segment = segments.find(|segment| segment.p_type(endian) == elf::PT_GNU_EH_FRAME)?;
        Region::new(segment.p_vaddr(endian).into(), segment.data(endian, file.data()).ok()?)
    }
    let header = match file {
        File::Elf32(file) => header(file),
        File::Elf64(file) => header(file),
        _ => None,
    }?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(header.address);
    let parsed = EhFrameHdr::new(header.bytes, LittleEndian).parse(&bases, word.bytes()).ok()?;
    let address = parsed.eh_frame_ptr().direct().ok()?;
    file.segments().find_map(|segment| {
        Region::new(segment.address(), segment.data().ok()?)?.slice(address..u64::MAX)
    })
}
