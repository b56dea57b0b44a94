//! Only files of the format that was asked for are handed to a worker.

use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::digest::Stamp;
use crate::macho;
use crate::open::open_regular;
use crate::want::Want;

#[derive(Clone, Copy)]
pub(super) enum Format {
    Elf,
    MachO,
    SharedCache,
    PortablePdb,
}

pub(super) fn open_as(
    format: Format,
    root: Option<BorrowedFd<'_>>,
    path: &Path,
) -> io::Result<(Stamp, File)> {
    let file = open_regular(root, path)?;
    let mut start = [0; 8];
    let is_read = file.read_exact_at(&mut start, 0).is_ok();
    let (is_format, name) = match format {
        Format::Elf => (start.starts_with(&object::elf::ELFMAG), "an ELF file"),
        Format::MachO => (macho::is_macho(&start), "a Mach-O file"),
        Format::SharedCache => (macho::is_shared_cache(&start), "a dyld shared cache"),
        Format::PortablePdb => (start.starts_with(b"BSJB"), "a portable PDB"),
    };
    if !(is_read && is_format) {
        return Err(io::Error::other(format!("it is not {name}")));
    }
    Ok((Stamp::of(&file)?, file))
}

impl Want {
    pub(super) fn format(&self) -> Format {
        match self {
            Self::Dsym => Format::MachO,
            Self::Subcache(_) => Format::SharedCache,
            Self::Pdb => Format::PortablePdb,
            _ => Format::Elf,
        }
    }
}
