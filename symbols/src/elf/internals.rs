//! Finds a binary's [`Internals`].

use object::{
    Architecture, Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget,
    SymbolKind, elf,
    read::elf::{Dyn, ProgramHeader},
};
use profd_runtimes::context::{Model, THREAD_VARIABLE};

use super::Elf;
use crate::internals::{GoRuntime, Internals, ThreadVariable};

impl Elf<'_> {
    pub(super) fn internals(&self, go: Option<GoRuntime>) -> Internals {
        if !self.object.is_64() {
            return Internals::default();
        }
        Internals { allocator: self.allocator(), go, thread_variable: self.thread_variable() }
    }

    /// By the entry in the global offset table through which the binary's own code reaches it.
    fn thread_variable(&self) -> Option<ThreadVariable> {
        (self.object.architecture() == Architecture::X86_64).then_some(())?;
        let symbols = self.object.dynamic_symbol_table();
        let is_it =
            |it: &object::Symbol| it.kind() == SymbolKind::Tls && it.name() == Ok(THREAD_VARIABLE);
        let variable = self.object.dynamic_symbols().chain(self.object.symbols()).find(is_it)?;
        let place = (!variable.is_undefined()).then(|| variable.address().cast_signed());
        if let Some((place, size)) = place.zip(self.executable_block_size()) {
            let offset = place.checked_sub(size)?.try_into().ok()?;
            return Some(ThreadVariable { model: Model::LocalExec as u32, address: 0, offset });
        }
        self.object.dynamic_relocations()?.find_map(|(address, relocation)| {
            let RelocationFlags::Elf { r_type } = relocation.flags() else { return None };
            let (model, reached) = match r_type {
                elf::R_X86_64_TPOFF64 => (Model::InitialExec, relocation.addend()),
                elf::R_X86_64_TLSDESC => (Model::Descriptor, relocation.addend()),
                elf::R_X86_64_DTPMOD64 => {
                    let second =
                        self.bytes_at(&(address.checked_add(8)?..address.checked_add(16)?));
                    (Model::Dynamic, i64::from_le_bytes(*second.first_chunk()?))
                }
                _ => return None,
            };
            let offset = match relocation.target() {
                RelocationTarget::Symbol(index) => {
                    symbols.as_ref()?.symbol_by_index(index).ok().filter(is_it).map(|_| 0)?
                }
                // It leads to some place in the binary's own block.
                _ => place?.checked_sub(reached)?.try_into().ok()?,
            };
            Some(ThreadVariable { model: model as u32, address, offset })
        })
    }

    /// How far below the thread pointer an executable's thread-local variables begin. `None` for a library.
    fn executable_block_size(&self) -> Option<i64> {
        let object::File::Elf64(file) = &self.object else { return None };
        let (endian, headers) = (file.endian(), file.elf_program_headers());
        let mut dynamic =
            headers.iter().filter_map(|it| it.dynamic(endian, self.data).ok()?).flatten();
        let is_pie = dynamic.any(|it| {
            it.tag32(endian).map(i64::from) == Some(elf::DT_FLAGS_1)
                && it.d_val(endian) & u64::from(elf::DF_1_PIE) != 0
        });
        (is_pie || self.object.kind() == object::ObjectKind::Executable).then_some(())?;
        let block = headers.iter().find(|it| it.p_type(endian) == elf::PT_TLS)?;
        let start = block.p_vaddr(endian);
        let end = start
            .checked_add(block.p_memsz(endian))?
            .checked_next_multiple_of(block.p_align(endian).max(1))?;
        (end - start).try_into().ok()
    }
}
