//! Thin and universal files.

use object::macho::{self as format, MachHeader64};
use object::read::macho::{FatArch, MachHeader, MachOFatFile};
use object::{Endianness, FileKind};

use super::{ENDIAN, ImageLocation, MachO, damaged};
use crate::part::Part;

/// Java's class files share the magic number, and have their version, 45 or more, in this place.
const MOST_SLICES: u32 = 32;

struct Slice<'a> {
    architecture: String,
    offset: u64,
    data: &'a [u8],
}

/// Goes by the first eight bytes.
pub(crate) fn is_macho(data: &[u8]) -> bool {
    let word = |at: usize| data.get(at..)?.first_chunk().copied().map(u32::from_be_bytes);
    match word(0) {
        Some(format::FAT_MAGIC | format::FAT_MAGIC_64) => word(4).is_some_and(|n| n <= MOST_SLICES),
        Some(format::MH_MAGIC | format::MH_CIGAM | format::MH_MAGIC_64 | format::MH_CIGAM_64) => {
            true
        }
        _ => false,
    }
}

impl<'a> MachO<'a> {
    pub(crate) fn parse(data: &'a [u8], part: &Part) -> Result<Self, String> {
        let slices = slices(data).map_err(damaged)?;
        let list = |describe: fn(&Slice<'_>) -> String| {
            slices.iter().map(describe).collect::<Vec<_>>().join(", ")
        };
        let architectures = || list(|slice| slice.architecture.clone());
        let found = match part {
            Part::Architecture(wanted) => (slices.iter().find(|slice| slice.is_for(wanted)))
                .ok_or_else(|| {
                    format!("it has no code for {wanted}, only for {}", architectures())
                }),
            Part::AtOffset(offset) => (slices.iter().find(|slice| slice.covers(*offset)))
                .ok_or_else(|| format!("none of its binaries lies at offset {offset:#x}")),
            Part::Uuid(wanted) | Part::Loaded(wanted) => {
                // Apple's tools print it in capitals, with dashes.
                let plain = Some(wanted.replace('-', "").to_ascii_lowercase());
                slices.iter().find(|slice| slice.uuid() == plain).ok_or_else(|| {
                    let found = list(|slice| slice.uuid().unwrap_or_else(|| "missing".into()));
                    format!("its UUID is {found}, but {wanted} is wanted")
                })
            }
            Part::Whole | Part::Image { .. } => match &slices[..] {
                [only] => Ok(only),
                [] => Err("it is a universal file that holds nothing".into()),
                _ => Err(format!("it holds {}; choose one with --arch", architectures())),
            },
        };
        found?.parse()
    }
}

impl<'a> Slice<'a> {
    fn parse(&self) -> Result<MachO<'a>, String> {
        let object = object::File::parse(self.data).map_err(damaged)?;
        MachO::new(object, self.data, ImageLocation::AtOffset(self.offset))
    }

    fn uuid(&self) -> Option<String> {
        self.parse().ok()?.uuid()
    }

    fn is_for(&self, architecture: &str) -> bool {
        architecture.to_ascii_lowercase().replace("aarch64", "arm64") == self.architecture
    }

    fn covers(&self, offset: u64) -> bool {
        offset.checked_sub(self.offset).is_some_and(|inside| inside < self.data.len() as u64)
    }
}

fn slices(data: &[u8]) -> object::Result<Vec<Slice<'_>>> {
    fn universal<Fat: FatArch>(file: &[u8]) -> object::Result<Vec<Slice<'_>>> {
        let slice = |entry: &Fat| {
            let architecture = architecture(entry.cputype(), entry.cpusubtype());
            Ok(Slice { architecture, offset: entry.file_range().0, data: entry.data(file)? })
        };
        MachOFatFile::<Fat>::parse(file)?.arches().iter().map(slice).collect()
    }
    match FileKind::parse(data)? {
        FileKind::MachOFat32 => universal::<format::FatArch32>(data),
        FileKind::MachOFat64 => universal::<format::FatArch64>(data),
        _ => {
            let architecture = MachHeader64::<Endianness>::parse(data, 0).map_or_else(
                |_| "a 32-bit machine".into(),
                |header| architecture(header.cputype(ENDIAN), header.cpusubtype(ENDIAN)),
            );
            Ok(vec![Slice { architecture, offset: 0, data }])
        }
    }
}

/// As `lipo` names it.
fn architecture(cpu: u32, subtype: u32) -> String {
    match (cpu, subtype & !format::CPU_SUBTYPE_MASK) {
        (format::CPU_TYPE_ARM64, format::CPU_SUBTYPE_ARM64E) => "arm64e".into(),
        (format::CPU_TYPE_ARM64, _) => "arm64".into(),
        (format::CPU_TYPE_X86_64, format::CPU_SUBTYPE_X86_64_H) => "x86_64h".into(),
        (format::CPU_TYPE_X86_64, _) => "x86_64".into(),
        (format::CPU_TYPE_X86, _) => "i386".into(),
        _ => format!("CPU type {cpu:#x}"),
    }
}
