//! The unwind table and the index of an ELF file.

mod plt;
mod symbols;

use object::{Object, ObjectSection};
use profd_unwind::TableBuilder;

use self::plt::add_stubs;
use self::symbols::SymbolTable;
use crate::dwarf::{Definitions, DwarfReader};
use crate::elf::{Elf, Extents};
use crate::files::{Files, Found, usable};
use crate::folded::Linker;
use crate::go;
use crate::index::{Detail, Findings, IndexBuilder, Reach};
use crate::want::Want;

pub(crate) fn unwind_table(binary: &Elf<'_>) -> Vec<u8> {
    let mut builder = TableBuilder::for_binary(&binary.object);
    if let Ok(Some(program)) = go::Program::find(binary) {
        program.add_rules(&mut builder);
    }
    builder.finish()
}

pub(crate) fn index(binary: &Elf<'_>, files: &mut dyn Files, reach: Reach) -> (Findings, Vec<u8>) {
    let mut findings = Findings { is_32_bit: !binary.object.is_64(), ..Findings::default() };
    let mut builder = IndexBuilder::new();
    let mut code = binary.code();
    let debug_file = find_debug_file(binary, files, &mut findings);
    let debug = debug_file.as_ref().and_then(|found| found.elf().ok());
    let embedded = binary.embedded_symbols().unwrap_or_else(|reason| {
        findings.warn(format!(".gnu_debugdata is not used: {reason}"));
        None
    });
    let embedded = embedded.as_ref().and_then(|bytes| Elf::parse(bytes).ok());

    go::add_names(binary, &mut builder, &mut findings, reach);

    let mut symbols = SymbolTable::default();
    for file in [Some(binary), debug.as_ref(), embedded.as_ref()].into_iter().flatten() {
        symbols.read(file);
        if file.has_section(".symtab") {
            findings.detail = findings.detail.max(Detail::Functions);
        }
    }
    code.learn_functions(symbols.ranges());
    add_stubs(&mut builder, binary, &symbols);
    let extents = Extents::new(binary);
    symbols.add_to(&mut builder, binary, &extents, &code);
    if findings.detail == Detail::Exports {
        builder.set_unwound(extents.unwound(binary));
    }

    let mut definitions = Definitions::default();
    if reach == Reach::Everything {
        let path = debug_file.as_ref().map(|found| found.path.as_str());
        let (builder, definitions, findings) = (&mut builder, &mut definitions, &mut findings);
        DwarfReader { builder, definitions, code: &code, files, findings }
            .read(debug.as_ref().unwrap_or(binary), path);
    }
    let linker = linker(debug.as_ref().unwrap_or(binary));
    symbols.add_folded(&mut builder, &extents, &code, &definitions, linker);
    (findings, builder.finish())
}

/// The first matching file with DWARF, else the first matching file.
fn find_debug_file(
    binary: &Elf<'_>,
    files: &mut dyn Files,
    findings: &mut Findings,
) -> Option<Found> {
    if binary.has_section(".debug_info") {
        return None;
    }
    let link = binary.object.gnu_debuglink().ok().flatten();
    let wants = [
        binary.gnu_build_id().map(Want::BuildId),
        link.map(|(name, _)| Want::DebugLink(String::from_utf8_lossy(name).into())),
        binary.gnu_build_id().map(Want::Download),
    ];
    let mut fallback = None;
    let check = |found: &Found| check_match(binary, &found.elf()?);
    for found in usable(files, wants.into_iter().flatten(), findings, check) {
        if found.elf().is_ok_and(|debug| debug.has_section(".debug_info")) {
            return Some(found);
        }
        fallback.get_or_insert(found);
    }
    fallback
}

fn check_match(binary: &Elf<'_>, debug: &Elf<'_>) -> Result<(), String> {
    if let Some(wanted) = binary.claimed_id() {
        return match debug.claimed_id() {
            Some(found) if found == wanted => match (binary.text(), debug.text()) {
                (Some(ours), Some(theirs)) if ours != theirs => {
                    Err(format!("it has the binary's build-id {wanted}, but describes other code"))
                }
                _ => Ok(()),
            },
            Some(found) => Err(format!("its build-id is {found}, but the binary's is {wanted}")),
            None => Err(format!("it has no build-id, but the binary's is {wanted}")),
        };
    }
    match binary.object.gnu_debuglink() {
        Ok(Some((_, wanted))) if wanted == crc32fast::hash(debug.data) => Ok(()),
        _ => Err("its checksum is not the one in the binary's .gnu_debuglink".into()),
    }
}

/// GNU ld is the one that never folds. gold leaves a note, and lld and mold leave a comment, which
/// packagers strip. But only those two put the unwind tables before the code.
fn linker(binary: &Elf<'_>) -> Linker {
    let comment = binary.section(".comment").unwrap_or_default();
    let mut words = comment.split(|byte| matches!(byte, 0 | b' '));
    let address = |name| binary.object.section_by_name(name).map(|section| section.address());
    let may_fold = words.any(|word| matches!(word, b"LLD" | b"mold"))
        || address(".note.gnu.gold-version").is_some()
        || address(".eh_frame").zip(address(".text")).is_some_and(|(it, text)| it < text);
    if may_fold { Linker::MayFold } else { Linker::NeverFolds }
}
