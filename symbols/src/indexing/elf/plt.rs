//! Names for the stubs through which a binary calls other libraries.
//! Each is named after the relocation of the GOT slot that it jumps through.

use foldhash::HashMap;
use object::{
    Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget, elf,
};

use super::symbols::SymbolTable;
use crate::elf::{Elf, Stub};
use crate::index::{Binding, IndexBuilder};

pub(super) fn add_stubs<'a>(
    builder: &mut IndexBuilder,
    file: &Elf<'a>,
    functions: &SymbolTable<'a>,
) {
    let targets = slot_targets(file, functions);
    // In 32-bit code, most linkers point `ebx` at `.got.plt`, and mold at `.got`.
    let named_from = |table| {
        let got = file.object.section_by_name(table).map_or(0, |got| got.address());
        let named = file.stubs(got).filter_map(|stub| Some((*targets.get(&stub.slot)?, stub)));
        named.collect::<Vec<_>>()
    };
    let named = std::cmp::max_by_key(named_from(".got"), named_from(".got.plt"), Vec::len);
    for (target, Stub { address, size, .. }) in named {
        let name = [target, b"@plt"].concat();
        builder.add_symbol(address..address.saturating_add(size), &name, Binding::Unknown);
    }
}

fn slot_targets<'a>(file: &Elf<'a>, functions: &SymbolTable<'a>) -> HashMap<u64, &'a [u8]> {
    let symbols = file.object.dynamic_symbol_table();
    let target = |relocation: object::Relocation| match (relocation.target(), relocation.flags()) {
        (RelocationTarget::Symbol(index), _) => {
            symbols.as_ref()?.symbol_by_index(index).ok()?.name_bytes().ok()
        }
        (
            _,
            RelocationFlags::Elf { r_type: elf::R_X86_64_IRELATIVE | elf::R_AARCH64_IRELATIVE },
        ) => functions.ifunc_at(relocation.addend().cast_unsigned()),
        _ => None,
    };
    let relocations = file.object.dynamic_relocations().into_iter().flatten();
    relocations.filter_map(|(slot, relocation)| Some((slot, target(relocation)?))).collect()
}
