//! Where a function ends if its symbol has no size. The next symbol is no guide, since the functions
//! in between may have been stripped of theirs.

use std::cell::OnceCell;
use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, DebugFrame, EhFrame, EndianSlice, UnwindSection};
use object::{Architecture, Object, ObjectSection, ObjectSegment};

use super::Elf;
use crate::machine_code::MachineCode;

/// What a binary says about its functions, apart from its symbols.
pub(crate) struct Extents<'a> {
    architecture: Architecture,
    /// The address and the contents of each code section, sorted.
    code: Vec<(u64, &'a [u8])>,
    /// The functions that unwind tables describe.
    unwound: OnceCell<Vec<Range<u64>>>,
}

impl<'a> Extents<'a> {
    pub(crate) fn new(binary: &Elf<'a>) -> Self {
        let sections = binary.code_sections();
        let mut code: Vec<_> =
            sections.map(|it| (it.address(), it.data().unwrap_or_default())).collect();
        if code.is_empty() {
            let segments = binary.object.segments();
            code.extend(segments.map(|it| (it.address(), it.data().unwrap_or_default())));
        }
        code.sort_by_key(|(address, _)| *address);
        Self { architecture: binary.object.architecture(), code, unwound: OnceCell::new() }
    }

    /// Sorted.
    pub(crate) fn unwound(&self, binary: &Elf<'_>) -> &[Range<u64>] {
        self.unwound.get_or_init(|| unwound_ranges(binary))
    }

    /// The function that unwind tables describe at `address`.
    pub(super) fn unwound_around(&self, binary: &Elf<'_>, address: u64) -> Option<Range<u64>> {
        let unwound = self.unwound(binary);
        let before = &unwound[..unwound.partition_point(|it| it.start <= address)];
        before.last().filter(|it| it.contains(&address)).cloned()
    }

    /// The end of the function that starts `room`. If neither tables nor instructions tell, it fills
    /// the room only if `is_unstripped`.
    pub(crate) fn end(&self, binary: &Elf<'_>, room: Range<u64>, is_unstripped: bool) -> u64 {
        let unwound = self.unwound(binary);
        let (before, after) =
            unwound.split_at(unwound.partition_point(|it| it.start <= room.start));
        let around = before.last().filter(|it| it.contains(&room.start));
        let bounds = [around.map(|it| it.end), after.first().map(|it| it.start)];
        let limit = bounds.into_iter().flatten().fold(room.end, u64::min);
        if around.is_some_and(|it| it.start == room.start) {
            return limit;
        }
        match self.machine_code(room.start..limit) {
            Some(code) => code.function_end(),
            None if is_unstripped || around.is_some() => limit,
            None => limit.min(room.start.saturating_add(1)),
        }
    }

    /// `None` in a debug file, and for an instruction set that cannot be decoded.
    pub(crate) fn machine_code(&self, range: Range<u64>) -> Option<MachineCode<'a>> {
        let before = &self.code[..self.code.partition_point(|it| it.0 <= range.start)];
        let (address, bytes) = before.last()?;
        let rest = bytes.get(usize::try_from(range.start - address).ok()?..)?;
        let length = usize::try_from(range.end.checked_sub(range.start)?).ok()?;
        MachineCode::new(self.architecture, range.start, &rest[..length.min(rest.len())])
    }
}

/// The functions that unwind tables describe, sorted.
pub(super) fn unwound_ranges(binary: &Elf<'_>) -> Vec<Range<u64>> {
    let (endian, address_size) = (binary.endian(), if binary.object.is_64() { 8 } else { 4 });
    let mut functions = Vec::new();
    if let Some(section) = binary.object.section_by_name(".eh_frame").filter(|it| it.address() != 0)
    {
        let mut frames = EhFrame::new(section.data().unwrap_or_default(), endian);
        frames.set_address_size(address_size);
        add_ranges(&frames, section.address(), &mut functions);
    }
    let section = binary.section(".debug_frame").unwrap_or_default();
    let mut frames = DebugFrame::new(&section, endian);
    frames.set_address_size(address_size);
    add_ranges(&frames, 0, &mut functions);
    // Linkers point discarded code at 0.
    functions.retain(|range| range.start != 0 && !range.is_empty());
    functions.sort_unstable_by_key(|range| (range.start, range.end));
    functions
}

fn add_ranges<'a, Section: UnwindSection<EndianSlice<'a, gimli::RunTimeEndian>>>(
    frames: &Section,
    address: u64,
    functions: &mut Vec<Range<u64>>,
) {
    let bases = BaseAddresses::default().set_eh_frame(address);
    let mut entries = frames.entries(&bases);
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(function) = partial.parse(Section::cie_from_offset)
        {
            functions.push(function.initial_address()..function.end_address());
        }
    }
}
