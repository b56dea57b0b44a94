//! The running kernel, from `/proc/kallsyms`. Indexes hold offsets, so no file reveals where it lies.

mod bpf;
pub(crate) mod kallsyms;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use profd_unwind::RuntimeAddress;

pub(crate) use self::kallsyms::index_core;
use self::kallsyms::{Listing, Part};
use crate::digest::{Digest, hex};
use crate::error::{Context, Error};
use crate::index::{Detail, Findings, Index, Summary};

const KALLSYMS: &str = "/proc/kallsyms";
const CORE_NOTES: &str = "/sys/kernel/notes";
/// `_stext` lies within this much of the listing.
const HEAD_BYTES: u64 = 64 << 10;
/// Trampolines come and go without a trace in the lists of modules and programs. So a reading
/// holds for a time, which doubles whenever the next one finds the same.
const SHORTEST_REUSE: Duration = Duration::from_mins(1);
const LONGEST_REUSE: Duration = Duration::from_mins(30);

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
    /// For how long that reading holds.
    reuse: Duration,
    /// From when the process last had the privilege to ask.
    bpf_functions: bpf::Functions,
}

/// Gives the kernel's own index, from the cache or from an unread `/proc/kallsyms`.
pub(crate) trait IndexCore: FnOnce(Digest, &Summary, &File) -> Result<Index, Error> {}
impl<F: FnOnce(Digest, &Summary, &File) -> Result<Index, Error>> IndexCore for F {}

impl Kernel {
    pub(crate) fn note_programs(&self) {
        if let Ok(functions) = bpf::functions() {
            self.known().bpf_functions = functions;
        }
    }

    pub(crate) fn images(&self, index_core: impl IndexCore) -> Result<Vec<KernelImage>, Error> {
        self.note_programs();
        let mut known = self.known();
        // The kernel takes some 50 ms to write out its symbols, so first see whether they can have changed.
        let loaded = what_is_loaded(&known.bpf_functions);
        if !known
            .loaded
            .is_some_and(|(time, before)| before == loaded && time.elapsed() < known.reuse)
        {
            let images = read_images(&known, index_core)?;
            let is_same = images.len() == known.images.len()
                && images.keys().all(|name| known.images.contains_key(name));
            known.reuse = if is_same { 2 * known.reuse } else { Duration::ZERO }
                .clamp(SHORTEST_REUSE, LONGEST_REUSE);
            (known.images, known.loaded) = (images, Some((Instant::now(), loaded)));
        }
        let mut images: Vec<_> = known.images.values().cloned().collect();
        images.sort_by_key(|image| image.range.start);
        Ok(images)
    }

    pub(crate) fn doubt(&self) {
        let mut known = self.known();
        known.reuse = known.reuse.min(SHORTEST_REUSE);
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn cached_core(stored: impl FnOnce(Digest) -> Option<Index>) -> Option<KernelImage> {
    let index = stored(core_name(&build_id(CORE_NOTES)?, None))?;
    let head = File::open(KALLSYMS).ok()?.take(HEAD_BYTES);
    let start = Some(Listing::read(BufReader::new(head)).ok()?.core.start).filter(|&it| it != 0)?;
    Some(image(start..start.checked_add(index.end()?.0)?, index))
}

/// Without a build-id, the `shape` of its symbols has to tell one kernel from another.
fn core_name(build_id: &str, shape: Option<(u64, usize)>) -> Digest {
    Digest::of(&(build_id, rustix::system::uname().version().to_string_lossy(), shape))
}

fn what_is_loaded(bpf_functions: &bpf::Functions) -> Digest {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let modules = read("/proc/modules");
    // Name, size, state and address, but not who uses it.
    let modules: Vec<_> = modules
        .lines()
        .flat_map(|line| [0, 1, 4, 5].map(|field| line.split(' ').nth(field)))
        .collect();
    Digest::of(&(bpf_functions, modules, read("/proc/sys/kernel/kptr_restrict")))
}

fn read_images(
    known: &Known,
    index_core: impl IndexCore,
) -> Result<HashMap<Digest, KernelImage>, Error> {
    let mut images = HashMap::new();
    let listing = match File::open(KALLSYMS).and_then(|file| Listing::read(BufReader::new(file))) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(images),
        result => result.to("read /proc/kallsyms")?,
    };
    if !listing.core.is_empty() {
        let build_id = build_id(CORE_NOTES);
        let shape = (listing.core.end - listing.core.start, listing.core_symbols);
        let name = match &build_id {
            Some(build_id) => core_name(build_id, None),
            None => core_name("", Some(shape)),
        };
        let index = if let Some(image) = known.images.get(&name) {
            image.index.clone()
        } else {
            let summary = summary("[kernel]", build_id.unwrap_or_else(|| name.to_string()));
            index_core(name, &summary, &File::open(KALLSYMS).to("read /proc/kallsyms")?)?
        };
        images.insert(name, image(listing.core.clone(), index));
    }
    for part in listing.parts(&known.bpf_functions) {
        let name = Digest::of(&part);
        images.insert(name, known.images.get(&name).cloned().unwrap_or_else(|| compile(&part)));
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
