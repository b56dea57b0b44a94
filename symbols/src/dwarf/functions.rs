//! A function's name and first line, which may lie several references away, in another unit or file.

use std::cell::OnceCell;

use foldhash::HashMap;
use gimli::{AttributeValue, DebugInfoOffset, UnitOffset, constants as dw};

use super::{Dwarf, Reader, Unit, UnitRef};
use crate::index::{Function, IndexBuilder};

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

#[derive(Clone, Copy, Default)]
struct Description<'a> {
    linkage_name: Option<&'a [u8]>,
    name: Option<&'a [u8]>,
    line: Option<u64>,
}

pub(super) struct Functions<'d, 'a> {
    main: Units<'d, 'a>,
    supplement: Option<Units<'d, 'a>>,
    /// By the place of an abstract origin: whether it is in the supplement, and its offset there.
    origins: HashMap<(bool, usize), Function>,
}

impl<'d, 'a> Functions<'d, 'a> {
    pub(super) fn new(dwarf: &'d Dwarf<'a>) -> Self {
        Self {
            main: Units::new(dwarf),
            supplement: dwarf.sup().map(Units::new),
            origins: HashMap::default(),
        }
    }

    pub(super) fn at(
        &mut self,
        builder: &mut IndexBuilder,
        unit: UnitRef<'_, 'a>,
        offset: UnitOffset,
    ) -> gimli::Result<Function> {
        let (own, reference) = describe(unit, offset)?;
        let says_nothing = own.linkage_name.is_none() && own.name.is_none() && own.line.is_none();
        let origin = match reference.filter(|_| says_nothing) {
            Some(AttributeValue::UnitRef(offset)) => {
                Some((false, unit.header.offset().0.wrapping_add(offset.0)))
            }
            Some(AttributeValue::DebugInfoRef(offset)) => Some((false, offset.0)),
            Some(AttributeValue::DebugInfoRefSup(offset)) => Some((true, offset.0)),
            _ => None,
        };
        if let Some(function) = origin.and_then(|origin| self.origins.get(&origin)) {
            return Ok(*function);
        }
        let whole = self.follow(unit, own, reference)?;
        let function = Function {
            name: builder.string(whole.linkage_name.or(whole.name).unwrap_or_default()),
            start_line: whole.line.and_then(|line| line.try_into().ok()).unwrap_or(0),
            ..Function::default()
        };
        self.origins.extend(origin.map(|origin| (origin, function)));
        Ok(function)
    }

    fn follow<'u>(
        &'u self,
        mut unit: UnitRef<'u, 'a>,
        mut known: Description<'a>,
        mut reference: Option<AttributeValue<Reader<'a>>>,
    ) -> gimli::Result<Description<'a>> {
        let mut file = Some(&self.main);
        for _ in 0..LONGEST_CHAIN {
            let target = match reference {
                Some(AttributeValue::UnitRef(offset)) => Some((unit, offset)),
                Some(AttributeValue::DebugInfoRef(offset)) => {
                    file.and_then(|file| file.find(offset))
                }
                Some(AttributeValue::DebugInfoRefSup(offset)) => {
                    file = self.supplement.as_ref();
                    file.and_then(|file| file.find(offset))
                }
                _ => None,
            };
            let Some((target_unit, offset)) = target else { break };
            let (more, next) = describe(target_unit, offset)?;
            known = Description {
                linkage_name: known.linkage_name.or(more.linkage_name),
                name: known.name.or(more.name),
                line: known.line.or(more.line),
            };
            (unit, reference) = (target_unit, next);
        }
        Ok(known)
    }
}

/// What one entry says itself, and the entry that it refers to for the rest.
fn describe<'a>(
    unit: UnitRef<'_, 'a>,
    offset: UnitOffset,
) -> gimli::Result<(Description<'a>, Option<AttributeValue<Reader<'a>>>)> {
    let mut entries = unit.entries_raw(Some(offset))?;
    let (mut description, mut reference) = (Description::default(), None);
    for specification in
        entries.read_abbreviation()?.map_or(&[][..], |abbreviation| abbreviation.attributes())
    {
        let attribute = entries.read_attribute(*specification)?;
        let text = || unit.attr_string(attribute.value()).ok().map(|text| text.slice());
        match attribute.name() {
            dw::DW_AT_linkage_name | dw::DW_AT_MIPS_linkage_name => {
                description.linkage_name = text();
            }
            dw::DW_AT_name => description.name = text(),
            dw::DW_AT_decl_line => description.line = attribute.udata_value(),
            dw::DW_AT_abstract_origin | dw::DW_AT_specification => {
                reference = Some(attribute.value());
            }
            _ => {}
        }
    }
    Ok((description, reference))
}
