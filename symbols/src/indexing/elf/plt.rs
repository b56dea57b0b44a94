//! Names for the stubs through which a binary calls other libraries.
//!
//! Linkers order the stubs as they like. So each stub is decoded for the GOT slot that it jumps
//! through, and named after that slot's relocation.

use foldhash::HashMap;
use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationFlags,
    RelocationTarget, elf,
};

use super::symbols::SymbolTable;
use crate::elf::Elf;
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
        let named = stubs(file, got).filter_map(|stub| Some((*targets.get(&stub.slot)?, stub)));
        named.collect::<Vec<_>>()
    };
    let named = std::cmp::max_by_key(named_from(".got"), named_from(".got.plt"), Vec::len);
    for (target, Stub { address, size, .. }) in named {
        let name = [target, b"@plt"].concat();
        builder.add_symbol(address..address.saturating_add(size), &name, Binding::Unknown);
    }
}

fn stubs(file: &Elf<'_>, got: u64) -> impl Iterator<Item = Stub> {
    file.code_sections().flat_map(move |section| {
        let (Ok(name @ (".plt" | ".plt.sec" | ".plt.got" | ".iplt")), Ok(code)) =
            (section.name(), section.data())
        else {
            return Vec::new();
        };
        match file.object.architecture() {
            Architecture::X86_64 => x86_stubs(code, section.address(), name, None),
            Architecture::I386 => x86_stubs(code, section.address(), name, Some(got)),
            Architecture::Aarch64 => aarch64_stubs(code, section.address()),
            _ => Vec::new(),
        }
    })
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

struct Stub {
    address: u64,
    size: u64,
    slot: u64,
}

/// `got` is what `ebx` points to in 32-bit code.
fn x86_stubs(code: &[u8], start: u64, section: &str, got: Option<u64>) -> Vec<Stub> {
    // Without a landing pad, a stub that needs no lazy binding is a bare jump.
    let size: u8 = if section == ".plt.got" && code.first() == Some(&0xff) { 8 } else { 16 };
    let stub = |(offset, bytes): (u64, &[u8])| {
        let address = start.wrapping_add(offset);
        // Skips `endbr`, a `mov` of the stub's number, and the `bnd` prefix.
        let mut rest = bytes;
        while let [0xf3, 0x0f, 0x1e, _, tail @ ..]
        | [0x41, 0xbb, _, _, _, _, tail @ ..]
        | [0xb9, _, _, _, _, tail @ ..]
        | [0xf2, tail @ ..] = rest
        {
            rest = tail;
        }
        let (&[0xff, mode], operand) = rest.split_first_chunk()? else { return None };
        let operand = i32::from_le_bytes(*operand.first_chunk()?);
        let slot = match (mode, got) {
            (0x25, None) => address
                .wrapping_add((bytes.len() - rest.len() + 6) as u64)
                .wrapping_add_signed(operand.into()),
            (0x25, Some(_)) => operand.cast_unsigned().into(),
            (0xa3, Some(got)) => got.wrapping_add_signed(operand.into()),
            _ => return None,
        };
        Some(Stub { address, size: size.into(), slot })
    };
    (0..).step_by(size.into()).zip(code.chunks_exact(size.into())).filter_map(stub).collect()
}

/// A stub is `adrp x16, page; ldr x17, [x16, offset]; add; br x17`, perhaps after a `bti c`.
fn aarch64_stubs(code: &[u8], start: u64) -> Vec<Stub> {
    const BTI_C: u32 = 0xd503_245f;
    let words: Vec<u32> = code.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
    let stub = |(position, pair): (usize, &[u32])| {
        let (adrp, ldr) = (pair[0], pair[1]);
        if adrp & 0x9f00_001f != 0x9000_0010 || ldr & 0xffc0_03ff != 0xf940_0211 {
            return None;
        }
        let address = start.wrapping_add(position as u64 * 4);
        let pages = ((adrp >> 5 << 2 | adrp >> 29 & 3) << 11).cast_signed() >> 11;
        let slot = (address & !0xfff)
            .wrapping_add_signed(i64::from(pages) << 12)
            .wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8);
        let landing_pad = if words[..position].last() == Some(&BTI_C) { 4 } else { 0 };
        Some(Stub { address: address.wrapping_sub(landing_pad), size: 16 + landing_pad, slot })
    };
    words.windows(2).enumerate().filter_map(stub).collect()
}
