//! Reads two of a running JVM's flags, through the tables that it exports for debuggers.
//!
//! Its command line would not do: flags also come from files and variables, and it may hold secrets.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    sync::{Arc, OnceLock},
};

use crate::sampler::PinnedFile;

/// No table that is read here has this many entries.
const MAX_ENTRIES: u64 = 1 << 15;
const SHT_DYNSYM: u64 = 11;
const SHF_EXECINSTR: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Flags {
    pub preserves_frame_pointer: bool,
    pub dumps_map_at_exit: bool,
}

/// Holds `None` if they could not be read.
pub(super) type FlagsSlot = Arc<OnceLock<Option<Flags>>>;

/// Must not run before the JVM has generated code, by when it has parsed its arguments.
pub(super) struct Probe {
    pub library: PinnedFile,
    /// The address of the library's code, less its offset in the file.
    pub code_origin: u64,
    pub memory: File,
    pub slot: FlagsSlot,
}

impl Probe {
    pub(super) fn run(self) {
        self.slot.get_or_init(|| self.flags());
    }

    fn flags(&self) -> Option<Flags> {
        let (library, memory) = (Bytes(&self.library.open().ok()?), Bytes(&self.memory));
        let table = |name| {
            let exported = self.code_origin.wrapping_add(library.export(name)?);
            Some(Entries { memory, first: memory.word(exported, 0)? })
        };
        let (fields, types) = (table("gHotSpotVMStructs")?, table("gHotSpotVMTypes")?);
        // A type is its name, its base's, three booleans and its size.
        let of_type = |name| Some((name, memory.word(types.find(40, &[name])?, 32)?));
        let (flag, size) = of_type("JVMFlag").or_else(|| of_type("Flag"))?;
        // A field is its type's name, its own, its C type, a boolean, its offset and its address.
        let offset = |name| memory.word(fields.find(48, &[flag, name])?, 32);
        let value = |name| memory.word(memory.word(fields.find(48, &[flag, name])?, 40)?, 0);
        let (name_offset, value_offset) = (offset("_name")?, offset("_addr")?);
        let names = Entries { memory, first: value("flags")?.wrapping_add(name_offset) };
        let is_set = |name| {
            let flag = names.find(size, &[name])?.wrapping_sub(name_offset);
            Some(memory.number::<1>(memory.word(flag, value_offset)?, 0)? != 0)
        };
        Some(Flags {
            preserves_frame_pointer: is_set("PreserveFramePointer")?,
            dumps_map_at_exit: is_set("DumpPerfMapAtExit").unwrap_or(false),
        })
    }
}

/// An array whose entries begin with pointers to names. A null pointer ends it.
struct Entries<'a> {
    memory: Bytes<'a>,
    first: u64,
}

impl Entries<'_> {
    fn find(&self, size: u64, names: &[&str]) -> Option<u64> {
        let entries = (0..MAX_ENTRIES).map(|it| self.first.wrapping_add(it.wrapping_mul(size)));
        let has = |entry, (offset, name): (u64, &&str)| {
            self.memory.word(entry, offset).is_some_and(|text| self.memory.has_text(text, name))
        };
        entries
            .take_while(|&entry| self.memory.word(entry, 0).is_some_and(|name| name != 0))
            .find(|&entry| (0..).step_by(8).zip(names).all(|it| has(entry, it)))
    }
}

/// A file or a process's memory, read a few bytes at a time so that nothing in it sets a size.
#[derive(Clone, Copy)]
struct Bytes<'a>(&'a File);

impl Bytes<'_> {
    fn number<const SIZE: usize>(self, base: u64, offset: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact_at(&mut bytes[..SIZE], base.checked_add(offset)?).ok()?;
        Some(u64::from_le_bytes(bytes))
    }

    fn word(self, base: u64, offset: u64) -> Option<u64> {
        self.number::<8>(base, offset)
    }

    fn has_text(self, address: u64, text: &str) -> bool {
        let mut bytes = vec![0; text.len() + 1];
        self.0.read_exact_at(&mut bytes, address).is_ok()
            && bytes.strip_suffix(&[0]) == Some(text.as_bytes())
    }

    /// Where a 64-bit ELF file's dynamic symbol is, counted from the origin of its code.
    ///
    /// A worker's answer would come too late for the first samples, and for a brief process.
    fn export(self, name: &str) -> Option<u64> {
        (self.number::<5>(0, 0)? == u64::from_le_bytes(*b"\x7fELF\x02\0\0\0")).then_some(())?;
        let first = self.word(0, 0x28)?;
        let section = |index: u64| first.wrapping_add(64 * index);
        let sections = (0..self.number::<2>(0, 0x3c)?).map(section);
        let is_code = |&it: &u64| self.word(it, 8).is_some_and(|flags| flags & SHF_EXECINSTR != 0);
        let code = sections.clone().find(is_code)?;
        let origin = self.word(code, 16)?.wrapping_sub(self.word(code, 24)?);
        let table = sections.clone().find(|&it| self.number::<4>(it, 4) == Some(SHT_DYNSYM))?;
        let texts = self.word(section(self.number::<4>(table, 40)?), 24)?;
        let (start, count) = (self.word(table, 24)?, self.word(table, 32)? / 24);
        let symbol =
            (0..count.min(MAX_ENTRIES)).map(|it| start.wrapping_add(24 * it)).find(|&it| {
                self.number::<4>(it, 0)
                    .is_some_and(|at| self.has_text(texts.wrapping_add(at), name))
            })?;
        Some(self.word(symbol, 8)?.wrapping_sub(origin))
    }
}
