//! The stubs through which a binary calls other libraries.
//!
//! Linkers order the stubs as they like. So each stub is decoded for the GOT slot that it jumps through.

use object::{Architecture, Object, ObjectSection};

use super::Elf;

pub(crate) struct Stub {
    pub address: u64,
    pub size: u64,
    pub slot: u64,
}

impl Elf<'_> {
    /// `got` is what `ebx` points to in 32-bit code.
    pub(crate) fn stubs(&self, got: u64) -> impl Iterator<Item = Stub> {
        self.code_sections().flat_map(move |section| {
            let (Ok(name @ (".plt" | ".plt.sec" | ".plt.got" | ".iplt")), Ok(code)) =
                (section.name(), section.data())
            else {
                return Vec::new();
            };
            match self.object.architecture() {
                Architecture::X86_64 => x86_stubs(code, section.address(), name, None),
                Architecture::I386 => x86_stubs(code, section.address(), name, Some(got)),
                Architecture::Aarch64 => aarch64_stubs(code, section.address()),
                _ => Vec::new(),
            }
        })
    }
}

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
