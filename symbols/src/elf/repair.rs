//! Rewrites the files of `perf inject --jit` without their program headers.
//!
//! Some versions write one segment at offset 0 and address 0, while `.text` has address 0x40 and offset
//! 0x80. Without the program header, `.text` moves up to offset 0x40 and nothing is left to disagree.

use object::read::elf::{ElfFile, FileHeader, ProgramHeader, SectionHeader};
use object::{Endian, Endianness, elf, pod};

use super::Elf;

/// No more padding than this is added to meet a section's address or alignment.
const LARGEST_GAP: u64 = 4096;

/// Where the fields that change lie, in the file header and in a section header.
struct Fields {
    word: usize,
    program_headers_offset: usize,
    section_headers_offset: usize,
    /// `e_phentsize` and `e_phnum`.
    program_headers_shape: usize,
    section_offset: usize,
}

macro_rules! fields {
    ($word:ty, $file:ident, $section:ident) => {
        Fields {
            word: size_of::<$word>(),
            program_headers_offset: std::mem::offset_of!(elf::$file<Endianness>, e_phoff),
            section_headers_offset: std::mem::offset_of!(elf::$file<Endianness>, e_shoff),
            program_headers_shape: std::mem::offset_of!(elf::$file<Endianness>, e_phentsize),
            section_offset: std::mem::offset_of!(elf::$section<Endianness>, sh_offset),
        }
    };
}

impl Elf<'_> {
    pub(crate) fn repair(&self) -> Result<Vec<u8>, String> {
        match &self.object {
            object::File::Elf32(file) => {
                rewrite(file, &fields!(u32, FileHeader32, SectionHeader32))
            }
            object::File::Elf64(file) => {
                rewrite(file, &fields!(u64, FileHeader64, SectionHeader64))
            }
            _ => Err("it is not an ELF file".into()),
        }
    }
}

fn rewrite<H: FileHeader>(file: &ElfFile<'_, H>, fields: &Fields) -> Result<Vec<u8>, String> {
    let (endian, sections) = (file.endian(), file.elf_section_table());
    let is_loadable = file.elf_header().e_type(endian) != elf::ET_DYN
        || file
            .elf_program_headers()
            .iter()
            .any(|segment| matches!(segment.p_type(endian), elf::PT_DYNAMIC | elf::PT_INTERP));
    if is_loadable || sections.section_by_name(endian, b".text").is_none() {
        return Err("it is not a jitted-*.so from `perf inject --jit`, and would be useless without its program headers".into());
    }
    let set = |bytes: &mut [u8], position: usize, value: usize| {
        let field = &mut bytes[position..position + fields.word];
        field.copy_from_slice(&(value as u64).to_le_bytes()[..fields.word]);
        if endian.is_big_endian() {
            field.reverse();
        }
    };

    let mut out = pod::bytes_of(file.elf_header()).to_vec();
    let mut headers = Vec::new();
    for section in sections.iter() {
        let mut header = pod::bytes_of(section).to_vec();
        if section.sh_type(endian) != elf::SHT_NULL {
            let padding = padding(
                out.len() as u64,
                section.sh_addr(endian).into(),
                section.sh_addralign(endian).into(),
            );
            out.extend((0..padding).map(|_| 0));
            set(&mut header, fields.section_offset, out.len());
            out.extend(
                section
                    .data(endian, file.data())
                    .map_err(|error| format!("it is truncated or damaged ({error})"))?,
            );
        }
        headers.extend(header);
    }
    let table = out.len().next_multiple_of(fields.word);
    out.resize(table, 0);
    out.extend(headers);
    set(&mut out, fields.section_headers_offset, table);
    set(&mut out, fields.program_headers_offset, 0);
    out[fields.program_headers_shape..][..4].fill(0);
    Ok(out)
}

/// Makes a section's offset equal its address where it can, and else aligns it.
fn padding(offset: u64, address: u64, alignment: u64) -> u64 {
    let to_address = address.checked_sub(offset).filter(|&gap| gap <= LARGEST_GAP);
    to_address.unwrap_or_else(|| offset.next_multiple_of(alignment.clamp(1, LARGEST_GAP)) - offset)
}
