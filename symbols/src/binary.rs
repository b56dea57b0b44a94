//! A binary of any format. Only workers run this.

use profd_unwind::TableBuilder;

use crate::assembly::Assembly;
use crate::elf::Elf;
use crate::files::{Files, Found};
use crate::go;
use crate::index::{Findings, Reach};
use crate::indexing;
use crate::inspect::{self, Inspection};
use crate::macho::{self, MachO};
use crate::module_info::Identity;
use crate::part::Part;

pub(crate) enum Binary<'a> {
    Elf(Elf<'a>),
    MachO(MachO<'a>),
    Assembly(Assembly<'a>),
}

impl<'a> Binary<'a> {
    /// `subcaches` is what [`macho::subcaches`] gave.
    pub(crate) fn parse(
        data: &'a [u8],
        part: &Part,
        subcaches: &'a [Found],
    ) -> Result<Self, String> {
        if macho::is_shared_cache(data) {
            return MachO::in_shared_cache(data, subcaches, part).map(Self::MachO);
        }
        match part {
            Part::Image { .. } => Err("it is not a dyld shared cache".into()),
            _ if macho::is_macho(data) => MachO::parse(data, part).map(Self::MachO),
            Part::Architecture(_) => Err("it is not a Mach-O file, so it has no slices".into()),
            Part::Loaded(_) => Err("it is not the Mach-O file that was said to be loaded".into()),
            _ if data.starts_with(&object::elf::ELFMAG) => Elf::parse(data).map(Self::Elf),
            _ if data.starts_with(b"MZ") => Assembly::parse(data).map(Self::Assembly),
            _ => Err("it is not an ELF file, nor a Mach-O file".into()),
        }
    }

    pub(crate) fn identity(&self) -> Identity {
        match self {
            Self::Elf(binary) => binary.identity(go::runtime(binary)),
            Self::MachO(binary) => binary.identity(),
            Self::Assembly(binary) => binary.identity(),
        }
    }

    pub(crate) fn unwind_table(&self) -> Vec<u8> {
        match self {
            Self::Elf(binary) => indexing::elf::unwind_table(binary),
            Self::MachO(binary) => TableBuilder::for_binary(&binary.object).finish(),
            Self::Assembly(binary) => binary.unwind_table(),
        }
    }

    pub(crate) fn index(&self, files: &mut dyn Files, reach: Reach) -> (Findings, Vec<u8>) {
        match self {
            Self::Elf(binary) => indexing::elf::index(binary, files, reach),
            Self::MachO(binary) => indexing::macho::index(binary, files, reach),
            Self::Assembly(binary) => binary.index(files, reach),
        }
    }

    pub(crate) fn inspect(&self) -> Result<Inspection, String> {
        match self {
            Self::Elf(binary) => inspect::elf(binary),
            Self::MachO(binary) => inspect::macho(binary),
            Self::Assembly(_) => {
                Err("it is a .NET assembly; only ELF and Mach-O files are inspected".into())
            }
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn an_elf_file_is_never_the_image_that_a_process_announces() {
        let elf = std::fs::read("/bin/sh").unwrap();
        assert!(Binary::parse(&elf, &Part::Uuid("00".into()), &[]).is_ok());
        assert!(Binary::parse(&elf, &Part::Loaded("00".into()), &[]).is_err());
    }
}
