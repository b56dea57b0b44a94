//! The text of `/proc/kallsyms`.

use std::io::{self, BufRead};
use std::ops::Range;

use super::bpf;
use crate::index::{Binding, IndexBuilder};

const PAGE: u64 = 4096;

/// A line such as `ffffffffc0a01000 t ext4_read_inode\t[ext4]`.
#[derive(Clone, Debug)]
struct Symbol<T> {
    address: u64,
    kind: u8,
    name: T,
    /// Empty for the kernel itself.
    owner: T,
}

impl<'a> Symbol<&'a str> {
    fn parse(line: &'a str) -> Option<Self> {
        let (address, rest) = line.trim_end().split_once(' ')?;
        let (kind, rest) = rest.split_once(' ')?;
        let (name, owner) = rest.split_once('\t').unwrap_or((rest, ""));
        // Hidden addresses read as zero.
        let address = u64::from_str_radix(address, 16).ok().filter(|&address| address != 0)?;
        Some(Self { address, kind: kind.bytes().next()?, name, owner })
    }

    fn to_owned(&self) -> Symbol<String> {
        Symbol {
            address: self.address,
            kind: self.kind,
            name: self.name.into(),
            owner: self.owner.into(),
        }
    }
}

impl<T: AsRef<str>> Symbol<T> {
    fn is_code(&self) -> bool {
        b"tTwW".contains(&self.kind)
    }

    /// False for the padding before a function, and for the labels that only mark out a region.
    fn is_function(&self) -> bool {
        let name = self.name.as_ref();
        let is_marker = name.starts_with('_')
            && ["text", "_text_start", "_text_end"].iter().any(|end| name.ends_with(end))
            && self.kind == b'T';
        self.is_code()
            && !is_marker
            && !["__pfx_", "__cfi_", "$", ".L"].iter().any(|start| name.starts_with(start))
    }
}

fn read_symbols(mut kallsyms: impl BufRead, mut visit: impl FnMut(Symbol<&str>)) -> io::Result<()> {
    let mut line = Vec::new();
    while kallsyms.read_until(b'\n', &mut line)? > 0 {
        if let Some(symbol) = str::from_utf8(&line).ok().and_then(Symbol::parse) {
            visit(symbol);
        }
        line.clear();
    }
    Ok(())
}

/// Everything but the kernel's own symbols, which are many and never change.
#[derive(Default)]
pub(crate) struct Listing {
    pub(super) core: Range<u64>,
    pub(super) core_symbols: usize,
    loaded: Vec<Symbol<String>>,
}

impl Listing {
    pub(crate) fn read(kallsyms: impl BufRead) -> io::Result<Self> {
        let mut listing = Self::default();
        read_symbols(kallsyms, |symbol| listing.add(&symbol))?;
        listing.loaded.sort_by_key(|symbol| symbol.address);
        Ok(listing)
    }

    fn add(&mut self, symbol: &Symbol<&str>) {
        match (symbol.owner, symbol.name) {
            ("", "_stext") => self.core.start = symbol.address,
            ("", "_etext") => self.core.end = symbol.address,
            ("", _) => self.core_symbols += 1,
            _ => self.loaded.push(symbol.to_owned()),
        }
    }

    /// Each module's code, and each eBPF function whose length is known.
    pub(crate) fn parts(&self, bpf_functions: &bpf::Functions) -> Vec<KernelModule<'_>> {
        let mut parts: Vec<KernelModule<'_>> = Vec::new();
        for (mut range, symbol) in functions(&self.loaded) {
            if symbol.owner == "[bpf]" && symbol.name.starts_with(bpf::PREFIX) {
                let known = bpf_functions.get(&range.start).filter(|it| it.is_called(&symbol.name));
                let Some(known) = known else { continue };
                range.end = range.start.saturating_add(known.length.into());
            }
            let function = (range, symbol.name.as_str(), symbol.kind);
            match parts.last_mut() {
                Some(part) if part.owner == symbol.owner && is_module(part.owner) => {
                    part.functions.push(function);
                }
                _ => parts.push(KernelModule { owner: &symbol.owner, functions: vec![function] }),
            }
        }
        parts
    }
}

fn is_module(owner: &str) -> bool {
    owner != "[bpf]" && !owner.starts_with("[__builtin__")
}

/// The functions among symbols that are sorted by address. The listing has no sizes, so each reaches
/// to the next symbol, and the last of its owner at most to the end of its page.
fn functions(symbols: &[Symbol<String>]) -> impl Iterator<Item = (Range<u64>, &Symbol<String>)> {
    let groups = symbols.chunk_by(|left, right| left.address == right.address);
    let following = groups.clone().skip(1).map(|group| Some(&group[0])).chain([None]);
    groups.zip(following).filter_map(|(aliases, next)| {
        let symbol = aliases.iter().filter(|symbol| symbol.is_function()).min_by_key(|symbol| {
            (
                symbol.kind != b'T',
                symbol.name.bytes().take_while(|&byte| byte == b'_').count(),
                symbol.name.len(),
                &symbol.name,
            )
        })?;
        let page_end = (symbol.address | (PAGE - 1)).saturating_add(1);
        let end = match next {
            Some(next)
                if next.owner == symbol.owner && next.is_code() && is_module(&symbol.owner) =>
            {
                next.address
            }
            Some(next) => next.address.min(page_end),
            None => page_end,
        };
        Some((symbol.address..end, symbol))
    })
}

fn binding(kind: u8) -> Binding {
    if kind == b't' { Binding::Local } else { Binding::Global }
}

#[derive(serde::Serialize)]
pub(crate) struct KernelModule<'a> {
    pub(super) owner: &'a str,
    /// Not empty.
    functions: Vec<(Range<u64>, &'a str, u8)>,
}

impl KernelModule<'_> {
    /// Where it lies, and its functions by offset from there.
    pub(crate) fn build_index(&self) -> (Range<u64>, Vec<u8>) {
        let start = self.functions[0].0.start;
        let mut end = start;
        let mut builder = IndexBuilder::new();
        for (range, name, kind) in &self.functions {
            builder.add_symbol(
                range.start - start..range.end - start,
                name.as_bytes(),
                binding(*kind),
            );
            end = range.end;
        }
        (start..end, builder.finish())
    }
}

/// The index of the kernel itself, by offset from `_stext`.
pub(crate) fn index_core(kallsyms: impl BufRead) -> io::Result<Vec<u8>> {
    let mut listing = Listing::default();
    let mut symbols = Vec::new();
    read_symbols(kallsyms, |symbol| {
        if symbol.owner.is_empty() {
            listing.add(&symbol);
            symbols.push(symbol.to_owned());
        }
    })?;
    let Range { start, end } = listing.core;
    if start >= end {
        return Err(io::Error::other("/proc/kallsyms does not show where the kernel's code lies"));
    }
    symbols.retain(|symbol| (start..=end).contains(&symbol.address));
    symbols.sort_by_key(|symbol| symbol.address);
    let mut builder = IndexBuilder::new();
    for (range, symbol) in functions(&symbols) {
        builder.add_symbol(
            range.start - start..range.end.min(end) - start,
            symbol.name.as_bytes(),
            binding(symbol.kind),
        );
    }
    Ok(builder.finish())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::index::{Index, Summary};

    const TEXT: &str = "\
0000000000000000 A fixed_percpu_data
ffffffff81000000 T _stext
ffffffff81000000 T startup_64
ffffffff81000100 T __pfx_schedule
ffffffff81000110 t __local_alias
ffffffff81000110 T __sched_text_start
ffffffff81000110 T schedule
ffffffff81000200 T _etext
ffffffff82000000 D jiffies
ffffffffc0002000 d table\t[ext4]
ffffffffc0000040 t ext4_write\t[ext4]
ffffffffc0000000 t ext4_read\t[ext4]
ffffffffc0010000 t bpf_prog_0101010101010101_first\t[bpf]
ffffffffc0010400 t bpf_prog_0202020202020202_second\t[bpf]
ffffffffc0010800 t bpf_prog_0303030303030303_in_anothers_place\t[bpf]
ffffffffc0010c00 t bpf_prog_0404040404040404_of_unknown_length\t[bpf]
";

    /// Each function as `name start..end`.
    fn functions(index: Vec<u8>) -> Vec<String> {
        let index = Index::in_memory(index, Summary::default());
        let describe = |range: Range<profd_unwind::LinkAddress>, name| {
            format!("{name} {:x}..{:x}", range.start.0, range.end.0)
        };
        index
            .ranges()
            .map(|(range, mut frames)| describe(range, frames.next().unwrap().name))
            .collect()
    }

    #[test]
    fn the_core_has_offsets_and_no_markers() {
        assert_eq!(
            functions(index_core(TEXT.as_bytes()).unwrap()),
            ["startup_64 0..100", "schedule 110..200"]
        );
    }

    #[test]
    fn each_module_and_program_is_a_part() {
        let listing = Listing::read(TEXT.as_bytes()).unwrap();
        let noted = [(0, 0x80, [1, 9]), (0x400, 0x10, [9, 2]), (0x800, 0x10, [9, 9])];
        let noted = noted.map(|(offset, length, tags)| {
            (0xffff_ffff_c001_0000 + offset, bpf::Function { length, tags: tags.map(|it| [it; 8]) })
        });
        let parts = listing.parts(&noted.into());
        assert_eq!(
            parts.iter().map(|part| part.owner).collect::<Vec<_>>(),
            ["[ext4]", "[bpf]", "[bpf]"]
        );
        assert_eq!(functions(parts[0].build_index().1), ["ext4_read 0..40", "ext4_write 40..1000"]);
        assert_eq!(parts[1].build_index().0, 0xffff_ffff_c001_0000..0xffff_ffff_c001_0080);
        assert_eq!(functions(parts[2].build_index().1), ["bpf_prog_0202020202020202_second 0..10"]);
    }

    #[test]
    fn hidden_addresses_give_nothing() {
        let hidden: Vec<_> = TEXT.lines().map(|line| "0".repeat(16) + &line[16..]).collect();
        let listing = Listing::read(hidden.join("\n").as_bytes()).unwrap();
        assert!(listing.core.is_empty() && listing.parts(&bpf::Functions::new()).is_empty());
    }
}
