//! Finds the symbols by which a language runtime is recognized.

use std::{cell::LazyCell, collections::BTreeSet, ops::Range};

use foldhash::HashSet;
use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use object::{Architecture, Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::{Elf, extents::unwound_ranges};
use crate::module_info::MarkerSymbol;

const CALLEE_CONTENTS: u64 = 512;

impl Elf<'_> {
    pub(super) fn marker_symbols(&self) -> Vec<MarkerSymbol> {
        let mut wanted: HashSet<_> = profd_runtimes::marker_symbols().collect();
        let functions = LazyCell::new(|| unwound_ranges(self));
        let mut found = Vec::new();
        for symbol in self.object.dynamic_symbols().chain(self.object.symbols()) {
            let Some(section) = symbol.section_index() else { continue };
            let Some(name) = symbol.name().ok().and_then(|name| wanted.take(name)) else {
                continue;
            };
            let (address, size) = (symbol.address(), symbol.size());
            // A label in assembly has no size.
            let length = if size == 0 { 4 } else { size.min(MarkerSymbol::MOST_CONTENTS as u64) };
            let section = self.object.section_by_index(section).map(|it| (it.address(), it.size()));
            let mut marker = MarkerSymbol {
                name: name.into(),
                address,
                ranges: std::iter::once(address..address.saturating_add(size)).collect(),
                section: section.map_or(0..0, |(start, size)| start..start.saturating_add(size)),
                contents: self.bytes_at(&(address..address.saturating_add(length))).into(),
                is_64_bit: self.object.is_64(),
                ..MarkerSymbol::default()
            };
            if symbol.kind() == SymbolKind::Text
                && self.object.architecture() == Architecture::X86_64
            {
                marker.ranges.extend(self.parts_split_off(&marker.ranges[0], &functions));
                marker.callees = self.callees(&marker, &functions);
                if profd_runtimes::wants_callers(name) {
                    marker.callers = self.callers(&marker);
                }
            }
            found.push(marker);
        }
        found
    }

    /// Stripping leaves only the API, whose short functions lead to the rest. A PLT is in another section.
    fn callees(&self, caller: &MarkerSymbol, functions: &[Range<u64>]) -> Vec<MarkerSymbol> {
        let is_short = caller.contents.len() < MarkerSymbol::MOST_CONTENTS;
        let code = if is_short { &*caller.contents } else { &[] };
        let mut seen = BTreeSet::new();
        let targets = (Decoder::with_ip(64, code, caller.address, DecoderOptions::NONE)
            .into_iter())
        .filter(|it| matches!(it.mnemonic(), Mnemonic::Call | Mnemonic::Jmp))
        .map(|it| it.near_branch_target())
        .filter(|it| {
            caller.section.contains(it) && !caller.ranges[0].contains(it) && seen.insert(*it)
        });
        let function_at = |address: u64| {
            let own = functions[..functions.partition_point(|it| it.start <= address)].last()?;
            own.contains(&address).then(|| MarkerSymbol {
                address,
                ranges: [own.clone()]
                    .into_iter()
                    .chain(self.parts_split_off(own, functions))
                    .collect(),
                contents: self
                    .bytes_at(&(address..own.end.min(address.saturating_add(CALLEE_CONTENTS))))
                    .into(),
                ..MarkerSymbol::default()
            })
        };
        targets.filter_map(function_at).take(MarkerSymbol::MOST_CALLS).collect()
    }

    /// The addresses behind the bytes that look like a call to it.
    fn callers(&self, callee: &MarkerSymbol) -> Vec<u64> {
        let ends = (5_u64..).map(|offset| callee.section.start.wrapping_add(offset));
        let calls_it = |(end, &[first, distance @ ..]): (u64, &[u8; 5])| {
            (first == 0xe8
                && end.wrapping_add_signed(i32::from_le_bytes(distance).into()) == callee.address)
                .then_some(end)
        };
        let code = self.bytes_at(&callee.section).array_windows();
        ends.zip(code).filter_map(calls_it).take(MarkerSymbol::MOST_CALLS).collect()
    }

    /// Compilers move a function's rare paths away from it, and stripping takes their symbol. They
    /// are known by the jumps to them and back.
    fn parts_split_off(&self, function: &Range<u64>, all: &[Range<u64>]) -> Vec<Range<u64>> {
        let jumps = |code: &Range<u64>| far_jumps(code.start, self.bytes_at(code));
        let targets = jumps(function).filter(|target| !function.contains(target));
        let following: BTreeSet<_> =
            targets.map(|target| all.partition_point(|it| it.start <= target)).collect();
        let inside = function.start.saturating_add(1)..function.end;
        (following.into_iter())
            .filter_map(|next| Some(all.get(next.checked_sub(1)?)?.start..all.get(next)?.start))
            .filter(|part| part.start != function.start)
            .filter(|part| jumps(part).any(|target| inside.contains(&target)))
            .take(MarkerSymbol::MOST_RANGES - 1)
            .collect()
    }

    /// Empty unless one section has them all.
    pub(super) fn bytes_at(&self, addresses: &Range<u64>) -> &[u8] {
        let length = addresses.end - addresses.start;
        let mut loaded = self.object.sections().filter(|section| section.address() != 0);
        loaded.find_map(|it| it.data_range(addresses.start, length).ok()?).unwrap_or_default()
    }
}

/// Where the bytes that look like a `jmp` or `jcc` with 32 bits of distance lead.
fn far_jumps(start: u64, code: &[u8]) -> impl Iterator<Item = u64> {
    (0_u64..).zip(code.array_windows()).filter_map(
        move |(at, &[first, second, distance @ ..]): (_, &[u8; 6])| {
            let next = start.wrapping_add(at + 6);
            matches!((first, second), (_, 0xe9) | (0x0f, 0x80..=0x8f))
                .then(|| next.wrapping_add_signed(i32::from_le_bytes(distance).into()))
        },
    )
}
