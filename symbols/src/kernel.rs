//! The running kernel, from `/proc/kallsyms`. Indexes hold offsets, so no file reveals where it lies.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use profd_unwind::RuntimeAddress;

use crate::digest::{Digest, hex};
use crate::error::{Context, Error};
use crate::index::{Binding, Detail, Findings, Index, IndexBuilder, Summary};

const KALLSYMS: &str = "/proc/kallsyms";
const CORE: &str = "[kernel]";
const PAGE: u64 = 4096;

/// The kernel itself, a module, or an eBPF program.
#[derive(Clone, Debug)]
pub struct KernelImage {
    /// `[kernel]`, `[bpf]`, or a module's name in brackets.
    pub name: String,
    /// Its GNU build-id in hex, else a hash of its symbols.
    pub build_id: String,
    /// Where its code lies.
    pub range: Range<RuntimeAddress>,
    /// Its names, by offset from the start of `range`.
    pub index: Index,
}

/// The images of the last call, by a digest of their symbols.
#[derive(Default)]
pub(crate) struct Kernel(Mutex<HashMap<Digest, KernelImage>>);

impl Kernel {
    /// `index_core` gives the kernel's own index, from the cache or from an unread `/proc/kallsyms`.
    pub(crate) fn images(
        &self,
        index_core: impl FnOnce(Digest, &Summary, &File) -> Result<Index, Error>,
    ) -> Result<Vec<KernelImage>, Error> {
        let listing = match File::open(KALLSYMS)
            .and_then(|file| Listing::read(BufReader::with_capacity(64 << 10, file)))
        {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            result => result.to("read /proc/kallsyms")?,
        };
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut current = HashMap::new();
        if !listing.core.is_empty() {
            let build_id = build_id("/sys/kernel/notes");
            let version = rustix::system::uname().version().to_string_lossy().into_owned();
            let name = Digest::of(&(
                &build_id,
                version,
                listing.core.end - listing.core.start,
                listing.core_symbols,
            ));
            let image = known.remove(&name).map_or_else(
                || {
                    let summary = summary(CORE, build_id.unwrap_or_else(|| name.to_string()));
                    let index = index_core(
                        name,
                        &summary,
                        &File::open(KALLSYMS).to("read /proc/kallsyms")?,
                    )?;
                    Ok(image(listing.core.clone(), index))
                },
                Ok::<_, Error>,
            )?;
            current.insert(name, image);
        }
        for part in listing.parts() {
            let name = Digest::of(&(part.owner, &part.functions));
            current.insert(name, known.remove(&name).unwrap_or_else(|| part.compile()));
        }
        let mut images: Vec<_> = current.values().cloned().collect();
        images.sort_by_key(|image| image.range.start);
        *known = current;
        Ok(images)
    }
}

fn image(range: Range<u64>, index: Index) -> KernelImage {
    let Summary { path, build_id, .. } = index.summary().clone();
    KernelImage {
        name: path,
        build_id,
        range: RuntimeAddress(range.start)..RuntimeAddress(range.end),
        index,
    }
}

fn summary(name: &str, build_id: String) -> Summary {
    let findings = Findings { detail: Detail::Functions, warnings: Vec::new() };
    Summary { path: name.into(), build_id, findings, inputs: Vec::new() }
}

fn build_id(notes_path: &str) -> Option<String> {
    use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
    use object::{NativeEndian, read::elf::NoteIterator};

    let bytes = fs::read(notes_path).ok()?;
    let mut notes =
        NoteIterator::<FileHeader64<NativeEndian>>::new(NativeEndian, 4, &bytes).ok()?;
    std::iter::from_fn(|| notes.next().ok()?)
        .find(|note| note.name() == ELF_NOTE_GNU && note.n_type(NativeEndian) == NT_GNU_BUILD_ID)
        .map(|note| hex(note.desc()))
}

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
struct Listing {
    core: Range<u64>,
    core_symbols: usize,
    loaded: Vec<Symbol<String>>,
}

impl Listing {
    fn read(kallsyms: impl BufRead) -> io::Result<Self> {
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

    /// Each module's code, and each eBPF program.
    fn parts(&self) -> Vec<Part<'_>> {
        let mut parts: Vec<Part<'_>> = Vec::new();
        for (range, symbol) in functions(&self.loaded) {
            let function = (range, symbol.name.as_str(), symbol.kind);
            match parts.last_mut() {
                Some(part) if part.owner == symbol.owner && is_module(part.owner) => {
                    part.functions.push(function);
                }
                _ => parts.push(Part { owner: &symbol.owner, functions: vec![function] }),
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

struct Part<'a> {
    owner: &'a str,
    /// Not empty.
    functions: Vec<(Range<u64>, &'a str, u8)>,
}

impl Part<'_> {
    fn compile(&self) -> KernelImage {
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
        let notes =
            format!("/sys/module/{}/notes/.note.gnu.build-id", self.owner.trim_matches(['[', ']']));
        let build_id = build_id(&notes).unwrap_or_else(|| {
            Digest::of(
                &self
                    .functions
                    .iter()
                    .map(|(range, name, _)| (range.start - start, name))
                    .collect::<Vec<_>>(),
            )
            .to_string()
        });
        image(start..end, Index::in_memory(builder, summary(self.owner, build_id)))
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
