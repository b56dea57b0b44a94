//! What an entry says of itself, which may lie several references away, in another unit or file.

use std::cell::OnceCell;

use gimli::{AttributeValue, DebugInfoOffset, UnitOffset, constants as dw};

use super::{Dwarf, Reader, Unit, UnitRef};

/// Real chains have three links: a concrete instance, its abstract origin, and that one's declaration.
const LONGEST_CHAIN: u32 = 16;

type LazyUnit<'a> = OnceCell<Option<Box<Unit<'a>>>>;

/// The units of a file, each parsed when something first refers into it.
struct Units<'d, 'a> {
    dwarf: &'d Dwarf<'a>,
    units: Vec<(gimli::UnitHeader<Reader<'a>>, LazyUnit<'a>)>,
}

impl<'d, 'a> Units<'d, 'a> {
    fn new(dwarf: &'d Dwarf<'a>) -> Self {
        let mut headers = dwarf.units();
        let units = std::iter::from_fn(|| headers.next().ok()?)
            .map(|header| (header, OnceCell::new()))
            .collect();
        Self { dwarf, units }
    }

    fn find(&self, offset: DebugInfoOffset) -> Option<(UnitRef<'_, 'a>, UnitOffset)> {
        let (header, unit) = self.units
            [..self.units.partition_point(|(header, _)| header.offset().0 <= offset.0)]
            .last()?;
        let parse = || {
            self.dwarf.unit(*header).ok().map(|unit| Box::new(Unit { line_program: None, ..unit }))
        };
        Some((
            unit.get_or_init(parse).as_ref()?.unit_ref(self.dwarf),
            offset.to_unit_offset(header)?,
        ))
    }
}

/// An entry, in the main file or in its supplement.
#[derive(Clone, Copy)]
pub(super) struct Entry<'u, 'a> {
    pub(super) unit: UnitRef<'u, 'a>,
    pub(super) offset: UnitOffset,
    pub(super) is_in_supplement: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Description<'a> {
    pub(super) tag: Option<gimli::DwTag>,
    pub(super) linkage_name: Option<&'a [u8]>,
    pub(super) name: Option<&'a [u8]>,
    pub(super) line: Option<u64>,
    pub(super) column: Option<u64>,
    pub(super) is_external: bool,
}

impl<'a> Description<'a> {
    /// What a symbol for it would be called, unless the compiler left out a linkage name.
    pub(super) fn symbol_name(&self) -> &'a [u8] {
        self.linkage_name.or(self.name).unwrap_or_default()
    }
}

pub(super) type Reference<'a> = Option<AttributeValue<Reader<'a>>>;

pub(super) struct Entries<'d, 'a> {
    main: Units<'d, 'a>,
    supplement: Option<Units<'d, 'a>>,
}

impl<'d, 'a> Entries<'d, 'a> {
    pub(super) fn new(dwarf: &'d Dwarf<'a>) -> Self {
        Self { main: Units::new(dwarf), supplement: dwarf.sup().map(Units::new) }
    }

    /// All that is said of `entry`, and the last entry that has a say: its declaration.
    pub(super) fn describe<'u>(
        &'u self,
        mut entry: Entry<'u, 'a>,
    ) -> gimli::Result<(Description<'a>, Entry<'u, 'a>)> {
        let (mut known, mut reference) = describe_alone(entry.unit, entry.offset)?;
        for _ in 0..LONGEST_CHAIN {
            let Some(target) = self.follow(entry, reference) else { break };
            let (more, next) = describe_alone(target.unit, target.offset)?;
            known = Description {
                tag: known.tag,
                linkage_name: known.linkage_name.or(more.linkage_name),
                name: known.name.or(more.name),
                line: known.line.or(more.line),
                column: known.column.or(more.column),
                is_external: known.is_external || more.is_external,
            };
            (entry, reference) = (target, next);
        }
        Ok((known, entry))
    }

    fn follow<'u>(
        &'u self,
        from: Entry<'u, 'a>,
        reference: Reference<'a>,
    ) -> Option<Entry<'u, 'a>> {
        let (offset, is_in_supplement) = match reference? {
            AttributeValue::UnitRef(offset) => return Some(Entry { offset, ..from }),
            AttributeValue::DebugInfoRef(offset) => (offset, from.is_in_supplement),
            AttributeValue::DebugInfoRefSup(offset) => (offset, true),
            _ => return None,
        };
        let file = if is_in_supplement { self.supplement.as_ref()? } else { &self.main };
        let (unit, offset) = file.find(offset)?;
        Some(Entry { unit, offset, is_in_supplement })
    }
}

/// What one entry says itself, and the entry that it refers to for the rest.
pub(super) fn describe_alone<'a>(
    unit: UnitRef<'_, 'a>,
    offset: UnitOffset,
) -> gimli::Result<(Description<'a>, Reference<'a>)> {
    let mut entries = unit.entries_raw(Some(offset))?;
    let (mut description, mut reference) = (Description::default(), None);
    let Some(abbreviation) = entries.read_abbreviation()? else { return Ok((description, None)) };
    description.tag = Some(abbreviation.tag());
    for specification in abbreviation.attributes() {
        let attribute = entries.read_attribute(*specification)?;
        let text = || unit.attr_string(attribute.value()).ok().map(|text| text.slice());
        match attribute.name() {
            dw::DW_AT_linkage_name | dw::DW_AT_MIPS_linkage_name => {
                description.linkage_name = text();
            }
            dw::DW_AT_name => description.name = text(),
            dw::DW_AT_decl_line => description.line = attribute.udata_value(),
            dw::DW_AT_decl_column => description.column = attribute.udata_value(),
            dw::DW_AT_external => description.is_external = true,
            dw::DW_AT_abstract_origin | dw::DW_AT_specification => {
                reference = Some(attribute.value());
            }
            _ => {}
        }
    }
    Ok((description, reference))
}
