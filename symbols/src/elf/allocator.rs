//! Finds the places at which to probe a binary's allocator.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use object::{Architecture, Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget, SymbolKind};
use profd_runtimes::allocator::Signature;

use super::{Elf, Extents, probe_site};
use crate::internals::Internals;
use crate::machine_code::{Exit, MachineCode};

/// The functions in which a call to `new` can end. Real allocators have about a dozen.
const MOST_TAIL_CALLED: usize = 64;

/// By link address.
type Probes = BTreeMap<u64, Signature>;

impl Elf<'_> {
    /// File offsets, with the number of each one's [`Signature`].
    pub(super) fn allocator(&self) -> Vec<(u64, u8)> {
        let mut functions = self.allocator_functions();
        let returns = self.returns_of_new(&mut functions);
        let entries = functions.into_iter().map(|(start, it)| (self.probe_site(start, it), it));
        let returns = returns.into_iter().map(|address| (address, Signature::ReturnOfNew));
        let segments = self.code_segments();
        let offset_of = |address: u64| {
            segments.iter().find_map(|&(offset, start, size)| {
                Some(offset + address.checked_sub(start).filter(|&it| it < size)?)
            })
        };
        (returns.chain(entries).collect::<Probes>().into_iter())
            .filter_map(|(address, it)| Some((offset_of(address)?, it as u8)))
            .take(Internals::MOST_PROBES)
            .collect()
    }

    fn allocator_functions(&self) -> Probes {
        let (mut functions, mut operators) = (Probes::new(), Probes::new());
        for symbol in self.object.dynamic_symbols().chain(self.object.symbols()) {
            let is_function = symbol.kind() == SymbolKind::Text && symbol.is_definition();
            let Some(name) = is_function.then(|| symbol.name().ok()).flatten() else { continue };
            functions.extend(Signature::of_function(name).map(|it| (symbol.address(), it)));
            operators.extend(Signature::of_operator(name).map(|it| (symbol.address(), it)));
        }
        // Without both, a function only has the name of an allocator's, or all would look like a leak.
        let has = |wanted| functions.values().any(|&it| it == wanted);
        if has(Signature::Allocate) && has(Signature::Free) {
            // An operator that is an alias of `malloc` does not throw.
            return operators.into_iter().chain(functions).collect();
        }
        functions.retain(|_, it| *it == Signature::JavaObject);
        functions
    }

    /// The return instructions of each [`Signature::New`], and of the functions that it jumps to.
    /// One that has no unwind table cannot throw, and becomes a [`Signature::Allocate`].
    fn returns_of_new(&self, functions: &mut Probes) -> BTreeSet<u64> {
        let (extents, mut pending) = (Extents::new(self), Vec::new());
        for (&start, signature) in functions.iter_mut().filter(|it| *it.1 == Signature::New) {
            match extents.unwound_around(self, start) {
                Some(function) => pending.push(function),
                None => *signature = Signature::Allocate,
            }
        }
        let mut returns = BTreeSet::new();
        if pending.is_empty() {
            return returns;
        }
        let (stubs, mut seen) = (self.stubs_to_itself(), Vec::<Range<u64>>::new());
        while let Some(function) = pending.pop().filter(|_| seen.len() < MOST_TAIL_CALLED) {
            if seen.contains(&function) {
                continue;
            }
            seen.push(function.clone());
            for exit in extents.machine_code(function).iter().flat_map(MachineCode::exits) {
                match exit {
                    Exit::Return(address) => _ = returns.insert(address),
                    Exit::Jump(target) => {
                        let target = *stubs.get(&target).unwrap_or(&target);
                        // A function with a probe of its own takes the call over.
                        if !functions.contains_key(&target) {
                            pending.extend(extents.unwound_around(self, target));
                        }
                    }
                }
            }
        }
        returns
    }

    /// Where the PLT stubs lead that name one of the binary's own functions.
    fn stubs_to_itself(&self) -> BTreeMap<u64, u64> {
        let symbols = self.object.dynamic_symbol_table();
        let own = |(slot, relocation): (u64, object::Relocation)| {
            let RelocationTarget::Symbol(index) = relocation.target() else { return None };
            let symbol = symbols.as_ref()?.symbol_by_index(index).ok()?;
            symbol.is_definition().then(|| (slot, symbol.address()))
        };
        let slots: BTreeMap<_, _> =
            self.object.dynamic_relocations().into_iter().flatten().filter_map(own).collect();
        self.stubs(0).filter_map(|stub| Some((stub.address, *slots.get(&stub.slot)?))).collect()
    }

    fn probe_site(&self, start: u64, signature: Signature) -> u64 {
        if self.object.architecture() != Architecture::X86_64 {
            return start;
        }
        start.saturating_add(probe_site::offset(
            self.bytes_at(&(start..start.saturating_add(probe_site::MOST_BYTES))),
            signature,
        ))
    }
}
