//! Finds the symbols by which a language runtime is recognized.

use std::{collections::BTreeSet, ops::Range};

use object::{Architecture, Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::Elf;
use crate::module_info::MarkerSymbol;

impl Elf<'_> {
    pub(super) fn marker_symbols(&self) -> Vec<MarkerSymbol> {
        let mut found = Vec::<MarkerSymbol>::new();
        for symbol in self.object.dynamic_symbols().chain(self.object.symbols()) {
            let Ok(name) = symbol.name_bytes() else { continue };
            let Some(name) = profd_runtimes::marker_symbols().find(|it| it.as_bytes() == name)
            else {
                continue;
            };
            if symbol.section_index().is_none() || found.iter().any(|known| known.name == name) {
                continue;
            }
            let own = symbol.address()..symbol.address().saturating_add(symbol.size());
            let (parts, contents) = if symbol.kind() == SymbolKind::Text {
                (self.parts_split_off(&own), &[][..])
            } else {
                // A label in assembly has no size.
                let length = if own.is_empty() { 4 } else { symbol.size() };
                let length = length.min(MarkerSymbol::MOST_CONTENTS as u64);
                (Vec::new(), self.bytes_at(&(own.start..own.start.saturating_add(length))))
            };
            found.push(MarkerSymbol {
                name: name.into(),
                ranges: [own].into_iter().chain(parts).take(MarkerSymbol::MOST_RANGES).collect(),
                contents: contents.into(),
                is_64_bit: self.object.is_64(),
            });
        }
        found
    }

    /// Compilers move a function's rare paths away from it, and stripping takes their symbol. They
    /// are known by the jumps to them and back.
    fn parts_split_off(&self, function: &Range<u64>) -> Vec<Range<u64>> {
        if self.object.architecture() != Architecture::X86_64 {
            return Vec::new();
        }
        let jumps = |code: &Range<u64>| far_jumps(code.start, self.bytes_at(code));
        let mut targets = jumps(function).filter(|target| !function.contains(target)).peekable();
        let starts = targets.peek().map_or_else(Vec::new, |_| self.unwound_functions());
        let following: BTreeSet<_> =
            targets.map(|target| starts.partition_point(|&start| start <= target)).collect();
        let inside = function.start.saturating_add(1)..function.end;
        (following.into_iter())
            .filter_map(|next| Some(*starts.get(next.checked_sub(1)?)?..*starts.get(next)?))
            .filter(|part| part.start != function.start)
            .filter(|part| jumps(part).any(|target| inside.contains(&target)))
            .collect()
    }

    /// Empty unless one section has them all.
    fn bytes_at(&self, addresses: &Range<u64>) -> &[u8] {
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
