//! The contents of sections: decompressed within limits and, in an object file, relocated.

use std::borrow::Cow;

use object::{
    Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget, SectionKind,
};

use super::Elf;
use crate::compression::{decompress, inflate, largest_output};

/// Twice what `xz -9` asks for.
const LARGEST_DICTIONARY_KIB: u32 = 128 << 10;

impl<'a> Elf<'a> {
    pub(crate) fn has_section(&self, name: &str) -> bool {
        self.object
            .section_by_name(name)
            .and_then(|section| section.file_range())
            .is_some_and(|(_, size)| size > 0)
    }

    /// Empty if there is no such section.
    pub(crate) fn section(&self, name: &str) -> Result<Cow<'a, [u8]>, String> {
        let Some(section) = self.object.section_by_name(name) else { return Ok(Cow::default()) };
        let mut contents = decompress(&section, name)?;
        if self.object.kind() == ObjectKind::Relocatable {
            for (offset, relocation) in section.relocations() {
                self.relocate(contents.to_mut(), offset, &relocation);
            }
        }
        Ok(contents)
    }

    /// `MiniDebugInfo`: an ELF file that holds the symbols that were stripped from this one.
    pub(crate) fn embedded_symbols(&self) -> Result<Option<Vec<u8>>, String> {
        let packed = self.section(".gnu_debugdata")?;
        if packed.is_empty() {
            return Ok(None);
        }
        let mut contents = Vec::new();
        inflate(
            lzma_rust2::XzReader::new_mem_limit(&*packed, false, LARGEST_DICTIONARY_KIB),
            &mut contents,
            largest_output(&packed),
        )?;
        Ok(Some(contents))
    }

    fn relocate(
        &self,
        contents: &mut [u8],
        offset: u64,
        relocation: &object::Relocation,
    ) -> Option<()> {
        /// Every section of an object file starts at 0, so code other than `.text` is moved out of sight.
        const ELSEWHERE: u64 = 0xf000_0000;
        let (RelocationKind::Absolute, RelocationTarget::Symbol(symbol)) =
            (relocation.kind(), relocation.target())
        else {
            return None;
        };
        let symbol = self.object.symbol_by_index(symbol).ok()?;
        let section = self.object.section_by_index(symbol.section_index()?).ok()?;
        let base = if section.kind() == SectionKind::Text && !self.holds_code(&section) {
            ELSEWHERE
        } else {
            0
        };

        let field = contents
            .get_mut(offset.try_into().ok()?..)?
            .get_mut(..usize::from(relocation.size() / 8).min(8))?;
        let flip = |bytes: &mut [u8]| {
            if !self.object.is_little_endian() {
                bytes.reverse();
            }
        };
        let mut implicit = [0; 8];
        if relocation.has_implicit_addend() {
            flip(field);
            implicit[..field.len()].copy_from_slice(field);
        }
        let value = base
            .wrapping_add(symbol.address())
            .wrapping_add(u64::from_le_bytes(implicit))
            .wrapping_add_signed(relocation.addend());
        field.copy_from_slice(&value.to_le_bytes()[..field.len()]);
        flip(field);
        Some(())
    }
}
