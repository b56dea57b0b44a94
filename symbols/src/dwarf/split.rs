//! DWARF that lies in further files: the supplement that dwz shares between binaries, and the `.dwo`
//! files or `.dwp` package of `-gsplit-dwarf`.

use std::borrow::Cow;
use std::path::Path;

use gimli::{DwarfPackageSections, Reader as _};
use object::Object;

use super::{Dwarf, Reader, Sections, UnitRef};
use crate::elf::Elf;
use crate::files::{Files, Found, first_usable};
use crate::index::Findings;
use crate::want::Want;

/// `path` is where `file` was found, unless it is the binary itself.
pub(super) fn find_supplement(
    file: &Elf<'_>,
    path: Option<&str>,
    files: &mut dyn Files,
    findings: &mut Findings,
) -> Option<Found> {
    let (link, id) = match file.object.gnu_debugaltlink() {
        Ok(Some((link, id))) => (String::from_utf8_lossy(link).into(), hex::encode(id)),
        _ => standard_link(file)?,
    };
    let place = path.and_then(|path| Path::new(path).parent()).unwrap_or("".as_ref()).join(&link);
    let wants = [
        Want::BuildId(id.clone()),
        Want::Supplement(place.display().to_string()),
        Want::Download(id.clone()),
    ];
    let found = first_usable(files, wants, findings, |supplement| {
        match standard_link(supplement).map(|(_, id)| id).or_else(|| supplement.gnu_build_id()) {
            Some(found) if found == id => Ok(()),
            found => Err(format!(
                "its build-id is {}, but {id} is wanted",
                found.as_deref().unwrap_or("missing")
            )),
        }
    });
    if found.is_none() {
        findings.warn(format!(
            "inlined functions may be missing, because {link} (build-id {id}) was not found"
        ));
    }
    found
}

/// The path and checksum in DWARF 5's `.debug_sup`. The supplement holds the same checksum.
fn standard_link(file: &Elf<'_>) -> Option<(String, String)> {
    let section = file.section(".debug_sup").ok()?;
    // After a version and a flag.
    let mut rest = Reader::new(section.get(3..)?, file.endian());
    let path = rest.read_null_terminated_slice().ok()?.to_string_lossy().into();
    let length = rest.read_uleb128().ok()?.try_into().ok()?;
    Some((path, hex::encode(rest.get(..length)?)))
}

pub(super) struct Package<'a> {
    sections: DwarfPackageSections<Cow<'a, [u8]>>,
    endian: gimli::RunTimeEndian,
}

impl<'a> Package<'a> {
    pub(super) fn load(file: &Elf<'a>) -> Result<Self, String> {
        // Finding a unit checks its part of every section, also of those that are never read.
        let load = |id: gimli::SectionId| {
            let contents = file.section(id.dwo_name().unwrap_or(id.name()));
            contents.map_err(Box::<dyn std::error::Error>::from)
        };
        Ok(Self {
            sections: DwarfPackageSections::load(load).map_err(|error| error.to_string())?,
            endian: file.endian(),
        })
    }

    pub(super) fn open(&self) -> Option<gimli::DwarfPackage<Reader<'_>>> {
        self.sections
            .borrow(|bytes| Reader::new(bytes, self.endian), Reader::new(&[], self.endian))
            .ok()
    }
}

/// What the split units of one binary have in common.
pub(super) struct Shared<'s, 'a> {
    pub(super) main: &'s Sections<'s>,
    pub(super) package: Option<gimli::DwarfPackage<Reader<'a>>>,
}

/// Calls `read` on the full unit for which `skeleton` stands. `None` if that is nowhere to be found.
pub(super) fn with_full_unit<'a, T>(
    skeleton: UnitRef<'_, 'a>,
    shared: &Shared<'_, 'a>,
    files: &mut dyn Files,
    findings: &mut Findings,
    mut read: impl FnMut(UnitRef<'_, '_>) -> T,
) -> Option<T> {
    let id = skeleton.dwo_id?;
    let packaged =
        shared.package.as_ref().and_then(|package| package.find_cu(id, skeleton.dwarf).ok()?);
    if let Some(result) = packaged.and_then(|dwarf| read_matching(&dwarf, skeleton, &mut read)) {
        return Some(result);
    }
    let name =
        skeleton.attr_string(skeleton.dwo_name().ok()??).ok()?.to_string_lossy().into_owned();
    let directory =
        skeleton.comp_dir.map(|directory| directory.to_string_lossy().into()).unwrap_or_default();
    let mut result = None;
    first_usable(files, [Want::SplitUnit { directory, name: name.clone() }], findings, |file| {
        let sections = Sections::load(file, gimli::SectionId::dwo_name)?;
        let mut dwarf = sections.dwarf(None);
        dwarf.make_dwo(&shared.main.dwarf(None));
        result = Some(
            read_matching(&dwarf, skeleton, &mut read)
                .ok_or(format!("it does not hold the unit with id {:016x}", id.0))?,
        );
        Ok(())
    });
    if result.is_none() {
        findings.warn(format!("inlined functions may be missing, because {name} was not found"));
    }
    result
}

fn read_matching<T>(
    dwarf: &Dwarf<'_>,
    skeleton: UnitRef<'_, '_>,
    read: impl FnOnce(UnitRef<'_, '_>) -> T,
) -> Option<T> {
    let mut headers = dwarf.units();
    let mut units =
        std::iter::from_fn(|| headers.next().ok()?).filter_map(|header| dwarf.unit(header).ok());
    let mut unit = units.find(|unit| unit.dwo_id == skeleton.dwo_id)?;
    // These need relocating, so only the skeleton has them.
    (unit.low_pc, unit.addr_base) = (skeleton.low_pc, skeleton.addr_base);
    if unit.header.version() < 5 {
        unit.rnglists_base = skeleton.rnglists_base;
    }
    Some(read(unit.unit_ref(dwarf)))
}
