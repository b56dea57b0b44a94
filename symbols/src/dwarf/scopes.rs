//! The tree of functions and inlined calls in a unit.

use std::ops::Range;

use gimli::{AttributeValue, constants as dw};

use super::UnitRef;
use super::definitions::Definitions;
use super::functions::{Functions, has_nested_names};
use super::lines::FileTable;
use crate::code::Code;
use crate::index::{IndexBuilder, ScopeId};

pub(super) fn read<'a>(
    builder: &mut IndexBuilder,
    definitions: &mut Definitions,
    unit: UnitRef<'_, 'a>,
    functions: &mut Functions<'_, 'a>,
    files: &mut FileTable<'_, '_>,
    code: &Code,
) -> gimli::Result<Vec<(Range<u64>, ScopeId)>> {
    let mut spans = Vec::new();
    // The enclosing functions and calls by depth. `None` is one without code, so all inside it is dead.
    let mut enclosing: Vec<(isize, Option<ScopeId>)> = Vec::new();
    let mut ranges = Vec::new();
    let is_nested = has_nested_names(unit)?;
    let mut entries = unit.entries_raw(None)?;
    while !entries.is_empty() {
        let (offset, depth) = (entries.next_offset(), entries.next_depth());
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        while enclosing.pop_if(|(outer, _)| *outer >= depth).is_some() {}
        let parent = enclosing.last().and_then(|(_, scope)| *scope);
        let is_call = abbreviation.tag() == dw::DW_TAG_inlined_subroutine;
        if !is_call && abbreviation.tag() != dw::DW_TAG_subprogram {
            entries.skip_attributes(abbreviation.attributes())?;
            continue;
        }
        let has = |name| abbreviation.attributes().iter().any(|it| it.name() == name);
        let has_code = has(dw::DW_AT_low_pc) || has(dw::DW_AT_ranges);
        if !has_code || (is_call && parent.is_none()) {
            if !is_call && !has(dw::DW_AT_declaration) {
                if !has(dw::DW_AT_inline) {
                    definitions.add_without_code(functions.symbol_name(unit, offset)?);
                // An external one may be only a header's stand-in for a function that lies elsewhere.
                } else if !has(dw::DW_AT_external) && !is_nested {
                    definitions.add_unplaced(functions.symbol_name(unit, offset)?);
                }
            }
            entries.skip_attributes(abbreviation.attributes())?;
            enclosing.push((depth, parent.filter(|_| is_call)));
            continue;
        }

        let mut entry = Entry::default();
        for specification in abbreviation.attributes() {
            entry.note(unit, &entries.read_attribute(*specification)?, &mut ranges)?;
        }
        ranges.extend(entry.single_range());
        let is_kept = |range: &Range<u64>| {
            if is_call { code.contains(range.start) } else { code.has_function(range) }
        };
        ranges.retain(|range| !range.is_empty() && is_kept(range));
        // A call whose own ranges are empty may still hold calls that have some.
        let scope = if is_call || !ranges.is_empty() {
            let named = functions.at(builder, unit, offset, is_nested)?;
            let scope = if let Some(parent) = parent.filter(|_| is_call) {
                let call = files.location(builder, entry.call_file, entry.call_line);
                builder.inlined_scope(named.function, parent, call)
            } else {
                let starts = ranges.iter().map(|range| range.start);
                definitions.add(named.symbol_name, starts, named.function.start_line);
                builder.function_scope(named.function)
            };
            // A chain that is too deep gets no further scope.
            if let Some(unscoped) = named.unscoped.filter(|_| Some(scope) != parent) {
                builder.name_by_place(scope, unscoped);
            }
            Some(scope)
        } else {
            definitions.add_unplaced(functions.symbol_name(unit, offset)?);
            None
        };
        spans.extend(ranges.drain(..).filter_map(|range| Some((range, scope?))));
        enclosing.push((depth, scope));
    }
    Ok(spans)
}

#[derive(Default)]
struct Entry {
    low: Option<u64>,
    high: Option<u64>,
    size: Option<u64>,
    call_file: Option<u64>,
    call_line: u64,
}

impl Entry {
    fn note<'a>(
        &mut self,
        unit: UnitRef<'_, 'a>,
        attribute: &gimli::Attribute<super::Reader<'a>>,
        ranges: &mut Vec<Range<u64>>,
    ) -> gimli::Result<()> {
        match attribute.name() {
            dw::DW_AT_low_pc => self.low = unit.attr_address(attribute.value())?,
            dw::DW_AT_high_pc => match attribute.value() {
                AttributeValue::Udata(size) => self.size = Some(size),
                value => self.high = unit.attr_address(value)?,
            },
            dw::DW_AT_ranges => {
                if let Some(mut list) = unit.attr_ranges(attribute.value())? {
                    while let Some(range) = list.next()? {
                        ranges.push(range.begin..range.end);
                    }
                }
            }
            dw::DW_AT_call_file => self.call_file = attribute.udata_value(),
            dw::DW_AT_call_line => self.call_line = attribute.udata_value().unwrap_or(0),
            _ => {}
        }
        Ok(())
    }

    fn single_range(&self) -> Option<Range<u64>> {
        let low = self.low?;
        Some(low..self.high.or_else(|| low.checked_add(self.size?))?)
    }
}
