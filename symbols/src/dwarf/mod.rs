//! Reads DWARF into an index, unit by unit. A unit that is damaged adds nothing.

mod definitions;
mod entries;
mod functions;
mod lines;
mod outline;
mod scopes;
mod split;

use std::borrow::Cow;

use gimli::{DwarfSections, EndianSlice, RunTimeEndian, SectionId};
use object::Object;

pub(crate) use self::definitions::Definitions;
use self::functions::Functions;
use self::lines::FileTable;
use self::split::{Package, Shared};
use crate::code::Code;
use crate::compression::decompress;
use crate::elf::Elf;
use crate::files::{Files, first_usable};
use crate::index::{Detail, Findings, IndexBuilder};
use crate::macho::MachO;
use crate::want::Want;

type Reader<'a> = EndianSlice<'a, RunTimeEndian>;
type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;
type Unit<'a> = gimli::Unit<Reader<'a>>;
type UnitRef<'u, 'a> = gimli::UnitRef<'u, Reader<'a>>;

pub(crate) struct DwarfReader<'r> {
    pub(crate) builder: &'r mut IndexBuilder,
    pub(crate) definitions: &'r mut Definitions,
    pub(crate) code: &'r Code,
    pub(crate) files: &'r mut dyn Files,
    pub(crate) findings: &'r mut Findings,
}

impl DwarfReader<'_> {
    /// `path` is where `file` was found, unless it is the binary itself.
    pub(crate) fn read(mut self, file: &Elf<'_>, path: Option<&str>) {
        let outcome = self.read_file(file, path);
        self.report(outcome);
    }

    pub(crate) fn read_macho(mut self, file: &MachO<'_>) {
        let outcome = Sections::of_macho(file).and_then(|it| self.read_units(&it, None));
        self.report(outcome);
    }

    fn report(self, outcome: Result<(), String>) {
        if let Err(reason) = outcome {
            self.findings.warn(format!("the DWARF cannot be read, so some or all names come from the symbol table alone: {reason}"));
        }
    }

    fn read_file(&mut self, file: &Elf<'_>, path: Option<&str>) -> Result<(), String> {
        // Stripping leaves the link to a supplement behind.
        if !file.has_section(".debug_info") {
            return Ok(());
        }
        let name = |id: SectionId| Some(id.name());
        let sections = Sections::load(file, name)?;
        let supplement = split::find_supplement(file, path, self.files, self.findings);
        let supplement =
            supplement.as_ref().map(|found| Sections::load(&found.elf()?, name)).transpose()?;
        self.read_units(&sections, supplement.as_ref())
    }

    fn read_units<'a>(
        &mut self,
        sections: &Sections<'a>,
        supplement: Option<&Sections<'a>>,
    ) -> Result<(), String> {
        let mut dwarf = sections.dwarf(supplement);
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);

        let mut skeletons = Vec::new();
        let mut functions = Functions::new(&dwarf);
        let mut outcome = Ok(());
        let mut headers = dwarf.units();
        while let Some(header) = headers.next().map_err(|error| error.to_string())? {
            let result = dwarf.unit(header).and_then(|unit| {
                if unit.dwo_id.is_none() {
                    return self.read_unit(unit.unit_ref(&dwarf), &mut functions, None);
                }
                skeletons.push(header);
                Ok(())
            });
            outcome = outcome.and(result.map_err(|error| in_unit(error, &header)));
        }
        if skeletons.is_empty() {
            return outcome;
        }

        let package = first_usable(self.files, [Want::Package], self.findings, |_| Ok(()));
        let package = package.as_ref().map(|found| Package::load(&found.elf()?)).transpose()?;
        let shared = Shared { main: sections, package: package.as_ref().and_then(Package::open) };
        for header in skeletons {
            let result = dwarf.unit(header).and_then(|unit| {
                self.read_unit(unit.unit_ref(&dwarf), &mut functions, Some(&shared))
            });
            outcome = outcome.and(result.map_err(|error| in_unit(error, &header)));
        }
        outcome
    }

    fn read_unit<'a>(
        &mut self,
        unit: UnitRef<'_, 'a>,
        functions: &mut Functions<'_, 'a>,
        shared: Option<&Shared<'_, 'a>>,
    ) -> gimli::Result<()> {
        let Self { builder, definitions, code, files, findings } = self;
        let mut sources = FileTable::new(unit);
        let lines = lines::read(builder, unit, &mut sources, code)?;
        let split = shared.and_then(|shared| {
            split::with_full_unit(unit, shared, *files, findings, |full| {
                let functions = &mut Functions::new(full.dwarf);
                scopes::read(builder, definitions, full, functions, &mut sources, code)
            })
        });
        let scopes = split.unwrap_or_else(|| {
            scopes::read(builder, definitions, unit, functions, &mut sources, code)
        })?;
        for (range, location) in lines {
            findings.detail = Detail::Lines;
            builder.add_line(range, location);
        }
        for (range, scope) in scopes {
            builder.add_scope(range, scope);
        }
        Ok(())
    }
}

fn in_unit(error: gimli::Error, header: &gimli::UnitHeader<Reader<'_>>) -> String {
    format!("{error}, in the unit at {:#x}", header.offset().0)
}

struct Sections<'a> {
    sections: DwarfSections<Cow<'a, [u8]>>,
    endian: RunTimeEndian,
}

impl<'a> Sections<'a> {
    fn load(
        file: &Elf<'a>,
        name: impl Fn(SectionId) -> Option<&'static str>,
    ) -> Result<Self, String> {
        let load = |id| match name(id) {
            Some(name) if is_needed(id) => file.section(name),
            _ => Ok(Cow::default()),
        };
        Ok(Self { sections: DwarfSections::load(load)?, endian: file.endian() })
    }

    fn of_macho(file: &MachO<'a>) -> Result<Self, String> {
        let load = |id: SectionId| match file.object.section_by_name(id.name()) {
            Some(section) if is_needed(id) => decompress(&section, id.name()),
            _ => Ok(Cow::default()),
        };
        Ok(Self { sections: DwarfSections::load(load)?, endian: RunTimeEndian::Little })
    }

    fn dwarf<'s>(&'s self, supplement: Option<&'s Self>) -> Dwarf<'s> {
        let supplement = supplement.map(|supplement| &supplement.sections);
        self.sections.borrow_with_sup(supplement, |bytes| Reader::new(bytes, self.endian))
    }
}

/// Sections that describe only variables, types and macros are left empty, and so never decompressed.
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
    )
}
