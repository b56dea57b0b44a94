//! The namespaces, types and functions that lie around the functions without a linkage name.
//!
//! An entry does not refer to its parent, so this takes a pass over the unit.

use foldhash::HashMap;
use gimli::{UnitOffset, constants as dw};

use super::UnitRef;
use super::entries::Entry;

pub(super) struct Outline {
    parents: HashMap<UnitOffset, UnitOffset>,
    /// The unit has line tables only, and lists all functions side by side wherever they are defined.
    pub(super) is_flat: bool,
}

/// By whether a unit is in the supplement, and its offset there.
#[derive(Default)]
pub(super) struct Outlines(HashMap<(bool, usize), Outline>);

impl Outlines {
    /// That of the unit which holds `entry`.
    pub(super) fn of(&mut self, entry: Entry<'_, '_>) -> &Outline {
        let key = (entry.is_in_supplement, entry.unit.header.offset().0);
        self.0.entry(key).or_insert_with(|| {
            let mut outline = Outline { parents: HashMap::default(), is_flat: true };
            // Damage is reported when the unit itself is read.
            let _ = outline.read(entry.unit);
            outline
        })
    }
}

impl Outline {
    pub(super) fn parent(&self, entry: UnitOffset) -> Option<UnitOffset> {
        self.parents.get(&entry).copied()
    }

    fn read(&mut self, unit: UnitRef<'_, '_>) -> gimli::Result<()> {
        let mut enclosing: Vec<(isize, UnitOffset)> = Vec::new();
        let mut entries = unit.entries_raw(None)?;
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            entries.skip_attributes(abbreviation.attributes())?;
            while enclosing.pop_if(|(outer, _)| *outer >= depth).is_some() {}
            match abbreviation.tag() {
                dw::DW_TAG_namespace
                | dw::DW_TAG_class_type
                | dw::DW_TAG_structure_type
                | dw::DW_TAG_union_type
                | dw::DW_TAG_enumeration_type => {
                    self.is_flat = false;
                    enclosing.push((depth, offset));
                }
                dw::DW_TAG_base_type | dw::DW_TAG_partial_unit | dw::DW_TAG_imported_unit => {
                    self.is_flat = false;
                }
                dw::DW_TAG_subprogram => {
                    enclosing.push((depth, offset));
                    let has = |name| abbreviation.attributes().iter().any(|it| it.name() == name);
                    if has(dw::DW_AT_name)
                        && !has(dw::DW_AT_linkage_name)
                        && !has(dw::DW_AT_MIPS_linkage_name)
                    {
                        self.note_parents(&enclosing);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn note_parents(&mut self, enclosing: &[(isize, UnitOffset)]) {
        for &[(_, parent), (_, child)] in enclosing.array_windows().rev() {
            if self.parents.insert(child, parent).is_some() {
                return;
            }
        }
    }
}
