//! Names from the symbol table, the stubs and a dSYM.

use object::macho::{self as format, LinkeditDataCommand};
use object::read::macho::{Nlist, Section};
use object::{Endianness, Object, SymbolIndex};

use super::{ENDIAN, MachO};
use crate::code::Code;
use crate::dwarf::DwarfReader;
use crate::files::{Files, Found, usable};
use crate::index::{Binding, Detail, Findings, IndexBuilder, Reach};
use crate::part::Part;
use crate::search::Want;

struct Symbol<'a> {
    address: u64,
    name: &'a [u8],
    is_local: bool,
}

impl Symbol<'_> {
    /// Among aliases the least wins: the name that callers most likely wrote.
    fn preference(&self) -> (bool, usize, usize, &[u8]) {
        let underscores = self.name.iter().take_while(|&&byte| byte == b'_').count();
        (self.is_local, underscores, self.name.len(), self.name)
    }
}

pub(crate) fn index(
    binary: &MachO<'_>,
    files: &mut dyn Files,
    reach: Reach,
) -> (Findings, Vec<u8>) {
    let (mut findings, mut builder, code) =
        (Findings::default(), IndexBuilder::new(), binary.code());
    let dsym = find_dsym(binary, files, &mut findings);
    let dsym = dsym.as_ref().and_then(|found| matching(binary, found).ok());

    let mut symbols = binary.symbols(&code);
    symbols.extend(dsym.iter().flat_map(|dsym| dsym.symbols(&code)));
    findings.detail = add_functions(&mut builder, symbols, binary.function_starts(), &code);
    binary.add_stubs(&mut builder);
    if reach == Reach::Everything {
        DwarfReader { builder: &mut builder, code: &code, files, findings: &mut findings }
            .read_macho(dsym.as_ref().unwrap_or(binary));
    }
    (findings, builder.finish())
}

fn find_dsym(binary: &MachO<'_>, files: &mut dyn Files, findings: &mut Findings) -> Option<Found> {
    if binary.object.has_debug_symbols() {
        return None;
    }
    usable(files, [Want::Dsym], findings, |found| matching(binary, found).map(drop)).next()
}

fn matching<'a>(binary: &MachO<'_>, dsym: &'a Found) -> Result<MachO<'a>, String> {
    let uuid = binary.uuid().ok_or("the binary has no UUID to check it against")?;
    MachO::parse(dsym.bytes.as_ref()?, &Part::Uuid(uuid))
}

/// Symbols have no size. Each ends where the next function starts, with a name or without.
fn add_functions(
    builder: &mut IndexBuilder,
    mut symbols: Vec<Symbol<'_>>,
    mut starts: Vec<u64>,
    code: &Code,
) -> Detail {
    symbols.sort_unstable_by(|a, b| (a.address, a.preference()).cmp(&(b.address, b.preference())));
    symbols.dedup_by_key(|symbol| symbol.address);
    let are_starts_known = !starts.is_empty();
    let has_name = |start: &u64| symbols.binary_search_by_key(start, |it| it.address).is_ok();
    let are_all_named = are_starts_known && starts.iter().all(has_name);
    starts.extend(symbols.iter().map(|symbol| symbol.address));
    starts.sort_unstable();
    for symbol in &symbols {
        let next = starts.get(starts.partition_point(|&start| start <= symbol.address)).copied();
        let end = next.into_iter().chain(code.section_end(symbol.address)).min();
        let range = symbol.address..end.unwrap_or(symbol.address);
        let binding = if symbol.is_local { Binding::Local } else { Binding::Global };
        if are_starts_known {
            builder.add_symbol(range, symbol.name, binding);
        } else {
            builder.add_label(range, symbol.name, binding);
        }
    }
    let is_unstripped = are_all_named || symbols.iter().any(|symbol| symbol.is_local);
    if is_unstripped { Detail::Functions } else { Detail::Exports }
}

impl<'a> MachO<'a> {
    fn symbols(&self, code: &Code) -> Vec<Symbol<'a>> {
        let table = self.file().macho_symbol_table();
        let symbol = |entry: &format::Nlist64<Endianness>| {
            let (address, name) =
                (entry.n_value(ENDIAN), entry.name(ENDIAN, table.strings()).ok()?);
            let is_function = entry.is_definition() && code.contains(address) && !is_marker(name);
            let is_local = entry.n_type() & format::N_EXT == 0;
            is_function.then(|| Symbol { address, name: without_underscore(name), is_local })
        };
        table.iter().filter_map(symbol).collect()
    }

    /// Stripping keeps these.
    fn function_starts(&self) -> Vec<u64> {
        let command = self.commands().find(|it| it.cmd() == format::LC_FUNCTION_STARTS);
        let starts = command.and_then(|command| {
            let table: &LinkeditDataCommand<Endianness> = command.data().ok()?;
            table.function_starts(ENDIAN, self.tables, self.text_address()).ok()
        });
        starts.map_or_else(Vec::new, |mut it| std::iter::from_fn(|| it.next().ok()?).collect())
    }

    /// The stubs through which it calls other libraries.
    fn add_stubs(&self, builder: &mut IndexBuilder) -> Option<()> {
        let dynamic = self.commands().find_map(|command| command.dysymtab().ok()?)?;
        let targets = dynamic.indirect_symbols(ENDIAN, self.tables).ok()?;
        let table = self.file().macho_symbol_table();
        for section in self.file().sections().map(|section| section.macho_section()) {
            let size = u64::from(section.symbol_stub_size(ENDIAN));
            if size == 0 {
                continue;
            }
            let mut start = section.addr(ENDIAN);
            for target in section.indirect_symbols(ENDIAN, targets).ok()? {
                let end = start.checked_add(size)?;
                let symbol = table.symbol(SymbolIndex(target.get(ENDIAN) as usize));
                if let Ok(name) = symbol.and_then(|symbol| symbol.name(ENDIAN, table.strings())) {
                    let name = [without_underscore(name), b"@stub"].concat();
                    builder.add_symbol(start..end, &name, Binding::Unknown);
                }
                start = end;
            }
        }
        Some(())
    }
}

/// The compiler puts one before each name but those of Objective-C methods.
fn without_underscore(name: &[u8]) -> &[u8] {
    name.strip_prefix(b"_").unwrap_or(name)
}

/// Assemblers' own labels, and what stands for a name that the shared cache left out.
fn is_marker(name: &[u8]) -> bool {
    matches!(name, b"" | b"_" | b"<redacted>")
        || name.starts_with(b"ltmp")
        || name.starts_with(b"l_")
}
