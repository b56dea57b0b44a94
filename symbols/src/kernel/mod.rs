//! The running kernel, from `/proc/kallsyms`. Indexes hold offsets, so no file reveals where it lies.

mod bpf;
pub(crate) mod kallsyms;

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use profd_unwind::RuntimeAddress;

pub(crate) use self::kallsyms::index_core;
use self::kallsyms::{Listing, Part};
use crate::digest::{Digest, hex};
use crate::error::{Context, Error};
use crate::index::{Detail, Findings, Index, Summary};

const KALLSYMS: &str = "/proc/kallsyms";
/// Trampolines come and go without a trace in the lists of modules and programs.
const LONGEST_REUSE: Duration = Duration::from_mins(1);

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

#[derive(Default)]
pub(crate) struct Kernel(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// By a digest of their symbols.
    images: HashMap<Digest, KernelImage>,
    /// When they were read, and a digest of what was loaded then.
    loaded: Option<(Instant, Digest)>,
    /// From when the process last had the privilege to ask.
    bpf_lengths: BTreeMap<u64, u32>,
}

/// Gives the kernel's own index, from the cache or from an unread `/proc/kallsyms`.
pub(crate) trait IndexCore: FnOnce(Digest, &Summary, &File) -> Result<Index, Error> {}
impl<F: FnOnce(Digest, &Summary, &File) -> Result<Index, Error>> IndexCore for F {}

impl Kernel {
    pub(crate) fn images(&self, index_core: impl IndexCore) -> Result<Vec<KernelImage>, Error> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // The kernel takes some 50 ms to write out its symbols, so first see whether they can have changed.
        let are_lengths_fresh = bpf::function_lengths().map(|it| known.bpf_lengths = it).is_ok();
        let loaded = what_is_loaded(&known.bpf_lengths);
        if !known
            .loaded
            .is_some_and(|(time, before)| before == loaded && time.elapsed() < LONGEST_REUSE)
        {
            known.images = read_images(&known, are_lengths_fresh, index_core)?;
            known.loaded = Some((Instant::now(), loaded));
        }
        let mut images: Vec<_> = known.images.values().cloned().collect();
        images.sort_by_key(|image| image.range.start);
        Ok(images)
    }
}

fn what_is_loaded(bpf_lengths: &BTreeMap<u64, u32>) -> Digest {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let modules = read("/proc/modules");
    // Name, size, state and address, but not who uses it.
    let modules: Vec<_> = modules
        .lines()
        .flat_map(|line| [0, 1, 4, 5].map(|field| line.split(' ').nth(field)))
        .collect();
    Digest::of(&(bpf_lengths, modules, read("/proc/sys/kernel/kptr_restrict")))
}

fn read_images(
    known: &Known,
    are_lengths_fresh: bool,
    index_core: impl IndexCore,
) -> Result<HashMap<Digest, KernelImage>, Error> {
    let mut images = HashMap::new();
    let listing = match File::open(KALLSYMS).and_then(|file| Listing::read(BufReader::new(file))) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(images),
        result => result.to("read /proc/kallsyms")?,
    };
    if !listing.core.is_empty() {
        let build_id = build_id("/sys/kernel/notes");
        let version = rustix::system::uname().version().to_string_lossy().into_owned();
        let name = Digest::of(&(
            &build_id,
            version,
            listing.core.end - listing.core.start,
            listing.core_symbols,
        ));
        let index = if let Some(image) = known.images.get(&name) {
            image.index.clone()
        } else {
            let summary = summary("[kernel]", build_id.unwrap_or_else(|| name.to_string()));
            index_core(name, &summary, &File::open(KALLSYMS).to("read /proc/kallsyms")?)?
        };
        images.insert(name, image(listing.core.clone(), index));
    }
    for part in listing.parts(&known.bpf_lengths) {
        let name = Digest::of(&part);
        // An old length holds only for the very program that it was read for.
        let new = || (are_lengths_fresh || part.owner != "[bpf]").then(|| compile(&part));
        images.extend(known.images.get(&name).cloned().or_else(new).map(|image| (name, image)));
    }
    Ok(images)
}

fn compile(part: &Part<'_>) -> KernelImage {
    let (range, index) = part.compile();
    let notes =
        format!("/sys/module/{}/notes/.note.gnu.build-id", part.owner.trim_matches(['[', ']']));
    let build_id = build_id(&notes)
        .unwrap_or_else(|| Digest::from(&*blake3::Hasher::new().update(&index)).to_string());
    image(range, Index::in_memory(index, summary(part.owner, build_id)))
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
    let findings = Findings { detail: Detail::Functions, ..Findings::default() };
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
