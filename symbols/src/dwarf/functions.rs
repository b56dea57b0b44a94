//! A function's name and first line.
//!
//! The name is its linkage name. Compilers leave that out for some C++ functions, and for all in a
//! build with line tables only. It is then made of the names of the entries around the function.

use std::borrow::Cow;

use foldhash::HashMap;
use gimli::{AttributeValue, UnitOffset, constants as dw};

use super::entries::{Description, Entries, Entry, describe_alone};
use super::outline::Outlines;
use super::{Dwarf, UnitRef};
use crate::demangle;
use crate::index::{Function, IndexBuilder, UnscopedId};

const DEEPEST_PATH: usize = 32;

#[derive(Clone, Copy)]
pub(super) struct Named<'a> {
    pub(super) function: Function,
    /// Set if nothing says where it is defined, in which case `function` has no name yet.
    pub(super) unscoped: Option<UnscopedId>,
    pub(super) symbol_name: &'a [u8],
}

pub(super) struct Functions<'d, 'a> {
    entries: Entries<'d, 'a>,
    outlines: Outlines,
    /// By the place of an abstract origin: whether it is in the supplement, and its offset there.
    origins: HashMap<(bool, usize), Named<'a>>,
}

impl<'d, 'a> Functions<'d, 'a> {
    pub(super) fn new(dwarf: &'d Dwarf<'a>) -> Self {
        let (outlines, origins) = Default::default();
        Self { entries: Entries::new(dwarf), outlines, origins }
    }

    pub(super) fn symbol_name(
        &self,
        unit: UnitRef<'_, 'a>,
        offset: UnitOffset,
    ) -> gimli::Result<&'a [u8]> {
        Ok(self.entries.describe(Entry { unit, offset, is_in_supplement: false })?.0.symbol_name())
    }

    /// `is_nested` is what [`has_nested_names`] says of the unit.
    pub(super) fn at(
        &mut self,
        builder: &mut IndexBuilder,
        unit: UnitRef<'_, 'a>,
        offset: UnitOffset,
        is_nested: bool,
    ) -> gimli::Result<Named<'a>> {
        let (own, reference) = describe_alone(unit, offset)?;
        let says_nothing = own.linkage_name.is_none() && own.name.is_none() && own.line.is_none();
        let origin = match reference.filter(|_| says_nothing) {
            Some(AttributeValue::UnitRef(offset)) => {
                Some((false, unit.header.offset().0.wrapping_add(offset.0)))
            }
            Some(AttributeValue::DebugInfoRef(offset)) => Some((false, offset.0)),
            Some(AttributeValue::DebugInfoRefSup(offset)) => Some((true, offset.0)),
            _ => None,
        };
        if let Some(named) = origin.and_then(|origin| self.origins.get(&origin)) {
            return Ok(*named);
        }
        let (whole, declaration) =
            self.entries.describe(Entry { unit, offset, is_in_supplement: false })?;
        let symbol_name = whole.symbol_name();
        let name = if is_nested && whole.linkage_name.is_none() && !symbol_name.is_empty() {
            path(&self.entries, &mut self.outlines, declaration, &whole)?.map(Cow::Owned)
        } else {
            Some(Cow::Borrowed(symbol_name))
        };
        let function = Function {
            name: builder.string(name.as_deref().unwrap_or_default()),
            start_line: whole.line.and_then(|line| line.try_into().ok()).unwrap_or(0),
            ..Function::default()
        };
        let unscoped = name.is_none().then(|| builder.unscoped_function(symbol_name));
        let named = Named { function, unscoped, symbol_name };
        self.origins.extend(origin.map(|origin| (origin, named)));
        Ok(named)
    }
}

/// Whether the unit's language has functions whose own names are only the last part of a path.
pub(super) fn has_nested_names(unit: UnitRef<'_, '_>) -> gimli::Result<bool> {
    let language = unit.entry(unit.header.root_offset())?.attr_value(dw::DW_AT_language);
    Ok(matches!(
        language,
        Some(AttributeValue::Language(
            dw::DW_LANG_C_plus_plus
                | dw::DW_LANG_C_plus_plus_03
                | dw::DW_LANG_C_plus_plus_11
                | dw::DW_LANG_C_plus_plus_14
                | dw::DW_LANG_C_plus_plus_17
                | dw::DW_LANG_C_plus_plus_20
                | dw::DW_LANG_ObjC_plus_plus
                | dw::DW_LANG_Rust
        ))
    ))
}

/// The whole name of a function without a linkage name. `None` if its unit does not tell.
fn path<'u, 'a>(
    entries: &'u Entries<'_, 'a>,
    outlines: &mut Outlines,
    mut entry: Entry<'u, 'a>,
    function: &Description<'a>,
) -> gimli::Result<Option<Vec<u8>>> {
    let name = function.symbol_name();
    if !function.is_external && outlines.of(entry).is_flat {
        return Ok(None);
    }
    let (mut parts, mut inner) = (vec![Cow::Borrowed(name)], *function);
    while parts.len() < DEEPEST_PATH
        && let Some(offset) = outlines.of(entry).parent(entry.offset)
    {
        let outer;
        (outer, entry) = entries.describe(Entry { offset, ..entry })?;
        let is_namespace = outer.tag == Some(dw::DW_TAG_namespace);
        // It is `extern "C"`, so its own name is its linkage name.
        if is_namespace && inner.is_external {
            break;
        }
        if let Some(linkage_name) = outer.linkage_name.filter(|_| is_function(&outer)) {
            let text = demangle(&String::from_utf8_lossy(linkage_name)).into_owned();
            parts.push(text.into_bytes().into());
            break;
        }
        parts.push(match outer.name {
            Some(name) => name.into(),
            None if is_namespace => b"(anonymous namespace)".into(),
            None => unnamed_type(&outer, &inner).into_bytes().into(),
        });
        inner = outer;
    }
    parts.reverse();
    Ok(Some(parts.join(&b"::"[..])))
}

fn is_function(entry: &Description<'_>) -> bool {
    entry.tag == Some(dw::DW_TAG_subprogram)
}

/// Its number among its siblings would not be the one in linkage names, since unused types are left out.
fn unnamed_type(it: &Description<'_>, member: &Description<'_>) -> String {
    let is_lambda = member.name.is_some_and(|name| name.starts_with(b"operator()"));
    let kind = if is_lambda { "lambda" } else { "unnamed type" };
    match (it.line, it.column) {
        (Some(line), Some(column)) => format!("{{{kind} at {line}:{column}}}"),
        (Some(line), None) => format!("{{{kind} at {line}}}"),
        (None, _) => format!("{{{kind}}}"),
    }
}
