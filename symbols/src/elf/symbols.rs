//! The functions in symbol tables.

use object::{Architecture, Object, ObjectSymbol, SymbolFlags, elf};

use super::{Code, Elf};
use crate::index::{Binding, IndexBuilder};

struct Symbol<'a> {
    address: u64,
    size: u64,
    name: &'a [u8],
    is_typed: bool,
    is_local: bool,
}

impl Symbol<'_> {
    /// Among aliases the least wins: the name that callers most likely wrote.
    fn preference(&self) -> impl Ord {
        let underscores = self.name.iter().take_while(|&&byte| byte == b'_').count();
        (self.size == 0, !self.is_typed, self.is_local, underscores, self.name.len(), self.name)
    }
}

/// The functions of one binary, gathered from it and from its debug files.
#[derive(Default)]
pub(crate) struct SymbolTable<'a>(Vec<Symbol<'a>>);

impl<'a> SymbolTable<'a> {
    pub(crate) fn read(&mut self, file: &Elf<'a>) {
        let is_arm = file.object.architecture() == Architecture::Arm;
        for symbol in file.object.symbols().chain(file.object.dynamic_symbols()) {
            let (SymbolFlags::Elf { st_info, .. }, Ok(name)) =
                (symbol.flags(), symbol.name_bytes())
            else {
                continue;
            };
            let is_typed = matches!(st_info & 0xf, elf::STT_FUNC | elf::STT_GNU_IFUNC);
            let is_label = st_info & 0xf == elf::STT_NOTYPE && !is_marker(name);
            // The static table spells out versions: `memcpy@@GLIBC_2.14`.
            let name = name.split(|&byte| byte == b'@').next().unwrap_or(name);
            if (is_typed || is_label) && symbol.section_index().is_some() && !name.is_empty() {
                let thumb_bit = u64::from(is_arm && is_typed);
                let address = symbol.address() & !thumb_bit;
                self.0.push(Symbol {
                    address,
                    size: symbol.size(),
                    name,
                    is_typed,
                    is_local: symbol.is_local(),
                });
            }
        }
    }

    pub(crate) fn add_to(mut self, builder: &mut IndexBuilder, code: &Code) {
        self.0.sort_unstable_by_key(|symbol| symbol.address);
        let groups = self.0.chunk_by(|left, right| left.address == right.address);
        let following = groups.clone().skip(1).map(|group| group[0].address).chain([u64::MAX]);
        let mut covered_until = 0;
        for (aliases, next) in groups.zip(following) {
            let Some(symbol) = aliases.iter().min_by_key(|symbol| symbol.preference()) else {
                continue;
            };
            let Some(section_end) = code.section_end(symbol.address) else { continue };
            let end = match aliases.iter().map(|alias| alias.size).max() {
                // A label inside a function is not a function.
                None | Some(0) if symbol.address < covered_until => continue,
                None | Some(0) => next.min(section_end),
                Some(size) => symbol.address.saturating_add(size).min(section_end),
            };
            covered_until = covered_until.max(end);
            let binding = if symbol.is_local { Binding::Local } else { Binding::Global };
            builder.add_symbol(symbol.address..end, symbol.name, binding);
        }
    }
}

/// Mapping symbols (`$a`, `$t`, `$d`, `$x`, with or without a suffix) and assemblers' own labels.
fn is_marker(name: &[u8]) -> bool {
    matches!(name, [b'$', b'a' | b't' | b'd' | b'x', ..] | [b'.', b'L', ..])
}
