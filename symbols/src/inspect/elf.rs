use object::read::elf::{
    Crel, Dyn, ElfFile, FileHeader, ProgramHeader, SectionHeader, Sym, SymbolTable,
};
use object::{Endian, Result, SectionIndex, SymbolIndex, elf};

use super::{Dynamic, Inspection, Relocation, Section, Segment, Symbol, names, text};
use crate::elf::Elf;

pub(crate) fn inspect(binary: &Elf<'_>) -> std::result::Result<Inspection, String> {
    match &binary.object {
        object::File::Elf32(file) => Reader(file).all(binary),
        object::File::Elf64(file) => Reader(file).all(binary),
        _ => return Err("it is not an ELF file".into()),
    }
    .map_err(|error| format!("it is a truncated or damaged ELF file ({error})"))
}

struct Reader<'f, 'a, H: FileHeader>(&'f ElfFile<'a, H>);

impl<'a, H: FileHeader> Reader<'_, 'a, H> {
    fn all(&self, binary: &Elf<'_>) -> Result<Inspection> {
        let (header, endian) = (self.0.elf_header(), self.0.endian());
        let dynamic = self.dynamic()?;
        Ok(Inspection {
            class: if header.is_class_64() { "ELF64" } else { "ELF32" }.into(),
            endian: if endian.is_big_endian() { "big" } else { "little" }.into(),
            abi: names::abi(header.e_ident().os_abi),
            kind: names::file_type(header.e_type(endian)),
            machine: names::machine(self.machine()),
            entry: header.e_entry(endian).into(),
            build_id: binary.claimed_id(),
            sections: self
                .0
                .elf_section_table()
                .iter()
                .map(|section| self.section(section))
                .collect(),
            segments: self
                .0
                .elf_program_headers()
                .iter()
                .map(|segment| self.segment(segment))
                .collect(),
            symbols: self.symbols(self.0.elf_symbol_table()),
            dynamic_symbols: self.dynamic_symbols()?,
            relocations: self.relocations()?,
            needed: dynamic
                .iter()
                .filter(|entry| entry.tag == "NEEDED")
                .filter_map(|entry| entry.string.clone())
                .collect(),
            dynamic,
            segments_contradict_sections: binary.segments_contradict_sections(),
        })
    }

    fn machine(&self) -> u16 {
        self.0.elf_header().e_machine(self.0.endian())
    }

    fn section_name(&self, section: &H::SectionHeader) -> String {
        text(self.0.elf_section_table().section_name(self.0.endian(), section).unwrap_or_default())
    }

    fn section(&self, section: &H::SectionHeader) -> Section {
        let endian = self.0.endian();
        Section {
            name: self.section_name(section),
            kind: names::section_type(section.sh_type(endian), self.machine()),
            address: section.sh_addr(endian).into(),
            offset: section.sh_offset(endian).into(),
            size: section.sh_size(endian).into(),
            flags: names::section_flags(section.sh_flags(endian).into()),
            alignment: section.sh_addralign(endian).into(),
        }
    }

    fn segment(&self, segment: &H::ProgramHeader) -> Segment {
        let endian = self.0.endian();
        Segment {
            kind: names::segment_type(segment.p_type(endian), self.machine()),
            offset: segment.p_offset(endian).into(),
            address: segment.p_vaddr(endian).into(),
            file_size: segment.p_filesz(endian).into(),
            memory_size: segment.p_memsz(endian).into(),
            flags: names::segment_flags(segment.p_flags(endian)),
            alignment: segment.p_align(endian).into(),
        }
    }

    fn symbols(&self, table: &SymbolTable<'a, H>) -> Vec<Symbol> {
        table.enumerate().map(|(index, symbol)| self.symbol(table, index, symbol)).collect()
    }

    fn symbol(&self, table: &SymbolTable<'a, H>, index: SymbolIndex, symbol: &H::Sym) -> Symbol {
        let endian = self.0.endian();
        let in_section = |index: SectionIndex| {
            Some(self.section_name(self.0.elf_section_table().section(index).ok()?))
        };
        let section = match symbol.st_shndx(endian) {
            elf::SHN_UNDEF => "UND".into(),
            elf::SHN_ABS => "ABS".into(),
            elf::SHN_COMMON => "COM".into(),
            other => table
                .symbol_section(endian, symbol, index)
                .ok()
                .flatten()
                .and_then(in_section)
                .unwrap_or_else(|| format!("{other:#x}")),
        };
        let name = text(table.symbol_name(endian, symbol).unwrap_or_default());
        Symbol {
            name: if name.is_empty() && symbol.st_type() == elf::STT_SECTION {
                section.clone()
            } else {
                name
            },
            version: None,
            value: symbol.st_value(endian).into(),
            size: symbol.st_size(endian).into(),
            kind: names::symbol_type(symbol.st_type()),
            binding: names::binding(symbol.st_bind()),
            visibility: names::visibility(symbol.st_visibility()),
            section,
        }
    }

    fn dynamic_symbols(&self) -> Result<Vec<Symbol>> {
        let endian = self.0.endian();
        let mut symbols = self.symbols(self.0.elf_dynamic_symbol_table());
        if let Some(versions) = self.0.elf_section_table().versions(endian, self.0.data())? {
            for (index, symbol) in symbols.iter_mut().enumerate() {
                let version = versions.version(versions.version_index(endian, SymbolIndex(index)));
                // A version is itself defined by a symbol of its name.
                let version = version.ok().flatten().map(|version| text(version.name()));
                symbol.version = version.filter(|version| *version != symbol.name);
            }
        }
        Ok(symbols)
    }

    fn dynamic(&self) -> Result<Vec<Dynamic>> {
        let (sections, endian, data) = (self.0.elf_section_table(), self.0.endian(), self.0.data());
        let Some((entries, strings)) = sections.dynamic(endian, data)? else {
            return Ok(Vec::new());
        };
        let strings = sections.strings(endian, data, strings)?;
        let entries = entries
            .split_inclusive(|entry| entry.tag(endian) == elf::DT_NULL)
            .next()
            .unwrap_or_default();
        let describe = |entry: &H::Dyn| Dynamic {
            tag: names::dynamic_tag(entry.tag(endian), self.machine()),
            value: entry.val(endian),
            string: entry
                .string(endian, strings)
                .ok()
                .filter(|_| entry.is_string(endian))
                .map(text),
        };
        Ok(entries.iter().map(describe).collect())
    }

    fn relocations(&self) -> Result<Vec<Relocation>> {
        let (endian, data) = (self.0.endian(), self.0.data());
        let mut relocations = Vec::new();
        for section in self.0.elf_section_table().iter() {
            let name = self.section_name(section);
            let tables = [self.0.elf_symbol_table(), self.0.elf_dynamic_symbol_table()];
            let table = tables.into_iter().find(|table| table.section() == section.link(endian));
            let describe = |entry: Crel, has_addend: bool| Relocation {
                section: name.clone(),
                offset: entry.r_offset,
                kind: names::relocation_type(entry.r_type, self.machine()),
                symbol: table.zip(entry.symbol()).and_then(|(table, index)| {
                    Some(self.symbol(table, index, table.symbol(index).ok()?).name)
                }),
                addend: has_addend.then_some(entry.r_addend),
            };
            if let Some((entries, _)) = section.rel(endian, data)? {
                relocations.extend(
                    entries.iter().map(|entry| describe(Crel::from_rel(entry, endian), false)),
                );
            } else if let Some((entries, _)) = section.rela(endian, data)? {
                let is_mips64el = self.0.elf_header().is_mips64el(endian);
                relocations.extend(
                    entries
                        .iter()
                        .map(|entry| describe(Crel::from_rela(entry, endian, is_mips64el), true)),
                );
            } else if let Some(offsets) = section.relr(endian, data)? {
                let packed = |offset: H::Word| Relocation {
                    section: name.clone(),
                    offset: offset.into(),
                    kind: "RELR".into(),
                    symbol: None,
                    addend: None,
                };
                relocations.extend(offsets.map(packed));
            }
        }
        Ok(relocations)
    }
}
