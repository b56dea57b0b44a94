//! The functions in symbol tables.

use foldhash::{HashMap, HashSet};
use object::{Architecture, Object, ObjectSection, ObjectSymbol, SymbolFlags, elf};

use super::Elf;
use crate::code::Code;
use crate::index::{Binding, IndexBuilder};

#[derive(Clone, Copy)]
struct Symbol<'a> {
    address: u64,
    size: u64,
    name: &'a [u8],
    is_typed: bool,
    is_local: bool,
}

impl Symbol<'_> {
    /// Among aliases the least wins: the name that callers most likely wrote.
    fn preference(&self) -> (bool, bool, bool, usize, usize, &[u8]) {
        let underscores = self.name.iter().take_while(|&&byte| byte == b'_').count();
        (self.size == 0, !self.is_typed, self.is_local, underscores, self.name.len(), self.name)
    }
}

/// The functions of one binary, gathered from it and from its debug files.
#[derive(Default)]
pub(super) struct SymbolTable<'a> {
    functions: Vec<Symbol<'a>>,
    /// By the address of their resolver.
    ifuncs: HashMap<u64, Symbol<'a>>,
}

impl<'a> SymbolTable<'a> {
    pub(super) fn read(&mut self, file: &Elf<'a>) {
        let is_arm = file.object.architecture() == Architecture::Arm;
        let code_sections: HashSet<_> =
            file.code_sections().map(|section| section.index()).collect();
        for symbol in file.object.symbols().chain(file.object.dynamic_symbols()) {
            let (SymbolFlags::Elf { st_info, .. }, Ok(name)) =
                (symbol.flags(), symbol.name_bytes())
            else {
                continue;
            };
            let kind = st_info & 0xf;
            let is_typed = matches!(kind, elf::STT_FUNC | elf::STT_GNU_IFUNC);
            let is_label = kind == elf::STT_NOTYPE && !is_marker(name);
            let is_code =
                symbol.section_index().is_some_and(|index| code_sections.contains(&index));
            // The static table spells out versions: `memcpy@@GLIBC_2.14`. JIT names may hold any `@`.
            let name = if name.contains(&b' ') {
                name
            } else {
                name.split(|&byte| byte == b'@').next().unwrap_or(name)
            };
            if !(is_typed || is_label) || !is_code || name.is_empty() {
                continue;
            }
            let thumb_bit = u64::from(is_arm && is_typed);
            let address = symbol.address() & !thumb_bit;
            let symbol = Symbol {
                address,
                size: symbol.size(),
                name,
                is_typed,
                is_local: symbol.is_local(),
            };
            self.functions.push(symbol);
            if kind == elf::STT_GNU_IFUNC
                && self
                    .ifuncs
                    .get(&address)
                    .is_none_or(|other| symbol.preference() < other.preference())
            {
                self.ifuncs.insert(address, symbol);
            }
        }
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = std::ops::Range<u64>> {
        self.functions.iter().map(|it| it.address..it.address.saturating_add(it.size))
    }

    pub(super) fn ifunc_at(&self, resolver: u64) -> Option<&'a [u8]> {
        self.ifuncs.get(&resolver).map(|symbol| symbol.name)
    }

    pub(super) fn add_to(mut self, builder: &mut IndexBuilder, binary: &Elf<'_>, code: &Code) {
        // In a stripped file, functions without a name may come before the next symbol.
        let unwound = std::cell::LazyCell::new(|| binary.unwound_functions());
        let next_unwound =
            |address| unwound.get(unwound.partition_point(|&start| start <= address)).copied();

        self.functions.sort_unstable_by_key(|symbol| symbol.address);
        let groups = self.functions.chunk_by(|left, right| left.address == right.address);
        let following = groups.clone().skip(1).map(|group| group[0].address).chain([u64::MAX]);
        let mut covered_until = 0;
        for (aliases, next) in groups.zip(following) {
            let Some(symbol) = aliases.iter().min_by_key(|symbol| symbol.preference()) else {
                continue;
            };
            let Some(section_end) = code.section_end(symbol.address) else { continue };
            let size = aliases.iter().map(|alias| alias.size).max().unwrap_or(0);
            let end = match size {
                // A label inside a function is not a function.
                0 if symbol.address < covered_until => continue,
                0 => next_unwound(symbol.address).map_or(next, |start| start.min(next)),
                _ => symbol.address.saturating_add(size),
            };
            let end = end.min(section_end);
            covered_until = covered_until.max(end);
            let binding = if symbol.is_local { Binding::Local } else { Binding::Global };
            if size == 0 {
                builder.add_label(symbol.address..end, symbol.name, binding);
            } else {
                builder.add_symbol(symbol.address..end, symbol.name, binding);
            }
        }
    }
}

/// Mapping symbols (`$a`, `$t`, `$d`, `$x`, with or without a suffix) and assemblers' own labels.
fn is_marker(name: &[u8]) -> bool {
    matches!(name, [b'$', b'a' | b't' | b'd' | b'x', ..] | [b'.', b'L', ..])
}
