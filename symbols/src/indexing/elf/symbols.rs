//! The functions in symbol tables.

use foldhash::{HashMap, HashSet};
use gimli::Endianity;
use object::{Architecture, Object, ObjectSection, ObjectSymbol, SymbolFlags, elf};

use crate::code::Code;
use crate::dwarf::Definitions;
use crate::elf::{Elf, Extents};
use crate::folded::{self, Linker, Origin, Sharer};
use crate::index::{Binding, IndexBuilder};

/// A jump, after a landing pad and room for a tracer's patch.
const LONGEST_THUNK: u64 = 16;

#[derive(Clone, Copy)]
struct Symbol<'a> {
    address: u64,
    size: u64,
    name: &'a [u8],
    is_typed: bool,
    is_local: bool,
    origin: Origin,
    /// Counts the symbol tables in the order in which they were read.
    table: u8,
}

impl Symbol<'_> {
    /// Among aliases the least wins: the name that callers most likely wrote.
    fn preference(&self) -> (bool, bool, bool, usize, usize, &[u8]) {
        let underscores = self.name.iter().take_while(|&&byte| byte == b'_').count();
        (self.size == 0, !self.is_typed, self.is_local, underscores, self.name.len(), self.name)
    }

    fn binding(&self) -> Binding {
        if self.is_local { Binding::Local } else { Binding::Global }
    }
}

/// The functions of one binary, gathered from it and from its debug files.
#[derive(Default)]
pub(super) struct SymbolTable<'a> {
    functions: Vec<Symbol<'a>>,
    /// By the address of their resolver.
    ifuncs: HashMap<u64, Symbol<'a>>,
    /// The names that have several versions, or an old one.
    versioned: HashSet<&'a [u8]>,
    tables: u8,
    is_unstripped: bool,
}

impl<'a> SymbolTable<'a> {
    pub(super) fn read(&mut self, file: &Elf<'a>) {
        self.is_unstripped |= file.has_section(".symtab");
        self.read_table(file, file.object.symbols());
        self.read_table(file, file.object.dynamic_symbols());
        let versions = file.section(".gnu.version").unwrap_or_default();
        for symbol in file.object.dynamic_symbols() {
            let version = versions.as_chunks::<2>().0.get(symbol.index().0);
            if version.is_some_and(|it| file.endian().read_u16(it) & elf::VERSYM_HIDDEN != 0) {
                self.versioned.extend(symbol.name_bytes());
            }
        }
    }

    fn read_table(&mut self, file: &Elf<'a>, symbols: object::SymbolIterator<'a, '_>) {
        let is_arm = file.object.architecture() == Architecture::Arm;
        let code_sections: HashSet<_> =
            file.code_sections().map(|section| section.index()).collect();
        // GNU ld lists the symbols that it made local itself under a file without a name.
        let mut is_in_source_file = true;
        self.tables += 1;
        for symbol in symbols {
            let (SymbolFlags::Elf { st_info, st_other }, Ok(name)) =
                (symbol.flags(), symbol.name_bytes())
            else {
                continue;
            };
            let kind = st_info & 0xf;
            if kind == elf::STT_FILE {
                is_in_source_file = !name.is_empty();
            }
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
            let is_hidden = st_other & 3 != elf::STV_DEFAULT;
            let origin = match () {
                () if kind == elf::STT_GNU_IFUNC => Origin::Alias,
                () if symbol.is_weak() => Origin::Weak,
                () if symbol.is_local() && is_in_source_file && !is_hidden => Origin::Static,
                () => Origin::External,
            };
            let symbol = Symbol {
                address,
                size: symbol.size(),
                name,
                is_typed,
                is_local: symbol.is_local(),
                origin,
                table: self.tables,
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

    pub(super) fn add_to(
        &mut self,
        builder: &mut IndexBuilder,
        binary: &Elf<'_>,
        extents: &Extents<'_>,
        code: &Code,
    ) {
        self.functions.sort_unstable_by_key(|symbol| symbol.address);
        let following = self.by_address().skip(1).map(|group| group[0].address).chain([u64::MAX]);
        let mut covered_until = 0;
        for (aliases, next) in self.by_address().zip(following) {
            let Some(symbol) = aliases.iter().min_by_key(|symbol| symbol.preference()) else {
                continue;
            };
            let (start, size) = (symbol.address, largest_size(aliases));
            let Some(section_end) = code.section_end(start) else { continue };
            if size > 0 {
                let end = start.saturating_add(size).min(section_end);
                covered_until = covered_until.max(end);
                builder.add_symbol(start..end, symbol.name, symbol.binding());
            // A label inside a function is not a function.
            } else if start >= covered_until {
                let end = extents.end(binary, start..next.min(section_end), self.is_unstripped);
                builder.add_label(start..end, symbol.name, symbol.binding());
            }
        }
    }

    /// Names the code that several functions share. This has to follow [`Self::add_to`].
    pub(super) fn add_folded(
        &self,
        builder: &mut IndexBuilder,
        extents: &Extents<'_>,
        code: &Code,
        definitions: &Definitions,
        linker: Linker,
    ) {
        let thunks = self.thunks(extents, definitions);
        let mut sharers = Vec::new();
        for symbols in self.by_address() {
            let (start, size) = (symbols[0].address, largest_size(symbols));
            let functions = symbols.iter().filter(|it| it.is_typed && it.size == size && size > 0);
            let best = functions.clone().min_by_key(|symbol| symbol.preference());
            let (Some(best), Some(section_end)) = (best, code.section_end(start)) else { continue };
            sharers.clear();
            sharers.extend(functions.map(|it| Sharer {
                name: it.name,
                origin: if self.versioned.contains(it.name) { Origin::Alias } else { it.origin },
                table: it.table,
            }));
            let thunks = thunks.get(&start).map_or(&[][..], Vec::as_slice);
            if let Some(name) = folded::folded_name(start, &sharers, thunks, definitions, linker) {
                let end = start.saturating_add(size).min(section_end);
                builder.add_folded(start..end, &name, best.binding());
            }
        }
    }

    /// gcc replaces a function that needs an address of its own by a jump to its twin, and describes
    /// it as having no code. Gives such functions by the twin's address.
    fn thunks(
        &self,
        extents: &Extents<'_>,
        definitions: &Definitions,
    ) -> HashMap<u64, Vec<&'a [u8]>> {
        let mut thunks = HashMap::<_, Vec<_>>::default();
        for &Symbol { address, size, name, .. } in &self.functions {
            if (1..=LONGEST_THUNK).contains(&size)
                && !definitions.describes(address)
                && definitions.has_lost_its_code(folded::stem(name))
                && let Some(code) = extents.machine_code(address..address.saturating_add(size))
                && let Some(twin) = code.thunk_target()
            {
                thunks.entry(twin).or_default().push(name);
            }
        }
        thunks
    }

    fn by_address(&self) -> impl Iterator<Item = &[Symbol<'a>]> {
        self.functions.chunk_by(|left, right| left.address == right.address)
    }
}

fn largest_size(symbols: &[Symbol<'_>]) -> u64 {
    symbols.iter().map(|symbol| symbol.size).max().unwrap_or(0)
}

/// Mapping symbols (`$a`, `$t`, `$d`, `$x`, with or without a suffix) and assemblers' own labels.
fn is_marker(name: &[u8]) -> bool {
    matches!(name, [b'$', b'a' | b't' | b'd' | b'x', ..] | [b'.', b'L', ..])
}
