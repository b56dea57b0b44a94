//! What a binary holds, as plain data. The terms are those of ELF, and constants have the names of
//! `elf.h` without their prefix. `docs/reference/symbols.md` says how a Mach-O file fills them in.

mod elf;
mod macho;
mod names;

use serde::{Deserialize, Serialize};

pub(crate) use self::elf::inspect as elf;
pub(crate) use self::macho::inspect as macho;

/// The [`Inspection::class`] of a Mach-O file.
pub const MACH_O: &str = "Mach-O64";

/// The headers and tables of a binary. Its strings come from that file: escape them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Inspection {
    /// `ELF32`, `ELF64` or [`MACH_O`].
    pub class: String,
    /// `little` or `big`.
    pub endian: String,
    /// The operating system's ABI, such as `SYSV` or `GNU`.
    pub abi: String,
    /// Such as `EXEC` or `DYN`.
    #[serde(rename = "type")]
    pub kind: String,
    /// Such as `x86_64` or `aarch64`.
    pub machine: String,
    /// The address of the first instruction.
    pub entry: u64,
    /// The GNU build-id or Mach-O UUID in hex, else the Go build id.
    pub build_id: Option<String>,
    /// The section headers, from index 0.
    pub sections: Vec<Section>,
    /// The program headers.
    pub segments: Vec<Segment>,
    /// `.symtab`, from index 0.
    pub symbols: Vec<Symbol>,
    /// `.dynsym`, from index 0.
    pub dynamic_symbols: Vec<Symbol>,
    /// The dynamic section, up to and with its terminator.
    pub dynamic: Vec<Dynamic>,
    /// The relocations of all sections.
    pub relocations: Vec<Relocation>,
    /// The libraries that it links to.
    pub needed: Vec<String>,
    /// Whether the program headers give code other addresses than the sections do.
    pub segments_contradict_sections: bool,
}

/// A section header.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Section {
    /// Such as `.text`.
    pub name: String,
    /// Such as `PROGBITS`.
    #[serde(rename = "type")]
    pub kind: String,
    /// Its address in memory.
    pub address: u64,
    /// Its position in the file.
    pub offset: u64,
    /// In bytes.
    pub size: u64,
    /// Letters as `readelf` prints them, such as `AX`.
    pub flags: String,
    /// In bytes.
    pub alignment: u64,
}

/// A program header.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Segment {
    /// Such as `LOAD`.
    #[serde(rename = "type")]
    pub kind: String,
    /// Its position in the file.
    pub offset: u64,
    /// Its address in memory.
    pub address: u64,
    /// Its size in the file.
    pub file_size: u64,
    /// Its size in memory.
    pub memory_size: u64,
    /// Some of `R`, `W` and `E`.
    pub flags: String,
    /// In bytes.
    pub alignment: u64,
}

/// An entry of a symbol table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Symbol {
    /// As the table spells it.
    pub name: String,
    /// The version of a dynamic symbol, such as `GLIBC_2.34`.
    pub version: Option<String>,
    /// Usually an address.
    pub value: u64,
    /// In bytes.
    pub size: u64,
    /// Such as `FUNC`.
    #[serde(rename = "type")]
    pub kind: String,
    /// Such as `GLOBAL`.
    pub binding: String,
    /// Such as `HIDDEN`.
    pub visibility: String,
    /// The name of its section, or `UND`, `ABS` or `COM`.
    pub section: String,
}

/// An entry of the dynamic section.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Dynamic {
    /// Such as `NEEDED`.
    pub tag: String,
    /// An address, a size, flags, or the offset of `string`.
    pub value: u64,
    /// The text, for tags that have one.
    pub string: Option<String>,
}

/// A relocation.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Relocation {
    /// The section that lists it, such as `.rela.plt`.
    pub section: String,
    /// The place that is patched.
    pub offset: u64,
    /// Such as `R_X86_64_JUMP_SLOT`. A packed relative relocation is `RELR`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The symbol that it refers to.
    pub symbol: Option<String>,
    /// `None` where the addend is stored in the place itself.
    pub addend: Option<i64>,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}
