//! A Mach-O file in the terms of an [`Inspection`]. Constants have the names of `loader.h`.

use object::macho::{self as format, Nlist64, Section64, SegmentCommand64};
use object::read::macho::{
    LoadCommandData, LoadCommandVariant, MachHeader, Nlist, Section as _, Segment as _,
};
use object::{Architecture, Endianness, Object, SectionIndex, SymbolIndex};

use super::{Dynamic, Inspection, MACH_O, Relocation, Section, Segment, Symbol, text};
use crate::macho::{ENDIAN, MachO, damaged, holds_code};

pub(crate) fn inspect(binary: &MachO<'_>) -> Result<Inspection, String> {
    let file = binary.file();
    let entries = file.macho_symbol_table().iter().filter(|entry| !entry.is_stab());
    let symbols: Vec<_> = entries.map(|entry| symbol(binary, entry)).collect();
    let main = binary.commands().find_map(|command| command.entry_point().ok()?);
    let libraries = binary.commands().filter(|it| matches!(it.dylib(), Ok(Some(_))));
    Ok(Inspection {
        class: MACH_O.into(),
        endian: "little".into(),
        abi: "Darwin".into(),
        kind: match file.macho_header().filetype(ENDIAN) {
            format::MH_OBJECT => "OBJECT".into(),
            format::MH_EXECUTE => "EXECUTE".into(),
            format::MH_DYLIB => "DYLIB".into(),
            format::MH_DYLINKER => "DYLINKER".into(),
            format::MH_BUNDLE => "BUNDLE".into(),
            format::MH_DSYM => "DSYM".into(),
            other => format!("{other:#x}"),
        },
        machine: match file.architecture() {
            Architecture::Aarch64 => "aarch64".into(),
            Architecture::X86_64 => "x86_64".into(),
            _ => format!("{:#x}", file.macho_header().cputype(ENDIAN)),
        },
        // `LC_MAIN` states an offset, and the older `LC_UNIXTHREAD` an address.
        entry: file.entry().wrapping_add(main.map_or(0, |_| binary.text_address())),
        build_id: binary.uuid(),
        sections: file.sections().map(|it| section(it.macho_section())).collect(),
        segments: binary.segments().map(segment).collect(),
        dynamic_symbols: symbols.iter().filter(|it| it.binding != "LOCAL").cloned().collect(),
        symbols,
        dynamic: binary.commands().filter_map(dynamic).collect(),
        relocations: relocations(binary).map_err(damaged)?,
        needed: libraries.filter_map(|command| dynamic(command)?.string).collect(),
        segments_contradict_sections: false,
    })
}

fn section_name(section: &Section64<Endianness>) -> String {
    format!("{},{}", text(section.segment_name()), text(section.name()))
}

fn section(section: &Section64<Endianness>) -> Section {
    Section {
        name: section_name(section),
        kind: match section.section_type(ENDIAN) {
            format::S_REGULAR => "REGULAR".into(),
            format::S_ZEROFILL => "ZEROFILL".into(),
            format::S_CSTRING_LITERALS => "CSTRING_LITERALS".into(),
            format::S_NON_LAZY_SYMBOL_POINTERS => "NON_LAZY_SYMBOL_POINTERS".into(),
            format::S_LAZY_SYMBOL_POINTERS => "LAZY_SYMBOL_POINTERS".into(),
            format::S_SYMBOL_STUBS => "SYMBOL_STUBS".into(),
            other => format!("{other:#x}"),
        },
        address: section.addr(ENDIAN),
        offset: section.offset(ENDIAN).into(),
        size: section.size(ENDIAN),
        flags: if holds_code(section) { "X" } else { "" }.into(),
        alignment: 1_u64.checked_shl(section.align(ENDIAN)).unwrap_or(0),
    }
}

fn segment(segment: &SegmentCommand64<Endianness>) -> Segment {
    let rights =
        [(format::VM_PROT_READ, 'R'), (format::VM_PROT_WRITE, 'W'), (format::VM_PROT_EXECUTE, 'E')];
    let granted = rights.into_iter().filter(|(bit, _)| segment.initprot(ENDIAN) & bit != 0);
    Segment {
        kind: text(segment.name()),
        offset: segment.fileoff(ENDIAN),
        address: segment.vmaddr(ENDIAN),
        file_size: segment.filesize(ENDIAN),
        memory_size: segment.vmsize(ENDIAN),
        flags: granted.map(|(_, letter)| letter).collect(),
        alignment: 0,
    }
}

fn symbol(binary: &MachO<'_>, entry: &Nlist64<Endianness>) -> Symbol {
    let file = binary.file();
    let section = file.section_by_index(SectionIndex(entry.n_sect().into())).ok();
    let section = section.map(|section| section.macho_section());
    let is_weak = entry.n_desc(ENDIAN) & (format::N_WEAK_DEF | format::N_WEAK_REF) != 0;
    Symbol {
        name: text(entry.name(ENDIAN, file.macho_symbol_table().strings()).unwrap_or_default()),
        version: None,
        value: entry.n_value(ENDIAN),
        size: 0,
        kind: match section {
            Some(section)
                if holds_code(section) && entry.n_value(ENDIAN) >= section.addr(ENDIAN) =>
            {
                "FUNC"
            }
            Some(_) => "OBJECT",
            None => "NOTYPE",
        }
        .into(),
        binding: match entry.n_type() & format::N_EXT {
            0 => "LOCAL",
            _ if is_weak => "WEAK",
            _ => "GLOBAL",
        }
        .into(),
        visibility: if entry.n_type() & format::N_PEXT == 0 { "DEFAULT" } else { "HIDDEN" }.into(),
        section: section.map_or_else(
            || if entry.n_type() & format::N_TYPE == format::N_ABS { "ABS" } else { "UND" }.into(),
            section_name,
        ),
    }
}

/// The commands that name a path.
fn dynamic(command: LoadCommandData<'_, Endianness>) -> Option<Dynamic> {
    let (tag, path) = match (command.variant().ok()?, command.cmd()) {
        (LoadCommandVariant::Dylib(it), format::LC_LOAD_WEAK_DYLIB) => {
            ("LOAD_WEAK_DYLIB", it.dylib.name)
        }
        (LoadCommandVariant::Dylib(it), format::LC_REEXPORT_DYLIB) => {
            ("REEXPORT_DYLIB", it.dylib.name)
        }
        (LoadCommandVariant::Dylib(it), _) => ("LOAD_DYLIB", it.dylib.name),
        (LoadCommandVariant::IdDylib(it), _) => ("ID_DYLIB", it.dylib.name),
        (LoadCommandVariant::LoadDylinker(it), _) => ("LOAD_DYLINKER", it.name),
        (LoadCommandVariant::Rpath(it), _) => ("RPATH", it.path),
        _ => return None,
    };
    let string = command.string(ENDIAN, path).ok().map(text);
    Some(Dynamic { tag: tag.into(), value: path.offset.get(ENDIAN).into(), string })
}

/// Only object files have them. What dyld fixes up is in other tables.
fn relocations(binary: &MachO<'_>) -> object::Result<Vec<Relocation>> {
    let table = binary.file().macho_symbol_table();
    let mut all = Vec::new();
    for section in binary.file().sections() {
        for entry in section.macho_relocations()?.iter().map(|entry| entry.info(ENDIAN)) {
            let target = table.symbol(SymbolIndex(entry.r_symbolnum as usize)).ok();
            let target = target.filter(|_| entry.r_extern);
            all.push(Relocation {
                section: section_name(section.macho_section()),
                offset: entry.r_address.into(),
                kind: entry.r_type.to_string(),
                symbol: target.and_then(|it| it.name(ENDIAN, table.strings()).ok()).map(text),
                addend: None,
            });
        }
    }
    Ok(all)
}
