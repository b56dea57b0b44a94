//! Finds a binary's [`Internals`].

use std::collections::BTreeMap;

use object::{
    Architecture, Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget,
    SymbolKind, elf,
    read::elf::{Dyn, ProgramHeader},
};
use profd_runtimes::{
    allocator::Signature,
    context::{Model, THREAD_VARIABLE},
};

use super::{Elf, probe_site};
use crate::internals::{GoRuntime, Internals, ThreadVariable};

impl Elf<'_> {
    pub(super) fn internals(&self, go: Option<GoRuntime>) -> Internals {
        if !self.object.is_64() {
            return Internals::default();
        }
        Internals { allocator: self.allocator(), go, thread_variable: self.thread_variable() }
    }

    fn allocator(&self) -> Vec<(u64, u8)> {
        let segments = self.code_segments();
        let offset_of = |address: u64| {
            segments.iter().find_map(|&(offset, start, size)| {
                Some(offset + address.checked_sub(start).filter(|&it| it < size)?)
            })
        };
        let (mut functions, mut operators) = (BTreeMap::new(), BTreeMap::new());
        for symbol in self.object.dynamic_symbols().chain(self.object.symbols()) {
            let is_function = symbol.kind() == SymbolKind::Text && symbol.is_definition();
            let Some(name) = is_function.then(|| symbol.name().ok()).flatten() else { continue };
            let at = |signature| Some((offset_of(self.probe_site(&symbol, signature))?, signature));
            functions.extend(Signature::of_function(name).and_then(at));
            operators.extend(Signature::of_operator(name).and_then(at));
        }
        // Without both, a function only has the name of an allocator's, or all would look like a leak.
        let has = |wanted| functions.values().any(|&it| it == wanted);
        if has(Signature::Allocate) && has(Signature::Free) {
            functions.extend(operators);
        } else {
            functions.retain(|_, it| *it == Signature::JavaObject);
        }
        functions
            .into_iter()
            .take(Internals::MOST_FUNCTIONS)
            .map(|(offset, it)| (offset, it as u8))
            .collect()
    }

    fn probe_site(&self, function: &object::Symbol, signature: Signature) -> u64 {
        let start = function.address();
        if self.object.architecture() != Architecture::X86_64 {
            return start;
        }
        start.saturating_add(probe_site::offset(
            self.bytes_at(&(start..start.saturating_add(probe_site::MOST_BYTES))),
            signature,
        ))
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
