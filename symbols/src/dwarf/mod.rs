//! Reads DWARF into an index, unit by unit. A unit that is damaged adds nothing.

mod functions;
mod lines;
mod scopes;

use std::borrow::Cow;

use gimli::{DwarfSections, EndianSlice, RunTimeEndian, SectionId};
use object::Object;

use self::functions::Functions;
use self::lines::FileTable;
use crate::elf::{Code, Elf};
use crate::index::{Detail, Findings, IndexBuilder};

type Reader<'a> = EndianSlice<'a, RunTimeEndian>;
type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;
type Unit<'a> = gimli::Unit<Reader<'a>>;
type UnitRef<'u, 'a> = gimli::UnitRef<'u, Reader<'a>>;

pub(crate) fn add_to(
    builder: &mut IndexBuilder,
    file: &Elf<'_>,
    code: &Code,
    findings: &mut Findings,
) {
    let result = Sections::load(file)
        .and_then(|sections| add_units(builder, &sections.dwarf(), code, findings));
    if let Err(reason) = result {
        findings.warn(format!(
            "the DWARF is damaged, so some or all names come from the symbol table alone: {reason}"
        ));
    }
}

struct Sections<'a> {
    sections: DwarfSections<Cow<'a, [u8]>>,
    endian: RunTimeEndian,
}

impl<'a> Sections<'a> {
    fn load(file: &Elf<'a>) -> Result<Self, String> {
        let sections = DwarfSections::load(|id| {
            if is_needed(id) { file.section(id.name()) } else { Ok(Cow::default()) }
        })?;
        let endian =
            if file.object.is_little_endian() { RunTimeEndian::Little } else { RunTimeEndian::Big };
        Ok(Self { sections, endian })
    }

    fn dwarf(&self) -> Dwarf<'_> {
        let mut dwarf = self.sections.borrow(|bytes| Reader::new(bytes, self.endian));
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        dwarf
    }
}

/// The others describe variables, types and macros, and are not worth decompressing.
fn is_needed(id: SectionId) -> bool {
    use SectionId as Id;
    matches!(
        id,
        Id::DebugAbbrev
            | Id::DebugAddr
            | Id::DebugInfo
            | Id::DebugLine
            | Id::DebugLineStr
            | Id::DebugRanges
            | Id::DebugRngLists
            | Id::DebugStr
            | Id::DebugStrOffsets
            | Id::DebugCuIndex
    )
}

/// Goes on after a damaged unit, and gives the first error at the end.
fn add_units(
    builder: &mut IndexBuilder,
    dwarf: &Dwarf<'_>,
    code: &Code,
    findings: &mut Findings,
) -> Result<(), String> {
    let mut functions = Functions::new(dwarf);
    let mut headers = dwarf.units();
    let mut outcome = Ok(());
    while let Some(header) = headers.next().map_err(|error| error.to_string())? {
        let offset = header.offset().0;
        match dwarf
            .unit(header)
            .and_then(|unit| add_unit(builder, unit.unit_ref(dwarf), &mut functions, code))
        {
            Ok(true) => findings.detail = Detail::Lines,
            Ok(false) => {}
            Err(error) => {
                outcome = outcome.and(Err(format!("{error}, in the unit at {offset:#x}")));
            }
        }
    }
    outcome
}

/// Whether the unit had any lines.
fn add_unit<'a>(
    builder: &mut IndexBuilder,
    unit: UnitRef<'_, 'a>,
    functions: &mut Functions<'_, 'a>,
    code: &Code,
) -> gimli::Result<bool> {
    let mut files = FileTable::new(unit);
    let lines = lines::read(builder, unit, &mut files, code)?;
    let scopes = scopes::read(builder, unit, functions, &mut files, code)?;
    let has_lines = !lines.is_empty();
    for (range, location) in lines {
        builder.add_line(range, location);
    }
    for (range, scope) in scopes {
        builder.add_scope(range, scope);
    }
    Ok(has_lines)
}
