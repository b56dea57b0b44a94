//! Names from the symbol table, the stubs and a dSYM.

use std::ops::Range;

use object::macho::{self as format, LinkeditDataCommand};
use object::read::macho::{Nlist, Section};
use object::{Endianness, Object, ObjectSection, SymbolIndex};

use crate::code::Code;
use crate::dwarf::{Definitions, DwarfReader};
use crate::files::{Files, Found, usable};
use crate::folded::{Linker, Origin, Sharer, folded_name};
use crate::index::{Binding, Detail, Findings, IndexBuilder, Reach};
use crate::machine_code::MachineCode;
use crate::macho::{ENDIAN, MachO};
use crate::part::Part;
use crate::want::Want;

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

    fn binding(&self) -> Binding {
        if self.is_local { Binding::Local } else { Binding::Global }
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
    symbols.sort_unstable_by(|a, b| (a.address, a.preference()).cmp(&(b.address, b.preference())));
    binary.add_stubs(&mut builder);
    let starts = binary.function_starts();
    findings.detail = detail(&symbols, &starts);
    let is_stripped = findings.detail == Detail::Exports;
    let mut definitions = Definitions::default();
    if reach == Reach::Everything {
        let (builder, definitions, findings) = (&mut builder, &mut definitions, &mut findings);
        DwarfReader { builder, definitions, code: &code, files, findings }
            .read_macho(dsym.as_ref().unwrap_or(binary));
    }
    for (mut range, sharers) in functions(&symbols, &starts, &code) {
        let (name, binding) = (sharers[0].name, sharers[0].binding());
        if starts.is_empty() {
            // Functions without a name may come before the next symbol.
            let own_code = is_stripped.then(|| binary.machine_code(&range)).flatten();
            range.end = own_code.map_or(range.end, |it| it.function_end());
            builder.add_label(range.clone(), name, binding);
        } else {
            builder.add_symbol(range.clone(), name, binding);
        }
        // Apple's linker folds C++ functions, whose names show it, and leaves those of C alone.
        let sharers: Vec<_> = (sharers.iter())
            .map(|it| Sharer { name: it.name, origin: Origin::External, table: 0 })
            .collect();
        if let Some(name) =
            folded_name(range.start, &sharers, &[], &definitions, Linker::NeverFolds)
        {
            builder.add_folded(range, &name, binding);
        }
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

/// `symbols` are sorted.
fn detail(symbols: &[Symbol<'_>], starts: &[u64]) -> Detail {
    let has_name = |start: &u64| symbols.binary_search_by_key(start, |it| it.address).is_ok();
    let are_all_named = !starts.is_empty() && starts.iter().all(has_name);
    let is_local = |aliases: &[Symbol<'_>]| aliases[0].is_local;
    let has_locals = symbols.chunk_by(|a, b| a.address == b.address).any(is_local);
    if are_all_named || has_locals { Detail::Functions } else { Detail::Exports }
}

/// Symbols have no size. Those at one address end where the next function starts, with a name or without.
fn functions<'s, 'a>(
    symbols: &'s [Symbol<'a>],
    starts: &[u64],
    code: &Code,
) -> impl Iterator<Item = (Range<u64>, &'s [Symbol<'a>])> {
    let mut starts = starts.to_vec();
    starts.extend(symbols.iter().map(|symbol| symbol.address));
    starts.sort_unstable();
    symbols.chunk_by(|a, b| a.address == b.address).map(move |sharers| {
        let address = sharers[0].address;
        let next = starts.get(starts.partition_point(|&start| start <= address)).copied();
        let end = next.into_iter().chain(code.section_end(address)).min();
        (address..end.unwrap_or(address), sharers)
    })
}

impl<'a> MachO<'a> {
    fn machine_code(&self, range: &Range<u64>) -> Option<MachineCode<'a>> {
        let mut sections = self.object.sections();
        let bytes =
            sections.find_map(|it| it.data_range(range.start, range.end - range.start).ok()?);
        MachineCode::new(self.object.architecture(), range.start, bytes?)
    }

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
